"""The secrets in shell lines: in a command's words, its standard input, and the scripts that it quotes."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from policy.actions.budget import SCANNED_PER_UNIT, Budget, PastLimit
from policy.actions.programs.table import is_known
from policy.actions.shell.located import Located, LocatedCommand, pipelines, unquoted
from proxy.detection.masking.names import is_written_out
from proxy.detection.masking.words import VARIABLE, Words, reads_secret, secrets_in
from proxy.detection.scanner import Span

MAX_NESTING = 4  # Scripts quoted in scripts, as in `ssh host "sh -c '...'"`.
MAX_VARIABLES = 16
MAX_WORK = 20_000  # About 5,000 words.

# A line goes on after a shell's `\` or `|`, PowerShell's backtick and cmd's `^`.
_CONTINUATION = re.compile(r"\\\r?\n|(?<= )[`^]\r?\n|(?<=\|)[ \r]*+\n|\r(?=\n)")
_STRING = r"""(?:"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_STRINGS = re.compile(_STRING)
# An argument vector in code, JSON or YAML, with a program before it as in `spawn("x", ["-p", ...])`.
_LIST = re.compile(rf"(?:{_STRING},\s*+)?\[\s*+{_STRING}(?:\s*+,\s*+(?:{_STRING}|[\w.]++))++")
_FED_LINE = re.compile(r"(?:[^\\\r\n]|\\(?![nr]))++|\\.")
_BACKTICKED = re.compile(r"`([^`]++)`")
_PRINTERS = frozenset({"echo", "printf", "yes"})
_is_format = re.compile(r"(?:%s|\\n|[\s:])++|-[neE]++").fullmatch
_login = re.compile(r"[\w.@-]++:(?!//)(\S++)").fullmatch
_is_code = re.compile(r"[\w\]]\(|,\s*+$|, \w++=|^ {8}").search
_is_bare_keyword = re.compile(r"[a-z_]++=[A-Za-z_][\w.\[\]]*+,?").fullmatch


class Allowance(Budget):
    """The parsing that one record may cause. Masking runs on the event loop, so it gets less than judging."""

    def __init__(self) -> None:
        super().__init__(0)
        self.left = MAX_WORK

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise PastLimit


def secrets_in_lines(text: str, places: Iterable[int], budget: Allowance) -> list[Span]:
    """Parses only the lines that hold one of `places`, each alone, so the text around may be any language."""
    source = Located(_CONTINUATION.sub(lambda found: " " * len(found[0]), text), range(len(text)))
    found: list[Located] = []
    unread: list[Span] = []
    end = -1
    for place in sorted(places):
        if place > end:
            start = source.rfind("\n", 0, place) + 1
            end = source.find("\n", place) % (len(source) + 1)
            try:
                budget.spend(1)
                found += _in_line(source.part(start, end), source.part(end + 1), budget, 0)
            except PastLimit:
                unread.append(Span(start, end, "unread"))
    with suppress(PastLimit):
        for listed in _LIST.finditer(source) if "[" in text else ():
            strings = [source.part(*each.span()) for each in _STRINGS.finditer(source, *listed.span())]
            budget.spend(len(strings))
            found += secrets_in(list(map(unquoted, strings)))
    return unread + as_spans(_with_variables_resolved(found, source))


def as_spans(values: Iterable[Located]) -> list[Span]:
    given = (value for value in values if is_written_out(value) and not VARIABLE.fullmatch(value))
    return [Span(value.places[0], value.places[-1] + 1, "password") for value in given]


def _in_line(line: Located, following: Located, budget: Budget, depth: int) -> Iterator[Located]:
    is_code = _is_code(line) is not None  # In `f(password=x)`, x is a variable.
    for pipeline in pipelines(line, budget):
        fed: list[Located] = []
        for command in pipeline:
            written = [word for word in command.words if not (is_code and _is_bare_keyword(word))]
            words = [unquoted(word) for word in written]
            budget.spend(len(words) + len(fed))
            fed += _redirected(command, following, budget)
            yield from secrets_in(words)
            if fed and reads_secret(words):
                yield from _passwords_fed(fed, words)
            elif fed and "base64" in words:  # As HTTP's Basic scheme wants it.
                yield from (text.part(login.start(1)) for text in fed if (login := _login(text)))
            fed = _printed(words) or fed
            for script in _scripts_in(words) if depth < MAX_NESTING else ():
                yield from _in_line(script, following, budget, depth + 1)


def _scripts_in(words: Words) -> Iterator[Located]:
    for word in words:
        if "`" in word:
            yield from (word.part(*found.span(1)) for found in _BACKTICKED.finditer(word))
        if " " in word or ";" in word or (word.starts_quoted and "=" in word):
            yield word


def _redirected(command: LocatedCommand, following: Located, budget: Budget) -> Iterator[Located]:
    for operator, target in command.redirects:
        if operator == "<<<":
            yield unquoted(target)
        elif operator.startswith("<<"):
            budget.spend(len(following) // SCANNED_PER_UNIT)
            end = re.search(rf"^[ \t]*+{re.escape(unquoted(target))}\b", following, re.M)
            yield following.part(0, end.start() if end else 0)


def _printed(words: Words) -> list[Located]:
    at = next((at for at, word in enumerate(words) if word.lower() in _PRINTERS), len(words))
    return [word for word in words[at + 1 :] if not _is_format(word)]


def _passwords_fed(fed: Words, reader: Words) -> Iterator[Located]:
    lines = [
        text.part(*line.span()) for text in fed for line in _FED_LINE.finditer(text) if line[0][0] != "\\"
    ]
    for line in lines:
        first, *more = line.split() or [""]
        if not (more and is_known(first)):  # What follows the password may be commands.
            yield line.part(line.find(":") + 1) if "chpasswd" in reader else line


def _with_variables_resolved(found: list[Located], source: Located) -> list[Located]:
    """In `P=x; mysql -p"$P"`, the secret is what the variable was given."""
    names = dict.fromkeys(variable[1] for value in found if (variable := VARIABLE.fullmatch(value)))
    for name in list(names)[:MAX_VARIABLES]:
        assignments = re.finditer(rf"""\b{name}=({_STRING}|[^\s;&|<>()'"]++)""", source)
        found += [unquoted(source.part(*assignment.span(1))) for assignment in assignments]
    return found
