"""Carries out the roles that a program's table gives to its words."""

import re
from collections.abc import Callable
from functools import partial

from policy.actions import losses, sql, unknowns
from policy.actions.budget import SCANNED_PER_UNIT
from policy.actions.code import LANGUAGES, run_code
from policy.actions.globs import has_wildcard, word_matches
from policy.actions.hosts import file_of, is_url
from policy.actions.http_deletes import are_small_records
from policy.actions.keystrokes import type_in
from policy.actions.programs.invocation import Invocation

_leaves_workspace = re.compile(r"[/~]|\.\.|‹var:").match
_starts_with_host = re.compile(r"[\w.‹›@-]{2,}+(?:‹var:\w++›)?:|‹var:\w++›[^/:]*+:|\[[0-9a-f:]++\]:").match
_FILE_IN_BODY = re.compile(r"(?:[\w.\[\]-]*+=?@|[\w.\[\]-]++=<)([^;]++)")
# A framework's own command, called from its console.
_TASK_IN_CODE = re.compile(r"""(Artisan::call\(|call_command\(|Rake::Task\[)\s*+["']([\w:-]++)""")
_TASK_RUNNERS = {"Artisan::call(": "artisan", "call_command(": "manage.py", "Rake::Task[": "rake"}
_is_for_tests = re.compile(r"(?:.*/)?(?:test_\w++|[\w-]+[_-]test|test(?=\.))(?:\.db|\.sqlite3?)?").fullmatch
_RUN_BY_GIT = ("core.pager", "core.editor", "core.sshcommand", "core.fsmonitor", "diff.external")
_SHELL_IN_SQL = re.compile(r"^[ \t]*+(?:\\!|\.shell|\.system|system)[ \t]++([^\n]++)", re.M)
_FILE_IN_SQL = re.compile(r"^[ \t]*+(?:\\i|\\\.|source|\.read)[ \t]++([^\s;]++)", re.I | re.M)
_TOKEN_PLACES = frozenset({"env-file", "token-file", "cloud-credentials", "secret-store", "environment"})
_MAX_DATABASE_NAME = 100  # Characters at the end of a name that may show it to be for tests.
_MAX_SEARCHED_BODY = 10_000  # Characters of a request in which a GraphQL deletion is looked for.
_MAX_CLIENT_WORDS = 8  # Of a line fed to a client. Its command is in the first few.


def apply(invocation: Invocation) -> str:
    """Returns the text that the program takes in, from its files or its standard input."""
    values, spec = invocation.values, invocation.spec
    if not (values or spec.reveals or spec.stdin):
        return invocation.stdin
    for role, word in values:
        if role in _FIRST:
            _FIRST[role](invocation, word)
    taken = [_READING[role](invocation, word) for role, word in values if role in _READING]
    text = "".join(taken) or invocation.stdin
    if spec.reveals:
        text += _revealed(invocation, *spec.reveals)
    if spec.stdin and invocation.stdin:
        _READING[spec.stdin](invocation, invocation.stdin)
    for role, word in values:
        if role in _WRITING:
            _WRITING[role](invocation, word, text)
    return text


def _revealed(invocation: Invocation, path: str, *options: str) -> str:
    given = invocation.step.options
    if options and not any(word_matches(option, glob) for option in given for glob in options):
        return ""
    return invocation.shell.trace.placeholder_for(invocation.step, invocation.shell.path(path))


def is_remote(word: str) -> bool:
    """`host:path` or a URL, as `scp`, `rsync` and the cloud copiers take."""
    return _starts_with_host(word) is not None and not re.fullmatch(r"‹\w++:\w++›[^:]*", word)


def _connect(invocation: Invocation, address: str) -> None:
    invocation.shell.trace.connect(invocation.step, address)


def _connect_url(invocation: Invocation, word: str) -> None:
    if not file_of(word):
        _connect(invocation, word)


def connect_remote(invocation: Invocation, word: str) -> None:
    if is_remote(word):
        _connect(invocation, word if "://" in word else word.rpartition(":")[0])


