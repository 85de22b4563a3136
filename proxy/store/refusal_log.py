"""Logs refusals at a bounded rate, since anyone can cause one. Those past the rate are logged as a count."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from proxy.store.records import Record

BURST = 60  # Records of one group, before its refusals are folded.
REFILL_SECONDS = 60  # After that, the group earns one more in this time.
FIRST_SUMMARY_SECONDS, SUMMARY_SECONDS = 5, 60
MAX_GROUPS = 1000
MAX_SOURCES = 10  # Named in one summary.
MAX_REASON = 1000


class _Group:
    """The refusals with one error code and team."""

    def __init__(self, add: Callable[[Record], None]) -> None:
        self._add = add
        self._allowance, self._refilled = float(BURST), time.monotonic()
        self._next_summary = 0.0
        self._first: Record | None = None  # Of those that are folded now.
        self._timer: asyncio.TimerHandle | None = None
        self._sources: Counter[str] = Counter()

    def note(self, record: Record, source: str) -> None:
        now = time.monotonic()
        self._allowance = min(BURST, self._allowance + (now - self._refilled) / REFILL_SECONDS)
        self._refilled = now
        if self._allowance >= 1:
            self._allowance -= 1
            self._add(record)
            return
        is_named = source in self._sources or len(self._sources) < MAX_SOURCES
        self._sources[source if is_named else "(others)"] += 1
        if self._first is None:
            delay = max(FIRST_SUMMARY_SECONDS, self._next_summary - now)
            self._first, self._timer = record, asyncio.get_running_loop().call_later(delay, self.summarise)

    def summarise(self) -> None:
        if not (self._first and self._timer):
            return
        self._timer.cancel()
        first, sources, count = self._first, self._sources, self._sources.total()
        self._first, self._sources = None, Counter()
        self._next_summary = time.monotonic() + SUMMARY_SECONDS
        reason = f"{count:,} more of these, not logged one by one. The first: {first.reason}"
        detail = {"folded": count, "since": first.time, "from": dict(sources)}
        self._add(
            Record(
                kind="refusal", rule=first.rule, team=first.team, run=first.run, reason=reason, detail=detail
            )
        )


class RefusalLog:
    def __init__(self, add: Callable[[Record], None]) -> None:
        self._add = add
        self._groups: dict[tuple[str, str, bool], _Group] = {}

    def note(self, record: Record, address: str | None) -> None:
        """`record.rule` is the error code. A flood hides no other code, no other team and no known caller."""
        record.reason = record.reason[:MAX_REASON]
        record.detail = {"address": address} if address else None
        name = record.agent or record.login
        key = record.rule, record.team, bool(name)
        if key not in self._groups and len(self._groups) >= MAX_GROUPS:
            key, record.team = (record.rule, "", False), ""
        if key not in self._groups:
            self._groups[key] = _Group(self._add)
        self._groups[key].note(record, name or address or "(unknown)")

    def close(self) -> None:
        for group in self._groups.values():
            group.summarise()
