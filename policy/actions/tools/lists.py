"""Commands given as a list: the words of one command for some tools, a line each for others."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from policy.actions.programs.table import program_name
from policy.actions.tools.arguments import Role, is_plainly_shell
from policy.actions.verbs import kinds_of

_MAX_PROGRAM = 255


def readings(items: list[Any], *, are_lines: bool = False) -> Iterator[Role]:
    """Where the items do not show which kind of list it is, both are judged."""
    words = [str(item) for item in items if isinstance(item, str | int)]
    if not words:
        return
    # A tool that runs lines stops at the first that fails, as an option does.
    lines = list(takewhile(lambda word: not word.startswith("-"), words[1:]))
    if are_lines or len(words[0].split(maxsplit=1)) > 1 or any(isinstance(item, dict) for item in items):
        yield from (("command", line) for line in words)
        if len(lines) < len(words) - 1:  # The first item may be a path with a space in it.
            yield "command", words
        return
    yield "command", words
    if not lines or "takes-text" in kinds_of(program_name(words[0][-_MAX_PROGRAM:])):
        return
    role = "command" if any(map(is_plainly_shell, lines)) else "maybe-line"
    yield from ((role, line) for line in lines)
