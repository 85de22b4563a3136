"""What each path is for."""

import re
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal
from urllib.parse import unquote

from msgspec import Struct

from proxy.dialects import CHAT, MESSAGES, RESPONSES, Dialect
from proxy.settings import Settings
from proxy.transport.side_routes import delivers_calls

Api = Literal["openai", "chat", "responses", "anthropic"]


class Kind(Enum):
    JUDGED = auto()  # Runs the denial loop.
    HISTORY = auto()  # Takes a history, and so gets the model's view of it.
    STORED = auto()  # Reads what the provider has stored, which may include denied calls.
    PASSED = auto()  # Cannot deliver a call.
    CONVERSATION = auto()  # OpenAI stores items there, but Mistral starts a turn. The body tells which.
    UNKNOWN = auto()  # Passes with the caller's own credential, unless its body could start a turn.
    UNJUDGED = auto()  # Known to deliver calls, which are not judged there.
    MALFORMED = auto()


_ID = r"[^/:]+"
_TABLE: list[tuple[str, str, Kind, Api | None]] = [
    ("POST", r"(.*/)?chat/completions", Kind.JUDGED, "chat"),
    ("POST", r"(.*/(v1|codex)/)?responses", Kind.JUDGED, "responses"),
    ("POST", r"(.*/v1/)?messages", Kind.JUDGED, "anthropic"),
    ("POST", r"(.*/v1/)?messages/count_tokens", Kind.HISTORY, "anthropic"),
    ("POST", r"responses/(input_tokens|compact)", Kind.HISTORY, "responses"),
    ("GET|DELETE", rf"responses/{_ID}", Kind.STORED, "responses"),
    ("GET", rf"responses/{_ID}/input_items", Kind.STORED, "responses"),
    ("POST", rf"responses/{_ID}/cancel", Kind.STORED, "responses"),
    ("GET|POST|DELETE", rf"conversations/{_ID}/items(/{_ID})?", Kind.STORED, "responses"),
    ("POST", rf"conversations(/{_ID})?", Kind.CONVERSATION, "responses"),
    ("GET|DELETE", rf"conversations(/{_ID})?", Kind.PASSED, "responses"),
    ("GET|HEAD|DELETE", r"models(/.*)?", Kind.PASSED, None),  # A POST there is Gemini's way to chat.
    ("POST", r"oauth/token", Kind.PASSED, "anthropic"),
    ("POST", r"(.*/)?alpha/search|decisions", Kind.PASSED, "openai"),  # They take messages, and give no call.
    ("GET|HEAD", r"|api/(hello|tags|version|ps)|health|usage", Kind.PASSED, None),
    (
        "POST",
        r"completions|embeddings|moderations|rerank|tokenize|detokenize|api/(show|embed|pull)",
        Kind.PASSED,
        None,
    ),
    (
        ".*",
        r"(audio|images|videos|files|uploads|vector_stores|containers|skills|fine_tuning)(/.*)?",
        Kind.PASSED,
        None,
    ),
]
_ROUTES = [(re.compile(methods), re.compile(path), kind, api) for methods, path, kind, api in _TABLE]
_MOUNT = re.compile(rf"/(openai/)?(v1/|v1$)?((deployments|engines)/{_ID}/)?")  # Azure's, too.
_DIALECTS = {"openai": CHAT, "chat": CHAT, "responses": RESPONSES, "anthropic": MESSAGES}
_COMPATIBLE = {
    r"^v1/": "a base URL that does not end in /v1",  # Anthropic's SDKs add their own.
    r"generatecontent|^v1beta/|^interactions": "Gemini's OpenAI-compatible /v1beta/openai/chat/completions",
    r"^api/(chat|generate)": "Ollama's /v1/chat/completions",
    r"^model/.*/(invoke|converse)": "Bedrock's OpenAI-compatible /openai/v1/chat/completions",
    r"^(threads|assistants|realtime|agents)": "/v1/responses over HTTP",
    r"batches": "one request for each item",
}


class Route(Struct, frozen=True, eq=False):
    """Made once for each path, and then known by its identity."""

    kind: Kind
    api: Api
    name: str  # The path without version, deployment or escapes, such as `chat/completions`.
    prefix: str  # Names an upstream.
    path: str  # What follows the upstream's base URL, as the agent spelt it.
    query: str
    dialect: Dialect

    @property
    def vendor(self) -> Literal["openai", "anthropic"]:
        return "anthropic" if self.api == "anthropic" else "openai"

    @property
    def advice(self) -> str:
        other = next((way for path, way in _COMPATIBLE.items() if re.search(path, self.name.lower())), None)
        return f" Use {other} instead." if other else ""


class Router:
    def __init__(self, settings: Settings) -> None:
        prefixes = {entry.prefix.strip("/") for entry in settings.upstreams if entry.prefix}
        self._prefixes = sorted(prefixes, key=len, reverse=True)
        self._passed = [f"/{glob.lstrip('/')}" for glob in settings.pass_routes]
        self.find = lru_cache(maxsize=1024)(self._find)

    def _find(self, method: str, target: str, anthropic_client: bool) -> Route:
        full_path, _, query = target.partition("?")
        prefix = next((p for p in self._prefixes if f"{full_path}/".startswith(f"/{p}/")), "")
        path = re.sub("/{2,}", "/", full_path[len(prefix) + 1 :] if prefix else full_path)
        plain = unquote(path)
        name = plain[mount.end() :].strip("/") if (mount := _MOUNT.match(plain)) else plain
        kind, api = next(
            (
                (kind, api)
                for methods, paths, kind, api in _ROUTES
                if methods.fullmatch(method) and paths.fullmatch(name)
            ),
            (Kind.UNJUDGED if delivers_calls(method, name) else Kind.UNKNOWN, None),
        )
        # A provider might resolve these to another route than the one that they seem to name.
        if re.search(r"(^|/)\.\.?(/|$)|[\\;?#%\x00-\x1f]", plain) or not target.startswith("/"):
            kind = Kind.MALFORMED
        elif kind in (Kind.UNJUDGED, Kind.UNKNOWN) and self._is_let_through(plain, f"/{name}", f"/v1/{name}"):
            kind = Kind.PASSED
        api = api or ("anthropic" if anthropic_client or name.startswith("messages") else "openai")
        return Route(kind, api, name, prefix, re.sub("^/v1(?=/|$)", "", path), query, _DIALECTS[api])

    def _is_let_through(self, *spellings: str) -> bool:
        return any(fnmatchcase(path, glob) for glob in self._passed for path in spellings)
