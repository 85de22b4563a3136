"""Comparisons and arithmetic. Each raises ValueError for operands that could never fit."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from policy.actions.json_values import Unjudgeable, plain
from policy.conditions.cel.terms import TRUTH, Scope, Term, Type, either, expect, of_kind
from policy.conditions.cel.values import (
    BOOL,
    BYTES,
    DURATION,
    KINDS,
    LIST,
    MAP,
    NULL,
    NUMBER,
    TEXT,
    TIME,
    describe,
    equal,
    finds,
    has_field,
    is_among,
    number_if_any,
    read,
)

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ORDERED = frozenset({NUMBER, TEXT, BOOL, TIME, DURATION, BYTES})
_ADDED = frozenset({NUMBER, TEXT, LIST, BYTES})
_ON_TIMES = {
    ("+", TIME, DURATION): TIME,
    ("+", DURATION, TIME): TIME,
    ("+", DURATION, DURATION): DURATION,
    ("-", TIME, DURATION): TIME,
    ("-", TIME, TIME): DURATION,
    ("-", DURATION, DURATION): DURATION,
}


def _divide(left: Any, right: Any) -> Any:
    """CEL's whole numbers round toward zero."""
    if float in (type(left), type(right)):
        return left / right
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def _remainder(left: Any, right: Any) -> Any:
    return abs(left) % abs(right) * (-1 if left < 0 else 1)


ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": _remainder,
}


def applied(function: Callable[..., Any], terms: Sequence[Term], result: Type) -> Term:
    """Applies a function to the terms' values. If the function fails, the call cannot be judged."""
    runs = [term.run for term in terms]
    fault = f"{describe(either(term.type for term in terms).origin)} is not what the rule expects"

    def run(scope: Scope) -> Any:
        values = [each(scope) for each in runs]
        try:
            return function(*values)
        except (TypeError, ValueError, RuntimeError, ArithmeticError, LookupError):
            raise Unjudgeable(fault) from None

    return Term(result, run)


def _meet(left: Type, right: Type) -> None:
    """Checks that the two can be equal, and notes what each argument is compared to."""
    ours, theirs = left.kinds - {NULL}, right.kinds - {NULL}
    if ours and theirs and ours.isdisjoint(theirs):
        raise _misfit("compare", left, right)
    for one, other in (left, right), (right, left):
        for argument in () if other.origin else one.origin:
            argument.compared_to |= other.kinds
    if ours & theirs == {LIST}:
        _meet(left.inner(), right.inner())


def _misfit(verb: str, left: Type, right: Type) -> ValueError:
    names = ["an argument" if each.origin and len(each.kinds) > 1 else each.name for each in (left, right)]
    return ValueError(f"it cannot {verb} {names[0]} and {names[1]}; convert one, or check the quotes")


def _read_alike(verb: str, left: Term, right: Term, allowed: frozenset[str]) -> list[Term]:
    """Converts both operands to the kind that they share, or else to numbers if they look numeric."""
    kinds = left.type.kinds & right.type.kinds & allowed
    if len(kinds) == 1:
        return [expect(each, min(kinds), verb) for each in (left, right)]
    if not kinds and left.type.kinds and right.type.kinds:
        raise _misfit(verb, left.type, right.type)
    return [applied(number_if_any, [each], each.type) for each in (left, right)]


def _settled(term: Term, other: Type) -> Term:
    """A sum of arguments takes the kind of the other operand."""
    return term.as_kind(min(other.kinds)) if term.as_kind and other.kinds in ({NUMBER}, {TEXT}) else term


def equality(left: Term, right: Term) -> Term:
    left, right = _settled(left, right.type), _settled(right, left.type)
    _meet(left.type, right.type)
    first, ours, second, theirs = left.run, left.type.origin, right.run, right.type.origin
    return Term(TRUTH, lambda scope: equal(first(scope), ours, second(scope), theirs))


def ordering(symbol: str, left: Term, right: Term) -> Term:
    def compare(first: Any, second: Any) -> Any:
        if KINDS[type(first)] != KINDS[type(second)] or KINDS[type(first)] not in _ORDERED:
            raise TypeError
        return ORDERINGS[symbol](first, second)

    return applied(compare, _read_alike("compare", left, right, _ORDERED), TRUTH)


def among_literals(left: Term, values: Sequence[Any]) -> Term:
    """By look-up, since a policy may list thousands."""
    by_kind: dict[str, set[Any]] = defaultdict(set)
    for value in values:
        by_kind[KINDS[type(value)]].add(value)
    left = _settled(left, Type(frozenset(by_kind)))
    for kind in by_kind:
        _meet(left.type, of_kind(kind))
    origin = left.type.origin

    def run(scope: Scope) -> bool:
        value = left.run(scope)
        return finds(True, lambda kind: is_among(value, origin, kind, by_kind[kind]), by_kind)

    return Term(TRUTH, run)


def among_terms(left: Term, items: Sequence[Term]) -> Term:
    """Each item is compared as `==` would, whatever the others are."""
    left = _settled(left, either(item.type for item in items))
    for item in items:
        _meet(left.type, item.type)

    def run(scope: Scope) -> bool:
        value, origin = left.run(scope), left.type.origin
        return finds(True, lambda item: equal(value, origin, item.run(scope), item.type.origin), items)

    return Term(TRUTH, run)


def membership(left: Term, right: Term, field: str | None) -> Term:
    """`field` is the left side, if that is literal text."""
    holder, item = container(right, '"in"'), right.type.looped_over()
    _meet(left.type, item)
    of_field = right.type.inner(field).origin

    def run(scope: Scope) -> bool:
        value, items = left.run(scope), holder(scope)
        if isinstance(items, dict) and isinstance(value, str):
            return has_field(items, value, of_field)
        origin = left.type.origin
        return finds(True, lambda each: equal(value, origin, each, item.origin), scope.visit(items))

    return Term(TRUTH, run)


def container(term: Term, user: str) -> Callable[[Scope], Any]:
    """Evaluates a term that must be a list or a map."""
    if term.type.kinds and term.type.kinds.isdisjoint((LIST, MAP)):
        raise ValueError(f"{user} takes a list, not {term.type.name}")

    def run(scope: Scope) -> Any:
        value = term.run(scope)
        return value if isinstance(value, dict) else read(value, LIST, term.type.origin)

    return run


def arithmetic(symbol: str, left: Term, right: Term) -> Term:
    """Whole numbers and decimals mix, as they do in JSON."""
    function = ARITHMETIC[symbol]
    for (each, first, second), kind in _ON_TIMES.items():
        if each == symbol and left.type.kinds == {first} and right.type.kinds == {second}:
            return applied(function, [left, right], of_kind(kind))

    def calculate(first: Any, second: Any) -> Any:
        if KINDS[type(first)] != KINDS[type(second)] or KINDS[type(first)] not in _ADDED:
            raise TypeError
        result = function(first, second)
        return plain(result) if KINDS[type(result)] == NUMBER else result  # Keeps it finite.

    def as_kind(kind: str) -> Term:
        terms = [expect(each, kind, f'"{symbol}"') for each in (left, right)]
        both = either(each.type for each in terms)
        return applied(calculate, terms, both if kind == LIST else of_kind(kind))

    if symbol != "+":
        return as_kind(NUMBER)
    terms = _read_alike("add", left, right, _ADDED)
    both = either(each.type for each in terms)
    if len(both.kinds) == 1:
        return as_kind(min(both.kinds))
    return Term(both, applied(calculate, terms, both).run, as_kind)
