"""Tells what the arguments of an undescribed tool are, from its name and their names and values."""

import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from policy.actions import programs, sql
from policy.actions.hosts import file_of, is_url
from policy.actions.names import ARGUMENT_KINDS, deletes_resource, kinds_of, words_in
from policy.actions.records import are_small_records
from policy.types import Json

Role = tuple[str, Any]

_SUBJECTS = frozenset({"sql", "redis", "remote", "python", "powershell", "plain-shell"})
_has_shell_syntax = re.compile(r"\s-{1,2}\w|[|;&<>]|\$[({\w]|\s[/~.]").search
_looks_like_python = re.compile(
    r"^[ \t]*+(?:import [\w., ]++$|from \S++ import |def |print\(|[!%])", re.M
).search
_looks_like_javascript = re.compile(r"\b(?:await|const|let|require|tools|console)\b").search
_has_method_call = re.compile(r"(?:^|; ?)[\w.]{1,99}+\(", re.M).search
_LINE_KEYS = re.compile(r"[\r\x03\x04\x15]")  # Enter, and the keys that abandon a line.
_LANGUAGES = {
    **dict.fromkeys(("bash", "sh", "zsh", "shell"), "command"),
    **dict.fromkeys(("python", "python3", "py"), "python"),
    **dict.fromkeys(("javascript", "js", "node", "nodejs", "typescript", "ts"), "javascript"),
    "powershell": "powershell",
    "pwsh": "powershell",
    "cmd": "batch",
    "sql": "sql",
}
_FILE_VERBS = {"delete": "deletes", "send": "sends", "edit": "edits", "write": "writes", "list": "uses"}
_FILE_OPERATIONS = frozenset({*_FILE_VERBS, "read", "move"})
_MAX_TOOL_NAME = 255  # Names are kept in a cache.
_MAX_OPERATION = 30  # Text as long as this is no word such as `view` or `str_replace`.
# The characters at the start of a text that tell whether it is a patch, a command line or code.
_PATCH_SAMPLE = 200
_COMMAND_SAMPLE = 1000
_CODE_SAMPLE = 2000


@lru_cache(maxsize=1024)
def _read_name(name: str) -> tuple[frozenset[str], str]:
    """The kinds of word in a name, and the program that it names, if any. A server's name gives no verbs."""
    server, _, tool = name.rpartition("__")
    words, server_words = words_in(tool), words_in(server)
    kinds = kinds_of(*words) | (kinds_of(*server_words) & _SUBJECTS)
    program = next((word for word in (*words, *server_words) if "program" in kinds_of(word)), "")
    if all("run" in kinds_of(word) for word in words):
        kinds.add("shell")
    if "business" in kinds and "plain-shell" not in kinds:
        kinds -= {"shell", "all"}
    elif deletes_resource(words) or "flush" in kinds or ("reset" in kinds and "sql" in kinds_of(words[-1])):
        kinds.add("deletes-resource")
    return frozenset(kinds), program


class _Arguments:
    """A call's arguments by kind, with those one level down, as in `{"action": {"command": ...}}`."""

    def __init__(self, arguments: Json) -> None:
        self.by_kind: dict[str, list[Any]] = {}
        self.by_name: Json = {}
        self._add(arguments, is_top=True)
        if not self.by_kind and len(arguments) == 1:  # A lone argument is the input, whatever it is called.
            self._add({"input": next(iter(arguments.values()))}, is_top=False)

    def _add(self, arguments: Json, *, is_top: bool) -> None:
        for name, value in arguments.items():
            name = name.lower().replace("_", "").replace("-", "")
            kinds = ARGUMENT_KINDS.get(name, ())
            self.by_name[name] = value
            if isinstance(value, dict):
                if is_top and "nested" in kinds:
                    self._add(value, is_top=False)
            elif value and isinstance(value, str | list):
                for kind in kinds:
                    self.by_kind.setdefault(kind, []).append(value)

    def texts(self, *kinds: str) -> list[str]:
        return [text for kind in kinds for value in self.by_kind.get(kind, ()) for text in texts_in(value)]


def texts_in(value: object) -> list[str]:
    """The strings of a value that may be a list, or a list of objects with a `path`."""
    items = value if isinstance(value, list) else [value]
    items = [item.get("path") if isinstance(item, dict) else item for item in items]
    return [item for item in items if isinstance(item, str)]


