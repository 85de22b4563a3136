"""A Responses history, in which each block is an item of its own."""

from collections.abc import Hashable, Iterable

from policy.types import Json
from proxy.dialects.request import texts_in
from proxy.dialects.responses.items import call_id_of, is_result, item_ids, item_kind
from proxy.dialects.splicing import Splicer


class ResponsesSplicer(Splicer):
    def identities(self, block: Json) -> Iterable[Hashable]:
        return () if item_kind(block) == "call" or is_result(block) else item_ids(block)

    def is_result(self, block: Json) -> bool:
        return is_result(block)

    def call_id(self, result: Json) -> str:
        return call_id_of(result)

    def text_of(self, block: Json) -> str | None:
        if block.get("role") != "assistant":
            return None
        return "".join(text for text, _ in texts_in(block.get("content"), ()))

    def with_text(self, block: Json, text: str) -> Json:
        return {"role": "assistant", "content": text}
