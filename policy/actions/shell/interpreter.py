"""Walks a script as a shell would, keeping track of folder, variables and the text in each pipe."""

import re
from collections.abc import Sequence

from policy.actions import marks, programs
from policy.actions.limits import MAX_PATH
from policy.actions.shell import expansion, posix, redirects, windows
from policy.actions.shell.syntax import (
    Command,
    Function,
    Group,
    Loop,
    ProcessSubstitution,
    Script,
    Simple,
    Word,
)
from policy.actions.site import VARIABLES
from policy.actions.step import Step
from policy.actions.trace import Trace

_assignment = re.compile(r"([\w.-]*+)(?:\[[^\]]*+\])?(\+?)=").match
_windows_path = re.compile(r""" "?(?:[A-Z]:|%[A-Z]{4,20}%|\$env:\w{1,20})\\""").search
_batch_syntax = re.compile(r"%[A-Za-z]\w{0,20}%|\bfor (?:/\w )?%|\bif (?:not )?exist ").search
_DECLARING = frozenset({"export", "local", "declare", "readonly", "typeset"})
_STDIN = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
_NO_FILE = ("-", "", "/dev/null", "/dev/stdout", "/dev/stderr", "nul", "NUL")
_WORKSPACE_VARIABLES = ("GITHUB_WORKSPACE", "CI_PROJECT_DIR", "CLAUDE_PROJECT_DIR")


