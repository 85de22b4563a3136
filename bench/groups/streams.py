"""The memory of one process with many streams open at once."""

import asyncio
import resource
from functools import partial

from bench import BenchError
from bench.lab import Lab
from bench.lanes import Sample
from bench.report import Table
from bench.script import Delivery
from bench.servers import Server
from bench.workloads import AGENT_TURN, SMALL, Workload, conversation

CASES = (
    (5000, SMALL.but("1 KB request", streamed=True, tokens=10, delivery=Delivery.WAIT)),
    (500, AGENT_TURN.but(delivery=Delivery.WAIT)),
)
OPENING_AT_ONCE = 16


async def run(lab: Lab) -> Table:
    table = Table("Open streams", ("Workload", "Streams", "Idle MB", "Open MB", "KB a stream", "× relay"))
    for most, workload in CASES:
        if lab.options.wants(workload.name):
            count = lab.options.scaled(most)
            if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < (needed := 2 * count + 200):
                raise BenchError(f"{count} streams need `ulimit -n {needed}`")
            _, relay = await _megabytes(
                lab, await lab.start_module("relay", lab.provider.origin), workload, count
            )
            idle, busy = await _megabytes(lab, await lab.callgate(), workload, count)
            each = round(1e3 * (busy - idle) / count)
            table.rows.append([workload.name, count, round(idle), round(busy), each, busy / relay])
    return table


async def _megabytes(lab: Lab, server: Server, workload: Workload, count: int) -> tuple[float, float]:
    """Once it has served a request, and while each stream has had its first token and awaits the next."""
    warm_up = await conversation(lab, server, workload.but(delivery=Delivery.BURST))
    warm_up.check(await warm_up.ask())
    idle, lane = server.megabytes(), await conversation(lab, server, workload)
    streams: list[asyncio.Task[Sample]] = []

    async def open_streams() -> None:
        while len(streams) < count:
            began = asyncio.get_running_loop().create_future()
            streams.append(stream := asyncio.create_task(lane.ask(partial(began.set_result, None))))
            await asyncio.wait((began, stream), return_when=asyncio.FIRST_COMPLETED)

    await asyncio.gather(*(open_streams() for _ in range(OPENING_AT_ONCE)))
    busy, ended_early = server.megabytes(), sum(stream.done() for stream in streams)
    async with lab.client.post(f"{lab.provider.origin}/go-on"):
        for sample in await asyncio.gather(*streams):
            lane.check(sample)
    if ended_early:
        raise BenchError(f"{ended_early} streams through {server.name} did not stay open")
    return idle, busy
