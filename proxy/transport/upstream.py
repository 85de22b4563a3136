"""Which provider a request goes to, and the HTTP client that takes it there unchanged."""

import os
import re
import secrets
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import aiohttp
from aiohttp import hdrs
from multidict import CIMultiDict, istr
from yarl import URL

from proxy.common.caller import CREDENTIAL_PARAMETERS, GROUPS_HEADER, SUBJECT_HEADER, credential_in
from proxy.common.destination import Destination
from proxy.common.errors import ProxyError, StartupError
from proxy.common.jsontext import PIECE_BYTES
from proxy.common.slow_work import LARGE_BODY, wait_to_transfer
from proxy.dialects.dialect import RouteKind
from proxy.settings import Settings
from proxy.settings.key_sources import SHARED
from proxy.transport.outbound_proxy import OutboundProxy
from proxy.transport.provider_health import ProviderHealth
from proxy.transport.read_hook import ReadHook
from proxy.transport.routes import Route

MAX_HEADER_BYTES = 64 << 10  # Tokens with many groups, and Codex's metadata, pass aiohttp's 8 KiB.
CONNECT_SECONDS = 30
VIA = f"1.1 callgate-{secrets.token_hex(4)}"  # Lets this process detect a loop back to itself.

# OpenSSL reads SSL_CERT_FILE by itself.
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_VERSION = re.compile(r"/v\d[a-z\d]*")
_HOP_BY_HOP = frozenset(
    istr(name)
    for name in (
        *("Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "TE"),
        *("Trailer", "Transfer-Encoding", "Upgrade", "Host", "Content-Length", "Expect"),
    )
)
_NOT_FOR_PROVIDERS = _HOP_BY_HOP | {SUBJECT_HEADER, GROUPS_HEADER}


def end_to_end(headers: Mapping[str, str], dropped: frozenset[str] = _HOP_BY_HOP) -> CIMultiDict[str]:
    """A copy of `headers` without the hop-by-hop ones."""
    kept = CIMultiDict(headers)
    if (listed := kept.get(hdrs.CONNECTION, "keep-alive")) != "keep-alive":
        dropped = dropped.union(listed.replace(",", " ").split())
    for name in kept.keys() & dropped:
        kept.popall(name, None)
    return kept


class Body(Protocol):
    async def readany(self) -> bytes: ...
    def read_nowait(self) -> bytes: ...  # May raise BlockingIOError, if only `readany` can go on.
    def at_eof(self) -> bool: ...
    def is_eof(self) -> bool: ...


class UpstreamResponse(Protocol):
    """The part of aiohttp's `ClientResponse` that the proxy uses, so that `tenancy` can wrap it."""

    @property
    def status(self) -> int: ...
    @property
    def headers(self) -> Mapping[str, str]: ...
    @property
    def content(self) -> Body: ...
    @property
    def content_length(self) -> int | None: ...
    def close(self) -> None: ...


class Signer(Protocol):
    """For a provider whose credential is a signature of each request."""

    secret: str  # The proxy's own part of the latest signature, which an error may quote.

    async def credentials(self) -> object:
        """Raises ProxyError if nothing could be signed."""

    async def sign(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes
    ) -> CIMultiDict[str]: ...


class UpstreamSelection(NamedTuple):
    url: str | None  # None is the server that the agent chose, or else the API's own vendor.
    names: tuple[str, ...]  # The names to look for in `provider_keys`, most specific first.


class Target:
    """Where one request goes, and with which headers."""

    reads_bodies = False  # Whether `send` needs a body whole and decoded.
    holds_key = False  # Whether the proxy adds a provider key of its own.
    signer: Signer | None = None
    first_sent = 0.0  # By `time.monotonic`.
    _response: aiohttp.ClientResponse | None = None

    def __init__(
        self,
        session: aiohttp.ClientSession,
        url: URL,
        proxy: str | None,
        headers: CIMultiDict[str],
        health: ProviderHealth,
    ) -> None:
        self.session, self.url, self.proxy, self.headers = session, url, proxy, headers
        self.health = health
        # aiohttp's own buffer for the latest response. A read can refill it, which no callback announces.
        self.unread: deque[bytes] = deque()

    @property
    def host(self) -> str:
        return self.url.host_port_subcomponent or ""

    async def send(self, method: str, body: Any, **options: Any) -> UpstreamResponse:
        headers = self.headers
        if self.signer:
            headers = await self.signer.sign(method, self.url, headers, body or b"")
        self.first_sent = self.first_sent or time.monotonic()
        if self.url.raw_password and "Authorization" in headers:
            message = "the upstream's URL has a password, which leaves no room for an Authorization header"
            raise ProxyError(400, "two_credentials", message)
        if type(body) is bytes and len(body) > LARGE_BODY:
            headers = headers.copy()
            headers[hdrs.CONTENT_LENGTH] = str(len(body))
            body = _in_pieces(body)
        try:
            # A redirect is never followed: aiohttp would take `x-api-key` and the body along.
            self._response = await self.session.request(
                method,
                self.url,
                data=body or None,
                headers=headers,
                proxy=self.proxy,
                allow_redirects=False,
                **options,
            )
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "")
            message = (
                f"the certificate of {error.host} is refused ({cause}), so nothing was sent. "
                "If a private CA signed it, name that CA in the setting ca_bundle"
            )
            self.health.failed(self.host, f"its certificate is refused ({cause})", is_unreachable=True)
            raise ProxyError(502, "upstream_certificate", message, retry=False) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            # aiohttp's own messages can quote the URL, and so a key in it.
            cause = getattr(error, "os_error", None) or getattr(error, "message", "") or "no answer"
            message = f"cannot reach the provider at {self.url.origin()}: {type(error).__name__}: {cause}"
            is_unreachable = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            self.health.failed(self.host, f"{type(error).__name__}: {cause}", is_unreachable=is_unreachable)
            raise ProxyError(502, "upstream_unreachable", message) from None
        self.health.answered(self.host, self._response.status)
        content = self._response.content
        self.unread = deque() if content is aiohttp.EMPTY_PAYLOAD else content._buffer
        return self._response

    def join_unread(self) -> None:
        """aiohttp runs its flow control for each HTTP chunk that it hands over, and each event is a chunk."""
        joined = b"".join(self.unread)
        self.unread.clear()
        self.unread.append(joined)

    def read_hook(self) -> ReadHook | None:
        """The hook on the latest response's connection, or None if that connection is released or closed."""
        connection = self._response and self._response.connection
        if connection and not connection.closed and connection.transport:
            return ReadHook.on(connection.transport)
        return None

    def notice_broken_framing(self) -> None:
        """aiohttp hangs up on a malformed chunk, but leaves the body's reader waiting."""
        if (response := self._response) and response.connection and response.connection.protocol is not None:
            error = response.connection.protocol.exception()
            if isinstance(error, aiohttp.http.HttpProcessingError):
                response.content.set_exception(error)


