"""Finds the rules, limits or labellings that concern a step by look-up, so their number hardly matters."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Generic, TypeVar

from msgspec import Struct

from policy.actions import ActionIndex, Step
from policy.actions.globs import has_wildcard
from policy.calls.toolnames import is_named, spellings
from policy.conditions.expression import Condition
from policy.conditions.prefilter import Precondition, Prefilter
from policy.schema.model import Selector
from policy.types import Context


class Entry(Struct, kw_only=True, frozen=True):
    """A selector, compiled."""

    spec: Selector
    condition: Condition | None
    permits: bool = False  # Then it must hold for the tool's whole name and for every path and host.

    @property
    def guard(self) -> Precondition | None:
        return self.condition.guard if self.condition else None

    @property
    def reads_step(self) -> bool:
        """If not, the answer for one step of a call stands for all. There can be thousands."""
        return self.condition is not None and "step" in self.condition.variables

    def holds(self, step: Step, context: Context) -> bool:
        return self.condition is None or self.condition.holds(step, context)


E = TypeVar("E", bound=Entry)


class _ForTool(Struct, frozen=True):
    """Positions of the entries that apply to one tool."""

    every: frozenset[int]
    certain: list[int]  # With neither action keys nor a guard.
    screens: list[Prefilter]


class Matcher(Generic[E]):
    def __init__(self, entries: Sequence[E]) -> None:
        self._entries = entries
        self._with_actions = [at for at, entry in enumerate(entries) if entry.spec.has_action_keys]
        self._index = ActionIndex([(entries[at].spec, entries[at].permits) for at in self._with_actions])
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_glob: list[int] = []
        self._screen_of: dict[int, Prefilter] = {}
        screens: dict[str, Prefilter] = {}
        for at, entry in enumerate(entries):
            if not entry.spec.tool or any(map(has_wildcard, entry.spec.tool)):
                self._by_glob.append(at)
            else:
                for name in entry.spec.tool:
                    self._by_name[name.lower()].append(at)
            if (guard := entry.guard) and not entry.spec.has_action_keys:
                self._screen_of[at] = screens.setdefault(guard.name, Prefilter(guard.name))
                self._screen_of[at].add(guard, at)
        self._for_tool = lru_cache(maxsize=1024)(self._find_for_tool)

    def candidates(self, steps: Iterable[Step], context: Context) -> Iterator[tuple[Step, list[E]]]:
        """Each step with the entries that match it but for their conditions, in their written order."""
        call = None
        for step in steps:
            if step.call is not call:
                call = step.call
                for_tool = self._for_tool(call.tool)
                for_call = for_tool.certain
                for screen in for_tool.screens:
                    for_call = [*for_call, *screen.passing(call, context)]
            if (found := self._index.matching(step)) or for_call:
                positions = for_tool.every.intersection(
                    [*for_call, *(self._with_actions[at] for at in found)]
                )
                yield step, [self._entries[at] for at in sorted(positions)]
            else:
                yield step, []

    def _find_for_tool(self, tool: str) -> _ForTool:
        named = [at for name in spellings(tool) for at in self._by_name.get(name, ())]
        every = frozenset(at for at in named + self._by_glob if _applies_to(self._entries[at], tool))
        screens = {self._screen_of[at] for at in every if at in self._screen_of}
        return _ForTool(every, list(every.difference(self._with_actions, self._screen_of)), list(screens))


def _applies_to(entry: Entry, tool: str) -> bool:
    return not entry.spec.tool or is_named(tool, entry.spec.tool, whole=entry.permits)
