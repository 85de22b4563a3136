"""What SQLite and PostgreSQL have in common, so that each query is written once.

Write PostgreSQL that SQLite also understands: parameters `$1`, `$2`; the types TEXT, BIGINT, BYTEA and
DOUBLE PRECISION; `ON CONFLICT`; `RETURNING`; `ILIKE`; and `= ANY($n)` for a list, as the last argument.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from msgspec import Struct

T = TypeVar("T")
Row = Any  # Unpacks and indexes like a tuple.
Work = Callable[["Transaction"], Coroutine[Any, Any, T]]
Migration = list[str | Work[None]]  # Single SQL statements and functions, run in order.

TIMEOUT_SECONDS = 5.0  # Seconds to wait for a store that is locked or down.
DELETE_BATCH = 2000  # Rows per transaction when pruning, so that other writers get their turn.

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class StoreUnavailable(Exception):
    """The store is down, locked, full, damaged or too new. The message names the cause, and no credential."""


class MissingTable(StoreUnavailable):
    """A query names a table that no migration has made yet."""


class RowRefused(StoreUnavailable):
    """The database works, and refuses these values. Sending them again will not help."""


class StoreLost(StoreUnavailable):
    """The store's file was deleted or replaced while it was open."""


class Schema(Struct, frozen=True):
    """The tables of one area. Each area is versioned by itself, in the file that queries it."""

    area: str
    migrations: tuple[Migration, ...]  # One for each version. Append new ones; never edit a released one.
    expiring: tuple[str, ...] = ()  # Tables whose rows are deleted after their `expires` (Unix seconds).


class TextIndex(Struct, frozen=True):
    """How a database spells its full-text index. The table `log_words` has a `key` and a column `words`."""

    create: tuple[str, ...]
    key: str  # The column that holds the entry's `seq`.
    matches: str  # The condition, with {} for the parameter that holds the query.
    word: str  # In a query, with {} for the word.
    prefix: str
    both: str  # Joins words that must all be there.
    forget: tuple[str, ...] = ()  # Drops what the index keeps of deleted rows.


def storable(text: str) -> str:
    """Spells out NULs and lone surrogates, which a TEXT column cannot hold."""
    if text.isascii() and "\0" not in text:
        return text
    return _UNSTORABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def parameters(values: Sequence[Any]) -> list[Any]:
    return [storable(value) if isinstance(value, str) else value for value in values]


class Transaction(ABC):
    ROWS_PER_INSERT: ClassVar[tuple[int, ...]] = (64, 16, 4, 1)

    @abstractmethod
    async def run(self, sql: str, values: Sequence[Any]) -> list[Row]:
        """Runs one statement on values that are already `storable`."""

    @abstractmethod
    async def lock(self, *names: str) -> None:
        """Takes the locks in order. They keep out other transactions of any process until this one ends."""

    async def run_each(self, sql: str, value_lists: Sequence[Sequence[Any]]) -> None:
        for values in value_lists:
            await self.run(sql, values)

    async def fetch(self, sql: str, *values: Any) -> list[Row]:
        """Runs one statement and returns its rows, if it has any."""
        return await self.run(sql, parameters(values))

    async def insert(self, into: str, rows: Sequence[Sequence[Any]], conflict: str = "") -> None:
        """Inserts many rows into `table (columns)`. Text must be `storable`, and keys distinct."""
        # One statement for many rows: SQLite would hand over the GIL for each row of an `executemany`.
        done = 0
        for count in self.ROWS_PER_INSERT:
            starts = range(done, len(rows) - count + 1, count)
            if groups := [list(chain.from_iterable(rows[start : start + count])) for start in starts]:
                await self.run_each(_cached_insert(into, len(rows[0]), count, conflict), groups)
                done += count * len(groups)


def insert_statement(into: str, width: int, count: int, conflict: str) -> str:
    rows = (", ".join(f"${row * width + column + 1}" for column in range(width)) for row in range(count))
    return f"INSERT INTO {into} VALUES ({'), ('.join(rows)}) {conflict}"


_cached_insert = lru_cache(256)(insert_statement)