async def _in_pieces(body: bytes) -> AsyncIterator[bytes]:
    """Written whole, it would be copied, and perhaps encrypted, while every other stream waits."""
    for at in range(0, len(body), PIECE_BYTES):
        await wait_to_transfer()
        yield body[at : at + PIECE_BYTES]


class Upstreams:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.proxy_for = OutboundProxy().for_url
        self.tls = _tls(settings)
        self.health = ProviderHealth(settings)
        self.selection = lru_cache(maxsize=1024)(self._select)
        self._locate = lru_cache(maxsize=1024)(self._locate_uncached)
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self.tls),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),  # A shared jar would hand one caller's cookies to the next.
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )

    def target(self, route: Route, headers: Mapping[str, str], *, own_login: bool = True) -> Target:
        outgoing = end_to_end(headers, _NOT_FOR_PROVIDERS)
        outgoing.add(hdrs.VIA, VIA)
        default_url = route.vendor.base_url
        for header, login_url in route.vendor.login_urls:
            if own_login and header in headers:  # A subscription login has a host of its own.
                default_url = login_url
        if route.vendor.regional_url and not (route.destination or self.selection(route).url):
            default_url = route.vendor.regional_url(route.path, headers.get(hdrs.AUTHORIZATION, ""))
            if not default_url:
                message = "no upstream is named, and the request names no region. Name one with --upstream"
                raise ProxyError(400, "upstream_not_named", message)
        url, proxy = self._locate(route, default_url)
        return Target(self.session, url, proxy, outgoing, self.health)

    def check_credentials(self, route: Route, target: Target, *, has_body: bool) -> None:
        """With no upstream named the vendor is a guess, so only a credential of that vendor is sent."""
        if self.selection(route).url:
            return
        sent = credential_in(target.headers).split()
        if route.query:
            sent += [target.url.query[name] for name in CREDENTIAL_PARAMETERS if name in target.url.query]
        if not sent and (not has_body or route.kind is RouteKind.LOGIN):
            return
        if sent and all(map(route.vendor.has_issued, sent)):
            return
        what = "a credential that is not recognisably that vendor's" if sent else "no credential"
        message = (
            f"no upstream is named, so this request would go to {target.url.host}, but it has {what}. "
            "It was not sent. Name the agent's provider with --upstream"
        )
        raise ProxyError(400, "upstream_not_named", message)

    def _select(self, route: Route) -> UpstreamSelection:
        named = self._named_for(route)
        if not route.destination:
            return named
        # A provider key belongs to one base URL. Elsewhere the agent has only its own credential.
        prefixed = [
            UpstreamSelection(entry.url, (f"/{entry.prefix.strip('/')}",))
            for entry in sorted(self._settings.upstreams, key=lambda entry: -len(entry.url))
            if entry.prefix
        ]
        vendor_url = _vendor_url(route, route.destination.host)
        for upstream in named, *prefixed:
            base = URL(upstream.url or vendor_url)
            if _is_under(route.destination, route.target, base):
                adds_nothing = not (base.raw_user or base.raw_password or base.raw_query_string)
                return upstream._replace(url=None) if adds_nothing else upstream
        # The operator's upstream stands in for the vendor's API. It must not get another provider's key.
        vendor_urls = vendor_url, *(url for _, url in route.vendor.login_urls)
        is_vendor = any(_is_under(route.destination, route.target, URL(url)) for url in vendor_urls)
        is_replaced = named.url and is_vendor and route.kind is not RouteKind.LOGIN
        return named if is_replaced else UpstreamSelection(None, ())

    def _named_for(self, route: Route) -> UpstreamSelection:
        entries = self._settings.upstreams
        if route.prefix:
            url = next(entry.url for entry in entries if (entry.prefix or "").strip("/") == route.prefix)
            return UpstreamSelection(url, (f"/{route.prefix}",))
        by_api = {entry.api: entry.url for entry in reversed(entries) if not entry.prefix}
        vendor = route.vendor.name
        for api in route.api, vendor:
            if api in by_api:
                return UpstreamSelection(by_api[api], (api,))
        shared = self._settings.upstream or by_api.get(None)
        return UpstreamSelection(shared, (vendor, SHARED) if shared else (vendor,))

    def _locate_uncached(self, route: Route, default_url: str) -> tuple[URL, str | None]:
        if route.destination and not self.selection(route).url:
            url = URL(route.destination.origin + route.target, encoded=True)
            return url, self.proxy_for(url)
        base, _, base_query = str(URL(self.selection(route).url or default_url)).partition("?")
        base = base.rstrip("/")
        if route.path.startswith("/api/"):  # Ollama's own routes lie beside its /v1.
            base = base.removesuffix("/v1")
        elif route.dialect.model_pattern and _VERSION.match(route.path):  # The agent's choice stands.
            base = re.sub(f"{_VERSION.pattern}$", "", base)
        elif not base.endswith(route.vendor.version_path):
            base += route.vendor.version_path
        query = "&".join(filter(None, (base_query, route.query)))
        url = URL(base + route.path + (f"?{query}" if query else ""), encoded=True)
        return url, self.proxy_for(url)


