"""Shares a few slots, such as database connections, so that no team can keep another waiting."""

import asyncio
from collections import Counter, deque


class FairSlots:
    """A team gets a slot while it holds fewer than twice as many as are free.

    So one team leaves about a third for the others. A slot that comes free goes to the team that holds
    the fewest, and among equals to the one that was served longest ago.
    """

    def __init__(self, count: int) -> None:
        self._free = count
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    async def acquire(self, team: str) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(team, deque()).append(turn)
        self._grant()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release(team)
            raise

    def release(self, team: str) -> None:
        self._free += 1
        self._held[team] -= 1
        if not self._held[team]:
            del self._held[team]
        self._grant()

    def _grant(self) -> None:
        while self._free and self._waiting:
            team = min(self._waiting, key=self._held.__getitem__)
            if self._held[team] >= 2 * self._free:
                return
            turns = self._waiting.pop(team)
            if not (turn := turns.popleft()).cancelled():
                self._free -= 1
                self._held[team] += 1
                turn.set_result(None)
            if turns:
                self._waiting[team] = turns  # Now the last.


class Pacer:
    """Lets a few of a team's tasks go on in each turn of the event loop, so that a burst holds up nobody."""

    PER_TURN = 4

    def __init__(self) -> None:
        self._slots: dict[str, asyncio.Semaphore] = {}
        self._tasks: Counter[str] = Counter()

    async def wait(self, team: str) -> None:
        if team not in self._slots:
            self._slots[team] = asyncio.Semaphore(self.PER_TURN)
        self._tasks[team] += 1
        loop, slots = asyncio.get_running_loop(), self._slots[team]
        try:
            await slots.acquire()
            loop.call_soon(slots.release)
        finally:
            loop.call_soon(self._forget, team)

    def _forget(self, team: str) -> None:
        self._tasks[team] -= 1
        if not self._tasks[team]:
            del self._tasks[team], self._slots[team]
