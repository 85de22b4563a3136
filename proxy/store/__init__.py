"""One SQL store for all that callgate remembers: SQLite by default, PostgreSQL for replicas.

`Store` opens a `Database` and holds the areas that every proxy uses. A `Record` is one entry of the log.
Start at `Store` below, then `database`, the layer that `sqlite` and `postgres` share. A record goes through
`log` (the queue), `redaction`, `journal` (crash safety) and `chain` (the hashed rows); `search` reads it,
`stats` counts it, and `outcomes` says what became of its call.

An area is a module with its own `Schema` and queries. To add one, call `await store.db.migrate(SCHEMA)`
before its first query.
"""

import re
from contextlib import suppress
from pathlib import Path

from proxy.settings.log import LogSettings
from proxy.settings.paths import state_dir
from proxy.store import approvals, budgets, chain, counters, ledger, rollups, upgrade, words
from proxy.store.admin_feed import AdminFeed
from proxy.store.approval_codes import ApprovalCodes
from proxy.store.approvals import CannotAnswer, fingerprint
from proxy.store.database import Database, Schema, StoreLost, StoreUnavailable, Transaction
from proxy.store.filters import Filter
from proxy.store.journal import Journal
from proxy.store.log import Log
from proxy.store.maintenance import Maintenance
from proxy.store.outcomes import Outcome, outcome_entry
from proxy.store.records import Record, new_id
from proxy.store.search import Search
from proxy.store.sqlite import Sqlite
from proxy.store.stats import Stats

__all__ = [
    "CannotAnswer",
    "Database",
    "Filter",
    "Outcome",
    "Record",
    "Schema",
    "Store",
    "StoreLost",
    "StoreUnavailable",
    "Transaction",
    "fingerprint",
    "new_id",
    "outcome_entry",
]

SCHEMAS = (
    ledger.SCHEMA,
    chain.SCHEMA,
    rollups.SCHEMA,
    approvals.SCHEMA,
    counters.SCHEMA,
    budgets.SCHEMA,
    upgrade.SCHEMA,
)
DEFAULTS = LogSettings()


class Store:
    def __init__(self, db: Database, settings: LogSettings, journal: Journal | None = None) -> None:
        self.db = db
        self.ledger = ledger.LedgerTable(db)
        self.log = Log(db, settings, journal)
        self.search = Search(db)
        self.stats = Stats(db)
        self.approvals = approvals.Approvals(db, self.log, self.search)
        self.approval_codes = ApprovalCodes(db)
        self.counters = counters.Counters(db)
        self.budgets = budgets.BudgetCounters(db)
        self.maintenance = Maintenance(db, self.ledger, self.log, settings)
        self._feed = AdminFeed(db, self.log)

    @classmethod
    async def open(cls, url: str | None = None, settings: LogSettings = DEFAULTS) -> "Store":
        """Opens the store for a proxy, and starts maintenance. No `url` means the default SQLite file."""
        db = await _connect(url, create=True)
        store = cls(db, settings, Journal(db.journal_folder))
        try:
            await store.maintenance.start()
            await store._feed.start()
        except BaseException:
            await store.close()
            raise
        return store

    @classmethod
    async def connect(cls, url: str | None = None, *, create: bool = False) -> "Store":
        """Opens the store without maintenance, for a command that does not know the proxy's settings."""
        store = cls(await _connect(url, create), DEFAULTS)
        with suppress(StoreUnavailable):  # An auditor may have the right to read only.
            await store.log.recover()
        return store

    @property
    def has_problem(self) -> bool:
        return self.db.is_lost or self.maintenance.outage.is_on or bool(self.log.failure)

    async def ping(self) -> None:
        """Raises StoreUnavailable if the store cannot be read, or the log's last write failed."""
        await self.db.check()
        await self.search.last_seq()
        if self.log.failure:
            raise StoreUnavailable(self.log.failure)

    async def close(self) -> None:
        """Stores what is queued. Call it when nothing else uses the store any more."""
        await self.budgets.close()
        await self.log.flush()
        await self.maintenance.stop(store_is_up=not self.log.failure)
        await self._feed.stop(store_is_up=not self.log.failure)
        await self.log.close()
        await self.db.close()


async def _connect(url: str | None, create: bool) -> Database:
    db = _database(url, create)
    try:
        await db.check()
        await db.migrate(*SCHEMAS, words.schema(db))
    except BaseException:
        await db.close()
        raise
    return db


def _database(url: str | None, create: bool) -> Database:
    if not url:
        return Sqlite(state_dir() / "callgate.db")
    match re.split(r"://", url.strip(), maxsplit=1):
        case [scheme, rest] if scheme.lower() in ("postgres", "postgresql"):
            try:
                from proxy.store.postgres import Postgres
            except ModuleNotFoundError:
                raise StoreUnavailable("PostgreSQL needs an extra: install 'callgate[postgres]'") from None
            return Postgres(f"postgresql://{rest}")
        # A connection string in another form must become neither a file's name nor part of a message.
        case [file] | ["sqlite", file] if not re.search(r"password=|:[^/\\]*@|^:memory:$", file):
            path = Path(file).expanduser().absolute()
            if not (create or path.exists()):
                raise StoreUnavailable(f"there is no store at {path}")
            return Sqlite(path)
    raise StoreUnavailable(
        "the store must be a file's path, sqlite://PATH or postgresql://USER@HOST/DATABASE"
    )
