"""Where a call may open in a reply. This runs on each streamed piece, so it uses only plain text."""

import keyword
import re
from functools import lru_cache

MAX_UNDECIDED = 200  # Characters at a reply's start, past which it is taken to open a call.

# No Python starts with two names in a row, even after a label such as `Thought:`.
_two_words = re.compile(r"\s*+(?:\w++: ++)?(\w++)(?:'\w{1,2}+)? ++(\w++)[ ,.:\n]").match
_first_line = re.compile(r"\s*+[^\n]*+\n").match
_KEYWORDS = frozenset({*keyword.kwlist, *keyword.softkwlist, "type", "lazy"})


class Marks:
    def __init__(self, anywhere: frozenset[str], at_start: frozenset[str]) -> None:
        """An empty mark in `at_start` stands for Python, which any reply but one in prose may be."""
        self._starts = tuple(filter(None, at_start))
        self._may_be_python = "" in at_start
        self._partial_starts = _prefixes(self._starts)
        self._partials = _prefixes(tuple(anywhere))
        self._longest = max(map(len, anywhere), default=0)
        self.search = re.compile("|".join(map(re.escape, sorted(anywhere))) or "(?!)").search
        initials = re.escape("".join(sorted({mark[0] for mark in anywhere})))
        self._initial = re.compile(f"[{initials}]" if initials else "(?!)")
        self.has_initial = self._initial.search

    def partial_at(self, text: str) -> int:
        """Where the text ends in the start of a mark, or else its length."""
        for initial in self._initial.finditer(text, max(len(text) - self._longest, 0)):
            if text[initial.start() :] in self._partials:
                return initial.start()
        return len(text)

    def opens_at_start(self, text: str) -> bool | None:
        """Whether a reply that starts like this is a call as a whole. None if only more text can tell."""
        start = squeezed_start(text)
        if start.startswith(self._starts):
            return True
        if self._may_be_python and not is_prose(text):
            return True if len(text) > MAX_UNDECIDED or _first_line(text) else None
        if start in self._partial_starts:
            return True if len(text) > MAX_UNDECIDED else None
        return False


def squeezed_start(text: str) -> str:
    return "".join(text.lstrip()[:MAX_UNDECIDED].split())


def is_prose(text: str) -> bool:
    """Whether the text is sure not to be Python, however it goes on."""
    words = _two_words(text)
    if not words or not _KEYWORDS.isdisjoint(re.findall(r"\w+", words[0])):
        return False
    starts_string = text[words.end(1)] == "'" and len(words[1]) <= 2 and not words[1].lower().strip("rbuft")
    return not (starts_string or words[1][0].isdigit())  # `1if x else y` is Python too.


def _prefixes(marks: tuple[str, ...]) -> frozenset[str]:
    return frozenset(mark[:length] for mark in marks for length in range(1, len(mark)))


marks_of = lru_cache(maxsize=256)(Marks)
