"""A part of an expression, compiled: what it can give, and the function that evaluates it."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from time import time
from typing import Any

from msgspec import Struct

from policy.actions import Step
from policy.actions.json_values import Unjudgeable, plain
from policy.calls.steps import hides_arguments, is_computed
from policy.conditions.cel.values import BOOL, JSON_KINDS, LIST, MAP, TEXT, Origin, equal, items_of, read
from policy.types import Context

MAX_ITEMS = 2_000_000  # Items that the loops of one evaluation may visit: about a second.


class Scope:
    """The state of one evaluation."""

    __slots__ = ("_arguments", "_visited", "bound", "context", "given", "step")

    def __init__(self, step: Step, context: Context, **given: Any) -> None:
        self.step, self.context = step, context
        self.given = given  # The variables that only some expressions have, and `now` once it is read.
        self.bound: dict[int, Any] = {}  # The macros' variables, by their depth.
        self._arguments: dict[str | None, Any] = {}
        self._visited = 0

    def arguments(self, name: str | None = None) -> Any:
        """The call's arguments, or only the named argument, since the others can be whole files."""
        if name not in self._arguments:
            given = self.step.call.arguments
            wanted = plain(given if name is None else {name: given[name]} if name in given else {})
            if is_computed(wanted) or hides_arguments(given):
                raise Unjudgeable("the script computes the tool's arguments; write them as literals")
            self._arguments[name] = wanted
        return self._arguments[name]

    def now(self) -> Any:
        pinned = self.context.time
        return self.given.setdefault("now", datetime.fromtimestamp(time() if pinned is None else pinned, UTC))

    def visit(self, items: Any) -> Any:
        self._visited += len(items)
        if self._visited > MAX_ITEMS:
            raise Unjudgeable("its lists are too long; send fewer items in one call")
        return items


class Type(Struct, frozen=True):
    kinds: frozenset[str]  # The possible kinds. Empty for the items of an empty list.
    origin: Origin = ()
    item: "Type | None" = None  # A list's items or a map's values, if known.

    def inner(self, field: str | None = None) -> "Type":
        return self.item or Type(JSON_KINDS, items_of(self.origin, field))

    def looped_over(self) -> "Type":
        """A list's items, or a map's keys."""
        return Type(JSON_KINDS) if self.kinds == {MAP} and self.item else self.inner()

    @property
    def name(self) -> str:
        return " or ".join(sorted(self.kinds))


def of_kind(kind: str, origin: Origin = ()) -> Type:
    return Type(frozenset({kind}), origin)


def holding(kind: str, item: Type) -> Type:
    return Type(frozenset({kind}), item.origin, item)


def either(types: Iterable[Type]) -> Type:
    types = list(types)
    kinds = frozenset(kind for each in types for kind in each.kinds)
    origin = tuple(dict.fromkeys(place for each in types for place in each.origin))
    is_known = any(each.item for each in types)
    item = either(each.inner() for each in types if each.kinds & {LIST, MAP}) if is_known else None
    return Type(kinds, origin, item)


TEXTS = holding(LIST, of_kind(TEXT))
TRUTH = of_kind(BOOL)


class Term(Struct, frozen=True):
    type: Type
    run: Callable[[Scope], Any]
    # For `args.a + args.b`, which adds or joins depending on what it is compared to.
    as_kind: "Callable[[str], Term] | None" = None


def expect(term: Term, kind: str, user: str) -> Term:
    """Converts the term to the kind, or raises ValueError. `user` names what needs that kind."""
    kinds, origin, run = term.type.kinds, term.type.origin, term.run
    if term.as_kind:
        return term.as_kind(kind)
    if kinds <= {kind}:
        return term
    if kind not in kinds:
        raise ValueError(f"{user} takes {kind}, not {term.type.name}")
    if kind == BOOL:  # As `== true`, for null too.
        return Term(TRUTH, lambda scope: equal(run(scope), origin, True, ()))
    narrowed = Type(frozenset({kind}), origin, term.type.item)
    return Term(narrowed, lambda scope: read(run(scope), kind, origin))
