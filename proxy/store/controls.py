"""Per-agent overrides of the policy, set in the console: the mode and blocked tools."""

import json
import time

import msgspec
from msgspec import Struct

from policy.types import Mode
from proxy.store.database import Database, Schema, Transaction

MAX_BLOCKED_TOOLS = 256
MAX_TOOL_NAME = 256

SCHEMA = Schema(
    "controls",
    (
        [
            """CREATE TABLE agent_controls (
                agent TEXT PRIMARY KEY, change BIGINT NOT NULL, mode TEXT NOT NULL,
                blocked_tools TEXT NOT NULL
            )""",
            "CREATE INDEX agent_controls_change ON agent_controls (change)",
        ],
        ["ALTER TABLE agent_controls ADD COLUMN set_by_team TEXT NOT NULL DEFAULT '{}'"],
    ),
)


class Controls(Struct, frozen=True, forbid_unknown_fields=True):
    mode: Mode | None = None  # None leaves it to the policy's profiles and the proxy's setting.
    blocked_tools: tuple[str, ...] = ()  # Globs.

    def __post_init__(self) -> None:
        if len(self.blocked_tools) > MAX_BLOCKED_TOOLS:
            raise ValueError(f"at most {MAX_BLOCKED_TOOLS} tools can be blocked; use a glob such as mcp__*")
        for name in self.blocked_tools:
            if not (0 < len(name) <= MAX_TOOL_NAME and name.isprintable() and name == name.strip()):
                raise ValueError(
                    f"a tool's name has 1 to {MAX_TOOL_NAME} visible characters, and no space at either end"
                )


class Entry(Struct, frozen=True):
    controls: Controls = Controls()
    set_by_team: Controls = Controls()  # The part of `controls` that a team's admin set, and may undo.
    change: int = 0


class ConcurrentChange(Exception):
    """The entry has changed since it was read."""


def _controls(mode: str, tools: str) -> Controls:
    return Controls(Mode(mode) if mode else None, tuple(json.loads(tools)))


async def changed_since(db: Database, change: int) -> tuple[int, dict[str, Controls]]:
    """The number of the latest change, and the controls that were set after `change`."""
    select = "SELECT change, agent, mode, blocked_tools FROM agent_controls WHERE change > $1"
    rows = await db.fetch(select, change)
    changed = {agent: _controls(mode, tools) for _, agent, mode, tools in rows}
    return max((row[0] for row in rows), default=change), changed


async def get(db: Database, agent: str) -> Entry:
    select = "SELECT mode, blocked_tools, set_by_team, change FROM agent_controls WHERE agent = $1"
    for mode, tools, set_by_team, change in await db.fetch(select, agent):
        return Entry(_controls(mode, tools), msgspec.json.decode(set_by_team, type=Controls), change)
    return Entry()


async def put(transaction: Transaction, agent: str, entry: Entry) -> None:
    """Raises ConcurrentChange unless the stored entry still has `entry.change`."""
    await transaction.lock("controls")  # Changes must become visible in the order of their numbers.
    if await transaction.fetch(
        "SELECT 1 FROM agent_controls WHERE agent = $1 AND change <> $2", agent, entry.change
    ):
        raise ConcurrentChange
    [(latest,)] = await transaction.fetch("SELECT coalesce(max(change), 0) FROM agent_controls")
    change = max(latest + 1, time.time_ns() // 1000)  # Still grows after a backup is restored.
    mode, tools = str(entry.controls.mode or ""), json.dumps(entry.controls.blocked_tools)
    await transaction.fetch(
        """INSERT INTO agent_controls VALUES ($1, $2, $3, $4, $5) ON CONFLICT (agent) DO UPDATE
        SET change = excluded.change, mode = excluded.mode, blocked_tools = excluded.blocked_tools,
        set_by_team = excluded.set_by_team""",
        *(agent, change, mode, tools, msgspec.json.encode(entry.set_by_team).decode()),
    )
