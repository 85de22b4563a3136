"""Which tool a call really reaches, behind a client's prefix or a dispatcher."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from policy.actions.json_values import Unjudgeable, parse_object
from policy.types import Call, Json

_PREFIX_END = re.compile(r"__+|[./:]+")
_WORD_END = re.compile(r"[\W_]")  # Some agents join a server and a tool with one dash or underscore.
_DISPATCHER = re.compile(
    r"(?:^|[_./:-])(?:(?:run|call|invoke|exec|execute|use|dispatch)[_-]?(?:mcp[_-]?)?(?:tool|function|action)s?"
    r"|(?:tool|mcp)[_-]?(?:call|run|exec|execute|invoke))$"
    r"|(?:^|__|[./:])(?:dispatch|dispatcher|invoke)$",
    re.IGNORECASE,
)
_TOOL_KEYS = frozenset({"tool", "tool_name", "toolName", "tool_slug", "recipient_name"})
_NAME_KEYS = _TOOL_KEYS | {"name", "tool_id", "function", "function_name", "action"}
_ARGUMENT_KEYS = frozenset({"arguments", "args", "parameters", "params", "input"})
_ARGUMENT_KEYS |= {"tool_args", "toolArgs", "tool_arguments", "tool_input"}
_BATCH_KEYS = frozenset({"tool_calls", "tool_uses", "tools", "calls", "invocations"})
_DISPATCH_KEYS = _TOOL_KEYS | _BATCH_KEYS
_SERVER_KEYS = ("server", "server_name", "serverName")


@lru_cache(maxsize=4096)
def spellings(tool: str, separator: re.Pattern[str] = _WORD_END) -> tuple[str, ...]:
    """The name in lower case, then without each thing that may be a prefix: gw-mail_send, mail_send, send."""
    name = tool.strip().lower()
    return tool.lower(), name, *(name[found.end() :] for found in separator.finditer(name))


def is_named(tool: str, globs: Iterable[str], *, whole: bool) -> bool:
    """Whether a glob names the tool. Allow rules need the `whole` name: any server can offer `read`."""
    return _matches(spellings(tool)[: 1 if whole else None], globs)


def is_surely_named(tool: str, globs: Iterable[str]) -> bool:
    """Whole, or after what can only be a prefix: `mcp__crm__refund` is a refund, `undo_refund` may not be."""
    return _matches(spellings(tool, _PREFIX_END), globs)


def _matches(names: tuple[str, ...], globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob.lower()) for glob in globs for name in names)


def as_glob(tool: str) -> str:
    """The glob that names just this tool."""
    return re.sub(r"[*?\[,|^$]", r"[\g<0>]", tool)


def dispatched(call: Call) -> list[Call]:
    """The calls that a dispatcher such as `run_tool` would make. For any other tool, none."""
    arguments = call.arguments
    by_name = _is_dispatcher(call.tool)
    if not by_name and _DISPATCH_KEYS.isdisjoint(arguments):
        return []
    batches = (value for key, value in arguments.items() if isinstance(value, list) and key in _BATCH_KEYS)
    entries = [arguments, *(entry for batch in batches for entry in batch if isinstance(entry, dict))]
    if by_name:
        return [inner for entry in entries for inner in _calls_in(entry, _NAME_KEYS)]
    with_arguments = (entry for entry in entries if not _ARGUMENT_KEYS.isdisjoint(entry))
    return [inner for entry in with_arguments for inner in _calls_in(entry, _TOOL_KEYS)]


@lru_cache(maxsize=4096)
def _is_dispatcher(tool: str) -> bool:
    return _DISPATCHER.search(tool) is not None


def _calls_in(entry: Json, name_keys: frozenset[str]) -> Iterator[Call]:
    """Each call that the entry could mean: given two tool names, a dispatcher might use either."""
    server = next((entry[key] for key in _SERVER_KEYS if isinstance(entry.get(key), str)), "")
    given = [_as_arguments(value) for key, value in entry.items() if key in _ARGUMENT_KEYS]
    for key, name in entry.items():
        if key in name_keys and isinstance(name, str):
            for arguments in given or [{other: entry[other] for other in entry if other != key}]:
                yield Call(f"mcp__{server}__{name}" if server else name, arguments)


def _as_arguments(value: Any) -> Json:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = parse_object(value)
        except ValueError:
            raise Unjudgeable("the arguments for the inner tool are not valid JSON") from None
    return value if isinstance(value, dict) else {"input": value} if value else {}
