"""Compares values. A model's argument is first converted to the other operand's kind, as a tool would."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, TypeVar

from msgspec import Struct

from policy.actions.json_values import Unjudgeable, number

T = TypeVar("T")

# Each kind is named as error messages name it.
NUMBER, TEXT, BOOL, NULL, LIST, MAP = "a number", "text", "true or false", "null", "a list", "an object"
TIME, DURATION, BYTES, TYPE = "a timestamp", "a duration", "bytes", "a type"
JSON_KINDS = frozenset({NUMBER, TEXT, BOOL, NULL, LIST, MAP})
KINDS: dict[type, str] = {
    int: NUMBER,
    float: NUMBER,
    str: TEXT,
    bool: BOOL,
    type(None): NULL,
    list: LIST,
    dict: MAP,
    datetime: TIME,
    timedelta: DURATION,
    bytes: BYTES,
    type: TYPE,
}
_BOOLEANS = {"true": True, "false": False}
_READERS: dict[str, Callable[[Any], Any]] = {
    NUMBER: number,
    TEXT: lambda value: str(value) if type(value) is int else None,
    BOOL: lambda value: _BOOLEANS.get(value.lower()) if type(value) is str else None,
}


class Argument(Struct, eq=False):
    """A place in the arguments, such as `rows[].id`, with the kinds that the expression compares it to."""

    path: str
    noun: str = "argument"  # Claims and results have no declared types either.
    compared_to: set[str] = set()
    _inner: dict[str | None, "Argument"] = {}

    def inner(self, field: str | None = None) -> "Argument":
        """The place of a field, or else of any list item."""
        if field not in self._inner:
            path = f"{self.path}[]" if field is None else f"{self.path}.{field}".removeprefix(".")
            self._inner[field] = Argument(path, self.noun)
        return self._inner[field]


Origin = tuple[Argument, ...]  # Where in the arguments a value may have come from. Empty for any other.


def items_of(origin: Origin, field: str | None = None) -> Origin:
    return tuple(each.inner(field) for each in origin)


def describe(origin: Origin) -> str:
    paths = " or ".join(f'"{each.path}"' for each in origin if each.path)
    return f"the {origin[0].noun} {paths}" if paths else "a value"


def _as_kind(value: Any, kind: str) -> Any:
    """None if the value cannot be read as that kind."""
    if KINDS[type(value)] == kind:
        return value
    return _READERS[kind](value) if kind in _READERS else None


def read(value: Any, kind: str, origin: Origin) -> Any:
    """Raises rather than guess."""
    if (result := _as_kind(value, kind)) is None:
        raise Unjudgeable(f"{describe(origin)} must be {kind}")
    return result


def number_if_any(value: Any) -> Any:
    """For comparing two arguments with each other. As text, "900" would be more than "1000"."""
    return value if (found := number(value)) is None else found


def is_among(value: Any, origin: Origin, kind: str, choices: Any) -> bool:
    """Whether a value equals one of `choices`, which are all of one kind."""
    if value is None or kind == NULL:
        return value is None and kind == NULL
    if not origin:
        return KINDS[type(value)] == kind and value in choices
    if (result := _as_kind(value, kind)) is not None:
        return result in choices
    # `args.id in ["all", 0]` expects text too, so "abc" is no broken number.
    if any(KINDS[type(value)] in each.compared_to for each in origin):
        return False
    raise Unjudgeable(f"{describe(origin)} must be {kind}")


def equal(left: Any, left_origin: Origin, right: Any, right_origin: Origin) -> bool:
    kind, other = KINDS[type(left)], KINDS[type(right)]
    if kind != other:
        if right_origin and (other == TEXT or not left_origin):
            return is_among(right, right_origin, kind, (left,))
        return is_among(left, left_origin, other, (right,))
    if kind not in (LIST, MAP):
        return bool(left == right)
    if len(left) != len(right) or (kind == MAP and left.keys() != right.keys()):
        return False
    ours, theirs = items_of(left_origin), items_of(right_origin)
    keys = left if kind == MAP else range(len(left))
    return not finds(False, lambda key: equal(left[key], ours, right[key], theirs), keys)


def finds(wanted: bool, test: Callable[[T], Any], items: Iterable[T]) -> bool:
    """Whether the test gives `wanted` for some item. As in CEL, an error counts only if it could matter."""
    fault = None
    for item in items:
        try:
            if test(item) is wanted:
                return True
        except Unjudgeable as error:
            fault = fault or error
    if fault:
        raise fault
    return False


def has_field(holder: dict[Any, Any], field: str, origin: Origin) -> bool:
    """Strict schemas send null for what was left out, so it is absent unless the expression tests for it."""
    if holder.get(field) is not None:
        return True
    return field in holder and (not origin or any(NULL in each.compared_to for each in origin))
