"""Finds the rules, limits or labellings that concern a step by look-up, so their number hardly matters."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Generic, TypeVar

from msgspec import Struct

from policy.actions import ActionIndex, Step
from policy.conditions import Condition
from policy.language import Selector
from policy.toolnames import is_named, spellings
from policy.types import Context


class Entry(Struct, kw_only=True, frozen=True):
    """A selector, compiled."""

    spec: Selector
    condition: Condition | None
    permits: bool = False  # Then it must hold for the tool's whole name and for every path and host.

    def holds(self, step: Step, context: Context) -> bool:
        return self.condition is None or self.condition.holds(step, context)


E = TypeVar("E", bound=Entry)


class Matcher(Generic[E]):
    def __init__(self, entries: Sequence[E]) -> None:
        self._entries = entries
        self._with_actions = [at for at, entry in enumerate(entries) if entry.spec.has_action_keys]
        self._index = ActionIndex([(entries[at].spec, entries[at].permits) for at in self._with_actions])
        self._by_name: dict[str, list[int]] = {}
        self._by_glob: list[int] = []
        for at, entry in enumerate(entries):
            if any(re.search(r"[*?\[]", glob) for glob in entry.spec.tool) or not entry.spec.tool:
                self._by_glob.append(at)
            else:
                for name in entry.spec.tool:
                    self._by_name.setdefault(name.lower(), []).append(at)
        self._for_tool = lru_cache(maxsize=1024)(self._find_for_tool)

    def candidates(self, step: Step) -> Sequence[E]:
        """The entries whose `tool` and action keys match, in their written order."""
        for_tool, by_tool_alone, entries = self._for_tool(step.call.tool)
        if not (found := self._index.matching(step)):
            return entries
        positions = for_tool.intersection([self._with_actions[at] for at in found]).union(by_tool_alone)
        return [self._entries[at] for at in sorted(positions)]

    def _find_for_tool(self, tool: str) -> tuple[frozenset[int], list[int], list[E]]:
        named = [at for name in spellings(tool) for at in self._by_name.get(name, ())]
        positions = frozenset(at for at in named + self._by_glob if self._names(self._entries[at], tool))
        alone = sorted(positions.difference(self._with_actions))
        return positions, alone, [self._entries[at] for at in alone]

    @staticmethod
    def _names(entry: Entry, tool: str) -> bool:
        return not entry.spec.tool or is_named(tool, entry.spec.tool, whole=entry.permits)
