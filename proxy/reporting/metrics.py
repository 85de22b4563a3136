"""Counts what the proxy does, for Prometheus.

A count is one addition in a dictionary. Workers write theirs to a shared folder, and a scrape sums those.
"""

import asyncio
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.common.jsontext import dumps, loads
from proxy.dialects.turn import Turn
from proxy.store import Record

if TYPE_CHECKING:
    from prometheus_client import Metric

SHARE_SECONDS = 0.1
# The upper bounds of the histograms' buckets, in seconds.
BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)

COUNTERS = {
    "requests": ("Responses to agents.", "api", "status"),
    "refusals": ("Requests that the proxy refused or could not serve.", "code"),
    "verdicts": ("Decisions, by the rule that made them.", "kind", "verdict", "rule", "mode", "team"),
    "tokens": ("Tokens that providers reported, in all rounds.", "direction", "team"),
    "rounds_without_usage": ("Rounds whose tokens the provider did not report.", "team"),
    "extra_rounds": ("Rounds asked for after a denial.", "team"),
    "extra_round_tokens": ("Tokens of those rounds.", "direction", "team"),
    "log_records_dropped": ("Log records lost while the store was out of reach.",),
}
HISTOGRAMS = {
    "hold_seconds": "From the first held piece of a call to the end of its response.",
    "added_latency_seconds": "From a request's last byte until it is sent on, plus from the provider's last "
    "byte to the end of the response, without waits for approval.",
}
GAUGES = {
    "open_requests": "Requests being served.",
    "policy_problems": "Policy files whose newest text is not in force, in the worker with the most.",
    "store_problems": "Workers whose store is lost, or refused the last write to the log.",
    "workers": "Processes that are running.",
}

Counts = dict[tuple[str | int, ...], float]  # By name and labels. A histogram's label is its bucket.


class Metrics:
    def __init__(self, shared_folder: Path | None) -> None:
        self._folder = shared_folder
        self._counts: Counts = defaultdict(float)
        self._shared = b""
        self.readings: dict[str, Callable[[], float]] = {"workers": lambda: 1}  # Gauges, read on demand.

    def count(self, *name_and_labels: str | int) -> None:
        self._counts[name_and_labels] += 1

    def time(self, name: str, seconds: float) -> None:
        self._counts[name, bisect_left(BOUNDS, seconds)] += 1
        self._counts[name, "sum"] += seconds

    def on_record(self, record: Record) -> None:
        if record.verdict:
            self._counts["verdicts", record.kind, record.verdict, record.rule, record.mode, record.team] += 1

    def spend(self, team: str, turns: list[Turn]) -> None:
        counts = self._counts
        for turn in turns:
            counts["tokens", "input", team] += turn.input_tokens
            counts["tokens", "output", team] += turn.output_tokens
            if not turn.has_usage:
                counts["rounds_without_usage", team] += 1
            if turn is not turns[0]:
                counts["extra_rounds", team] += 1
                counts["extra_round_tokens", "input", team] += turn.input_tokens
                counts["extra_round_tokens", "output", team] += turn.output_tokens

    def _own(self) -> Counts:
        return {**self._counts, **{(name,): read() for name, read in self.readings.items()}}

    def share(self) -> None:
        if self._folder and (text := dumps(list(self._own().items()))) != self._shared:
            draft = self._folder / f"{os.getpid()}.draft"
            draft.write_bytes(text)
            draft.replace(draft.with_suffix(".json"))
            self._shared = text

    async def keep_sharing(self) -> None:
        while self._folder:
            with suppress(OSError):  # `scrape` reports the error.
                self.share()
            await asyncio.sleep(SHARE_SECONDS)

    async def scrape(self) -> bytes:
        from prometheus_client import generate_latest  # Slow to import, and a start does not need it.

        if self._folder:
            await asyncio.sleep(1.5 * SHARE_SECONDS)  # So that all that was counted before is in the files.
            self.share()
        return generate_latest(_Families(_summed(self._folder) if self._folder else self._own()))


def _summed(folder: Path) -> Counts:
    """Sums the workers' files. A dead worker's counters stay in, because counters must never fall."""
    sums: Counts = defaultdict(float)
    for file in folder.glob("*.json"):
        is_alive = _is_running(int(file.stem))
        for (name, *labels), value in loads(file.read_bytes()):
            if is_alive and name == "policy_problems":
                sums[name,] = max(sums[name,], value)
            elif is_alive or name not in GAUGES:
                sums[name, *labels] += value
    return sums


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


class _Families:
    def __init__(self, counts: Counts) -> None:
        self._counts = counts

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import core

        counts = self._counts
        for name, (text, *labels) in COUNTERS.items():
            family = core.CounterMetricFamily(f"callgate_{name}", text, labels=labels)
            for key, value in counts.items():
                if key[0] == name:
                    family.add_metric([str(label) for label in key[1:]], value)
            yield family
        for name, text in HISTOGRAMS.items():
            totals = accumulate(counts.get((name, bucket), 0) for bucket in range(len(BOUNDS) + 1))
            buckets = list(zip([*(str(float(bound)) for bound in BOUNDS), "+Inf"], totals, strict=True))
            yield core.HistogramMetricFamily(f"callgate_{name}", text, buckets, counts.get((name, "sum"), 0))
        for name, text in GAUGES.items():
            yield core.GaugeMetricFamily(f"callgate_{name}", text, counts.get((name,), 0))
