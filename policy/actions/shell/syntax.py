"""The tree that the POSIX and the Windows parser both build.

It keeps what decides which commands run with which words. Conditions are gone: every branch is taken.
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


class Function(Struct):
    name: str
    body: "Script"
    redirects: list[Redirect] = []


Command = Simple | Group | Loop | Function
Pipeline = list[Command]
Script = list[Pipeline]


def word_of(parts: list[Part]) -> Word:
    """A plain string, if no part has anything to expand."""
    literals = [part for part in parts if isinstance(part, str)]
    return "".join(literals) if len(literals) == len(parts) else parts
