"""A Messages request and its history."""

import re
from collections.abc import Iterator
from hashlib import blake2b

import msgspec
from msgspec import Raw, Struct

from policy.types import Call, Json, Part, Role
from proxy.common.jsontext import loads, member, objects, string, to_json
from proxy.dialects.history import is_random
from proxy.dialects.messages.splicing import MessagesSplicer, as_blocks, block_id
from proxy.dialects.request import ABSENT, NULL, JsonPath, Request, Side, echoed_call, holds_items, texts_in
from proxy.dialects.turn import PendingCall

# Anthropic defines these tools, but the agent runs them.
_CLIENT_TOOL = re.compile(r"custom|bash|text_editor|computer|memory|browser|wait")
_TOOL_VERSION = re.compile(r"_\d{8}$")


class _Block(Struct, gc=False):
    type: str = ""
    text: str | None = None
    source: Raw = ABSENT
    input: Raw = ABSENT
    id: str | None = None
    signature: str | None = None
    data: str | None = None


class _Message(Struct, gc=False):
    role: str = ""
    content: str | list[_Block] | None = None


class _Typed(Struct, gc=False):
    type: str = ""


class _OutputConfig(Struct, gc=False):
    format: _Typed | None = None


class _Metadata(Struct, gc=False):
    user_id: str | None = None


class _Outline(Struct, gc=False):
    messages: list[_Message] = []
    model: str | None = None
    system: Raw = NULL
    tools: Raw = NULL
    tool_choice: _Typed | None = None
    output_config: _OutputConfig | None = None
    output_format: _Typed | None = None
    metadata: _Metadata | None = None
    thread: _Typed | None = None


_OUTLINE = msgspec.json.Decoder(_Outline)


