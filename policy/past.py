"""Works out each fact about earlier calls once, though every later verdict asks for it."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from policy.arguments import digest
from policy.types import Call, Context, Part, Postponed

T = TypeVar("T")

MEMO_SIZE = 20_000


def _caller(context: Context) -> tuple[str | None, ...]:
    return context.workspace, context.agent, context.team, repr(context.subject)


def results(parts: Iterable[Part]) -> Iterator[tuple[str, Call | None]]:
    """The id of each result that is no error, with its call if the history shows it. Ids may be reused."""
    calls: dict[str, Call] = {}
    for part in parts:
        if part.call:
            calls[part.call_id] = part.call
        elif part.kind == "result" and not part.failed:
            yield part.call_id, calls.get(part.call_id)


class Memo(Generic[T]):
    """Facts about earlier calls, which come back with every turn. Holds digests, not the calls."""

    def __init__(self, work: Callable[[Call, Context], T]) -> None:
        self._work = work
        self._known: dict[str, T] = {}

    def __call__(self, call: Call, context: Context) -> T:
        if context.deadline and time.monotonic() > context.deadline:  # A history may hold thousands of calls.
            raise Postponed
        key = digest(call.tool, call.arguments, call.hosted, _caller(context))
        if (fact := self._known.get(key)) is None:
            if len(self._known) >= MEMO_SIZE:
                self._known = {}
            fact = self._known[key] = self._work(call, context)
        return fact


class Tally(Generic[T]):
    """A sum over `Context.turn`. That grows by a call with each verdict, and only the new one is added."""

    def __init__(self, start: Callable[[Context], T], add: Callable[[T, Call, Context], None]) -> None:
        self._start, self._add = start, add

    def __call__(self, context: Context) -> T:
        total: T
        basis = context.history, *_caller(context)  # A copy of a context shares its notes.
        known, counted, total = context.notes.pop(self, (None, (), None))  # A postponed sum is not kept.
        if known != basis or context.turn[: len(counted)] != counted:
            counted, total = (), self._start(context)
        for call in context.turn[len(counted) :]:
            self._add(total, call, context)
        if context.turn:
            context.notes[self] = basis, context.turn, total
        return total
