"""The policy's revision history. When the store holds the policy, the newest revision is in force."""

import time
from hashlib import sha256

from msgspec import Struct

from proxy.store.database import Database, Schema, Transaction

KEPT = 1000  # Revisions per source. The audit chain keeps the digests of older ones.

SCHEMA = Schema(
    "revisions",
    (
        [
            """CREATE TABLE policy_revisions (
                source TEXT NOT NULL, number BIGINT NOT NULL, time DOUBLE PRECISION NOT NULL,
                login TEXT NOT NULL, note TEXT NOT NULL, digest TEXT NOT NULL, text TEXT NOT NULL,
                PRIMARY KEY (source, number)
            )""",
        ],
    ),
)
KEPT_SCHEMA = Schema(
    "kept_policies", (["CREATE TABLE kept_policies (path TEXT PRIMARY KEY, text TEXT NOT NULL)"],)
)

_LIST = """SELECT number, time, login, note, digest FROM policy_revisions
    WHERE source = $1 AND number < $2 ORDER BY number DESC LIMIT $3"""
_NO_BOUND = 2**62


class Revision(Struct, frozen=True):
    number: int
    time: float
    login: str  # Empty for a text that did not come through the console.
    note: str
    digest: str


def digest_of(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:32]


class Revisions:
    """The history of one source. Sources are kept apart, so that a file's text never governs a store."""

    def __init__(self, db: Database, source: str) -> None:
        self._db, self._source = db, source

    async def page(self, before: int | None = None, limit: int = 50) -> list[Revision]:
        bound = _NO_BOUND if before is None else _clamped(before)
        return [Revision(*row) for row in await self._db.fetch(_LIST, self._source, bound, limit)]

    async def text(self, number: int) -> str | None:
        select = "SELECT text FROM policy_revisions WHERE source = $1 AND number = $2"
        rows = await self._db.scan(select, self._source, _clamped(number))
        return rows[0][0] if rows else None

    async def lock(self, transaction: Transaction) -> Revision | None:
        """Keeps other writers out until the transaction ends, and returns the newest revision."""
        await transaction.lock("policy")
        rows = await transaction.fetch(_LIST, self._source, _NO_BOUND, 1)
        return Revision(*rows[0]) if rows else None

    async def append(self, transaction: Transaction, text: str, login: str, note: str) -> Revision:
        """Adds a revision, unless the newest has this text."""
        newest, digest = await self.lock(transaction), digest_of(text)
        if newest and newest.digest == digest:
            return newest
        revision = Revision(newest.number + 1 if newest else 1, time.time(), login, note, digest)
        await transaction.fetch(
            "INSERT INTO policy_revisions VALUES ($1, $2, $3, $4, $5, $6, $7)",
            *(self._source, revision.number, revision.time, login, note, digest, text),
        )
        await transaction.fetch(
            "DELETE FROM policy_revisions WHERE source = $1 AND number <= $2",
            *(self._source, revision.number - KEPT),
        )
        return revision


def _clamped(number: int) -> int:
    return min(max(number, 0), _NO_BOUND)


async def kept_texts(db: Database) -> dict[str, str]:
    """By path, the last good text of each policy file that was lost or broke while it was being served."""
    return dict(await db.fetch("SELECT path, text FROM kept_policies"))


async def keep_text(db: Database, path: str, text: str | None) -> None:
    """Stores a broken file's last good text. None deletes that text, once the file is fixed."""
    if text is None:
        await db.execute("DELETE FROM kept_policies WHERE path = $1", path)
    else:
        upsert = "ON CONFLICT (path) DO UPDATE SET text = excluded.text"
        await db.execute(f"INSERT INTO kept_policies VALUES ($1, $2) {upsert}", path, text)
