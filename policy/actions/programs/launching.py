"""Programs that start other programs: wrappers, shells, interpreters and scripts."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from policy.actions import marks
from policy.actions.code import run_code, run_file
from policy.actions.programs import builtins, filters, roles, table
from policy.actions.programs.invocation import Invocation

if TYPE_CHECKING:
    from policy.actions.shell.interpreter import Shell

_PACKAGE_VERSION = re.compile(r"(?<=.)(?:@|==)[^/]*$")
_is_script = re.compile(r"(?:\.(?:\w{0,2}sh|py|pl|rb|js|ps1|bat|run)|install\w*|setup)$").search
_only_a_variable = re.compile(r"\$\{?(\w++)\}?").fullmatch
_STARTUP_VARIABLES = ("BASH_ENV", "ENV")
_MAX_SKIPPED = 8  # Words in which a wrapper's unknown options may hide the start of its command.


def wrapped(invocation: Invocation, shell: "Shell | None" = None) -> str:
    """Runs the words that follow a wrapper's own."""
    shell = shell or invocation.shell
    if invocation.rest_role == "joined-script":
        return run_joined(invocation, shell.fork())
    words = list(invocation.rest)
    if words and "=" in words[0]:
        shell = shell.fork()
        count = next((i for i, word in enumerate(words) if not shell.assign(word)), len(words))
        words = words[count:]
    if words[:1] in (["--"], ["-"]):
        invocation.rest = words[1:]
        with shell.trace.budget:
            return wrapped(invocation, shell)
    if not words:
        return marks.OUTPUT
    if "@" in words[0] or "==" in words[0]:
        words[0] = _PACKAGE_VERSION.sub("", words[0][-255:])
    if invocation.rest_role == "maybe-command":
        return guess(shell, words, invocation.stdin) if len(words) > 1 else marks.OUTPUT
    invocation.step.add_trait("wrapper")
    if len(words) == 1 and " " in words[0]:
        return shell.fork().run_text(words[0], invocation.stdin)
    output = shell.run(words, invocation.stdin)
    if invocation.step.doubtful and not table.is_known(words[0]):
        starts = (i for i, word in enumerate(words[:_MAX_SKIPPED]) if table.is_known(word))
        output += guess(shell, words[next(starts, len(words)) :], invocation.stdin)
    return output


def guess(shell: "Shell", words: Sequence[str], stdin: str) -> str:
    """Judges words that may be a command. Allow-lists pass over the steps, but a denial counts."""
    first = len(shell.trace.steps)
    output = shell.fork().run(words, stdin)
    for step in shell.trace.steps[first:]:
        step.add_trait("guessed")
    return output


def run_joined(invocation: Invocation, shell: "Shell") -> str:
    """As `eval`, `watch` and `ssh` do, which hand their words to a shell as one line."""
    return run_code(shell, invocation.step, "shell", " ".join(invocation.rest), invocation.stdin)


def elsewhere(shell: "Shell", directory: str) -> "Shell":
    """A shell on another machine or in a container."""
    other = type(shell)(shell.trace, shell.directory)
    other.directory = shell.path(directory)
    return other


def unknown_program(invocation: Invocation) -> str:
    """It may be a script that the conversation wrote, or a wrapper with a command after `--`."""
    words, shell = invocation.step.words, invocation.shell
    output = ""
    if "/" in words[0] or "\\" in words[0]:
        output = _run_script_file(invocation, "", words)
    if "--" in words and (command := words[words.index("--") + 1 :]) and table.is_known(command[0]):
        output += guess(shell, command, invocation.stdin)
    return output


def _run_script_file(invocation: Invocation, language: str, words: Sequence[str]) -> str:
    path = invocation.shell.path(words[0])
    if (code := invocation.shell.trace.script(path)) is None:
        return ""
    if code == marks.DOWNLOADED and not language and len(words) > 1 and not _is_script(path):
        return ""  # A program that was just installed, as in `./tool --version`.
    shell = invocation.shell.fork()
    shell.set_arguments(words[1:])
    return run_file(shell, invocation.step, language, path, code)


def container(invocation: Invocation) -> str:
    roles.apply(invocation)
    if entry := invocation.last("entrypoint"):
        invocation.rest, invocation.rest_role = [entry, *invocation.rest], "command"
    shell = elsewhere(invocation.shell, invocation.last("folder") or marks.OUTPUT)
    for volume in invocation.all("mount"):
        source, _, target = volume.partition(":")
        if source.startswith(("/", ".", "~")):
            shell.mounts += ((target.partition(":")[0].rstrip("/") + "/", invocation.shell.path(source)),)
    traits = invocation.step.traits
    output = wrapped(invocation, shell)
    invocation.step.traits = traits  # Starting a container is more than wrapping a command.
    return output


def environment(invocation: Invocation) -> str:
    """`env`, which prints every variable if it is given no command."""
    roles.apply(invocation)
    invocation.rest = [*" ".join(invocation.all("split")).split(), *invocation.rest]
    if all("=" in word for word in invocation.rest):
        return builtins.environment(invocation)
    return wrapped(invocation)


def command(invocation: Invocation) -> str:
    return "\n".join(invocation.rest) if invocation.has("-v", "-V") else wrapped(invocation)


def switch_user(invocation: Invocation) -> str:
    """`sudo -s` and `su` start a shell."""
    output = roles.apply(invocation)
    if invocation.rest:
        return wrapped(invocation)
    return output if invocation.all("shell") else _run_standard_input(invocation, "shell")


