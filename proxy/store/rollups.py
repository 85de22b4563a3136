"""Counts that are kept up as the log is written, so that charts never read the log itself."""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal

from msgspec import Struct

from proxy.store.database import Database, Row, Schema, Transaction

MINUTE, HOUR, DAY = 60, 3600, 86_400
SPANS = {"": (MINUTE, HOUR, DAY), "rule": (HOUR, DAY), "agent": (HOUR, DAY)}  # "" counts all decisions.
BLOCK = 4096  # Entries that share a row of `log_blocks`, which stands in for an index on time.

SCHEMA = Schema(
    "rollups",
    (
        [
            """CREATE TABLE log_counts (
                facet TEXT NOT NULL, span BIGINT NOT NULL, start BIGINT NOT NULL, name TEXT NOT NULL,
                team TEXT NOT NULL, allowed BIGINT NOT NULL, asked BIGINT NOT NULL, denied BIGINT NOT NULL,
                PRIMARY KEY (facet, span, start, name, team)
            )""",
            """CREATE TABLE log_agents (
                agent TEXT NOT NULL, team TEXT NOT NULL, time BIGINT NOT NULL, mode TEXT NOT NULL,
                PRIMARY KEY (agent, team)
            )""",
            """CREATE TABLE log_blocks (
                block BIGINT PRIMARY KEY, earliest BIGINT NOT NULL, latest BIGINT NOT NULL
            )""",
        ],
    ),
)

_SEQ, _TIME, _KIND, _VERDICT, _RULE, _AGENT, _TEAM, _MODE = 0, 1, 3, 4, 5, 6, 7, 14  # In `chain.COLUMNS`.
_VERDICTS = {"allow": 0, "ask": 1, "deny": 2}
_SUMS = "CAST(sum(allowed) AS BIGINT), CAST(sum(asked) AS BIGINT), CAST(sum(denied) AS BIGINT)"
_ADD_COUNTS = """ON CONFLICT (facet, span, start, name, team) DO UPDATE SET
    allowed = log_counts.allowed + excluded.allowed, asked = log_counts.asked + excluded.asked,
    denied = log_counts.denied + excluded.denied"""
# A stored time over 30 days ahead came from a wrong clock, and is overwritten.
_KEEP_LATEST = f"""ON CONFLICT (agent, team) DO UPDATE SET time = excluded.time, mode = excluded.mode
    WHERE excluded.time >= log_agents.time OR log_agents.time > excluded.time + {30 * DAY * 10**6}"""
_WIDEN_BLOCK = """ON CONFLICT (block) DO UPDATE SET
    earliest = CASE WHEN excluded.earliest < log_blocks.earliest
        THEN excluded.earliest ELSE log_blocks.earliest END,
    latest = CASE WHEN excluded.latest > log_blocks.latest THEN excluded.latest ELSE log_blocks.latest END"""


class Counts(Struct, frozen=True):
    allow: int = 0
    ask: int = 0
    deny: int = 0

    @property
    def calls(self) -> int:
        return self.allow + self.ask + self.deny


class LastDecision(Struct, frozen=True):
    agent: str
    team: str
    time: float
    mode: str


async def add(transaction: Transaction, rows: Sequence[Row]) -> None:
    """Counts new rows of the log."""
    decisions = [row for row in rows if row[_VERDICT] in _VERDICTS and row[_KIND] != "admin"]
    names_of = itemgetter(_VERDICT, _RULE, _AGENT, _TEAM)
    alike = Counter([(row[_TIME] // 60_000_000 * MINUTE, names_of(row)) for row in decisions])
    counts: dict[tuple[Any, ...], list[int]] = {}
    for (minute, (verdict, rule, agent, team)), count in alike.items():
        for facet, name in ("", ""), ("rule", rule), ("agent", agent):
            for span in SPANS[facet] if name or facet != "rule" else ():
                key = facet, span, minute - minute % span, name, team
                counts.setdefault(key, [0, 0, 0])[_VERDICTS[verdict]] += count
    await transaction.insert("log_counts", [(*key, *sums) for key, sums in counts.items()], _ADD_COUNTS)

    latest = {(row[_AGENT], row[_TEAM]): row for row in sorted(decisions, key=itemgetter(_TIME))}
    agents = [(*names, row[_TIME], row[_MODE]) for names, row in latest.items()]
    await transaction.insert("log_agents", agents, _KEEP_LATEST)

    by_block = groupby(rows, lambda row: row[_SEQ] // BLOCK)
    times = {block: [row[_TIME] for row in same] for block, same in by_block}
    blocks = [(block, min(values), max(values)) for block, values in times.items()]
    await transaction.insert("log_blocks", blocks, _WIDEN_BLOCK)


class Stats:
    """Figures for the console. `teams` limits them to those teams; None means all."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def verdicts(
        self, since: float, step: int, teams: Sequence[str] | None = None
    ) -> dict[int, Counts]:
        """Counts for each step from `since` until now, by its start. `step` is whole minutes, in seconds."""
        span = max(span for span in SPANS[""] if step % span == 0)
        first = int(since) // step * step
        rows = await self._of_teams(
            f"SELECT start / $3 * $3, {_SUMS} FROM log_counts WHERE facet = '' AND span = $1 AND start >= $2",
            (span, first, step),
            teams,
            "GROUP BY 1",
        )
        empty = dict.fromkeys(range(first, int(time.time()) + 1, step), Counts())
        return empty | {start: Counts(*sums) for start, *sums in rows if start in empty}

    async def top(
        self,
        facet: Literal["rule", "agent"],
        since: float,
        teams: Sequence[str] | None = None,
        limit: int = 10,
    ) -> dict[str, Counts]:
        """Rules or agents by most stopped calls, then most calls, from the start of `since`'s hour."""
        hour = int(since) // HOUR * HOUR
        part = "SELECT name, team, start, allowed, asked, denied FROM log_counts WHERE facet = $1 AND span ="
        rows = await self._of_teams(
            f"""SELECT name, {_SUMS} FROM ({part} {HOUR} AND start >= $2 AND start < $3
            UNION ALL {part} {DAY} AND start >= $3) AS hours_then_days WHERE start <= $5""",
            (facet, hour, hour + -hour % DAY, limit, int(time.time())),
            teams,
            "GROUP BY name ORDER BY sum(asked + denied) DESC, sum(allowed) DESC, name LIMIT $4",
        )
        return {name: Counts(*sums) for name, *sums in rows}

    async def agents(self, teams: Sequence[str] | None = None) -> list[LastDecision]:
        """Each agent's last decision, the latest first. Callers without a name appear as agent ""."""
        select = "SELECT agent, team, time, mode FROM log_agents WHERE true"
        rows = await self._of_teams(select, (), teams, "ORDER BY time DESC")
        return [
            LastDecision(agent, team, microseconds / 1e6, mode) for agent, team, microseconds, mode in rows
        ]

    async def _of_teams(
        self, select: str, values: tuple[Any, ...], teams: Sequence[str] | None, rest: str
    ) -> list[Row]:
        if teams is None:
            return await self._db.scan(f"{select} {rest}", *values)
        return await self._db.scan(
            f"{select} AND team = ANY(${len(values) + 1}) {rest}", *values, list(teams)
        )


async def prune(db: Database, cutoff: float) -> None:
    for facet, spans in SPANS.items():
        for span in spans:
            where = "facet = $1 AND span = $2 AND start < $3"
            await db.delete("log_counts", where, facet, span, int(cutoff) - span)
    await db.delete("log_agents", "time < $1", int(cutoff * 1e6))
