"""A Converse history, in which the agent moves its cache points from request to request."""

from collections.abc import Hashable, Iterable

from policy.types import Json
from proxy.common.jsontext import member, objects, string
from proxy.dialects.splicing import MessageSplicer


class ConverseSplicer(MessageSplicer):
    def model_items(self, blocks: list[Json], echo: Json) -> list[Json]:
        blocks = [block for block in blocks if "cachePoint" not in block]
        return super().model_items(blocks, echo) if blocks else []

    def with_agents_fields(self, hidden: list[Json], final: list[Json], echo: Json) -> list[Json]:
        messages = hidden + final
        if messages and (
            points := [block for block in objects(echo.get("content")) if "cachePoint" in block]
        ):
            messages[-1] = {**messages[-1], "content": [*messages[-1]["content"], points[-1]]}
        return messages

    def identities(self, block: Json) -> Iterable[Hashable]:
        if reasoning := block.get("reasoningContent"):
            return [block_id(block) or string(member(member(reasoning, "reasoningText"), "text"))]
        return [
            (kind, string(member(block[kind], "toolUseId")))
            for kind in block.keys() & {"toolUse", "toolResult"}
        ]

    def is_result(self, block: Json) -> bool:
        return "toolResult" in block

    def call_id(self, result: Json) -> str:
        return str(member(result["toolResult"], "toolUseId"))

    def text_of(self, block: Json) -> str | None:
        return string(block["text"]) if "text" in block else None


def block_id(block: Json) -> str:
    reasoning = block.get("reasoningContent")
    signature = member(member(reasoning, "reasoningText"), "signature") or member(
        reasoning, "redactedContent"
    )
    return string(member(block.get("toolUse"), "toolUseId") or signature)