def _vendor_url(route: Route, host: str) -> str:
    """Where the vendor has the route's API, as seen by an agent that chose `host`."""
    vendor = route.vendor
    if vendor.regional_hosts:
        return f"https://{host}" if re.fullmatch(vendor.regional_hosts, host) else ""
    if route.dialect.model_pattern:  # Such an API has several versions.
        return vendor.base_url
    return vendor.base_url + vendor.version_path  # Beside it lie logins and telemetry.


def _is_under(destination: Destination, target: str, base: URL) -> bool:
    is_same_server = destination == (base.scheme, (base.raw_host or "").removesuffix("."), base.port)
    return is_same_server and f"{target.partition('?')[0]}/".startswith(f"{base.raw_path.rstrip('/')}/")


def _tls(settings: Settings) -> ssl.SSLContext | bool:
    listed = {os.environ.get(name) for name in _CA_VARIABLES} - {os.environ.get("SSL_CERT_FILE")}
    bundles = sorted(filter(None, {settings.ca_bundle, *listed}))
    if not bundles:
        return True
    context = ssl.create_default_context()
    for bundle in bundles:
        try:
            if os.path.isdir(bundle):
                context.load_verify_locations(capath=bundle)
            else:
                context.load_verify_locations(cafile=bundle)
        except OSError as error:
            raise StartupError(f"the CA bundle {bundle} cannot be read: {error}") from None
    return context
