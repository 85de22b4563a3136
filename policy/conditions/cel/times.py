"""The parts of a timestamp in a time zone, numbered as CEL numbers them."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from policy.conditions.cel import library
from policy.schema.yamlfile import closest

NUMBERS: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda time: time.year,
    "getMonth": lambda time: time.month - 1,
    "getDate": lambda time: time.day,
    "getDayOfMonth": lambda time: time.day - 1,
    "getDayOfYear": lambda time: time.timetuple().tm_yday - 1,
    "getDayOfWeek": lambda time: time.isoweekday() % 7,
    "getHours": lambda time: time.hour,
    "getMinutes": lambda time: time.minute,
    "getSeconds": lambda time: time.second,
}
TEXTS: dict[str, Callable[[datetime], str]] = {
    "localDate": lambda time: time.date().isoformat(),
    "localTime": lambda time: f"{time:%H:%M}",
}
PARTS: dict[str, Callable[[datetime], Any]] = {**NUMBERS, **TEXTS}

_OFFSET = re.compile(r"([-+]?)([01]\d|2[0-3]):([0-5]\d)")


@lru_cache(maxsize=256)
def zone(name: str) -> tzinfo:
    if offset := _OFFSET.fullmatch(name):
        return timezone(timedelta(hours=int(offset[2]), minutes=int(offset[3])) * int(f"{offset[1]}1"))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'there is no time zone "{name}"') from None


def check_zone(name: str) -> None:
    try:
        zone(name)
    except ValueError as error:
        hint = closest(name, available_timezones()) or '; write one such as "Europe/Berlin" or "+05:30"'
        raise ValueError(f"{error}{hint}") from None


def part(name: str, value: Any, zone_name: str | None = None) -> Any:
    if isinstance(value, datetime):
        return PARTS[name](value if zone_name is None else value.astimezone(zone(zone_name)))
    if zone_name is not None:
        raise TypeError
    return library.apply(f"x.{name}()", value)  # A duration has some of these too.
