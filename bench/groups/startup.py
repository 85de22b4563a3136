"""How long a new process takes to be of use."""

import sys
import time
from pathlib import Path
from statistics import median

from bench import BenchError
from bench.lab import Lab
from bench.report import Table
from bench.servers import CALLGATE, Command, output_of
from bench.workloads import SMALL, conversation

RUNS = 7
BASELINE = "The relay listens"


async def run(lab: Lab) -> Table:
    times: dict[str, list[float]] = {}
    for _ in range(max(1, round(RUNS * lab.options.effort))):
        for name, seconds in (await _once(lab)).items():
            times.setdefault(name, []).append(seconds)
    table = Table("Start-up", ("Until", "ms", "× relay"))
    for name, each in times.items():
        table.rows.append([name, 1e3 * median(each), median(each) / median(times[BASELINE])])
    return table


async def _once(lab: Lab) -> dict[str, float]:
    relay, callgate = await lab.start_module("relay", lab.provider.origin), await lab.callgate()
    lane = await conversation(lab, callgate, SMALL)
    lane.check(first := await lane.ask())
    return {
        "Python has started": _seconds([sys.executable, "-c", "print('ready')"], lab.home(), "ready"),
        BASELINE: relay.seconds_to_listen,
        "`callgate check` answers": _seconds([CALLGATE, "check", "git status | head"], lab.home(), "allow"),
        "`callgate serve` listens": callgate.seconds_to_listen,
        "`callgate serve` has judged a call": callgate.seconds_to_listen + first.seconds,
    }


def _seconds(command: Command, home: Path, expected: str) -> float:
    start = time.perf_counter()
    answer = output_of(command, home)
    if not answer.startswith(expected):
        raise BenchError(f"expected {expected!r}, and got {answer!r}")
    return time.perf_counter() - start
