"""One content block of a Converse reply, whole or from its deltas."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any

from policy.types import Call, Json
from proxy.common.jsontext import dumps, member, objects, string
from proxy.dialects.blocks import Block
from proxy.dialects.reply import unique_id
from proxy.dialects.turn import PendingCall, TextBlock, cut_off, read_arguments

_STARTED = ("toolUse", "toolResult", "image")  # Text and reasoning begin with their first delta.
OBJECTS = (*_STARTED, "reasoningContent")
BLOBS = ("redactedContent", "bytes")
_KNOWN = (*OBJECTS, "text", "citationsContent")


def kind_of(union: Json) -> str:
    """Of a block, a start or a delta. Each should have one member, and a call outranks any other."""
    kind = next((kind for kind in _KNOWN if union.get(kind) is not None), None) or next(iter(union), "")
    return "text" if kind in ("citation", "citationsContent") else kind


class ContentBlock(Block):
    def __init__(self, kind: str, start: Any, *, is_hosted: bool = False) -> None:
        self.kind, self.start = kind, start  # `start` is the member's value: all of it, in a whole reply.
        self.is_hosted = is_hosted
        may_be_call = kind not in _KNOWN and (
            kind.endswith(("Use", "Call")) or member(start, "input") is not None
        )
        super().__init__(is_call=may_be_call or (kind == "toolUse" and not is_hosted))
        self.pieces: dict[str, list[Any]] = {}  # By the key that has them in a delta.
        self.text_block: TextBlock | None = None

    def add(self, key: str, piece: Any) -> None:
        self.pieces.setdefault(key, []).append(piece)

    def joined(self, key: str) -> str:
        pieces = self.pieces.get(key, ())
        if key in BLOBS and len(pieces) > 1:
            return b64encode(b"".join(map(b64decode, pieces))).decode()
        return "".join(pieces)

    def arguments(self) -> tuple[Json, str]:
        return read_arguments(self.joined("input") or member(self.start, "input"))

    def whole(self, text: str | None = None) -> Json:
        """The block as the model made it, or with `text` in place of its own."""
        pieces, value = self.pieces, self.start
        if self.text_block:
            text = self.text_block.text if text is None else text
            if "citation" not in pieces:
                return {"text": text}
            return {"citationsContent": {"content": [{"text": text}], "citations": pieces["citation"]}}
        if self.kind == "toolUse":
            value = {**value, "input": self.arguments()[0]}
        elif "redactedContent" in pieces:
            value = {"redactedContent": self.joined("redactedContent")}
        elif self.kind == "reasoningContent" and pieces:
            value = {"reasoningText": {"text": ""} | {key: self.joined(key) for key in pieces}}
        elif self.kind == "toolResult":
            value = {"content": pieces.get("content", []), **value}
        elif "bytes" in pieces:
            value = {**value, "source": {"bytes": self.joined("bytes")}}
        return {self.kind: value}

    def shown(self) -> Json:
        return self.whole(self.text_block.shown_text if self.text_block else None)

    def hosted_call(self) -> Call | None:
        return (
            Call(string(self.start.get("name")), self.arguments()[0], hosted=True) if self.is_hosted else None
        )

    def pending_call(self, taken_ids: set[str], *, is_cut: bool) -> PendingCall:
        name = string(member(self.start, "name"))
        arguments, fault = self.arguments()
        call_id = unique_id(string(member(self.start, "toolUseId")), taken_ids, "tooluse_")
        if self.kind != "toolUse":
            fault = f"it is a block of type {self.kind!r}, which callgate does not know"
            return PendingCall(call_id, Call(name or self.kind, arguments), {}, fault)
        if is_cut and (fault or not self.pieces):
            fault = cut_off(fault)
        elif not name:
            fault = "it names no tool"
        use = {**self.start, "toolUseId": call_id, "name": name or "unnamed", "input": arguments}
        return PendingCall(call_id, Call(name or self.kind, arguments), {"toolUse": use}, fault)


def block_events(block: Json, index: int) -> Iterator[Json]:
    """A whole block as Bedrock would stream it."""
    ((kind, value),) = block.items()
    at, deltas = {"contentBlockIndex": index}, [block]
    if kind in _STARTED:
        start = {key: field for key, field in value.items() if key not in ("input", "content", "source")}
        yield {"contentBlockStart": {**at, "start": {kind: start}}}
    if kind == "toolUse":
        deltas = [{kind: {"input": dumps(value["input"]).decode()}}]
    elif kind == "toolResult":
        deltas = [{kind: value["content"]}]
    elif kind == "image":
        deltas = [{kind: {"source": value.get("source")}}]
    elif kind == "citationsContent":
        deltas = [
            *value["content"],
            *({"citation": citation} for citation in objects(value.get("citations"))),
        ]
    elif isinstance(reasoning := member(value, "reasoningText"), dict):
        deltas = [{kind: {key: piece}} for key, piece in reasoning.items()]
    for delta in deltas:
        yield {"contentBlockDelta": {**at, "delta": delta}}
    yield {"contentBlockStop": at}
