"""The store on PostgreSQL, shared by replicas. No session holds state, so a pooler may sit between."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from proxy.common.fair_slots import FairSlots
from proxy.common.shares import CURRENT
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
    insert_statement,
)
from proxy.store.postgres_pool import Connection, Pool

MAX_CONNECTIONS = 8  # Per process. One of them is kept for the probe.
MAX_SCANS = 2  # So that browsing never takes the connections that requests need.
MAX_PARAMETERS = 16_384  # In one statement. The protocol allows 65,535.
PROBE_TIMEOUT = 2.0
SCAN_TIMEOUT = 30.0
SLOW_TIMEOUT = 3600.0
ENCODINGS = ("UTF8", "SQL_ASCII")  # The second stores any bytes as they come.
RETRY_PAUSE = 0.1
# A replica that freezes while it holds a lock must not stop the others.
BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s';"

# By the start of their SQLSTATE. An error without one comes from the connection.
_SERVER_GONE = ("08", "57P", "25006")  # The last is a write to a server that is no longer the primary.
_TRANSIENT = (*_SERVER_GONE, "40", "25P03", "53300")
_VALUES_REFUSED = ("22", "23", "54000", "P0001")
# libpq gives no SQLSTATE for a failed login. Trying these again would only delay the message.
_LOGIN_REFUSED = re.compile("authentication fail|no password|not exist|pg_hba|certificate|invalid |channel b")


class _Transaction(Transaction):
    """Each response from the server renews the timeout, so that latency is not taken for an outage."""

    def __init__(self, connection: Connection, seconds: float, deadline: float) -> None:
        self.connection, self._seconds, self._deadline = connection, seconds, deadline
        self.opening = ""  # Goes out with the first locks, which saves a round trip.
        self.is_abandoned = self.timed_out = False

    async def execute(self, script: str) -> None:
        opening, self.opening = self.opening, ""
        await self._answered(self.connection.execute(opening + script))

    async def run(self, sql: str, values: Sequence[Any]) -> list[Row]:
        await self._open()
        cursor = await self._answered(self.connection.execute(sql, values or None, binary=True))
        return await cursor.fetchall() if cursor.rownumber is not None else []

    async def run_each(self, sql: str, value_lists: Sequence[Sequence[Any]]) -> None:
        if value_lists:
            await self._open()
            await self._answered(self.connection.cursor().executemany(sql, value_lists))

    async def insert(self, into: str, rows: Sequence[Sequence[Any]], conflict: str = "") -> None:
        step = MAX_PARAMETERS // len(rows[0]) if rows else 1
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            await self.run(insert_statement(into, len(rows[0]), len(some), conflict), list(chain(*some)))

    async def lock(self, *names: str) -> None:
        digests = (sha256(f"callgate {name}".encode()).digest() for name in names)
        numbers = (int.from_bytes(digest[:8], signed=True) for digest in digests)
        await self.execute("".join(f"SELECT pg_advisory_xact_lock({number});" for number in numbers))

    async def _open(self) -> None:
        if self.opening:
            await self.execute("")

    async def _answered(self, statement: Awaitable[T]) -> T:
        timer = asyncio.get_running_loop().call_later(self._deadline - time.monotonic(), self._give_up)
        try:
            result = await statement
        finally:
            timer.cancel()
        self._deadline = time.monotonic() + self._seconds
        if self.is_abandoned:
            raise asyncio.CancelledError
        return result

    def _give_up(self) -> None:
        self.timed_out = True
        self.connection.cut()


Job = Callable[[_Transaction], Awaitable[T]]


def _is_transient(error: psycopg.Error | TimeoutError) -> bool:
    if isinstance(error, TimeoutError):
        return True
    if error.sqlstate:
        return error.sqlstate.startswith(_TRANSIENT)
    return isinstance(error, psycopg.OperationalError) and not _LOGIN_REFUSED.search(str(error))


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
        self._pool = Pool(url)
        self._scans = asyncio.Semaphore(MAX_SCANS)
        self._slots, self._probe_slot = FairSlots(MAX_CONNECTIONS - 1), FairSlots(1)
        self._running: set[asyncio.Task[Any]] = set()

    async def fetch(self, sql: str, *values: Any) -> list[Row]:
        return await self._with_retries(lambda session: session.fetch(sql, *values), TIMEOUT_SECONDS)

    async def scan(self, sql: str, *values: Any) -> list[Row]:
        async with self._scans:
            return await self._with_retries(lambda session: session.fetch(sql, *values), SCAN_TIMEOUT)

    async def write(self, work: Work[T], *, idempotent: bool = False, slow: bool = False) -> T:
        async def transact(transaction: _Transaction) -> T:
            transaction.opening = BEGIN
            result = await work(transaction)
            try:
                await transaction.execute("COMMIT")
            except psycopg.Error as error:
                if idempotent:
                    raise
                raise self._unavailable(TimeoutError() if transaction.timed_out else error) from None
            return result

        return await self._with_retries(transact, SLOW_TIMEOUT if slow else TIMEOUT_SECONDS)

    async def probe(self) -> None:
        """It waits for no lock and no other work, so it finds a silent host before their time is up."""
        await self._with_retries(lambda session: session.execute("SELECT"), PROBE_TIMEOUT, self._probe_slot)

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
        self._pool.close()
        await asyncio.gather(*self._running, return_exceptions=True)
        self._pool.close()

    async def _check_unused(self, transaction: Transaction) -> None:
        # 0.1.0 would go on releasing calls that it can no longer log. Its sessions have no name.
        sessions = await transaction.fetch(
            """SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usename = session_user
            AND application_name = '' AND query <> '' AND backend_type = 'client backend'
            AND pid <> pg_backend_pid()"""
        )
        if sessions:
            raise StoreUnavailable(
                f"the store {self.name} needs a migration, and callgate 0.1.0 seems to be using it "
                f"(see process {sessions[0][0]} in pg_stat_activity). Stop every older replica first"
            )

    async def _with_retries(self, job: Job[T], seconds: float, slots: FairSlots | None = None) -> T:
        started = time.monotonic()
        while True:
            try:
                return await self._attempt(job, slots or self._slots, started, seconds)
            except (psycopg.Error, TimeoutError) as error:
                if not _is_transient(error) or time.monotonic() + 2 * RETRY_PAUSE > started + TIMEOUT_SECONDS:
                    raise self._unavailable(error) from None
            await asyncio.sleep(RETRY_PAUSE)

    async def _attempt(self, job: Job[T], slots: FairSlots, started: float, seconds: float) -> T:
        team, patience = CURRENT.get().team, max(seconds, TIMEOUT_SECONDS)
        async with asyncio.timeout(started + min(patience, SCAN_TIMEOUT) - time.monotonic()):
            await slots.acquire(team)
            try:
                connection = await self._pool.take()
            except BaseException:
                slots.release(team)
                raise
        # After a long wait in the queue, a healthy server must still have time to answer.
        left = max(started + seconds - time.monotonic(), min(PROBE_TIMEOUT, patience))
        transaction = _Transaction(connection, seconds, time.monotonic() + left)

        def finished(task: asyncio.Task[T]) -> None:
            self._running.remove(task)
            self._pool.give_back(connection)
            slots.release(team)
            if not task.cancelled():
                task.exception()  # Nobody may be left to read it.

        # If the caller leaves, the running statement ends first. That keeps the connection for the next one.
        self._running.add(task := asyncio.create_task(self._run(job, transaction)))
        task.add_done_callback(finished)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            transaction.is_abandoned = True
            if seconds > TIMEOUT_SECONDS and not task.done():
                connection.cut()
            raise

    async def _run(self, job: Job[T], transaction: _Transaction) -> T:
        connection = transaction.connection
        try:
            return await job(transaction)
        except psycopg.Error as error:
            is_gone = connection.broken or (error.sqlstate or "").startswith(_SERVER_GONE)
            if is_gone and not transaction.is_abandoned:
                self._pool.distrust(connection)
            if transaction.timed_out:
                raise TimeoutError from None
            raise
        finally:
            if connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with suppress(psycopg.Error):
                    await transaction.execute("ROLLBACK")

    def _unavailable(self, error: psycopg.Error | TimeoutError) -> StoreUnavailable:
        kind = StoreUnavailable
        if isinstance(error, errors.UndefinedTable):
            kind = MissingTable
        elif isinstance(error, psycopg.DataError) or (
            isinstance(error, psycopg.Error) and (error.sqlstate or "").startswith(_VALUES_REFUSED)
        ):
            kind = RowRefused
        cause = " ".join(str(error).partition("\n")[0].split()) or "it does not answer"
        return kind(f"the store {self.name} cannot be used: {cause}")
