"""Who may use the console: named logins, one-time links, and sessions. Only digests of secrets are stored."""

import json
import re
import secrets
import time
from collections.abc import Mapping
from enum import IntEnum
from hashlib import sha256

from msgspec import Struct

from proxy.store import Record, Schema, Store, Transaction

LOCAL = "local"  # Whoever opens a link. Links work only while there are no named logins.
EVERY_TEAM = "*"
SESSION_SECONDS = 12 * 3600
LOCAL_SESSION_SECONDS = 30 * 86_400  # The session also ends when its console restarts.
LINK_SECONDS = 15 * 60
TERMINAL_LINK_SECONDS = 24 * 3600
CLOCK_SKEW = 3600  # An expiry beyond the lifetime plus this was set by a wrong clock, and is refused.

SCHEMA = Schema(
    "logins",
    (
        [
            """CREATE TABLE logins (
                name TEXT PRIMARY KEY, digest TEXT NOT NULL, roles TEXT NOT NULL,
                created DOUBLE PRECISION NOT NULL
            )""",
            "CREATE TABLE login_links (digest TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL)",
            """CREATE TABLE login_sessions (
                digest TEXT PRIMARY KEY, login TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL
            )""",
        ],
    ),
    expiring=("login_links", "login_sessions"),
)

_NAME = re.compile(r"\w[\w.@+-]{0,99}", re.ASCII)


class Role(IntEnum):
    """Each includes those before it."""

    viewer = 1
    approver = 2
    admin = 3


class Login(Struct, frozen=True):
    name: str
    roles: Mapping[str, Role]  # By team.

    def may(self, role: Role, team: str = EVERY_TEAM) -> bool:
        """`EVERY_TEAM` guards what belongs to no team, such as the organisation's policy."""
        return max(self.roles.get(team, 0), self.roles.get(EVERY_TEAM, 0)) >= role

    def teams(self, role: Role = Role.viewer) -> list[str] | None:
        """The teams in which the login has `role`. None means every team."""
        return None if self.may(role) else sorted(team for team, held in self.roles.items() if held >= role)

    def describe(self) -> str:
        places = {team: "every team" if team == EVERY_TEAM else team for team in sorted(self.roles)}
        return ", ".join(f"{self.roles[team].name} of {place}" for team, place in places.items()) or "no role"


class LoginError(Exception):
    """The message says what is wrong."""


def new_secret() -> str:
    """A secret too long to guess, so it needs no slow hash. The log masks text of this shape."""
    return f"cgl_{secrets.token_hex(24)}"


def _digest(*parts: str) -> str:
    return sha256(ascii(parts).encode()).hexdigest()


def _login(name: str, roles: str) -> Login:
    return Login(name, {team: Role[role] for team, role in json.loads(roles).items()})


def _stored(roles: Mapping[str, Role]) -> str:
    return json.dumps({team: role.name for team, role in roles.items()})


def _action(action: str, by: str, **detail: object) -> list[Record]:
    return [Record(kind="admin", tool=f"logins.{action}", login=by, detail=detail or None)]


async def _roles_of(transaction: Transaction, name: str) -> Mapping[str, Role]:
    await transaction.lock("logins")
    for (roles,) in await transaction.fetch("SELECT roles FROM logins WHERE name = $1", name):
        return _login(name, roles).roles
    raise LoginError(f'there is no login "{name}". `callgate logins list` shows them')