class Database(ABC):
    """Every method raises StoreUnavailable if the database does not answer in time."""

    ROW_ID: ClassVar[str]
    TEXT_INDEX: ClassVar[TextIndex]

    def __init__(self, name: str, journal_folder: Path) -> None:
        self.name = name  # Safe to print.
        self.journal_folder = journal_folder
        self.is_lost = False  # Whether the last use raised StoreLost.
        self._schemas: dict[str, Schema] = {}

    @abstractmethod
    async def fetch(self, sql: str, *values: Any) -> list[Row]:
        """A quick read by key. On SQLite it runs on the event loop."""

    @abstractmethod
    async def scan(self, sql: str, *values: Any) -> list[Row]:
        """A read that may take long. It holds up neither the event loop nor `fetch`."""

    @abstractmethod
    async def write(self, work: Work[T], *, idempotent: bool = False, slow: bool = False) -> T:
        """Runs `work` in one transaction, which survives `kill -9` once this returns.

        `work` may be run again, and on another thread: it must await nothing but its transaction.
        If a commit goes unanswered, only `idempotent` work is repeated. A `slow` statement may take minutes.
        """

    @abstractmethod
    async def check(self) -> None:
        """Raises StoreUnavailable if this database cannot hold a store."""

    @abstractmethod
    async def probe(self) -> None:
        """Raises StoreUnavailable if the database is out of reach. Cheap enough to call every second."""

    @abstractmethod
    async def purge(self) -> None:
        """Drops the copies of deleted data that the database keeps, as far as it can."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def _check_unused(self, transaction: Transaction) -> None:
        """Raises StoreUnavailable if an older release is seen to use the tables that are about to change."""

    async def execute(self, sql: str, *values: Any) -> list[Row]:
        """One writing statement in a transaction of its own."""
        return await self.write(lambda transaction: transaction.fetch(sql, *values))

    async def migrate(self, *schemas: Schema) -> None:
        """Creates or upgrades the areas' tables. Any number of processes may do so at once."""
        try:
            versions = dict(await self.fetch("SELECT area, version FROM schema_versions"))
        except MissingTable:
            versions = {}
        if any(versions.get(schema.area) != len(schema.migrations) for schema in schemas):
            await self.write(
                lambda transaction: self._upgrade(transaction, schemas), idempotent=True, slow=True
            )
        self._schemas.update((schema.area, schema) for schema in schemas)

    async def _upgrade(self, transaction: Transaction, schemas: Sequence[Schema]) -> None:
        await transaction.lock("schema")
        await transaction.fetch(
            "CREATE TABLE IF NOT EXISTS schema_versions (area TEXT PRIMARY KEY, version BIGINT NOT NULL)"
        )
        versions = dict(await transaction.fetch("SELECT area, version FROM schema_versions"))
        if any(0 < versions.get(schema.area, 0) < len(schema.migrations) for schema in schemas):
            await self._check_unused(transaction)
        for schema in schemas:
            found, known = versions.get(schema.area, 0), len(schema.migrations)
            if found > known:
                raise StoreUnavailable(
                    f"the store {self.name} was written by a newer callgate (its {schema.area} tables are "
                    f"at version {found}, and this one knows {known}); upgrade callgate"
                )
            for migration in schema.migrations[found:]:
                for step in migration:
                    await (transaction.fetch(step) if isinstance(step, str) else step(transaction))
            await transaction.insert(
                "schema_versions (area, version)",
                [(schema.area, known)],
                "ON CONFLICT (area) DO UPDATE SET version = excluded.version",
            )

    async def delete(self, table: str, where: str, *values: Any) -> None:
        """Deletes any number of rows, a batch at a time."""
        batch = f"SELECT {self.ROW_ID} FROM {table} WHERE {where} LIMIT {DELETE_BATCH}"
        while await self.scan(f"SELECT 1 FROM {table} WHERE {where} LIMIT 1", *values):
            await self.execute(f"DELETE FROM {table} WHERE {self.ROW_ID} IN ({batch})", *values)

    async def delete_expired(self, before: float) -> None:
        for table in [table for schema in self._schemas.values() for table in schema.expiring]:
            await self.delete(table, "expires < $1", before)
