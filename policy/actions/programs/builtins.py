"""Commands that change the shell's own state, or whose output is known."""

import re
from collections.abc import Callable
from posixpath import basename, dirname

from policy.actions import unknowns
from policy.actions.budget import SCANNED_PER_UNIT
from policy.actions.programs.invocation import Invocation
from policy.actions.shell.escapes import unescape
from policy.actions.shell.expansion import BREAK
from policy.actions.trace import ENVIRONMENT

_FORMAT = re.compile(r"%[-+ #0-9.]{0,9}+([a-zA-Z%])")
_is_echo_option = re.compile(r"-[neE]++").fullmatch
_escapes_plain_letters = re.compile(r"\\(?:x[2-7]|1[0-7]{2})").search


def change_directory(invocation: Invocation) -> str:
    shell = invocation.shell
    target = invocation.last("target")
    if target is None:
        target = "-" if invocation.step.program in ("popd", "pop-location") else "~"
    if target == "-":
        path = shell.variable("OLDPWD") or shell.trace.resolver.workspace
    else:
        path = shell.path(target or ".").rstrip("/") or "/"
    shell.variables["OLDPWD"], shell.directory = shell.directory, path
    return ""


def declare(invocation: Invocation) -> str:
    for word in invocation.arguments:
        invocation.shell.assign(word)
    return "" if invocation.arguments else environment(invocation)


def unset(invocation: Invocation) -> str:
    invocation.shell.variables |= dict.fromkeys(invocation.arguments, "")
    return ""


def set_options(invocation: Invocation) -> str:
    words = list(invocation.step.words)
    if "--" in words:
        invocation.shell.set_arguments(words[words.index("--") + 1 :])
    return "" if len(words) > 1 else environment(invocation)


def shift(invocation: Invocation) -> str:
    if (arguments := invocation.shell.variable("@")) is not None:
        invocation.shell.set_arguments(arguments.split(BREAK)[1:])
    return ""


def environment(invocation: Invocation) -> str:
    if invocation.arguments:
        values = (invocation.shell.lookup(name) or unknowns.variable(name) for name in invocation.arguments)
        return "\n".join(values)
    return invocation.shell.trace.placeholder_for(invocation.step, ENVIRONMENT)


def read(invocation: Invocation) -> str:
    """The variable holds all the lines at once, which stands for every turn of a `while read` loop."""
    invocation.shell.trace.budget.spend(len(invocation.stdin) // SCANNED_PER_UNIT)
    value = BREAK.join(dict.fromkeys(invocation.stdin.splitlines())) or unknowns.OUTPUT
    for name in invocation.arguments or ["REPLY"]:
        invocation.shell.variables[name] = value
    return ""


def echo(invocation: Invocation) -> str:
    words = invocation.step.words
    start = 1
    while start < len(words) and _is_echo_option(words[start]):
        start += 1
    text = " ".join(words[start:])
    return (unescape(text) if start > 1 or "\\n" in text else text) + "\n"


def printf(invocation: Invocation) -> str:
    words = [word for word in invocation.step.words[1:] if word != "--"]
    variable = words[1] if words[:1] == ["-v"] and len(words) > 1 else None
    template, *arguments = words[2 if variable else 0 :] or [""]
    arguments.reverse()

    def fill(field: re.Match[str]) -> str:
        if field[1] == "%":
            return "%"
        argument = arguments.pop() if arguments else ""
        return unescape(argument) if field[1] == "b" else argument

    pieces: list[str] = []
    left = -1  # The template is used again for as long as it takes arguments.
    while left != len(arguments) and (arguments or not pieces):
        left = len(arguments)
        invocation.shell.trace.budget.spend(1 + len(template) // SCANNED_PER_UNIT)
        pieces.append(_FORMAT.sub(fill, unescape(template)))
    text = "".join(pieces)
    if variable:
        invocation.shell.variables[variable] = text
        return ""
    return unknowns.DECODED + text if _escapes_plain_letters(template) else text


def parent_of(invocation: Invocation) -> str:
    path = invocation.last("text") or ""
    if unknowns.are_all(path):
        return unknowns.UNJUDGED if unknowns.UNJUDGED_ORIGIN in path else unknowns.OUTPUT
    top = "/" if path.startswith("/") else "."
    return (dirname(path.rstrip("/")) or top) + "\n"


def name_of(invocation: Invocation) -> str:
    return basename("".join(invocation.arguments[:1]).rstrip("/")) + "\n"


def alias(invocation: Invocation) -> str:
    for definition in invocation.arguments:
        name, _, body = definition.partition("=")
        if body and name.isidentifier():
            invocation.shell.run_text(f'{name}() {{ {body} "$@"\n}}')
    return ""


HANDLERS: dict[str, Callable[[Invocation], str]] = {
    "cd": change_directory,
    "pwd": lambda invocation: invocation.shell.directory + "\n",
    "declare": declare,
    "unset": unset,
    "set": set_options,
    "shift": shift,
    "environment": environment,
    "read": read,
    "echo": echo,
    "printf": printf,
    "mktemp": lambda _: f"/tmp/{unknowns.OUTPUT}\n",
    "dirname": parent_of,
    "basename": name_of,
    "join-path": lambda invocation: "/".join(invocation.all("text")) + "\n",
    "alias": alias,
}
