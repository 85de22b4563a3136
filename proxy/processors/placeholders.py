"""The stand-ins for private values in one request, and the way back from them."""

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from proxy.jsontext import dumps
from proxy.scanner import Pattern, Scanner, Span, replace

SECRET = "SECRET"
MIN_RECOGNISED = 8  # A shorter value, or a plain word, turns up by chance.

# Models sometimes leave the brackets out.
_PLACEHOLDER = re.compile(r"(\[)?((?:SECRET|EMAIL|PHONE|CARD|IBAN|NATIONAL_ID|IP)_[0-9a-f]{12})(?(1)\])")


class Sighting(NamedTuple):
    placeholder: str
    position: int  # Of the first part that held the value.


class Placeholders:
    def __init__(self) -> None:
        self.key = b""
        self.has_plain_values = False  # Some were known only `by_context`, and may turn up without it.
        self.has_secrets = False
        self.position = 0  # Of the part being read.
        self._values: dict[str, str] = {}  # By placeholder, without its brackets.
        self._sightings: dict[str, Sighting] = {}  # By value, plain and as JSON spells it.
        self._scanner: Scanner | None = None

    def digest(self, value: str) -> str:
        return blake2b(value.encode(errors="surrogatepass"), key=self.key, digest_size=6).hexdigest()

    def of(self, label: str, value: str, *, by_context: bool) -> str:
        """The placeholder for a value, which from now on leads back to it."""
        value = self.reveal(value)  # It may enclose an earlier processor's placeholder.
        name = f"{label}_{self.digest(value)}"
        self._values[name] = value
        self.has_secrets |= label == SECRET
        if len(value) >= MIN_RECOGNISED and not value.isalpha():
            self.has_plain_values |= by_context
            for spelling in (value, dumps(value)[1:-1].decode(), json.dumps(value)[1:-1]):
                known = self._sightings.get(spelling)
                if known is None or known.position > self.position:
                    self._sightings[spelling], self._scanner = Sighting(f"[{name}]", self.position), None
        return f"[{name}]"

    def reveal(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self._values.get(found[2], found[0]), text)

    def named_in(self, text: str) -> list[str]:
        """The placeholders in `text` that lead to a value."""
        return [found[2] for found in _PLACEHOLDER.finditer(text) if found[2] in self._values]

    def has_secret_in(self, text: str) -> bool:
        """As a placeholder, or spelled out."""
        return any(name.startswith(SECRET) for name in self.named_in(self.conceal(text)))

    def lost_in(self, text: str) -> list[str]:
        """The placeholders in `text` whose values this request does not hold."""
        return [
            found[0] for found in _PLACEHOLDER.finditer(text) if found[1] and found[2] not in self._values
        ]

    def value_of(self, name: str) -> str:
        return self._values[name]

    def has_value_in(self, data: Any) -> bool:
        """A quick look at JSON data. False proves that `conceal` would change none of its strings."""
        return bool(self._sightings and self._finder().find(dumps(data).decode()))

    def _finder(self) -> Scanner:
        self._scanner = self._scanner or _scanner_for(frozenset(self._sightings))
        return self._scanner

    def conceal(self, text: str, position: float = float("inf")) -> str:
        """Replaces the values seen up to `position`. A later part must not change an earlier one."""
        if not self._sightings or len(text) < MIN_RECOGNISED:
            return text
        if not (found := self._finder().find_again(text)):
            return text
        spans = (self._seen(text, span, position) for span in found)
        return replace(text, filter(None, spans), lambda span: span.kind)

    def _seen(self, text: str, span: Span, position: float) -> Span | None:
        start = span.start
        for end in range(span.end, start + MIN_RECOGNISED - 1, -1):
            sighting = self._sightings.get(text[start:end])
            if sighting and sighting.position <= position and not _splits_a_number(text, start, end):
                return Span(start, end, sighting.placeholder)
        return None


@lru_cache(maxsize=64)
def _scanner_for(values: frozenset[str]) -> Scanner:
    # In this order RE2 shares the values' beginnings, and tries a value before any that it begins with.
    return Scanner([Pattern("", "|".join(map(re.escape, sorted(values, reverse=True))))])


def _splits_a_number(text: str, start: int, end: int) -> bool:
    return any(at > 0 and at < len(text) and text[at - 1 : at + 1].isdigit() for at in (start, end))


def with_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON data with each string and key changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): with_strings(item, change) for key, item in value.items()}
    return [with_strings(item, change) for item in value] if isinstance(value, list) else value


def strings_in(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            waiting += [*item, *item.values()]
        elif isinstance(item, list):
            waiting += item
