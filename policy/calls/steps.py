"""Turns a call into steps, seeing through dispatchers and into scripts that the conversation wrote."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from operator import contains
from posixpath import basename
from typing import Any

from msgspec import Struct

from policy.actions import Step, Tools, ToolShape, analyze, unknowns
from policy.actions.json_values import Unjudgeable
from policy.actions.paths import PathResolver
from policy.actions.trace import Earlier
from policy.calls.history_cache import Memo, TurnTotal, outcomes
from policy.calls.toolnames import dispatched
from policy.calls.written_files import Writer, WrittenFiles
from policy.types import Call, Context, History, Json

MAX_NAME = 512  # Providers allow 64 or 128 characters.
MAX_DISPATCHED = 256
MAX_STEPS = 50_000
MAX_REREAD = 200_000_000  # Steps times characters: about half a second for a condition.

_COMPUTED = re.compile(
    f"{unknowns.OUTPUT}|{unknowns.COMPUTED}|{unknowns.DOWNLOADED}|{unknowns.DECODED}"
    f"|{unknowns.VARIABLE}|{unknowns.FILE}"
)


def is_computed(value: Any) -> bool:
    """Whether an argument of a script's call holds a placeholder for a run-time value."""
    if isinstance(value, str):
        return unknowns.START in value and _COMPUTED.search(value) is not None
    if isinstance(value, dict):
        return any(map(is_computed, value)) or any(map(is_computed, value.values()))
    return isinstance(value, list) and any(map(is_computed, value))


def hides_arguments(arguments: Json) -> bool:
    """Whether a script's call may have any argument at all, as `tools.f(options)` and `{...more}` do."""
    text = arguments.get("input")
    return any(map(is_computed, arguments)) or (isinstance(text, str) and text == unknowns.OUTPUT)


def bare_step(call: Call) -> Step:
    """A step that says nothing but which call it belongs to."""
    return Step(call, PathResolver(None))


def _bit(name: str) -> int:
    """The name's bit in a 1,024-bit Bloom filter."""
    return 1 << hash(name) % 1024


def _have_succeeded(calls: Sequence[Call], history: History) -> set[int]:
    """The positions in `calls` whose result shows no error. `calls` is a subsequence of the history's."""
    made = iter(outcomes(history.parts()))
    results = (next((ok for part, ok in made if part.call == call), False) for call in calls)
    return {at for at, ok in enumerate(results) if ok}


def _is_among(positions: Callable[[], set[int]], at: int) -> bool:
    return at in positions()


class _TurnWriters(Struct):
    count: int = 0
    positions: dict[int, list[int]] = {}  # In `Context.turn`, by the bit of each path and name written.


class StepReader:
    def __init__(self, shapes: Mapping[str, ToolShape], *, rereads_arguments: bool = False) -> None:
        self._rereads_arguments = rereads_arguments  # Some condition reads `args` again for every step.
        self._tools = Tools(shapes)
        self._written_names = Memo(self._hash_written_names)
        self._turn_writers = TurnTotal[_TurnWriters](lambda _: _TurnWriters(), self._index_written_names)

    def steps_of(self, call: Call, context: Context) -> list[Step]:
        has_past = context.history is not None or context.turn
        earlier = WrittenFiles(partial(self._writers, context)).text if has_past else None
        return self._read(call, context, earlier)

    def steps_of_earlier(self, call: Call, context: Context) -> list[Step]:
        """The steps of a call that has already run. Empty if unjudgeable, so that later calls go on."""
        try:
            return self._read(call, context, None)
        except Unjudgeable:
            return []

    def _hash_written_names(self, call: Call, context: Context) -> int:
        """A Bloom filter of the paths and file names that the call writes. Its size is fixed."""
        paths = [path for step in self.steps_of_earlier(call, context) for path in step.writes]
        return sum({*map(_bit, paths), *(_bit(basename(path)) for path in paths)})

    def _index_written_names(self, writers: _TurnWriters, call: Call, context: Context) -> None:
        bits = self._written_names(call, context)
        while lowest := bits & -bits:
            writers.positions.setdefault(lowest, []).append(writers.count)
            bits ^= lowest
        writers.count += 1

    def _writers(self, context: Context, path: str) -> Iterator[Writer]:
        """The earlier calls that may have written a path, or a file of a bare name. The latest come first."""
        for at in reversed(self._turn_writers(context).positions.get(_bit(path), ())):
            steps = partial(self.steps_of_earlier, context.turn[at], context)
            yield Writer(steps, partial(contains, context.succeeded, at))
        if not (history := context.history):
            return
        calls = history.calls_mentioning(basename(path))
        succeeded = cache(partial(_have_succeeded, calls, history))
        for at in reversed(range(len(calls))):
            if self._written_names(calls[at], context) & _bit(path):
                yield Writer(
                    partial(self.steps_of_earlier, calls[at], context), partial(_is_among, succeeded, at)
                )

    def _read(self, call: Call, context: Context, earlier: Earlier | None) -> list[Step]:
        steps: list[Step] = []
        calls = [call]
        for current in calls:  # Grows as dispatchers are opened.
            if len(current.tool) > MAX_NAME:
                raise Unjudgeable(f"the tool's name is longer than {MAX_NAME} characters")
            if current.hosted:
                return [bare_step(current)]
            found = analyze(current, context, self._tools, earlier)
            steps += found
            for each in {id(step.call): step.call for step in found}.values():
                calls += dispatched(each)
            if len(calls) > MAX_DISPATCHED or len(steps) > MAX_STEPS:
                raise Unjudgeable(f"it makes more than {MAX_DISPATCHED} calls or {MAX_STEPS:,} steps")
        if self._rereads_arguments and len(steps) > 8 and len(steps) * len(str(call.arguments)) > MAX_REREAD:
            raise Unjudgeable("it has too many steps for its size; send large data in a call of its own")
        return steps
