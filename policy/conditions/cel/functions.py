"""The functions that an expression may call, with the kinds that they take and give."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from msgspec import Struct

from policy.conditions.cel import library, times
from policy.conditions.cel.operators import applied
from policy.conditions.cel.terms import TEXTS, TRUTH, Term, Type, either, expect, of_kind
from policy.conditions.cel.values import (
    BYTES,
    DURATION,
    LIST,
    NUMBER,
    TEXT,
    TIME,
    TYPE,
    Origin,
    number_if_any,
    read,
)
from policy.schema.yamlfile import closest

MACROS = ("has", "all", "exists", "exists_one", "existsOne", "filter", "map")
_NUMBER, _TEXT = of_kind(NUMBER), of_kind(TEXT)


class Function(Struct, frozen=True):
    run: Callable[..., Any]
    takes: tuple[str | None, ...]  # None stands for any kind.
    gives: Type
    optional: int = 0  # How many of the last may be left out.


@lru_cache(maxsize=4096)
def pattern(source: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(source.encode(), options)
    except re2.error as error:
        problem = error.args[0].decode(errors="replace")
        raise ValueError(f"the pattern is not valid RE2, which has no look-around: {problem}") from None


def _conversion(name: str, gives: str) -> Function:
    def convert(value: Any) -> Any:
        # The library would take "NaN" for a number.
        number = gives == NUMBER and isinstance(value, str)
        return library.apply(f"{name}(x)", read(value, NUMBER, ()) if number else value)

    return Function(convert, (None,), of_kind(gives))


_FUNCTIONS = {
    "contains": Function(str.__contains__, (TEXT, TEXT), TRUTH),
    "startsWith": Function(str.startswith, (TEXT, TEXT), TRUTH),
    "endsWith": Function(str.endswith, (TEXT, TEXT), TRUTH),
    "matches": Function(
        lambda text, source: bool(pattern(source).search(text.encode())), (TEXT, TEXT), TRUTH
    ),
    "lowerAscii": Function(str.lower, (TEXT,), _TEXT),
    "upperAscii": Function(str.upper, (TEXT,), _TEXT),
    "trim": Function(str.strip, (TEXT, TEXT), _TEXT, optional=1),
    "split": Function(str.split, (TEXT, TEXT, NUMBER), TEXTS, optional=2),
    "replace": Function(str.replace, (TEXT, TEXT, TEXT, NUMBER), _TEXT, optional=1),
    "join": Function(lambda items, separator="": separator.join(items), (LIST, TEXT), _TEXT, optional=1),
    "size": Function(len, (None,), _NUMBER),
    "type": Function(type, (None,), of_kind(TYPE)),
    **{name: _conversion(name, NUMBER) for name in ("int", "uint", "double")},
    "string": _conversion("string", TEXT),
    "bytes": _conversion("bytes", BYTES),
    "timestamp": _conversion("timestamp", TIME),
    "duration": _conversion("duration", DURATION),
    **{
        name: Function(partial(times.part, name), (None, TEXT), _NUMBER, optional=1) for name in times.NUMBERS
    },
    **{name: Function(partial(times.part, name), (TIME, TEXT), _TEXT) for name in times.TEXTS},
}


def call(name: str, terms: Sequence[Term]) -> Term:
    """Raises ValueError for a call that could never work."""
    if name in ("min", "max") and terms:
        return _extreme(min if name == "min" else max, terms)
    if name == "sum" and len(terms) == 1:
        items = expect(terms[0], LIST, '"sum"')
        return applied(partial(_sum, items.type.inner().origin), [items], _NUMBER)
    if name == "dyn" and len(terms) == 1:
        return terms[0]
    known = [*_FUNCTIONS, *MACROS, "min", "max", "sum", "dyn"]
    if name not in known:
        raise ValueError(f'unknown function "{name}"{closest(name, known)}')
    function = _FUNCTIONS.get(name)
    if not (function and 0 <= len(function.takes) - len(terms) <= function.optional):
        raise ValueError(f'"{name}" is given the wrong number or kind of values')
    pairs = zip(terms, function.takes, strict=False)
    operands = [expect(term, kind, f'"{name}"') if kind else term for term, kind in pairs]
    return applied(function.run, operands, function.gives)


def _sum(origin: Origin, items: list[Any]) -> Any:
    return sum(read(item, NUMBER, origin) for item in items)


def _extreme(choose: Callable[..., Any], terms: Sequence[Term]) -> Term:
    """Takes one list, or several values."""
    if len(terms) == 1:
        terms = [expect(terms[0], LIST, f'"{choose.__name__}"')]
    result = terms[0].type.inner() if len(terms) == 1 else either(term.type for term in terms)
    as_read = number_if_any if result.origin else None

    def run(*values: Any) -> Any:
        return choose(values[0] if len(values) == 1 else values, key=as_read)

    return applied(run, terms, result)