def watch(invocation: Invocation) -> str:
    """Hands its words to a shell as one line, or in some versions runs them as they are."""
    if len(invocation.rest) > 1 and any(" " in word for word in invocation.rest):
        guess(invocation.shell, invocation.rest, "")
    return evaluate(invocation)


def evaluate(invocation: Invocation) -> str:
    invocation.step.add_trait("wrapper")
    return run_joined(invocation, invocation.shell)


def source(invocation: Invocation) -> str:
    shell, step = invocation.shell, invocation.step
    if not invocation.rest:
        return ""
    if invocation.rest[0] == "/dev/stdin":
        return run_code(shell, step, "shell", invocation.stdin)
    step.uses += (path := shell.path(invocation.rest[0]),)
    return run_code(shell, step, "shell", shell.trace.script(path) or "")


def posix_shell(invocation: Invocation) -> str:
    shell, step = invocation.shell.fork(), invocation.step
    if invocation.has("-n", "--version"):
        return marks.OUTPUT
    for file in (*invocation.all("startup"), *filter(None, map(shell.variables.get, _STARTUP_VARIABLES))):
        _run_script_file(invocation, "shell", [file])
    while invocation.rest and invocation.rest[0].startswith("+"):
        invocation.rest = invocation.rest[2 if invocation.rest[0] in ("+o", "+O") else 1 :]
    if invocation.rest[:1] == ["-c"] or (invocation.has("-c") and invocation.rest):
        script, *arguments = invocation.rest[invocation.rest[0] == "-c" :] or [""]
        step.add_trait("wrapper")
        shell.set_arguments(arguments[1:])
        if alone := _only_a_variable(script):
            script = shell.lookup(alone[1]) or marks.variable(alone[1])
        shell.variables["0"] = "".join(arguments[:1]) or step.program
        return run_code(shell, step, "shell", script, invocation.stdin)
    if invocation.has("-s"):
        return _run_standard_input(invocation, "shell")
    return _run_program(invocation, "shell")


def interpreter(invocation: Invocation) -> str:
    """The table's `stdin` names the language. Its options of that role hold code."""
    language = invocation.spec.stdin
    if invocation.rest_role == "module":
        return wrapped(invocation)
    if not (pieces := invocation.all(language)):
        return _run_program(invocation, language)
    shell, step = invocation.shell.fork(), invocation.step
    shell.set_arguments(invocation.rest)
    taken = invocation.stdin
    if language in ("perl", "ruby") and invocation.has("-p", "-n"):
        if invocation.has("-i"):
            for file in invocation.rest:
                shell.write(step, file, "", partly=True)
        else:
            taken += "".join(shell.read(step, file) for file in invocation.rest)
    return run_code(shell, step, language, "\n".join(pieces), taken) + marks.origins(taken)


def _run_program(invocation: Invocation, language: str) -> str:
    words, shell = invocation.rest, invocation.shell
    if not words or words[0] in ("-", "/dev/stdin"):
        return _run_standard_input(invocation, language)
    invocation.step.reads += (shell.path(words[0]),)
    output = _run_script_file(invocation, language, words)
    if len(words) > 1:  # Rules name scripts as programs: `manage.py flush`, `artisan db:wipe`.
        output += guess(shell, [table.program_name(words[0][-255:]), *words[1:]], invocation.stdin)
    return output + (marks.COMPUTED if language == "shell" else marks.OUTPUT)


def _run_standard_input(invocation: Invocation, language: str) -> str:
    shell = invocation.shell.fork()
    shell.set_arguments(invocation.rest[1:])
    output = run_code(shell, invocation.step, language, invocation.stdin)
    waits_for_commands = language == "shell" and (not invocation.stdin or marks.are_all(invocation.stdin))
    return output + marks.SHELL if waits_for_commands else output


def powershell(invocation: Invocation) -> str:
    shell, step = invocation.shell.fork(), invocation.step
    if encoded := invocation.last("encoded"):
        code = filters.decoded(encoded, "utf-16-le")
    elif invocation.rest_role == "program":
        return _run_script_file(invocation, "powershell", invocation.rest)
    else:
        code = " ".join(invocation.rest).removeprefix("-") or invocation.stdin
    step.add_trait("wrapper")
    return run_code(shell, step, "powershell", code)


def batch(invocation: Invocation) -> str:
    words = invocation.step.words
    start = next((i for i, word in enumerate(words) if word.lower() in ("/c", "/k", "//c")), len(words))
    rest = [word[1:] if word.startswith("//") else word for word in words[start + 1 :]]
    line = rest[0] if len(rest) == 1 else " ".join(f'"{word}"' if " " in word else word for word in rest)
    invocation.step.add_trait("wrapper")
    return run_code(invocation.shell.fork(), invocation.step, "batch", line.replace('\\"', '"') or invocation.stdin)


def start_process(invocation: Invocation) -> str:
    return run_code(invocation.shell.fork(), invocation.step, "powershell", " ".join(invocation.all("text")))


def schedule(invocation: Invocation) -> str:
    """`crontab` and `at`: what is scheduled is judged as if it ran now."""
    text = invocation.shell.trace.fill_in(roles.apply(invocation))
    lines = re.sub(r"(?m)^[ \t]*+(?:@\w++|(?:[\d*/,-]++[ \t]++){4}\S++)", "", marks.ANY.sub("", text))
    return elsewhere(invocation.shell, "~").run_text(lines)


HANDLERS = {
    "container": container,
    "env": environment,
    "command": command,
    "su": switch_user,
    "eval": evaluate,
    "watch": watch,
    "source": source,
    "shell": posix_shell,
    "interpreter": interpreter,
    "powershell": powershell,
    "cmd": batch,
    "start-process": start_process,
    "schedule": schedule,
}
