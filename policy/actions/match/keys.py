"""The part of a rule that describes steps."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from ipaddress import ip_network

from msgspec import Struct

from policy.actions import hosts, sql
from policy.actions.match import names
from policy.actions.match.commands import split_pattern
from policy.actions.paths import PLACES
from policy.actions.step import TRAITS

Patterns = str | list[str] | None
PATH_KEYS = ("shows", "sends", "deletes", "writes", "changes", "reads", "paths")
# A rule is indexed by the first of these keys that it has, so the most selective come first.
KEYS = ("command", *PATH_KEYS, "hosts", "sql", *names.VALUES, "traits", "options")
_is_table = re.compile(r"[^.,;|]++(?:\.[^.,;|]++)*+").fullmatch
_is_recipient = re.compile(r"(?!\.|.*@\.|.*@$)[^\s,;|<>/:]++").fullmatch


class ActionMatch(Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """Matches a step that meets every key given. A list is met by any of its items."""

    command: Patterns = None
    options: Patterns = None
    reads: Patterns = None
    shows: Patterns = None
    sends: Patterns = None
    writes: Patterns = None
    deletes: Patterns = None
    changes: Patterns = None
    paths: Patterns = None
    hosts: Patterns = None
    sql: Patterns = None
    tables: Patterns = None
    reads_tables: Patterns = None
    writes_tables: Patterns = None
    recipients: Patterns = None
    recipients_outside: Patterns = None
    traits: Patterns = None
    unless: "ActionMatch | list[ActionMatch] | None" = None

    def __post_init__(self) -> None:
        for key, patterns in self.conditions().items():
            if not patterns or not all(pattern.strip() for pattern in patterns):
                raise ValueError(f"`{key}` is empty, so it would match nothing")
            for pattern in patterns:
                _check(key, pattern)
        if self.unless is not None and not all(match.has_action_keys for match in (self, *self.exceptions)):
            raise ValueError("`unless` and the rule around it each need a key such as `command` or `writes`")

    @property
    def has_action_keys(self) -> bool:
        return bool(self.conditions())

    @property
    def exceptions(self) -> "list[ActionMatch]":
        return [self.unless] if isinstance(self.unless, ActionMatch) else self.unless or []

    def conditions(self) -> dict[str, list[str]]:
        given = ((key, getattr(self, key)) for key in KEYS)
        return {
            key: [value] if isinstance(value, str) else value for key, value in given if value is not None
        }


def name_in(pattern: str) -> str | None:
    """`home` for `<home>`."""
    return pattern[1:-1] if pattern.startswith("<") and pattern.endswith(">") else None


def _check(key: str, pattern: str) -> None:
    name = name_in(pattern)
    if key == "command":
        split_pattern(pattern)
    elif key == "options" and not pattern.startswith("-"):
        raise ValueError(f"the option {pattern!r} does not start with a dash")
    elif key == "sql":
        _require("SQL operation", pattern.lower(), sql.OPERATIONS)
    elif key == "traits":
        _require("trait", pattern, TRAITS)
    elif key in names.TABLE_KEYS and not _is_table(pattern):
        raise ValueError(f"{pattern!r} is not a table: write one such as users, hr.salaries or hr.*")
    elif key.startswith("recipients") and not _is_recipient(pattern.strip()):
        raise ValueError(f"{pattern!r} is not one address or domain, such as dana@example.com or example.com")
    elif key == "hosts":
        _check_host(pattern, name)
    elif key in PATH_KEYS and name is not None:
        _require("place", name, PLACES)
    elif key in PATH_KEYS and ".." in pattern.split("/"):
        raise ValueError(f"{pattern!r} holds `..`, which no normalised path does; write the full path")


def _check_host(pattern: str, name: str | None) -> None:
    if name is not None:
        _require("group of hosts", name, hosts.GROUPS)
    elif "/" in pattern or pattern.count(":") == 1:
        try:
            ip_network(pattern)
        except ValueError:
            raise ValueError(f"{pattern!r} is not a host: leave out the scheme, port and path") from None


def _require(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        closest = get_close_matches(name, known, n=1)
        hint = f"did you mean {closest[0]!r}?" if closest else f"there are: {', '.join(sorted(known))}"
        raise ValueError(f"no {kind} is called {name!r}; {hint}")
