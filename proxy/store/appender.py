"""Moves entries into the chain in batches, so that neither a slow database nor one bad row stops the log."""

import logging
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from proxy.store import chain
from proxy.store.chain import Entry
from proxy.store.database import Database, RowRefused, StoreUnavailable
from proxy.store.records import Record

BATCH = 512  # Entries per transaction, at most.

logger = logging.getLogger("callgate")


class Appender:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._batch_size = BATCH  # Halved by each failure, and doubled by each success.

    async def drain(self, queue: list[Entry]) -> None:
        """Removes entries from `queue` as they are stored. Later arrivals stay, so that each call ends."""
        left = len(queue)
        while batch := queue[: min(left, self._batch_size)]:
            try:
                await self._append(batch)
            except StoreUnavailable as error:
                self._batch_size = max(1, len(batch) // 2)
                if not isinstance(error, RowRefused):
                    raise
                if len(batch) > 1:
                    continue
                await self._append_in_place_of(batch[0], error)
            del queue[: len(batch)]
            left -= len(batch)
            self._batch_size = min(BATCH, 2 * self._batch_size)

    async def _append(self, entries: list[Entry]) -> None:
        await self._db.write(partial(chain.append, entries=entries), idempotent=True)

    async def _append_in_place_of(self, entry: Entry, error: RowRefused) -> None:
        """Stores `entry` without its body, or else a gap record. If both fail, `entry` stays queued."""
        decision = entry.labels[0]
        with suppress(RowRefused):
            await self._append([replace(entry, body=chain.CUT_BODY)])
            logger.error("decision %s is logged without its arguments: %s", decision, error)
            return
        await self._append([chain.to_entry(gap(1))])
        logger.error("decision %s is missing from the log: %s", decision, error)


def gap(dropped: int) -> Record:
    return Record(kind="admin", tool="log.gap", detail={"dropped": dropped})