class Logins:
    """Names are given in lower case. `by` is the login under which a change is logged."""

    def __init__(self, store: Store) -> None:
        self._db, self._log = store.db, store.log

    @classmethod
    async def open(cls, store: Store) -> "Logins":
        await store.db.migrate(SCHEMA)
        return cls(store)

    async def all(self) -> list[Login]:
        return [_login(*row) for row in await self._db.scan("SELECT name, roles FROM logins ORDER BY name")]

    async def any_named(self) -> bool:
        return bool(await self._db.fetch("SELECT 1 FROM logins LIMIT 1"))

    async def exists(self, name: str) -> bool:
        return bool(await self._db.fetch("SELECT 1 FROM logins WHERE name = $1", name))

    async def add(self, name: str, roles: Mapping[str, Role], by: str) -> str:
        """Returns the password. From now on everyone signs in by name."""
        if not _NAME.fullmatch(name) or name in (LOCAL, "cli"):
            raise LoginError(f'"{name}" cannot be a login: use a name or mail address, but not local or cli')
        password = new_secret()

        async def work(transaction: Transaction) -> None:
            if not await transaction.fetch(
                "INSERT INTO logins VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING name",
                *(name, _digest(password), _stored(roles), time.time()),
            ):
                raise LoginError(f'the login "{name}" exists. Use `grant` or `reset` to change it')
            await transaction.fetch("DELETE FROM login_links")
            await transaction.fetch("DELETE FROM login_sessions WHERE login = $1", LOCAL)

        await self._log.commit_with(_action("add", by, name=name, roles=Login(name, roles).describe()), work)
        return password

    async def set_role(self, name: str, teams: list[str], role: Role | None, by: str) -> Login:
        """None takes the role away."""

        async def work(transaction: Transaction) -> Login:
            held = await _roles_of(transaction, name)
            if role is None and not held.keys() >= set(teams):
                raise LoginError(f'"{name}" has no such role, but is {Login(name, held).describe()}')
            roles = {team: to for team, to in {**held, **dict.fromkeys(teams, role)}.items() if to}
            await transaction.fetch("UPDATE logins SET roles = $1 WHERE name = $2", _stored(roles), name)
            return Login(name, roles)

        action = _action("grant" if role else "revoke", by, name=name, teams=teams, role=role and role.name)
        return await self._log.commit_with(action, work)

    async def reset(self, name: str, by: str) -> str:
        """Returns a new password, and ends the login's sessions."""
        password = new_secret()

        async def work(transaction: Transaction) -> None:
            await _roles_of(transaction, name)
            await transaction.fetch("UPDATE logins SET digest = $1 WHERE name = $2", _digest(password), name)
            await transaction.fetch("DELETE FROM login_sessions WHERE login = $1", name)

        await self._log.commit_with(_action("reset", by, name=name), work)
        return password

    async def remove(self, name: str, by: str) -> None:
        async def work(transaction: Transaction) -> None:
            await _roles_of(transaction, name)
            await transaction.fetch("DELETE FROM logins WHERE name = $1", name)
            await transaction.fetch("DELETE FROM login_sessions WHERE login = $1", name)

        await self._log.commit_with(_action("remove", by, name=name), work)

    async def new_link(self, seconds: float = LINK_SECONDS) -> str:
        """The secret of a link that signs one browser in."""
        secret = new_secret()
        await self._db.execute(
            "INSERT INTO login_links VALUES ($1, $2)", _digest(secret), time.time() + seconds
        )
        return secret

    async def drop_link(self, secret: str) -> None:
        await self._db.execute("DELETE FROM login_links WHERE digest = $1", _digest(secret))

    async def sign_in(self, name: str, secret: str, session: str, console: str, address: str) -> None:
        """Begins the session, given a login's password or `LOCAL` and a link's secret. Raises LoginError."""
        value: float | str
        if name == LOCAL:
            also = f"expires > $2 AND expires < $2 + {TERMINAL_LINK_SECONDS + CLOCK_SKEW}"
            table, value = "login_links", time.time()
            row = _digest(session, console), name, time.time() + LOCAL_SESSION_SECONDS
            refusal = LoginError("This link has been used, or is too old.")
        else:
            table, also, value = "logins", "name = $2", name
            row = _digest(session), name, time.time() + SESSION_SECONDS
            refusal = LoginError("The name or the password is wrong.")
        match = f"SELECT 1 FROM {table} WHERE digest = $1 AND {also}", _digest(secret), value

        async def work(transaction: Transaction) -> None:
            await transaction.lock("logins")
            if not await transaction.fetch(*match):
                raise refusal
            await transaction.fetch("DELETE FROM login_links WHERE digest = $1", _digest(secret))
            await transaction.insert("login_sessions", [row])

        if not await self._db.fetch(*match):  # Failed attempts must not take the write lock.
            raise refusal
        await self._log.commit_with(_action("sign-in", name, address=address), work)

    async def of_session(self, session: str, console: str) -> Login | None:
        rows = await self._db.fetch(
            """SELECT login, roles, expires FROM login_sessions LEFT JOIN logins ON name = login
            WHERE login_sessions.digest IN ($1, $2) AND expires > $3""",
            *(_digest(session), _digest(session, console), time.time()),
        )
        for name, roles, expires in rows:
            lifetime = LOCAL_SESSION_SECONDS if name == LOCAL else SESSION_SECONDS
            if expires > time.time() + lifetime + CLOCK_SKEW:
                return None
            return Login(LOCAL, {EVERY_TEAM: Role.admin}) if name == LOCAL else _login(name, roles or "{}")
        return None

    async def sign_out(self, name: str, session: str, console: str) -> None:
        digests = _digest(session), _digest(session, console)
        await self._log.commit_with(
            _action("sign-out", name),
            lambda transaction: transaction.fetch(
                "DELETE FROM login_sessions WHERE digest IN ($1, $2)", *digests
            ),
        )
