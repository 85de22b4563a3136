"""From the text between a call's marks to its arguments."""

import ast
import html
import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from policy.schema.text_formats import CallSyntax
from policy.text_formats.marks import is_prose
from policy.text_formats.patterns import Budget, compiled, decoded, spans
from policy.types import Json

MAX_PARSED = 256 * 1024  # Characters that Python's own parser is given. It holds the interpreter's lock.

_NAME_KEYS = ("name", "tool_name", "tool", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "action_input", "args", "input")
_names = re.compile(rf"""["'](?:{"|".join(_NAME_KEYS)})["']\s*+:\s*+["']([^"'\n]{{1,200}})""").findall
_object_start = re.compile(r"""\{(?:\s*+["'/#]|[^{}:]*+:)""").search
_continues_object = re.compile(r"""\s*+,\s*+["']|[^{}]*+\}""").match
_PYTHON_TOKEN = re.compile(r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|[{}]""", re.S)
_is_text_key = re.compile("command|cmd|content|text|path|str|code|query|input|diff|search|replace").search
_is_scalar = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,15})?|true|false").fullmatch
_has_entity = re.compile(r"&(?:\w{2,4}|#\w{1,6});").search


class Reading(Struct):
    """One call, as some parser could read it."""

    tool: str
    arguments: Json
    fault: str = ""  # Why it cannot be judged.
    is_closed: bool = True


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a key is named twice")
    return members


_decode = json.JSONDecoder(object_pairs_hook=_unique, strict=False).raw_decode


def _object_at(text: str, start: int) -> tuple[Json, int]:
    """An object in JSON, or as Python prints it, and where it ends. Raises ValueError."""
    try:
        return _decode(text, start)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    except json.JSONDecodeError as error:
        if printed := _printed_dict(text[start : start + MAX_PARSED]):
            return printed[0], start + printed[1]
        raise ValueError(error.msg) from None


def _printed_dict(text: str) -> tuple[Json, int] | None:
    """Lenient parsers agree on a dict only in the spelling that Python itself gives it."""
    depth = 0
    for token in _PYTHON_TOKEN.finditer(text):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if not depth:
            source = text[: token.end()]
            try:
                value = ast.literal_eval(source)
                plain = json.loads(json.dumps(value))
            except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
                return None
            is_same = plain == value and "".join(repr(value).split()) == "".join(source.split())
            is_plain = all(map(str.isidentifier, plain)) and not re.search(r"\\[xuU]", source)
            return (plain, token.end()) if is_same and is_plain else None
    return None


def _objects(text: str, budget: Budget) -> Iterator[Json]:
    """Each object in a text. Raises ValueError at one that only a parser that repairs JSON could read."""
    at = 0
    while found := _object_start(text, at):
        value, at = _object_at(text, found.start())
        budget.spend(at - found.start())
        yield value
        if _continues_object(text, at):
            raise ValueError("it goes on after its closing brace")


def _invalid(error: ValueError) -> str:
    return f"its arguments are not valid JSON ({error})"


def json_arguments(tool: str, body: str, budget: Budget) -> Iterator[Reading]:
    """A parser may take the first object or the last, so each is a reading."""
    if not _object_start(body):
        yield Reading(
            tool, {}, "" if body.lstrip().startswith("{}") else "its arguments are not one JSON object"
        )
    try:
        yield from (Reading(tool, arguments) for arguments in _objects(body, budget))
    except ValueError as error:
        yield Reading(tool, {"input": body.strip()}, _invalid(error))


def action_input(tool: str, body: str, budget: Budget) -> Iterator[Reading]:
    """ReAct's input is an object for some agents, and plain text for others."""
    text = body.strip()
    if not text.startswith(("{", "```")) or not (_object_start(text) or "{}" in text):
        yield Reading(tool, {"input": text.strip('"')})
    elif not _object_start(text):
        yield Reading(tool, {})
    if '"""' in text and _object_start(text):  # CrewAI makes one quote of three, before it parses.
        yield Reading(tool, {"input": text}, "its arguments are not valid JSON (three quotes in a row)")
    elif _object_start(text):
        yield from json_arguments(tool, text, budget)


def json_calls(body: str, budget: Budget, *, may_be_data: bool) -> Iterator[Reading]:
    """Objects that name their own tool. Where they `may_be_data`, a name without arguments is no call."""
    try:
        for outer in _objects(body, budget):
            for value in (outer, outer.get("function")):
                if not isinstance(value, dict):
                    continue
                given = [value[key] for key in _ARGUMENT_KEYS if key in value]
                for key in _NAME_KEYS if given or not may_be_data else ():
                    if isinstance(value.get(key), str):
                        yield from _with_arguments(value[key], given)
    except ValueError as error:
        for name in dict.fromkeys(_names(body)) or (["unnamed"] if "\\u00" in body else []):
            yield Reading(name, {"input": body.strip()}, _invalid(error))


def _with_arguments(tool: str, given: list[Any]) -> Iterator[Reading]:
    for arguments in given or [{}]:
        if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
            try:
                arguments = _object_at(arguments.lstrip(), 0)[0]
            except ValueError as error:
                yield Reading(tool, {"input": arguments}, _invalid(error))
                continue
        yield Reading(
            tool, arguments if isinstance(arguments, dict) else {"input": arguments} if arguments else {}
        )


def elements(tool: str, body: bytes, syntax: CallSyntax, budget: Budget) -> Iterator[Reading]:
    """Parsers differ on an argument that comes twice or has no end, so each choice is a reading."""
    for overlap in (False, True):
        values: dict[str, list[str]] = {}
        pattern = compiled(syntax.element)
        for found, value, _ in spans(pattern, syntax.element_close, body, budget, overlap=overlap):
            key = found.first_group.strip()
            values.setdefault(key, []).append(decoded(value))
            if overlap and "{key}" in syntax.element_close:  # Cline lets a file's text hold its own end tag.
                end = body.rfind(syntax.element_close.replace("{key}", key).encode())
                if end > found.end + len(value) and len(values[key]) == 1 and key == "content":
                    values[key].append(decoded(body[found.end : end]))
        for at in range(max(map(len, values.values()), default=1)):
            budget.spend(len(body))
            arguments = {key: _typed(key, each[min(at, len(each) - 1)]) for key, each in values.items()}
            yield Reading(tool, arguments)
            if isinstance(command := arguments.get("command"), str) and _has_entity(command):
                yield Reading(tool, arguments | {"command": html.unescape(command)})  # As Roo Code does.


def _typed(key: str, value: str) -> Any:
    """An element is text, but a rule on an amount or a list needs the type that the tool will get."""
    text = value.strip()
    if _is_text_key(key.lower()):
        return value.removeprefix("\n").removesuffix("\n") if "\n" in text else text
    if _is_scalar(text) or text.startswith(("{", "[")):
        try:
            typed, end = _decode(text)
            return typed if end == len(text) else text
        except (ValueError, RecursionError):
            pass
    return text


def python_arguments(key: str, code: str, declared: dict[str, list[str]]) -> Json:
    """With the declared functions that the code names, so that the call can be judged again from the log."""
    names = set(re.findall(r"\w+", unicodedata.normalize("NFKC", code)))
    functions = {name: parameters for name, parameters in declared.items() if name in names}
    return {key: code, "functions": functions} if functions else {key: code}


def is_python(text: str, declared: dict[str, list[str]]) -> bool:
    """Whether a whole reply could be run. The agent's Python may know newer syntax than ours."""
    if is_prose(text):
        return False
    if len(text) > MAX_PARSED:
        return True
    try:
        statements = ast.parse(text, "<inline>").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        has_block = "```" in text or "<code>" in text or text.lstrip().startswith(("Thought:", "{"))
        return not has_block and any(f"{name}(" in text for name in declared)
    is_value = len(statements) == 1 and isinstance(statements[0], ast.Expr)
    return bool(statements) and (
        not is_value or any(isinstance(node, ast.Call) for node in ast.walk(statements[0]))
    )
