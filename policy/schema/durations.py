"""Times as people write them: 90s, 1.5h, 7 days, 2026-03-02T09:30+01:00."""

import re
from datetime import datetime

_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) *([a-z]+)")
_UNITS = {
    spelling: seconds
    for unit, seconds in {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}.items()
    for spelling in (unit[0], unit[:3], unit, unit + "s")
}


def seconds_in(text: str) -> float | None:
    found = _DURATION.fullmatch(text.strip().lower())
    return float(found[1]) * _UNITS[found[2]] if found and found[2] in _UNITS else None


def instant(text: str) -> float:
    """The Unix time of an ISO 8601 time with an offset, or ValueError."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None or not 1 < moment.year < 9999:
        raise ValueError(f'"{text}" is not a time with an offset, such as 2026-03-02T09:30+01:00')
    return moment.timestamp()
