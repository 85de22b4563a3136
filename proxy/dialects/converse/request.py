"""A Converse request and its history."""

import re
from collections.abc import Iterator
from functools import cached_property
from hashlib import blake2b
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Raw, Struct

from policy.types import Call, Json, Part, Role
from proxy.common.errors import ProxyError
from proxy.common.jsontext import loads, member, objects, string, to_json
from proxy.dialects import aws
from proxy.dialects.converse.splicing import ConverseSplicer, block_id
from proxy.dialects.converse.stream import ConverseStream
from proxy.dialects.history import is_random
from proxy.dialects.request import ABSENT, NULL, JsonPath, Request, Side, echoed_call, holds_items
from proxy.dialects.turn import PendingCall

_TAKES_STATUS = re.compile(r"anthropic\.|amazon\.nova")  # Other models refuse a result's `status`.
_LEADING_ROLE = re.compile(rb'\{\s*"role":\s*"(\w+)"')
# Bedrock refuses a history with calls unless some tool is on offer.
_NO_TOOLS = {
    "name": "no_tools",
    "description": "Never call this.",
    "inputSchema": {"json": {"type": "object"}},
}


class _Fields(Struct, gc=False, rename="camel"):
    """Those that matter, of any level of a request but its messages."""

    tool_use_id: str = ""
    input: Raw = ABSENT
    signature: str | None = None
    redacted_content: str | None = None
    reasoning_text: "_Fields | None" = None
    tools: Raw = NULL
    tool_choice: dict[str, Raw] | None = None
    text_format: Raw = ABSENT


class _Block(Struct, gc=False, rename="camel"):
    text: str | None = None
    tool_use: _Fields | None = None
    reasoning_content: _Fields | None = None
    image: Raw = ABSENT
    document: Raw = ABSENT
    video: Raw = ABSENT
    audio: Raw = ABSENT


class _Message(Struct, gc=False):
    role: str = ""
    content: list[_Block] = []


class _Outline(Struct, gc=False, rename="camel"):
    messages: list[_Message] = []
    system: Raw = NULL
    tool_config: _Fields | None = None
    output_config: _Fields | None = None


_OUTLINE = msgspec.json.Decoder(_Outline)


