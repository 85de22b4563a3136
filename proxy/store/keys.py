"""Agent keys, stored as hashes, and suspensions. Each change is logged in the same transaction."""

import re
import secrets
import time
from collections.abc import Collection, Sequence
from hashlib import sha256
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import astuple

from policy.schema.yamlfile import closest
from policy.types import Json
from proxy.store import Record, Schema, Store, Transaction
from proxy.store.database import parameters

PREFIX = "cg_"
MAX_REASON = 1000  # Characters.
# No ":" or "/": agents named by OIDC tokens have those, and a key must not impersonate them.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,127}")

Scope = Literal["agent", "team", "subject"]

SCHEMA = Schema(
    "keys",
    (
        [
            """CREATE TABLE keys (
                hash BYTEA PRIMARY KEY, id TEXT NOT NULL UNIQUE, agent TEXT NOT NULL, team TEXT NOT NULL,
                created DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION, revoked DOUBLE PRECISION,
                names_subjects BIGINT NOT NULL, may_observe BIGINT NOT NULL
            )""",
            "CREATE INDEX keys_agent ON keys (agent)",
            """CREATE TABLE suspensions (
                scope TEXT NOT NULL, name TEXT NOT NULL, reason TEXT NOT NULL, login TEXT NOT NULL,
                time DOUBLE PRECISION NOT NULL, PRIMARY KEY (scope, name)
            )""",
            "CREATE TABLE keys_revision (revision TEXT NOT NULL)",
            "INSERT INTO keys_revision VALUES ('')",
        ],
    ),
)
TEAMS_SCHEMA = Schema("teams", (["CREATE TABLE teams (name TEXT PRIMARY KEY)"],))
_COLUMNS = "id, agent, team, created, expires, revoked, names_subjects, may_observe"


class KeysError(Exception):
    """The change cannot be made. The message says why."""


class Key(Struct, frozen=True):
    id: str  # The start of its hash.
    agent: str
    team: str
    created: float
    expires: float | None
    revoked: float | None
    names_subjects: int  # Whether it may say, by header or `user` field, for whom it acts.
    may_observe: int  # Whether it may ask /v1/evaluate for observe mode.

    @property
    def state(self) -> Literal["active", "expired", "revoked"]:
        if self.revoked:
            return "revoked"
        return "expired" if self.expires is not None and self.expires <= time.time() else "active"


class Suspension(Struct, frozen=True):
    scope: Scope
    name: str
    reason: str
    login: str
    time: float


def current_team(keys: Sequence[Key]) -> str:
    """The team of the agent that owns `keys`. Its unrevoked keys are all in one team."""
    return max(keys, key=lambda key: (key.revoked is None, key.created)).team


def unlisted(team: str, listed: Collection[str]) -> str:
    """An error message if `team` is not in `listed`, else "". A typo must not escape a team's rules."""
    if not team or not listed or team in listed:
        return ""
    in_other_case = [name for name in listed if name.casefold() == team.casefold()]
    hint = f'; closest is "{in_other_case[0]}"' if in_other_case else closest(team, listed)
    return f'the team "{team[:200]}" is not under `teams` in the config{hint}'


def _hash(secret: str) -> bytes:
    """A key has 160 random bits, so a slow hash would add nothing."""
    return sha256(secret.encode(errors="replace")).digest()


