"""One output item of a Responses reply while it streams, and the events that send a whole one."""

from collections.abc import Iterator

from policy.types import Call, Json
from proxy.common.jsontext import objects, string
from proxy.dialects.blocks import Block
from proxy.dialects.responses.items import is_held, item_kind, pending_call_of, read_call
from proxy.dialects.turn import PendingCall, TextBlock, cut_off

# The calls whose arguments stream: their events' prefix, and the key that those fill.
STREAMED_CALLS = {
    "function_call": ("response.function_call_arguments", "arguments"),
    "custom_tool_call": ("response.custom_tool_call_input", "input"),
}
# The parts of a message that have text, and their key.
TEXT_KEYS = {"output_text": "text", "refusal": "refusal"}


class ItemBlock(Block):
    def __init__(self, item: Json) -> None:
        super().__init__(is_call=is_held(item))
        self.item = item
        self.pieces: list[str] = []  # A call's streamed arguments.
        self.text_blocks: dict[int, TextBlock] = {}  # By content index.
        self.ended_parts: set[int] = set()  # The content indexes whose text has ended.
        self.is_rewritten = False  # Its text is checked or held, so events that repeat it cannot be relayed.
        self.owed_events: set[tuple[str, int]] = set()  # Those that wait for held text, by type and index.

    @property
    def is_message(self) -> bool:
        return self.item.get("type") == "message"

    def pending_call(self, taken_ids: set[str], *, is_cut: bool) -> PendingCall:
        item = self.model_item()
        pending = pending_call_of(item, taken_ids)
        looks_whole = item.get("status") == "completed" and pending.call.arguments
        if not self.is_complete or item.get("status") == "incomplete" or (is_cut and not looks_whole):
            pending.fault = cut_off(pending.fault)
        return pending

    def hosted_call(self) -> Call | None:
        return read_call(self.item)[0] if item_kind(self.item) == "hosted" else None

    def model_item(self) -> Json:
        """The item whole. Some servers give a call's arguments only in its own events."""
        key = STREAMED_CALLS.get(string(self.item.get("type")), ("", ""))[1]
        if key and self.pieces and not (self.is_complete and self.item.get(key)):
            return {**self.item, key: "".join(self.pieces)}
        return self.item

    def shown_part(self, at: int, part: Json) -> Json:
        """A content part, or the event that closes its text, as the agent is shown it."""
        text_block = self.text_blocks.get(at)
        if text_block is None or (text := text_block.shown_text) == part.get(
            key := text_block.side_field or "text"
        ):
            return part
        # Log probabilities spell out the model's text, and annotations point into it.
        return {**part, key: text, **{other: [] for other in ("logprobs", "annotations") if other in part}}

    def shown(self) -> Json:
        if not self.text_blocks:
            return self.item
        parts = objects(self.item.get("content"))
        parts += [
            {"type": "refusal"} if text_block.side_field else text_part("")
            for at, text_block in self.text_blocks.items()
            if at >= len(parts)
        ]
        return {**self.item, "content": [self.shown_part(at, part) for at, part in enumerate(parts)]}


def text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def item_events(item: Json, index: int) -> Iterator[Json]:
    """A whole item as a provider would stream it."""
    address = {"item_id": item.get("id"), "output_index": index}
    prefix, key = STREAMED_CALLS.get(string(item.get("type")), ("", ""))
    is_message = item.get("type") == "message"
    opening = {**item, key: ""} if key else {**item, "content": []} if is_message else item
    if opening is not item and "status" in item:
        opening["status"] = "in_progress"
    yield {"type": "response.output_item.added", "output_index": index, "item": opening}
    if key:
        yield {"type": f"{prefix}.delta", **address, "delta": item.get(key) or ""}
        yield {"type": f"{prefix}.done", **address, "name": item.get("name"), key: item.get(key) or ""}
    for at, part in enumerate(objects(item.get("content")) if is_message else ()):
        here, has_text = {**address, "content_index": at}, part.get("type") == "output_text"
        yield {"type": "response.content_part.added", **here, "part": text_part("") if has_text else part}
        if has_text:
            yield {"type": "response.output_text.delta", **here, "delta": part.get("text"), "logprobs": []}
            yield {"type": "response.output_text.done", **here, "text": part.get("text"), "logprobs": []}
        yield {"type": "response.content_part.done", **here, "part": part}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}
