"""Maps a request's method and path to a `Route`: its dialect, its upstream and how it is handled."""

import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace
from multidict import istr

from proxy.common.destination import Destination
from proxy.dialects.dialect import Dialect, Endpoint, RouteKind, Vendor
from proxy.dialects.registry import DIALECTS
from proxy.settings import Settings
from proxy.transport.side_routes import delivers_calls

# Routes that vendors share, and that deliver no call.
_SHARED = (
    ("GET|HEAD|DELETE", r"models(/.*)?"),
    ("GET|HEAD", r"|api/hello|health|usage"),
    ("POST", r"completions|decisions|embeddings|moderations|rerank|(de)?tokenize"),
    (".*", r"(audio|images|videos|files|uploads|vector_stores|containers|skills|fine_tuning)(/.*)?"),
)
_ENDPOINTS: list[tuple[Endpoint, Dialect | None]] = [
    *((endpoint, dialect) for dialect in DIALECTS for endpoint in dialect.endpoints),
    *((Endpoint(methods, path, RouteKind.PASSED), None) for methods, path in _SHARED),
]
_CLIENT_HEADERS = {istr(d.vendor.client_header): d for d in reversed(DIALECTS) if d.vendor.client_header}
_MOUNT = re.compile(r"/(openai/)?(v1/|v1$)?((deployments|engines)/[^/:]+/)?")  # Azure's, too.
# The end of a base path, such as /api/v1, /v1beta/openai or /backend-api/codex.
_VERSION = re.compile(r"/(v\d[a-z\d]*|codex)(/openai)?(?=/|$)")
_DEPLOYMENT = re.compile(r"(/openai)?/(deployments|engines)/[^/:]+/")
# What else a provider's host serves. These deliver no call, whatever words their paths and bodies hold.
_BESIDE_THE_API = re.compile(
    r"(GET|HEAD) /(docs|blog|library|changelog|assets|_next)/|\w+ /(mcp|otlp|api/event_logging)(/|$)"
)
_TAKES_HISTORY = (RouteKind.JUDGED, RouteKind.HISTORY, RouteKind.COMPACTION)
_ANYWHERE = (*_TAKES_HISTORY, RouteKind.STORED)
MAX_ROUTE_SEGMENTS = 4  # Of a route of those kinds, which is looked for at the end of any path.
# A provider might resolve such a path to another route than the one that it seems to name.
_AMBIGUOUS = re.compile(r"(^|/)\.\.?(/|$)|[\\;?#%\x00-\x1f]")
# What a refusal suggests in place of a route that is not judged.
_ALTERNATIVES = {
    r"^v1/": "a base URL that does not end in /v1",  # Anthropic's SDKs add their own.
    r"generatecontent|interactions": "Gemini's :generateContent",
    r"^api/generate": "Ollama's /api/chat",
    r"^model/.*/invoke": "Bedrock's Converse",  # InvokeModel is judged only for Anthropic's models.
    r"^(threads|assistants|realtime|agents)": "/v1/responses over HTTP",
    r"batches": "one request for each item",
}


class Route(Struct, frozen=True, eq=False):
    """Cached for each path, and so compared by identity."""

    kind: RouteKind
    dialect: Dialect  # On a route that vendors share, the one whose errors the client can read.
    api: str  # The dialect's name, or on a shared route the vendor's.
    name: str  # The path without version, deployment or escapes, such as `chat/completions`.
    prefix: str  # Names an upstream.
    path: str  # What follows the upstream's base URL, as the agent spelt it.
    query: str
    destination: Destination | None = None  # The server that the agent chose. None on a base URL.
    target: str = ""  # The whole path and query that it asked of that server.
    model: str = ""  # Where the path names it.
    # Other routes on the same path, each with its `Endpoint.accepts`.
    variants: tuple[tuple[Callable[[str, bytes], bool], "Route"], ...] = ()

    def for_body(self, body: bytes) -> "Route":
        return next((route for accepts, route in self.variants if accepts(self.name, body)), self)

    @property
    def may_be_own(self) -> bool:
        """Whether the request is addressed to callgate, so that its own routes apply."""
        return not (self.prefix or self.destination)

    @property
    def vendor(self) -> Vendor:
        return self.dialect.vendor

    @property
    def takes_history(self) -> bool:
        return self.kind in _TAKES_HISTORY

    @property
    def advice(self) -> str:
        other = next((way for path, way in _ALTERNATIVES.items() if re.search(path, self.name.lower())), None)
        return f" Use {other} instead." if other else ""


