"""Which team made each file, response and other thing that a provider stores under a shared key."""

import time
from collections.abc import Collection
from typing import Self

from proxy.store import Schema, Store
from proxy.store.database import storable

IDS_PER_QUERY = 8192
MAX_CACHED = 200_000
FOREVER = 1e15
TRANSIENT_SECONDS = 90 * 86_400  # For responses and their items. Providers keep those for 30 days.

SCHEMA = Schema(
    "owners",
    (
        """
        CREATE TABLE owners (id TEXT PRIMARY KEY, owner TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL);
        CREATE INDEX owners_expires ON owners (expires)
        """,
    ),
    expiring=("owners",),
)


class Owners:
    """The first claim stands, so what has been read once can be kept."""

    def __init__(self, store: Store) -> None:
        self._db = store.db
        self._known: dict[str, str] = {}

    @classmethod
    async def open(cls, store: Store) -> Self:
        await store.db.migrate(SCHEMA)
        return cls(store)

    async def of(self, ids: Collection[str]) -> dict[str, str]:
        """The owners of those that have one."""
        if len(self._known) > MAX_CACHED:
            self._known.clear()
        found = {name: self._known[name] for name in ids if name in self._known}
        missing = [storable(name) for name in ids if name not in found]
        for start in range(0, len(missing), IDS_PER_QUERY):
            some = missing[start : start + IDS_PER_QUERY]
            rows = dict(await self._db.fetch("SELECT id, owner FROM owners WHERE id = ANY($1)", some))
            found |= rows
            self._known |= rows
        return found

    async def claim(self, owner: str, lasting: Collection[str], transient: Collection[str] = ()) -> None:
        ends = dict.fromkeys(transient, time.time() + TRANSIENT_SECONDS) | dict.fromkeys(lasting, FOREVER)
        rows = [(storable(name), owner, ends[name]) for name in sorted(ends) if name not in self._known]
        if rows:
            await self._db.write(
                lambda transaction: transaction.insert("owners", rows, "ON CONFLICT DO NOTHING"),
                idempotent=True,
            )
