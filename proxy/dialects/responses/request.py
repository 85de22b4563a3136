"""A Responses request and its history, which the provider may hold."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from policy.types import Call, Json, Part, Role
from proxy.common.jsontext import loads, member, objects, string, to_json
from proxy.dialects.openai_shared import forces_call
from proxy.dialects.request import ABSENT, NULL, JsonPath, Request, Side, holds_items, texts_in
from proxy.dialects.responses.items import (
    RESULT_ENDINGS,
    call_id_of,
    error_items,
    is_result,
    item_ids,
    item_kind,
    read_call,
)
from proxy.dialects.responses.splicing import ResponsesSplicer
from proxy.dialects.turn import PendingCall

_CLIENT_TOOLS = (
    *("function", "custom", "namespace", "local_shell", "apply_patch", "computer", "video"),
    "openrouter:apply_patch",
)
_MESSAGE_SIDES: dict[str, Side] = {"assistant": "model", "system": "system", "developer": "system"}


class _Item(Struct, gc=False):
    type: str | None = None
    role: str | None = None
    id: str | None = None
    call_id: str | None = None
    encrypted_content: str | None = None
    content: Raw = NULL
    arguments: Raw = ABSENT
    input: Raw = ABSENT
    action: Raw = ABSENT
    operation: Raw = ABSENT


class _Format(Struct, gc=False):
    type: str = ""


class _Text(Struct, gc=False):
    format: _Format | None = None


class _Conversation(Struct, gc=False):
    id: str = ""


class _Outline(Struct, gc=False):
    input: str | list[_Item] | None = None
    model: str | None = None
    instructions: Raw = NULL
    tools: Raw = NULL
    tool_choice: Any = None
    text: _Text | None = None
    previous_response_id: str | None = None
    conversation: str | _Conversation | None = None
    background: bool | None = None
    store: bool | None = None
    user: str | None = None
    safety_identifier: str | None = None


_OUTLINE = msgspec.json.Decoder(_Outline)


class ResponsesRequest(Request):
    api = "responses"
    splicer = ResponsesSplicer()
    history_key = "input"
    itemized = True

    def read_outline(self) -> None:
        outline = self.skim(_OUTLINE)
        self.model = outline.model or ""
        self.user = outline.safety_identifier or outline.user or ""
        self.offers_tools = holds_items(outline.tools)
        self.wants_json = bool(
            outline.text and outline.text.format and outline.text.format.type.startswith("json")
        )
        self.wants_call = forces_call(outline.tool_choice)
        self.stored = outline.store is not False
        conversation = outline.conversation
        self.conversation = conversation.id if isinstance(conversation, _Conversation) else conversation or ""
        self.thread = self.conversation or outline.previous_response_id or ""
        self.can_be_cancelled = not self.conversation
        self._follow_up = b""
        if outline.background:
            self.unsupported = (
                "background mode is refused: its calls are fetched later, when the model can no longer be "
                "told of a denial. Leave out `background`"
            )
        self._add_to_preamble("system", outline.instructions)
        self._input_is_text = isinstance(outline.input, str)
        if isinstance(outline.input, str):
            self._add_to_preamble("user", outline.input)
        else:
            self._skim_items(outline.input or [])

    def _skim_items(self, items: list[_Item]) -> None:
        for at, item in enumerate(items):
            if item.type == "additional_tools":
                self.offers_tools = True
            elif item.role and item.role != "assistant":
                self._add_to_preamble("user" if item.role == "user" else "system", item.content)
            elif not (item.type or "").endswith(RESULT_ENDINGS):
                self.has_references |= not item.role and item.type in (None, "item_reference")
                self.raw_calls.append(item.arguments or item.input or item.action or item.operation)
                self.echoed.append((at, item.call_id or item.id or item.encrypted_content or ""))

    def items_of(self, document: Json) -> list[Json]:
        history = document.get("input") or []
        return [self.user_message(history)] if isinstance(history, str) else history

    def _tools(self) -> list[Json]:
        """Every tool on offer. Agents also declare them in the history, and in namespaces."""
        holders = [self.document, *(item for item in self.items if item.get("type") != "mcp_list_tools")]
        tools = [tool for holder in holders for tool in objects(holder.get("tools"))]
        return tools + [inner for tool in tools for inner in objects(tool.get("tools"))]

    def schema(self, tool: str) -> Json | None:
        names = (tool, tool.rpartition("__")[2])
        return next(
            (t.get("parameters") for name in names for t in self._tools() if t.get("name") == name), None
        )

    def hosted_offers(self) -> list[Call]:
        offers = []
        for tool in self._tools():
            kind = string(tool.get("type"))
            if kind and not _is_run_by_the_agent(kind, tool):
                name = "web_search" if kind.startswith("web_search") else kind
                offers.append(Call(name, tool, hosted=True))
        return offers

    def side(self, item: Json) -> Side:
        if is_result(item):
            return "result"
        if item.get("type") == "additional_tools":
            return "system"
        return _MESSAGE_SIDES.get(item["role"], "user") if item.get("role") else "model"

    def system_parts(self) -> Iterator[Part]:
        if isinstance(instructions := self.member("instructions"), str):
            yield Part("text", "system", instructions, place=("instructions",))

    def parts_of(self, item: Json, at: int, /) -> Iterator[Part]:
        side = self.side(item)
        if self._input_is_text:
            yield Part("text", "user", item["content"], place=("input",))
        elif side == "result":
            for text, place in _result_texts(item, ("input", at, "output")):
                yield Part("result", "tool", text, call_id_of(item), place=place)
        elif item.get("type") == "reasoning":
            yield Part(
                "reasoning", "assistant", "\n".join(text for text, _ in texts_in(item.get("summary"), ()))
            )
        elif item_kind(item) == "call":
            yield Part(
                "call", "assistant", call_id=call_id_of(item), call=read_call(item)[0], place=("input", at)
            )
        else:
            role: Role = "assistant" if side == "model" else side
            for text, place in texts_in(item.get("content"), ("input", at, "content")):
                yield Part("text", role, text, place=place)

    def block_ids(self, block: Json) -> list[str]:
        return item_ids(block)

    def turn_ids_of(self, item: Json) -> list[str]:
        return [call_id] if (call_id := string(item.get("call_id"))) else item_ids(item)

    def error_result(self, pending: PendingCall, text: str) -> list[Json]:
        if pending.error is None and pending.wire.get("async"):
            return []  # Its result may come turns later.
        return error_items(pending.wire, text)

    def instruct(self, document: Json, text: str, replace: bool) -> None:
        kept = "" if replace else string(document.get("instructions"))
        document["instructions"] = f"{kept}\n\n{text}" if kept else text
        if replace:
            items = self.items_of(document)
            document["input"] = [item for item in items if self.side(item) != "system" or "tools" in item]

    def outgoing(self) -> Json:
        document = super().outgoing()
        if self.resumed and self.resumed.follows is not None:
            document["input"] = self.resumed.owed + self.items_of(document)
            document.pop("previous_response_id", None)
            if self.resumed.follows:
                document["previous_response_id"] = self.resumed.follows
        elif self.resumed:
            items = self.items_of(document)
            settled = {call_id_of(item) for item in items if is_result(item)}
            owed = [
                item for item in self.resumed.owed if not is_result(item) or call_id_of(item) not in settled
            ]
            results = next((at for at, item in enumerate(items) if not is_result(item)), len(items))
            if owed:
                document["input"] = self.splicer.result_items(items[:results] + owed) + items[results:]
            if not self.conversation:
                document["previous_response_id"] = self.resumed.round_ids[-1]
        return document

    def follow_up(self, hidden: list[Json], latest: list[Json], carried: Json) -> bytes:
        if self.conversation:  # The provider has already added the input and the denied round to it.
            return to_json({**self.outgoing(), "input": latest})
        self._follow_up = super().follow_up(hidden, latest, carried)
        return self._follow_up

    def last_asked(self) -> Json:
        asked: Json = loads(self._follow_up or to_json(self.outgoing()))
        return asked


def _is_run_by_the_agent(kind: str, tool: Json) -> bool:
    is_local_shell = kind == "shell" and "container" not in string(member(tool.get("environment"), "type"))
    if kind == "openrouter:bash":
        return bool(member(tool.get("parameters"), "engine") != "openrouter")
    return kind.startswith(_CLIENT_TOOLS) or is_local_shell or tool.get("execution") == "client"


def _result_texts(item: Json, place: JsonPath) -> Iterator[tuple[str, JsonPath]]:
    output = item.get("output")
    yield from texts_in(output, place)
    if item.get("type") == "shell_call_output" and isinstance(output, list):
        for at, run in enumerate(output):
            for stream in ("stdout", "stderr"):
                if isinstance(text := member(run, stream), str):
                    yield text, (*place, at, stream)
