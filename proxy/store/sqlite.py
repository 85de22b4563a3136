"""The store in one SQLite file, shared by any number of processes."""

import asyncio
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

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

# SQLite's own wait backs off to 100 ms, and loses every race to a busier writer. So wait briefly, and often.
BUSY_WAIT = 0.02
PRAGMAS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_size_limit = 16777216;
"""
_QUOTED = re.compile(r"""('[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/)""", re.DOTALL)  # Literals, names and comments.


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
        length = max(1, -(-len(items) // step) * step)
        values = [*values[:-1], *items, *(items[-1:] or [None]) * (length - len(items))]
    return connection.execute(_translate(sql, length), values).fetchall()


class _Transaction(Transaction):
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    async def run(self, sql: str, values: Sequence[Any]) -> list[Row]:
        return _run(self._connection, sql, values)

    async def lock(self, name: str) -> None:
        """SQLite admits one writer at a time anyway."""


class Sqlite(Database):
    ROW_ID = "rowid"

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path
        self._writer = ThreadPoolExecutor(1, "store-write")
        self._scanner = ThreadPoolExecutor(2, "store-scan")
        self._thread = threading.local()
        self._connections: list[sqlite3.Connection] = []
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():  # Closing a file that SQLite has open would drop this process's locks.
                path.touch(0o600)  # The write-ahead log inherits the mode.
            elif path.is_file() and not path.stat().st_size:
                path.chmod(0o600)
            self._inline = self._connect(timeout=0)
        except (OSError, sqlite3.Error) as error:
            raise StoreUnavailable(f"the store {path} cannot be opened: {error}") from error

    async def fetch(self, sql: str, *values: Any) -> list[Row]:
        try:
            return _run(self._inline, sql, parameters(values))
        except sqlite3.Error:  # Waiting, and naming the cause, happen off the event loop.
            return await self.scan(sql, *values)

    async def scan(self, sql: str, *values: Any) -> list[Row]:
        return await self._submit(self._scanner, lambda connection: _run(connection, sql, parameters(values)))

    async def write(self, work: Work[T], *, idempotent: bool = False) -> T:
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

    async def purge(self) -> None:
        def empty_wal(connection: sqlite3.Connection) -> bool:
            return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

        deadline = time.monotonic() + PATIENCE
        while not await self._submit(self._writer, empty_wal):
            if time.monotonic() > deadline:
                raise StoreUnavailable(f"the store {self.name} is too busy to empty its write-ahead log")

    async def close(self) -> None:
        def shut() -> None:
            self._writer.shutdown()
            self._scanner.shutdown()

        await asyncio.to_thread(shut)
        for connection in self._connections:
            connection.close()

    def _connect(self, timeout: float) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout, isolation_level=None, check_same_thread=False)
        self._connections.append(connection)
        return connection

    async def _submit(self, threads: ThreadPoolExecutor, job: Callable[[sqlite3.Connection], T]) -> T:
        deadline = time.monotonic() + PATIENCE  # Counted from now, or queued jobs would each wait in turn.
        return await asyncio.get_running_loop().run_in_executor(threads, self._persist, job, deadline)

    def _persist(self, job: Callable[[sqlite3.Connection], T], deadline: float) -> T:
        while True:
            try:
                return job(self._thread_connection())
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                    kind = MissingTable if "no such table" in str(error) else StoreUnavailable
                    raise kind(f"the store {self.name} cannot be used: {error}") from error
                if time.monotonic() > deadline:
                    raise StoreUnavailable(f"the store {self.name} is locked by another process") from error
                time.sleep(0.001)

    def _thread_connection(self) -> sqlite3.Connection:
        state = vars(self._thread)
        if "connection" not in state:
            state["connection"] = self._connect(BUSY_WAIT)
        connection: sqlite3.Connection = state["connection"]
        if "prepared" not in state:  # A step of its own, because a locked store refuses the pragmas too.
            state["prepared"] = connection.executescript(PRAGMAS)
        return connection
