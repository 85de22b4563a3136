"""Listens for agents, and at the end lets their open streams finish."""

import asyncio
import logging
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from proxy.common.addresses import bind, reaches
from proxy.common.errors import ProxyError, StartupError
from proxy.server.handler import Server
from proxy.server.http_proxy import HttpProxy
from proxy.settings import Settings
from proxy.transport.tls import OwnCertificate
from proxy.transport.upstream import MAX_HEADER_BYTES

BACKLOG = 4096
MAX_URL_BYTES = 16 << 10  # The URL is the key of the route cache.
FLUSH_GRACE_SECONDS = 2  # For the final bytes of responses to leave.

logger = logging.getLogger("callgate")
# A request that is not HTTP gets its 400. aiohttp would also log the faulty line, which may hold a key.
_protocol_logger = logger.getChild("http")
_protocol_logger.addFilter(lambda r: not (r.exc_info and isinstance(r.exc_info[1], HttpProcessingError)))
_HTTP_OPTIONS = {
    "auto_decompress": False,  # A compressed request is forwarded byte for byte.
    "access_log": None,
    "logger": _protocol_logger,
    "max_line_size": MAX_URL_BYTES,
    "max_field_size": MAX_HEADER_BYTES,
}


def listen(settings: Settings, port: int, *, shared: bool = False) -> socket.socket:
    for url in map(URL, settings.upstream_urls):
        if url.port == port and reaches(url.host, settings.host):
            message = f"the upstream {url.origin()} points back at this proxy. Name the provider's base URL"
            raise StartupError(message)
    try:
        listener = bind(settings.host, port, backlog=BACKLOG, reuse_port=shared)
    except OSError as error:
        raise StartupError(f"cannot listen on {settings.host}:{port}: {error.strerror}") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux drops a peer that takes no data, with no timer of ours.
        milliseconds = int(min(settings.agent_timeout * 1000, 2**31 - 1))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def allow_many_sockets() -> None:
    """Raises the limit on open files, often 1,024 on Linux and 256 on macOS. A stream takes two sockets."""
    if sys.platform != "win32":
        import resource

        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        # macOS reports no hard limit, but refuses more than 10,240.
        soft_limit = 10_240 if hard_limit == resource.RLIM_INFINITY else hard_limit
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))


@asynccontextmanager
async def accepting(server: Server, listener: socket.socket, *, for_one_run: bool) -> AsyncIterator[None]:
    settings = server.services.settings
    own = OwnCertificate(settings.tls) if settings.tls else None
    server.port = listener.getsockname()[1]
    server.origin = str(URL.build(scheme="https" if own else "http", host=settings.host, port=server.port))
    proxy = HttpProxy(server, _HTTP_OPTIONS, for_one_run=for_one_run)
    server.proxy_url = proxy.url
    new_connection: Callable[[], asyncio.Protocol] = proxy.new_connection
    tls = own.initial if own else None
    if settings.ca and not for_one_run:  # A connection's first bytes tell whose certificate it needs, if any.
        new_connection, tls = partial(proxy.new_unknown_connection, own.current if own else None), None
    runner = web.ServerRunner(proxy.http, shutdown_timeout=FLUSH_GRACE_SECONDS / 2)  # aiohttp waits twice.
    await runner.setup()
    try:
        loop = asyncio.get_running_loop()
        with closing(await loop.create_server(new_connection, sock=listener, backlog=BACKLOG, ssl=tls)):
            yield
        await _drain(server, settings.shutdown_seconds)
    finally:
        proxy.end_tunnels()
        await runner.cleanup()


async def _drain(server: Server, seconds: float) -> None:
    """aiohttp's own shutdown stops reading, which would strand a request that is still arriving."""
    server.is_draining = True
    deadline = time.monotonic() + seconds
    if server.requests_open:
        logger.info("waiting up to %g s for open requests: %d", seconds, server.requests_open)
    while server.requests_open and time.monotonic() < deadline and not server.is_hurried:
        await asyncio.sleep(0.02)
    server.exchanges.end_all(ProxyError(503, "shutting_down", "this proxy is shutting down. Try again"))
