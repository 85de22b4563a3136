"""The commands of a shell line as they are written: nothing is expanded, and each word knows its place."""

import re
from collections.abc import Iterator, Sequence

from policy.actions.budget import Budget
from policy.actions.shell.posix import Parser
from policy.actions.shell.syntax import Script, Simple, Word

_QUOTING = re.compile(r"""\$?'([^']*+)'?|"((?:[^"\\]++|\\.)*+)"?|\\(.)|([^'"\\$]++|.)""", re.S)
_IN_DOUBLE_QUOTES = re.compile(r"""\\(["\\$`])|(.[^\\]*+)""", re.S)
_has_quoting = re.compile(r"""['"\\]""").search


class Located(str):
    """Text without its quotes. `places` has the position in the source of each character."""

    places: Sequence[int]
    starts_quoted = False

    def __new__(cls, text: str, places: Sequence[int]) -> "Located":
        located = super().__new__(cls, text)
        located.places = places
        return located

    def part(self, start: int, end: int | None = None) -> "Located":
        return Located(self[start:end], self.places[start:end])


def unquoted(word: Located) -> Located:
    if not _has_quoting(word):
        return word
    pieces = list(_literal_pieces(word))
    text = "".join(word[start:end] for start, end in pieces)
    plain = Located(text, [place for start, end in pieces for place in word.places[start:end]])
    plain.starts_quoted = word.startswith(("'", '"', "$'"))
    return plain


def _literal_pieces(word: str) -> Iterator[tuple[int, int]]:
    for piece in _QUOTING.finditer(word):
        if piece[2] is None:
            yield piece.span(piece.lastindex or 0)
        else:
            inner = _IN_DOUBLE_QUOTES.finditer(word, *piece.span(2))
            yield from (each.span(each.lastindex or 0) for each in inner)


class LocatedCommand:
    """Words and redirection targets still have their quotes."""

    def __init__(self, command: Simple) -> None:
        self.words = [word for word in command.words if isinstance(word, Located)]
        self.redirects = [
            (each.operator, each.target) for each in command.redirects if isinstance(each.target, Located)
        ]


def pipelines(line: Located, budget: Budget) -> list[list[LocatedCommand]]:
    """All of them, also those in groups, loops and `$(...)`. Raises PastLimit."""
    parser = _LocatingParser(line, budget)
    parser.script()
    return [
        [LocatedCommand(command) for command in pipeline if isinstance(command, Simple)]
        for pipeline in parser.pipelines
    ]


class _LocatingParser(Parser):
    takes_runs = False

    def __init__(self, text: str, budget: Budget) -> None:
        super().__init__(text, budget)
        self.pipelines: Script = []

    def script(self, end: str = "", *, one_command: bool = False) -> Script:
        script = super().script(end, one_command=one_command)
        self.pipelines += script
        return script

    def word(self, *, in_braces: bool = False) -> Word:
        start = self.at
        word = super().word(in_braces=in_braces)
        return self.text.part(start, self.at) if isinstance(self.text, Located) else word