class MessagesRequest(Request):
    api = "messages"
    splicer = MessagesSplicer()

    def read_outline(self) -> None:
        outline = self.skim(_OUTLINE)
        self.model = outline.model or ""
        self.user = (outline.metadata and outline.metadata.user_id) or ""
        self.offers_tools = holds_items(outline.tools)
        self.wants_json = bool(
            outline.output_format or (outline.output_config and outline.output_config.format)
        )
        self.wants_call = bool(outline.tool_choice and outline.tool_choice.type in ("any", "tool"))
        if outline.thread:
            self.unsupported = (
                "server-side threads are refused: a message id can be continued only once, so asking again "
                "after a denial would spend the agent's. Leave out `thread` and send the whole history"
            )
        self._add_to_preamble("system", outline.system)
        for at, message in enumerate(outline.messages):
            content = message.content or []
            if message.role == "assistant":
                self._skim_turn(at, [] if isinstance(content, str) else content)
                continue
            role: Role = "system" if message.role == "system" else "user"
            if isinstance(content, str):
                self._add_to_preamble(role, content)
                continue
            if role == "system":
                self.offers_tools |= any(block.type == "tool_addition" for block in content)
            if blocks := [self._skimmed(block) for block in content if block.text or block.source]:
                self._add_to_preamble(role, blocks)

    def _skim_turn(self, at: int, blocks: list[_Block]) -> None:
        """One id finds a turn. A call's is the shortest, and outlasts thinking that is cleared."""
        first_call = ""
        for block in blocks:
            if block.input:
                self.raw_calls.append(block.input)
                first_call = first_call or (block.id if block.type == "tool_use" else "") or ""
        if is_random(first_call):
            self.echoed.append((at, first_call))
        else:
            ids = [found for block in blocks if (found := block.id or block.signature or block.data)]
            self.echoed += [(at, turn_id) for turn_id in ids or [""]]

    def _skimmed(self, block: _Block) -> Json:
        if block.text:
            return {"text": block.text}
        return {"source": blake2b(block.source).hexdigest() if self.first_message is None else ""}

    def _tools(self) -> list[Json]:
        """Every tool on offer. A history can define more, and a compaction keeps those."""
        blocks = [block for message in self.items for block in objects(message.get("content"))]
        blocks += [change for block in blocks for change in objects(block.get("tool_changes"))]
        added = [member(b.get("tool"), "definition") for b in blocks if b.get("type") == "tool_addition"]
        return objects(self.document.get("tools")) + objects(added)

    def schema(self, tool: str) -> Json | None:
        return next((offer.get("input_schema") for offer in self._tools() if offer.get("name") == tool), None)

    def hosted_offers(self) -> list[Call]:
        offers = [Call("mcp", server, hosted=True) for server in objects(self.document.get("mcp_servers"))]
        for offer in self._tools():
            kind = string(offer.get("type"))
            if kind and not _CLIENT_TOOL.match(kind) and kind != "mcp_toolset":
                offers.append(Call(_TOOL_VERSION.sub("", kind), offer, hosted=True))
        return offers

    def side(self, item: Json) -> Side:
        if item.get("role") == "assistant":
            return "model"
        if item.get("role") == "system":
            return "system"
        return "result" if any(map(self.splicer.is_result, objects(item.get("content")))) else "user"

    def system_parts(self) -> Iterator[Part]:
        for text, place in texts_in(self.member("system"), ("system",)):
            yield Part("text", "system", text, place=place)

    def parts_of(self, message: Json, at: int, /) -> Iterator[Part]:
        role: Role = message["role"] if message.get("role") in ("assistant", "system") else "user"
        content = message.get("content")
        if isinstance(content, str):
            yield Part("text", role, content, place=("messages", at, "content"))
            return
        for position, block in enumerate(content or ()):
            kind, place = block.get("type"), ("messages", at, "content", position)
            if kind == "tool_use":
                call = echoed_call(block.get("name"), block.get("input"))
                yield Part("call", role, call_id=string(block.get("id")), call=call, place=place)
            elif kind == "thinking":
                yield Part("reasoning", role, string(block.get("thinking")))
            elif kind == "tool_result":
                call_id, failed = string(block.get("tool_use_id")), block.get("is_error") is True
                for text, text_place in _block_texts(block, place):
                    yield Part("result", "tool", text, call_id, place=text_place, failed=failed)
            elif kind == "text" or role != "assistant":
                for text, text_place in _block_texts(block, place):
                    yield Part("text", role, text, place=text_place)

    def block_ids(self, block: Json) -> list[str]:
        return [turn_id] if (turn_id := block_id(block)) else []

    def error_result(self, pending: PendingCall, text: str) -> list[Json]:
        if pending.wire.get("type") != "tool_use":
            return [{"type": "text", "text": text}]
        result = {"type": "tool_result", "tool_use_id": pending.id, "content": text, "is_error": True}
        if toolset := pending.wire.get("toolset_name"):
            result["toolset_name"] = toolset
        return [result]

    def follow_up(self, hidden: list[Json], latest: list[Json], carried: Json) -> bytes:
        document = self.outgoing()
        document["messages"] = self.items_of(document) + hidden
        # Each of these tokens is valid only with the very request that it was issued for.
        document.pop("fallback_credit_token", None)
        if isinstance(resumption := loads(to_json(document.get("resumption"))), dict):
            document["resumption"] = {key: value for key, value in resumption.items() if key != "token"}
        if container := carried.get("container"):
            own = loads(to_json(document.get("container")))
            document["container"] = {**own, "id": container} if isinstance(own, dict) else container
        return to_json(document)

    def instruct(self, document: Json, text: str, replace: bool) -> None:
        kept = [] if replace else as_blocks(document.get("system"))
        document["system"] = [*kept, {"type": "text", "text": text}]


def _block_texts(block: Json, place: JsonPath) -> Iterator[tuple[str, JsonPath]]:
    """The text in a block, and in the results, search hits and plain documents that it holds."""
    if isinstance(text := block.get("text"), str):
        yield text, (*place, "text")
    source = block.get("source")
    if member(source, "type") == "text" and isinstance(data := member(source, "data"), str):
        yield data, (*place, "source", "data")
    for holder, at in ((block, (*place, "content")), (source, (*place, "source", "content"))):
        content = member(holder, "content")
        if isinstance(content, str):
            yield content, at
        elif isinstance(content, list):
            for position, inner in enumerate(content):
                if isinstance(inner, dict):
                    yield from _block_texts(inner, (*at, position))
