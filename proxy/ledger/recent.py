"""The latest requests of recent conversations, kept in this process for when an agent trims its history.

Keeping one costs a reference to its body. It is parsed only if a later call is consequential.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from policy.types import Part
from proxy.dialects.request import Request
from proxy.ledger.read_start import ReadStart

MAX_CONVERSATIONS = 2048
MAX_BYTES = 32 << 20  # Of all bodies together.
MAX_TRIMMED_BYTES = 8 << 20  # Of one conversation. Past it, all but its first request go, oldest first.
_JITTER = 64  # Bytes by which a repeated request may be shorter.


class Snapshot(Struct):
    kind: type[Request]
    body: bytes
    path: str
    query: str
    turns: int
    ends: list[tuple[int, str]]  # The first and the last of `Request.echoed`.
    is_certain: bool = True  # False if it may be another chat's, with the same session or first message.
    parts: Sequence[Part] | None = None  # Once they have been needed.

    @classmethod
    def of(cls, request: Request) -> "Snapshot":
        echoed = request.echoed
        return cls(
            type(request), request.body, request.path, request.query, len(echoed), echoed[:1] + echoed[-1:]
        )

    def has_same_turns(self, later: Request) -> bool:
        start = later.echoed[: self.turns]
        return len(start) == self.turns and start[:1] + start[-1:] == self.ends


class Past(Struct, eq=False):
    latest: Snapshot
    trimmed: tuple[Snapshot, ...]  # Earlier requests, which hold what `latest` no longer does.
    read: ReadStart | None
    keys: Sequence[Hashable]

    @property
    def size(self) -> int:
        return len(self.latest.body) * (3 if self.read else 1) + sum(len(each.body) for each in self.trimmed)

    def trimmed_by(self, request: Request, *, is_certain: bool) -> tuple[Snapshot, ...]:
        """The earlier requests that hold what `request` lacks."""
        kept, latest = list(self.trimmed), self.latest
        if latest.has_same_turns(request):
            has_lost = len(request.body) + _JITTER < len(latest.body)  # As when old results are blanked.
        else:  # A sliding window loses something on every turn. One request for each window is enough.
            has_lost = not (kept and kept[-1].ends and kept[-1].ends[-1][1] in request.turn_ids)
        kept += [latest] * has_lost
        while len(kept) > 2 and (len(kept) > 256 or sum(len(each.body) for each in kept) > MAX_TRIMMED_BYTES):
            del kept[1]
        return tuple(kept if is_certain else (replace(each, is_certain=False) for each in kept))


class Recent:
    """Each key holds its caller's identity. Used only on the event loop's thread, but for `find`."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, Past] = {}
        self._sizes: OrderedDict[Past, int] = OrderedDict()
        self._size = 0

    def find(self, keys: Iterable[Hashable]) -> Past | None:
        return next(filter(None, map(self._by_key.get, keys)), None)

    def add(self, past: Past, replaces: Past | None) -> None:
        if replaces and replaces in self._sizes:
            self._forget(replaces)
        self._by_key.update(dict.fromkeys(past.keys, past))
        self._sizes[past] = size = past.size
        self._size += size
        while self._size > MAX_BYTES or len(self._sizes) > MAX_CONVERSATIONS:
            self._forget(next(iter(self._sizes)))

    def _forget(self, past: Past) -> None:
        self._size -= self._sizes.pop(past)
        for key in past.keys:
            if self._by_key.get(key) is past:
                del self._by_key[key]


RECENT = Recent()
