"""Lists, conditions and loops. Every branch is followed, each from the state in which it could start."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from policy.actions import unknowns
from policy.actions.branches import OneOf, possible
from policy.actions.shell import expansion
from policy.actions.shell.syntax import Conditional, Linked, Loop, Pipeline, Script, Simple, Variable, While
from policy.actions.trace import Text

if TYPE_CHECKING:
    from policy.actions.shell.interpreter import Shell

# These are assumed to succeed, so `&&` after them reads like `;`.
_COUNT_AS_WORKING = ("cd", "pushd", "popd", "mkdir", "export", "echo", "true", ":")
_NEED_A_VALUE = ("-n", "-d", "-e", "-f")


class State(Struct):
    directory: str | OneOf[str]
    variables: dict[str, Text]
    files: dict[str, Text]
    has_left: bool  # By `exit`, `return`, `break` or `continue`, so the next command is not reached from it.


class Chain:
    """Runs pipelines that `&&` and `||` may join, and keeps the states that skip some of them."""

    __slots__ = ("_failed", "_last", "_shell", "_succeeded")

    def __init__(self, shell: "Shell") -> None:
        self._shell = shell
        self._last: Pipeline = []
        self._succeeded: list[State] = []
        self._failed: list[State] = []

    def run(self, script: Script, stdin: str) -> str:
        shell, printed = self._shell, []
        outputs: list[list[str]] = [[]]  # Of the current chain: a list for each side of a `||`.
        for pipeline in script:
            after = pipeline.after if isinstance(pipeline, Linked) else ""
            if after == "&&":
                self.proceed(if_succeeded=True)
            elif after == "||":
                self.proceed(if_succeeded=False)
                outputs.append([])
            elif self._last:
                self.end()
                printed.append(self._printed(outputs))
                outputs = [[]]
            outputs[-1].append(shell.run_pipeline(pipeline, stdin))
            self._last = pipeline
        return "".join([*printed, self._printed(outputs)])

    def _printed(self, outputs: list[list[str]]) -> str:
        if not self._shell.is_substitution:
            return "".join(map("".join, outputs))
        return self._shell.either(["".join([*map(_of_test, side[:-1]), *side[-1:]]) for side in outputs])

    def proceed(self, *, if_succeeded: bool) -> None:
        """Continues from the states in which the last pipeline had that outcome, and saves the others."""
        shell, command = self._shell, _lone_command(self._last)
        if not (if_succeeded and command and _counts_as_working(command)):
            skipping = shell.save()
            (self._failed if if_succeeded else self._succeeded).append(skipping)
            if command and (tested := _tested_variable(command)):
                name, outcome = tested
                _note_value(shell, shell.variables if outcome == if_succeeded else skipping.variables, name)
        if joining := self._succeeded if if_succeeded else self._failed:
            shell.also(*joining)
            joining.clear()

    def skipped_states(self) -> list[State]:
        return self._succeeded + self._failed

    def end(self) -> None:
        if self._succeeded or self._failed:
            self._shell.also(*self.skipped_states())
            self._succeeded, self._failed = [], []


def _of_test(output: str) -> str:
    """A command run for its status rarely prints, and its placeholder would hide the text after it."""
    return "" if output == unknowns.OUTPUT else output


def _lone_command(pipeline: Pipeline) -> Simple | None:
    if len(pipeline) != 1 or (isinstance(pipeline, Linked) and pipeline.is_negated):
        return None
    return pipeline[0] if isinstance(pipeline[0], Simple) and pipeline[0].words else None


def _counts_as_working(command: Simple) -> bool:
    first = command.words[0]
    if first == "git":
        return command.words[1:2] in (["clone"], ["init"])
    return first in _COUNT_AS_WORKING or (len(command.words) == 1 and isinstance(first, str) and "=" in first)


def _tested_variable(command: Simple) -> tuple[str, bool] | None:
    """The name in a test such as `[ -z "$D" ]`, and the outcome which shows that it is not empty."""
    if command.words[0] not in ("[", "test"):
        return None
    words = [word for word in command.words[1:] if word not in ("]", "]]")]
    is_negated = words[:1] == ["!"]
    *options, subject = words[is_negated:] or [""]
    option = options[0] if len(options) == 1 else "" if options else "-n"
    match [part for part in subject if part]:
        case [Variable(operator="" | ":-" | "-", operand="", index="") as variable]:
            is_one_word = variable.quoted or command.words[-1] == "]]"  # `[ -n $D ]` holds for an empty one.
            if option == "-z" or (option in _NEED_A_VALUE and is_one_word):
                return variable.name, (option == "-z") == is_negated
    return None


def _note_value(shell: "Shell", variables: dict[str, Text], name: str) -> None:
    if name.isidentifier() or name.isdecimal():
        unset = shell.preset(name) or unknowns.variable(name)
        values = possible(variables.get(name))
        variables[name] = shell.choices.one_of(unknowns.not_empty(unset if v is None else v) for v in values)


def _test(shell: "Shell", test: Script, stdin: str, *, passes_on: bool = True) -> tuple[str, list[State]]:
    """Leaves the shell as it is when the test passes. Returns its output, and the states when it does not."""
    chain = Chain(shell)
    with shell.budget:
        output = _of_test(chain.run(test, stdin))
    chain.proceed(if_succeeded=passes_on)
    return output, chain.skipped_states() or [shell.save()]


def run_conditional(shell: "Shell", conditional: Conditional, stdin: str) -> str:
    printed, outputs = "", []
    untaken: list[State] = [shell.save()]
    ends: list[State] = []
    carried: list[State] = []
    for branch in conditional.branches:
        shell.restore(*(untaken + carried or ends))
        output, untaken = _test(shell, branch.test, stdin) if branch.test else ("", [])
        printed += output
        outputs.append(shell.run_script(branch.body, stdin))
        ends.append(shell.save())
        carried = ends[-1:] if branch.falls_through else []
    shell.restore(*untaken, *ends)
    return printed + shell.either(filter(None, outputs))


def run_while(shell: "Shell", loop: While, stdin: str) -> str:
    ends: list[State] = []

    def iteration() -> str:
        output, failed = _test(shell, loop.test, stdin, passes_on=not loop.is_until)
        ends.extend(failed)
        return output + _run_iteration(shell, loop.body, stdin)

    outputs = shell.repeat(iteration)
    shell.also(*ends)
    return "".join(dict.fromkeys(outputs))


def run_loop(shell: "Shell", loop: Loop, stdin: str) -> str:
    values = [field for word in loop.values for field in expansion.fields(word, shell)]
    if not all(isinstance(line[0], Simple) for line in loop.body):  # It tests each name that `*` gives.
        values = [unknowns.picked(value) for value in values]
    values = list(dict.fromkeys(values or [unknowns.OUTPUT]))
    outputs: list[str] = []
    for iteration, value in enumerate(values):
        is_last = shell.budget.is_tight  # Then one iteration takes all the remaining values at once.
        shell.variables[loop.variable] = expansion.BREAK.join(values[iteration:]) if is_last else value
        if unknowns.START in value or "*" in value:
            outputs += dict.fromkeys(shell.repeat(lambda: _run_iteration(shell, loop.body, stdin)))
        else:
            outputs.append(_run_iteration(shell, loop.body, stdin))
        if is_last:
            break
    return "".join(outputs)


def _run_iteration(shell: "Shell", body: Script, stdin: str) -> str:
    return run_until_left(shell, ("break", "continue"), lambda: shell.run_script(body, stdin))


def run_until_left(shell: "Shell", keywords: tuple[str, ...], run: Callable[[], str]) -> str:
    """Runs a body that `keywords` leave early, and merges in the state at each early exit."""
    outer = shell.exits
    left: list[State] = []
    shell.exits = {**outer, **dict.fromkeys(keywords, left)}
    output = run()
    shell.exits = outer
    shell.also(*left)
    return output
