"""Commands, SQL and operations at any depth of an undescribed tool's arguments."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from policy.actions import programs, sql
from policy.actions.budget import ITEMS_PER_UNIT, Budget
from policy.actions.json_values import parse_object
from policy.actions.tools.arguments import Arguments, Role, is_plainly_shell, kinds_of_argument, texts_in
from policy.actions.tools.lists import readings
from policy.actions.tools.operations import losses_in_arguments
from policy.actions.verbs import ARGUMENT_KINDS
from policy.types import Json

_WANTED = frozenset({"command", "script", "sql", "statement", "verb"})
_WANTED_NAMES = "|".join(name for name, kinds in ARGUMENT_KINDS.items() if kinds & _WANTED)
_has_wanted_name = re.compile(f'"(?:{_WANTED_NAMES})":'.encode()).search
_SAMPLE = 1000  # The characters at the start of a text that tell what it is.
# A `query` is as often a search, so it needs more than a first word that SQL has too.
_is_statement = re.compile(
    r"\s*+(?:(?:drop|alter|truncate)\s++(?:table|database|schema)\s++(?:if exists\s++)?[^\s;]++\s*+"
    r"(?:$|;|,|cascade|drop\b)|delete\s++from\s++[^\s;]++\s*+(?:$|;|where\b)|update\s++\S++\s++set\s++\S++\s*+="
    r"|(?-i:TRUNCATE|BEGIN|WITH|SELECT|INSERT|CREATE)\b)",
    re.I,
).match


def roles_in(name: Sequence[str], arguments: Arguments, budget: Budget) -> Iterator[Role]:
    for inner in _objects(list(filter(_may_hold_any, arguments.unread)), budget):
        if all(_WANTED.isdisjoint(kinds_of_argument(key)) for key in inner):
            continue
        budget.spend(len(inner))
        given = Arguments(inner)
        yield from (("trait", trait) for trait in losses_in_arguments(name, given) if trait)
        if roles := list(runnable(given)):
            yield "maybe", roles


def _may_hold_any(value: object) -> bool:
    """Searching the JSON is many times quicker than walking a large table of data."""
    try:
        text = orjson.dumps(value)
    except orjson.JSONEncodeError:  # As for an integer over 64 bits.
        return True
    return isinstance(value, str) or _has_wanted_name(text.translate(None, b"_-").lower()) is not None


def _objects(values: list[Any], budget: Budget) -> Iterator[Json]:
    pending, seen = values.copy(), 0
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            value = _decoded(value)
        if isinstance(value, dict):
            yield value
            value = value.values()
        pending += [each for each in value if isinstance(each, dict | list)]
        units, seen = divmod(seen + 1 + len(value), ITEMS_PER_UNIT)
        if units:
            budget.spend(units)


def _decoded(text: str) -> Json:
    """Gateways take the arguments of the tool behind them as a JSON string."""
    try:
        return parse_object(text)
    except ValueError:
        return {}


def runnable(arguments: Arguments) -> Iterator[Role]:
    for value in arguments.by_kind.get("command", ()):
        if isinstance(value, list):
            extra = [word for words in arguments.by_kind.get("argv", ()) for word in texts_in(words)]
            yield from readings([*value, *extra])
        elif words := arguments.texts("argv"):
            yield from readings([value, *words])
        elif is_plainly_shell(value):
            yield "command", value
    yield from (("command", text) for text in arguments.texts("script") if is_script(text))
    yield from (("sql", text) for text in arguments.texts("sql") if sql.starts_like_sql(text))
    yield from (("sql", text) for text in arguments.texts("statement", "command") if is_statement(text))


def is_script(text: str) -> bool:
    start = text[:_SAMPLE]
    if start.startswith("#!"):
        return start.partition("\n")[0].rstrip().endswith("sh")
    return is_plainly_shell(start) and programs.is_known(start.split(maxsplit=1)[0])


def is_statement(text: str) -> bool:
    return _is_statement(text[:_SAMPLE]) is not None
