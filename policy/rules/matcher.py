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
    permits: bool = False  # If set, the tool's whole name and every path and host must match.

    @property
    def precondition(self) -> Precondition | None:
        return self.condition.precondition if self.condition else None

    @property
    def reads_step(self) -> bool:
        """If False, `holds` is evaluated once for a call, which can have thousands of steps."""
        return self.condition is not None and "step" in self.condition.variables

    def holds(self, step: Step, context: Context) -> bool:
        return self.condition is None or self.condition.holds(step, context)


E = TypeVar("E", bound=Entry)


class _ForTool(Struct, frozen=True):
    """Positions of the entries that apply to one tool."""

    every: frozenset[int]
    unfiltered: list[int]  # Entries with neither action keys nor a precondition.
    prefilters: list[Prefilter]


class Matcher(Generic[E]):
    def __init__(self, entries: Sequence[E]) -> None:
        self._entries = entries
        self._with_actions = [at for at, entry in enumerate(entries) if entry.spec.has_action_keys]
        self._index = ActionIndex([(entries[at].spec, entries[at].permits) for at in self._with_actions])
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_glob: list[int] = []
        self._prefilter_of: dict[int, Prefilter] = {}
        prefilters: dict[str, Prefilter] = {}
        for at, entry in enumerate(entries):
            if not entry.spec.tool or any(map(has_wildcard, entry.spec.tool)):
                self._by_glob.append(at)
            else:
                for name in entry.spec.tool:
                    self._by_name[name.lower()].append(at)
            if (precondition := entry.precondition) and not entry.spec.has_action_keys:
                self._prefilter_of[at] = prefilters.setdefault(
                    precondition.name, Prefilter(precondition.name)
                )
                self._prefilter_of[at].add(precondition, at)
        self._for_tool = lru_cache(maxsize=1024)(self._find_for_tool)

    def candidates(self, steps: Iterable[Step], context: Context) -> Iterator[tuple[Step, list[E]]]:
        """Each step with its matching entries, in written order. Conditions are left to the caller."""
        call = None
        for step in steps:
            if step.call is not call:
                call = step.call
                for_tool = self._for_tool(call.tool)
                for_call = for_tool.unfiltered
                for prefilter in for_tool.prefilters:
                    for_call = [*for_call, *prefilter.passing(call, context)]
            if (found := self._index.matching(step)) or for_call:
                for_step = [self._with_actions[at] for at in found]
                positions = for_tool.every.intersection(for_call + for_step)
                yield step, [self._entries[at] for at in sorted(positions)]
            else:
                yield step, []

    def _find_for_tool(self, tool: str) -> _ForTool:
        named = [at for name in spellings(tool) for at in self._by_name.get(name, ())]
        every = frozenset(at for at in named + self._by_glob if _applies_to(self._entries[at], tool))
        prefilters = {self._prefilter_of[at] for at in every if at in self._prefilter_of}
        return _ForTool(
            every, list(every.difference(self._with_actions, self._prefilter_of)), list(prefilters)
        )


def _applies_to(entry: Entry, tool: str) -> bool:
    return not entry.spec.tool or is_named(tool, entry.spec.tool, whole=entry.permits)
