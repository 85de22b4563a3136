"""For APIs that send a call's arguments as values, not as text."""

import re
from itertools import pairwise
from typing import Any

from policy.types import Json
from proxy.common.errors import unreadable
from proxy.common.jsontext import dumps
from proxy.dialects.turn import MAX_ARGUMENT_DEPTH

# In any letter case, as clients written in Go read keys. In a string the quotes would be escaped.
_CALL_KEY = re.compile(rb'"(?:function_?call|tool_?calls)":[\[{](?![\]}])|"tool_use"', re.IGNORECASE)
_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\['([^'\\]*)'\]|\["([^"\\]*)"\]""")


def refuse_stray_calls(rest: Any) -> None:
    """`rest` is what remains of an event once its calls are taken out, and may reach the agent."""
    if _CALL_KEY.search(dumps(rest)):
        raise unreadable("it holds a call where this API has none")


def other_fields(call: Json, *read: str) -> Json:
    """A call's unknown keys, which may hold a signature, but none that a client could take for `read`."""
    others = {key: value for key, value in call.items() if key.casefold() not in read and value is not None}
    refuse_stray_calls(others)
    return others


class ArgumentsByPath:
    """Arguments that arrive one value at a time, each with its JSONPath. A string may come in pieces."""

    def __init__(self) -> None:
        self._values: dict[str, list[Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._values)

    def add(self, path: str, value: Any) -> None:
        self._values.setdefault(path, []).append(value)

    def build(self) -> Json:
        """Raises ValueError unless the values add up to one object in one way."""
        arguments: Json = {}
        for path, pieces in self._values.items():
            if len(pieces) > 1 and not all(isinstance(piece, str) for piece in pieces):
                raise ValueError(f"{path[:200]} is set twice")
            steps, holder = _steps(path), arguments
            for step, following in pairwise(steps):
                holder = _member(holder, step, [] if isinstance(following, int) else {}, path)
            value = [pieces[0] if len(pieces) == 1 else "".join(pieces)]
            if _member(holder, steps[-1], value, path) is not value:
                raise ValueError(f"{path[:200]} is set twice")
            holder[steps[-1]] = value[0]  # type: ignore[index]
        return arguments


def _steps(path: str) -> list[str | int]:
    steps: list[str | int] = []
    at = 1
    while len(steps) < MAX_ARGUMENT_DEPTH and (step := _STEP.match(path, at)):
        steps.append(int(step[2]) if step[2] else step[step.lastindex or 0])
        at = step.end()
    if not (path.startswith("$") and steps and at == len(path)):
        raise ValueError(f"the path {path[:200]!r} cannot be read")
    return steps


def _member(holder: Any, step: str | int, default: Any, path: str) -> Any:
    """What `holder` has at `step`, after putting `default` there if it has nothing."""
    if isinstance(holder, dict) and isinstance(step, str):
        return holder.setdefault(step, default)
    if not (isinstance(holder, list) and isinstance(step, int) and step <= len(holder)):
        raise ValueError(f"{path[:200]} does not fit the values before it")
    if step == len(holder):
        holder.append(default)
    return holder[step]
