"""Lengths of time as people write them: 90s, 1.5h, 7 days."""

import re

_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) *([a-z]+)")
_UNITS = {
    spelling: seconds
    for unit, seconds in {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}.items()
    for spelling in (unit[0], unit[:3], unit, unit + "s")
}


def seconds_in(text: str) -> float | None:
    found = _DURATION.fullmatch(text.strip().lower())
    return float(found[1]) * _UNITS[found[2]] if found and found[2] in _UNITS else None
