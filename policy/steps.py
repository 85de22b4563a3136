"""Turns a call into steps, seeing through dispatchers and into scripts that the conversation wrote."""

import posixpath
from collections.abc import Callable, Mapping
from functools import partial
from typing import Generic, TypeVar

from policy.actions import Step, Tools, ToolShape, analyze
from policy.actions.site import Site
from policy.arguments import Unjudgeable, digest
from policy.toolnames import dispatched
from policy.types import Call, Context, Json

T = TypeVar("T")

MAX_NAME = 512  # Providers allow 64 or 128 characters.
MAX_DISPATCHED = 256
MAX_MOVES = 4  # How many copies and renames of a script are followed back.
MEMO_SIZE = 20_000

_EDIT_KEYS = (("old_string", "new_string"), ("oldString", "newString"), ("old_str", "new_str"))


def bare_step(call: Call, *traits: str) -> Step:
    """A step that says nothing but which call it belongs to."""
    return Step(call, Site(None), traits=traits)


class Memo(Generic[T]):
    """Facts about earlier calls, which come back with every turn. Holds digests, not the calls."""

    def __init__(self, work: Callable[[Call, Context], T]) -> None:
        self._work = work
        self._known: dict[str, T] = {}

    def __call__(self, call: Call, context: Context) -> T:
        caller = context.workspace, context.agent, context.team, repr(context.subject)
        key = digest(call.tool, call.arguments, call.hosted, caller)
        if (fact := self._known.get(key)) is None:
            if len(self._known) >= MEMO_SIZE:
                self._known = {}
            fact = self._known[key] = self._work(call, context)
        return fact


class StepReader:
    def __init__(self, shapes: Mapping[str, ToolShape]) -> None:
        self._tools = Tools(shapes)
        self._writes_files = Memo(lambda call, context: any(s.writes for s in self.of_past(call, context)))

    def of(self, call: Call, context: Context) -> list[Step]:
        has_past = context.history is not None or context.turn
        return self._read(call, context, partial(self._written, context) if has_past else None)

    def of_past(self, call: Call, context: Context) -> list[Step]:
        """The steps of a call that has already run. An odd one must not stop all later calls."""
        try:
            return self._read(call, context, None)
        except Unjudgeable:
            return []

    def _read(self, call: Call, context: Context, earlier: Callable[[str], str | None] | None) -> list[Step]:
        steps: list[Step] = []
        calls = [call]
        for current in calls:  # Grows as dispatchers are opened.
            if len(current.tool) > MAX_NAME:
                raise Unjudgeable(f"the tool's name is longer than {MAX_NAME} characters")
            if current.hosted:
                return [bare_step(current)]
            found = analyze(current, context, self._tools, earlier)
            steps += found
            calls += dispatched(current)
            inner = [step.call for step in found if step.call is not current]
            if len(inner) == len(found):  # A script that only calls tools. Rules can still name its own.
                steps.append(bare_step(current, "wrapper"))
            for each in {id(each): each for each in inner}.values():
                calls += dispatched(each)
            if len(calls) > MAX_DISPATCHED:
                raise Unjudgeable(f"it dispatches more than {MAX_DISPATCHED} calls")
        return steps

    def _written(self, context: Context, path: str, moves: int = 0) -> str | None:
        """The text that the conversation last gave to a file."""
        name, history = posixpath.basename(path), context.history
        past = history.calls_mentioning(name) if history is not None else ()
        texts: dict[str, str] = {}
        for call in (*past, *context.turn):
            for step in self.of_past(call, context) if self._writes_files(call, context) else ():
                for target in step.writes:
                    if posixpath.basename(target) != name:
                        continue
                    text = step.contents.get(target)
                    if text is None and step.program in ("cp", "mv", "install", "ln") and moves < MAX_MOVES:
                        sources = (*step.reads, *step.deletes, *step.operands)
                        text = self._written(context, sources[0], moves + 1) if sources else None
                    if text is not None:
                        before = texts.pop(target, "")
                        texts[target] = (
                            _edited(before, text, step.call.arguments) if "edits" in step.traits else text
                        )
        # A shell keeps its folder from call to call, so a relative path may be known only by its name.
        return texts.get(path) if path in texts else next(reversed(texts.values()), None)


def _edited(text: str, fragment: str, arguments: Json) -> str:
    """Applies an edit that is sure to have worked. Any other fragment is judged beside the old text."""
    for old_key, new_key in _EDIT_KEYS:
        old, new = arguments.get(old_key), arguments.get(new_key)
        if isinstance(old, str) and isinstance(new, str) and old and text.count(old) == 1:
            return text.replace(old, new)
    return f"{text}\n{fragment}"