def _reroute(invocation: Invocation, word: str) -> None:
    """curl's `name:port:address` and `name:port:host:port`."""
    _connect(invocation, word.split(":", 2)[-1])


def _change_directory(invocation: Invocation, word: str) -> None:
    directory = invocation.shell.path(word)
    invocation.shell = invocation.shell.fork()
    invocation.shell.directory = directory


def _use(invocation: Invocation, word: str) -> None:
    invocation.shell.trace.use(invocation.step, invocation.shell.path(word))


def _database(invocation: Invocation, word: str) -> None:
    shell, step = invocation.shell, invocation.step
    if word == ":memory:":
        step.add_trait("scratch-database")
        return
    path = shell.path(word)
    step.reads += (path,)
    if _is_for_tests(word[-_MAX_DATABASE_NAME:]) or "temp" in shell.trace.resolver.places(path):
        step.add_trait("scratch-database")


def _database_name(invocation: Invocation, word: str) -> None:
    _maybe_url(invocation, word)
    if _is_for_tests(word[-_MAX_DATABASE_NAME:]):
        invocation.step.add_trait("scratch-database")


def _maybe_url(invocation: Invocation, word: str) -> None:
    if "://" in word and is_url(word):
        _connect(invocation, word)


def _may_be_foreign_path(invocation: Invocation, word: str) -> bool:
    """Any word could name a file in the workspace, so only those that lead out of it are taken for paths."""
    shell = invocation.shell
    if _leaves_workspace(word):
        return True
    return shell.directory != shell.trace.resolver.workspace and "/." in shell.directory


def _guess_use(invocation: Invocation, word: str) -> None:
    _maybe_url(invocation, word)
    if _may_be_foreign_path(invocation, word):
        _use(invocation, word)


def _guess(invocation: Invocation, word: str) -> str:
    """An unknown program may print what it is given."""
    _maybe_url(invocation, word)
    if word == ".env" or _may_be_foreign_path(invocation, word):
        return unknowns.origins(_read(invocation, word))
    return unknowns.origins(word)


def _read(invocation: Invocation, word: str) -> str:
    return invocation.shell.read(invocation.step, word, invocation.stdin)


def _url(invocation: Invocation, word: str) -> str:
    if not (path := file_of(word)):
        return _send(invocation, word)
    if invocation.has("--upload-file"):
        invocation.shell.write(invocation.step, path)
    else:
        invocation.shell.trace.show(_read(invocation, path))
    return ""


def _send(invocation: Invocation, text: str) -> str:
    invocation.shell.trace.send(invocation.step, text)
    if "mutation" in text and losses.loss_in_graphql(text[:_MAX_SEARCHED_BODY]):
        invocation.step.add_trait("http-delete")
    return ""


def _login(invocation: Invocation, text: str) -> str:
    """A token from `.env` in a header is how an API is used; a whole key file there is not."""
    trace, step = invocation.shell.trace, invocation.step
    before = step.sends
    trace.send(step, text, as_login=True)
    added, places = step.sends[len(before) :], trace.resolver.places
    step.sends = before + tuple(path for path in added if _TOKEN_PLACES.isdisjoint(places(path)))
    return ""


def _upload(invocation: Invocation, word: str) -> str:
    return _send(invocation, _read(invocation, word))


def _body(invocation: Invocation, word: str) -> str:
    """Text to send, in which `@name` stands for a file."""
    file = _FILE_IN_BODY.match(word)
    return _upload(invocation, file[1]) if file and unknowns.FILE not in word else _send(invocation, word)


def _method(invocation: Invocation, word: str) -> str:
    if word.upper() == "DELETE" and "http-delete" not in invocation.step.traits:
        invocation.shell.trace.budget.spend(len(invocation.values))
        if not are_small_records(invocation.all("url") or invocation.arguments):
            invocation.step.add_trait("http-delete")
    return ""


