"""A Gemini history, in which one user item answers all the calls of a turn."""

from base64 import b64encode
from collections.abc import Hashable, Iterable

from policy.types import Json
from proxy.common.jsontext import member, string
from proxy.dialects.pairing import Label, PairingSplicer
from proxy.dialects.splicing import MessageSplicer

# Google's stand-ins for a missing signature, as SDKs that take bytes send them.
_STAND_INS = (b"skip_thought_signature_validator", b"context_engineering_is_the_way_to_go")
_ENCODED_STAND_INS = {b64encode(each).decode().rstrip("=") for each in _STAND_INS}


def signature_id(signature: str) -> str:
    """The same for each way that clients write base64."""
    plain = signature.encode(errors="replace").translate(None, b"-_+/").rstrip(b"=").decode()
    return "" if plain in _ENCODED_STAND_INS else plain


class GeminiSplicer(PairingSplicer, MessageSplicer):
    content_key = "parts"

    def identities(self, block: Json) -> Iterable[Hashable]:
        if "functionCall" in block or self.text_of(block) is not None:
            return ()
        return [repr(sorted(block.keys() - {"thoughtSignature"}))]  # A thought may be echoed in pieces.

    def is_result(self, block: Json) -> bool:
        return isinstance(block.get("functionResponse"), dict)

    def text_of(self, block: Json) -> str | None:
        return None if block.get("thought") or "text" not in block else string(block["text"])

    def calls_in(self, turn: list[Json]) -> list[Label]:
        return [self.label(part) for part in self.blocks_of(turn) if part.get("functionCall")]

    def label(self, result: Json) -> Label:
        """Of a call, too."""
        inner = result.get("functionResponse") or result.get("functionCall")
        return string(member(inner, "id")), string(member(inner, "name"))

    def relabelled(self, result: Json, like: Json) -> Json:
        own = {key: value for key, value in result["functionResponse"].items() if key != "id"}
        return {**result, "functionResponse": own | ({"id": given} if (given := self.call_id(like)) else {})}
