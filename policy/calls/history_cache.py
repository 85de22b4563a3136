"""Caches facts about earlier calls, which every later verdict needs again."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from policy.actions.json_values import digest
from policy.pacing import checkpoint
from policy.types import Call, Context, Part

T = TypeVar("T")

MEMO_SIZE = 20_000

# Only the Messages API has a flag for errors, and not every agent sets it.
_reads_as_error = re.compile(
    r"""(?:\b(?:errors?|failed|failure|exception|denied|rejected|refused|declined|aborted|cancell?ed|blocked
    |interrupted|invalid|timed\ out|cannot|can't|unable|must|(?:could|does|did|was)(?:\ not|n't)|no\ such
    |not\ (?:found|allowed|permitted|approved)|read-only)|error)\b(?![./]\w|\W{1,4}(?:none|null|false)\b)
    |\bexit(?:ed\ with)?[ _]?(?:code|status)\W{1,4}[1-9]""",
    re.I | re.X,
).search
_RESULT_SAMPLE = 300  # The characters at the start of a result that tell whether it is an error.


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


def outcomes(parts: Iterable[Part]) -> list[tuple[Part, bool]]:
    """Each call, and whether its result shows no error. A result stands in for a call that is missing."""
    found: list[tuple[Part, list[Part]]] = []
    answers: dict[str, list[Part]] = {}
    for part in parts:
        if part.call or (part.kind == "result" and part.call_id not in answers):
            answers[part.call_id] = []
            found.append((part, answers[part.call_id]))
        if part.kind == "result":
            answers[part.call_id].append(part)
    return [(part, bool(texts) and not any(map(_is_error, texts))) for part, texts in found]


def _is_error(result: Part) -> bool:
    return result.failed or _reads_as_error(result.text[:_RESULT_SAMPLE]) is not None


class Memo(Generic[T]):
    """Caches a function of a call and its caller. The keys are digests, so no call is kept in memory."""

    def __init__(self, work: Callable[[Call, Context], T]) -> None:
        self._work = work
        self._known: dict[str, T] = {}

    def __call__(self, call: Call, context: Context) -> T:
        checkpoint(context.deadline)  # A history may hold thousands of calls.
        key = digest(call.tool, call.arguments, call.hosted, _caller(context))
        if (fact := self._known.get(key)) is None:
            if len(self._known) >= MEMO_SIZE:
                self._known = {}
            fact = self._known[key] = self._work(call, context)
        return fact


class TurnTotal(Generic[T]):
    """A running total over `Context.turn`, which grows by one call with each verdict."""

    def __init__(self, start: Callable[[Context], T], add: Callable[[T, Call, Context], None]) -> None:
        self._start, self._add = start, add

    def __call__(self, context: Context) -> T:
        total: T
        basis = context.history, *_caller(context)  # A copy of a context shares its notes.
        # Popped, so that DeadlineExceeded leaves no half-updated total behind.
        known, counted, total = context.notes.pop(self, (None, (), None))
        if known != basis or context.turn[: len(counted)] != counted:
            counted, total = (), self._start(context)
        for call in context.turn[len(counted) :]:
            self._add(total, call, context)
        if context.turn:
            context.notes[self] = basis, context.turn, total
        return total
