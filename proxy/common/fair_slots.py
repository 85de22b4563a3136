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
        self._passed: dict[str, int] = {}  # In this turn. While it has entries, `_next_turn` is due.
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    async def wait(self, team: str) -> None:
        if not self._passed:
            asyncio.get_running_loop().call_soon(self._next_turn)
        if (passed := self._passed.get(team, 0)) < self.PER_TURN:
            self._passed[team] = passed + 1
        else:
            turn = asyncio.get_running_loop().create_future()
            self._waiting.setdefault(team, deque()).append(turn)
            await turn

    def _next_turn(self) -> None:
        self._passed = {}
        if not self._waiting:
            return
        for team, turns in self._waiting.items():
            self._passed[team] = count = min(len(turns), self.PER_TURN)
            for _ in range(count):
                if not (turn := turns.popleft()).cancelled():
                    turn.set_result(None)
        self._waiting = {team: turns for team, turns in self._waiting.items() if turns}
        asyncio.get_running_loop().call_soon(self._next_turn)
