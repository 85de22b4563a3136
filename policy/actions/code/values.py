"""The values of inline code, as far as they can be told without running it."""

from typing import Any

from msgspec import Struct

from policy.actions import unknowns


class Name(Struct, frozen=True):
    """Something imported or built in, such as `os.path`."""

    dotted: str


class Sink(Struct, frozen=True):
    """A file open for writing, or a connection."""

    step: Any
    path: str = ""


class Closure(Struct, frozen=True):
    """A function that the code defines, as its parser's node."""

    node: Any


# Paths are text, and so is whatever is unknown: a placeholder.
Value = str | int | float | bool | None | list["Value"] | dict[str, "Value"] | Name | Sink | Closure
Options = dict[str, Value]  # Keyword arguments, or a closing object of settings.
_MAX_ITEMS = 256


def as_text(value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return str(value)
    return unknown(value)


def unknown(*made_from: Value) -> str:
    """A value of which only the origins are known."""
    pending, found = list(made_from), [unknowns.OUTPUT]
    for value in pending:
        if isinstance(value, str):
            found.append(unknowns.origins(value))
        elif isinstance(value, Sink) and not value.path:
            found.append(unknowns.DOWNLOADED)
        elif isinstance(value, list | dict) and len(pending) < _MAX_ITEMS:
            pending += list(value.values() if isinstance(value, dict) else value)[:_MAX_ITEMS]
    return "".join(dict.fromkeys(found))


def added(left: Value, right: Value) -> Value:
    if isinstance(left, list) and isinstance(right, list):
        return left + right
    if isinstance(left, int | float) and isinstance(right, int | float):
        return left + right
    return as_text(left) + as_text(right)


def items_of(value: Value, *, are_picked: bool = False) -> list[Value]:
    """What a loop goes over. One that tests each file of a folder does not reach them all."""
    items: list[Value] = value if isinstance(value, list) else [unknown(value)]
    return [_picked(item) for item in items] if are_picked else items


def _picked(item: Value) -> Value:
    if isinstance(item, list):
        return [_picked(each) for each in item]
    return unknowns.picked(item) if isinstance(item, str) else item
