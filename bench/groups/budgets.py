"""What counting budgets costs, beside a callgate without any."""

from bench.compare import compare
from bench.lab import Lab
from bench.report import Table
from bench.workloads import AGENT_TURN, SMALL

LIMITS = [
    {"id": "rate", "count": "requests", "max": 10**9, "per": "agent", "window": "1m"},
    {"id": "open", "count": "open_requests", "max": 1000, "per": "agent"},
    {"id": "spend", "count": "tokens", "max": 10**15, "per": "team", "window": "30d"},
]


async def run(lab: Lab) -> Table:
    table = Table("Budgets", ("Workload", "CPU ms without", "CPU ms with three", "Added ms", "Ratio"))
    servers = await lab.callgate(), await lab.callgate(policy={"limits": LIMITS})
    for workload in SMALL, AGENT_TURN:
        if lab.options.wants(workload.name):
            _, off, on = await compare(lab, [(server, workload) for server in servers])
            added = on.cost.ms - off.cost.ms
            table.rows.append([workload.name, off.cost.ms, on.cost.ms, added, on.cost.times(off.cost)])
    return table
