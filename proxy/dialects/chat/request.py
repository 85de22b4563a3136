"""A Chat Completions request and its history."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from policy.types import Call, Json, Part, Role
from proxy.common.jsontext import loads, member, objects, string, to_json
from proxy.dialects.chat.splicing import ChatSplicer, text_part
from proxy.dialects.openai_shared import forces_call
from proxy.dialects.request import ABSENT, NULL, Request, Side, echoed_call, holds_items, texts_in
from proxy.dialects.turn import PendingCall

_SIDES: dict[str, Side] = {
    "assistant": "model",
    "tool": "result",
    "function": "result",
    "system": "system",
    "developer": "system",
}
_ROLES: dict[Side, Role] = {"model": "assistant", "result": "tool", "system": "system", "user": "user"}
_PREFILL_PARAMETERS = ("continue_final_message", "add_generation_prompt")  # vLLM's.


class _Call(Struct, gc=False):
    id: str | None = None
    function: Raw = ABSENT
    custom: Raw = ABSENT


class _Message(Struct, gc=False):
    role: str = ""
    content: Raw = NULL
    tool_calls: tuple[_Call, ...] | None = None
    function_call: Raw = ABSENT
    audio: Raw = ABSENT


class _Format(Struct, gc=False):
    type: str = ""


class _Outline(Struct, gc=False):
    messages: list[_Message] = []
    model: str | None = None
    tools: Raw = NULL
    functions: Raw = NULL
    tool_choice: Any = None
    function_call: Any = None
    response_format: _Format | None = None
    user: str | None = None
    safety_identifier: str | None = None
    audio: Raw = ABSENT
    stream: Any = None
    stream_options: Any = msgspec.UNSET
    usage: Any = None  # OpenRouter's way to ask for it.


_OUTLINE = msgspec.json.Decoder(_Outline)


class ChatRequest(Request):
    api = "chat"
    splicer = ChatSplicer()

    def read_outline(self) -> None:
        self._outline = outline = self.skim(_OUTLINE)
        self.model = outline.model or ""
        self.user = outline.safety_identifier or outline.user or ""
        self.offers_tools = holds_items(outline.tools) or holds_items(outline.functions)
        self.wants_json = bool(outline.response_format and outline.response_format.type.startswith("json"))
        self.wants_call = forces_call(outline.tool_choice) or isinstance(outline.function_call, dict)
        if outline.stream:
            is_asked = member(outline.stream_options, "include_usage") or member(outline.usage, "include")
            self.lacks_usage = not is_asked
        for at, message in enumerate(outline.messages):
            if message.role == "assistant":
                if calls := message.tool_calls:
                    self.echoed.append((at, calls[0].id or ""))
                    for call in calls:
                        self.raw_calls.append(call.function or call.custom)
                else:
                    self.echoed.append((at, ""))
                    self.raw_calls.append(message.function_call)
            elif (side := _SIDES.get(message.role, "user")) != "result":
                self._add_to_preamble(_ROLES[side], message.content)

    def with_usage(self, body: bytes) -> bytes:
        if (options := self._outline.stream_options) is msgspec.UNSET:
            return body[: body.rindex(b"}")] + b',"stream_options":{"include_usage":true}}'
        options = {**(options if isinstance(options, dict) else {}), "include_usage": True}
        return to_json({**loads(body), "stream_options": options})

    def is_only_text(self) -> bool:
        others = [m for m in self._outline.messages if m.audio or memoryview(m.content)[0] in b"[{"]
        return not (others or self._outline.audio)

    def schema(self, tool: str) -> Json | None:
        declared = [offer.get("function") for offer in objects(self.document.get("tools"))]
        functions = objects(declared) + objects(self.document.get("functions"))
        return next(
            (function.get("parameters") for function in functions if function.get("name") == tool), None
        )

    def hosted_offers(self) -> list[Call]:
        tools = objects(self.document.get("tools"))
        offers = [
            Call(string(t.get("type")), t, hosted=True)
            for t in tools
            if not {"function", "custom"} & t.keys()
        ]
        if isinstance(search := self.document.get("web_search_options"), dict):
            offers.append(Call("web_search", search, hosted=True))
        return offers

    def side(self, item: Json) -> Side:
        return _SIDES.get(item.get("role", ""), "user")

    def parts_of(self, message: Json, at: int, /) -> Iterator[Part]:
        role = _ROLES[self.side(message)]
        if reasoning := string(message.get("reasoning_content") or message.get("reasoning")):
            yield Part("reasoning", role, reasoning)
        for text, place in texts_in(message.get("content"), ("messages", at, "content")):
            if role == "tool":
                yield Part("result", role, text, self.splicer.call_id(message), place=place)
            else:
                yield Part("text", role, text, place=place)
        for position, call in enumerate(message.get("tool_calls") or ()):
            if isinstance(custom := call.get("custom"), dict):
                echoed = Call(string(custom.get("name")), {"input": custom.get("input")})
            else:
                function = call.get("function")
                echoed = echoed_call(member(function, "name"), member(function, "arguments"))
            yield Part(
                "call",
                role,
                call_id=string(call.get("id")),
                call=echoed,
                place=("messages", at, "tool_calls", position),
            )
        if isinstance(legacy := message.get("function_call"), dict):
            echoed = echoed_call(legacy.get("name"), legacy.get("arguments"))
            yield Part("call", role, call=echoed, place=("messages", at, "function_call"))

    def turn_ids_of(self, item: Json) -> list[str]:
        return [string(call.get("id")) for call in objects(item.get("tool_calls"))]

    def error_result(self, pending: PendingCall, text: str) -> list[Json]:
        if not pending.id:
            return [{"role": "function", "name": pending.wire["name"], "content": text}]
        return [{"role": "tool", "tool_call_id": pending.id, "content": text}]

    def follow_up(self, hidden: list[Json], latest: list[Json], carried: Json) -> bytes:
        """A prefill is valid only as the last message, so it becomes the start of the first hidden round."""
        document = self.outgoing()
        last = self.item(self.length - 1) if self.length else {}
        if self.side(last) != "model" or not _is_prefill(last, self):
            return to_json({**document, "messages": self.items_of(document) + hidden})
        start = "".join(text for text, _ in texts_in(last.get("content"), ()))
        first, *later = hidden
        if self.side(first) == "model" and isinstance(said := first.get("content") or "", str):
            # Mistral's answer repeats the prefill, and the others' continue it.
            first = {**first, "content": said if said.startswith(start) else start + said}
        messages = [*self.items_of(document)[:-1], first, *later]
        if self.wants_stream:  # The agent has been sent the answer's start already.
            document = {key: value for key, value in document.items() if key not in _PREFILL_PARAMETERS}
        else:
            messages.append(last)
        return to_json({**document, "messages": messages})

    def instruct(self, document: Json, text: str, replace: bool) -> None:
        messages = self.items_of(document)
        if replace:
            messages = [message for message in messages if self.side(message) != "system"]
        # Many chat templates take one system message only, and only in first place.
        if messages and self.side(messages[0]) == "system":
            first, content = messages[0], messages[0].get("content") or ""
            joined = (
                f"{content}\n\n{text}" if isinstance(content, str) else [*objects(content), text_part(text)]
            )
            document["messages"] = [{**first, "content": joined}, *messages[1:]]
        else:
            document["messages"] = [{"role": "system", "content": text}, *messages]


def _is_prefill(message: Json, request: Request) -> bool:
    return bool(
        message.get("prefix") or message.get("partial") or request.document.get(_PREFILL_PARAMETERS[0])
    )
