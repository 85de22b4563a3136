"""Sorts what arrives on the listener: a base URL's request, a proxy request, or TLS for a model host.

Under `run` this is the agent's way to every host. Under `serve` it leads to model hosts only.
"""

import asyncio
import base64
import re
import secrets
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, cast

from aiohttp import hdrs, web
from yarl import URL

from proxy.common.addresses import reaches
from proxy.common.destination import Destination, destination_of
from proxy.common.errors import ProxyError
from proxy.intercept import plain_http, tunnels
from proxy.intercept.handshakes import (
    HANDSHAKE_SECONDS,
    TLS_RECORD,
    Handshakes,
    host_mismatch,
    not_a_model_host,
    server_name_in,
)
from proxy.intercept.model_hosts import ModelHosts
from proxy.intercept.raw_connection import IDLE_SECONDS, RawConnection
from proxy.server.handler import Server, error_response
from proxy.transport.routes import Router

MAX_TUNNELS = 4096  # At once, with the plain requests that are passed on.
REJECTION_SECONDS = 2  # A client that hangs up later than this after a handshake was only keeping a spare.

_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_ABSOLUTE_URL = re.compile(r"(?P<scheme>\w+)://(?:[^/?]*@)?(?P<authority>[^/?]*)/?(?P<rest>.*)")


class HttpConnection(web.RequestHandler):
    destination: Destination | None = None  # That a CONNECT or a handshake has named.
    has_port = True  # A handshake names none, which leaves it to the Host header.
    login = ""  # From the CONNECT's Proxy-Authorization.
    on_hang_up: Callable[[], None] | None = None  # Until the first request.

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self.on_hang_up:
            self.on_hang_up()


