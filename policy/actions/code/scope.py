"""The variables of inline code, through its branches."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from policy.actions import unknowns
from policy.actions.branches import Branching, OneOf, are_same, distinct, merged
from policy.actions.budget import MERGED_PER_UNIT, SAVED_PER_UNIT
from policy.actions.code.library import Library
from policy.actions.code.values import Value, unknown
from policy.actions.shell import control

Names = dict[str, Value | OneOf[Value]]


class State(Struct, eq=False):
    names: Names
    shell: control.State

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and are_same(self.names, other.names) and self.shell == other.shell

    def __ne__(self, other: object) -> bool:
        return not self == other


class Scope(Branching[State]):
    def __init__(self, library: Library) -> None:
        self._library = library
        self.choices, self.budget = library.trace.choices, library.trace.budget
        self._names: Names = {}
        self._left: list[State] = []  # Where `break` and `continue` were reached in the current loop.

    def save(self) -> State:
        self.budget.spend(len(self._names) // SAVED_PER_UNIT)
        return State(self._names.copy(), self._library.shell.save())

    def restore(self, *states: State) -> None:
        self.budget.spend((len(states) - 1) * len(self._names) // MERGED_PER_UNIT)
        self._names = merged([state.names for state in states], self._joined)
        self._library.shell.restore(*(state.shell for state in states))

    def _joined(self, values: list[Value | OneOf[Value]]) -> Value | OneOf[Value]:
        self.budget.spend(len(values) // 2)
        return self.choices.one_of(_merge_vague(distinct(values)))

    def _either(self, values: Iterable[Value]) -> Value:
        return self.choices.pick(_merge_vague(distinct(values)))

    def _first_true(self, values: list[Value]) -> Value:
        """The value of `a or b`."""
        truthy = filter(None, values[:-1])
        earlier = [unknowns.not_empty(each) if isinstance(each, str) else each for each in truthy]
        return self._either([*earlier, values[-1]])

    def _until_left(self, run: Callable[[Any], object], body: object) -> None:
        outer, self._left = self._left, []
        run(body)
        self.also(*self._left)
        self._left = outer

    def _attempt(self, run: Callable[[Any], object], statements: Iterable[object]) -> list[State]:
        """Follows the body of a `try`. Returns the states in which a handler may start."""
        states = []
        for statement in statements:
            states.append(self.save())
            run(statement)
        return [*states, self.save()]


def _merge_vague(values: list[Value]) -> list[Value]:
    """Merges numbers, flags and unknown texts into one value. Otherwise each would cause another run."""
    vague = [value for value in values if _is_vague(value)]
    if len(vague) < 2:
        return values
    return [unknown(*vague), *(value for value in values if not _is_vague(value))]


def _is_vague(value: Value) -> bool:
    if isinstance(value, str):
        return unknowns.are_all(value) and unknowns.VARIABLE not in value
    return value is None or (isinstance(value, int | float) and value is not True)
