"""Which entries of the log are meant. Lists, exports and counts all select by the SQL that is made here."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from proxy.store.chain import UNINDEXED, label
from proxy.store.database import Database
from proxy.store.rollups import BLOCK

END_OF_TIME = 10**18  # In microseconds.


class Filter(Struct, kw_only=True, frozen=True):
    """Every field that is set must match. A sequence matches any of its values."""

    outcome: str | Sequence[str] | None = None
    verdict: str | Sequence[str] | None = None
    kind: str | Sequence[str] | None = None
    rule: str | Sequence[str] | None = None
    agent: str | Sequence[str] | None = None
    team: str | Sequence[str] | None = None
    subject: str | Sequence[str] | None = None
    tool: str | Sequence[str] | None = None
    run: str | Sequence[str] | None = None
    response: str | Sequence[str] | None = None
    since: float | None = None
    until: float | None = None  # The first moment that is left out.
    conversation: str = ""
    text: str = ""  # Words that must all be there: see `words`.

    def options(self) -> dict[str, Sequence[str]]:
        """The values that may match, for each column that is filtered."""
        given = {column: getattr(self, column) for column in UNINDEXED}
        return {
            column: [one] if isinstance(one, str) else one for column, one in given.items() if one is not None
        }

    def period(self) -> tuple[int, int]:
        """The first microsecond that is in, and the first that is out."""
        return microseconds(self.since or 0), END_OF_TIME if self.until is None else microseconds(self.until)


def microseconds(seconds: float) -> int:
    return min(round(min(max(0, seconds), 1e13) * 1e6), END_OF_TIME)


class Parameters(list[Any]):
    def of(self, value: Any) -> str:
        """Adds a value, and returns its name in SQL."""
        self.append(value)
        return f"${len(self)}"


def conditions(wanted: Filter, parameters: Parameters) -> str:
    """SQL for the filter's columns. The caller adds its period and its words."""
    clauses = []
    for column, options in wanted.options().items():
        clauses.append(f"{column} IN ({', '.join(parameters.of(label(one)) for one in options) or 'NULL'})")
        if UNINDEXED[column] not in options:  # SQLite uses a partial index only if its condition is repeated.
            clauses.append(f"{column} <> '{UNINDEXED[column]}'")
    return " AND ".join(clauses) or "true"


async def seq_range(db: Database, start: int, end: int) -> tuple[int, int]:
    """Bounds such that each entry from microsecond `start` to before `end` has `low < seq <= high`."""
    [(first, last)] = await db.fetch("SELECT (SELECT min(seq) FROM log), (SELECT max(seq) FROM log)")
    if first is None:
        return 0, 0
    if (start, end) == (0, END_OF_TIME):
        return first - 1, last
    [(low, high)] = await db.scan(
        "SELECT min(block), max(block) FROM log_blocks WHERE latest >= $1 AND earliest < $2", start, end
    )
    return (0, 0) if low is None else (max(first, low * BLOCK) - 1, min(last, (high + 1) * BLOCK - 1))
