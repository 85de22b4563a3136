"""Sends a workload's decisions to its console.

The local log is the queue. A cursor moves only when the console has stored a batch, so each decision is sent
at least once, and the console keeps each id once.
"""

import asyncio
import json
import logging
from collections.abc import Iterator
from contextlib import suppress

from proxy.fleet.link import Link, LinkDown
from proxy.fleet.messages import MAX_REPORT_BYTES, MAX_REPORT_RECORDS, REPORTED_KINDS, REPORTS_PATH
from proxy.store import Filter, LogSettings, Record, Store, StoreUnavailable
from proxy.store.fleet import Cursor
from proxy.store.records import to_json

PAUSE = 0.5  # Seconds between batches.
SEND_SECONDS = 60
LAST_SECONDS = 2  # For the last reports, when the proxy stops.
BATCH_BYTES = MAX_REPORT_BYTES // 16  # nginx lets 1 MiB through by default.

logger = logging.getLogger("callgate")


class Reporter:
    def __init__(self, store: Store, link: Link, agent: str, settings: LogSettings) -> None:
        self._store, self._link = store, link
        self._wanted = Filter(agent=agent, kind=REPORTED_KINDS)
        self._has_own_rules = any("fleet" in rule.to for rule in settings.arguments)
        self._cursor = Cursor(store.db, agent)
        self._looked_to = 0
        self._fault = ""
        self._due = asyncio.Event()

    def hurry(self) -> None:
        self._due.set()

    async def run(self) -> None:
        while True:
            self._due.clear()
            try:
                await self._send_all()
                self._fault = ""
            except (LinkDown, StoreUnavailable) as error:
                if not self._fault:
                    logger.warning("reports wait on disk: %s", error)
                self._fault = str(error)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), PAUSE)

    async def finish(self) -> None:
        """What does not go out in time goes at the next start."""
        with suppress(LinkDown, StoreUnavailable, TimeoutError):
            async with asyncio.timeout(LAST_SECONDS):
                await self._store.log.flush()
                await self._send_all()

    async def _send_all(self) -> None:
        if (end := await self._store.search.last_seq()) == self._looked_to:
            return
        start = max(self._looked_to, await self._cursor.read())  # Other workers move the cursor too.
        async for records in self._store.search.stream(self._wanted, start):
            for body, seq in self._batches(records):
                await self._send(body)
                await self._cursor.advance(seq)
        self._looked_to = end

    def _batches(self, records: list[Record]) -> Iterator[tuple[bytes, int]]:
        """Each with the place of its last record."""
        lines: list[bytes] = []
        size = 0
        for record in records:
            lines.append(
                to_json(self._store.log.redacted(record, "fleet") if self._has_own_rules else record)
            )
            size += len(lines[-1])
            if size > BATCH_BYTES or len(lines) == MAX_REPORT_RECORDS or record is records[-1]:
                yield b"[" + b",".join(lines) + b"]", record.seq
                lines, size = [], 0

    async def _send(self, body: bytes) -> None:
        answer = await self._link.post(REPORTS_PATH, body, SEND_SECONDS)
        try:  # A captive portal says 200 too.
            refused = int(json.loads(answer or b"")["refused"])
        except (ValueError, LookupError, TypeError, RecursionError):
            raise LinkDown(f"{self._link.name} did not confirm the report") from None
        if refused:
            logger.warning("the console could not read %d decisions, which stay in the log here", refused)