class Keys:
    def __init__(self, store: Store) -> None:
        self._db, self._log = store.db, store.log

    @classmethod
    async def open(cls, store: Store) -> Self:
        await store.db.migrate(SCHEMA, TEAMS_SCHEMA)
        return cls(store)

    async def mint(
        self,
        agent: str,
        login: str,
        *,
        team: str = "",
        expires: float | None = None,
        names_subjects: bool = False,
        may_observe: bool = False,
    ) -> tuple[Key, str]:
        """Returns the stored `Key` and its secret, which is not stored."""
        for name in (agent, team) if team else (agent,):
            if not NAME.fullmatch(name):
                raise KeysError(f"{name[:200]!r} is no name: use up to 128 letters, digits and . _ @ -")
        secret = PREFIX + secrets.token_hex(20)
        digest = _hash(secret)
        key = Key(
            digest.hex()[:12], agent, team, time.time(), expires, None, int(names_subjects), int(may_observe)
        )

        async def insert(transaction: Transaction) -> None:
            await _advance(transaction)
            # Rules and suspensions go by the agent's name, so two teams cannot share one.
            rivals = "SELECT 1 FROM keys WHERE agent = $1 AND team <> $2 AND revoked IS NULL"
            if await transaction.fetch(rivals, agent, team):
                raise KeysError(f'the agent "{agent}" has keys in another team. Revoke those, or rename it')
            await transaction.insert(f"keys (hash, {_COLUMNS})", [(digest, *astuple(key))])

        detail = {"expires": expires, "names_subjects": names_subjects, "may_observe": may_observe}
        await self._log.commit_with([_entry("keys.mint", login, key, detail)], insert)
        return key, secret

    async def find(self, secret: str) -> Key | None:
        """Looks a secret up. The caller must check that the key's `state` is "active"."""
        rows = await self._db.fetch(f"SELECT {_COLUMNS} FROM keys WHERE hash = $1", _hash(secret))
        return Key(*rows[0]) if rows else None

    async def named(self, name: str) -> list[Key]:
        """The key with this id, or all keys of this agent."""
        query = f"SELECT {_COLUMNS} FROM keys WHERE id = $1 OR agent = $1 ORDER BY created"
        return [Key(*row) for row in await self._db.fetch(query, name)]

    async def all(self) -> list[Key]:
        rows = await self._db.scan(f"SELECT {_COLUMNS} FROM keys ORDER BY team, agent, created")
        return [Key(*row) for row in rows]

    async def any(self) -> bool:
        """Whether a key was ever minted. Revoking the last key must not turn authentication off."""
        return bool(await self._db.fetch("SELECT 1 FROM keys LIMIT 1"))

    async def list_teams(self, names: Collection[str]) -> None:
        """Stores the config's team names, for commands that are not given the config."""

        async def rewrite(transaction: Transaction) -> None:
            await transaction.lock("teams")
            await transaction.fetch("DELETE FROM teams")
            await transaction.insert("teams", [parameters([name]) for name in names])

        if await self._listed_teams() != set(names):
            await self._db.write(rewrite, idempotent=True)

    async def check_team(self, team: str, listed: Collection[str]) -> None:
        """Raises KeysError for a mistyped team. If `listed` is empty, the stored names are used."""
        if problem := unlisted(team, listed):
            raise KeysError(problem)
        if listed or not team:
            return
        noted = await self._listed_teams()
        if problem := unlisted(team, noted):
            raise KeysError(f"{problem}. If it was added after the proxy's start, give --config")
        if noted:
            return
        rows = await self._db.scan("SELECT DISTINCT team FROM keys WHERE revoked IS NULL")
        in_use = [name for (name,) in rows]
        twins = [name for name in in_use if name.casefold() == team.casefold()]
        if twins and team not in twins:
            raise KeysError(
                f'the team "{twins[0]}" exists, and letter case counts: "{team}" would be another'
            )

    async def _listed_teams(self) -> set[str]:
        return {name for (name,) in await self._db.fetch("SELECT name FROM teams")}

    async def revoke(self, key: Key, login: str) -> None:
        change = "UPDATE keys SET revoked = coalesce(revoked, $1) WHERE id = $2"
        await self._change(_entry("keys.revoke", login, key, {}), change, time.time(), key.id)

    async def expire(self, key: Key, login: str, at: float) -> None:
        """Only shortens a key's life, so that an expired key cannot be revived."""
        change = "UPDATE keys SET expires = $1 WHERE id = $2 AND (expires IS NULL OR expires > $1)"
        await self._change(_entry("keys.expire", login, key, {"expires": at}), change, at, key.id)

    async def suspend(self, scope: Scope, name: str, login: str, reason: str = "", *, team: str = "") -> None:
        """`team` is used only to label the log record."""
        if not name or len(name) > MAX_REASON or len(reason) > MAX_REASON:
            raise KeysError(f"give a name, and keep it and the reason within {MAX_REASON} characters")
        await self._change(
            Record(
                kind="admin", tool=f"{scope}.suspend", login=login, reason=reason, **_who(scope, name, team)
            ),
            "INSERT INTO suspensions VALUES ($1, $2, $3, $4, $5) "
            "ON CONFLICT (scope, name) DO UPDATE "
            "SET reason = excluded.reason, login = excluded.login, time = excluded.time",
            *(scope, name, reason, login, time.time()),
        )

    async def resume(self, scope: Scope, name: str, login: str, *, team: str = "") -> None:
        where = "FROM suspensions WHERE scope = $1 AND name = $2"
        if not await self._db.fetch(f"SELECT 1 {where}", scope, name):
            raise KeysError(f'the {scope} "{name}" is not suspended')
        record = Record(kind="admin", tool=f"{scope}.resume", login=login, **_who(scope, name, team))
        await self._change(record, f"DELETE {where}", scope, name)

    async def suspensions(self) -> dict[tuple[Scope, str], Suspension]:
        rows = await self._db.fetch("SELECT scope, name, reason, login, time FROM suspensions ORDER BY time")
        return {(row[0], row[1]): Suspension(*row) for row in rows}

    async def revision(self) -> str:
        """Differs after every change, so that one small read tells whether a cache still holds."""
        [(revision,)] = await self._db.fetch("SELECT revision FROM keys_revision")
        return str(revision)

    async def _change(self, record: Record, sql: str, *values: object) -> None:
        async def change(transaction: Transaction) -> None:
            await _advance(transaction)
            await transaction.fetch(sql, *values)

        await self._log.commit_with([record], change)


async def _advance(transaction: Transaction) -> None:
    """Sets a new revision, whose row lock serialises changes. A counter could repeat after a restore."""
    await transaction.fetch("UPDATE keys_revision SET revision = $1", secrets.token_hex(8))


def _entry(action: str, login: str, key: Key, detail: Json) -> Record:
    detail = {"id": key.id, **detail}
    return Record(kind="admin", tool=action, login=login, agent=key.agent, team=key.team, detail=detail)


def _who(scope: Scope, name: str, team: str) -> Json:
    return {"team": team, scope: name}
