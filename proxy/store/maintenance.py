"""Background jobs of a running proxy: probing the store, refreshing the ledger, and the log's upkeep."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from proxy.common.outage import Outage
from proxy.settings.log import LogSettings
from proxy.store import clock, expiry, retention, words
from proxy.store.database import Database, StoreLost, StoreUnavailable
from proxy.store.ledger import LedgerTable
from proxy.store.log import Log
from proxy.store.sqlite import Sqlite

REFRESH_INTERVAL = 1  # Seconds.
PROBE_INTERVAL = 1
SIGN_INTERVAL = 60
RECOVER_INTERVAL = 10  # Periodic, because a killed process may never be restarted.
PRUNE_INTERVAL = 3600
FIRST_PRUNE = 2  # After the start, so that short runs prune too.
EXPIRE_INTERVAL = 60
INDEX_INTERVAL = 5
QUIET_ENTRIES = 500  # A proxy indexes only while the log grows by fewer in one interval.

logger = logging.getLogger("callgate")


def own_key_file(db: Database) -> Path | None:
    """A SQLite store has a signing key beside it. Replicas must be given one that they share."""
    return db.path.with_name(f"{db.path.name}.key") if isinstance(db, Sqlite) else None


class Maintenance:
    def __init__(self, db: Database, ledger: LedgerTable, log: Log, settings: LogSettings) -> None:
        self._db, self._ledger, self._log, self._settings = db, ledger, log, settings
        self.outage = Outage(f"the store {db.name}")
        self._put_off: dict[str, str] = {}  # By job, why it last failed.
        self._key_file = Path(settings.signing_key) if settings.signing_key else own_key_file(db)
        self._tasks: list[asyncio.Task[None]] = []
        self._last_seq = 0
        self.serves_agents = True  # False in the console, where indexing holds up no call.

    async def start(self) -> None:
        if self._settings.signing_key:
            from proxy.store.signing import read_private_key

            read_private_key(Path(self._settings.signing_key))  # A bad key stops the start.
        if self._settings.retention_days:
            await retention.set_days(self._db, self._settings.retention_days)
        await self._db.migrate(clock.SCHEMA)
        await self._attempt(self._log.recover)
        self._tasks = [
            asyncio.create_task(self._repeat(self.probe, PROBE_INTERVAL, PROBE_INTERVAL)),
            asyncio.create_task(self._repeat(self._log.recover, RECOVER_INTERVAL, RECOVER_INTERVAL)),
            asyncio.create_task(self._repeat(self._ledger.refresh, REFRESH_INTERVAL, REFRESH_INTERVAL)),
            asyncio.create_task(self._repeat(self.sign, SIGN_INTERVAL, SIGN_INTERVAL)),
            asyncio.create_task(self._repeat(self.prune, FIRST_PRUNE, PRUNE_INTERVAL)),
            asyncio.create_task(self._repeat(self.expire, FIRST_PRUNE, EXPIRE_INTERVAL)),
            asyncio.create_task(self._repeat(self.index, FIRST_PRUNE, INDEX_INTERVAL)),
        ]

    async def stop(self, store_is_up: bool) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if tasks and store_is_up:
            await self._attempt(self._ledger.refresh)
            await self._attempt(self.sign)

    async def _attempt(self, job: Callable[[], Awaitable[None]]) -> None:
        try:
            await job()
            self._put_off.pop(job.__name__, None)
        except StoreLost:
            pass  # `Sqlite` has logged the error already.
        except StoreUnavailable as error:
            if self._tasks and not self.outage.is_on:
                await self.probe()
            if not self.outage.is_on and self._put_off.get(job.__name__) != str(error):
                self._put_off[job.__name__] = str(error)
                logger.warning("the store's upkeep is put off: %s", error)

    async def _repeat(self, job: Callable[[], Awaitable[None]], delay: float, interval: float) -> None:
        await asyncio.sleep(delay)
        while True:
            await self._attempt(job)
            await asyncio.sleep(interval)

    async def probe(self) -> None:
        try:
            await self._db.probe()
            cause = self._log.failure  # A full or read-only store still answers.
        except StoreLost:
            return
        except StoreUnavailable as error:
            cause = str(error)
        if cause:
            self.outage.failed(cause.removeprefix(f"the store {self._db.name} cannot be used: "))
        else:
            self.outage.worked()

    async def prune(self) -> None:
        now = await clock.believed_time(self._db)
        await self._db.delete_expired(now - clock.MAX_STEP)  # A smaller error of the clock goes unnoticed.
        await retention.prune(self._db, now)

    async def expire(self) -> None:
        await expiry.expire_unanswered(self._db, self._log)

    async def index(self) -> None:
        if not self.serves_agents:
            await words.catch_up(self._db)
            return
        [(seq,)] = await self._db.fetch("SELECT seq FROM log_head")
        growth, self._last_seq = seq - self._last_seq, seq
        if growth < QUIET_ENTRIES:
            await words.catch_up(self._db, batches=2)

    async def sign(self) -> None:
        """Signs the end of the chain, if it has grown."""
        if self._key_file is None:
            return
        unsigned = await self._db.fetch(
            "SELECT seq, hash FROM log_head WHERE seq > (SELECT coalesce(max(seq), 0) FROM log_checkpoints)"
        )
        if not unsigned:
            return
        from proxy.store import signing  # The library takes long to import, and a start does not need it.

        if not (self._settings.signing_key or self._key_file.exists()):
            signing.create_key(self._key_file)
        [(seq, hash_)] = unsigned
        checkpoint = signing.Checkpoint.sign(
            signing.read_private_key(self._key_file), seq, hash_, int(time.time())
        )
        await self._db.write(
            lambda transaction: transaction.insert("log_checkpoints", [checkpoint], "ON CONFLICT DO NOTHING"),
            idempotent=True,
        )
        if self._log.lines:
            fields = checkpoint._asdict().items()
            line = {name: value.hex() if isinstance(value, bytes) else value for name, value in fields}
            self._log.lines.write({"kind": "checkpoint", **line})
