"""Values that differ by branch.

Where branches meet, a variable, folder or file that they left different becomes a `OneOf`. A command or
statement that reads one is followed again for each of its values, so all other code sees plain values.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import is_
from typing import Any, Generic, TypeVar

from policy.actions.budget import MAX_COMBINATIONS, MAX_VALUES, Budget

T = TypeVar("T")
State = TypeVar("State")

_COMPARED_PER_UNIT = 8  # Values, each of which is looked for among the others.


class OneOf(Generic[T]):
    __slots__ = ("values",)

    def __init__(self, values: list[T]) -> None:
        self.values = values


class ChoiceNeeded(Exception):
    """Most calls meet no choice, so nothing was saved to go back to. Start over with `Choices` in use."""


def distinct(values: Iterable[T | OneOf[T]]) -> list[T]:
    """Past the limit, the first and the last ones."""
    found: list[T] = []
    for value in values:
        found += [each for each in possible(value) if not _is_among(each, found)]
        del found[MAX_VALUES // 2 : -MAX_VALUES // 2]
    return found


def _is_among(value: object, values: Sequence[object]) -> bool:
    """Code can nest a list in itself so often that comparing it would never end."""
    return id(value) in map(id, values) if isinstance(value, list | dict) else value in values


def are_same(one: Mapping[str, object], other: Mapping[str, object]) -> bool:
    return list(one) == list(other) and all(map(is_, one.values(), other.values()))


def possible(value: T | OneOf[T]) -> list[T]:
    return value.values if isinstance(value, OneOf) else [value]


class _Runs:
    """The runs of one command. Those that differ from the first in only one choice come first."""

    def __init__(self, outer: "_Runs | None") -> None:
        self._inherited: dict[OneOf[Any], Any] = outer.held if outer else {}
        self.held: dict[OneOf[Any], Any] = self._inherited.copy()  # A variable has one value in a run.
        self._given: tuple[int, ...] = ()  # For each choice, how far back from the latest value to go.
        self._sizes: list[int] = []
        self._pending: deque[tuple[int, ...]] = deque()
        self._planned = 1
        self._is_in_repeat: bool = outer is not None and (outer._is_in_repeat or bool(outer._given))

    def pick(self, values: Sequence[T]) -> T:
        at = len(self._sizes)
        self._sizes.append(len(values))
        return values[-1 - (self._given[at] % len(values) if at < len(self._given) else 0)]

    def advance(self, *, combines: bool) -> bool:
        """Unless it `combines`, only one choice varies at a time, also among nested commands."""
        if self._is_in_repeat and not combines:
            return False
        given = self._given
        for size in self._sizes[len(given) :] if combines or not given else ():
            others = range(1, size)[: MAX_COMBINATIONS - self._planned]
            if not others:
                break
            self._planned += len(others)
            self._pending += [(*given, other) for other in others]
            given += (0,)
        if not self._pending:
            return False
        self._given, self._sizes, self.held = self._pending.popleft(), [], self._inherited.copy()
        return True


class Choices:
    """Makes and reads the `OneOf` values of one call."""

    in_use = False
    runs: _Runs | None = None  # Of the innermost command.

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def one_of(self, values: Iterable[T | OneOf[T]]) -> T | OneOf[T]:
        given = [each for value in values for each in possible(value)]
        self._budget.spend(len(given) // _COMPARED_PER_UNIT)
        found = distinct(given)
        if len(found) == 1:
            return found[0]
        self.in_use = True
        return OneOf(found)

    def pick(self, values: Iterable[T]) -> T:
        """One of the values. The command will be followed again with the others."""
        found = distinct(values)
        return found[0] if len(found) == 1 else self._current().pick(found)

    def read(self, value: T | OneOf[T]) -> T:
        if not isinstance(value, OneOf):
            return value
        runs = self._current()
        if value not in runs.held:
            runs.held[value] = runs.pick(value.values)
        held: T = runs.held[value]
        return held

    def _current(self) -> _Runs:
        if self.runs is None:
            raise ChoiceNeeded
        return self.runs


def merged(tables: Sequence[Mapping[str, T]], join: Callable[[list[T | None]], T]) -> dict[str, T]:
    """`join` gets the values of each name that the tables disagree on, with None where it has none."""
    first = tables[0]
    differing = {
        name: None
        for table in tables[1:]
        if not are_same(table, first)
        for name in {**first, **table}
        if first.get(name) is not table.get(name)
    }
    return {**first, **{name: join([table.get(name) for table in tables]) for name in differing}}


class Branching(ABC, Generic[State]):
    """What the readers of shell, Python and JavaScript share: going back to follow another branch."""

    choices: Choices
    budget: Budget

    @abstractmethod
    def save(self) -> State: ...

    @abstractmethod
    def restore(self, *states: State) -> None:
        """Goes on from any one of the states."""

    def also(self, *states: State) -> None:
        """Goes on from here, or from any one of the states."""
        if states:
            self.restore(*states, self.save())

    def each(self, run: Callable[..., T], *arguments: Any) -> list[T]:
        """Follows one command or statement for each combination of the values that it reads."""
        choices = self.choices
        if not choices.in_use:
            return [run(*arguments)]
        outer, start = choices.runs, self.save()
        choices.runs = runs = _Runs(outer)
        results, ends = [run(*arguments)], []
        while runs.advance(combines=self.budget.has_plenty):
            ends.append(self.save())
            self.restore(start)
            with self.budget.repeating():
                results.append(run(*arguments))
        choices.runs = outer
        self.also(*ends)
        return results

    def any_of(self, run: Callable[[Any], T], branches: Iterable[Any]) -> list[T]:
        """Follows each branch from here."""
        start, results, ends = self.save(), [], []
        for branch in branches:
            self.restore(start)
            results.append(run(branch))
            ends.append(self.save())
        self.restore(*ends or [start])
        return results

    def repeat(self, turn: Callable[[], T]) -> list[T]:
        """A loop with any number of turns. A second one sees what the first has changed."""
        start, results = self.save(), [turn()]
        if (after := self.save()) != start:
            if self.budget.has_plenty:
                with self.budget.repeating():
                    results.append(turn())
            self.also(start, after)
        return results
