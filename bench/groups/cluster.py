"""What a shared deployment adds: agent keys, and PostgreSQL for a store."""

import asyncio
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from bench.compare import COLUMNS, compare
from bench.lab import Lab
from bench.report import Table
from bench.servers import CALLGATE, Command, Server, free_port, output_of, running
from bench.workloads import AGENT_TURN, DENIAL, SMALL


async def run(lab: Lab) -> Table:
    table = Table("Authentication and PostgreSQL", ("Workload", "Set-up", "× default", *COLUMNS))
    servers = {"default": await lab.callgate(), "agent key": await _with_agent_key(lab)}
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb:
        servers["PostgreSQL"] = await lab.callgate(
            "--store", await start_postgres(lab, Path(initdb).resolve())
        )
    else:
        table.note = "PostgreSQL is not installed."
    for workload in (SMALL, AGENT_TURN, DENIAL):
        if lab.options.wants(workload.name):
            _, *results = await compare(lab, [(server, workload) for server in servers.values()])
            for name, result in zip(servers, results, strict=True):
                table.rows.append([workload.name, name, result.cost.times(results[0].cost), *result.cells])
    return table


async def _with_agent_key(lab: Lab) -> Server:
    home = lab.home()
    key = output_of([CALLGATE, "keys", "mint", "bench"], home).strip()
    config = {"identity": {"required": True}, "provider_keys": {"openai": {"env": "PROVIDER_KEY"}}}
    server = await lab.callgate(home=home, env={"PROVIDER_KEY": "sk-bench-held"}, config=config)
    return replace(server, key=key)


async def start_postgres(lab: Lab, initdb: Path) -> str:
    """Starts a server with its default durability, and returns its URL."""
    home = Path(lab.stack.enter_context(tempfile.TemporaryDirectory(prefix="callgate-bench-")))
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None  # It will not run as root.
    if user:
        shutil.chown(home, user)
    output_of([initdb, "-D", "data", "-U", "bench", "-A", "trust", "-E", "UTF8", "--no-sync"], home, user)
    command: Command = [initdb.with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
    await lab.stack.enter_async_context(running("PostgreSQL", command, home, port, user=user))
    await asyncio.sleep(0.5)  # It listens a moment before it takes logins.
    return f"postgresql://bench@127.0.0.1:{port}/postgres"