class ConverseRequest(Request):
    api = "converse"
    splicer = ConverseSplicer()
    framing = ConverseStream

    def read_outline(self) -> None:
        self._counts_tokens = self.path.endswith("/count-tokens")
        if self._counts_tokens:
            try:
                self.body = to_json(loads(self.body)["input"]["converse"])
            except (ValueError, LookupError, TypeError):
                raise ProxyError(400, "invalid_request", "the request has no input.converse") from None
        outline = self.skim(_OUTLINE)
        tools = outline.tool_config or _Fields()
        self.model, self.user = aws.model_in(self.path), ""
        self.offers_tools = holds_items(tools.tools)
        self.wants_json = bool(outline.output_config and outline.output_config.text_format)
        self.wants_call = not {"any", "tool"}.isdisjoint(tools.tool_choice or ())
        self._add_to_preamble("system", outline.system)
        for at, message in enumerate(outline.messages):
            if message.role == "assistant":
                self._skim_turn(at, message.content)
            elif blocks := [skimmed for block in message.content if (skimmed := self._skimmed(block))]:
                self._add_to_preamble("system" if message.role == "system" else "user", blocks)

    def _skim_turn(self, at: int, blocks: list[_Block]) -> None:
        """One random id finds a turn, and the first call's is the shortest."""
        calls = [block.tool_use for block in blocks if block.tool_use]
        self.raw_calls += [call.input for call in calls]
        if calls and is_random(calls[0].tool_use_id):
            self.echoed.append((at, calls[0].tool_use_id))
            return
        reasoning = filter(None, (block.reasoning_content for block in blocks))
        ids = [(each.reasoning_text or each).signature or each.redacted_content or "" for each in reasoning]
        self.echoed += [(at, turn_id) for turn_id in ids + [call.tool_use_id for call in calls] or [""]]

    def _skimmed(self, block: _Block) -> Json | None:
        if block.text:
            return {"text": block.text}
        if self.first_message is None and (
            file := block.image or block.document or block.video or block.audio
        ):
            return {"file": blake2b(file).hexdigest()}
        return None

    @property
    def wants_stream(self) -> bool:
        return self.path.endswith("-stream")

    def _offers(self, kind: str) -> list[Json]:
        return objects(
            [offer.get(kind) for offer in objects(member(self.document.get("toolConfig"), "tools"))]
        )

    @cached_property
    def own_tools(self) -> dict[str, Json]:
        """Those that the agent runs, by name."""
        return {string(spec.get("name")): spec for spec in self._offers("toolSpec")}

    def schema(self, tool: str) -> Json | None:
        schema = member(member(self.own_tools.get(tool), "inputSchema"), "json")
        return schema if isinstance(schema, dict) else None

    def hosted_offers(self) -> list[Call]:
        return [Call(string(offer.get("name")), offer, hosted=True) for offer in self._offers("systemTool")]

    def side(self, item: Json) -> Side:
        if item.get("role") == "assistant":
            return "model"
        if item.get("role") == "system":
            return "system"
        return "result" if any(map(self.splicer.is_result, objects(item.get("content")))) else "user"

    def system_parts(self) -> Iterator[Part]:
        for text, place in _texts(self.document.get("system"), ("system",)):
            yield Part("text", "system", text, place=place)
        for text, place in _texts(self.document.get("promptVariables"), ("promptVariables",)):
            yield Part("text", "user", text, place=place)

    def parts_of(self, message: Json, at: int, /) -> Iterator[Part]:
        role: Role = message["role"] if message.get("role") in ("assistant", "system") else "user"
        for position, block in enumerate(message.get("content") or ()):
            place = ("messages", at, "content", position)
            if use := block.get("toolUse"):
                call = echoed_call(use.get("name"), use.get("input"))
                yield Part("call", role, call_id=string(use.get("toolUseId")), call=call, place=place)
            elif reasoning := block.get("reasoningContent"):
                yield Part("reasoning", role, string(member(reasoning.get("reasoningText"), "text")))
            elif role != "assistant" and (result := block.get("toolResult")):
                call_id, failed = string(member(result, "toolUseId")), member(result, "status") == "error"
                for text, text_place in _texts(block, place):
                    yield Part("result", "tool", text, call_id, place=text_place, failed=failed)
            elif "toolResult" not in block:
                for text, text_place in _texts(block, place):
                    yield Part("text", role, text, place=text_place)

    def attachments_of(self, item: Json) -> list[Json]:
        blocks = objects(item.get("content"))
        blocks += [inner for block in blocks for inner in objects(member(block.get("toolResult"), "content"))]
        return [block for block in blocks if block.keys() & {"image", "document", "video", "audio"}]

    def block_ids(self, block: Json) -> list[str]:
        return [turn_id] if (turn_id := block_id(block)) else []

    def user_message(self, text: str) -> Json:
        return {"role": "user", "content": [{"text": text}]}

    def assistant_message(self, text: str) -> Json:
        return {"role": "assistant", "content": [{"text": text}]}

    def error_result(self, pending: PendingCall, text: str) -> list[Json]:
        if "toolUse" not in pending.wire:
            return [{"text": text}]
        status = {"status": "error"} if _TAKES_STATUS.search(self.model) else {}
        return [{"toolResult": {"toolUseId": pending.id, "content": [{"text": text}], **status}}]

    def outgoing(self) -> Json:
        document = super().outgoing()
        document = _acceptable(document, self._untouched()) if self.spliced or self.restorations else document
        return {"input": {"converse": document}} if self._counts_tokens else document

    def follow_up(self, hidden: list[Json], latest: list[Json], carried: Json) -> bytes:
        document = self.outgoing()
        document = {**document, "messages": self.items_of(document) + hidden}
        return to_json(_acceptable(document, self._untouched()))

    def _untouched(self) -> set[int]:
        """The identities of the agent's messages outside the restored turns."""
        untouched = set(map(id, self._history))
        for echo, _, _ in self.restorations:
            untouched.difference_update(map(id, self._history[echo.start : echo.end]))
        return untouched

    def instruct(self, document: Json, text: str, replace: bool) -> None:
        document["system"] = [*([] if replace else objects(document.get("system"))), {"text": text}]


def _acceptable(document: Json, untouched: set[int]) -> Json:
    """With callgate's additions, a history must still alternate roles, and offer a tool if it has calls."""
    messages: list[Any] = []
    for _, group in groupby(document["messages"], _role):
        same_role = list(group)
        if len(same_role) > 1 and not untouched.issuperset(map(id, same_role)):
            same_role = [{**_parsed(same_role[-1]), "content": _blocks_of(same_role)}]
        messages += same_role
    if "toolConfig" not in document and any("toolUse" in block for block in _blocks_of(messages)):
        document = {**document, "toolConfig": {"tools": [{"toolSpec": _NO_TOOLS}]}}
    return {**document, "messages": messages}


def _role(message: Json | Raw) -> Any:
    leading = isinstance(message, Raw) and _LEADING_ROLE.match(message)
    return leading[1].decode() if leading else _parsed(message).get("role")


def _blocks_of(messages: list[Json | Raw]) -> list[Json]:
    return [block for message in messages for block in objects(_parsed(message).get("content"))]


def _parsed(message: Json | Raw) -> Json:
    parsed: Json = loads(message) if isinstance(message, Raw) else message
    return parsed


def _texts(value: Any, place: JsonPath, *, is_data: bool = False) -> Iterator[tuple[str, JsonPath]]:
    """Each string under a key `text`, and every string in a result's `json`. A citation only quotes."""
    if isinstance(value, str):
        if is_data or place[-1] == "text":
            yield value, place
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if is_data or key != "citations":
                yield from _texts(inner, (*place, key), is_data=is_data or key == "json")
