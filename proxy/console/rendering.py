"""The templates' environment. Every value is escaped, and its hidden characters are spelled out."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup, escape

from proxy.common.hidden_characters import visible
from proxy.reporting.summaries import MEANINGS, as_text, gist, origin, shortened, who
from proxy.store.logins import Role
from proxy.store.outcomes import CALLS, STOPPED
from proxy.store.stats import Counts

_AGES = ((86_400, "d"), (3600, "h"), (60, "min"))
_STACKED = (*STOPPED, *reversed([outcome for outcome in CALLS if outcome not in STOPPED]))


def _finalize(value: Any) -> Any:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _url(path: str, **query: Any) -> str:
    given = urlencode({name: value for name, value in query.items() if value is not None}, errors="replace")
    return f"{path}?{given}" if given else path


def _time(seconds: float, style: str = "short") -> Markup:
    """console.js rewrites all styles but `ago` in the reader's own time zone."""
    moment = datetime.fromtimestamp(min(max(seconds, 0), 2**37), UTC)
    age = time.time() - seconds
    ago = next((f"{int(age // length)} {unit} ago" for length, unit in _AGES if age >= length), "just now")
    text = ago if style == "ago" else f"{moment:%Y-%m-%d %H:%M} UTC"
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(
        moment.isoformat(timespec="seconds"), style, text
    )


def _count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}" if noun else f"{number:,}"


def _brief(number: int) -> str:
    for size, letter in (10**9, "B"), (10**6, "M"), (1000, "k"):
        if number >= size:
            return f"{number / size:.1f}".removesuffix(".0") + letter
    return str(number)


def _stacked(counts: Counts, scale: int) -> Iterator[tuple[str, float, float]]:
    """The pieces of a bar, as outcome, start and length in percent. One denial in a million still shows."""
    start = 0.0
    for outcome in filter(counts.get, _STACKED):
        length = max(1, 100 * counts[outcome] / scale)
        yield outcome, round(start, 2), round(length, 2)
        start += length


def _local(seconds: float, zone: tzinfo, style: str) -> str:
    """For a chart, whose labels must be in the zone that its bars were cut in."""
    moment = datetime.fromtimestamp(seconds, zone)
    day, clock = f"{moment:%b} {moment.day}", f"{moment:%H:%M}"
    return {"day": day, "clock": clock, "both": f"{day}, {clock}"}[style]


def sentence(text: str) -> str:
    """Error messages are written as clauses, for the terminal."""
    return text[:1].upper() + text[1:] + ("" if text.endswith(".") else ".")


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("proxy.console"),
    autoescape=True,
    finalize=_finalize,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals |= {"url": _url, "Role": Role, "OUTCOMES": CALLS, "MEANINGS": MEANINGS}
_environment.filters |= {
    "as_text": as_text,
    "brief": _brief,
    "count": _count,
    "gist": gist,
    "local": _local,
    "origin": origin,
    "shortened": shortened,
    "stacked": _stacked,
    "time": _time,
    "total": Counts.total,
    "verbatim": escape,  # For a field whose text comes back, and so must not be spelled out.
    "who": who,
}


def render(template: str, **values: Any) -> str:
    return _environment.get_template(f"{template}.html").render(values)
