"""What restoring made of the start of each recent conversation, so that its next request need not redo it."""

import time
from collections import Counter, OrderedDict
from collections.abc import Hashable

from msgspec import Struct

from proxy.dialects.history import Spliced
from proxy.dialects.raw_history import BodyStart
from proxy.ledger.encrypted import Sealed

MAX_BYTES = 32 << 20  # Of all conversations together.
MAX_BODY_BYTES = 8 << 20
MAX_SECONDS = 3600  # Then the entries are read again, which is what keeps them from expiring.
_BYTES_A_PART = 300  # What Python takes to hold an item's place, a count or a turn.


class Settled(Struct, frozen=True):
    """The items before one of a history's last turns. What follows them cannot change how they restore."""

    start: BodyStart
    spliced: list[Spliced]
    seen: Counter[tuple[str, ...]]  # See `PositionKeys`.
    # The conversation's flag entry. Any process that stores a turn writes it anew, with a new nonce.
    flag: Sealed
    since: float

    @property
    def length(self) -> int:
        return len(self.start.places)

    @property
    def size(self) -> int:
        items = [item for turn in self.spliced for item in turn.items]
        parts = self.length + len(self.seen) + len(items)
        return len(self.start.body.obj) + sum(map(len, items)) + _BYTES_A_PART * parts  # type: ignore[arg-type]


class SettledStarts:
    """Each key holds its caller's identity and credential. Used only on the event loop's thread."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[Hashable, tuple[Settled, int]] = OrderedDict()
        self._size = 0

    def find(self, key: Hashable) -> Settled | None:
        if key not in self._by_key:
            return None
        self._by_key.move_to_end(key)
        settled, _ = self._by_key[key]
        return settled if time.monotonic() < settled.since + MAX_SECONDS else None

    def add(self, key: Hashable, settled: Settled) -> None:
        _, replaced = self._by_key.pop(key, (None, 0))
        self._by_key[key] = settled, (size := settled.size)
        self._size += size - replaced
        while self._size > MAX_BYTES:
            _, (_, oldest) = self._by_key.popitem(last=False)
            self._size -= oldest


SETTLED = SettledStarts()
