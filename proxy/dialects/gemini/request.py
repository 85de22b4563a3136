"""A Gemini request and its history. The path names the model, and says whether the reply streams."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Raw, Struct

from policy.types import Call, Json, Part, Role
from proxy.common.errors import ProxyError
from proxy.common.jsontext import dumps, loads, member, objects, string, to_json
from proxy.dialects.gemini.spelling import as_json_schema, camel, canonical, snake
from proxy.dialects.gemini.splicing import GeminiSplicer, signature_id
from proxy.dialects.json_framing import JsonArray
from proxy.dialects.pairing import Label, paired
from proxy.dialects.raw_history import RAW_MEMBERS
from proxy.dialects.request import ABSENT, NULL, Request, Side, echoed_call, holds_items
from proxy.dialects.turn import PendingCall

MODEL = r"(?:models/|(?=tunedModels/|endpoints/))((?:\w+/)?[^/]+):\w+$"
_SSE = re.compile(r"(^|&)(\$|%24)?alt=sse(&|$)")
_AGENTS_TOOLS = ("functionDeclarations", "computerUse")
_PLAIN_RESULTS = ({"output"}, {"result"}, {"content"}, {"error"})


# A member of type None makes the outline fail, and the request is then read from its `canonical` form.
class _Part(Struct, gc=False):
    text: str | None = None
    functionCall: Raw = ABSENT
    thoughtSignature: str | None = None
    function_call: None = None
    function_response: None = None
    thought_signature: None = None


class _Content(Struct, gc=False):
    role: str | None = None
    parts: list[_Part] | None = None


class _CallingConfig(Struct, gc=False):
    mode: str | int | None = None


class _ToolConfig(Struct, gc=False):
    functionCallingConfig: _CallingConfig | None = None
    function_calling_config: None = None


class _Outline(Struct, gc=False):
    model: str | None = None
    contents: list[_Content] = []
    systemInstruction: _Content | None = None
    tools: Raw = NULL
    toolConfig: _ToolConfig | None = None
    generationConfig: dict[str, Raw] | None = None
    cachedContent: str | None = None
    system_instruction: None = None
    tool_config: None = None
    generation_config: None = None
    cached_content: None = None


_OUTLINE = msgspec.json.Decoder(_Outline)


class GeminiRequest(Request):
    api = "gemini"
    splicer: GeminiSplicer = GeminiSplicer()  # type: ignore[misc]
    history_key = "contents"
    itemized = True  # The Python SDK echoes each chunk of a stream as an item.

    def read_outline(self) -> None:
        self._unwrap()
        try:
            outline = self.skim(_OUTLINE)
        except ProxyError as error:
            if error.code != "invalid_request":
                raise
            self._replace_body(dumps(canonical(self.document)))
            outline = self.skim(_OUTLINE)
        self.user, self._is_cached = "", bool(outline.cachedContent)
        self.offers_tools = holds_items(outline.tools) or self._is_cached
        config = camel(outline.generationConfig or {})
        formats = (config.get(key, b"") for key in ("responseMimeType", "responseFormat"))
        self.wants_json = b"json" in b"".join(formats).lower()
        calling = outline.toolConfig and outline.toolConfig.functionCallingConfig
        self.wants_call = bool(calling and str(calling.mode).upper() in ("ANY", "2"))
        if self.wants_stream and not _SSE.search(self.query):
            self.framing = JsonArray
        self._add_to_preamble("system", _texts(outline.systemInstruction or _Content()))
        for at, content in enumerate(outline.contents):
            if content.role != "model":
                self._skim_user(at, content)
                continue
            parts = content.parts or ()
            self.raw_calls += [part.functionCall for part in parts if part.functionCall]
            ids = [signature_id(part.thoughtSignature) for part in parts if part.thoughtSignature]
            self.echoed += [(at, turn_id) for turn_id in ids or [""]]

    def _unwrap(self) -> None:
        """Code Assist has the request in an envelope, and counting tokens may have it in another."""
        self.is_code_assist = "v1internal:" in self.path
        self._envelope: Json = {}
        self._inner_key = ""
        self.model = found[1] if (found := re.search(MODEL, self.path)) else ""
        if self.is_code_assist or self.path.endswith(":countTokens"):
            try:
                members: Json = RAW_MEMBERS.decode(self.body)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                members = self.document
            keys = (
                ["request"] if self.is_code_assist else ["generateContentRequest", "generate_content_request"]
            )
            if key := next((key for key in keys if key in members), ""):
                self._envelope, self._inner_key = members, key
                self._replace_body(to_json(members[key]))
            self.model = self.model or string(loads(to_json(members.get("model"))))

    def _replace_body(self, body: bytes) -> None:
        """Only for reading. A request that nothing changes still goes up as it came."""
        self.body = body
        vars(self).pop("document", None)

    def _skim_user(self, at: int, content: _Content) -> None:
        is_first, texts = self.first_message is None, _texts(content)
        if texts or is_first:
            self._add_to_preamble("user", texts)
        if is_first and self.first_message and len(texts) < len(content.parts or ()):
            self.first_message += self.attachments_of(self.item(at))

    @property
    def wants_stream(self) -> bool:
        return self.path.endswith(":streamGenerateContent")

    def _tools(self) -> list[Json]:
        return objects(canonical({"tools": self.document.get("tools")}).get("tools"))

    def schema(self, tool: str) -> Json | None:
        declared = [each for offer in self._tools() for each in objects(offer.get(_AGENTS_TOOLS[0]))]
        found = next((each for each in declared if each.get("name") == tool), {})
        return found.get("parametersJsonSchema") or as_json_schema(found.get("parameters")) or None

    def hosted_offers(self) -> list[Call]:
        offers = [(kind, spec) for tool in self._tools() for kind, spec in tool.items() if spec is not None]
        servers = [each for kind, spec in offers if kind == "mcpServers" for each in objects(spec)]
        return [Call("mcp", server, hosted=True) for server in servers] + [
            Call(snake(kind), spec if isinstance(spec, dict) else {}, hosted=True)
            for kind, spec in offers
            if kind not in (*_AGENTS_TOOLS, "mcpServers")
        ]

    def side(self, item: Json) -> Side:
        if item.get("role") == "model":
            return "model"
        return "result" if any(map(self.splicer.is_result, objects(item.get("parts")))) else "user"

    @cached_property
    def _parts(self) -> list[Part]:
        def label_of(part: Part) -> Label:
            return self.splicer.label(self.value_at(part.place[:4]))

        return paired(self.all_parts(), label_of)

    def system_parts(self) -> Iterator[Part]:
        for at, part in enumerate(member(self.document.get("systemInstruction"), "parts") or ()):
            if text := string(part.get("text")):
                yield Part("text", "system", text, place=("systemInstruction", "parts", at, "text"))

    def parts_of(self, content: Json, at: int, /) -> Iterator[Part]:
        role: Role = "assistant" if content.get("role") == "model" else "user"
        for position, part in enumerate(content.get("parts") or ()):
            place = ("contents", at, "parts", position)
            if call := part.get("functionCall"):
                echoed = echoed_call(member(call, "name"), member(call, "args") or {})
                yield Part("call", role, call=echoed, place=(*place, "functionCall"))
            elif isinstance(response := member(part.get("functionResponse"), "response"), dict):
                # Anything but one string is read as JSON, in which a name may tell what its value is.
                is_plain = set(response) in _PLAIN_RESULTS and set(map(type, response.values())) == {str}
                text = next(iter(response.values())) if is_plain else dumps(response).decode()
                inside = ("functionResponse", "response", *(response if is_plain else ()))
                yield Part(
                    "result", "tool", text, place=(*place, *inside), failed=bool(response.get("error"))
                )
            elif text := string(part.get("text")):
                is_thought = role == "assistant" and part.get("thought")
                yield Part("reasoning" if is_thought else "text", role, text, place=(*place, "text"))

    def attachments_of(self, item: Json) -> list[Any]:
        return [part for part in objects(item.get("parts")) if not part.keys() & {"text", "functionResponse"}]

    def block_ids(self, block: Json) -> list[str]:
        return [turn_id] if (turn_id := signature_id(string(block.get("thoughtSignature")))) else []

    def user_message(self, text: str) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def assistant_message(self, text: str) -> Json:
        return {"role": "model", "parts": [{"text": text}]}

    def error_result(self, pending: PendingCall, text: str) -> list[Json]:
        if not (call := pending.wire.get("functionCall")):
            return [{"text": text}]
        label = {key: call[key] for key in ("id", "name") if key in call}
        return [{"functionResponse": {**label, "response": {"error": text}}}]

    def outgoing(self) -> Json:
        for place, text in self.rewrites.items():
            if place[-1] == "response" and isinstance(text, str):
                self.rewrites[place] = _as_object(text)
        document = super().outgoing()
        return {**self._envelope, self._inner_key: document} if self._inner_key else document

    def follow_up(self, hidden: list[Json], latest: list[Json], carried: Json) -> bytes:
        outgoing = self.outgoing()
        document = outgoing.get(self._inner_key, outgoing)
        document["contents"] = self.items_of(document) + hidden
        for key in "continuationToken", "continuation_token":  # Valid only with the history that it had.
            document.pop(key, None)
        return to_json(outgoing)

    def instruct(self, document: Json, text: str, replace: bool) -> None:
        if not self._is_cached:  # A cache has the system text, which it got when it was made.
            kept = [] if replace else objects(member(document.get("systemInstruction"), "parts"))
            document["systemInstruction"] = {"parts": [*kept, {"text": text}]}


def _texts(content: _Content) -> list[Json]:
    return [{"text": part.text} for part in content.parts or () if part.text]


def _as_object(text: str) -> Json:
    """A result that a processor has rewritten, which may no longer be JSON."""
    try:
        value = loads(text)
    except ValueError:
        value = None
    return value if isinstance(value, dict) else {"output": text}
