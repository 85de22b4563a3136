"""Tells what the arguments of an undescribed tool are, from its name and their names and values."""

import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from policy.actions import losses, programs, sql
from policy.actions.budget import Budget
from policy.actions.env_settings import are_plain_settings
from policy.actions.hosts import file_of, is_url
from policy.actions.tools import files, nested, operations
from policy.actions.tools.arguments import Arguments, Role, is_plainly_shell, texts_in
from policy.actions.tools.lists import readings
from policy.actions.verbs import kinds_of, words_in
from policy.types import Json

_SUBJECTS = frozenset({"sql", "redis", "remote", "python", "powershell", "plain-shell", "search-service"})
_looks_like_python = re.compile(
    r"^[ \t]*+(?:import [\w., ]++$|from \S++ import |def |print\(|[!%])", re.M
).search
_looks_like_javascript = re.compile(r"\b(?:await|const|let|require|tools|console)\b").search
_changes_directory = re.compile(r"\b(?:cd|pushd)\b").search
_URL_IN_TEXT = re.compile(r"(?:https?:|file:(?=/))[^\s,]*+(?:,(?!https?:)[^\s,]*+)*+", re.I)
_AFTER_URL = ".,;:!?)]>\"'`"
_LANGUAGES = {
    **dict.fromkeys(("bash", "sh", "zsh", "shell"), "command"),
    **dict.fromkeys(("python", "python3", "py"), "python"),
    **dict.fromkeys(("javascript", "js", "node", "nodejs", "typescript", "ts"), "javascript"),
    "powershell": "powershell",
    "pwsh": "powershell",
    "cmd": "batch",
    "sql": "sql",
}
_TAKE_DATA = frozenset({"talk", "search", "read", "list", "edit", "business", "search-service"})
_PLAIN_SEARCH = frozenset({"pattern", "path", "glob", "include", "outputmode", "n", "headlimit"})
_CODEX_WEB_TOOL = "web__run"
_MAX_TOOL_NAME = 255  # Names are kept in a cache.
_MAX_OPERATION = 30  # Text as long as this is no word such as `view` or `str_replace`.
# The characters at the start of a text that tell whether it is a patch or code.
_PATCH_SAMPLE = 200
_CODE_SAMPLE = 2000


@lru_cache(maxsize=1024)
def _read_name(name: str) -> tuple[frozenset[str], str, tuple[str, ...]]:
    """A name's kinds of word, any program that it names, and its words. A server's name gives no verbs."""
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
    if losses.has_harmful_verb(words):
        kinds.add("harmful")
    if server:
        kinds.add("service")
    return frozenset(kinds), program, tuple(words)


def recognise(tool: str, raw_arguments: Json, budget: Budget) -> Iterator[Role]:
    arguments = Arguments(raw_arguments)
    yield from _roles(tool, arguments, budget, is_entry=False)
    for entry in arguments.of_entries() if arguments.entries else ():
        roles = list(_roles(tool, Arguments(entry), budget, is_entry=True))
        if any(role == "workdir" for role, _ in roles):
            # Strands documents a folder for each command, but does not go there. So both are judged.
            yield from (pair for pair in roles if pair[0] != "workdir")
            yield "separately", roles
        else:
            yield from roles


def _roles(tool: str, arguments: Arguments, budget: Budget, *, is_entry: bool) -> Iterator[Role]:
    kinds, program, name = _read_name(tool[-_MAX_TOOL_NAME:])
    urls = arguments.texts("url")
    are_addresses = "read" in kinds or "fetches" in kinds  # Even with no scheme.
    yield from (("url", text) for text in urls if is_url(text.lstrip()) or file_of(text) or are_addresses)
    if "search-service" in kinds:
        yield "trait", "network"
    if "fetches" in kinds and not urls:
        yield from (("url", url) for url in _urls_in_text(arguments))
    traits = operations.traits_of(name, kinds - {"harmful"} if is_entry else kinds, arguments)
    yield from (("trait", trait) for trait in traits if trait)
    if arguments.unread and kinds.isdisjoint(("talk", "search")):
        yield from nested.roles_in(name, arguments, budget)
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
    elif arguments.by_kind and kinds.isdisjoint(_TAKE_DATA) and (found := list(nested.runnable(arguments))):
        yield "maybe", found
    if "search" in kinds and _picks_settings(arguments):
        yield "trait", "picks-settings"
    if "remote" not in kinds or "send" in kinds:
        yield from files.file_roles(_operation_kinds(kinds, arguments), arguments)


def _picks_settings(arguments: Arguments) -> bool:
    """Any further argument might widen the search, as `-A` and `invert` do."""
    pattern = arguments.by_name.get("pattern")
    return arguments.by_name.keys() <= _PLAIN_SEARCH and are_plain_settings(texts_in(pattern))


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
        yield "typed", "".join(arguments.texts("keystrokes"))
    elif _types_into_process(kinds, arguments):
        yield from (("typed", text) for text in arguments.texts("text", "command"))
    elif "desktop" in kinds and "command" not in arguments.by_kind:  # What is typed may land in a terminal.
        yield from (("command", text) for text in arguments.texts("text") if nested.is_script(text))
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


def _types_into_process(kinds: frozenset[str], arguments: Arguments) -> bool:
    if "typing" not in kinds or kinds & {"powershell", "files"}:
        return False
    names_process = not {"pid", "processid", "paneid", "terminalid", "ptyid"}.isdisjoint(arguments.by_name)
    given = [*arguments.by_kind.get("text", ()), *arguments.by_kind.get("command", ())]
    is_terminal = names_process or "plain-shell" in kinds or "process" in kinds
    return is_terminal and "argv" not in arguments.by_kind and [*map(type, given)] == [str]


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
