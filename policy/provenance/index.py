"""A conversation's texts, sorted by who wrote them. The next turn adds to what the last one read."""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Sequence
from operator import attrgetter
from threading import Lock

from msgspec import Struct

from policy.provenance.sources import Text, may_hold
from policy.provenance.values import Value
from policy.types import Call, Part

MAX_CACHED_CHARACTERS = 16 << 20
MAX_SEARCHES = 64  # Remembered for one conversation.
_OVERHEAD = 500  # What a text weighs in the cache beside its characters.


class Source(Struct, frozen=True, gc=False):
    """A message, a result, something that the agent put in a message, or a call's arguments."""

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

    def __init__(self) -> None:
        self.all: list[Source] = []
        self._searches: dict[tuple[bool, str], tuple[int, list[Source]]] = {}

    def before(self, position: int) -> "Sources":
        kept = Sources()
        kept.all = _before(self.all, position)
        for key, (searched, found) in self._searches.items():
            kept._searches[key] = min(searched, len(kept.all)), _before(found, position)
        return kept

    def mentioning(self, value: Value) -> list[Source]:
        """At least all that hold the value."""
        key, test = (value.kind == "number", value.needle), may_hold(value)
        searched, found = self._searches.get(key, (0, []))
        found = found + [each for each in self.all[searched:] if test(each.text)]
        self._searches = dict(list(self._searches.items())[1 - MAX_SEARCHES :]) | {
            key: (len(self.all), found)
        }
        return found


def _before(sources: list[Source], position: int) -> list[Source]:
    return sources[: bisect_left(sources, position, key=attrgetter("position"))]


class Index:
    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.said, self.results, self.calls = Sources(), Sources(), Sources()
        self.size = 0
        self._by_id: dict[str, Call] = {}

    def extended(self, parts: list[Part]) -> "Index":
        """A new index, since another thread may be reading this one. It keeps the start that both share."""
        shared = min(len(parts), len(self.parts))
        if parts[:shared] != self.parts[:shared]:
            shared = next(at for at in range(shared) if parts[at] != self.parts[at])
        index = Index()
        index.parts, index._by_id = parts, dict(self._by_id) if shared else {}
        index.said, index.results = self.said.before(shared), self.results.before(shared)
        index.calls = self.calls.before(shared)
        for at in range(shared, len(parts)):
            index._add(parts[at], at)
        texts = (each.text.text for each in (*index.said.all, *index.results.all, *index.calls.all))
        index.size = sum(map(len, texts)) + _OVERHEAD * (len(parts) + 1)
        return index

    def _add(self, part: Part, at: int) -> None:
        if part.call:
            self._by_id[part.call_id] = part.call
            self.calls.all.append(Source(Text(repr(part.call.arguments)), part, part.call, at))
        elif part.kind == "result" or part.role == "tool":
            call = self._by_id.get(part.call_id) if part.kind == "result" else None
            self.results.all.append(Source(Text(part.text), part, call, at))
        elif part.role != "assistant" and part.kind == "text":
            own, inserted = Text(part.text).own_and_inserted(part.role)
            self.said.all.append(Source(own, part, None, at))
            if inserted:
                self.results.all.append(Source(inserted, part, None, at))


class _Cache:
    """The indexes of the conversations that were last read. An owner holds its caller's identity."""

    def __init__(self) -> None:
        self._indexes: OrderedDict[object, Index] = OrderedDict()
        self._size = 0
        self._lock = Lock()

    def index_of(self, owner: object, parts: Sequence[Part]) -> Index:
        index = self._indexes.get(owner, Index()).extended(list(parts))
        with self._lock:
            if earlier := self._indexes.pop(owner, None):
                self._size -= earlier.size
            self._indexes[owner] = index
            self._size += index.size
            while self._size > MAX_CACHED_CHARACTERS:
                self._size -= self._indexes.popitem(last=False)[1].size
        return index


index_of = _Cache().index_of
