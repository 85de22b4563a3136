"""Rules out most conditions without evaluating them, so that a thousand cost little more than ten.

A condition such as `agent == "a" && ...` cannot hold unless its first part does. That part is its
`Precondition`, and all preconditions on one value are tried in a single look-up.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from operator import attrgetter
from typing import Any

from msgspec import Struct

from policy.actions.json_values import plain
from policy.calls.steps import hides_arguments, is_computed
from policy.types import Call, Context


class Precondition(Struct, frozen=True):
    """The value of `name`, such as `agent` or `args.to`, must be one of `texts` or match `pattern`."""

    name: str
    texts: tuple[str, ...] = ()
    pattern: str | None = None


class Prefilter:
    """The preconditions on one value."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._all_positions: list[int] = []
        self._by_text: dict[str, list[int]] = defaultdict(list)
        self._patterns: list[tuple[str, int]] = []

    def add(self, precondition: Precondition, position: int) -> None:
        self._all_positions.append(position)
        for text in precondition.texts:
            self._by_text[text].append(position)
        if precondition.pattern is not None:
            self._patterns.append((precondition.pattern, position))

    def passing(self, call: Call, context: Context) -> Iterable[int]:
        """The positions whose precondition holds. All of them, if the value is missing or not plain text."""
        if self._name == "subject.groups":
            return [at for group in context.subject.groups for at in self._by_text.get(plain(group), ())]
        if self._name.startswith("args."):
            value = None if hides_arguments(call.arguments) else call.arguments.get(self._name[5:])
        else:
            value = call.tool if self._name == "tool" else attrgetter(self._name)(context) or ""
        if not isinstance(value, str) or is_computed(value):
            return self._all_positions
        text = plain(value)
        equal = self._by_text.get(text, ())
        return [*equal, *self._matching(text)] if self._patterns else equal

    def _matching(self, text: str) -> Collection[int]:
        hits = self._set and self._set.Match(text.encode())
        if not hits:  # The last pattern matches anything, so RE2 ran out of memory.
            return self._all_positions
        return [self._patterns[hit][1] for hit in hits if hit < len(self._patterns)]

    @cached_property
    def _set(self) -> Any:
        import re2

        options = re2.Options()
        options.log_errors, options.max_mem = False, 64 << 20
        patterns = re2.Set.SearchSet(options)
        try:
            for pattern in [*(pattern for pattern, _ in self._patterns), "^"]:
                patterns.Add(pattern.encode())
            patterns.Compile()
        except re2.error:
            return None
        return patterns
