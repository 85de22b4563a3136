"""Each group of measurements makes one table."""

from collections.abc import Awaitable, Callable

from bench.groups import (
    budgets,
    cluster,
    console,
    fairness,
    fleet,
    interception,
    peers,
    processors,
    provenance,
    rules,
    scaling,
    shared_database,
    startup,
    streams,
    traffic,
    verdicts,
)
from bench.lab import Lab
from bench.report import Table

GROUPS: dict[str, Callable[[Lab], Awaitable[Table]]] = {
    "traffic": traffic.run,
    "peers": peers.run,
    "processors": processors.run,
    "cluster": cluster.run,
    "budgets": budgets.run,
    "fairness": fairness.run,
    "database": shared_database.run,
    "interception": interception.run,
    "scaling": scaling.run,
    "streams": streams.run,
    "verdicts": verdicts.run,
    "provenance": provenance.run,
    "rules": rules.run,
    "console": console.run,
    "startup": startup.run,
    "fleet": fleet.run,
}
USUAL_GROUPS = [name for name in GROUPS if name != "fleet"]  # That one waits out polls for two minutes.
