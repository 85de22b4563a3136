"""A Chat history, in which one message has a turn's text and calls, and each result is a message."""

from policy.types import Json
from proxy.common.jsontext import objects, string
from proxy.dialects.request import texts_in
from proxy.dialects.splicing import Splicer

_CALL_KEYS = ("tool_calls", "function_call")


class ChatSplicer(Splicer):
    def blocks_of(self, items: list[Json]) -> list[Json]:
        """The model's message is two blocks: its text, and its calls."""
        blocks: list[Json] = []
        for item in items:
            if item.get("role") != "assistant":
                blocks.append(item)
                continue
            blocks.append({"text": "".join(text for text, _ in texts_in(item.get("content"), ()))})
            if calls := {key: item[key] for key in _CALL_KEYS if item.get(key)}:
                blocks.append(calls)
        return blocks

    def model_items(self, blocks: list[Json], echo: Json) -> list[Json]:
        fields = {key: value for block in blocks for key, value in block.items()}
        return [{"role": "assistant", "content": fields.pop("text", None), **fields}]

    def with_agents_fields(self, hidden: list[Json], final: list[Json], echo: Json) -> list[Json]:
        own = {key: value for key, value in echo.items() if key in ("name", "cache_control")}
        messages = [message | own for message in final]
        breakpoints = [
            part["cache_control"] for part in objects(echo.get("content")) if "cache_control" in part
        ]
        for message in messages:
            if breakpoints and (text := string(message.get("content"))):
                message["content"] = [{**text_part(text), "cache_control": breakpoints[-1]}]
        return hidden + messages

    def is_result(self, block: Json) -> bool:
        return block.get("role") in ("tool", "function")

    def call_id(self, result: Json) -> str:
        return string(result.get("tool_call_id"))  # A legacy call has no id, and neither has its result.

    def text_of(self, block: Json) -> str | None:
        return block.get("text")


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}
