"""Which team made each file, response and other thing that a provider stores under a shared key."""

import time
from collections.abc import Collection
from hashlib import blake2b
from typing import Self

from proxy.store import Schema, Store
from proxy.store.ledger import KEYS_PER_QUERY

MAX_CACHED = 200_000
FOREVER = 1e15
TRANSIENT_SECONDS = 90 * 86_400  # For responses and their items. Providers keep those for 30 days.

SCHEMA = Schema(
    "owners",
    (
        [
            """CREATE TABLE owners (
                hash BYTEA PRIMARY KEY, owner TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL
            )""",
            "CREATE INDEX owners_expires ON owners (expires)",
        ],
    ),
    expiring=("owners",),
)


def _hash(name: str) -> bytes:
    """Hashed, because a provider's id is key material for the ledger's encrypted entries."""
    return blake2b(name.encode(errors="surrogatepass"), digest_size=20, person=b"callgate owner").digest()


class Owners:
    """An id's first owner never changes, so owners can be cached."""

    def __init__(self, store: Store) -> None:
        self._db = store.db
        self._known: dict[str, str] = {}

    @classmethod
    async def open(cls, store: Store) -> Self:
        await store.db.migrate(SCHEMA)
        return cls(store)

    async def of(self, ids: Collection[str], *, afresh: bool = True) -> dict[str, str]:
        """Each id's owner, or "". Without `afresh`, an id cached as unowned is not looked up again."""
        if len(self._known) > MAX_CACHED:
            self._known = {}
        known = self._known
        missing = [name for name in ids if name not in known or (afresh and not known[name])]
        for start in range(0, len(missing), KEYS_PER_QUERY):
            some = {_hash(name): name for name in missing[start : start + KEYS_PER_QUERY]}
            rows = dict(await self._db.fetch("SELECT hash, owner FROM owners WHERE hash = ANY($1)", [*some]))
            known |= {name: rows.get(digest) or known.get(name, "") for digest, name in some.items()}
        return {name: known[name] for name in ids}

    async def claim(self, owner: str, lasting: Collection[str], transient: Collection[str] = ()) -> None:
        ends = dict.fromkeys(transient, time.time() + TRANSIENT_SECONDS) | dict.fromkeys(lasting, FOREVER)
        if rows := sorted((_hash(name), owner, ends[name]) for name in ends if not self._known.get(name)):
            await self._db.write(
                lambda transaction: transaction.insert("owners", rows, "ON CONFLICT DO NOTHING"),
                idempotent=True,
            )
