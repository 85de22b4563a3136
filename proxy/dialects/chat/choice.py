"""One choice of one round: the message that its deltas add up to."""

from typing import Any

from msgspec import Struct, field

from policy.types import Json
from proxy.common.jsontext import dumps, member, objects, string
from proxy.dialects.chat.calls import PartialCalls
from proxy.dialects.reply import as_input
from proxy.dialects.turn import PendingCall, TextBlock

CUT_REASONS = ("length", "content_filter", "model_length")
SIDE_FIELDS = ("reasoning_content", "reasoning", "refusal")
# Repeated in each piece, so not to be joined.
_LABELS = frozenset({"id", "type", "format", "signature", "channel", "name", "phase"})
_MESSAGE_INPUT = frozenset({"role", "content", "name", "refusal", "audio", "images", "tool_plan", "phase"})


class Choice(Struct, eq=False):
    index: int
    text_block: TextBlock
    partial_calls: PartialCalls = field(default_factory=PartialCalls)
    side_texts: dict[str, TextBlock] = {}  # By field.
    unfinished: list[TextBlock] = []  # The asides that are streaming now.
    pending_calls: list[PendingCall] = []
    fields: dict[str, list[Any]] = {}  # The pieces of all else in the message, such as reasoning.
    logprobs: list[Any] = []
    reason: str | None = None
    closing: Json = {}  # As the provider sent it with the finish reason.

    def add(self, delta: Json) -> str:
        """Keeps a delta that has no calls, but for its text, which it returns."""
        text = ""
        for key, value in delta.items():
            if key == "content":
                if isinstance(value, list):  # Mistral's thinking comes as blocks beside the text.
                    text = "".join(string(block.get("text")) for block in objects(value))
                    value = other_blocks(value)
                else:
                    text, value = string(value), value and None
            if value or key not in self.fields:
                self.fields.setdefault(key, []).append(value)
        return text

    def message(self, text: str) -> Json:
        message = _combined_members(self.fields)
        if blocks := message.get("content"):
            message["content"] = [*blocks, {"type": "text", "text": text}] if text else blocks
        else:
            message["content"] = text or blocks
        message["role"] = "assistant"
        return message

    def history_message(self) -> Json:
        message = as_input(self.message(self.text_block.text), _MESSAGE_INPUT)
        # Providers refuse some of their own empty fields, but DeepSeek wants reasoning back even if empty.
        kept = {
            k: v for k, v in message.items() if v or k == "content" or (k, v) == ("reasoning_content", "")
        }
        if audio_id := member(kept.get("audio"), "id"):
            kept["audio"] = {"id": audio_id}
        if not self.pending_calls:
            kept["content"] = kept["content"] or ""
        return kept | call_fields([(pending.id, pending.wire) for pending in self.pending_calls])

    def released_calls(self) -> Json:
        return call_fields([(p.id, _as_judged(p)) for p in self.pending_calls if p.error is None])

    def finish_reason(self, calls: Json) -> str:
        if self.reason in CUT_REASONS:
            return str(self.reason)
        if calls:
            return "tool_calls" if "tool_calls" in calls else "function_call"
        return "stop" if self.reason in (None, "tool_calls", "function_call") else str(self.reason)


def other_blocks(content: list[Any]) -> list[Json]:
    return [block for block in objects(content) if "text" not in block]


def call_fields(calls: list[tuple[str, Json]]) -> Json:
    fields: Json = {}
    for call_id, wire in calls:
        if call_id:
            fields.setdefault("tool_calls", []).append(wire)
        else:
            fields["function_call"] = wire
    return fields


def _as_judged(pending: PendingCall) -> Json:
    wire, arguments = pending.wire, pending.call.arguments
    if not pending.original:
        return wire
    if "custom" in wire:
        return {**wire, "custom": {**wire["custom"], "input": arguments["input"]}}
    function = {"name": pending.call.tool, "arguments": dumps(arguments).decode()}
    return {**wire, "function": function} if pending.id else function


def combined(pieces: list[Any]) -> Any:
    """A field's value from its streamed pieces."""
    if len(pieces) == 1:
        return pieces[0]
    sent = [piece for piece in pieces if piece is not None]
    if not sent:
        return None
    alike = [piece for piece in sent if type(piece) is type(sent[-1])]
    if isinstance(alike[0], str):
        return "".join(alike)
    if isinstance(alike[0], list):
        return _joined_by_index([item for piece in alike for item in piece])
    if isinstance(alike[0], dict):
        members: dict[str, list[Any]] = {}
        for piece in alike:
            for key, value in piece.items():
                members.setdefault(key, []).append(value)
        return _combined_members(members)
    return alike[-1]


def _combined_members(members: dict[str, list[Any]]) -> Json:
    return {
        key: next(filter(None, pieces), pieces[0]) if key in _LABELS else combined(pieces)
        for key, pieces in members.items()
    }


def _joined_by_index(items: list[Any]) -> list[Any]:
    """OpenRouter streams one reasoning block as many items with the same index and type."""
    groups: list[list[Any]] = []
    previous = None
    for item in items:
        joinable = isinstance(item, dict) and "index" in item and "data" not in item
        identity = (item["index"], item.get("type")) if joinable else None
        if identity is None or identity != previous:
            groups.append([])
        groups[-1].append(item)
        previous = identity
    return [combined(group) for group in groups]
