"""An Ollama request and its history, in which each result is a message."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Raw, Struct

from policy.types import Json, Part, Role
from proxy.common.jsontext import member, objects, string
from proxy.dialects.json_framing import JsonLines
from proxy.dialects.pairing import Label, PairingSplicer, paired
from proxy.dialects.request import ABSENT, NULL, Request, Side, echoed_call, holds_items
from proxy.dialects.turn import PendingCall

_SIDES: dict[str, Side] = {"assistant": "model", "tool": "result", "system": "system"}
_ROLES: dict[Side, Role] = {"model": "assistant", "result": "tool", "system": "system", "user": "user"}


class _Message(Struct, gc=False):
    role: str = ""
    content: Raw = NULL
    images: Raw = ABSENT
    tool_calls: Raw = ABSENT


class _Outline(Struct, gc=False):
    messages: list[_Message] | None = None
    model: str | None = None
    tools: Raw = NULL
    format: Any = None
    stream: bool | None = None


_OUTLINE = msgspec.json.Decoder(_Outline)
_FIRST_OF_MANY = re.compile(rb'.*"done": ?false\}\r?\n')


class _OneDocument(JsonLines):
    """A stream starts with `{` as a document does. Unasked, it shows only by its first line."""

    @staticmethod
    def is_document(first_bytes: bytes) -> bool:
        return not _FIRST_OF_MANY.match(first_bytes)


class OllamaSplicer(PairingSplicer):
    def blocks_of(self, items: list[Json]) -> list[Json]:
        """The model's message is two blocks: its text, and its calls."""
        blocks: list[Json] = []
        for item in items:
            is_models = _side(item) == "model"
            blocks.append({"text": string(item.get("content"))} if is_models else item)
            if is_models and item.get("tool_calls"):
                blocks.append({"tool_calls": item["tool_calls"]})
        return blocks

    def model_items(self, blocks: list[Json], echo: Json) -> list[Json]:
        fields = {key: value for block in blocks for key, value in block.items()}
        return [{"role": "assistant", "content": fields.pop("text", ""), **fields}]

    def is_result(self, block: Json) -> bool:
        return _side(block) == "result"

    def text_of(self, block: Json) -> str | None:
        return block.get("text")

    def calls_in(self, turn: list[Json]) -> list[Label]:
        return [self.label(call) for message in turn for call in objects(message.get("tool_calls"))]

    def label(self, result: Json) -> Label:
        """Of a call, too."""
        tool = member(result.get("function"), "name") or result.get("tool_name")
        return string(result.get("tool_call_id") or result.get("id")), string(tool)

    def relabelled(self, result: Json, like: Json) -> Json:
        own = {key: value for key, value in result.items() if key != "tool_call_id"}
        return {**like, "content": "", **own}


class OllamaRequest(Request):
    api = "ollama"
    splicer: OllamaSplicer = OllamaSplicer()  # type: ignore[misc]

    def read_outline(self) -> None:
        outline = self.skim(_OUTLINE)
        self.model, self.user = outline.model or "", ""
        self.offers_tools = holds_items(outline.tools)
        self.wants_json, self.wants_call = bool(outline.format), False
        self.framing = _OneDocument if outline.stream is False else JsonLines
        for at, message in enumerate(outline.messages or ()):
            side = _SIDES.get(message.role.lower(), "user")
            if side == "model":
                self.echoed.append((at, ""))
                self.raw_calls.append(message.tool_calls)
            elif side != "result":
                is_first = side == "user" and self.first_message is None
                self._add_to_preamble(_ROLES[side], message.content)
                if is_first and self.first_message and holds_items(message.images):
                    self.first_message += self.attachments_of(self.item(at))

    @property
    def wants_stream(self) -> bool:
        return self.framing is JsonLines

    def is_only_text(self) -> bool:
        return True  # Pictures come inline, and the server stores nothing.

    def schema(self, tool: str) -> Json | None:
        functions = objects([offer.get("function") for offer in objects(self.document.get("tools"))])
        return next((each.get("parameters") for each in functions if each.get("name") == tool), None)

    def side(self, item: Json) -> Side:
        return _side(item)

    @cached_property
    def _parts(self) -> list[Part]:
        def label_of(part: Part) -> Label:
            return self.splicer.label(self.value_at(part.place if part.call else part.place[:2]))

        return paired(self.all_parts(), label_of)

    def parts_of(self, message: Json, at: int, /) -> Iterator[Part]:
        role, text = _ROLES[_side(message)], string(message.get("content"))
        if thinking := string(message.get("thinking")):
            yield Part("reasoning", role, thinking)
        if text or role == "tool":
            yield Part("result" if role == "tool" else "text", role, text, place=("messages", at, "content"))
        calls = message.get("tool_calls")
        for position, call in enumerate(calls if isinstance(calls, list) else ()):
            if isinstance(function := member(call, "function"), dict):
                echoed = echoed_call(function.get("name"), function.get("arguments") or {})
                yield Part("call", role, call=echoed, place=("messages", at, "tool_calls", position))

    def attachments_of(self, item: Json) -> list[Any]:
        return [item["images"]] if item.get("images") else []

    def error_result(self, pending: PendingCall, text: str) -> list[Json]:
        result = {"role": "tool", "tool_name": pending.call.tool, "content": text}
        return [result | {"tool_call_id": pending.wire["id"]} if "id" in pending.wire else result]

    def instruct(self, document: Json, text: str, replace: bool) -> None:
        messages = [each for each in self.items_of(document) if not (replace and _side(each) == "system")]
        if messages and _side(messages[0]) == "system":  # Many templates take only one.
            text = f"{string(messages.pop(0).get('content'))}\n\n{text}"
        if self.length:  # With no messages, a request only loads or unloads the model.
            document["messages"] = [{"role": "system", "content": text}, *messages]


def _side(message: Json) -> Side:
    return _SIDES.get(string(message.get("role")).lower(), "user")
