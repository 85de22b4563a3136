"""The key-value table behind `proxy.ledger`. Keys and values are opaque here."""

import time
from collections.abc import Mapping, Sequence

from proxy.store.clock import DAY
from proxy.store.database import Database, Schema

LIFETIME = 30 * DAY  # After the last use.
KEYS_PER_QUERY = 8192  # SQLite takes at most 32,766 parameters.

SCHEMA = Schema(
    "ledger",
    (
        [
            """CREATE TABLE ledger (
                key BYTEA PRIMARY KEY, expires DOUBLE PRECISION NOT NULL, value BYTEA NOT NULL
            )""",
            "CREATE INDEX ledger_expires ON ledger (expires)",
        ],
    ),
    expiring=("ledger",),
)


def _expiry() -> float:
    return time.time() + LIFETIME + DAY  # The spare day limits refreshes to one write a day.


class LedgerTable:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._used: set[bytes] = set()

    async def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The entries that exist, expired ones included: the clock may be wrong, so only pruning deletes."""
        found = {}
        for start in range(0, len(keys), KEYS_PER_QUERY):
            some = list(map(bytearray, keys[start : start + KEYS_PER_QUERY]))  # sqlite3 is slow on `bytes`.
            rows = await self._db.fetch("SELECT key, expires, value FROM ledger WHERE key = ANY($1)", some)
            for key, expires, value in rows:
                found[key] = value
                if expires < time.time() + LIFETIME:
                    self._used.add(key)
        return found

    async def put(self, entries: Mapping[bytes, bytes]) -> None:
        """Adds or replaces entries, all or none. They survive `kill -9` once this returns."""
        if not entries:
            return
        rows = [(key, _expiry(), entries[key]) for key in sorted(entries)]  # Sorted, to avoid deadlock.
        upsert = "ON CONFLICT (key) DO UPDATE SET expires = excluded.expires, value = excluded.value"
        await self._db.write(
            lambda transaction: transaction.insert("ledger (key, expires, value)", rows, upsert),
            idempotent=True,
        )

    async def refresh(self) -> None:
        """Extends the life of the entries that were read."""
        while keys := list(self._used)[:KEYS_PER_QUERY]:
            await self._db.execute("UPDATE ledger SET expires = $1 WHERE key = ANY($2)", _expiry(), keys)
            self._used.difference_update(keys)
