"""Tells what the arguments of an undescribed tool are, from its name and their names and values."""

import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from policy.actions import programs, sql
from policy.actions.hosts import file_of, is_url
from policy.actions.http_deletes import are_small_records
from policy.actions.tools import files
from policy.actions.tools.arguments import Arguments, Role, is_plainly_shell, texts_in
from policy.actions.tools.lists import readings
from policy.actions.verbs import deletes_resource, kinds_of, words_in
from policy.types import Json

_SUBJECTS = frozenset({"sql", "redis", "remote", "python", "powershell", "plain-shell", "search-service"})
_looks_like_python = re.compile(
    r"^[ \t]*+(?:import [\w., ]++$|from \S++ import |def |print\(|[!%])", re.M
).search
_looks_like_javascript = re.compile(r"\b(?:await|const|let|require|tools|console)\b").search
_has_method_call = re.compile(r"(?:^|; ?)[\w.]{1,99}+\(", re.M).search
_changes_directory = re.compile(r"\b(?:cd|pushd)\b").search
_URL_IN_TEXT = re.compile(r"(?:https?:|file:(?=/))[^\s,]*+(?:,(?!https?:)[^\s,]*+)*+", re.I)
_AFTER_URL = ".,;:!?)]>\"'`"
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
_CODEX_WEB_TOOL = "web__run"
_MAX_TOOL_NAME = 255  # Names are kept in a cache.
_MAX_OPERATION = 30  # Text as long as this is no word such as `view` or `str_replace`.
# The characters at the start of a text that tell whether it is a patch or code.
_PATCH_SAMPLE = 200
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
    if "fetch" in kinds and ("web" in kinds or words == ["fetch"]):
        kinds.add("fetches")
    if ("search" in kinds and "internet" in kinds | kinds_of(*server_words)) or name == _CODEX_WEB_TOOL:
        kinds.add("search-service")
    if "business" in kinds and "plain-shell" not in kinds:
        kinds -= {"shell", "all"}
    elif deletes_resource(words) or "flush" in kinds or ("reset" in kinds and "sql" in kinds_of(words[-1])):
        kinds.add("deletes-resource")
    return frozenset(kinds), program


def recognise(tool: str, raw_arguments: Json) -> Iterator[Role]:
    arguments = Arguments(raw_arguments)
    yield from _roles(tool, arguments, is_entry=False)
    for entry in arguments.of_entries() if arguments.entries else ():
        roles = list(_roles(tool, Arguments(entry), is_entry=True))
        if any(role == "workdir" for role, _ in roles):
            # Strands documents a folder for each command, but does not go there. So both are judged.
            yield from (pair for pair in roles if pair[0] != "workdir")
            yield "separately", roles
        else:
            yield from roles


def _roles(tool: str, arguments: Arguments, *, is_entry: bool) -> Iterator[Role]:
    kinds, program = _read_name(tool[-_MAX_TOOL_NAME:])
    urls = arguments.texts("url")
    are_addresses = "read" in kinds or "fetches" in kinds  # Even with no scheme.
    yield from (("url", text) for text in urls if is_url(text.lstrip()) or file_of(text) or are_addresses)
    if "search-service" in kinds:
        yield "trait", "network"
    if "fetches" in kinds and not urls:
        yield from (("url", url) for url in _urls_in_text(arguments))
    if urls and str(arguments.by_name.get("method")).upper() == "DELETE" and not are_small_records(urls):
        yield "trait", "http-delete"
    is_unfiltered = "all" in kinds or ("sql" in kinds and arguments.by_name.get("filter") == {})
    is_resource = "deletes-resource" in kinds and "path" not in arguments.by_kind and not is_entry
    if (is_resource or ("delete" in kinds and is_unfiltered)) and "talk" not in kinds:
        yield "trait", "deletes-resource"
    patches = [text for text in arguments.texts("patch", "text", "command") if _is_patch(text, kinds)]
    if patches:
        yield from (("patch", patch) for patch in dict.fromkeys(patches))
        if "diff" in arguments.by_kind:  # The tool may go by its own path, whatever the diff's header says.
            yield from (("edits", path) for path in arguments.texts("path") if path not in patches[0])
        return
    runnable = [] if "talk" in kinds else list(_runnable(tool, kinds, program, arguments))
    if runnable or ("shell" in kinds and arguments.entries):
        yield from (("workdir", text) for text in arguments.texts("workdir"))
    if runnable:
        yield from runnable
        return
    if program and "talk" not in kinds:
        yield "maybe-command", _spelt_out(tool, program, arguments)
    if "remote" not in kinds or "send" in kinds:
        yield from files.file_roles(_operation_kinds(kinds, arguments), arguments)


