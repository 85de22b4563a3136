"""Counts what the proxy does, for Prometheus.

A count is one addition in a dictionary. Workers write theirs to a shared folder, and a scrape sums those.
"""

import asyncio
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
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
MAX_TEAMS = 100  # That get a label of their own while `teams` lists none. Tokens can name any number.
OTHER_TEAMS = "(other)"
# The upper bounds of the histograms' buckets, in seconds.
BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)

COUNTERS = {
    "requests": ("Responses to agents.", "api", "status", "team"),
    "refusals": ("Requests that the proxy refused or could not serve.", "code", "team"),
    "over_budget": ("Requests that came past a budget.", "budget", "mode", "team"),
    "verdicts": ("Decisions, by the rule that made them.", "kind", "verdict", "rule", "mode", "team"),
    "tokens": ("Tokens that providers reported, in all rounds.", "direction", "team"),
    "rounds_without_usage": ("Rounds whose tokens the provider did not report.", "team"),
    "extra_rounds": ("Rounds asked for after a denial.", "team"),
    "extra_round_tokens": ("Tokens of those rounds.", "direction", "team"),
    "log_records_dropped": ("Log records lost while the store was out of reach.",),
    "feed_lines_dropped": ("Lines left out of standard output, because it was not read.",),
    "provider_failures": ("Requests that a provider failed: no connection, a timeout or a 5xx.", "provider"),
}
HISTOGRAMS = {
    "hold_seconds": "From the first held piece of a call to the end of its response.",
    "added_latency_seconds": "From a request's last byte until it is sent on, plus from the provider's last "
    "byte to the end of the response, without waits for approval.",
}
GAUGES = {
    "open_requests": ("Requests being served.",),
    "policy_problems": ("Policy files whose newest text is not in force.",),
    "config_problems": ("Files of teams or provider keys whose newest text is not in force.",),
    "restart_needed": ("1 if the config file has changes that take a restart.",),
    "team_refused": (
        "1 if all of a team's requests are refused, as its policy file has never loaded.",
        "team",
    ),
    "provider_down": ("1 from a provider's failure until its next good answer.", "provider"),
    "store_problems": ("Workers whose store is down or lost, or refused the last write to the log.",),
    "workers": ("Processes that are running.",),
}
_ADDED_UP = frozenset({"open_requests", "store_problems", "workers"})  # Of other gauges, the highest counts.

Counts = dict[tuple[str | int, ...], float]  # By name and labels. A histogram's are its team and its bucket.
Reading = Callable[[], float | Mapping[str, float]]  # A mapping is by the value of the metric's one label.


class Metrics:
    def __init__(self, shared_folder: Path | None, teams: Collection[str] = ()) -> None:
        self._folder, self._listed_teams = shared_folder, teams
        self._counts: Counts = defaultdict(float)
        self._shared = b""
        self._teams = {""}  # That have a label.
        self.readings: dict[str, Reading] = {"workers": lambda: 1}  # Read on demand.

    def team(self, name: str) -> str:
        """The value of the label `team`."""
        if name not in self._teams:
            if not (name in self._listed_teams if self._listed_teams else len(self._teams) <= MAX_TEAMS):
                return OTHER_TEAMS
            self._teams.add(name)
        return name

    def count(self, *name_and_labels: str | int) -> None:
        self._counts[name_and_labels] += 1

    def time(self, name: str, team: str, seconds: float) -> None:
        team = self.team(team)
        self._counts[name, team, bisect_left(BOUNDS, seconds)] += 1
        self._counts[name, team, "sum"] += seconds

    def on_record(self, record: Record) -> None:
        if record.verdict:
            team = self.team(record.team)
            self._counts["verdicts", record.kind, record.verdict, record.rule, record.mode, team] += 1

    def spend(self, team: str, turns: list[Turn]) -> None:
        counts, team = self._counts, self.team(team)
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
        own = dict(self._counts)
        for name, read in self.readings.items():
            if isinstance(reading := read(), Mapping):
                own.update(((name, label), value) for label, value in reading.items())
            else:
                own[name,] = reading
        return own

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
            if name not in GAUGES or (is_alive and name in _ADDED_UP):
                sums[name, *labels] += value
            elif is_alive:
                sums[name, *labels] = max(sums[name, *labels], value)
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
        for kind, table in (core.CounterMetricFamily, COUNTERS), (core.GaugeMetricFamily, GAUGES):
            for name, (text, *labels) in table.items():
                family = kind(f"callgate_{name}", text, labels=labels)
                keys = [key for key in counts if key[0] == name] if labels else [(name,)]
                for key in keys:
                    family.add_metric([str(label) for label in key[1:]], counts.get(key, 0))
                yield family
        bounds = [*(str(float(bound)) for bound in BOUNDS), "+Inf"]
        for name, text in HISTOGRAMS.items():
            histogram = core.HistogramMetricFamily(f"callgate_{name}", text, labels=["team"])
            for team in sorted({"", *(str(key[1]) for key in counts if key[0] == name)}):
                totals = accumulate(counts.get((name, team, bucket), 0) for bucket in range(len(bounds)))
                buckets = list(zip(bounds, totals, strict=True))
                histogram.add_metric([team], buckets, counts.get((name, team, "sum"), 0))
            yield histogram
