"""Reads the decision log: by id, by page, and as a stream."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from msgspec import Struct

from proxy.store.chain import COLUMNS, UNINDEXED, label, to_record
from proxy.store.database import Database, storable
from proxy.store.records import Record
from proxy.store.rollups import BLOCK

WINDOW = 8192  # Entries that one query may have to read.
PAGE_SECONDS = 0.1  # After this a partial page is returned, with the `seq` to continue from.
STREAM_BATCH = 500
FOLLOW_PAUSE = 0.2


class Filter(Struct, kw_only=True, frozen=True):
    """Every field that is set must match. A sequence matches any of its values."""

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
    until: float | None = None
    text: str = ""  # In the id, tool, rule, any name, the arguments or notes, in any ASCII letter case.


class Page(Struct, frozen=True):
    records: list[Record]  # The newest first.
    before: int | None  # Where the next page starts, if the log goes on. A short page may have one too.


def _microseconds(seconds: float) -> int:
    return round(min(max(0, seconds), 1e12) * 1e6)


def _containing(text: str) -> str:
    return "%" + re.sub(r"[!%_]", r"!\g<0>", text) + "%"


def _conditions(wanted: Filter) -> tuple[str, list[Any]]:
    """SQL whose parameters follow the two that bound `seq`."""
    clauses = ["seq > $1 AND seq <= $2"]
    values: list[Any] = []

    def parameter(value: Any) -> str:
        values.append(value)
        return f"${len(values) + 2}"

    for column, unindexed in UNINDEXED.items():
        given = getattr(wanted, column)
        if given is not None:
            options = [given] if isinstance(given, str) else given
            clauses.append(f"{column} IN ({', '.join(parameter(label(one)) for one in options) or 'NULL'})")
            if unindexed not in options:  # SQLite uses a partial index only if its condition is repeated.
                clauses.append(f"{column} <> '{unindexed}'")
    if wanted.since is not None:
        clauses.append(f"time >= {parameter(_microseconds(wanted.since))}")
    if wanted.until is not None:
        clauses.append(f"time <= {parameter(_microseconds(wanted.until))}")
    if wanted.text:
        plain = parameter(_containing(storable(wanted.text)))
        in_json = parameter(_containing(json.dumps(wanted.text, ensure_ascii=False)[1:-1]))
        names = "id || ' ' || tool || ' ' || rule || ' ' || agent || ' ' || subject || ' ' || login"
        clauses.append(f"(body ILIKE {in_json} ESCAPE '!' OR {names} ILIKE {plain} ESCAPE '!')")
    return " AND ".join(clauses), values


class Search:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def get(self, id_: str) -> Record | None:
        rows = await self._db.fetch(f"SELECT {COLUMNS} FROM log WHERE id = $1", label(id_))
        return to_record(rows[0]) if rows else None

    async def last_seq(self) -> int:
        [(seq,)] = await self._db.fetch("SELECT seq FROM log_head")
        return int(seq)

    async def page(self, wanted: Filter, before: int | None = None, limit: int = 50) -> Page:
        """Up to `limit` matches with `seq` below `before`. Takes bounded time, even if matches are rare."""
        deadline = time.monotonic() + PAGE_SECONDS
        floor, top = await self._range(wanted)
        if before is not None:
            top = min(top, before - 1)
        records: list[Record] = []
        while top > floor:
            bottom = max(floor, top - WINDOW)
            records += await self._select(wanted, bottom, top, "DESC", limit - len(records))
            if len(records) == limit:
                bottom = records[-1].seq - 1
            top = bottom
            if len(records) == limit or time.monotonic() > deadline:
                break
        return Page(records, top + 1 if top > floor else None)

    async def following(self, wanted: Filter, after: int, limit: int, within: int = WINDOW) -> list[Record]:
        """The first matches with `seq` above `after`. Widen `within` only for an indexed, rare value."""
        return await self._select(wanted, after, after + within, "ASC", limit)

    async def stream(
        self, wanted: Filter, after: int = 0, follow: bool = False
    ) -> AsyncIterator[list[Record]]:
        """Every match with `seq` above `after`, oldest first, in batches. With `follow`, it never ends."""
        while True:
            floor, top = await self._range(wanted)
            after = max(after, floor)
            while after < top:
                end = min(top, after + WINDOW)
                records = await self._select(wanted, after, end, "ASC", STREAM_BATCH)
                after = records[-1].seq if len(records) == STREAM_BATCH else end
                if records:
                    yield records
            if not follow:
                return
            await asyncio.sleep(FOLLOW_PAUSE)

    async def _range(self, wanted: Filter) -> tuple[int, int]:
        """Bounds such that every match has `low < seq <= high`."""
        [(first, last)] = await self._db.fetch(
            "SELECT (SELECT min(seq) FROM log), (SELECT max(seq) FROM log)"
        )
        if first is None:
            return 0, 0
        if wanted.since is None and wanted.until is None:
            return first - 1, last
        [(low, high)] = await self._db.scan(
            "SELECT min(block), max(block) FROM log_blocks WHERE latest >= $1 AND earliest <= $2",
            _microseconds(wanted.since or 0),
            _microseconds(1e12 if wanted.until is None else wanted.until),
        )
        return (0, 0) if low is None else (max(first, low * BLOCK) - 1, min(last, (high + 1) * BLOCK - 1))

    async def _select(self, wanted: Filter, above: int, top: int, order: str, limit: int) -> list[Record]:
        where, values = _conditions(wanted)
        sql = f"SELECT {COLUMNS} FROM log WHERE {where} ORDER BY seq {order} LIMIT ${len(values) + 3}"
        return [to_record(row) for row in await self._db.scan(sql, above, top, *values, limit)]
