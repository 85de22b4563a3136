"""What the console has set for single agents, above their policy."""

import json
import time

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


async def changed_since(db: Database, change: int) -> tuple[int, dict[str, Controls]]:
    """The number of the latest change, and the controls that were set after `change`."""
    select = "SELECT change, agent, mode, blocked_tools FROM agent_controls WHERE change > $1"
    rows = await db.fetch(select, change)
    changed = {
        agent: Controls(Mode(mode) if mode else None, tuple(json.loads(tools)))
        for _, agent, mode, tools in rows
    }
    return max((row[0] for row in rows), default=change), changed


async def put(transaction: Transaction, agent: str, controls: Controls) -> None:
    await transaction.lock("controls")  # Changes must become visible in the order of their numbers.
    [(latest,)] = await transaction.fetch("SELECT coalesce(max(change), 0) FROM agent_controls")
    change = max(latest + 1, time.time_ns() // 1000)  # Still grows after a backup is restored.
    await transaction.fetch(
        """INSERT INTO agent_controls VALUES ($1, $2, $3, $4) ON CONFLICT (agent) DO UPDATE
        SET change = excluded.change, mode = excluded.mode, blocked_tools = excluded.blocked_tools""",
        *(agent, change, str(controls.mode or ""), json.dumps(controls.blocked_tools)),
    )
