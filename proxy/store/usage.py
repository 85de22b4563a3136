"""Who has been calling: tokens by team and agent, and callers that were admitted without a key."""

import time
from typing import Self

from msgspec import Struct
from msgspec.structs import astuple

from proxy.dialects.turn import Turn
from proxy.store import Schema, Store, StoreUnavailable, Transaction
from proxy.store.clock import DAY
from proxy.store.database import storable

UNKNOWN_LIFETIME = 30 * DAY  # After the last request.
MAX_UNKNOWN = 10_000  # Callers listed, and noted by one process between two writes.
MAX_TEXT = 200  # Characters of a User-Agent.

SCHEMA = Schema(
    "usage",
    (
        [
            """CREATE TABLE usage (
                day BIGINT NOT NULL, team TEXT NOT NULL, agent TEXT NOT NULL, requests BIGINT NOT NULL,
                input_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL,
                last_seen DOUBLE PRECISION NOT NULL, PRIMARY KEY (day, team, agent)
            )""",
            """CREATE TABLE unknown_callers (
                caller TEXT NOT NULL, address TEXT NOT NULL, client TEXT NOT NULL, requests BIGINT NOT NULL,
                expires DOUBLE PRECISION NOT NULL, PRIMARY KEY (caller, address)
            )""",
            "CREATE INDEX unknown_callers_expires ON unknown_callers (expires)",
        ],
        ["ALTER TABLE usage ADD COLUMN without_usage BIGINT NOT NULL DEFAULT 0"],
    ),
    expiring=("unknown_callers",),
)
_ADD_USAGE = """ON CONFLICT (day, team, agent) DO UPDATE SET requests = usage.requests + excluded.requests,
    input_tokens = usage.input_tokens + excluded.input_tokens,
    output_tokens = usage.output_tokens + excluded.output_tokens, last_seen = excluded.last_seen,
    without_usage = usage.without_usage + excluded.without_usage"""
_ADD_UNKNOWN = """ON CONFLICT (caller, address) DO UPDATE SET client = excluded.client,
    requests = unknown_callers.requests + excluded.requests, expires = excluded.expires"""


class Spend(Struct):
    team: str
    agent: str
    requests: int
    input_tokens: int
    output_tokens: int
    last_seen: float
    without_usage: int  # Requests of which some tokens are unknown, and so not in the sums.


class UnknownCaller(Struct):
    caller: str  # The fingerprint of its credential, as in the log.
    address: str
    client: str  # Its User-Agent.
    requests: int
    last_seen: float


class Usage:
    """Counts in memory. `flush` adds that to the store."""

    def __init__(self, store: Store) -> None:
        self._db = store.db
        self._spent: dict[tuple[int, str, str], Spend] = {}
        self._unknown: dict[tuple[str, str], UnknownCaller] = {}

    @classmethod
    async def open(cls, store: Store) -> Self:
        await store.db.migrate(SCHEMA)
        return cls(store)

    def count(self, team: str, agent: str, tokens: tuple[int, int] | None) -> None:
        """One request, with its input and output tokens if the provider reported them."""
        self._add_spend(Spend(team, agent, 1, *(tokens or (0, 0)), time.time(), int(tokens is None)))

    def count_rounds(self, team: str, agent: str, turns: list[Turn], *, is_cut: bool) -> None:
        """One request, with the tokens of those rounds for which the provider reported them."""
        read, written, is_partial = 0, 0, is_cut
        for turn in turns:
            read += turn.input_tokens
            written += turn.output_tokens
            is_partial |= not turn.has_usage
        self._add_spend(Spend(team, agent, 1, read, written, time.time(), int(is_partial)))

    def note_unknown(self, caller: str, address: str, client: str) -> None:
        self._add_unknown(UnknownCaller(caller, address, client[:MAX_TEXT], 1, time.time()))

    def _add_spend(self, new: Spend) -> None:
        known = self._spent.setdefault((int(new.last_seen // DAY), new.team, new.agent), new)
        if known is not new:
            known.requests += new.requests
            known.input_tokens += new.input_tokens
            known.output_tokens += new.output_tokens
            known.without_usage += new.without_usage
            known.last_seen = max(known.last_seen, new.last_seen)

    def _add_unknown(self, new: UnknownCaller) -> None:
        if known := self._unknown.get((new.caller, new.address)):
            known.requests += new.requests
            known.last_seen = max(known.last_seen, new.last_seen)
        elif len(self._unknown) < MAX_UNKNOWN:
            self._unknown[new.caller, new.address] = new

    async def flush(self) -> None:
        """If the store is down, the counts wait for the next time."""
        spent, unknown = self._spent, self._unknown
        self._spent, self._unknown = {}, {}
        spent_rows = [
            (day, storable(team), storable(agent), *astuple(spend)[2:])
            for (day, team, agent), spend in sorted(spent.items())  # Sorted, to avoid deadlock.
        ]
        unknown_rows = [
            (*key, storable(seen.client), seen.requests, seen.last_seen + UNKNOWN_LIFETIME)
            for key, seen in sorted(unknown.items())
        ]

        async def add(transaction: Transaction) -> None:
            await transaction.insert("usage", spent_rows, _ADD_USAGE)
            await transaction.insert("unknown_callers", unknown_rows, _ADD_UNKNOWN)

        try:
            if spent or unknown:
                await self._db.write(add)
        except StoreUnavailable:
            for spend in spent.values():
                self._add_spend(spend)
            for seen in unknown.values():
                self._add_unknown(seen)
            raise

    async def spent(self, since: float, *, by_agent: bool = False) -> list[Spend]:
        """Sums from the start of the UTC day of `since`, for each team or each agent."""
        sums = ", ".join(
            f"CAST(sum({name}) AS BIGINT)" for name in ("requests", "input_tokens", "output_tokens")
        )
        agent, groups = ("agent", "team, agent") if by_agent else ("''", "team")
        columns = f"team, {agent}, {sums}, max(last_seen), CAST(sum(without_usage) AS BIGINT)"
        query = f"SELECT {columns} FROM usage WHERE day >= $1 GROUP BY {groups}"
        return [Spend(*row) for row in await self._db.scan(f"{query} ORDER BY {groups}", int(since // DAY))]

    async def unknown_callers(self) -> list[UnknownCaller]:
        """The most recent first."""
        columns = f"caller, address, client, requests, expires - {UNKNOWN_LIFETIME}"
        query = f"SELECT {columns} FROM unknown_callers ORDER BY expires DESC LIMIT {MAX_UNKNOWN}"
        return [UnknownCaller(*row) for row in await self._db.scan(query)]
