"""Library calls that start programs or run more code."""

import re
from typing import TYPE_CHECKING

from policy.actions import sql, unknowns
from policy.actions.code import run_code
from policy.actions.code.values import Options, Value, as_text

if TYPE_CHECKING:
    from policy.actions.code.library import Library


def command(library: "Library", arguments: list[Value], options: Options) -> Value:
    shell, given = library.shell.fork(), arguments[-1 if library.name in ("system", "getoutput") else 0]
    if "cwd" in options:
        shell.directory = shell.path(as_text(options["cwd"]))
    more = next((each for each in (*arguments[1:2], options.get("args")) if isinstance(each, list)), None)
    if more is not None and more is not given:
        given = [given, *more]
    if isinstance(given, list) and not options.get("shell"):
        output = shell.run([as_text(word) for word in given], as_text(options.get("input", "")))
    else:
        line = " ".join(map(as_text, given)) if isinstance(given, list) else as_text(given)
        output = run_code(shell, library.step, "shell", _as_given(line))
    library.has_shell |= unknowns.SHELL in output
    library.printed.append(output)
    return output


def command_words(library: "Library", arguments: list[Value], options: Options) -> Value:
    return command(library, [arguments], options)


def replace_process(library: "Library", arguments: list[Value], options: Options) -> Value:
    words = arguments[1] if arguments[1:] and isinstance(arguments[1], list) else arguments[1:]
    return command(library, [[arguments[0], *words[1:]]], {})


def evaluate(library: "Library", arguments: list[Value], options: Options) -> Value:
    code = as_text(arguments[-1 if library.name == "Function" else 0])
    if unknowns.START in code and library.trace.call.tool == "exec":
        library.step.add_trait("hidden-call")
    return run_code(library.shell, library.step, library.language, _as_given(code))


def _as_given(code: str) -> str:
    """A helper that runs whatever it is given is ordinary, so code from a variable is not hidden code."""
    return code.replace(unknowns.VARIABLE, "‹value:")


def change_directory(library: "Library", arguments: list[Value], options: Options) -> Value:
    library.shell.directory = library.shell.path(as_text(arguments[0]))
    return None


def environment(library: "Library", arguments: list[Value], options: Options) -> Value:
    name = as_text(arguments[0])
    default = [each for each in arguments[1:2] if isinstance(each, str) and each]
    return library.shell.lookup(name) or "".join(default) or unknowns.variable(re.sub(r"\W", "", name))


def query(library: "Library", arguments: list[Value], options: Options) -> Value:
    for text in arguments[1:2]:
        library.flag_if_unjudged(text)
        if isinstance(text, str) and sql.starts_like_sql(text := library.trace.fill_in(text)):
            library.step.add_sql(text, library.trace.budget)
        elif unknowns.OUTPUT not in library.step.queries:  # It may be SQL that is built at run time.
            library.step.queries += (unknowns.OUTPUT,)
    return unknowns.OUTPUT


def delete_resource(library: "Library", arguments: list[Value], options: Options) -> Value:
    library.new_step("deletes-resource")
    return unknowns.OUTPUT


EFFECTS = {
    "command": command,
    "command-words": command_words,
    "replace-process": replace_process,
    "evaluate": evaluate,
    "change-directory": change_directory,
    "environment": environment,
    "sql": query,
    "delete-resource": delete_resource,
}
