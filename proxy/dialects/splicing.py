"""Puts the model's view of a turn in place of the agent's echo of it, for every API.

A history is a list of items, and an item holds blocks: text, calls, results and reasoning. A dialect's
`Splicer` says how to get from one to the other. In the base class, each item is one block.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable

from policy.types import Json
from proxy.common.jsontext import objects
from proxy.dialects.history import Entry


class Splicer(ABC):
    def restored(self, turn: list[Json], results: list[Json], entry: Entry) -> list[Json]:
        """For a whole echo: the model's rounds, then the agent's results and the stored errors."""
        blocks = self.blocks_of(results)
        by_call: dict[str, list[Json]] = {}
        for result in filter(self.is_result, blocks):
            by_call.setdefault(self.call_id(result), []).append(result)
        merged: list[Json] = []
        for stored in entry.answers:  # In the order of the calls.
            brought = by_call.pop(stored.call_id, None)
            merged += brought if brought and stored.released else stored.items
        merged += [result for others in by_call.values() for result in others]
        merged += [block for block in blocks if not self.is_result(block)]
        answers = self.result_items(merged, like=results[0] if results else None)
        return self.with_agents_fields(entry.hidden, entry.final or [], turn[0]) + answers

    def continued(self, turn: list[Json], entry: Entry) -> list[Json]:
        """For an echo of a stream that was cut: the hidden rounds, then what the echo holds beyond them."""
        already_there = {key for block in self.blocks_of(entry.hidden) for key in self.identities(block)}
        to_skip, rest = entry.hidden_length, []
        for block in self.blocks_of(turn):
            is_new = already_there.isdisjoint(self.identities(block))
            if (text := self.text_of(block)) is not None:
                left, to_skip = _without_start(text, to_skip)
                is_new = is_new and bool(left.strip())
                block = block if left == text else self.with_text(block, left)
            if is_new:
                rest.append(block)
        return self.with_agents_fields(entry.hidden, self.model_items(rest, turn[0]) if rest else [], turn[0])

    def blocks_of(self, items: list[Json]) -> list[Json]:
        return items

    def model_items(self, blocks: list[Json], echo: Json) -> list[Json]:
        return blocks

    def result_items(self, blocks: list[Json], like: Json | None = None) -> list[Json]:
        """Providers want results before any other block. `like` is the agent's own first item."""
        return sorted(blocks, key=lambda block: not self.is_result(block))

    def with_agents_fields(self, hidden: list[Json], final: list[Json], echo: Json) -> list[Json]:
        """The model's items, with what the agent added to its echo, such as a cache breakpoint."""
        return hidden + final

    def identities(self, block: Json) -> Iterable[Hashable]:
        """What shows that an echoed block came from a hidden round. The calls of those were withheld."""
        return ()

    @abstractmethod
    def is_result(self, block: Json) -> bool: ...

    @abstractmethod
    def call_id(self, result: Json) -> str:
        """Of the call that a result answers."""

    @abstractmethod
    def text_of(self, block: Json) -> str | None:
        """None unless the block is the model's text."""

    def with_text(self, block: Json, text: str) -> Json:
        return {**block, "text": text}


class MessageSplicer(Splicer):
    """For an API in which a turn is one message of blocks, and a user message holds the results."""

    content_key = "content"

    def blocks_of(self, items: list[Json]) -> list[Json]:
        return [block for item in items for block in objects(item.get(self.content_key))]

    def model_items(self, blocks: list[Json], echo: Json) -> list[Json]:
        return [{**echo, self.content_key: blocks}]

    def result_items(self, blocks: list[Json], like: Json | None = None) -> list[Json]:
        if not blocks:
            return []
        return [{**(like or {}), "role": "user", self.content_key: super().result_items(blocks)}]


def _without_start(text: str, count: int) -> tuple[str, int]:
    """The text without its first `count` characters other than white space, and the count that is left."""
    for at, character in enumerate(text):
        if not count:
            return text[at:], 0
        count -= not character.isspace()
    return "", count
