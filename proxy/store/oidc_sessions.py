"""The console sessions of people who signed in through OIDC. Only a digest of each session is stored."""

import json
import time
from hashlib import sha256

from policy.types import Json
from proxy.store import Record, Schema, Store
from proxy.store.logins import CLOCK_SKEW

SCHEMA = Schema(
    "oidc_sessions",
    (
        [
            """CREATE TABLE oidc_sessions (
                digest TEXT PRIMARY KEY, login TEXT NOT NULL, member_of TEXT NOT NULL,
                expires DOUBLE PRECISION NOT NULL
            )"""
        ],
    ),
    expiring=("oidc_sessions",),
)


class OidcSessions:
    def __init__(self, store: Store, client: str, seconds: float) -> None:
        """A session holds only for the `client` that began it: another provider's groups are other people."""
        self._db, self._log, self._client, self.seconds = store.db, store.log, client, seconds

    @classmethod
    async def open(cls, store: Store, client: str, seconds: float) -> "OidcSessions":
        await store.db.migrate(SCHEMA)
        return cls(store, client, seconds)

    def _digest(self, session: str) -> str:
        return sha256(ascii((self._client, session)).encode()).hexdigest()

    async def begin(self, session: str, name: str, groups: list[str], detail: Json) -> None:
        row = self._digest(session), name, json.dumps(groups), time.time() + self.seconds
        await self._log.commit_with(
            [Record(kind="admin", tool="logins.sign-in", login=name, detail=detail)],
            lambda transaction: transaction.insert("oidc_sessions", [row]),
        )

    async def find(self, session: str) -> tuple[str, list[str]] | None:
        """The person's name, and their groups when they signed in."""
        rows = await self._db.fetch(
            "SELECT login, member_of FROM oidc_sessions WHERE digest = $1 AND expires > $2 AND expires < $3",
            *(self._digest(session), time.time(), time.time() + self.seconds + CLOCK_SKEW),
        )
        return (rows[0][0], json.loads(rows[0][1])) if rows else None

    async def end(self, session: str) -> None:
        await self._db.execute("DELETE FROM oidc_sessions WHERE digest = $1", self._digest(session))
