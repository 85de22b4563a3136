"""Changes to an agent's mode and blocked tools. A team's admin cannot undo what the organisation has set."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from policy.types import Mode
from proxy.store.controls import Entry

_SEPARATOR = re.compile(r"(?<!\[)[,|]")
_REGEX_WILDCARD = re.compile(r"(^|_|__[^.]*)(?:\.+\*)+")  # In `files.*` the dot is part of a name.
_GLOB = re.compile(r"""(?:[^\s\[\](){}\\+;"'`^$]|\[[^\s\]]+\])+""")


class SetByOrganisation(Exception):
    """A team's admin tried to undo the organisation's setting. The message names it."""


def globs_meant(typed: str) -> list[str]:
    """Turns `Read, Write`, `(Read|Write)` and `mcp__.*` into globs. Safe, as a block only tightens."""
    names = (name.strip("^$() ") for name in _SEPARATOR.split(typed))
    return [_REGEX_WILDCARD.sub(r"\1*", name) for name in names if name]


def globs_to_block(typed: str) -> list[str]:
    """Raises ValueError for an entry that would be listed as blocked and match no tool."""
    globs = globs_meant(typed) or [typed]
    for glob in filter(None, globs):
        if not (_GLOB.fullmatch(glob) and globs_meant(glob)):
            advice = "put commas between names, * for any text and ? for any one character"
            raise ValueError(f'"{glob[:100]}" is not the name of a tool: {advice}')
    return globs


def with_mode(entry: Entry, mode: Mode | None, *, by_team: bool) -> Entry:
    current = entry.controls.mode
    if by_team and mode is current:
        return entry
    if by_team and current is Mode.ENFORCE and entry.set_by_team.mode is None:
        raise SetByOrganisation("the organisation has set this agent to Enforce")
    set_by_team = replace(entry.set_by_team, mode=mode if by_team else None)
    return replace(entry, controls=replace(entry.controls, mode=mode), set_by_team=set_by_team)


def with_blocked(entry: Entry, globs: Sequence[str], *, by_team: bool) -> Entry:
    blocked, teams_own = entry.controls.blocked_tools, entry.set_by_team.blocked_tools
    added = [glob for glob in dict.fromkeys(globs) if glob not in blocked]
    teams_own = (*teams_own, *added) if by_team else _without(teams_own, globs)
    return _with_tools(entry, (*blocked, *added), teams_own)


def with_unblocked(entry: Entry, glob: str, *, by_team: bool) -> Entry:
    blocked, teams_own = entry.controls.blocked_tools, entry.set_by_team.blocked_tools
    if by_team and glob in blocked and glob not in teams_own:
        raise SetByOrganisation(f"the organisation has blocked {glob}")
    return _with_tools(entry, _without(blocked, [glob]), _without(teams_own, [glob]))


def _without(globs: Sequence[str], unwanted: Sequence[str]) -> tuple[str, ...]:
    return tuple(glob for glob in globs if glob not in unwanted)


def _with_tools(entry: Entry, blocked: tuple[str, ...], teams_own: tuple[str, ...]) -> Entry:
    return replace(
        entry,
        controls=replace(entry.controls, blocked_tools=blocked),
        set_by_team=replace(entry.set_by_team, blocked_tools=teams_own),
    )