class Router:
    def __init__(self, settings: Settings) -> None:
        prefixes = {entry.prefix.strip("/") for entry in settings.upstreams if entry.prefix}
        self._prefixes = sorted(prefixes, key=len, reverse=True)
        self._pass_routes = [f"/{glob.lstrip('/')}" for glob in settings.pass_routes]
        self._cached = lru_cache(maxsize=1024)(self._find)

    def find(
        self, method: str, target: str, headers: Mapping[str, str], destination: Destination | None = None
    ) -> Route:
        for header, dialect in _CLIENT_HEADERS.items():
            if header in headers:
                return self._cached(method, target, dialect, destination)
        return self._cached(method, target, DIALECTS[0], destination)

    def _find(
        self, method: str, target: str, default_dialect: Dialect, destination: Destination | None
    ) -> Route:
        full_path, _, query = target.partition("?")
        prefixes = () if destination else self._prefixes
        prefix = next((p for p in prefixes if f"{full_path}/".startswith(f"/{p}/")), "")
        whole = re.sub("/{2,}", "/", full_path[len(prefix) + 1 :] if prefix else full_path)
        path = whole[_base_length(method, whole) :] if destination else whole
        unescaped = unquote(path)
        mount = _MOUNT.match(unescaped)
        name = unescaped[mount.end() :].strip("/") if mount else unescaped
        path = re.sub("^/v1(?=/|$)", "", path)

        def route(kind: RouteKind, dialect: Dialect | None) -> Route:
            is_beside = (
                destination and kind not in _TAKES_HISTORY and _BESIDE_THE_API.match(f"{method} {whole}")
            )
            is_refusable = kind in (RouteKind.UNJUDGED, RouteKind.UNKNOWN)
            if _AMBIGUOUS.search(unquote(whole)) or not target.startswith("/"):
                kind = RouteKind.MALFORMED
            elif is_beside or (
                is_refusable and self._in_pass_routes(unquote(whole), f"/{name}", f"/v1/{name}")
            ):
                kind = RouteKind.PASSED
            api = dialect.name if dialect else default_dialect.vendor.name
            found = re.search(dialect.model_pattern, name) if dialect and dialect.model_pattern else None
            model = (found and found[1]) or ""
            return Route(
                kind, dialect or default_dialect, api, name, prefix, path, query, destination, target, model
            )

        variants = [
            (each.accepts, route(each.kind, of)) for each, of in _matching(method, name) if each.accepts
        ]
        return replace(route(*_endpoint(method, name)), variants=tuple(variants))

    def _in_pass_routes(self, *spellings: str) -> bool:
        return any(fnmatchcase(path, glob) for glob in self._pass_routes for path in spellings)


def _base_length(method: str, path: str) -> int:
    """How much of a provider's path is its base URL's. Every vendor and gateway has one of its own."""
    _, dialect = _endpoint(method, unquote(path).strip("/"))
    if dialect and dialect.model_pattern and (version := _VERSION.search(path)):
        return version.start()  # Such a route has its version, project and region in it.
    slashes = [found.start() for found in re.finditer("/(?!$)", path)]
    ends = [found.start() for found in _DEPLOYMENT.finditer(path)][:1]
    ends += [
        at
        for at in reversed(slashes[-MAX_ROUTE_SEGMENTS:])
        if _endpoint(method, unquote(path[at:]).strip("/"))[0] in _ANYWHERE
    ]
    ends += [found.end() for found in _VERSION.finditer(path)][:1]
    # In /threads/ID/messages the first part is no base path: it makes the route another one.
    return next((end for end in ends if not delivers_calls("GET", unquote(path[:end]))), 0)


def _matching(method: str, name: str) -> Iterator[tuple[Endpoint, Dialect | None]]:
    for endpoint, dialect in _ENDPOINTS:
        if re.fullmatch(endpoint.methods, method) and re.fullmatch(endpoint.path, name):
            yield endpoint, dialect


def _endpoint(method: str, name: str) -> tuple[RouteKind, Dialect | None]:
    for endpoint, dialect in _matching(method, name):
        if not endpoint.accepts:
            return endpoint.kind, dialect
    return RouteKind.UNJUDGED if delivers_calls(method, name) else RouteKind.UNKNOWN, None
