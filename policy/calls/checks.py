"""Pairs earlier calls with their results, for rules that depend on what a result says."""

import ast
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from msgspec import Struct

from policy.actions.json_values import parse_object
from policy.calls.toolnames import dispatched, is_named
from policy.types import Call, Check, Part

MAX_RESULT = 65_536  # Characters. A longer result counts as none.

_CALLED = re.compile(r"(?<![\w-])([\w-]++)\s*+\(")


class _Pair(Struct):
    call_id: str
    call: Call | None
    texts: list[str] = []
    is_void: bool = False  # The result is an error, or may be another call's.

    @property
    def result(self) -> str | None:
        text = "\n".join(self.texts)
        return None if self.is_void or not 0 < len(text) <= MAX_RESULT else text


def _pairs(parts: Iterable[Part]) -> list[_Pair]:
    """A result whose call is not in the request has a pair of its own."""
    pairs: list[_Pair] = []
    latest: dict[str, _Pair] = {}
    previous = None  # A result may come in several parts, one after the other.
    for part in parts:
        pair = latest.get(part.call_id)
        if part.call:
            is_ambiguous = bool(pair and not pair.texts)  # Two open calls have one id.
            pairs.append(_Pair(part.call_id, part.call, is_void=is_ambiguous))
            latest[part.call_id] = pairs[-1]
        elif part.kind == "result":
            if pair is None:
                pairs.append(pair := _Pair(part.call_id, None))
                latest[part.call_id] = pair
            is_second = bool(pair.texts) and previous is not pair
            # Anyone who can write a user message can write what looks like a result in it.
            pair.is_void |= part.failed or is_second or part.role != "tool"
            pair.texts.append(part.text)
        previous = pair if part.kind == "result" else None
    return pairs


def checks_in(parts: Iterable[Part], tools: Collection[str]) -> list[Check]:
    """The history's calls of the tools, in order."""
    called = ((pair.call, pair) for pair in _pairs(parts) if pair.call)
    return [check for call, pair in called for check in checks_of(call, tools, pair.call_id, pair.result)]


def results_without_calls(parts: Iterable[Part]) -> dict[str, str | None]:
    """By call id. The provider holds those calls."""
    return {pair.call_id: pair.result for pair in _pairs(parts) if pair.call is None}


def checks_of(
    call: Call, tools: Collection[str], call_id: str = "", result: str | None = None
) -> Iterator[Check]:
    """A call inside a dispatcher or a script has no result of its own, but still outdates earlier ones."""
    if not tools:
        return
    if is_named(call.tool, tools, whole=False):
        yield Check(call, result, call_id)
        return
    yield from (Check(inner) for inner in dispatched(call) if is_named(inner.tool, tools, whole=False))
    script = call.arguments.get("input") or call.arguments.get("code")
    if isinstance(script, str) and "tools." in script:
        names = dict.fromkeys(_CALLED.findall(script))
        yield from (Check(Call(name, {})) for name in names if is_named(name, tools, whole=False))


def result_text(value: Any) -> str | None:
    """A result that was given as a value, as an agent would have sent it."""
    text = value if isinstance(value, str) else json.dumps(value)
    return text if value is not None and 0 < len(text) <= MAX_RESULT else None


def value_of(result: str) -> Any:
    """The value of a result that is wholly JSON or a Python literal, and otherwise its text."""
    value = _literal(result.strip())
    if isinstance(value, dict) and value.keys() <= {"content", "structuredContent", "isError", "_meta"}:
        if value.get("isError"):
            return None
        blocks = value.get("content")
    else:
        blocks = value if isinstance(value, list) else [value]
    match blocks:  # MCP clients pass on a result in its envelope.
        case [{"type": "text", "text": str(text)}]:
            return _literal(text.strip())
    return value


def _literal(text: str) -> Any:
    try:
        wrapped = parse_object(f'{{"value": {text}}}')
        return wrapped["value"] if len(wrapped) == 1 else text
    except ValueError:
        pass
    try:
        return _from_python(ast.parse(text, mode="eval").body) if text[:1] in "{[TFN" else text
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return text


def _from_python(node: ast.expr | None) -> Any:
    """Unlike `ast.literal_eval`, it takes only what JSON can hold, and no key twice."""
    match node:
        case ast.Constant(value=None | str() | int() | float()):
            return node.value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_from_python(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            fields = {
                str(_from_python(key)): _from_python(item) for key, item in zip(keys, values, strict=True)
            }
            if len(fields) == len(keys):
                return fields
    raise ValueError("not a literal")
