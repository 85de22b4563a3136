"""The store on PostgreSQL, shared by replicas."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import asyncpg

from proxy.settings.paths import state_dir
from proxy.store.database import (
    TIMEOUT_SECONDS,
    Database,
    MissingTable,
    Row,
    RowRefused,
    StoreUnavailable,
    T,
    TextIndex,
    Transaction,
    Work,
    parameters,
)

MAX_CONNECTIONS = 8  # Per process.
MAX_SCANS = 2  # So that browsing never takes the connections that requests need.
SCAN_TIMEOUT = 30.0
SLOW_TIMEOUT = 3600.0
ENCODINGS = ("UTF8", "SQL_ASCII")  # The second stores any bytes as they come.
RETRY_PAUSE = 0.1
# A replica that freezes while it holds a lock must not stop the others.
BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'"

_TRANSIENT_ERRORS = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.TooManyConnectionsError,
    asyncpg.TransactionRollbackError,
    asyncpg.ReadOnlySQLTransactionError,  # After a fail-over, until we reach the new primary.
)
_VALUE_ERRORS = (
    asyncpg.DataError,
    asyncpg.IntegrityConstraintViolationError,
    asyncpg.ProgramLimitExceededError,
    asyncpg.RaiseError,
)


class _Transaction(Transaction):
    """Each response from the server renews the timeout, so that latency is not taken for an outage."""

    ROWS_PER_INSERT = (64, 1)  # Each size costs a round trip, however often it is used.

    def __init__(self, connection: Any, timeout: asyncio.Timeout, seconds: float) -> None:
        self.connection, self._timeout, self._seconds = connection, timeout, seconds

    async def execute(self, script: str) -> None:
        await self.connection.execute(script)
        self._renew()

    async def run(self, sql: str, values: Sequence[Any]) -> list[Row]:
        rows: list[Row] = await self.connection.fetch(sql, *values)
        self._renew()
        return rows

    async def run_each(self, sql: str, value_lists: Sequence[Sequence[Any]]) -> None:
        await self.connection.executemany(sql, value_lists)
        self._renew()

    def _renew(self) -> None:
        self._timeout.reschedule(asyncio.get_running_loop().time() + self._seconds)

    async def lock(self, name: str) -> None:
        number = int.from_bytes(sha256(f"callgate {name}".encode()).digest()[:8], signed=True)
        await self.fetch("SELECT pg_advisory_xact_lock($1)", number)


def _public_name(url: str) -> str:
    """The URL without its user, password and options."""
    try:
        parts = urlsplit(url)
        # An unescaped `/`, `?`, `#` or `@` makes part of the password look like a host, which errors quote.
        if url.count("@") > ("@" in parts.netloc):
            raise ValueError
    except ValueError:
        raise StoreUnavailable(
            "the store's URL cannot be read; percent-encode special characters in its user name and password"
        ) from None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _journal_folder(url: str) -> Path:
    """A folder for each URL. The password is left out, so that changing it loses no journal."""
    place = re.sub(r":[^:/@]*@", "@", re.sub(r"password=[^&]*", "", url))
    return state_dir() / f"journal-{sha256(ascii(place).encode()).hexdigest()[:16]}"


async def _keep_session(connection: Any) -> None:
    """Replaces the pool's reset, which costs a round trip: we leave no state in a session."""


class Postgres(Database):
    ROW_ID = "ctid"
    TEXT_INDEX = TextIndex(
        (
            "CREATE TABLE log_words (seq BIGINT PRIMARY KEY, words TSVECTOR NOT NULL)",
            "CREATE INDEX log_words_index ON log_words USING gin (words)",
        ),
        key="seq",
        matches="words @@ CAST({} AS TSQUERY)",
        word="'{}'",
        prefix="'{}':*",
        both=" & ",
    )

    def __init__(self, url: str) -> None:
        super().__init__(_public_name(url), _journal_folder(url))
        self._scans = asyncio.Semaphore(MAX_SCANS)
        self._pool = asyncpg.create_pool(
            url, min_size=0, max_size=MAX_CONNECTIONS, reset=_keep_session, statement_cache_size=256
        )

    async def fetch(self, sql: str, *values: Any) -> list[Row]:
        return await self._with_retries(lambda session: session.fetch(sql, *values), TIMEOUT_SECONDS)

    async def scan(self, sql: str, *values: Any) -> list[Row]:
        async def planned_afresh(session: _Transaction) -> list[Row]:
            # The best index depends on the values, which a cached plan does not know.
            await session.connection.execute("BEGIN; SET LOCAL plan_cache_mode = force_custom_plan")
            rows = await session.run(sql, parameters(values))
            await session.connection.execute("COMMIT")
            return rows

        async with self._scans:
            return await self._with_retries(planned_afresh, SCAN_TIMEOUT)

    async def write(self, work: Work[T], *, idempotent: bool = False, slow: bool = False) -> T:
        async def transact(transaction: _Transaction) -> T:
            await transaction.execute(BEGIN)
            result = await work(transaction)
            try:
                await transaction.connection.execute("COMMIT")
            except _TRANSIENT_ERRORS as error:
                if idempotent:
                    raise
                raise self._unavailable(error) from None
            return result

        return await self._with_retries(transact, SLOW_TIMEOUT if slow else TIMEOUT_SECONDS)

    async def check(self) -> None:
        [(encoding,)] = await self.fetch("SHOW server_encoding")
        if encoding not in ENCODINGS:
            raise StoreUnavailable(
                f"the store {self.name} has the encoding {encoding}, which cannot hold all text. "
                "Make a database with `createdb -E UTF8 -T template0`, and copy any data with pg_dump"
            )

    async def purge(self) -> None:
        """Left to autovacuum and to the server's own WAL retention."""

    async def close(self) -> None:
        with suppress(TimeoutError):  # A cancelled close terminates the connections.
            await asyncio.wait_for(self._pool.close(), TIMEOUT_SECONDS)

    async def _with_retries(self, job: Callable[[_Transaction], Awaitable[T]], seconds: float) -> T:
        started = time.monotonic()
        while True:
            try:
                async with asyncio.timeout(started + seconds - time.monotonic()) as timeout:
                    return await self._attempt(job, timeout, seconds)
            except _TRANSIENT_ERRORS as error:
                if time.monotonic() + 2 * RETRY_PAUSE > started + TIMEOUT_SECONDS:
                    raise self._unavailable(error) from None
            except asyncpg.PostgresError as error:
                raise self._unavailable(error) from None
            await asyncio.sleep(RETRY_PAUSE)

    async def _attempt(
        self, job: Callable[[_Transaction], Awaitable[T]], timeout: asyncio.Timeout, seconds: float
    ) -> T:
        pool = await self._pool
        try:
            connection = await pool.acquire()
        except ValueError as error:
            if isinstance(error, OSError):  # A certificate that is not trusted.
                raise self._unavailable(error) from None
            raise StoreUnavailable("the store's URL has an invalid port or option") from None
        try:
            return await job(_Transaction(connection, timeout, seconds))
        except BaseException:
            # Rolls back without waiting for a server that may never answer.
            with suppress(asyncpg.InterfaceError):
                connection.terminate()
            raise
        finally:
            await pool.release(connection)

    def _unavailable(self, error: Exception) -> StoreUnavailable:
        kind = StoreUnavailable
        if isinstance(error, asyncpg.UndefinedTableError):
            kind = MissingTable
        elif isinstance(error, _VALUE_ERRORS):
            kind = RowRefused
        cause = str(error).partition("\n")[0] or "it does not answer"
        return kind(f"the store {self.name} cannot be used: {cause}")