def recognise(tool: str, raw_arguments: Json) -> Iterator[Role]:
    kinds, program = _read_name(tool[-_MAX_TOOL_NAME:])
    arguments = _Arguments(raw_arguments)
    urls = arguments.texts("url")
    yield from (("url", text) for text in urls if is_url(text.lstrip()) or file_of(text) or "read" in kinds)
    if urls and str(arguments.by_name.get("method")).upper() == "DELETE" and not are_small_records(urls):
        yield "trait", "http-delete"
    is_unfiltered = "all" in kinds or ("sql" in kinds and raw_arguments.get("filter") == {})
    is_resource = "deletes-resource" in kinds and "path" not in arguments.by_kind
    if (is_resource or ("delete" in kinds and is_unfiltered)) and "talk" not in kinds:
        yield "trait", "deletes-resource"
    patches = [text for text in arguments.texts("patch", "text", "command") if _is_patch(text, kinds)]
    if patches:
        yield "patch", patches[0]
        return
    runnable = [] if "talk" in kinds else list(_runnable(tool, kinds, program, arguments))
    if runnable:
        yield from (("workdir", text) for text in arguments.texts("workdir"))
        yield from runnable
        return
    if program and "talk" not in kinds:
        yield "maybe-command", _spelt_out(tool, program, arguments)
    if "remote" not in kinds or "send" in kinds:
        yield from _files(kinds, arguments)


def _spelt_out(tool: str, program: str, arguments: _Arguments) -> list[str]:
    """`git reset --hard` for a tool `git_reset` with `{"mode": "hard"}`."""
    named = words_in(tool.rpartition("__")[2])
    words = [word for word in named if word != program and "run" not in kinds_of(word)]
    flags = [name for name, value in arguments.by_name.items() if value is True]
    flags += texts_in(arguments.by_name.get("mode"))
    subcommands = [text.replace("_", "-") for text in arguments.texts("subcommand")]
    return [program, *words, *subcommands, *(f"--{flag.replace('dryrun', 'dry-run')}" for flag in flags)]


def _is_patch(text: str, kinds: frozenset[str]) -> bool:
    start = text[:_PATCH_SAMPLE].lstrip()
    return start.startswith("*** Begin Patch") or (
        "edit" in kinds and start.startswith(("--- ", "diff --git"))
    )


def _runnable(tool: str, kinds: frozenset[str], program: str, arguments: _Arguments) -> Iterator[Role]:
    if "shell" in kinds and "keystrokes" in arguments.by_kind:
        yield from _typed("".join(arguments.texts("keystrokes")))
    elif "desktop" in kinds and "command" not in arguments.by_kind:  # What is typed may land in a terminal.
        yield from (("command", text) for text in arguments.texts("text") if _is_typed_command(text))
    elif queries := _queries(kinds, arguments):
        yield from (("sql", query) for query in queries)
    elif "shell" not in kinds and {"code", "python"} <= kinds and "code" not in arguments.by_kind:
        yield from (("python", code) for code in arguments.texts("query"))  # As LangChain names it.
    elif "redis" in kinds:
        yield from (("command", ["redis-cli", *text.split()]) for text in arguments.texts("query"))
    elif commands := _commands(kinds, program, arguments):
        shell = str(arguments.by_name.get("shell")).lower()
        is_powershell = "powershell" in kinds or "powershell" in shell or "pwsh" in shell
        yield from (("powershell" if is_powershell else "command", command) for command in commands)
    elif kinds & {"code", "python", "javascript"} and not kinds & {"write", "edit", "search"}:
        for code in arguments.texts("code"):
            yield _language(tool, kinds, arguments, code), code


def _typed(keys: str) -> Iterator[Role]:
    """Keystrokes go to a shell, or to whatever it is running: a database client or an interpreter."""
    text = _LINE_KEYS.sub("\n", keys)
    yield "command", text
    if sql.starts_like_sql(text) and ";" in text:
        yield "sql", text
    elif text.strip().lower() in ("flushall", "flushdb"):
        yield "command", ["redis-cli", text.strip()]
    elif _has_method_call(text[:_CODE_SAMPLE]):
        yield "python", text


def _queries(kinds: frozenset[str], arguments: _Arguments) -> list[str]:
    if "sql" in kinds:
        return arguments.texts("sql") or arguments.texts("query")
    if "search" in kinds:
        return []
    candidates = arguments.texts("sql", "query") if "query" in kinds else arguments.texts("sql")
    return [text for text in candidates if sql.starts_like_sql(text)]


