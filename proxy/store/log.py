"""Writes the decision log: allowed calls in batches, behind a journal, and stopped ones at once."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress

from proxy.settings.log import Destination, LogSettings
from proxy.store import chain
from proxy.store.appender import Appender, gap
from proxy.store.database import Database, StoreUnavailable, T, Transaction, Work
from proxy.store.journal import Journal, abandoned
from proxy.store.records import Record
from proxy.store.redaction import redact
from proxy.store.stdout import JsonLines

FLUSH_INTERVAL = 0.4  # Seconds.
MAX_QUEUED_BYTES = 32 * 1024 * 1024  # About 40,000 calls wait out an outage. Stopped ones get as much again.
ENTRY_BYTES = 600  # The memory of an entry, besides its body.

logger = logging.getLogger("callgate")


class Log:
    def __init__(self, db: Database, settings: LogSettings, journal: Journal | None) -> None:
        self._db, self._journal = db, journal
        self._appender = Appender(db)
        self._rules = settings.arguments
        self.lines = JsonLines() if settings.stdout else None
        self.failure = ""  # Why the last write failed, until one succeeds.
        self.dropped = 0  # Records lost to a full queue since the start.
        self._dropped_noted = 0
        self._queue: list[chain.Entry] = []
        self._queued_bytes = 0
        self._waiters: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._due = asyncio.Event()
        self._writer = asyncio.create_task(self._write_forever())

    def add(self, record: Record) -> None:
        """Queues a record, which is stored within a second. An id that is already stored is ignored."""
        self._enqueue(record, MAX_QUEUED_BYTES)
        if self._timer is None:
            self._schedule()

    async def keep(self, record: Record) -> None:
        """For a call that is about to be released. Its record survives `kill -9` once this returns.

        Waits for the database only if the record could not be written to the journal.
        """
        while self._db.is_lost or self._queued_bytes > MAX_QUEUED_BYTES:
            await self._db.check()
            await self.commit([])
        self.add(record)
        if not (self._journal and self._journal.is_complete):
            await self.commit([])

    async def commit(self, records: Iterable[Record]) -> None:
        """Stores records, and all that were added before. They survive `kill -9` once this returns.

        If it raises or is cancelled, they stay queued until the store is back.
        """
        if self._writer.cancelling():
            raise StoreUnavailable(f"the store {self._db.name} is closed")
        queued = [self._enqueue(record, 2 * MAX_QUEUED_BYTES) for record in records]
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._due.set()
        await waiter
        if not all(queued):
            raise StoreUnavailable(f"the store {self._db.name} is too far behind to take more records")

    async def commit_with(self, records: Sequence[Record], work: Work[T]) -> T:
        """Makes a change and logs it in one transaction, so that neither exists without the other."""
        entries = [chain.to_entry(self.redacted(record, "store")) for record in records]

        async def both(transaction: Transaction) -> T:
            result = await work(transaction)
            await chain.append(transaction, entries)
            return result

        result = await self._db.write(both)
        for record in records:
            self._print(record)
        return result

    def redacted(self, record: Record, destination: Destination) -> Record:
        """The copy of a record that may go to a destination."""
        return redact(record, self._rules, destination)

    async def flush(self) -> None:
        """Stores what is queued, if the store is up."""
        with suppress(StoreUnavailable):
            await self.commit([])

    async def recover(self) -> None:
        """Stores what processes that have died left in their journals."""
        with closing(abandoned(self._db.journal_folder)) as journals:
            for entries in journals:
                await self._appender.drain(entries)

    async def close(self) -> None:
        self._writer.cancel()
        if self._timer:
            self._timer.cancel()
        if self._queue:
            is_kept = self._journal and self._journal.is_whole()
            fate = f"wait in {self._db.journal_folder} for the next start" if is_kept else "are lost"
            logger.error("%d log records %s: %s", len(self._queue), fate, self.failure)
        if self._journal:
            self._journal.close(keep=bool(self._queue))
        if self.lines:
            await asyncio.to_thread(self.lines.close)

    def _print(self, record: Record) -> None:
        if self.lines and record.kind != "admin":  # `AdminFeed` prints those.
            self.lines.write(self.redacted(record, "stdout"))

    def _enqueue(self, record: Record, limit: int) -> bool:
        self._print(record)
        if self._queued_bytes > limit:
            self.dropped += 1
            return False
        entry = chain.to_entry(redact(record, self._rules, "store"))
        self._queue.append(entry)
        self._queued_bytes += ENTRY_BYTES + len(entry.body)
        if self._journal:
            self._journal.append(entry)
        return True

    def _schedule(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(FLUSH_INTERVAL, self._due.set)

    async def _write_forever(self) -> None:
        while await self._due.wait():
            self._due.clear()
            if self._timer:
                self._timer.cancel()
            waiters, self._waiters, self._timer = self._waiters, [], None
            try:
                await self._write_queue()
                self.failure = ""
            except Exception as error:  # noqa: BLE001 - whatever happens, waiters must hear of it
                self.failure = str(error) or repr(error)
            for waiter in waiters:
                if waiter.done():
                    continue
                if self.failure:
                    waiter.set_exception(StoreUnavailable(self.failure))
                else:
                    waiter.set_result(None)
            if self._queue and self._timer is None:
                self._schedule()

    async def _write_queue(self) -> None:
        oldest = self._queue[0] if self._queue else None
        try:
            await self._appender.drain(self._queue)
        finally:
            has_shrunk = oldest is not None and not (self._queue and self._queue[0] is oldest)
            if has_shrunk:
                self._queued_bytes = sum([ENTRY_BYTES + len(entry.body) for entry in self._queue])
            is_closing = self._writer.cancelling()
            if self._journal and not is_closing and (has_shrunk or not self._journal.is_whole()):
                self._journal.reset(self._queue)
        if lost := self.dropped - self._dropped_noted:
            self._dropped_noted = self.dropped
            logger.error("%d log records were dropped while the store was out of reach", lost)
            self.add(gap(lost))
