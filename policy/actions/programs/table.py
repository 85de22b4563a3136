"""What is known of each program. The facts are in `data/programs/`, whose README gives the format."""

import re
from functools import cache, cached_property, lru_cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from policy.actions import tables
from policy.actions.budget import MAX_NAME

Prints = Literal[
    "output", "input", "selection", "rewrite", "decoded", "downloaded", "names", "processes", "nothing"
]

# Once one of these roles is reached, the remaining words are no longer the program's own.
TAKE_THE_REST = frozenset({"command", "maybe-command", "joined-script", "program", "module"})

_VERSIONED = re.compile(r"(python|pypy|pip|ruby|perl|php|lua|node)(?:js|w|-?\d[\d.]*+[a-z]?)")
_EXTENSIONS = (".exe", ".cmd", ".bat", ".com")
_SHORTEST_FLAG = 4  # Characters of an abbreviation, with its dashes.
_SHORTEST_WITH_VALUE = 13
_is_cmdlet = re.compile(r"(?:get|set|new|remove|clear|invoke|start|stop|restart|format|write)-[a-z]++$").match


class _Entry(Struct, forbid_unknown_fields=True):
    flags: str = ""
    values: str = ""
    options: dict[str, str] = {}
    operands: str = ""
    instead: str = ""
    stdin: str = ""
    prints: Prints | None = None
    quiet: str = ""
    reveals: str = ""
    test_mode: str = ""
    traits: str = ""
    style: Literal["posix", "long", "windows"] | None = None
    handler: str = ""
    means: str = ""
    subcommands: dict[str, Any] = {}


class Spec:
    """One program or subcommand. A subcommand also has its parent's options."""

    def __init__(self, raw: object, parent: "Spec | None" = None) -> None:
        entry = msgspec.convert(raw or {}, _Entry)
        self.spellings: dict[str, tuple[str, ...]] = dict(parent.spellings) if parent else {}
        # What each option's value is, or nothing for one that takes none.
        self.roles: dict[str, str] = dict(parent.roles) if parent else {}
        declared = dict.fromkeys(entry.flags.split(), "") | dict.fromkeys(entry.values.split(), "text")
        declared |= {option: role for options, role in entry.options.items() for option in options.split()}
        for option, role in declared.items():
            names = tuple(option.split("|"))
            self.spellings |= dict.fromkeys(names, names)
            self.roles |= dict.fromkeys(names, role)
        self.operands = (entry.operands or ("text*" if parent else "guess*")).split()
        self.rest_position = len(self.operands) - 1 if self.operands[-1] in TAKE_THE_REST else -1
        self.has_subcommands = bool(entry.subcommands)
        self.instead = frozenset(entry.instead.split())
        self.quiet = frozenset(entry.quiet.split())
        inherited = ["network"] if parent and "network" in parent.traits else []
        self.traits: tuple[str, ...] = (*inherited, *entry.traits.split())
        self.reveals = entry.reveals.split()
        self.test_mode = entry.test_mode
        self.means = entry.means.split()
        self.stdin = entry.stdin
        self.handler = entry.handler
        self.prints: Prints = entry.prints or "output"
        self.style: str = entry.style or (parent.style if parent else "posix")
        self._raw_subcommands = _by_name(entry.subcommands)
        self._subcommands: dict[str, Spec] = {}

    def subcommand(self, word: str) -> "Spec | None":
        word = word if word in self._raw_subcommands else word.lower()
        if word not in self._raw_subcommands:
            return None
        if word not in self._subcommands:
            self._subcommands[word] = Spec(self._raw_subcommands[word], self)
        return self._subcommands[word]

    def respelled(self, name: str) -> tuple[str, ...]:
        """The option meant by an abbreviation, by another letter case, or by one dash too many."""
        if self.style == "long" and name.startswith("--"):
            return self.spellings.get(name[1:]) or (name, name[1:])
        name = name.lower() if self.style == "windows" else name
        return self.spellings.get(name) or (name, *self._abbreviations.get(name, ()))

    @cached_property
    def _abbreviations(self) -> dict[str, tuple[str, ...]]:
        return {
            full[:length]: self.spellings[full]
            for full, role in reversed(self.roles.items())
            for length in range(self._shortest_abbreviation(role), len(full))
        }

    def _shortest_abbreviation(self, role: str) -> int:
        """A short option never takes a value here: it may be a flag that the table does not list."""
        if self.style == "windows":
            return 1
        return _SHORTEST_WITH_VALUE if role else _SHORTEST_FLAG

    def bundles(self, word: str) -> bool:
        """Whether a word such as `-rf` is several one-letter options."""
        return self.style == "posix" and len(word) > 2 and word[1] != "-" and word not in self.roles


def _by_name(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: entry for names, entry in entries.items() for name in names.split()}


_ENTRIES = {
    name: entry
    for path in sorted((tables.DATA / "programs").glob("*.yaml"))
    for name, entry in _by_name(tables.load(path)).items()
}
UNKNOWN = Spec({})
_CMDLET = Spec({"style": "windows"})


@lru_cache(maxsize=1024)
def program_name(word: str) -> str:
    """`python` for `/usr/bin/Python3.12`."""
    name = word.replace("\\", "/").rstrip("/").rpartition("/")[2].lower()
    if name.endswith(_EXTENSIONS):
        name = name[:-4]
    if name.startswith("mkfs."):
        return "mkfs"
    versioned = _VERSIONED.fullmatch(name)
    return versioned[1] if versioned else name


def is_known(word: str) -> bool:
    return program_name(word[-MAX_NAME:]) in _ENTRIES


def spec_of(name: str) -> Spec:
    if name in _ENTRIES:
        return _compiled(name)
    return _CMDLET if "-" in name and _is_cmdlet(name) else UNKNOWN


@cache
def _compiled(name: str) -> Spec:
    return Spec(_ENTRIES[name])
