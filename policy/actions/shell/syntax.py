"""The tree that the POSIX and the Windows parser both build.

It keeps what decides which commands may run, and with which words.
"""

from msgspec import Struct


class Variable(Struct):
    name: str
    quoted: bool
    operator: str = ""  # Such as `:-` in `${name:-operand}`.
    operand: "Word" = ""
    index: "Word" = ""


class Substitution(Struct):
    script: "Script"
    quoted: bool


class ProcessSubstitution(Struct):
    script: "Script"
    is_output: bool


class Array(Struct):
    words: "list[Word]"


class Arithmetic(Struct):
    body: "Word"


class Braces(Struct):
    """Unquoted text with a `{`, which may start a list such as `{a,b}`."""

    text: str


Part = str | Variable | Substitution | ProcessSubstitution | Array | Arithmetic | Braces
Word = str | list[Part]


class Redirect(Struct):
    descriptor: str
    operator: str
    target: Word  # For a heredoc, its body.


class Simple(Struct):
    words: list[Word]
    redirects: list[Redirect] = []


class Group(Struct):
    body: "Script"
    redirects: list[Redirect] = []
    is_subshell: bool = False


class Loop(Struct):
    variable: str
    values: list[Word]
    body: "Script"
    redirects: list[Redirect] = []


class While(Struct):
    test: "Script"
    body: "Script"
    is_until: bool
    redirects: list[Redirect] = []


class Branch(Struct):
    test: "Script"  # Empty for `else`. The patterns of a `case` are a test too.
    body: "Script"
    falls_through: bool = False


class Conditional(Struct):
    """`if` or `case`."""

    branches: list[Branch]
    redirects: list[Redirect] = []


class Function(Struct):
    name: str
    body: "Script"
    redirects: list[Redirect] = []


Command = Simple | Group | Loop | While | Conditional | Function
Pipeline = list[Command]
Script = list[Pipeline]


class Linked(list[Command]):
    """A pipeline that is more than the next in line."""

    after = ""  # The keyword or operator before it, such as `&&`, `then` or `;;`.
    is_negated = False
    is_background = False


def linked(pipeline: Pipeline, after: str) -> Linked:
    result = Linked(pipeline)
    result.after = after
    return result


def sections(script: Script, starts: tuple[str, ...]) -> list[tuple[str, Script]]:
    """Splits a script at keywords. Each part comes with the one that starts it."""
    found: list[tuple[str, Script]] = [("", [])]
    for pipeline in script:
        if isinstance(pipeline, Linked) and pipeline.after in starts:
            found.append((pipeline.after, []))
        found[-1][1].append(pipeline)
    return found


def word_of(parts: list[Part]) -> Word:
    """A plain string, if no part has anything to expand."""
    literals = [part for part in parts if isinstance(part, str)]
    return "".join(literals) if len(literals) == len(parts) else parts


def _bodies(command: Command) -> list[Script]:
    if isinstance(command, Conditional):
        return [script for branch in command.branches for script in (branch.test, branch.body)]
    if isinstance(command, While):
        return [command.test, command.body]
    return [command.body] if isinstance(command, Group | Loop) else []


def pipes_into_itself(name: str, script: Script) -> bool:
    return any(
        sum(isinstance(command, Simple) and command.words[:1] == [name] for command in pipeline) > 1
        or any(pipes_into_itself(name, body) for command in pipeline for body in _bodies(command))
        for pipeline in script
    )