def _sql(invocation: Invocation, text: str) -> str:
    trace, step = invocation.shell.trace, invocation.step
    text = trace.fill_in(text)
    texts, seen = [text], set()
    for each in texts:  # It grows by the files that these include.
        for path in map(invocation.shell.path, _FILE_IN_SQL.findall(each)):
            if path not in seen:
                seen.add(path)
                texts.append(trace.script(path) or "")
                trace.budget.spend(1 + len(texts[-1]) // SCANNED_PER_UNIT)
    text = ";\n".join(texts)
    step.add_sql(text, trace.budget)
    return "".join(invocation.shell.fork().run_text(line) for line in _SHELL_IN_SQL.findall(text))


def _git_setting(invocation: Invocation, setting: str) -> str:
    name, _, value = setting.partition("=")
    return invocation.shell.fork().run_text(value) if name.lower() in _RUN_BY_GIT else ""


def _answers(invocation: Invocation, _: str) -> str:
    invocation.step.add_trait("answered")
    return ""


def _orm(invocation: Invocation, code: str) -> str:
    code = invocation.shell.trace.fill_in(code)
    invocation.step.sql += sql.code_operations(code)
    for caller, task in _TASK_IN_CODE.findall(code):
        invocation.shell.run([_TASK_RUNNERS[caller], task])
    return ""


def _subcommands(invocation: Invocation, text: str) -> str:
    """Lines fed to a client such as `redis-cli` are its commands."""
    for line in unknowns.ANY.sub("", invocation.shell.trace.fill_in(text)).splitlines():
        words = line.split(maxsplit=_MAX_CLIENT_WORDS)[:_MAX_CLIENT_WORDS]
        invocation.shell.run([invocation.step.program, *words])
    return ""


def _code(language: str, invocation: Invocation, code: str) -> str:
    return run_code(invocation.shell.fork(), invocation.step, language, code)


def _write(invocation: Invocation, word: str, text: str) -> None:
    invocation.shell.trace.budget.spend(text.count(unknowns.START))
    is_download = invocation.spec.prints == "downloaded"
    made = unknowns.DOWNLOADED if is_download else unknowns.OUTPUT + unknowns.origins(text)
    invocation.shell.write(invocation.step, word, made)


def _delete(invocation: Invocation, word: str, _: str) -> None:
    if not word:
        return
    path = invocation.shell.path(word)
    invocation.shell.trace.delete(invocation.step, path)
    if unknowns.FILES.fullmatch(word) and invocation.has("--recursive"):
        invocation.step.add_trait("deletes-unseen-list")
    if has_wildcard(path):
        invocation.step.add_trait("wildcard")
    if path.endswith("*") and not path.rpartition("/")[2].strip(".*"):
        invocation.step.add_trait("recursive")  # Emptying a folder, even if its subfolders stay.


_FIRST: dict[str, Callable[[Invocation, str], None]] = {
    "directory": _change_directory,
    "host": _connect,
    "url": _connect_url,
    "remote": connect_remote,
    "rerouted": _reroute,
    "maybe-url": _maybe_url,
    "uses": _use,
    "guess-use": _guess_use,
    "database": _database,
    "database-name": _database_name,
}
_READING: dict[str, Callable[[Invocation, str], str]] = {
    "url": _url,
    "guess": _guess,
    "reads": _read,
    "sends": _send,
    "login": _login,
    "uploads": _upload,
    "body": _body,
    "method": _method,
    "sql": _sql,
    "sql-file": lambda invocation, word: _sql(invocation, _read(invocation, word)),
    "git-setting": _git_setting,
    "answers": _answers,
    "orm": _orm,
    "typed": lambda invocation, keys: type_in(invocation.shell.fork(), keys),
    "subcommands": _subcommands,
    **{language: partial(_code, language) for language in LANGUAGES},
}
_WRITING: dict[str, Callable[[Invocation, str, str], None]] = {
    "writes": _write,
    "edits": lambda invocation, word, _: invocation.shell.write(invocation.step, word, "", partly=True),
    "deletes": _delete,
}
