"""Figures about the log. Each is the length of the list that `Search` gives for the same filter."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal

from msgspec import Struct

from proxy.store.database import Database
from proxy.store.filters import END_OF_TIME, Filter, Parameters, conditions, microseconds, seq_range
from proxy.store.rollups import DAY, SPANS

RECENT_ENTRIES = 4096  # Where the names of tools and subjects are looked for.
MAX_NAMES = 2000  # Of one column.

Counts = Counter[str]  # By outcome.


class LastDecision(Struct, frozen=True):
    agent: str
    team: str
    time: float
    mode: str


def facet_for(wanted: Filter, by: str = "") -> str | None:
    """The facet of the totals that can count this, if one can. None has the decisions without a rule."""
    options = wanted.options()
    columns = {*options, by} - {"outcome", "team", ""}
    if wanted.text or wanted.conversation or len(columns) > 1 or "" in options.get("rule", ()):
        return None
    facet = next(iter(columns), "")
    return facet if facet in SPANS else None


def _pieces(start: int, end: int, spans: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Covers a period with whole spans, the longest first. What is left over has the span 0."""
    if start >= end:
        return
    if not spans:
        yield 0, start, end
        return
    length = spans[0] * 10**6
    low, high = start + -start % length, end if end == END_OF_TIME else end - end % length
    if low >= high:
        yield from _pieces(start, end, spans[1:])
        return
    yield from _pieces(start, low, spans[1:])
    yield spans[0], low, high
    yield from _pieces(high, end, spans[1:])


class Stats:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def total(self, wanted: Filter) -> Counts:
        return (await self._count(wanted, wanted.period()))[0]

    async def count(self, wanted: Filter, by: Literal["rule", "agent"]) -> dict[str, Counts]:
        """The counts of each rule or agent that has any."""
        return dict(await self._count(wanted, wanted.period(), by))

    async def over_time(self, wanted: Filter, edges: Sequence[float]) -> list[Counts]:
        """The counts from each edge to the next, in place of the filter's own period."""
        counts = await self._count(wanted, [*map(microseconds, edges)])
        return [counts[number] for number in range(len(edges) - 1)]

    async def _count(self, wanted: Filter, edges: Sequence[int], by: str = "") -> dict[Any, Counts]:
        """Whole spans come from the totals and the rest from the log, in one statement and so one moment."""
        if (facet := facet_for(wanted, by)) is None:
            raise ValueError("the totals cannot count by this filter")
        parameters, selects = Parameters(), []
        where = conditions(wanted, parameters) + (" AND rule <> ''" if facet == "rule" else "")
        for number, period in enumerate(pairwise(edges)):
            for span, start, end in _pieces(*period, SPANS[facet]):
                if span:
                    source = f"calls FROM log_totals WHERE facet = '{facet}' AND span = {span}"
                else:
                    low, high = await seq_range(self._db, start, end)
                    source = f"1 AS calls FROM log WHERE seq > {low} AND seq <= {high} AND outcome <> ''"
                selects.append(
                    f"SELECT {by or number} AS name, outcome, {source} "
                    f"AND time >= {start} AND time < {end} AND {where}"
                )
        counts: dict[Any, Counts] = defaultdict(Counter)
        if selects:
            pieces = " UNION ALL ".join(selects)
            sql = f"SELECT name, outcome, sum(calls) FROM ({pieces}) AS pieces GROUP BY 1, 2"
            for name, outcome, calls in await self._db.scan(sql, *parameters):
                counts[name][outcome] = int(calls)
        return counts

    async def agents(self, teams: Sequence[str] | None = None) -> list[LastDecision]:
        """Each agent's last decision, the latest first. Callers without a name appear as agent ""."""
        parameters = Parameters()
        where = conditions(Filter(team=teams), parameters)
        select = f"SELECT agent, team, time, mode FROM log_agents WHERE {where} ORDER BY time DESC"
        rows = await self._db.scan(select, *parameters)
        return [LastDecision(agent, team, time / 1e6, mode) for agent, team, time, mode in rows]

    async def names(self, teams: Sequence[str] | None) -> dict[str, list[str]]:
        """What a filter may name, by column: rules, agents and teams, and recent tools and subjects."""
        parameters = Parameters()
        where = conditions(Filter(team=teams), parameters)
        recent = f"log WHERE seq > (SELECT seq FROM log_head) - {RECENT_ENTRIES} AND"
        sources = {
            "rule": f"log_totals WHERE facet = 'rule' AND span = {DAY} AND",
            "agent": "log_agents WHERE",
            "team": "log_agents WHERE",
            "tool": recent,
            "subject": recent,
        }
        names = {}
        for column, source in sources.items():
            select = f"SELECT DISTINCT {column} FROM {source} {where} LIMIT {MAX_NAMES}"
            names[column] = sorted(name for (name,) in await self._db.scan(select, *parameters))
        return names
