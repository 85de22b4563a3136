"""A format's patterns, in RE2: both they and the text may come from anyone, and time must stay linear."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct

from policy.actions.json_values import Unjudgeable

MAX_READINGS = 1024  # Of one reply.

# Agents match with Python, whose classes are wider than RE2's.
_WIDER = {r"\s": r"\s\v\x1c-\x1f\x85\p{Z}", r"\d": r"\p{Nd}"}
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", re.S)


class Found(Struct):
    """A match. Its positions count bytes."""

    end: int  # Of the whole match, or the start of its group `body`.
    groups: dict[str, str]
    first_group: str


class Budget:
    """Calls may overlap, so the text that is read again for each needs a limit."""

    def __init__(self, size: int) -> None:
        self._left, self._readings = 16 * size + (1 << 20), 0

    def spend(self, size: int, readings: int = 0) -> None:
        self._left -= size + 16
        self._readings += readings
        if self._left < 0 or self._readings > MAX_READINGS:
            raise Unjudgeable("it holds too many calls, or calls inside each other")


@lru_cache(maxsize=1024)
def compiled(source: str, literal_start: str = "") -> Any:
    """Raises ValueError."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(encoded(source), options)
        return re2.compile(encoded(f"{re2.escape(literal_start)}(?:{_TOKEN.sub(_widened, source)})"), options)
    except re2.error as error:
        problem = error.args[0].decode(errors="replace")
        raise ValueError(f"the pattern is not valid RE2, which has no look-around: {problem}") from None


def _widened(token: re.Match[str]) -> str:
    if token[0] in _WIDER:
        return f"[{_WIDER[token[0]]}]"
    return re.sub(r"\\.", lambda escape: _WIDER.get(escape[0], escape[0]), token[0])


def encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def decoded(data: bytes) -> str:
    return data.decode(errors="replace")


def groups_in(source: str, text: str) -> Iterator[dict[str, str]]:
    """The named groups of each match."""
    return map(_groups, compiled(source).finditer(encoded(text)))


def _groups(match: Any) -> dict[str, str]:
    named = {name if isinstance(name, str) else name.decode(): at for name, at in match.re.groupindex.items()}
    return {name: decoded(match.group(at) or b"") for name, at in named.items()}


def spans(
    pattern: Any, close: str, data: bytes, budget: Budget, *, overlap: bool, with_mark: bool = False
) -> Iterator[tuple[Found, bytes, bool]]:
    """Each match of `pattern`, what follows it up to `close`, and whether `close` came.

    With `overlap`, a match inside another's span counts too, so it cannot matter where a parser starts.
    """
    at = 0
    while at <= len(data) and (match := pattern.search(data, at)):
        body_group = pattern.groupindex.get("body") or pattern.groupindex.get(b"body")
        start = max(match.start(body_group), match.start()) if body_group else match.end()
        start = match.start() if with_mark else start
        found = Found(start, _groups(match), decoded(next(filter(None, match.groups()), b"")))
        found.groups.pop("body", None)
        mark = encoded(close.replace("{key}", found.first_group))
        end = data.find(mark, start) if mark else -1
        body = data[start:] if end < 0 else data[start:end]
        budget.spend(match.end() - match.start() + len(body))
        yield found, body, end >= 0
        if not overlap and end < 0:
            return
        at = match.start() + 1 if overlap else end + len(mark)
