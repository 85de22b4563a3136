"""Text filters that can also decode, edit files or start commands."""

import re

from policy.actions import unknowns
from policy.actions.code import run_code
from policy.actions.decoding import decoded
from policy.actions.env_settings import are_plain_settings
from policy.actions.globs import searched
from policy.actions.programs import roles
from policy.actions.programs.invocation import Invocation

# Programs that drop what follows the `=` of each line, as one does to list a `.env` file's names.
_hides_values = re.compile(r"s(.)(?:\\?\([^=]{0,40})?=(?:\\?\))?\\?\(?\.[*+]").search
_prints_names = re.compile(r"\{\s*+print \$1\b(?![^}]{0,80}\$[02])").search
_matches_name = re.compile(r"\^(?:\[\^=\]|\[[\w-]++\]|\\w|[\w*+\\])++=?").fullmatch
# Options of `grep` with which it prints no more than the lines that hold the pattern.
_NARROW = frozenset(
    {"-n", "-E", "-F", "-w", "-h", "-H", "-s", "-i", "-e", "--regexp", "-nE", "-En", "-in", "-ni"}
)
_SED_COMMAND = re.compile(r"(?:^|[;\n])[^\S\n]*+\d*+[^\S\n]*+e[ \t]++([^\n]++)")
_SED_WRITE = re.compile(r"(?:^|[;\n])[^\S\n]*+w[ \t]++([^\n]++)")
_AWK_WRITE = re.compile(r'\bprintf?\b[^;}>]{0,200}+(>>?)\s*+"([^"]++)"')


def base64(invocation: Invocation) -> str:
    text = roles.apply(invocation)
    return decoded(text) if invocation.has("--decode") else unknowns.OUTPUT + unknowns.origins(text)


def stream_editor(invocation: Invocation) -> str:
    program = "\n".join(invocation.all("expression"))
    shell, step = invocation.shell, invocation.step
    if invocation.has("--in-place"):
        # BSD's `-i ''` leaves an empty word in the expression's place.
        files = invocation.all("reads")[0 if program else 1 :]
        for file in files:
            shell.write(step, file, "", partly=True)
        return ""
    text = roles.apply(invocation)
    if "e" in program or "w" in program:
        for file in _SED_WRITE.findall(program):
            shell.write(step, file, text)
        text += "".join(shell.fork().run_text(command) for command in _SED_COMMAND.findall(program))
    if "=" in program and _hides_values(program):
        return unknowns.OUTPUT
    return unknowns.COMPUTED + unknowns.origins(text)


def awk(invocation: Invocation) -> str:
    program = "\n".join(invocation.all("expression"))
    text = roles.apply(invocation)
    if "system" in program or "|" in program or "getline" in program:
        invocation.step.drop_trait("local")
        text += run_code(invocation.shell.fork(), invocation.step, "awk", program)
    for operator, file in _AWK_WRITE.findall(program):
        invocation.shell.write(invocation.step, file, partly=operator == ">>")
    if unknowns.PROCESS in text:
        text += unknowns.processes(program)
    if invocation.has("-F==") and _prints_names(program):
        return unknowns.OUTPUT
    return unknowns.COMPUTED + unknowns.origins(text)


def _picks_settings(invocation: Invocation) -> bool:
    patterns = [
        option.partition("=")[2] for option in invocation.step.options if option.startswith("--regexp=")
    ]
    is_plain = all(
        option in _NARROW or option.startswith(("-e=", "--regexp=")) for option in invocation.step.options
    )
    return is_plain and are_plain_settings(patterns or invocation.arguments[:1])


def select_lines(invocation: Invocation) -> str:
    """`grep`, which can pick processes from a list, or only the names from a file of settings."""
    shell, step = invocation.shell, invocation.step
    text = roles.apply(invocation)
    if invocation.has("--recursive"):
        step.add_trait("searches")
    if "searches" in step.traits and not (step.reads or text) and shell.is_at_home():
        text = shell.read(step, ".")
    if step.reads and _picks_settings(invocation):
        step.add_trait("picks-settings")
    for path in searched(invocation.all("reads"), invocation.all("glob")):
        text += invocation.shell.read(invocation.step, path)
    if unknowns.PROCESS in text and not invocation.has("-v"):
        return text + unknowns.processes(" ".join(invocation.all("text")))
    is_names_only = invocation.has("--only-matching") and all(map(_matches_name, invocation.all("text")))
    return unknowns.OUTPUT if is_names_only else text


HANDLERS = {
    "base64": base64,
    "from-base64": lambda invocation: decoded("".join(invocation.arguments)),
    "sed": stream_editor,
    "awk": awk,
    "grep": select_lines,
}
