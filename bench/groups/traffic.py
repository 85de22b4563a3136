"""Every kind of request on every API, with default settings."""

from dataclasses import replace

from bench.apis import APIS, CHAT
from bench.compare import COLUMNS, compare
from bench.lab import Lab
from bench.report import Table
from bench.workloads import AFTER_DENIAL, AGENT_TURN, DENIAL, FILE, PACED, PACED_CALL, SMALL, with_restored

WORKLOADS = (
    SMALL,
    SMALL.but("1 KB, streamed", streamed=True, tokens=40),
    AGENT_TURN,
    AGENT_TURN.but("200 KB, whole", streamed=False),
    replace(AGENT_TURN, name="2 MB agent turn", kilobytes=2000),
    PACED,
    FILE,
    PACED_CALL,
    DENIAL,
    AFTER_DENIAL,
    with_restored(50),
)


async def run(lab: Lab) -> Table:
    table = Table("Traffic", ("Workload", "API", "Relay ms", *COLUMNS))
    servers = {api: await lab.callgate() for api in APIS}
    for workload in WORKLOADS:
        for api in (CHAT,) if workload is PACED_CALL else APIS:  # Each request takes seconds.
            if lab.options.wants(f"{workload.name} {api.name}"):
                entry = servers[api], replace(workload, api=api)
                relay, result = await compare(lab, [entry])
                table.rows.append([workload.name, api.name, relay.cost.ms, *result.cells])
    return table