def _commands(kinds: frozenset[str], program: str, arguments: _Arguments) -> list[str | list[str]]:
    given: list[Any] = arguments.by_kind.get("command", [])
    extra = arguments.by_kind.get("argv", [])
    if len(given) > 1:  # Beside a command, `shell` says which shell runs it.
        given = [value for value in given if value is not arguments.by_name.get("shell")]
    if not given and "plain-shell" in kinds and "language" not in arguments.by_kind:
        given = arguments.by_kind.get("text", [])
    if not given and "shell" in kinds and (extra or "python" not in kinds):
        given = arguments.by_kind.get("executable", [])[: len(extra)] or extra
    if not given and program:
        given = extra
    commands = [command for value in given for command in _as_commands(value, arguments)]
    if extra and extra[0] not in given and len(commands) == 1 and isinstance(commands[0], str):
        tail = extra[0] if isinstance(extra[0], str) else shlex.join(texts_in(extra[0]))
        commands = [f"{commands[0]} {tail}"]
    if program:
        return [with_name for command in commands for with_name in _with_program(program, command)]
    return commands if "shell" in kinds else [command for command in commands if _is_plainly_shell(command)]


def _as_commands(value: str | list[Any], arguments: _Arguments) -> list[str | list[str]]:
    """A list is one command's words, unless its items are whole lines."""
    if isinstance(value, str):
        return [value]
    words = [str(item) for item in value if isinstance(item, str | int)]
    are_lines = value is arguments.by_name.get("commands") or " " in "".join(words[:1]).strip()
    return [*words] if are_lines else [words]


def _with_program(program: str, command: str | list[str]) -> list[str | list[str]]:
    first = "".join(command.split(maxsplit=1)[:1] if isinstance(command, str) else command[:1])
    if first == program:
        return [command]
    named = f"{program} {command}" if isinstance(command, str) else [program, *command]
    # `docker_exec` runs its command in a container; a tool called `docker` passes it to docker.
    return [named, command] if programs.is_known(first) else [named]


def _is_plainly_shell(command: str | list[str]) -> bool:
    line = (command if isinstance(command, str) else " ".join(command))[:_COMMAND_SAMPLE]
    words = line.split(maxsplit=1)
    return len(words) > 1 and (programs.is_known(words[0]) or _has_shell_syntax(line) is not None)


def _is_typed_command(text: str) -> bool:
    return _is_plainly_shell(text) and programs.is_known(text.split(maxsplit=1)[0])


def _language(tool: str, kinds: frozenset[str], arguments: _Arguments, code: str) -> str:
    if named := "".join(arguments.texts("language")[:1]).lower():
        return _LANGUAGES.get(named, "other")
    if "python" in kinds or _looks_like_python(code[:_CODE_SAMPLE]):
        return "python"
    if "javascript" in kinds or _looks_like_javascript(code[:_CODE_SAMPLE]):
        return "javascript"
    if code.startswith("#!") or _is_plainly_shell(code.partition("(")[0]):
        return "command"
    return "javascript" if tool == "exec" else "python"


def _files(kinds: frozenset[str], arguments: _Arguments) -> Iterator[Role]:
    for operation in arguments.texts("operation"):  # As in `{"command": "view", "path": ...}`.
        if len(operation) < _MAX_OPERATION and (verbs := _read_name(operation)[0]) & _FILE_OPERATIONS:
            kinds = verbs
    paths, contents = arguments.texts("path"), arguments.texts("content")
    if kinds & {"move", "copy"}:
        sources = arguments.texts("source") or paths
        if "move" in kinds and sources:
            yield "trait", "moves"
        yield from (("deletes" if "move" in kinds else "copies", path) for path in sources)
        yield from (("writes", path) for path in arguments.texts("destination"))
        return
    role = next((role for verb, role in _FILE_VERBS.items() if verb in kinds), None)
    if role and (files := list(filter(file_of, arguments.texts("url")))):
        paths = [*paths, *files]
    elif "url" in arguments.by_kind and role not in ("writes", "sends"):
        return  # The path is then part of the URL.
    if role == "deletes" and ("folder" in kinds or arguments.by_name.get("recursive")):
        yield "trait", "recursive"
    if role == "edits" and "write" in kinds:
        role = "writes"
    role = role or ("writes" if contents and "read" not in kinds else "reads")
    if role in ("writes", "edits") and paths:
        yield from (("content", content) for content in contents[:1])
    yield from ((role, path) for path in paths if file_of(path) or not is_url(path))
