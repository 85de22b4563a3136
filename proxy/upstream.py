"""Which provider a request goes to, and the HTTP client that takes it there unchanged."""

import os
import secrets
import ssl
import urllib.request
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from proxy.errors import Failure, StartupError
from proxy.routes import Route
from proxy.settings import Settings

VENDORS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
CHATGPT = "https://chatgpt.com/backend-api/codex"
MAX_HEADER_BYTES = 64 << 10  # Tokens with many groups, and Codex's metadata, pass aiohttp's 8 KiB.
VIA = f"1.1 callgate-{secrets.token_hex(4)}"  # Lets this process know a request that it sent itself.

_CA_VARIABLES = (
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)  # OpenSSL reads SSL_CERT_FILE.
_HOP_BY_HOP = (
    *("Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "TE"),
    *("Trailer", "Transfer-Encoding", "Upgrade", "Host", "Content-Length", "Expect"),
)


def end_to_end(headers: Mapping[str, str]) -> CIMultiDict[str]:
    kept = CIMultiDict(headers)
    named = kept.get("Connection", "keep-alive")
    for name in _HOP_BY_HOP if named == "keep-alive" else (*_HOP_BY_HOP, *named.replace(",", " ").split()):
        kept.popall(name, None)
    return kept


class Target:
    """Where one request goes, and with which headers."""

    def __init__(
        self, session: aiohttp.ClientSession, url: URL, proxy: str | None, headers: CIMultiDict[str]
    ) -> None:
        self._session, self._proxy = session, proxy
        self.url, self.headers = url, headers

    async def send(self, method: str, body: Any, **options: Any) -> aiohttp.ClientResponse:
        try:
            # A redirect is never followed: aiohttp would take `x-api-key` and the body along.
            return await self._session.request(
                method,
                self.url,
                data=body or None,
                headers=self.headers,
                proxy=self._proxy,
                allow_redirects=False,
                **options,
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            # aiohttp's own messages can quote the URL, and so a key in it.
            cause = getattr(error, "os_error", None) or getattr(error, "message", "") or "no answer"
            message = f"cannot reach the provider at {self.url.origin()}: {type(error).__name__}: {cause}"
            raise Failure(502, "upstream_unreachable", message) from None


class Upstreams:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._proxies = urllib.request.getproxies_environment()
        self._locate = lru_cache(maxsize=1024)(self._locate_uncached)
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=_tls(settings)),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
            cookie_jar=aiohttp.DummyCookieJar(),  # A shared jar would hand one caller's cookies to the next.
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )

    def target(self, route: Route, headers: Mapping[str, str]) -> Target:
        outgoing = end_to_end(headers)
        outgoing.add("Via", VIA)
        return Target(self.session, *self._locate(route, "ChatGPT-Account-Id" in headers), outgoing)

    def base_url(self, route: Route, chatgpt_login: bool = False) -> str:
        entries = self._settings.upstreams
        if route.prefix:
            return next(entry.url for entry in entries if (entry.prefix or "").strip("/") == route.prefix)
        by_api = {entry.api: entry.url for entry in reversed(entries) if not entry.prefix}
        chosen = (
            by_api.get(route.api) or by_api.get(route.vendor) or self._settings.upstream or by_api.get(None)
        )
        return chosen or (CHATGPT if chatgpt_login and route.vendor == "openai" else VENDORS[route.vendor])

    def _locate_uncached(self, route: Route, chatgpt_login: bool) -> tuple[URL, str | None]:
        base, _, base_query = str(URL(self.base_url(route, chatgpt_login))).partition("?")
        base = base.rstrip("/")
        if route.vendor == "anthropic" and not base.endswith("/v1") and not route.path.startswith("/api/"):
            base += "/v1"
        query = "&".join(filter(None, (base_query, route.query)))
        url = URL(base + route.path + (f"?{query}" if query else ""), encoded=True)
        return url, self.proxy_for(url)

    def proxy_for(self, url: URL) -> str | None:
        """The outbound proxy that HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY choose."""
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or urllib.request.proxy_bypass_environment(f"{url.host}:{url.port}", self._proxies):  # type: ignore[attr-defined]
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


def _tls(settings: Settings) -> ssl.SSLContext | bool:
    named = {os.environ.get(name) for name in _CA_VARIABLES} - {os.environ.get("SSL_CERT_FILE")}
    bundles = sorted(filter(None, {settings.ca_bundle, *named}))
    if not bundles:
        return True
    context = ssl.create_default_context()
    for bundle in bundles:
        try:
            context.load_verify_locations(*((None, bundle) if os.path.isdir(bundle) else (bundle,)))
        except OSError as error:
            raise StartupError(f"the CA bundle {bundle} cannot be read: {error}") from None
    return context