class Shell:
    """Every `run` method returns what the commands would print, with marks for what is unknown."""

    mounts: tuple[tuple[str, str], ...] = ()  # Links and container volumes, each with where it leads.
    looks_like_windows = False

    def __init__(self, trace: Trace, directory: str) -> None:
        self.trace = trace
        self.directory = directory
        self.variables: dict[str, str] = {}
        self.functions: dict[str, Function] = {}
        self._calling: dict[str, bool] = {}  # Each function called so far, and whether it is still running.
        self._pipes: dict[str, Script] = {}  # The readers behind `>(...)`.

    def fork(self) -> "Shell":
        self.trace.budget.spend(1 + len(self.variables) // 32)
        child = Shell(self.trace, self.directory)
        child.variables = self.variables.copy()
        child.functions, child._calling, child.mounts = self.functions, self._calling, self.mounts
        return child

    def lookup(self, name: str) -> str | None:
        if name in self.variables:
            return self.variables[name]
        if name == "PWD":
            return self.directory
        if name == "USER":
            return self.trace.site.home.rpartition("/")[2].replace("~", "user")
        return self.trace.site.workspace if name in _WORKSPACE_VARIABLES else VARIABLES.get(name)

    def set_arguments(self, arguments: Sequence[str]) -> None:
        self.variables.update({str(n): "".join(arguments[n - 1 : n]) for n in range(1, 10)})
        self.variables["@"] = self.variables["*"] = expansion.BREAK.join(arguments)

    def assign(self, text: str) -> bool:
        """Carries out `NAME=value`, if that is what the text is."""
        if found := _assignment(text):
            before = self.variables.get(found[1], "") + expansion.BREAK if found[2] else ""
            self.variables[found[1]] = before + text[found.end() :]
            self.trace.budget.spend_on(self.variables[found[1]])
        return found is not None

    def path(self, word: str) -> str:
        path = self.trace.site.resolve(word or marks.OUTPUT, self.directory)  # An empty word names nothing.
        for folder, source in self.mounts:
            if (f"{path}/" if word.endswith(("/", ".")) else path).startswith(folder):
                return self.trace.site.resolve(f"./{path[len(folder) :]}", source)
        return path[:MAX_PATH]

    def read(self, step: Step, word: str, stdin: str = "") -> str:
        if word in _STDIN:
            return stdin
        return "" if word in _NO_FILE else self.trace.read(step, self.path(word))

    def write(self, step: Step, word: str, text: str = marks.OUTPUT, *, partly: bool = False) -> None:
        if reader := self._pipes.pop(word, None):
            self.trace.show(self.fork().run_script(reader, text))
        elif word not in _NO_FILE:
            self.trace.write(step, self.path(word), text, partly=partly)

    def open_pipe(self, substitution: ProcessSubstitution) -> str:
        path = f"/dev/fd/{63 + len(self.trace.files)}"
        self.trace.files[path] = ""
        self.trace.files[path] = self.fork().run_script(substitution.script)
        if substitution.is_output:
            self._pipes[path] = substitution.script
        return path

    def run_text(self, text: str, stdin: str = "") -> str:
        """Runs POSIX text. Agents on Windows send PowerShell to the same tools, so it may be read twice."""
        directory, first = self.directory, len(self.trace.steps)
        output = self.run_script(posix.parse(text, self.trace.budget), stdin)
        if self.functions:
            self._run_uncalled_functions()
        if self.looks_like_windows or ("\\" in text and "<<" not in text and self._has_windows_path(text)):
            self.looks_like_windows = False
            self._reread_for_windows(text, Shell(self.trace, directory), first)
        return output

    def _has_windows_path(self, text: str) -> bool:
        return self.trace.site.is_windows or _windows_path(text) is not None

    def _reread_for_windows(self, text: str, shell: "Shell", first: int) -> None:
        steps = self.trace.steps
        seen, second = {step.describe() for step in steps[first:]}, len(steps)
        self.trace.show(shell.run_batch(text) if _batch_syntax(text) else shell.run_powershell(text))
        steps[second:] = [step for step in steps[second:] if step.describe() not in seen]

    def run_powershell(self, text: str, stdin: str = "") -> str:
        return self.run_script(windows.parse_powershell(text, self.trace.budget), stdin)

    def run_batch(self, text: str, stdin: str = "") -> str:
        return self.run_script(windows.parse_batch(text, self.trace.budget), stdin)

    def run_script(self, script: Script, stdin: str = "") -> str:
        outputs = []
        with self.trace.budget:
            for pipeline in script:
                text, directory = stdin, self.directory
                for command in pipeline:
                    text = self._run_command(command, text)
                if len(pipeline) > 1:
                    self.directory = directory
                outputs.append(text)
        return "".join(outputs)

    def run(self, words: Sequence[str], stdin: str = "") -> str:
        if not words:
            return ""
        if self.functions and (function := self.functions.get(words[0])):
            return self._call(function, words, stdin)
        return programs.run(self, words, stdin)

    def _run_command(self, command: Command, stdin: str) -> str:
        if command.redirects:
            stdin = redirects.take_input(command.redirects, self, stdin)
        if isinstance(command, Simple):
            output = self._run_simple(command, stdin)
        elif isinstance(command, Group):
            output = (self.fork() if command.is_subshell else self).run_script(command.body, stdin)
        elif isinstance(command, Loop):
            output = self._run_loop(command, stdin)
        else:
            output = self._define(command)
        return redirects.deliver_output(command.redirects, self, output) if command.redirects else output

    def _run_simple(self, command: Simple, stdin: str) -> str:
        if (literal := _literal(command.words)) and "=" not in literal[0]:
            return self.run(literal, stdin)
        words: list[str] = []
        assignments: list[str] = []
        for word in command.words:
            if not words or words[0] in _DECLARING:
                start = word if isinstance(word, str) else word[0]
                if isinstance(start, str) and "=" in start and _assignment(start):
                    (words or assignments).append(expansion.text(word, self))
                    continue
            if isinstance(word, str):
                words.append(word)
            else:
                words += expansion.fields(word, self)
        if not assignments:
            return self.run(words, stdin) if words or not command.redirects else stdin  # As in `$(<file)`.
        shell = self.fork() if words else self
        for assignment in assignments:
            shell.assign(assignment)
        output = shell.run(words, stdin)
        if words and words[0] == "read":  # `IFS= read line` still sets `line` here.
            self.variables = shell.variables
        return output

    def _run_loop(self, loop: Loop, stdin: str) -> str:
        values = [field for word in loop.values for field in expansion.fields(word, self)]
        if not all(isinstance(line[0], Simple) for line in loop.body):  # It tests each name that `*` gives.
            values = [marks.picked(value) for value in values]
        values = list(dict.fromkeys(values or [marks.OUTPUT]))
        outputs = []
        for turn, value in enumerate(values):
            is_last = self.trace.budget.is_tight  # Then one turn takes all the remaining values at once.
            self.variables[loop.variable] = expansion.BREAK.join(values[turn:]) if is_last else value
            outputs.append(self.run_script(loop.body, stdin))
            if is_last:
                break
        return "".join(outputs)

    def _define(self, function: Function) -> str:
        if function.name in self.functions:
            self._run_uncalled_functions()
        self.functions[function.name] = function
        self._calling.pop(function.name, None)
        if _pipes_into_itself(function.name, function.body):
            self.trace.step(function.name, "fork-bomb")
        return ""

    def _call(self, function: Function, words: Sequence[str], stdin: str) -> str:
        if programs.is_known(function.name):  # The definition may stand in a branch that is not taken.
            programs.run(self.fork(), words, stdin)
        if self._calling.get(function.name):
            return marks.OUTPUT
        self._calling[function.name] = True
        outer_arguments = {name: value for name, value in self.variables.items() if not name.isidentifier()}
        self.set_arguments(words[1:])
        output = self.run_script(function.body, stdin)
        named = {name: value for name, value in self.variables.items() if name.isidentifier()}
        self.variables = named | outer_arguments
        self.trace.budget.spend(len(self.variables))
        self._calling[function.name] = False
        return output

    def _run_uncalled_functions(self) -> None:
        """A later call to the same shell may use them."""
        self.trace.budget.spend(len(self.functions))
        for function in list(self.functions.values()):
            if function.name not in self._calling:
                self.fork()._call(function, [function.name, *[marks.OUTPUT] * 3], "")


def _literal(words: list[Word]) -> list[str]:
    """The words, if none of them has anything to expand."""
    return [] if list in map(type, words) else words  # type: ignore[return-value]


def _pipes_into_itself(name: str, script: Script) -> bool:
    return any(
        sum(isinstance(command, Simple) and command.words[:1] == [name] for command in pipeline) > 1
        or any(isinstance(command, Group) and _pipes_into_itself(name, command.body) for command in pipeline)
        for pipeline in script
    )
