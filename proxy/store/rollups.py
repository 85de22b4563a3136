"""Totals that change in the same transaction as the log, so that figures need not read the log itself.

A row of `log_totals` counts the decisions of one span of time. Its columns are named as the log's are, so
that one filter selects from both. A facet keeps one column apart, and leaves the other empty.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from proxy.store.database import Row, Schema, Transaction

MINUTE, HOUR, DAY = 60, 3600, 86_400
QUARTER = 15 * MINUTE  # Every time zone's midnight is on one.
SPANS = {"": (DAY, HOUR, MINUTE), "rule": (DAY, QUARTER), "agent": (DAY, QUARTER)}  # By facet.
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
        [
            "DROP TABLE log_counts",
            """CREATE TABLE log_totals (
                facet TEXT NOT NULL, span BIGINT NOT NULL, time BIGINT NOT NULL, outcome TEXT NOT NULL,
                rule TEXT NOT NULL, agent TEXT NOT NULL, team TEXT NOT NULL, calls BIGINT NOT NULL,
                PRIMARY KEY (facet, span, time, outcome, rule, agent, team)
            )""",
        ],
    ),
)


class Counted(NamedTuple):
    """What the totals know of a decision."""

    time: int
    outcome: str
    rule: str
    agent: str
    team: str


COUNTED = ", ".join(Counted._fields)

_SEQ, _TIME, _RULE, _AGENT, _TEAM, _MODE, _OUTCOME = 0, 1, 5, 6, 7, 14, 18  # In `chain.COLUMNS`.
_counted_of = itemgetter(_TIME, _OUTCOME, _RULE, _AGENT, _TEAM)
_ADD = f"ON CONFLICT (facet, span, {COUNTED}) DO UPDATE SET calls = log_totals.calls + excluded.calls"
_DROP_EMPTY = "DELETE FROM log_totals WHERE facet = $1 AND span = $2 AND time BETWEEN $3 AND $4 AND calls = 0"
# A stored time over 30 days ahead came from a wrong clock, and is overwritten.
_KEEP_LATEST = f"""ON CONFLICT (agent, team) DO UPDATE SET time = excluded.time, mode = excluded.mode
    WHERE excluded.time >= log_agents.time OR log_agents.time > excluded.time + {30 * DAY * 10**6}"""
_WIDEN_BLOCK = """ON CONFLICT (block) DO UPDATE SET
    earliest = CASE WHEN excluded.earliest < log_blocks.earliest
        THEN excluded.earliest ELSE log_blocks.earliest END,
    latest = CASE WHEN excluded.latest > log_blocks.latest THEN excluded.latest ELSE log_blocks.latest END"""


async def add(transaction: Transaction, rows: Sequence[Row]) -> None:
    """Counts new rows of the log."""
    decisions = [row for row in rows if row[_OUTCOME]]
    await change_totals(transaction, map(_counted_of, decisions))

    latest = {(row[_AGENT], row[_TEAM]): row for row in sorted(decisions, key=itemgetter(_TIME))}
    agents = [(*names, row[_TIME], row[_MODE]) for names, row in latest.items()]
    await transaction.insert("log_agents", agents, _KEEP_LATEST)

    by_block = groupby(rows, lambda row: row[_SEQ] // BLOCK)
    times = {block: [row[_TIME] for row in same] for block, same in by_block}
    blocks = [(block, min(values), max(values)) for block, values in times.items()]
    await transaction.insert("log_blocks", blocks, _WIDEN_BLOCK)


async def change_totals(
    transaction: Transaction, added: Iterable[Row] = (), removed: Sequence[Row] = ()
) -> None:
    """Each row has the columns of `Counted`."""
    alike = _by_minute(added)
    alike.subtract(_by_minute(removed))
    totals: dict[tuple[Any, ...], int] = {}
    for (minute, outcome, rule, agent, team), calls in alike.items():
        facets = [("", "", ""), ("agent", "", agent), ("rule", rule, "")]
        for facet, its_rule, its_agent in facets if rule else facets[:2]:
            for span in SPANS[facet]:
                key = facet, span, (minute - minute % span) * 10**6, outcome, its_rule, its_agent, team
                totals[key] = totals.get(key, 0) + calls
    await transaction.insert("log_totals", [(*key, calls) for key, calls in totals.items()], _ADD)
    if removed:
        for (facet, span), keys in groupby(sorted(totals), itemgetter(0, 1)):
            times = [key[2] for key in keys]
            await transaction.fetch(_DROP_EMPTY, facet, span, times[0], times[-1])


def _by_minute(rows: Iterable[Row]) -> Counter[tuple[int, str, str, str, str]]:
    return Counter(
        [
            (time // 60_000_000 * MINUTE, outcome, rule, agent, team)
            for time, outcome, rule, agent, team in rows
            if outcome
        ]
    )
