"""Programs that start another command: wrappers, containers and schedulers."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from policy.actions import unknowns
from policy.actions.budget import MAX_NAME
from policy.actions.code import run_code
from policy.actions.programs import builtins, roles, table
from policy.actions.programs.invocation import Invocation

if TYPE_CHECKING:
    from policy.actions.shell.interpreter import Shell

_PACKAGE_VERSION = re.compile(r"(?<=.)(?:@|==)[^/]*$")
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
        return unknowns.OUTPUT
    if "@" in words[0] or "==" in words[0]:
        words[0] = _PACKAGE_VERSION.sub("", words[0][-MAX_NAME:])
    if invocation.rest_role == "maybe-command":
        words = [word for word in words if word != "--"]
        return guess(shell, words, invocation.stdin) if len(words) > 1 else unknowns.OUTPUT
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


def container(invocation: Invocation) -> str:
    roles.apply(invocation)
    if entry := invocation.last("entrypoint"):
        invocation.rest, invocation.rest_role = [entry, *invocation.rest], "command"
    shell = elsewhere(invocation.shell, invocation.last("folder") or unknowns.OUTPUT)
    for volume in invocation.all("mount"):
        source, _, target = volume.partition(":")
        if source.startswith(("/", ".", "~")):
            shell.mounts += ((target.partition(":")[0].rstrip("/") + "/", invocation.shell.path(source)),)
    output = wrapped(invocation, shell)
    invocation.step.drop_trait("wrapper")  # Starting a container is more than wrapping a command.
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


def watch(invocation: Invocation) -> str:
    """Hands its words to a shell as one line, or in some versions runs them as they are."""
    if len(invocation.rest) > 1 and any(" " in word for word in invocation.rest):
        guess(invocation.shell, invocation.rest, "")
    return evaluate(invocation)


def evaluate(invocation: Invocation) -> str:
    invocation.step.add_trait("wrapper")
    return run_joined(invocation, invocation.shell)


def schedule(invocation: Invocation) -> str:
    """`crontab` and `at`: what is scheduled is judged as if it ran now."""
    text = invocation.shell.trace.fill_in(roles.apply(invocation))
    lines = re.sub(r"(?m)^[ \t]*+(?:@\w++|(?:[\d*/,-]++[ \t]++){4}\S++)", "", unknowns.ANY.sub("", text))
    return elsewhere(invocation.shell, "~").run_text(lines)


HANDLERS = {
    "container": container,
    "env": environment,
    "command": command,
    "eval": evaluate,
    "watch": watch,
    "schedule": schedule,
}
