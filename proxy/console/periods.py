"""Periods of time in the reader's own zone. A chart and the list behind it take theirs from here."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Struct

from proxy.store.rollups import DAY, HOUR, MINUTE

ZONE_HEADER = "X-Callgate-Zone"


def zone_named(name: str) -> tzinfo:
    """UTC for a script that names no zone. The pages say which zone they use."""
    try:
        return ZoneInfo(name[:64])
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return UTC


def start_of(day: date, zone: tzinfo, hour: int = 0) -> float:
    return datetime.combine(day, time(hour), zone).timestamp()


class Period(Struct, frozen=True):
    title: str
    step: int  # Seconds in one bar, unless the clocks change during it.
    bars: int  # A multiple of the chart's six labels.

    def edges(self, now: float, zone: tzinfo) -> list[float]:
        """Where each bar starts, and where the last one ends. That is the bar that holds `now`."""
        local = datetime.fromtimestamp(now, zone)
        if self.step < HOUR:
            current = int(now) - (local.minute * MINUTE + local.second) % self.step
            return [current + self.step * number for number in range(1 - self.bars, 2)]
        # Longer bars follow the wall clock, so that a day is a day of the calendar.
        days = (local.date() + timedelta(number) for number in range(-self.bars * self.step // DAY - 1, 2))
        edges = sorted(
            {start_of(day, zone, hour) for day in days for hour in range(0, 24, self.step // HOUR)}
        )
        end = next(at for at, edge in enumerate(edges) if edge > now)
        return edges[end - self.bars : end + 1]


PERIODS = {
    "1h": Period("1 hour", MINUTE, 60),
    "24h": Period("24 hours", HOUR // 2, 48),
    "7d": Period("7 days", 4 * HOUR, 42),
    "30d": Period("30 days", DAY, 30),
}
AGES = {name: period.step * period.bars for name, period in PERIODS.items()}
