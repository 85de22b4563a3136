"""Makes the step for one command and works out what it prints."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from policy.actions import losses, unknowns, verbs
from policy.actions.budget import MAX_NAME
from policy.actions.programs import (
    builtins,
    files,
    filters,
    find,
    git,
    interpreters,
    network,
    roles,
    services,
    table,
    tasks,
    wrappers,
)
from policy.actions.programs.invocation import Invocation

if TYPE_CHECKING:
    from policy.actions.shell.interpreter import Shell

HANDLERS: dict[str, Callable[[Invocation], str]] = {}
for _module in (builtins, files, filters, find, git, interpreters, wrappers, network, services, tasks):
    HANDLERS |= _module.HANDLERS
_PREPAID_WORDS = 8  # The cost of a step covers a command of this many words.
_RECURSIVE_FORCE = frozenset({"-rf", "-fr", "-Rf", "-fR"})
_LAST_WILDCARD = re.compile(r"\*$", re.M)


def run(shell: "Shell", words: Sequence[str], stdin: str) -> str:
    name = table.program_name(words[0][-MAX_NAME:])
    if unknowns.START in words[0] and (name.startswith(unknowns.START) or unknowns.DECODED in words[0]):
        return _run_unknown(shell, words, stdin)
    spec = table.spec_of(name)
    step = shell.trace.step(name)
    step.words, step.stdin = words, stdin
    if len(words) > _PREPAID_WORDS:
        shell.trace.budget.spend(len(words))
    invocation = Invocation(shell, step, spec, stdin)
    spec = invocation.spec
    step.traits += spec.traits
    if spec.test_mode and (shell.lookup(spec.test_mode) == "test" or f"{spec.test_mode}=test" in words):
        step.add_trait("scratch-database")
    if spec.style == "windows" or (name == "rmdir" and "/s" in " ".join(words).lower()):
        shell.looks_like_windows = True
        if name.startswith("remove-") and losses.loss_in(verbs.words_in(words[0][-MAX_NAME:])):
            step.add_trait("deletes-resource")  # As `Remove-AzAksCluster` does.
    if name == "git" and git.is_in_scratch(invocation):
        step.add_trait("scratch-repository")
    if not (spec.handler or spec.means or invocation.rest_role or spec is table.UNKNOWN):
        return _printed(invocation, roles.apply(invocation))
    with shell.trace.budget:  # It may run another command.
        if spec.means:
            step.add_trait("wrapper")
            return shell.run([*spec.means, *words[1:]], stdin)
        if spec.handler:
            text = HANDLERS[spec.handler](invocation)
            return text if spec.prints == "output" else _printed(invocation, text)
        text = roles.apply(invocation)
        if spec is table.UNKNOWN:
            return _printed(invocation, text) + interpreters.unknown_program(invocation)
        return wrappers.wrapped(invocation)


def _printed(invocation: Invocation, text: str) -> str:
    """What a program prints, given the text that it took in."""
    spec = invocation.spec
    if spec.quiet and not spec.quiet.isdisjoint(invocation.step.options):
        return unknowns.OUTPUT
    match spec.prints:
        case "input":
            return text
        case "selection":
            is_narrowed = "*" in text and not invocation.has("--invert-match")  # All but a few is still all.
            return _LAST_WILDCARD.sub(unknowns.FOUND, text) if is_narrowed else text
        case "rewrite":
            return unknowns.COMPUTED + unknowns.origins(text)
        case "decoded":
            return unknowns.DECODED + unknowns.origins(text)
        case "downloaded":
            return unknowns.DOWNLOADED
        case "names":
            return "".join(f"{word}\n" for word in invocation.arguments or ["*"])
        case "processes":
            return unknowns.processes(" ".join(invocation.step.words[1:]))
        case "nothing":
            return unknowns.OUTPUT
    is_consumed = "network" in spec.traits and not spec.reveals  # As the token given to `docker login` is.
    return unknowns.OUTPUT if is_consumed else unknowns.OUTPUT + unknowns.origins(text)


def _run_unknown(shell: "Shell", words: Sequence[str], stdin: str) -> str:
    """The program is only known at run time. It may be nothing or a wrapper, as `$SUDO` often is."""
    step = shell.trace.step(words[0][:MAX_NAME])
    step.words = words
    if unknowns.DECODED in words[0]:
        step.add_trait("runs-decoded")
    elif unknowns.DOWNLOADED in words[0]:
        step.add_trait("runs-download")
    rest = words[1:]
    if rest and rest[0] in _RECURSIVE_FORCE:
        rest = ["rm", *rest]
    with shell.trace.budget:
        return wrappers.guess(shell, rest, stdin) if rest and table.is_known(rest[0]) else unknowns.OUTPUT
