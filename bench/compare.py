"""One workload through several servers, each beside the relay and beside no proxy at all."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median

from bench import measure
from bench.lab import Lab
from bench.measure import Cost, Times
from bench.report import Cell
from bench.script import Delivery
from bench.servers import Server
from bench.workloads import Conversation, Workload, conversation

COLUMNS = ("CPU ms", "× relay", "Added ms", "Added p99", "First token", "MB")
FIRST_TOKEN_EFFORT = 0.4  # Only its median is reported, which needs fewer requests.


@dataclass
class Result:
    cost: Cost
    cells: list[Cell]  # Under COLUMNS.


async def compare(
    lab: Lab,
    entries: Sequence[tuple[Server, Workload]],
    rounds: int = measure.ROUNDS,
    one_client: Collection[str] = (),
) -> list[Result]:
    """The relay's result, then each entry's. The servers named in `one_client` are too slow for more."""
    plain, effort = entries[0][1].unguarded(), lab.options.effort
    entries = [(lab.provider, plain), (lab.relay, plain), *entries]
    lanes = [await conversation(lab, server, workload) for server, workload in entries]
    for lane in lanes:
        if lane.server.name in one_client and not plain.script.gap:
            lane.clients = 1
    costs = await measure.costs(lanes[1:], effort, min(rounds, 3) if plain.script.gap else rounds)
    direct, *times = await _timed(lanes, Delivery.BURST, effort)
    first_tokens = await _added_first_tokens(lanes, effort) if plain.script.has_first_token else None
    results = []
    for at, (lane, cost, own) in enumerate(zip(lanes[1:], costs, times, strict=True)):
        p99 = own.p99 and direct.p99 and own.p99 - direct.p99
        added = [own.median - direct.median, p99, first_tokens[at] if first_tokens else None]
        results.append(Result(cost, [cost.ms, cost.times(costs[0]), *added, round(lane.server.megabytes())]))
    return results


async def _added_first_tokens(lanes: list[Conversation], effort: float) -> list[float]:
    times = await _timed(lanes, Delivery.PAUSE, effort * FIRST_TOKEN_EFFORT)
    direct, *others = (median(each.first_token) for each in times)
    return [other - direct for other in others]


async def _timed(lanes: list[Conversation], delivery: Delivery, effort: float) -> list[Times]:
    """Not event by event: a proxy would then work while the provider writes, which hides its delay."""
    for lane in lanes:
        await lane.deliver(delivery)
    return await measure.latencies(lanes, effort, tail=delivery is Delivery.BURST)
