"""Turns words into the strings that a program would receive."""

import re
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from policy.actions import unknowns
from policy.actions.budget import MAX_PATH, Budget
from policy.actions.shell.syntax import (
    Arithmetic,
    Array,
    Braces,
    Part,
    ProcessSubstitution,
    Substitution,
    Variable,
    Word,
)

if TYPE_CHECKING:
    from policy.actions.shell.interpreter import Shell

BREAK = "\x1f"  # Separates the items of an array, and the fields of an unquoted expansion.
_BLANKS = str.maketrans(" \t\n\0", BREAK * 4)
_BRACE_LIST = re.compile(r"\{([^{},]*+,[^{}]*+)\}")
_SLICE = re.compile(r"\s*(-?\d{1,9})(?::(\d{1,9}))?")
_MAX_TRIMMED = 256  # Trimming tries every length, so longer values count as unknown.


def fields(word: Word, shell: "Shell") -> list[str]:
    if isinstance(word, str):
        return [word]
    joined = "".join([_part(part, shell, split=True) for part in word])
    found = [field for field in joined.split(BREAK) if field]
    shell.trace.budget.spend(len(found))
    if "{" in joined and any(isinstance(part, Braces) for part in word):
        return [choice for field in found for choice in _choices(field, shell.trace.budget) if choice]
    is_quoted = any(isinstance(part, Variable | Substitution) and part.quoted for part in word)
    return found or ([""] if is_quoted else [])


def text(word: Word, shell: "Shell") -> str:
    """The word as one string, as in an assignment or a heredoc."""
    return word if isinstance(word, str) else "".join([_part(part, shell, split=False) for part in word])


def _part(part: Part, shell: "Shell", *, split: bool) -> str:
    match part:
        case str():
            return part
        case Variable():
            value = _variable(part, shell)
        case Substitution():
            inner = shell.fork()
            inner.is_substitution = True
            value = inner.run_script(part.script).rstrip("\n")
        case ProcessSubstitution():
            return shell.open_pipe(part)
        case Braces():
            return part.text
        case Array():
            return BREAK.join(field for word in part.words for field in fields(word, shell))
        case Arithmetic():
            text(part.body, shell)
            return unknowns.OUTPUT
    shell.trace.budget.spend_on(value)
    return value.translate(_BLANKS) if split and not part.quoted else value


def _variable(variable: Variable, shell: "Shell") -> str:
    name, operator = variable.name, variable.operator
    if len(name) > 1 and name[0] == "!":
        name = shell.lookup(name[1:]) or "#"
    value = shell.lookup(name)
    if (index := text(variable.index, shell)).isdecimal() and value is not None:
        value = "".join(value.split(BREAK)[int(index[:9]) :][:1])
    unknown = unknowns.variable(name) if name.isidentifier() or name.isdecimal() else unknowns.OUTPUT
    if not operator:
        return unknown if value is None else value
    operand = text(variable.operand, shell)
    match operator.lstrip(":"):
        case "-" | "=":
            if operator.endswith("="):
                shell.variables[name] = value or operand
            return value or operand or (unknown if value is None else "")
        case "+":
            return "" if value == "" else operand
        case "?":
            return value or unknowns.OUTPUT  # The shell stops rather than use an empty value.
    if value is None or unknowns.START in value or len(value) > _MAX_TRIMMED:
        return unknowns.OUTPUT + unknowns.origins(value or "")
    return _edited(value, operator, operand[:_MAX_TRIMMED], shell.trace.budget)


def _edited(value: str, operator: str, operand: str, budget: Budget) -> str:
    if operator[0] in "#%":
        budget.spend(len(value))
        cuts = list(range(len(value) + 1))
        if operator in ("##", "%"):
            cuts.reverse()
        if operator[0] == "#":
            return next((value[cut:] for cut in cuts if fnmatchcase(value[:cut], operand)), value)
        return next((value[:cut] for cut in cuts if fnmatchcase(value[cut:], operand)), value)
    if operator[0] == "/":
        old, _, new = operand.partition("/")
        return value.replace(old, new, -1 if operator == "//" else 1) if old else value
    if operator == ":" and (bounds := _SLICE.fullmatch(operand)):
        return value[int(bounds[1]) :][: int(bounds[2]) if bounds[2] else None]
    return {"^^": value.upper(), ",,": value.lower()}.get(operator, value)


def _choices(field: str, budget: Budget) -> list[str]:
    done, pending = [], [field]
    while pending:
        field = pending.pop()
        budget.spend(2 + len(field) // 32)
        if len(field) <= MAX_PATH and (found := _BRACE_LIST.search(field)):
            before, after = field[: found.start()], field[found.end() :]
            pending += [before + choice + after for choice in reversed(found[1].split(","))]
        else:
            done.append(field)
    return list(dict.fromkeys(done))
