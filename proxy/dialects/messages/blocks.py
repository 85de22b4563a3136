"""One content block of a Messages reply, from its start event and deltas."""

from collections.abc import Iterator

from policy.types import Call, Json
from proxy.common.jsontext import dumps, string
from proxy.dialects.blocks import Block
from proxy.dialects.reply import as_input, unique_id
from proxy.dialects.turn import PendingCall, TextBlock, cut_off, read_arguments

HOSTED = ("server_tool_use", "mcp_tool_use")
# Each delta that adds text: its key, and the kinds of block that it can belong to.
DELTAS = {
    "text_delta": ("text", ("text",)),
    "thinking_delta": ("thinking", ("thinking",)),
    "signature_delta": ("signature", ("thinking",)),
    "input_json_delta": ("partial_json", ("tool_use", *HOSTED)),
}
_INPUT_KEYS = {
    "text": ("type", "text", "citations"),
    "thinking": ("type", "thinking", "signature"),
}


class ContentBlock(Block):
    def __init__(self, start: Json) -> None:
        self.start = start
        self.kind = string(start.get("type"))
        looks_like_call = "input" in start or "arguments" in start or self.kind.endswith(("_use", "_call"))
        super().__init__(is_call=looks_like_call and self.kind not in HOSTED)
        self.pieces: dict[str, list[str]] = {}  # By the key of their deltas.
        self.text_block: TextBlock | None = None

    def add_other(self, delta: Json) -> None:
        if "citation" in delta:
            self.start["citations"] = citations = self.start.get("citations") or []
            citations.append(delta["citation"])
        else:  # Such as a compaction's summary, which comes whole.
            self.start |= {key: value for key, value in delta.items() if key != "type"}

    def arguments(self) -> tuple[Json, str]:
        return read_arguments("".join(self.pieces.get("partial_json", ())) or self.start.get("input"))

    def whole(self) -> Json:
        """The block as the model made it."""
        block = dict(self.start)
        if self.text_block:
            block["text"] = self.text_block.text
        if "thinking" in self.pieces:
            block["thinking"] = string(block.get("thinking")) + "".join(self.pieces["thinking"])
        if "signature" in self.pieces:
            block["signature"] = "".join(self.pieces["signature"])
        if "partial_json" in self.pieces:
            block["input"] = self.arguments()[0]
        return block

    def shown(self) -> Json:
        return self.whole() | ({"text": self.text_block.shown_text} if self.text_block else {})

    def hosted_call(self) -> Call | None:
        if self.kind not in HOSTED:
            return None
        return Call(string(self.start.get("name")), self.arguments()[0], hosted=True)

    def pending_call(self, taken_ids: set[str], *, is_cut: bool) -> PendingCall:
        name = string(self.start.get("name"))
        arguments, fault = self.arguments()
        if self.kind != "tool_use":
            fault = f"it is a block of type {self.kind!r}, which callgate does not know"
        elif is_cut and (fault or not self.pieces.get("partial_json")):
            fault = cut_off(fault)
        elif not name:
            fault = "it names no tool"
        call_id = unique_id(string(self.start.get("id")), taken_ids, "toolu_")
        wire = {**self.start, "id": call_id, "name": name or "unnamed", "input": arguments}
        toolset = string(self.start.get("toolset_name"))
        return PendingCall(call_id, Call(name or self.kind, arguments), wire, fault, sequence=toolset)


def input_block(block: Json) -> Json:
    """A block of a reply as a request may hold it."""
    return as_input(block, _INPUT_KEYS.get(string(block.get("type")), block))


def block_events(block: Json, index: int) -> Iterator[Json]:
    """A whole block as a provider would stream it. Clients differ in what they read from a start event."""
    start, deltas = dict(block), []
    for kind, (key, block_kinds) in DELTAS.items():
        if block.get("type") not in block_kinds:
            continue
        if key == "partial_json":
            start["input"], value = {}, dumps(block.get("input") or {}).decode()
        else:
            start[key], value = "", string(block.get(key))
        if value:
            deltas.append({"type": kind, key: value})
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}
