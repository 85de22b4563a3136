"""Prints the log's `admin` entries on standard output, once, whichever process stored them.

A command has no collector, so the entries are read back from the store. Processes with `log.stdout` share a
cursor. One leases it, prints, and only then moves it on: a crash repeats a line, and never loses one.
"""

import asyncio
import time
from contextlib import suppress

from proxy.store.chain import COLUMNS, to_record
from proxy.store.database import TIMEOUT_SECONDS, Database, Row, Schema, StoreUnavailable
from proxy.store.log import Log
from proxy.store.records import Record

POLL_SECONDS = 0.5
LEASE_SECONDS = 30
BATCH = 200

SCHEMA = Schema(
    "feed",
    (
        [
            "CREATE TABLE feed_cursor (seq BIGINT NOT NULL, leased DOUBLE PRECISION NOT NULL)",
            "INSERT INTO feed_cursor VALUES (0, 0)",
        ],
    ),
)

# The first condition lets SQLite use the partial index on `kind`.
_UNPRINTED = "FROM log WHERE kind <> 'call' AND kind = 'admin' AND seq > (SELECT seq FROM feed_cursor)"
# A lease from the future was taken under a wrong clock.
_LEASE = f"UPDATE feed_cursor SET leased = $1 WHERE abs(leased - $1) > {LEASE_SECONDS} RETURNING seq"


class AdminFeed:
    def __init__(self, db: Database, log: Log) -> None:
        self._db, self._log = db, log
        self._closing = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        if self._log.lines:
            await self._db.migrate(SCHEMA)
            self._task = asyncio.create_task(self._run())

    async def stop(self, store_is_up: bool) -> None:
        """Prints what is left. Cancelling at once could leave the lease taken, and a line to be repeated."""
        self._closing.set()
        if self._task:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._task, TIMEOUT_SECONDS if store_is_up else 0)

    async def _run(self) -> None:
        is_last = False
        while not is_last:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), POLL_SECONDS)
            is_last = self._closing.is_set()
            with suppress(StoreUnavailable):
                while await self._print_batch():
                    pass

    async def _print_batch(self) -> bool:
        db, lines = self._db, self._log.lines
        # A process whose collector has stopped reading leaves the entries to the others.
        if not lines or not await db.fetch(f"SELECT seq {_UNPRINTED} ORDER BY seq LIMIT 1"):
            return False
        if not (await lines.drained() and await db.execute(_LEASE, time.time())):
            return False
        rows = await db.scan(f"SELECT {COLUMNS} {_UNPRINTED} ORDER BY seq LIMIT {BATCH}")
        are_queued = [lines.write(self._log.redacted(_readable(row), "stdout")) for row in rows]
        if not (all(are_queued) and await lines.drained()):
            return False
        last = rows[-1][0] if rows else 0
        await db.execute(
            "UPDATE feed_cursor SET leased = 0, seq = CASE WHEN seq < $1 THEN $1 ELSE seq END", last
        )
        return len(rows) == BATCH


def _readable(row: Row) -> Record:
    """A damaged entry must not hold up those after it."""
    try:
        return to_record(row)
    except StoreUnavailable as error:
        return Record(kind="admin", tool="log.damaged", seq=row[0], reason=str(error))
