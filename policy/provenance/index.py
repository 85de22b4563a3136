"""A conversation's texts, sorted by who wrote them. The next turn adds to what the last one read."""

from collections import OrderedDict
from collections.abc import Sequence
from copy import copy
from threading import Lock

from msgspec import Struct

from policy.provenance.sources import Text
from policy.provenance.values import Value
from policy.types import Call, Part

MAX_CACHED_CHARACTERS = 16 << 20
MAX_SEARCHES = 64  # Remembered for one conversation.
_OVERHEAD = 500  # What a text weighs in the cache beside its characters.


class Source(Struct, frozen=True):
    """A text that is not the user's: a result, something that the agent put in a message, or a call."""

    text: Text
    part: Part
    call: Call | None
    position: int  # Among the conversation's parts.

    @property
    def name(self) -> str:
        if self.part.kind != "result":
            return "text that the agent inserted, such as a file or a summary"
        tool = f" of {self.call.tool[:64]}" if self.call else ""
        return f"the result{tool} (call {self.part.call_id[:64]})" if self.part.call_id else f"a result{tool}"


class Sources:
    """A list of sources that remembers how far it has searched for each value."""

    def __init__(self, earlier: "Sources | None" = None) -> None:
        self.all: list[Source] = list(earlier.all) if earlier else []
        self._searches: dict[tuple[bool, str], tuple[int, list[Source]]] = (
            dict(earlier._searches) if earlier else {}
        )

    def mentioning(self, value: Value) -> list[Source]:
        """At least all that hold the value."""
        is_number, needle = key = value.kind == "number", value.needle
        searched, found = self._searches.pop(key, (0, []))
        if is_number:
            digits = needle.encode()
            found = found + [each for each in self.all[searched:] if digits in each.text.squeezed]
        else:
            found = found + [each for each in self.all[searched:] if needle in each.text.searchable]
        self._searches = dict(list(self._searches.items())[1 - MAX_SEARCHES :]) | {
            key: (len(self.all), found)
        }
        return found


class Index:
    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.user: list[Text] = []
        self.system: list[Text] = []
        self.results, self.calls = Sources(), Sources()
        self.size = _OVERHEAD
        self._by_id: dict[str, Call] = {}

    def extended(self, parts: Sequence[Part]) -> "Index":
        """A new index, since another thread may be reading this one."""
        known = len(self.parts)
        if list(parts[:known]) != self.parts:
            texts = {each.part.text: each.text for each in self.results.all if each.part.kind == "result"}
            return Index()._add(parts, texts)
        index = copy(self)
        index.parts, index.user, index.system = list(self.parts), list(self.user), list(self.system)
        index.results, index.calls = Sources(self.results), Sources(self.calls)
        index._by_id = dict(self._by_id)
        return index._add(parts[known:], {})

    def _add(self, parts: Sequence[Part], known: dict[str, Text]) -> "Index":
        for part in parts:
            at = len(self.parts)
            self.parts.append(part)
            self.size += len(part.text) + _OVERHEAD
            if part.call:
                self._by_id[part.call_id] = part.call
                self.calls.all.append(Source(text := Text(repr(part.call.arguments)), part, part.call, at))
                self.size += len(text.text)
            elif part.kind == "result" or part.role == "tool":
                call = self._by_id.get(part.call_id)
                text = (known and known.get(part.text)) or Text(part.text)
                self.results.all.append(Source(text, part, call if part.kind == "result" else None, at))
            elif part.role != "assistant" and part.kind == "text":
                own, inserted = Text(part.text).own_and_inserted(part.role)
                (self.user if part.role == "user" else self.system).append(own)
                if inserted:
                    self.results.all.append(Source(inserted, part, None, at))
        return self


class _Cache:
    """The indexes of the conversations that were last read. An owner holds its caller's identity."""

    def __init__(self) -> None:
        self._indexes: OrderedDict[object, Index] = OrderedDict()
        self._size = 0
        self._lock = Lock()

    def index_of(self, owner: object, parts: Sequence[Part]) -> Index:
        index = self._indexes.get(owner, Index()).extended(parts)
        with self._lock:
            if earlier := self._indexes.pop(owner, None):
                self._size -= earlier.size
            self._indexes[owner] = index
            self._size += index.size
            while self._size > MAX_CACHED_CHARACTERS:
                self._size -= self._indexes.popitem(last=False)[1].size
        return index


index_of = _Cache().index_of
