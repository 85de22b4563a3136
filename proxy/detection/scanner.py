"""Finds many patterns in text, whole or still arriving, in linear time.

One pass of an RE2 set tells which patterns occur at all, and only those are run again for their places.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

CONTEXT = 64  # Characters before a match that can decide whether it counts.
REMEMBERED = 50_000  # Texts and spans that one scanner keeps the answers for.
_MEMORY = 64 << 20  # The most that one automaton may grow to.

# A piece of RE2 syntax that only gives structure, or else (group 1) one that tests the text.
_SYNTAX = re.compile(
    r"\(\?P?<\w+>|\(\?[imsU-]*[:)]|[()|*+?]|\{\d+(?:,\d*)?\}"
    r"|(\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]|\\[pPx]\{[^}]*\}|\\x..|\\[pP].|\\[0-7]{1,3}|\\.|.)",
    re.DOTALL,
)


class Span(NamedTuple):
    start: int
    end: int
    kind: str


class Match(NamedTuple):
    """All the text that a pattern took, and the span in it if the checks hold."""

    start: int
    end: int
    span: Span | None


class Pattern(NamedTuple):
    kind: str
    regex: str  # The span is the one group that matched, or else the whole match.
    check: Callable[[str], object] = bool
    trim: Callable[[str], str] | None = None  # Drops what the regex could not tell from the value's end.
    not_after: re.Pattern[str] | None = None  # Searched for in the `CONTEXT`, so it ends in `\Z`.


class Scanner:
    """With `latin_only`, characters beyond Latin-1 read as `?`, which saves converting the text."""

    def __init__(self, patterns: Sequence[Pattern], *, latin_only: bool = False, groups: bool = True) -> None:
        self._patterns, self._groups = patterns, groups
        self._encoding = "latin-1" if latin_only else "utf-8"
        self._compiled: dict[int, Any] = {}
        self._answers: dict[tuple[int, int], list[Span]] = {}
        self._remembered = 0

    def find(self, text: str) -> list[Span]:
        """The spans in `text`, in order. Those that overlap are joined."""
        matches = self.matches(text)
        return spans_of(matches) if matches else []

    def find_again(self, text: str) -> list[Span]:
        """`find`, for history, which comes back on every turn. Keeps the text's keyed hash, not the text."""
        key = hash(text), len(text)
        if (spans := self._answers.get(key)) is None:
            if self._remembered > REMEMBERED:
                self._answers, self._remembered = {}, 0
            spans = self._answers[key] = self.find(text)
            self._remembered += 1 + len(spans)
        return spans

    def matches(self, text: str, start: int = 0) -> list[Match]:
        if not (hits := self._all.Match(text.encode(self._encoding, "replace"))):
            return []
        data = self._readable(text)
        return [match for at in sorted(hits) for match in self._of(at, data, text, start)]

    def unsettled(self, text: str, start: int) -> int:
        """Where the first match begins that more text could complete or change. Else the text's length."""
        return int(self._beginnings.search(self._readable(text), start).start())

    def _readable(self, text: str) -> bytes | str:
        """The same number of characters, so that places carry over. RE2 refuses lone surrogates."""
        if self._encoding == "latin-1" or text.isascii():
            return text.encode("latin-1", "replace")
        return text.encode(errors="replace").decode()

    def _of(self, at: int, data: bytes | str, text: str, start: int) -> Iterable[Match]:
        kind, regex, check, trim, not_after = self._patterns[at]
        if at not in self._compiled:
            self._compiled[at] = self.compile(regex)
        for match in self._compiled[at].finditer(data, start):
            first, last = match.span((self._groups and match.lastindex) or 0)
            value = text[first:last]
            if not_after and not_after.search(text[max(first - CONTEXT, 0) : first]):
                value = ""
            elif trim:
                value = trim(value)
            span = Span(first, first + len(value), kind) if value and check(value) else None
            yield Match(match.start(), match.end(), span)

    def compile(self, regex: str) -> Any:
        """Raises ValueError for a faulty `regex`."""
        import re2

        try:
            return re2.compile(regex.encode(errors="replace"), self._options)
        except re2.error as error:
            raise ValueError(error.args[0].decode(errors="replace")) from None

    @cached_property
    def _options(self) -> Any:
        import re2

        options = re2.Options()
        options.log_errors, options.max_mem = False, _MEMORY
        if self._encoding == "latin-1":
            options.encoding = re2.Options.Encoding.LATIN1
        return options

    @cached_property
    def _all(self) -> Any:
        import re2

        patterns = re2.Set.SearchSet(self._options)
        for pattern in self._patterns:
            patterns.Add(pattern.regex.encode(errors="replace"))
        patterns.Compile()
        return patterns

    @cached_property
    def _beginnings(self) -> Any:
        either = "|".join(f"(?:{_or_its_beginning(pattern.regex)})" for pattern in self._patterns)
        return self.compile(rf"(?:{either}|)\z")


def _or_its_beginning(regex: str) -> str:
    """RE2 has no partial matching. So each test may be met by the end of the text instead."""

    def loosened(piece: re.Match[str]) -> str:
        opens_group = piece[0] == "(" or piece[0].endswith(">")
        return rf"(?:{piece[1]}|\z)" if piece[1] else "(?:" if opens_group else piece[0]

    unquoted = re.sub(
        r"(?s)\\Q(.*?)(?:\\E|\Z)|\\.", lambda m: m[0] if m[1] is None else re.escape(m[1]), regex
    )
    return _SYNTAX.sub(loosened, unquoted)


def spans_of(matches: Iterable[Match]) -> list[Span]:
    """Where two patterns find the same text, the earlier one names it."""
    spans: list[Span] = []
    for span in sorted((match.span for match in matches if match.span), key=lambda span: span.start):
        if spans and span.start < spans[-1].end:
            spans[-1] = spans[-1]._replace(end=max(span.end, spans[-1].end))
        else:
            spans.append(span)
    return spans


def replace(text: str, spans: Iterable[Span], substitute: Callable[[Span], str]) -> str:
    pieces: list[str] = []
    done = 0
    for span in spans:
        pieces += text[done : span.start], substitute(span)
        done = span.end
    return "".join(pieces) + text[done:]
