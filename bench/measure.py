"""Times lanes against each other. They take short turns, so that a busy machine slows them alike."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, quantiles

from bench.lanes import Lane, Sample

ROUNDS = 5
ROUND_SECONDS = 0.2
WARM_UP_SECONDS = 0.1
LATENCY_SECONDS = 0.35  # For each lane.
PATIENCE = 3  # Times as long, if that gives a lane enough requests for its 99th percentile.
SETTLE_SECONDS = 0.45  # callgate writes allowed calls to its log within 0.4 s.
FEWEST_FOR_P99 = 100


@dataclass
class Cost:
    rounds: list[float]  # Milliseconds of CPU per request.

    @property
    def ms(self) -> float:
        return median(self.rounds)

    def times(self, other: "Cost") -> float:
        return median(mine / theirs for mine, theirs in zip(self.rounds, other.rounds, strict=True))

    def beyond(self, other: "Cost") -> float:
        return median(mine - theirs for mine, theirs in zip(self.rounds, other.rounds, strict=True))


@dataclass
class Times:
    """Of single requests, in milliseconds."""

    whole: list[float]
    first_token: list[float]

    @property
    def median(self) -> float:
        return median(self.whole)

    @property
    def p99(self) -> float | None:
        enough = len(self.whole) >= FEWEST_FOR_P99
        return quantiles(self.whole, n=100, method="inclusive")[-1] if enough else None


async def costs(lanes: Sequence[Lane], effort: float, rounds: int = ROUNDS) -> list[Cost]:
    """Each lane needs a server of its own, as all that a server does until its next round counts for it."""
    for lane in lanes:
        await load(lane, WARM_UP_SECONDS * min(effort, 1))
    clocks: list[list[float]] = [[] for _ in lanes]
    served: list[list[int]] = [[] for _ in lanes]
    for _ in range(max(1, round(rounds * effort))):
        for lane, clock, counts in zip(lanes, clocks, served, strict=True):
            clock.append(lane.server.cpu_seconds())
            counts.append(await load(lane, ROUND_SECONDS * min(1, rounds * effort)))
    await asyncio.sleep(SETTLE_SECONDS * min(effort, 1))
    for lane, clock in zip(lanes, clocks, strict=True):
        clock.append(lane.server.cpu_seconds())
    return [
        Cost([1e3 * (clock[at + 1] - clock[at]) / count for at, count in enumerate(counts)])
        for clock, counts in zip(clocks, served, strict=True)
    ]


async def load(lane: Lane, seconds: float) -> int:
    """Keeps the lane's clients busy, each for one request or more. Returns how many were served."""
    deadline, samples = time.monotonic() + seconds, []

    async def client() -> None:
        samples.append(await lane.ask())
        while time.monotonic() < deadline:
            samples.append(await lane.ask())

    await asyncio.gather(*(client() for _ in range(lane.clients)))
    for sample in samples:
        lane.check(sample)
    return len(samples)


async def latencies(lanes: Sequence[Lane], effort: float, *, tail: bool = False) -> list[Times]:
    """One request at a time, always to the lane that has had the least time so far."""
    spent, seconds = dict.fromkeys(lanes, 0.0), LATENCY_SECONDS * effort
    samples: dict[Lane, list[Sample]] = {lane: [] for lane in lanes}

    def needs_more(lane: Lane) -> bool:
        count, used = len(samples[lane]), spent[lane]
        tail_is_near = count < FEWEST_FOR_P99 and used * FEWEST_FOR_P99 < count * seconds * PATIENCE
        return used < seconds or (tail and tail_is_near)

    while any(map(needs_more, lanes)):
        lane = min(lanes, key=spent.__getitem__)
        samples[lane].append(sample := await lane.ask())
        spent[lane] += sample.seconds
    for lane in lanes:
        for sample in samples[lane]:
            lane.check(sample)
    return [
        Times([1e3 * s.seconds for s in each], [1e3 * s.first_token for s in each if s.first_token])
        for each in samples.values()
    ]
