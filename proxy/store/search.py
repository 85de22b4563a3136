"""Reads the decision log: by id, by page, and as a stream. Each decision comes with what became of it."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec import Struct

from proxy.store import words
from proxy.store.chain import COLUMNS, label, to_record
from proxy.store.database import Database
from proxy.store.filters import Filter, Parameters, conditions, seq_range
from proxy.store.outcomes import Outcome
from proxy.store.records import Record

WINDOW = 8192  # Entries that the first query may have to read.
QUICK_SECONDS = 0.02  # After a query that took less, the next covers four times as many.
PAGE_SECONDS = 0.1  # After this a partial page is returned, with the `seq` to continue from.
SEARCH_SECONDS = 1.0  # The same for a page that is still empty, or that looks for words.
STREAM_BATCH = 500
FOLLOW_PAUSE = 0.2


class Page(Struct, frozen=True):
    records: list[Record]  # The newest first.
    before: int | None  # Where the next page starts, if the log goes on. A short page may have one too.


class Search:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def get(self, id_: str) -> Record | None:
        rows = await self._db.fetch(f"SELECT {COLUMNS} FROM log WHERE id = $1", label(id_))
        return (await self._completed([to_record(rows[0])]))[0] if rows else None

    async def history(self, *ids: str) -> list[Record]:
        """The `outcome` entries of decisions, oldest first."""
        select = f"SELECT {COLUMNS} FROM log WHERE kind = 'outcome' AND response = ANY($1)"
        rows = await (self._db.fetch if len(ids) == 1 else self._db.scan)(select, list(map(label, ids)))
        return sorted(map(to_record, rows), key=lambda entry: entry.seq)

    async def last_seq(self) -> int:
        [(seq,)] = await self._db.fetch("SELECT seq FROM log_head")
        return int(seq)

    async def page(
        self, wanted: Filter, before: int | None = None, limit: int = 50, whole: bool = False
    ) -> Page:
        """Up to `limit` matches with `seq` below `before`. Unless `whole`, it takes bounded time."""
        started = time.monotonic()
        floor, top = await seq_range(self._db, *wanted.period())
        top = top if before is None else min(top, before - 1)
        records: list[Record] = []
        async with aclosing(self._walk(wanted, floor, top, limit, backwards=True)) as steps:
            async for found, left in steps:
                records, top = records + found, left
                allowed = PAGE_SECONDS if records and not wanted.text else SEARCH_SECONDS
                if len(records) >= limit or (time.monotonic() - started > allowed and not whole):
                    break
        if len(records) > limit:
            records, top = records[:limit], records[limit].seq
        return Page(await self._completed(records), top + 1 if top > floor else None)

    async def stream(
        self, wanted: Filter, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[list[Record], None]:
        """Every match with `seq` above `after`, oldest first, in batches. With `follow`, it never ends."""
        while True:
            floor, top = await seq_range(self._db, *wanted.period())
            async for records, _ in self._walk(wanted, max(after, floor), top, STREAM_BATCH):
                if records:
                    yield await self._completed(records)
            after = max(after, top)
            if not follow:
                return
            await asyncio.sleep(FOLLOW_PAUSE)

    async def _walk(
        self, wanted: Filter, low: int, high: int, limit: int, backwards: bool = False
    ) -> AsyncGenerator[tuple[list[Record], int], None]:
        """Goes through `low < seq <= high`. Yields each query's matches, and the `high` that is left."""
        query, window = words.Query(wanted.text, wanted.conversation), WINDOW
        if query.is_hopeless:
            yield [], low
            return
        while low < high:
            above, top = (max(low, high - window), high) if backwards else (low, min(high, low + window))
            indexed = await words.indexed_to(self._db) if query else top
            if above < indexed < top:
                above, top = (indexed, top) if backwards else (above, indexed)
            is_indexed, started = top <= indexed, time.monotonic()
            most = limit if is_indexed else STREAM_BATCH
            records = await self._select(wanted, query if is_indexed else None, above, top, backwards, most)
            if len(records) == most:
                above, top, window = records[-1].seq - 1, records[-1].seq, WINDOW
            elif time.monotonic() - started < QUICK_SECONDS:
                window *= 4
            low, high = (low, above) if backwards else (top, high)
            yield records if is_indexed else list(filter(query.matches, records)), high

    async def _select(
        self, wanted: Filter, query: words.Query | None, above: int, top: int, backwards: bool, limit: int
    ) -> list[Record]:
        parameters = Parameters([above, top, *wanted.period(), limit])
        where = f"seq > $1 AND seq <= $2 AND time >= $3 AND time < $4 AND {conditions(wanted, parameters)}"
        if query:
            index = self._db.TEXT_INDEX
            matches = index.matches.format(parameters.of(query.spelled_for(self._db)))
            within = f"{index.key} > $1 AND {index.key} <= $2"
            where += f" AND seq IN (SELECT {index.key} FROM log_words WHERE {matches} AND {within})"
        elif wanted.conversation.isascii() and wanted.conversation.isalnum():  # Spares reading most entries.
            where += f" AND body LIKE {parameters.of(f'%{wanted.conversation}%')}"
        sql = (
            f"SELECT {COLUMNS} FROM log WHERE {where} ORDER BY seq {'DESC' if backwards else 'ASC'} LIMIT $5"
        )
        return [to_record(row) for row in await self._db.scan(sql, *parameters)]

    async def _completed(self, records: list[Record]) -> list[Record]:
        """Applies later entries to the decisions whose model may have been told something."""
        told = {record.id: record for record in records if record.outcome not in ("", Outcome.RELEASED)}
        for entry in await self.history(*told) if told else ():
            told[entry.response].told = entry.told or told[entry.response].told
        return records
