"""The store in one SQLite file, shared by any number of processes."""

import asyncio
import logging
import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from math import ceil
from pathlib import Path
from typing import Any

from proxy.store.database import (
    TIMEOUT_SECONDS,
    Database,
    MissingTable,
    Row,
    RowRefused,
    StoreLost,
    StoreUnavailable,
    T,
    TextIndex,
    Transaction,
    Work,
    parameters,
)

# SQLite's own wait backs off to 100 ms, and loses every race to a busier writer. So wait briefly, and often.
BUSY_WAIT = 0.02
CHECK_INTERVAL = 0.1  # `fetch` checks this often, in seconds, that the files are still in place.
PRAGMAS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_size_limit = 16777216;
"""
_QUOTED = re.compile(r"""('[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/)""", re.DOTALL)  # Literals, names and comments.

logger = logging.getLogger("callgate")


@lru_cache(512)
def _translate(sql: str, list_length: int) -> str:
    pieces = _QUOTED.split(sql)
    code = "\0".join(pieces[::2])
    pieces[::2] = _translate_code(code, list_length).split("\0")
    return "".join(pieces)


def _translate_code(sql: str, list_length: int) -> str:
    sql = sql.replace("BIGINT PRIMARY KEY", "INTEGER PRIMARY KEY").replace(" ILIKE ", " LIKE ")
    sql = re.sub(r"= ANY\((\$\d+)\)", lambda match: f"IN ({match[1]}{', ?' * (list_length - 1)})", sql)
    if sql.startswith("INSERT") and (numbers := re.findall(r"\$(\d+)", sql)) == _counting(len(numbers)):
        return re.sub(r"\$\d+", "?", sql)  # Binding by number takes quadratic time.
    return sql.replace("$", "?")


def _counting(count: int) -> list[str]:
    return [str(number + 1) for number in range(count)]


def _run(connection: sqlite3.Connection, sql: str, values: Sequence[Any]) -> list[Row]:
    length = 0
    if values and isinstance(items := values[-1], list):
        # Padded, so that a few prepared statements serve every length.
        step = 1 << max(0, len(items).bit_length() - 3)
        length = max(1, ceil(len(items) / step) * step)
        padding = (items[-1:] or [None]) * (length - len(items))
        values = [*values[:-1], *items, *padding]
    return connection.execute(_translate(sql, length), values).fetchall()


def _empty_wal(connection: sqlite3.Connection) -> bool:
    return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def _identity(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _kind_of(error: sqlite3.Error) -> type[StoreUnavailable]:
    if isinstance(error, sqlite3.IntegrityError | sqlite3.DataError):
        return RowRefused
    return MissingTable if "no such table" in str(error) else StoreUnavailable


class _Transaction(Transaction):
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    async def run(self, sql: str, values: Sequence[Any]) -> list[Row]:
        return _run(self._connection, sql, values)

    async def lock(self, *names: str) -> None:
        """SQLite admits one writer at a time anyway."""


class Sqlite(Database):
    ROW_ID = "rowid"
    TEXT_INDEX = TextIndex(
        ("CREATE VIRTUAL TABLE log_words USING fts5(words, tokenize=ascii, detail=none, columnsize=0)",),
        key="rowid",
        matches="log_words MATCH {}",
        word='"{}"',
        prefix='"{}"*',
        both=" AND ",
        forget=("INSERT INTO log_words (log_words) VALUES ('optimize')",),
    )

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), path.with_name(f"{path.name}.journal"))
        self.path = path
        self._writer = ThreadPoolExecutor(1, "store-write")
        self._scanner = ThreadPoolExecutor(2, "store-scan")
        self._thread = threading.local()
        self._connections: list[sqlite3.Connection] = []
        self._identities: dict[str, tuple[int, int] | None] = {}  # Of the open files, by their names.
        self._next_check = 0.0
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():  # Closing a file that SQLite has open would drop this process's locks.
                path.touch(0o600)  # The write-ahead log inherits the mode.
            elif path.is_file() and not path.stat().st_size:
                path.chmod(0o600)
            self._inline = self._connect(timeout=0)
            self._identities = {str(path): _identity(str(path))}
        except (OSError, sqlite3.Error) as error:
            raise StoreUnavailable(f"the store {path} cannot be opened: {error}") from error

    async def fetch(self, sql: str, *values: Any) -> list[Row]:
        if self.is_lost or time.monotonic() > self._next_check:
            self._check_files()
        try:
            return _run(self._inline, sql, parameters(values))
        except sqlite3.Error:  # Waiting, and naming the cause, happen off the event loop.
            return await self.scan(sql, *values)

    async def scan(self, sql: str, *values: Any) -> list[Row]:
        return await self._submit(self._scanner, lambda connection: _run(connection, sql, parameters(values)))

    async def write(self, work: Work[T], *, idempotent: bool = False, slow: bool = False) -> T:
        def transact(connection: sqlite3.Connection) -> T:
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                # Nothing in a SQLite transaction suspends, so one step runs the coroutine to its end.
                try:
                    work(_Transaction(connection)).send(None)
                except StopIteration as finished:
                    result: T = finished.value
                    return result
                raise RuntimeError("a transaction may await nothing but its own statements")

        return await self._submit(self._writer, transact)

    async def check(self) -> None:
        self._check_files()

    async def probe(self) -> None:
        self._check_files()

    async def purge(self) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not await self._submit(self._writer, _empty_wal):
            if time.monotonic() > deadline:
                raise StoreUnavailable(f"the store {self.name} is too busy to empty its write-ahead log")

    async def close(self) -> None:
        def shut() -> None:
            self._writer.shutdown()
            self._scanner.shutdown()

        await asyncio.to_thread(shut)
        for connection in self._connections:
            connection.close()

    async def _check_unused(self, transaction: Transaction) -> None:
        """SQLite does not say who else has the file open."""

    def _check_files(self) -> None:
        """SQLite would go on using a deleted file, whose rows no other process sees and no restart finds."""
        self._next_check = time.monotonic() + CHECK_INTERVAL
        gone = [file for file, identity in self._identities.items() if _identity(file) != identity]
        was_lost, self.is_lost = self.is_lost, bool(gone)
        if not gone:
            return
        message = f"the store's file {gone[0]} was deleted or replaced. Move it back, or restart callgate"
        if not was_lost:
            logger.error("%s. Until then no call is released", message)
            with suppress(RuntimeError):  # The store is closing.
                self._writer.submit(self._rescue_wal)
        raise StoreLost(message)

    def _rescue_wal(self) -> None:
        """Checkpoints the WAL into the open file. Left behind, it would be lost or damage a new store."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        connection = vars(self._thread).get("connection")  # A new one would open the wrong file.
        with suppress(sqlite3.Error):
            while connection and not _empty_wal(connection) and time.monotonic() < deadline:
                time.sleep(BUSY_WAIT)

    def _connect(self, timeout: float) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout, isolation_level=None, check_same_thread=False)
        self._connections.append(connection)
        return connection

    async def _submit(self, threads: ThreadPoolExecutor, job: Callable[[sqlite3.Connection], T]) -> T:
        # The deadline counts time in the queue too, or each queued job would wait a full timeout in turn.
        deadline = time.monotonic() + TIMEOUT_SECONDS
        return await asyncio.get_running_loop().run_in_executor(threads, self._with_retries, job, deadline)

    def _with_retries(self, job: Callable[[sqlite3.Connection], T], deadline: float) -> T:
        while True:
            try:
                self._check_files()
                result = job(self._thread_connection())
                self._check_files()
                return result
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                    raise _kind_of(error)(f"the store {self.name} cannot be used: {error}") from error
                if time.monotonic() > deadline:
                    raise StoreUnavailable(f"the store {self.name} is locked by another process") from error
                time.sleep(0.001)

    def _thread_connection(self) -> sqlite3.Connection:
        state = vars(self._thread)
        if "connection" not in state:
            state["connection"] = self._connect(BUSY_WAIT)
        connection: sqlite3.Connection = state["connection"]
        if "prepared" not in state:  # A step of its own, because a locked store refuses the pragmas too.
            connection.executescript(PRAGMAS)
            # A read opens the write-ahead log and its index, which then stay until the connection closes.
            state["prepared"] = connection.execute("PRAGMA schema_version").fetchall()
            files = [f"{self.path.resolve()}{ending}" for ending in ("-wal", "-shm")]
            self._identities = {file: _identity(file) for file in files} | self._identities
        return connection
