"""Sends a workload's decisions to its console.

The local log is the queue. A cursor moves only when the console has stored a batch, so each decision is sent
at least once, and the console keeps each id once.
"""

import asyncio
import json
import logging
from contextlib import suppress

from msgspec.structs import replace

from proxy.common.jsontext import to_json
from proxy.fleet.client import FetchError, FleetClient
from proxy.fleet.messages import MAX_REPORT_RECORDS, REPORTED_KINDS, REPORTS_PATH
from proxy.settings.log import LogSettings
from proxy.store import Filter, Record, Store, StoreUnavailable
from proxy.store.fleet import Cursor

PAUSE = 0.5  # Seconds between batches.
SEND_SECONDS = 60
LAST_SECONDS = 2  # For the last reports, when the proxy stops.
BATCH_BYTES = 1 << 19  # Unless one record is larger. nginx lets twice this through by default.

logger = logging.getLogger("callgate")


class Reporter:
    def __init__(self, store: Store, client: FleetClient, agent: str, settings: LogSettings) -> None:
        self._store, self._client = store, client
        self._wanted = Filter(agent=agent, kind=REPORTED_KINDS)
        self._has_own_rules = any("fleet" in rule.to for rule in settings.arguments)
        self._cursor = Cursor(store.db, agent)
        self._scanned_to = 0
        self._fault = ""
        self._due = asyncio.Event()

    def send_soon(self) -> None:
        self._due.set()

    async def run(self) -> None:
        while True:
            self._due.clear()
            try:
                await self._send_all()
                self._fault = ""
            except (FetchError, StoreUnavailable) as error:
                if not self._fault:
                    logger.warning("reports wait on disk: %s", error)
                self._fault = str(error)
            with suppress(TimeoutError):
                async with asyncio.timeout(PAUSE):
                    await self._due.wait()

    async def finish(self) -> None:
        """Sends the last reports. Any that miss the deadline are sent after the next start."""
        with suppress(FetchError, StoreUnavailable, TimeoutError):
            async with asyncio.timeout(LAST_SECONDS):
                await self._store.log.flush()
                await self._send_all()

    async def _send_all(self) -> None:
        if (end := await self._store.search.last_seq()) == self._scanned_to:
            return
        start = max(self._scanned_to, await self._cursor.read())  # Other workers move the cursor too.
        async for records in self._store.search.stream(self._wanted, start):
            if self._has_own_rules:
                records = [self._store.log.redacted(record, "fleet") for record in records]
            for first in range(0, len(records), MAX_REPORT_RECORDS):
                await self._send(records[first : first + MAX_REPORT_RECORDS])
        self._scanned_to = end

    async def _send(self, records: list[Record]) -> None:
        body, half = to_json(records), len(records) // 2
        if (half and len(body) > BATCH_BYTES) or not await self._fits(body):
            if half:
                await self._send(records[:half])
                await self._send(records[half:])
                return
            # Send the record without its arguments, or one huge call would block all later reports.
            await self._post(to_json([replace(records[0], arguments=None, cut=True)]))
        await self._cursor.advance(records[-1].seq)

    async def _fits(self, body: bytes) -> bool:
        """Sends a report. False if something on the way finds it too large."""
        try:
            await self._post(body)
        except FetchError as error:
            if error.status != 413:
                raise
            return False
        return True

    async def _post(self, body: bytes) -> None:
        answer = await self._client.post(REPORTS_PATH, body, SEND_SECONDS)
        try:  # A captive portal says 200 too.
            refused = int(json.loads(answer or b"")["refused"])
        except (ValueError, LookupError, TypeError, RecursionError):
            raise FetchError(f"{self._client.name} did not confirm the report") from None
        if refused:
            logger.warning("the console could not read %d decisions, which stay in the log here", refused)
