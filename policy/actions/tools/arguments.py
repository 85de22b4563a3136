"""A call's arguments, sorted by what their names say that they hold."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from policy.actions import programs
from policy.actions.json_values import parse_object
from policy.actions.verbs import ARGUMENT_KINDS
from policy.types import Json

Role = tuple[str, Any]

_has_shell_syntax = re.compile(r"\s-{1,2}\w|[|;&<>]|\$[({\w]|\s[/~.]").search
_starts_list = re.compile(r'\s*+\[\s*+["{]').match
_COMMAND_SAMPLE = 1000  # The characters at the start of a text that tell whether it is a command line.
_HOLD_ENTRIES = frozenset({"batch", "command", "nested", "path", "query", "sql", "url"})
_SETTINGS = frozenset({"workdir", "operation", "subcommand", "language"})
_ONLY_HINTS = frozenset({"verb", "noun", "selector", "graphql", "script", "statement"})
_MAX_INHERITED = 16


class Arguments:
    """A call's arguments by kind, with those one level down, as in `{"action": {"command": ...}}`."""

    def __init__(self, arguments: Json) -> None:
        self.by_kind: dict[str, list[Any]] = {}
        self.by_name: Json = {}
        self.entries: list[Json] = []  # Objects in a list, as in `{"requests": [{"url": ...}]}`.
        self.names: list[str] = []  # As they were spelt.
        self.switches: list[str] = []  # The names of those that are true.
        self.unread: list[Any] = []  # Objects and lists, which may hold more at any depth.
        self._add(arguments, is_top=True)
        if len(arguments) == 1 and not self.entries and self.by_kind.keys() <= _ONLY_HINTS:
            # A lone argument is the input, whatever it is called.
            self.unread.clear()
            self._add({"input": next(iter(arguments.values()))}, is_top=False)

    def _add(self, arguments: Json, *, is_top: bool) -> None:
        self.names += arguments
        for spelt, value in arguments.items():
            name = _plain(spelt)
            kinds = ARGUMENT_KINDS.get(name, ())
            if "command" in kinds and isinstance(value, str):
                value = as_list(value) or value
            self.by_name[name] = value
            if isinstance(value, dict):
                if is_top and "nested" in kinds:
                    self._add(value, is_top=False)
                elif "command" in kinds:
                    self.entries.append(value)
                else:
                    self.unread.append(value)
            elif value is True:
                self.switches.append(spelt)
            elif value and isinstance(value, str | list):
                if isinstance(value, str):
                    if value[0] == "{" and "nested" in kinds:
                        self.unread.append(value)
                elif name != "input" and not _HOLD_ENTRIES.isdisjoint(kinds):
                    self.entries += [item for item in value if isinstance(item, dict)]
                else:
                    self.unread.append(value)
                for kind in kinds:
                    self.by_kind.setdefault(kind, []).append(value)

    def texts(self, *kinds: str) -> list[str]:
        return [text for kind in kinds for value in self.by_kind.get(kind, ()) for text in texts_in(value)]

    def has_switch(self, *names: str) -> bool:
        return any(self.by_name.get(name) is True for name in names)

    def of_entries(self) -> Iterator[Json]:
        """Each entry as the arguments of a call of its own, with the settings that hold for all."""
        settings = (pair for pair in self.by_name.items() if _is_setting(*pair))
        inherited = dict(islice(settings, _MAX_INHERITED))
        return (inherited | entry for entry in self.entries)


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def kinds_of_argument(name: str) -> frozenset[str]:
    return ARGUMENT_KINDS.get(_plain(name), frozenset())


def _is_setting(name: str, value: object) -> bool:
    kinds = ARGUMENT_KINDS.get(name)
    return value is True or (
        isinstance(value, str)
        and kinds is not None
        and not kinds.isdisjoint(_SETTINGS)
        and kinds <= _SETTINGS | _ONLY_HINTS
    )


def as_list(text: str) -> list[Any] | None:
    """Strands accepts a list of commands encoded as a JSON string."""
    if not _starts_list(text):
        return None
    try:
        return list(parse_object(f'{{"items": {text}}}')["items"])
    except ValueError:
        return None


def texts_in(value: object) -> list[str]:
    """The strings of a value that may be a list."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def is_plainly_shell(command: str | list[str]) -> bool:
    line = (command if isinstance(command, str) else " ".join(command))[:_COMMAND_SAMPLE]
    words = line.split(maxsplit=1)
    return len(words) > 1 and (programs.is_known(words[0]) or _has_shell_syntax(line) is not None)
