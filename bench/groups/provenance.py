"""What asking who wanted a call costs, beside a callgate with that pack disabled."""

from dataclasses import replace

from bench.compare import compare
from bench.lab import Lab
from bench.report import Table
from bench.workloads import AGENT_TURN, SMALL

LARGE = replace(AGENT_TURN, kilobytes=2000)
WORKLOADS = (
    SMALL,
    AGENT_TURN,
    LARGE.but("2 MB, a mail", mails=True),
    replace(LARGE.but("2 MB unseen, a mail", mails=True), unseen=True),
)


async def run(lab: Lab) -> Table:
    table = Table("Provenance", ("Workload", "CPU ms without", "CPU ms with", "Added ms", "Ratio"))
    servers = await lab.callgate(policy={"disable": ["provenance"]}), await lab.callgate()
    for workload in WORKLOADS:
        if lab.options.wants(workload.name):
            _, off, on = await compare(lab, [(server, workload) for server in servers])
            added = on.cost.ms - off.cost.ms
            table.rows.append([workload.name, off.cost.ms, on.cost.ms, added, on.cost.times(off.cost)])
    return table
