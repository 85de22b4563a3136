"""A Messages history, in which the agent moves its cache breakpoint from request to request."""

from collections.abc import Hashable, Iterable

from policy.types import Json
from proxy.common.jsontext import objects, string
from proxy.dialects.splicing import MessageSplicer

_WITHOUT_BREAKPOINTS = ("thinking", "redacted_thinking")


class MessagesSplicer(MessageSplicer):
    def blocks_of(self, items: list[Json]) -> list[Json]:
        return [block for item in items for block in as_blocks(item.get("content"))]

    def model_items(self, blocks: list[Json], echo: Json) -> list[Json]:
        plain = [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]
        return super().model_items(plain, echo)

    def with_agents_fields(self, hidden: list[Json], final: list[Json], echo: Json) -> list[Json]:
        """Moves the echo's `cache_control` to the last block that can carry it."""
        messages = hidden + final
        breakpoints = [b["cache_control"] for b in objects(echo.get("content")) if b.get("cache_control")]
        for at in reversed(range(len(messages))) if breakpoints else ():
            blocks = as_blocks(messages[at]["content"])
            for position in reversed(range(len(blocks))):
                if blocks[position].get("type") not in _WITHOUT_BREAKPOINTS:
                    blocks[position] = {**blocks[position], "cache_control": breakpoints[-1]}
                    messages[at] = {**messages[at], "content": blocks}
                    return messages
        return messages

    def identities(self, block: Json) -> Iterable[Hashable]:
        if block.get("type") in ("text", "tool_use"):
            return ()
        name = block_id(block) or string(block.get("tool_use_id") or block.get("thinking"))
        return [(string(block.get("type")), name)]

    def is_result(self, block: Json) -> bool:
        return block.get("type") == "tool_result"

    def call_id(self, result: Json) -> str:
        return str(result.get("tool_use_id"))

    def text_of(self, block: Json) -> str | None:
        return string(block.get("text")) if block.get("type") == "text" else None


def block_id(block: Json) -> str:
    return string(block.get("id") or block.get("signature") or block.get("data"))


def as_blocks(content: object) -> list[Json]:
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else objects(content)
