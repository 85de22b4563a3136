"""Ten times the input should cost about ten times the CPU, and never much more."""

from collections.abc import Iterator
from dataclasses import replace

from bench import measure
from bench.apis import APIS
from bench.groups import processors
from bench.lab import Lab
from bench.report import Table
from bench.script import Script
from bench.servers import Server
from bench.workloads import AGENT_TURN, FILE, Workload, conversation, with_restored

Case = tuple[str, tuple[str, ...], Workload, Workload]  # A name, processors, and the input at both sizes.


def _cases() -> Iterator[Case]:
    for api in APIS:
        turn = replace(AGENT_TURN, api=api)
        yield f"Request of 200 KB, {api.name}", (), turn, replace(turn, kilobytes=2000)
    text, script = Workload("", Script(tokens=500)), Workload("", Script(commands=50, streamed=False))
    yield "Text of 500 tokens", (), text, text.but(tokens=5000)
    yield "Call of 21 KB", (), FILE, FILE.but(file_lines=4000)
    yield "Call of 50 shell commands", (), script, script.but(commands=500)
    yield "10 restored turns", (), with_restored(10), with_restored(100)
    unseen = processors.through(processors.USUAL, processors.UNSEEN)
    yield "Unseen 200 KB, three processors", processors.USUAL, unseen, replace(unseen, kilobytes=2000)
    yield "Text of 500 tokens, three processors", processors.USUAL, text, text.but(tokens=5000)


async def run(lab: Lab) -> Table:
    table = Table(
        "Ten times the input", ("Input", "CPU ms", "CPU ms at 10×", "Growth", "× relay at 10×", "MB")
    )
    pairs: dict[tuple[str, ...], list[Server]] = {}
    for name, names, small, large in _cases():
        if lab.options.wants(name):
            if names not in pairs:
                pairs[names] = [await processors.serving(lab, names) for _ in range(2)]
            servers, workloads = (*pairs[names], lab.relay), (small, large, large.unguarded())
            lanes = [await conversation(lab, *entry) for entry in zip(servers, workloads, strict=True)]
            for lane in lanes:
                lane.clients = 2
            once, tenfold, relay = await measure.costs(lanes, lab.options.effort, rounds=3)
            figures = [once.ms, tenfold.ms, tenfold.times(once), tenfold.times(relay)]
            table.rows.append([name, *figures, round(servers[1].megabytes())])
    return table
