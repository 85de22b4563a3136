"""`token_limit`, `batch` and `instructions`: they shape text without looking for anything in it."""

import time
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from policy.types import Part
from proxy.common.jsontext import dumps
from proxy.processors.base import Abort, Filter, Per, Processor
from proxy.processors.talk import Talk

BYTES_PER_TOKEN = 4  # Of UTF-8. Each provider has its own tokenizer, and most keep theirs to themselves.

Count = Annotated[int, Meta(ge=1)]


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _start_of(text: str, size: int) -> str:
    """The most characters that fit into `size` bytes."""
    return text[: len(text[:size].encode(errors="replace")[:size].decode(errors="ignore"))]


class TokenLimit(Processor, kw_only=True):
    """Limits, in estimated tokens, on the reply, on each tool result and on the whole request."""

    inline: ClassVar[bool] = True

    strategy: Literal["truncate", "block", "warn"] = "truncate"  # type: ignore[assignment]
    max_reply: Count | None = None
    max_result: Count | None = None
    max_request: Count | None = None

    def __post_init__(self) -> None:
        limits = {"filter": self.max_reply, "input": self.max_result, "request": self.max_request}
        if not any(limits.values()):
            raise ValueError('give "max_reply", "max_result" or "max_request"')
        self.hooks = frozenset(hook for hook in self.hooks if limits[hook])

    def request(self, talk: Talk) -> None:
        size = sum(len(dumps(part.call.arguments)) if part.call else _size(part.text) for part in talk.parts)
        if self.max_request and size > self.max_request * BYTES_PER_TOKEN:
            tokens = size // BYTES_PER_TOKEN
            raise Abort(f"It has about {tokens} tokens, and the limit is {self.max_request}.")

    def input(self, part: Part, talk: Talk) -> str | None:
        if not self.max_result or part.role != "tool":
            return None
        if _size(part.text) <= self.max_result * BYTES_PER_TOKEN:
            return None
        self._exceeded("tool result", self.max_result, talk)
        # At a line's end where there is one, since half of a key or a card number is no longer recognised.
        start = _start_of(part.text, self.max_result * BYTES_PER_TOKEN)
        kept = start.rpartition("\n")[0] or start
        return f"{kept}\n[callgate cut this result at about {self.max_result} tokens.]"

    def filter(self, talk: Talk) -> Filter:
        return self

    def feed(self, text: str, last: bool, talk: Talk) -> str:
        assert self.max_reply
        if talk.ends_reply:
            return ""
        left = talk.state.get("left", self.max_reply * BYTES_PER_TOKEN)
        talk.state["left"] = left - _size(text)
        if talk.state["left"] >= 0:
            return text
        self._exceeded("reply", self.max_reply, talk)
        talk.ends_reply = True
        return _start_of(text, left)

    def _exceeded(self, what: str, limit: int, talk: Talk) -> None:
        if self.strategy != "truncate":
            raise Abort(f"A {what} is over the limit of {limit} tokens.")
        talk.found[f"overlong {what}"] += 1


class Batch(Processor, kw_only=True):
    """Joins small chunks: `chunks` of them, or those that came within `seconds`."""

    inline: ClassVar[bool] = True
    per: ClassVar[Per] = "chunk"

    chunks: Count = 8
    seconds: Annotated[float, Meta(gt=0, le=5)] = 0.1

    def filter(self, talk: Talk) -> Filter:
        return _Batcher(self)


class _Batcher(Filter):
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._held: list[str] = []
        self._due = 0.0

    def feed(self, text: str, last: bool, talk: Talk) -> str:
        now = time.monotonic()
        if not self._held:
            self._due = now + self._batch.seconds
        self._held += filter(None, [text])
        dues: dict[_Batcher, float] = talk.state.setdefault("dues", {})  # Choices stream side by side.
        joined = ""
        if last or now >= self._due or len(self._held) >= self._batch.chunks:
            joined, self._held = "".join(self._held), []
            dues.pop(self, None)
        elif self._held:
            dues[self] = self._due
        talk.due = min(dues.values(), default=None)
        return joined


class Instructions(Processor, kw_only=True):
    """The operator's system prompt, after the agent's or in its place."""

    inline: ClassVar[bool] = True

    text: Annotated[str, Meta(pattern=r"\S")]
    replace: bool = False

    def request(self, talk: Talk) -> None:
        talk.instructions.append((self.text, self.replace))