class HttpProxy:
    def __init__(self, server: Server, options: dict[str, Any], *, for_one_run: bool) -> None:
        """`options` are aiohttp's, for each connection."""
        self._server, self._options, self._settings = server, options, server.services.settings
        self._upstreams, self._traffic = server.services.upstreams, server.traffic
        self._router = Router(self._settings)
        self._secret = secrets.token_hex(16) if for_one_run else ""
        self._tasks: set[asyncio.Task[Any]] = set()
        self._tunnels = 0
        self.handshakes = self._handshakes() if for_one_run or self._settings.ca else None
        # An agent that hangs up cancels the provider's request.
        self.http = web.Server(self._handle, handler_cancellation=True)

    @cached_property
    def _hosts(self) -> ModelHosts:
        return ModelHosts(self._settings)

    def _handshakes(self) -> Handshakes:
        from proxy.intercept.certificates import Certificates  # X.509 takes long to import.

        files = None if self._secret else self._settings.ca
        certificates = Certificates.from_files(files) if files else Certificates.for_one_run(self._hosts)
        self._server.ca_pem = certificates.authority.pem
        return Handshakes(
            certificates, self._hosts, self._traffic, self._server.refusals.note, warns=bool(files)
        )

    @property
    def url(self) -> str:
        origin = URL(self._server.origin)
        return str(origin.with_user("callgate").with_password(self._secret) if self._secret else origin)

    def new_connection(self) -> HttpConnection:
        return HttpConnection(self.http, loop=asyncio.get_running_loop(), **self._options)

    def new_unknown_connection(self, own_context: Callable[[], ssl.SSLContext] | None) -> RawConnection:
        """For a listener that also takes TLS in model hosts' names. `own_context` is that of `tls`."""
        connection = RawConnection()
        task = asyncio.create_task(self._accept_unknown(connection, own_context))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return connection

    def end_tunnels(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _accept_unknown(
        self, connection: RawConnection, own_context: Callable[[], ssl.SSLContext] | None
    ) -> None:
        with _closed_on_failure(connection):
            await asyncio.wait_for(connection.wait(), HANDSHAKE_SECONDS if own_context else IDLE_SECONDS)
            if self.handshakes and (own_context or connection.unread.startswith(TLS_RECORD)):
                inner, destination = await self.handshakes.accept(connection, None, own_context)
                self._read_http(inner, destination).has_port = False
            else:
                self._read_http(connection, None)

    def _read_http(self, connection: RawConnection, destination: Destination | None) -> HttpConnection:
        http = self.new_connection()
        http.destination = destination
        if destination and destination.scheme == "https" and (handshakes := self.handshakes):
            late = time.monotonic() + REJECTION_SECONDS
            http.on_hang_up = lambda: (
                handshakes.note_hang_up(destination) if time.monotonic() < late else None
            )
        connection.hand_to(http)
        return http

    def _handle(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        connection = cast(HttpConnection, request.protocol)
        if connection.destination is None and request.raw_path.startswith(("/", "*")):
            return self._server.handle(
                request, self._router.find(request.method, request.raw_path, request.headers)
            )
        return self._handle_proxied(request, connection)

    async def _handle_proxied(
        self, request: web.BaseRequest, connection: HttpConnection
    ) -> web.StreamResponse:
        try:
            if connection.destination:
                return await self._handle_inner(request, connection, connection.destination)
            login = self._admit(request)
            if request.method == hdrs.METH_CONNECT:
                return await self._connect(request, destination_of("https", request.raw_path), login)
            url = _ABSOLUTE_URL.fullmatch(request.raw_path) or {"scheme": "", "authority": "", "rest": ""}
            destination = destination_of(url["scheme"].lower(), url["authority"])
            return await self._dispatch(request, destination, f"/{url['rest']}", login)
        except ConnectionError:  # The agent has left.
            return web.Response(status=499)
        except ProxyError as failure:
            route = self._router.find(request.method, "/", request.headers)
            if failure.code not in ("unreachable", "proxy_login"):  # Neither says anything about the agent.
                self._server.refusals.note(failure, route, request=request)
            response = error_response(route, failure)
            if request.method == hdrs.METH_CONNECT:  # Clients show no body of such an answer.
                response.set_status(failure.status, ascii(str(failure))[1:-1])
                response.force_close()
            return response

    def _admit(self, request: web.BaseRequest) -> str:
        """The caller's login, which under `serve` may hold its agent key."""
        login = _login_in(request)
        if not self._secret:
            if not (self._settings.ca or self._settings.model_hosts):
                raise _needs_ca()
            return login
        if not secrets.compare_digest(
            login.rpartition(" ")[2].encode(errors="replace"), self._secret.encode()
        ):
            raise ProxyError(
                407, "proxy_login", "this proxy serves one run. Use the whole URL in HTTPS_PROXY"
            )
        return ""

    async def _handle_inner(
        self, request: web.BaseRequest, connection: HttpConnection, destination: Destination
    ) -> web.StreamResponse:
        if connection.on_hang_up:
            connection.on_hang_up = None
            self._traffic.decrypted.add(destination.authority)
        if not request.raw_path.startswith("/"):
            raise ProxyError(400, "invalid_path", "a request inside a tunnel must name a path, not a host")
        if not connection.has_port:
            named = destination_of("https", request.headers.get(hdrs.HOST, destination.host))
            # Our own port, in a vendor's URL, was only the way to reach us.
            if named.port != self._server.port or not self._hosts.is_built_in(destination.host):
                destination = destination._replace(port=named.port)
        login = connection.login or ("" if self._secret else _login_in(request))
        return await self._dispatch(request, destination, request.raw_path, login)

    async def _dispatch(
        self, request: web.BaseRequest, destination: Destination, target: str, login: str
    ) -> web.StreamResponse:
        server, headers = self._server, request.headers
        if self._is_own(destination):
            return await server.handle(request, self._router.find(request.method, target, headers), login)
        route = self._router.find(request.method, target, headers, destination)
        if not (
            self._is_model_host(destination)
            or await plain_http.is_model_request(request, route, server.services.bodies)
        ):
            self._traffic.tunnelled.add(destination.authority)
            with self._tunnel():
                return await plain_http.forward(request, destination, target, self._upstreams)
        host = headers.get(hdrs.HOST, destination.authority)
        named = destination_of(destination.scheme, host, destination.port)
        if named.host != destination.host or named.port not in (destination.port, server.port):
            raise host_mismatch("Host", host, destination.authority)
        return await server.handle(request, route, login)

    def _is_own(self, destination: Destination) -> bool:
        """A client with both a base URL and a proxy asks the proxy for its own address."""
        return destination.port == self._server.port and reaches(destination.host, self._settings.host)

    def _is_model_host(self, destination: Destination) -> bool:
        """Under `serve`, any other is refused."""
        is_listed = self._hosts.has(destination.host, destination.port)
        if not (is_listed or self._secret):
            raise not_a_model_host(destination.authority)
        return is_listed

    async def _connect(
        self, request: web.BaseRequest, destination: Destination, login: str
    ) -> web.StreamResponse:
        if self._is_own(destination) or self._is_model_host(destination):
            if not self.handshakes:
                raise _needs_ca()
            with self._tunnel(), _established(request) as agent:
                await self._decrypt(agent, destination, login, self.handshakes)
        else:
            with self._tunnel():
                await self._pass(request, destination)
        return web.Response()  # It goes nowhere, since the connection has been taken.

    async def _decrypt(
        self, agent: RawConnection, destination: Destination, login: str, handshakes: Handshakes
    ) -> None:
        await asyncio.wait_for(agent.wait(), HANDSHAKE_SECONDS)
        if agent.unread.startswith(TLS_RECORD):
            agent, _ = await handshakes.accept(agent, destination)
        else:
            destination = destination._replace(scheme="http")
        self._read_http(agent, destination).login = login

    async def _pass(self, request: web.BaseRequest, destination: Destination) -> None:
        # A tunnel to port 80 is for an http:// URL, which HTTP_PROXY and not HTTPS_PROXY applies to.
        plain = destination._replace(scheme="http")
        server = await tunnels.connect(plain if destination.port == 80 else destination, self._upstreams)
        try:
            with _established(request) as agent:
                if await tunnels.carries_plain_http(agent, server, IDLE_SECONDS):
                    self._read_http(agent, plain)
                elif failure := self._hidden_model_host(agent, destination):
                    self._server.refusals.note(failure)
                    agent.transport.close()
                else:
                    self._traffic.tunnelled.add(destination.authority)
                    await agent.splice(server)
        finally:
            server.transport.close()

    def _hidden_model_host(self, agent: RawConnection, destination: Destination) -> ProxyError | None:
        """A client that looks a model host up by itself would get a tunnel to its address, unjudged."""
        name = server_name_in(bytes(agent.unread))
        if name and name != destination.host and self._hosts.has(name, destination.port):
            return host_mismatch("server name", name, destination.authority)
        return None

    @contextmanager
    def _tunnel(self) -> Iterator[None]:
        if self._tunnels >= MAX_TUNNELS:
            raise ProxyError(
                503, "overloaded", f"open tunnels are over the limit of {MAX_TUNNELS}. Try again"
            )
        task = cast(asyncio.Task[Any], asyncio.current_task())
        self._tunnels += 1
        self._tasks.add(task)
        try:
            yield
        finally:
            self._tunnels -= 1
            self._tasks.discard(task)


@contextmanager
def _established(request: web.BaseRequest) -> Iterator[RawConnection]:
    agent = RawConnection.taken_from(request)
    try:
        with _closed_on_failure(agent):
            agent.write(_ESTABLISHED)
            yield agent
    finally:
        RawConnection.release(request)


@contextmanager
def _closed_on_failure(connection: RawConnection) -> Iterator[None]:
    """A timeout, a hang-up or a failed handshake: nobody is left to answer."""
    with suppress(OSError):
        try:
            yield
        except BaseException:
            connection.transport.close()
            raise


def _login_in(request: web.BaseRequest) -> str:
    """A bearer token, or a user and a password with a space between them."""
    scheme, _, value = request.headers.get(hdrs.PROXY_AUTHORIZATION, "").partition(" ")
    if scheme.lower() != "basic":
        return value
    try:
        return base64.b64decode(value).decode().replace(":", " ", 1)
    except ValueError:
        return ""


def _needs_ca() -> ProxyError:
    message = (
        "this proxy has no CA, so it cannot be an HTTP proxy. Give the agent its address as a base URL, "
        "or create a CA with `callgate ca DIR` and name it in the setting ca"
    )
    return ProxyError(403, "no_ca", message)
