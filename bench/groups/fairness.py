"""What one team's heaviest requests add to another team's agent turns, in the same process."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import replace
from statistics import median, quantiles

import orjson

from bench import BenchError, content
from bench.lab import Lab
from bench.lanes import Lane
from bench.report import Table
from bench.script import Delivery
from bench.servers import CALLGATE, Server, output_of
from bench.workloads import AFTER_DENIAL, AGENT_TURN, conversation

SECONDS = 6
LARGE_SECONDS = 20  # Long enough for those requests to arrive, pile up and be sent again.
TURN_GAP = 0.02  # A turn starts this often, whether or not the last has ended, so no stall goes unseen.
RETRY_SECONDS = 1
OPEN_SECONDS = 2  # For which the busy team keeps a stream open.
MEGABYTES = 1392  # The default under the manifests' limit of 2 GiB.
WRITE = AGENT_TURN.but("3 KB write", file_lines=65, delivery=Delivery.BURST)
TURN = AGENT_TURN.but("agent turn", delivery=Delivery.BURST)

Ask = Callable[[], Awaitable[int]]  # Sends one request, and returns its status.


async def run(lab: Lab) -> Table:
    columns = ("Turns", "Added ms", "Added p99", "Added most", "Its answers", "Its 503s", "Peak MB")
    table = Table("One team beside another", ("One team keeps open", "The other sends", *columns))
    idle = await lab.callgate()  # Gets the same turns at the same time, and nothing else.
    for name, at_once, prepare, workload, duration in (
        ("8 scripts of 250 KB", 8, _scripts, TURN, SECONDS),
        ("8 scripts of 250 KB", 8, _scripts, WRITE, SECONDS),
        ("20 short, slow commands", 20, _loops, TURN, SECONDS),
        ("12 requests of 60 MB, each after a denial", 12, _large_requests, TURN, LARGE_SECONDS),
    ):
        if lab.options.wants(f"{name} {workload.name}"):
            busy_lab = copy(lab)  # With a provider of its own, so that the other team's is not delayed.
            busy_lab.provider = await lab.start_module("provider")
            busy, other = await _two_teams(lab, busy_lab.provider)
            lanes = [await conversation(lab, server, workload) for server in (other, idle)]
            ask, seconds = await prepare(busy_lab, busy), duration * lab.options.effort
            for lane in lanes:
                lane.check(await lane.ask())
            async with _repeating(ask, lab.options.scaled(at_once)) as statuses:
                (beside, peak), (alone, _) = await asyncio.gather(*(_turns(lane, seconds) for lane in lanes))
            if unexpected := set(statuses) - {200, 503}:
                raise BenchError(f"the busy team got the status {unexpected.pop()}")
            added = [median(beside) - median(alone), _p99(beside) - _p99(alone), max(beside) - max(alone)]
            counts = [statuses.count(200), statuses.count(503), round(peak)]
            table.rows.append([name, workload.name, len(beside), *added, *counts])
    return table


async def _two_teams(lab: Lab, busy_provider: Server) -> tuple[Server, Server]:
    home = lab.home()
    keys = [output_of([CALLGATE, "keys", "mint", team, "--team", team], home) for team in ("busy", "other")]
    config = {
        "identity": {"required": True},
        "provider_keys": {"openai": {"env": "PROVIDER_KEY"}, "/busy": {"env": "PROVIDER_KEY"}},
        "upstreams": [{"prefix": "/busy", "url": f"{busy_provider.origin}/v1"}],
        "max_open_megabytes": MEGABYTES,
    }
    server = await lab.callgate(home=home, env={"PROVIDER_KEY": "sk-bench-held"}, config=config)
    return replace(server, key=keys[0].strip()), replace(server, key=keys[1].strip())


async def _turns(lane: Lane, seconds: float) -> tuple[list[float], float]:
    """The milliseconds of each turn, all of which must succeed, and the server's most megabytes."""
    tasks, peak, start = [], 0.0, time.monotonic()
    for at in range(max(2, round(seconds / TURN_GAP))):
        await asyncio.sleep(start + at * TURN_GAP - time.monotonic())
        tasks.append(asyncio.create_task(lane.ask()))
        peak = max(peak, lane.server.process.memory_info().rss / 1e6)
    samples = await asyncio.gather(*tasks)
    for sample in samples:
        lane.check(sample)
    return [1e3 * sample.seconds for sample in samples], peak


def _p99(times: list[float]) -> float:
    return quantiles(times, n=100, method="inclusive")[-1]


@asynccontextmanager
async def _repeating(ask: Ask, at_once: int) -> AsyncIterator[list[int]]:
    statuses: list[int] = []

    async def repeat() -> None:
        while True:
            statuses.append(status := await ask())
            await asyncio.sleep(RETRY_SECONDS * (status == 503))

    tasks = [asyncio.create_task(repeat()) for _ in range(at_once)]
    try:
        yield statuses
    finally:
        failed = [task for task in tasks if not task.cancel()]
        await asyncio.gather(*tasks, return_exceptions=True)
    if failed:
        raise BenchError(f"the busy team got no answer: {failed[0].exception()!r}")


def _posting(lab: Lab, server: Server, path: str, pieces: list[bytes]) -> Ask:
    """In pieces, because a client that copied a large body would delay the turns that it times."""
    headers = {"Authorization": f"Bearer {server.key}", "Content-Type": "application/json"}
    headers["Content-Length"] = str(sum(map(len, pieces)))

    async def body() -> AsyncIterator[bytes]:
        for piece in pieces:
            yield piece
            await asyncio.sleep(0)

    async def ask() -> int:
        async with lab.client.post(server.origin + path, data=body(), headers=headers) as response:
            await (response.read() if response.content_length else asyncio.sleep(OPEN_SECONDS))
            return response.status

    return ask


def _judging(lab: Lab, server: Server, command: str) -> Ask:
    question = orjson.dumps({"tool_name": "bash", "arguments": {"command": command}})
    return _posting(lab, server, "/v1/evaluate", [question])


async def _scripts(lab: Lab, server: Server) -> Ask:
    function = "def step_{0}(name):\n    path = os.path.join('out', name)\n    return open(path).read()\n"
    code = "import os\n" + "".join(map(function.format, range(2850)))
    return _judging(lab, server, f"python - <<'END'\n{code}END")


async def _loops(lab: Lab, server: Server) -> Ask:
    words = " ".join(map(str, range(30)))
    return _judging(lab, server, f"for a in {words}; do for b in {words}; do cat part$a/$b.txt; done; done")


async def _large_requests(lab: Lab, server: Server) -> Ask:
    """The provider takes each, and then stays silent, so that they pile up."""
    server = replace(server, origin=f"{server.origin}/busy")
    workload = AFTER_DENIAL.but(delivery=Delivery.WAIT)
    request = (await conversation(lab, server, workload)).request(0)
    before, start, after = request.rpartition(b'{"role":"tool"')
    message = orjson.dumps({"role": "user", "content": content.CODING_AGENT.system * 10}) + b","
    pieces = [before, *[message] * (lab.options.scaled(60_000_000) // len(message)), start + after]
    return _posting(lab, server, workload.api.path, pieces)
