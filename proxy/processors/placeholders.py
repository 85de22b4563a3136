"""The stand-ins for private values in one request, and the way back from them."""

import json
import math
import re
from collections.abc import Callable, Collection, Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

from proxy.common.jsontext import dumps
from proxy.detection.scanner import Span, replace

SECRET = "SECRET"
# A value is searched for by its prefix. Shorter values and plain words are skipped: they match by chance.
PREFIX_LENGTH = 8
FEW_PREFIXES = 128  # Past this, one slow pass over a text is quicker than a search for each.

# Models sometimes leave the brackets out.
_PLACEHOLDER = re.compile(r"(\[)?((?:SECRET|EMAIL|PHONE|CARD|IBAN|NATIONAL_ID|IP)_[0-9a-f]{12})(?(1)\])")


class Occurrence(NamedTuple):
    placeholder: str
    position: int  # Of the first part that held the value.


class Placeholders:
    def __init__(self) -> None:
        self.key = b""
        self.position = 0  # Of the part being read.
        self.has_secrets = False
        self.contextual: set[str] = set()  # Prefixes of values that a detector finds only in context.
        self._values: dict[str, str] = {}  # By placeholder, without its brackets.
        self._occurrences: dict[str, Occurrence] = {}  # By value, plain and as JSON spells it.
        self._lengths: dict[str, set[int]] = {}  # Of those values, by prefix.

    def digest(self, value: str) -> str:
        return blake2b(value.encode(errors="surrogatepass"), key=self.key, digest_size=6).hexdigest()

    def of(self, label: str, value: str, *, by_context: bool) -> str:
        """The placeholder for a value, which from now on leads back to it."""
        value = self.reveal(value)  # It may enclose an earlier processor's placeholder.
        name = f"{label}_{self.digest(value)}"
        self._values[name] = value
        self.has_secrets |= label == SECRET
        if len(value) >= PREFIX_LENGTH and not value.isalpha():
            for spelling in {value, dumps(value)[1:-1].decode(), json.dumps(value)[1:-1]}:
                known = self._occurrences.get(spelling)
                if known is None or known.position > self.position:
                    self._occurrences[spelling] = Occurrence(f"[{name}]", self.position)
                self._lengths.setdefault(spelling[:PREFIX_LENGTH], set()).add(len(spelling))
                if by_context:
                    self.contextual.add(spelling[:PREFIX_LENGTH])
        return f"[{name}]"

    def reveal(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self._values.get(found[2], found[0]), text)

    def named_in(self, text: str) -> dict[str, str]:
        """The placeholders in `text` that lead to a value, each with that value."""
        names = (found[2] for found in _PLACEHOLDER.finditer(text))
        return {f"[{name}]": self._values[name] for name in names if name in self._values}

    def lost_in(self, text: str) -> list[str]:
        """The placeholders in `text` whose values this request does not hold."""
        bracketed = (found for found in _PLACEHOLDER.finditer(text) if found[1])
        return [found[0] for found in bracketed if found[2] not in self._values]

    def has_secret_in(self, text: str) -> bool:
        """As a placeholder, or spelled out."""
        return any(name.startswith(f"[{SECRET}") for name in self.named_in(self.conceal(text)))

    def has_value_in(self, data: Any) -> bool:
        """A quick test of JSON data. False proves that `conceal` would change none of its strings."""
        return bool(self._lengths and _offsets(dumps(data).decode(), self._lengths))

    def conceal(self, text: str, position: float = math.inf, *, contextual_only: bool = False) -> str:
        """Replaces the values seen up to `position`. A later part must not change an earlier one."""
        spans: list[Span] = []
        for start in _offsets(text, self.contextual if contextual_only else self._lengths):
            if (not spans or start >= spans[-1].end) and (span := self._value_at(text, start, position)):
                spans.append(span)
        return replace(text, spans, lambda span: span.kind)

    def _value_at(self, text: str, start: int, position: float) -> Span | None:
        for length in sorted(self._lengths[text[start : start + PREFIX_LENGTH]], reverse=True):
            occurrence = self._occurrences.get(value := text[start : start + length])
            end = start + len(value)
            if occurrence and occurrence.position <= position and not _splits_a_number(text, start, end):
                return Span(start, end, occurrence.placeholder)
        return None


def _offsets(text: str, prefixes: Collection[str]) -> list[int]:
    if len(prefixes) > FEW_PREFIXES:
        starts = range(len(text) - PREFIX_LENGTH + 1)
        return [at for at in starts if text[at : at + PREFIX_LENGTH] in prefixes]
    offsets = []
    for prefix in prefixes:
        at = -1
        while (at := text.find(prefix, at + 1)) >= 0:
            offsets.append(at)
    return sorted(offsets)


def _splits_a_number(text: str, start: int, end: int) -> bool:
    return any(0 < at < len(text) and text[at - 1 : at + 1].isdigit() for at in (start, end))


def with_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON data with each string and key changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): with_strings(item, change) for key, item in value.items()}
    return [with_strings(item, change) for item in value] if isinstance(value, list) else value


def text_in(value: Any) -> str:
    """The strings and keys of JSON data, one to a line."""
    return "\n".join(_strings_in(value))


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings_in(item)
