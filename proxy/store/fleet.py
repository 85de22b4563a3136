"""A fleet's tables. At the console: its signing key and its proxies. At a proxy: how far it has reported."""

import os
import time
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import astuple

from proxy.store.database import Database, MissingTable, Schema, Transaction, parameters

LISTED_SECONDS = 7 * 24 * 3600  # After a proxy was last heard.
MAX_INSTANCES = 2000  # Listed per agent.

CONSOLE_SCHEMA = Schema(
    "fleet",
    (
        [
            "CREATE TABLE fleet_key (id BIGINT PRIMARY KEY, seed BYTEA NOT NULL)",
            """CREATE TABLE fleet_proxies (
                agent TEXT NOT NULL, team TEXT NOT NULL, instance TEXT NOT NULL, host TEXT NOT NULL,
                version TEXT NOT NULL, revision TEXT NOT NULL, problem TEXT NOT NULL, backlog BIGINT NOT NULL,
                seen DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION NOT NULL, PRIMARY KEY (agent,
                instance)
            )""",
        ],
    ),
    expiring=("fleet_proxies",),
)
PROXY_SCHEMA = Schema(
    "reports",
    (
        [
            """CREATE TABLE report_cursors (
                agent TEXT PRIMARY KEY, console TEXT NOT NULL, signer TEXT NOT NULL, seq BIGINT NOT NULL
            )""",
        ],
    ),
)


class ProxyStatus(Struct, frozen=True):
    """A proxy's last status. The console sets `agent`, `team` and `seen`; the rest is self-reported."""

    agent: str
    team: str
    instance: str
    host: str
    version: str
    revision: str  # Of the organisation's policy, with the team's.
    problem: str
    backlog: int  # Decisions not yet reported.
    seen: float


_COLUMNS = ", ".join(ProxyStatus.__struct_fields__)
_UPSERT = "ON CONFLICT (agent, instance) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in (*ProxyStatus.__struct_fields__, "expires")
)
_TRIM = f"""DELETE FROM fleet_proxies WHERE agent = $1 AND instance NOT IN (
    SELECT instance FROM fleet_proxies WHERE agent = $1 ORDER BY seen DESC LIMIT {MAX_INSTANCES})"""
_CROWDED = (
    f"SELECT agent FROM fleet_proxies WHERE agent = ANY($1) GROUP BY agent HAVING count(*) > {MAX_INSTANCES}"
)


async def signing_seed(db: Database) -> bytes:
    """Made on first use, and the same for every replica."""
    while not (rows := await db.fetch("SELECT seed FROM fleet_key")):
        await db.execute("INSERT INTO fleet_key VALUES (1, $1) ON CONFLICT DO NOTHING", os.urandom(32))
    return bytes(rows[0][0])


async def note_proxies(db: Database, proxies: Sequence[ProxyStatus]) -> None:
    rows = sorted(parameters((*astuple(proxy), proxy.seen + LISTED_SECONDS)) for proxy in proxies)

    async def work(transaction: Transaction) -> None:
        await transaction.insert(f"fleet_proxies ({_COLUMNS}, expires)", rows, _UPSERT)
        for (agent,) in await transaction.fetch(_CROWDED, list({proxy.agent for proxy in proxies})):
            await transaction.fetch(_TRIM, agent)

    await db.write(work, idempotent=True)


async def list_proxies(db: Database, teams: Sequence[str] | None = None) -> list[ProxyStatus]:
    of_teams, values = ("", []) if teams is None else ("AND team = ANY($2)", [list(teams)])
    select = f"SELECT {_COLUMNS} FROM fleet_proxies WHERE expires > $1 {of_teams} ORDER BY agent, seen DESC"
    return [ProxyStatus(*row) for row in await db.scan(select, time.time(), *values)]


async def owners(db: Database, ids: list[str]) -> dict[str, str]:
    """Maps each of `ids` that is in the log to its agent."""
    return dict(await db.fetch("SELECT id, agent FROM log WHERE id = ANY($1)", ids))


async def close_request(db: Database, call: str, state: str, login: str, words: str = "") -> None:
    """Ends the request for a call that was answered at the other end."""
    await db.execute(
        """UPDATE approvals SET state = $1, login = $2, words = $3, answered = $4
        WHERE fingerprint = $5 AND (state = 'pending' OR state = 'refused' AND $1 = 'spent')""",
        *(state, login, words, time.time(), call),
    )


class Cursor:
    """The `seq` in the local log up to which an agent's decisions have reached the console."""

    def __init__(self, db: Database, agent: str) -> None:
        self._db, self._agent = db, agent

    async def claim(self, console: str, signer: str) -> bool:
        """Binds the agent to a console. False if it is bound to another address and signing key."""
        await self._db.migrate(PROXY_SCHEMA)
        claimed = await self._db.execute(
            """INSERT INTO report_cursors VALUES ($1, $2, $3, (SELECT seq FROM log_head))
            ON CONFLICT (agent) DO UPDATE SET console = excluded.console, signer = excluded.signer
            WHERE report_cursors.console = excluded.console OR report_cursors.signer = excluded.signer
            RETURNING seq""",
            *(self._agent, console, signer),
        )
        return bool(claimed)

    async def console(self) -> str | None:
        """The address of the console that the agent reports to, if it is enrolled."""
        try:
            rows = await self._db.fetch("SELECT console FROM report_cursors WHERE agent = $1", self._agent)
        except MissingTable:
            return None
        return rows[0][0] if rows else None

    async def read(self) -> int:
        [(seq,)] = await self._db.fetch("SELECT seq FROM report_cursors WHERE agent = $1", self._agent)
        return int(seq)

    async def advance(self, seq: int) -> None:
        await self._db.execute(
            "UPDATE report_cursors SET seq = $1 WHERE agent = $2 AND seq < $1", seq, self._agent
        )

    async def backlog(self) -> int:
        [(count,)] = await self._db.scan(
            """SELECT count(*) FROM log WHERE agent = $1 AND agent <> '' AND kind <> 'admin'
            AND seq > (SELECT seq FROM report_cursors WHERE agent = $1)""",
            self._agent,
        )
        return int(count)
