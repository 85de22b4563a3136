"""Counts what open requests hold in memory, and refuses whoever would take more than their part."""

from contextvars import ContextVar

from proxy.common.errors import ProxyError
from proxy.common.shares import Share

# The most that each may hold, as a multiple of what it leaves free. Something is thus always left for others:
# alone, an agent gets three quarters of the limit, and a team seven eighths.
AGENT_TIMES_FREE = 3
TEAM_TIMES_FREE = 7


class MemoryGuard:
    def __init__(self, megabytes: int) -> None:
        self.megabytes, self.free = megabytes, megabytes << 20
        self.most_for_one = self.free * AGENT_TIMES_FREE // (AGENT_TIMES_FREE + 1)
        self._held: dict[Share | str, int] = {}  # Bytes, by agent and by team.

    def has_room(self, share: Share, size: int) -> bool:
        left, held = self.free - size, self._held
        return (
            held.get(share, 0) + size <= AGENT_TIMES_FREE * left
            and held.get(share.team, 0) + size <= TEAM_TIMES_FREE * left
        )

    def add(self, share: Share, size: int) -> None:
        """A negative size gives memory back."""
        self.free -= size
        for holder in share, share.team:
            if total := self._held.pop(holder, 0) + size:
                self._held[holder] = total


class Holding:
    """The memory of one request, in named parts. Used only on the event loop's thread."""

    __slots__ = ("_guard", "_parts", "_share")

    def __init__(self, guard: MemoryGuard | None, share: Share) -> None:
        self._guard, self._share = guard, share
        self._parts: dict[str, int] = {}

    def reserve(self, part: str, size: int) -> None:
        """Sets the size of a part. Raises ProxyError if it grows and there is no room."""
        if (guard := self._guard) and (growth := size - self._parts.get(part, 0)):
            if growth > 0 and not guard.has_room(self._share, growth):
                raise _refusal(guard, sum(self._parts.values()) + growth)
            guard.add(self._share, growth)
            self._parts[part] = size

    def note(self, part: str, size: int) -> None:
        """Like `reserve`, for memory that is already taken where a refusal would free nothing."""
        if self._guard and (growth := size - self._parts.get(part, 0)):
            self._guard.add(self._share, growth)
            self._parts[part] = size

    def expect(self, size: int) -> None:
        """Keeps room for copies that are yet to be made, until `expect(0)`."""
        if self._guard and (size or "expected" in self._parts):
            others = sum(self._parts.values()) - self._parts.get("expected", 0)
            self.reserve("expected", max(0, min(size, self._guard.most_for_one - others)))

    def release(self) -> None:
        """Nothing is counted from now on, though work that the request left behind may still report."""
        if self._guard:
            self._guard.add(self._share, -sum(self._parts.values()))
            self._guard = None


def _refusal(guard: MemoryGuard, needed: int) -> ProxyError:
    limit = f"{guard.megabytes} MiB (the setting max_open_megabytes)"
    if needed > guard.most_for_one:
        message = f"this request needs more memory than one agent may take, which is 75% of {limit}"
        return ProxyError(413, "request_too_large", message)
    message = f"this caller's open requests are over its share of {limit}. Try again"
    return ProxyError(503, "overloaded", message)


NOT_COUNTED = Holding(None, Share("", ""))
HOLDING: ContextVar[Holding] = ContextVar("holding", default=NOT_COUNTED)  # The current request's.
