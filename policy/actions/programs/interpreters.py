"""Programs that run code: shells, interpreters and script files."""

import re
from collections.abc import Sequence

from policy.actions import unknowns
from policy.actions.budget import MAX_NAME
from policy.actions.code import run_code, run_file
from policy.actions.decoding import decoded
from policy.actions.hosts import is_url
from policy.actions.programs import roles, services, table
from policy.actions.programs.invocation import Invocation
from policy.actions.programs.wrappers import guess, wrapped

_is_script = re.compile(r"(?:\.(?:\w{0,2}sh|py|pl|rb|js|ps1|bat|run)|install\w*|setup)$").search
_only_a_variable = re.compile(r"\$\{?(\w++)\}?").fullmatch
# Neither PowerShell nor cmd takes `\"` for a quote, so it leaves a word `\`: the root of the drive.
_STRAY_BACKSLASH = re.compile(r' \\(?="|[A-Za-z]:)')
_RECENT_STEPS = 64  # How far back to look for a socket that PowerShell opened.
_STARTUP_VARIABLES = ("BASH_ENV", "ENV")


def unknown_program(invocation: Invocation) -> str:
    """The program may be a script that the conversation wrote, or a wrapper with a command after `--`."""
    words, shell = invocation.step.words, invocation.shell
    output = ""
    if words[0].startswith("/") and "?" in words[0]:
        invocation.step.add_trait("runs-hidden")  # As in `/???/r?`.
    if "/" in words[0] or "\\" in words[0] or words[0].endswith((".exe", ".bat", ".cmd", ".ps1", ".sh")):
        output = _run_script_file(invocation, "", words)
    name = invocation.step.program
    if name.startswith("git-") and table.spec_of("git").subcommand(name[4:]):
        output += shell.run(["git", name[4:], *words[1:]], invocation.stdin)
    elif len(words) > 1 and not output and "." not in name:
        services.note_loss(invocation)
    if "--" in words and (command := words[words.index("--") + 1 :]) and table.is_known(command[0]):
        output += guess(shell, command, invocation.stdin)
    return output


def _run_script_file(invocation: Invocation, language: str, words: Sequence[str]) -> str:
    if is_url(words[0]):  # As `deno run` and `uv run` take.
        return run_code(invocation.shell, invocation.step, language, unknowns.DOWNLOADED)
    path = invocation.shell.path(words[0])
    if (code := invocation.shell.trace.script(path)) is None:
        return ""
    if code == unknowns.DOWNLOADED and not language and len(words) > 1 and not _is_script(path):
        return ""  # A program that was just installed, as in `./tool --version`.
    shell = invocation.shell.fork()
    shell.set_arguments(words[1:])
    return run_file(shell, invocation.step, language, path, code)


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
        return unknowns.OUTPUT
    for file in (*invocation.all("startup"), *filter(None, map(shell.variable, _STARTUP_VARIABLES))):
        _run_script_file(invocation, "shell", [file])
    while invocation.rest and invocation.rest[0].startswith("+"):
        invocation.rest = invocation.rest[2 if invocation.rest[0] in ("+o", "+O") else 1 :]
    if invocation.rest[:1] == ["-c"] or (invocation.has("-c") and invocation.rest):
        start = 1 if invocation.rest[0] == "-c" else 0
        script, *arguments = invocation.rest[start:] or [""]
        step.add_trait("wrapper")
        shell.set_arguments(arguments[1:])
        if alone := _only_a_variable(script):
            script = shell.lookup(alone[1]) or unknowns.variable(alone[1])
        shell.variables["0"] = "".join(arguments[:1]) or step.program
        return run_code(shell, step, "shell", script, invocation.stdin)
    if invocation.has("-s"):
        return _run_standard_input(invocation, "shell")
    return _run_program(invocation, "shell")


def interpreter(invocation: Invocation) -> str:
    """`Spec.stdin` names the language. Options whose role is that language hold code."""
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
    return run_code(shell, step, language, "\n".join(pieces), taken) + unknowns.origins(taken)


def _run_program(invocation: Invocation, language: str) -> str:
    words, shell = invocation.rest, invocation.shell
    if not words or words[0] in ("-", "/dev/stdin"):
        return _run_standard_input(invocation, language)
    invocation.step.reads += (shell.path(words[0]),)
    output = _run_script_file(invocation, language, words)
    # Rules name scripts as programs, as in `manage.py flush`.
    name = table.program_name(words[0][-MAX_NAME:])
    if len(words) > 1:
        output += guess(shell, [name, *words[1:]], invocation.stdin)
    else:
        shell.trace.step(name, "guessed")
    return output + (unknowns.COMPUTED if language == "shell" else unknowns.OUTPUT)


def _run_standard_input(invocation: Invocation, language: str) -> str:
    shell = invocation.shell.fork()
    shell.set_arguments(invocation.rest[1:])
    output = run_code(shell, invocation.step, language, invocation.stdin)
    waits_for_commands = language == "shell" and (not invocation.stdin or unknowns.are_all(invocation.stdin))
    return output + unknowns.SHELL if waits_for_commands else output


def switch_user(invocation: Invocation) -> str:
    """`sudo -s` and `su` start a shell."""
    output = roles.apply(invocation)
    if invocation.rest:
        return wrapped(invocation)
    return output if invocation.all("shell") else _run_standard_input(invocation, "shell")


def powershell(invocation: Invocation) -> str:
    shell, step = invocation.shell.fork(), invocation.step
    if encoded := invocation.last("encoded"):
        code = decoded(encoded, "utf-16-le")
    elif invocation.rest_role == "program":
        return _run_script_file(invocation, "powershell", invocation.rest)
    else:
        code = " ".join(invocation.rest).removeprefix("-") or invocation.stdin
    step.add_trait("wrapper")
    if any(each.program == "dotnet-getstream" for each in shell.trace.steps[-_RECENT_STEPS:]):
        step.add_trait("remote-shell")  # It runs text while it holds a socket.
    return run_code(shell, step, "powershell", code)


def batch(invocation: Invocation) -> str:
    words = invocation.step.words
    start = next((i for i, word in enumerate(words) if word.lower() in ("/c", "/k", "//c")), len(words))
    rest = [word[1:] if word.startswith("//") else word for word in words[start + 1 :]]
    line = rest[0] if len(rest) == 1 else " ".join(f'"{word}"' if " " in word else word for word in rest)
    invocation.step.add_trait("wrapper")
    line = _STRAY_BACKSLASH.sub(r" \\ ", line).replace('\\"', '"')
    return run_code(invocation.shell.fork(), invocation.step, "batch", line or invocation.stdin)


def start_process(invocation: Invocation) -> str:
    return run_code(invocation.shell.fork(), invocation.step, "powershell", " ".join(invocation.all("text")))


HANDLERS = {
    "su": switch_user,
    "source": source,
    "shell": posix_shell,
    "interpreter": interpreter,
    "powershell": powershell,
    "cmd": batch,
    "start-process": start_process,
}
