"""Values that differ by branch.

Where branches meet, a variable, folder or file that they left different becomes a `OneOf`. A command or
statement that reads one is followed again for each of its values, so all other code sees plain values.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import is_
from typing import Any, Generic, TypeVar, cast

from policy.actions import unknowns
from policy.actions.budget import MAX_COMBINATIONS, MAX_VALUES, Budget
from policy.actions.code.values import Value, unknown
from policy.actions.step import Step

T = TypeVar("T")
State = TypeVar("State")

_ONLY_PRINT = frozenset(
    {"echo", "print", "printf", "basename", "dirname", "expr", "tr", "cut", "which", "type"}
)
_COMPARED_PER_UNIT = 8  # Values that `distinct` compares for one unit of the budget.


class OneOf(Generic[T]):
    __slots__ = ("values",)

    def __init__(self, values: list[T]) -> None:
        self.values = values


class ChoiceNeeded(Exception):
    """Most calls meet no choice, so nothing was saved to go back to. Start over with `Choices` in use."""


def distinct(values: Iterable[T | OneOf[T]]) -> list[T]:
    """Each value once. Past `MAX_VALUES`, `unknowns.UNJUDGED` replaces those in the middle."""
    found: list[T] = []
    for value in values:
        found += [each for each in possible(value) if not _is_among(each, found)]
        if len(found) > MAX_VALUES:
            middle = slice(MAX_VALUES // 2, -MAX_VALUES // 2)
            found[middle] = [_stand_in(found[middle])]
    return found


def _stand_in(values: Sequence[T]) -> T:
    """It keeps their origins, so that printing it still shows whatever file one of them held."""
    return cast(T, unknown(unknowns.UNJUDGED, *cast(Sequence[Value], values)))


def _merge_vague(values: list[T]) -> list[T]:
    """Texts of which nothing is known need only one run between them."""
    vague = dict.fromkeys(value for value in values if isinstance(value, str) and unknowns.is_vague(value))
    if len(vague) < 2:
        return values
    others = (value for value in values if not (isinstance(value, str) and value in vague))
    return [cast(T, "".join(dict.fromkeys(unknowns.ANY.findall("".join(vague))))), *others]


def _is_among(value: object, values: Sequence[object]) -> bool:
    """Code can nest a list in itself so often that comparing it would never end."""
    return id(value) in map(id, values) if isinstance(value, list | dict) else value in values


def are_same(one: Mapping[str, object], other: Mapping[str, object]) -> bool:
    return list(one) == list(other) and all(map(is_, one.values(), other.values()))


def possible(value: T | OneOf[T]) -> list[T]:
    return value.values if isinstance(value, OneOf) else [value]


class _Runs:
    """The runs of one command, one for each combination of values.

    Runs that differ from the first in a single choice come first. If a limit leaves combinations out, a
    last run stands for them, in which every choice is `unknowns.UNJUDGED`.
    """

    def __init__(self, outer: "_Runs | None") -> None:
        self.outer = outer
        self._inherited: dict[OneOf[Any], Any] = outer.chosen if outer else {}
        self.chosen: dict[OneOf[Any], Any] = self._inherited.copy()  # A variable has one value in a run.
        self.read_unjudged = False
        self._offsets: tuple[int, ...] = ()  # For each choice, how far back from the latest value to go.
        self._sizes: list[int] = []  # The number of values of each choice that this run has met.
        self._pending: deque[tuple[int, ...]] = deque()
        self._planned = 1
        self._is_in_repeat: bool = outer is not None and (outer._is_in_repeat or bool(outer._offsets))
        self._has_skipped = False
        self._stands_for_skipped: bool = outer is not None and outer._stands_for_skipped

    def pick(self, values: Sequence[T]) -> T:
        if self._stands_for_skipped:
            return _stand_in(values)
        at = len(self._sizes)
        self._sizes.append(len(values))
        offset = self._offsets[at] % len(values) if at < len(self._offsets) else 0
        return values[-1 - offset]

    def advance(self, *, combines: bool) -> bool:
        """Starts the next run, if any. Unless `combines`, one choice varies at a time, nested ones too."""
        if self._stands_for_skipped:
            return False
        may_vary = combines or not (self._offsets or self._is_in_repeat)
        self._plan(MAX_COMBINATIONS if may_vary else self._planned)
        if self._pending and (combines or not self._is_in_repeat):
            self._offsets = self._pending.popleft()
        elif self._pending or self._has_skipped:
            self._stands_for_skipped = True
        else:
            return False
        self._sizes, self.chosen = [], self._inherited.copy()
        return True

    def _plan(self, limit: int) -> None:
        """Queues a run for each other value of the choices that the current run was the first to meet."""
        offsets = self._offsets
        for size in self._sizes[len(offsets) :]:
            others = range(1, size)[: limit - self._planned]
            self._planned += len(others)
            self._pending += [(*offsets, other) for other in others]
            if len(others) < size - 1:
                self._has_skipped = True
                return
            offsets += (0,)


class Choices:
    """Makes and reads the `OneOf` values of one call."""

    in_use = False
    runs: _Runs | None = None  # Of the innermost command.
    _any_unjudged = False  # Until such a text has been read, no list can hold one.

    def __init__(self, budget: Budget, steps: list[Step]) -> None:
        self._budget, self._steps = budget, steps

    def one_of(self, values: Iterable[T | OneOf[T]]) -> T | OneOf[T]:
        given = [each for value in values for each in possible(value)]
        self._budget.spend(len(given) // _COMPARED_PER_UNIT)
        found = distinct(_merge_vague(given))
        if len(found) == 1:
            return found[0]
        self.in_use = True
        return OneOf(found)

    def pick(self, values: Iterable[T]) -> T:
        """One of the values. The command will be followed again with the others."""
        found = distinct(_merge_vague(list(values)))
        return self.read(found[0] if len(found) == 1 else OneOf(found))

    def read(self, value: T | OneOf[T]) -> T:
        """The value for the current run."""
        if isinstance(value, OneOf):
            runs = self._current()
            if value not in runs.chosen:
                runs.chosen[value] = runs.pick(value.values)
            value = cast(T, runs.chosen[value])
        if self.runs and self._is_unjudged(value):
            self.runs.read_unjudged = self._any_unjudged = True
        return value

    def _is_unjudged(self, value: Any) -> bool:
        if isinstance(value, str):
            return unknowns.UNJUDGED_ORIGIN in value
        return self._any_unjudged and unknowns.UNJUDGED_ORIGIN in unknown(value)

    def run_once(self, run: Callable[..., T], *arguments: Any) -> T:
        """Flags the steps to which an unjudged value could matter, as other unknown arguments are allowed."""
        runs, first = self._current(), len(self._steps)
        runs.read_unjudged = self._any_unjudged and any(
            isinstance(given, str) and unknowns.UNJUDGED_ORIGIN in given for given in arguments
        )  # Through a pipe.
        result = run(*arguments)
        if runs.read_unjudged:
            if runs.outer:  # It may take in what this run printed, as from `$(...)`.
                runs.outer.read_unjudged = True
            for step in filter(_may_matter, self._steps[first:]):
                step.add_trait("runs-hidden")
        return result

    def _current(self) -> _Runs:
        if self.runs is None:
            raise ChoiceNeeded
        return self.runs


def _may_matter(step: Step) -> bool:
    """A program that only prints or tests its words, as `echo` and `[` do, is harmless whatever they are."""
    if step.sql or "network" in step.traits:
        return True
    words = () if "inert" in step.traits or step.program in _ONLY_PRINT else step.words
    return any(unknowns.UNJUDGED_ORIGIN in text for text in (*step.paths, *words))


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
        """Continues from the merge of the states."""

    def also(self, *states: State) -> None:
        """Merges the states into the current state."""
        if states:
            self.restore(*states, self.save())

    def each(self, run: Callable[..., T], *arguments: Any) -> list[T]:
        """Follows one command or statement for each combination of the values that it reads."""
        choices = self.choices
        if not choices.in_use:
            return [run(*arguments)]
        outer, start = choices.runs, self.save()
        choices.runs = runs = _Runs(outer)
        results, ends = [choices.run_once(run, *arguments)], []
        while runs.advance(combines=self.budget.can_combine):
            ends.append(self.save())
            self.restore(start)
            with self.budget.repeating():
                results.append(choices.run_once(run, *arguments))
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

    def repeat(self, iteration: Callable[[], T]) -> list[T]:
        """A loop with any number of iterations. A second one sees what the first has changed."""
        start, results = self.save(), [iteration()]
        if (after := self.save()) != start:
            if self.budget.has_plenty:
                with self.budget.repeating():
                    results.append(iteration())
            self.also(start, after)
        return results