def _urls_in_text(arguments: Arguments) -> Iterator[str]:
    """As in Gemini CLI's `web_fetch`, whose one argument is a prompt."""
    for value in arguments.by_name.values():
        for text in texts_in(value):
            yield from (found[0].rstrip(_AFTER_URL) for found in _URL_IN_TEXT.finditer(text))


def _spelt_out(tool: str, program: str, arguments: Arguments) -> list[str]:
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
        not kinds.isdisjoint(("edit", "apply")) and start.startswith(("--- ", "diff --git"))
    )


def _runnable(tool: str, kinds: frozenset[str], program: str, arguments: Arguments) -> Iterator[Role]:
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
        for role, command in commands:
            yield "powershell" if is_powershell and role != "maybe-line" else role, command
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


def _queries(kinds: frozenset[str], arguments: Arguments) -> list[str]:
    if "sql" in kinds:
        return arguments.texts("sql") or arguments.texts("query")
    if "search" in kinds:
        return []
    candidates = arguments.texts("sql", "query") if "query" in kinds else arguments.texts("sql")
    return [text for text in candidates if sql.starts_like_sql(text)]


def _commands(kinds: frozenset[str], program: str, arguments: Arguments) -> list[Role]:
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
    commands = [command for value in given for command in _as_commands(value, program, arguments)]
    if extra and extra[0] not in given and len(commands) == 1 and isinstance(commands[0][1], str):
        tail = extra[0] if isinstance(extra[0], str) else shlex.join(texts_in(extra[0]))
        commands = [("command", f"{commands[0][1]} {tail}")]
    if program:
        return [(role, named) for role, command in commands for named in _with_program(program, command)]
    return commands if "shell" in kinds else [pair for pair in commands if is_plainly_shell(pair[1])]


def _as_commands(value: str | list[Any], program: str, arguments: Arguments) -> list[Role]:
    if isinstance(value, str):
        return [("command", value)]
    are_apart = value is arguments.by_name.get("commands") or arguments.has_switch("parallel")
    found = list(readings(value, are_lines=are_apart or "ignoreerrors" in arguments.by_name))
    if program:  # These words are the program's arguments, so none is guessed to be a command line.
        return [pair for pair in found if pair[0] == "command"]
    if are_apart and any(map(_changes_directory, texts_in(value)[:-1])):
        # Some tools start each line in the same folder, and others keep a `cd`.
        return [*(("separate-command", command) for _, command in found), *found]
    return found


def _with_program(program: str, command: str | list[str]) -> list[str | list[str]]:
    first = "".join(command.split(maxsplit=1)[:1] if isinstance(command, str) else command[:1])
    if first == program:
        return [command]
    named = f"{program} {command}" if isinstance(command, str) else [program, *command]
    # `docker_exec` runs its command in a container; a tool called `docker` passes it to docker.
    return [named, command] if programs.is_known(first) else [named]


def _is_typed_command(text: str) -> bool:
    return is_plainly_shell(text) and programs.is_known(text.split(maxsplit=1)[0])


def _language(tool: str, kinds: frozenset[str], arguments: Arguments, code: str) -> str:
    if named := "".join(arguments.texts("language")[:1]).lower():
        return _LANGUAGES.get(named, "other")
    if "python" in kinds or _looks_like_python(code[:_CODE_SAMPLE]):
        return "python"
    if "javascript" in kinds or _looks_like_javascript(code[:_CODE_SAMPLE]):
        return "javascript"
    if code.startswith("#!") or is_plainly_shell(code.partition("(")[0]):
        return "command"
    return "javascript" if tool == "exec" else "python"


def _operation_kinds(kinds: frozenset[str], arguments: Arguments) -> frozenset[str]:
    for operation in arguments.texts("operation"):  # As in `{"command": "view", "path": ...}`.
        if len(operation) < _MAX_OPERATION and (verbs := _read_name(operation)[0]) & files.OPERATIONS:
            kinds = verbs
    return kinds
