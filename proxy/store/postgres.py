"""The store on PostgreSQL, shared by replicas."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any
from urllib.parse import urlsplit

import asyncpg

from proxy.store.database import (
    PATIENCE,
    Database,
    MissingTable,
    Row,
    StoreUnavailable,
    T,
    Transaction,
    Work,
    parameters,
)

MAX_CONNECTIONS = 8  # Per process.
MAX_SCANS = 2  # So that browsing never takes the connections that requests need.
SCAN_PATIENCE = 30.0
RETRY_PAUSE = 0.1
# A replica that freezes while it holds a lock must not stop the others.
BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'"

_PASSING = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.TooManyConnectionsError,
    asyncpg.TransactionRollbackError,
    asyncpg.ReadOnlySQLTransactionError,  # After a fail-over, until we reach the new primary.
)


class _Transaction(Transaction):
    def __init__(self, connection: Any) -> None:
        self.connection = connection

    async def run(self, sql: str, values: Sequence[Any]) -> list[Row]:
        rows: list[Row] = await self.connection.fetch(sql, *values)
        return rows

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


async def _keep_session(connection: Any) -> None:
    """Replaces the pool's reset, which costs a round trip: we leave no state in a session."""


class Postgres(Database):
    ROW_ID = "ctid"

    def __init__(self, url: str) -> None:
        super().__init__(_public_name(url))
        self._scans = asyncio.Semaphore(MAX_SCANS)
        self._pool = asyncpg.create_pool(
            url, min_size=0, max_size=MAX_CONNECTIONS, reset=_keep_session, statement_cache_size=256
        )

    async def fetch(self, sql: str, *values: Any) -> list[Row]:
        return await self._persist(lambda session: session.fetch(sql, *values), PATIENCE)

    async def scan(self, sql: str, *values: Any) -> list[Row]:
        async def planned_afresh(session: _Transaction) -> list[Row]:
            # The best index depends on the values, which a cached plan does not know.
            await session.connection.execute("BEGIN; SET LOCAL plan_cache_mode = force_custom_plan")
            rows = await session.run(sql, parameters(values))
            await session.connection.execute("COMMIT")
            return rows

        async with self._scans:
            return await self._persist(planned_afresh, SCAN_PATIENCE)

    async def write(self, work: Work[T], *, idempotent: bool = False) -> T:
        async def transact(transaction: _Transaction) -> T:
            await transaction.connection.execute(BEGIN)
            result = await work(transaction)
            try:
                await transaction.connection.execute("COMMIT")
            except _PASSING as error:
                if idempotent:
                    raise
                raise self._unavailable(error) from None
            return result

        return await self._persist(transact, PATIENCE)

    async def purge(self) -> None:
        """Left to autovacuum and to the server's own WAL retention."""

    async def close(self) -> None:
        with suppress(TimeoutError):  # A cancelled close terminates the connections.
            await asyncio.wait_for(self._pool.close(), PATIENCE)

    async def _persist(self, job: Callable[[_Transaction], Awaitable[T]], patience: float) -> T:
        started = time.monotonic()
        while True:
            try:
                async with asyncio.timeout(started + patience - time.monotonic()):
                    return await self._attempt(job)
            except _PASSING as error:
                if time.monotonic() + 2 * RETRY_PAUSE > started + PATIENCE:
                    raise self._unavailable(error) from None
            except asyncpg.PostgresError as error:
                raise self._unavailable(error) from None
            await asyncio.sleep(RETRY_PAUSE)

    async def _attempt(self, job: Callable[[_Transaction], Awaitable[T]]) -> T:
        pool = await self._pool
        try:
            connection = await pool.acquire()
        except ValueError as error:
            if isinstance(error, OSError):  # A certificate that is not trusted.
                raise self._unavailable(error) from None
            raise StoreUnavailable("the store's URL has an invalid port or option") from None
        try:
            return await job(_Transaction(connection))
        except BaseException:
            # Rolls back without waiting for a server that may never answer.
            with suppress(asyncpg.InterfaceError):
                connection.terminate()
            raise
        finally:
            await pool.release(connection)

    def _unavailable(self, error: Exception) -> StoreUnavailable:
        kind = MissingTable if isinstance(error, asyncpg.UndefinedTableError) else StoreUnavailable
        cause = str(error).partition("\n")[0] or "it does not answer"
        return kind(f"the store {self.name} cannot be used: {cause}")
