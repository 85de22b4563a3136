"""Walks a script as a shell would, keeping track of folder, variables and the text in each pipe."""

import re
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

from policy.actions import programs, unknowns
from policy.actions.branches import Branching, OneOf, merged
from policy.actions.budget import MAX_PATH, MERGED_PER_UNIT, SAVED_PER_UNIT
from policy.actions.paths import VARIABLES
from policy.actions.shell import control, expansion, posix, redirects, windows
from policy.actions.shell.control import State
from policy.actions.shell.syntax import (
    Command,
    Conditional,
    Function,
    Group,
    Linked,
    Loop,
    Pipeline,
    ProcessSubstitution,
    Script,
    Simple,
    While,
    Word,
    pipes_into_itself,
)
from policy.actions.step import Step
from policy.actions.trace import Text, Trace

_assignment = re.compile(r"([\w.-]*+)(?:\[[^\]]*+\])?(\+?)=").match
_windows_path = re.compile(r""" "?(?:[A-Z]:|%[A-Z]{4,20}%|\$env:\w{1,20})\\""").search
_batch_syntax = re.compile(r"%[A-Za-z]\w{0,20}%|\bfor (?:/\w )?%|\bif (?:not )?exist ").search
_DECLARING = frozenset({"export", "local", "declare", "readonly", "typeset"})
_LEAVING = ("exit", "return", "break", "continue")
_STDIN = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
_NO_FILE = ("-", "", "/dev/null", "/dev/stdout", "/dev/stderr", "nul", "NUL")
_WORKSPACE_VARIABLES = ("GITHUB_WORKSPACE", "CI_PROJECT_DIR", "CLAUDE_PROJECT_DIR")


class Shell(Branching[State]):
    """Every `run` method returns what the commands would print, with placeholders for what is unknown."""

    mounts: tuple[tuple[str, str], ...] = ()  # Links and container volumes, each with where it leads.
    looks_like_windows = False
    is_substitution = False  # This shell runs the inside of `$(...)`.
    has_left = False
    exits: Mapping[str, list[State]] = MappingProxyType({})  # Where `return` or `break` was reached.

    def __init__(self, trace: Trace, directory: str | OneOf[str]) -> None:
        self.trace, self.choices, self.budget = trace, trace.choices, trace.budget
        self._directory = directory
        self.variables: dict[str, Text] = {}
        self.functions: dict[str, Function] = {}
        self._calling: dict[str, bool] = {}  # Each function called so far, and whether it is still running.
        self._pipes: dict[str, Script] = {}  # The readers behind `>(...)`.

    def fork(self) -> "Shell":
        self.budget.spend(1 + len(self.variables) // 32)
        child = Shell(self.trace, self._directory)
        child.variables = self.variables.copy()
        child.functions, child._calling, child.mounts = self.functions, self._calling, self.mounts
        return child

    @property
    def directory(self) -> str:
        return self.choices.read(self._directory)

    @directory.setter
    def directory(self, path: str) -> None:
        self._directory = path

    def save(self) -> State:
        variables, files = self.variables, self.trace.files
        if variables or files:
            self.budget.spend((len(variables) + len(files)) // SAVED_PER_UNIT)
        return State(self._directory, variables.copy(), files.copy(), self.has_left)

    def restore(self, *states: State) -> None:
        state = states[0] if states.count(states[0]) == len(states) else self._merged(states)
        self._directory, self.has_left = state.directory, state.has_left
        self.variables, self.trace.files = state.variables.copy(), state.files.copy()

    def _merged(self, states: Sequence[State]) -> State:
        self.budget.spend(sum(1 + (len(s.variables) + len(s.files)) // MERGED_PER_UNIT for s in states))
        one_of = self.choices.one_of
        reaching = [state for state in states if not state.has_left] or states
        return State(
            one_of(state.directory for state in reaching),
            merged([state.variables for state in reaching], one_of),
            merged([state.files for state in states], one_of),  # A file outlasts the shell that wrote it.
            reaching[0].has_left,
        )

    def either(self, outputs: Iterable[str]) -> str:
        """The output of several branches: all joined for a pipe, or one for each run inside `$(...)`."""
        texts = dict.fromkeys(outputs)
        return self.choices.pick(texts) if self.is_substitution and texts else "".join(texts)

    def variable(self, name: str) -> str | None:
        """The value that the call has assigned to the variable, if any."""
        return self.choices.read(self.variables.get(name))

    def lookup(self, name: str) -> str | None:
        value = self.variable(name) if name in self.variables else None
        return self.preset(name) if value is None else value

    def preset(self, name: str) -> str | None:
        if name == "PWD":
            return self.directory
        if name == "USER":
            return self.trace.resolver.home.rpartition("/")[2].replace("~", "user")
        return self.trace.resolver.workspace if name in _WORKSPACE_VARIABLES else VARIABLES.get(name)

    def set_arguments(self, arguments: Sequence[str]) -> None:
        self.variables.update({str(n): "".join(arguments[n - 1 : n]) for n in range(1, 10)})
        self.variables["@"] = self.variables["*"] = expansion.BREAK.join(arguments)

    def assign(self, text: str) -> bool:
        """Carries out `NAME=value`, if that is what the text is."""
        if found := _assignment(text):
            before = (self.variable(found[1]) or "") + expansion.BREAK if found[2] else ""
            self.variables[found[1]] = value = before + text[found.end() :]
            self.budget.spend_on(value)
        return found is not None

    def path(self, word: str) -> str:
        if not isinstance(directory := self._directory, str):
            directory = "/" if word.startswith(("/", "~/")) else self.directory
        path = self.trace.resolver.resolve(word or unknowns.OUTPUT, directory)  # An empty word names nothing.
        for folder, source in self.mounts:
            if (f"{path}/" if word.endswith(("/", ".")) else path).startswith(folder):
                return self.trace.resolver.resolve(f"./{path[len(folder) :]}", source)
        return path[:MAX_PATH]

    def is_at_home(self) -> bool:
        return "home" in self.trace.resolver.places(self.directory)

    def read(self, step: Step, word: str, stdin: str = "") -> str:
        if word in _STDIN:
            return stdin
        return "" if word in _NO_FILE else self.trace.read(step, self.path(word))

    def write(self, step: Step, word: str, text: str = unknowns.OUTPUT, *, partly: bool = False) -> None:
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
        directory, first = self._directory, len(self.trace.steps)
        output = self.run_script(posix.parse(text, self.budget), stdin)
        if self.functions:
            self._run_uncalled_functions()
        if self.looks_like_windows or ("\\" in text and "<<" not in text and self._has_windows_path(text)):
            self.looks_like_windows = False
            self._reread_for_windows(text, Shell(self.trace, directory), first)
        return output

    def _has_windows_path(self, text: str) -> bool:
        return self.trace.resolver.is_windows or _windows_path(text) is not None

    def _reread_for_windows(self, text: str, shell: "Shell", first: int) -> None:
        steps = self.trace.steps
        seen, second = {step.describe() for step in steps[first:]}, len(steps)
        self.trace.show(shell.run_batch(text) if _batch_syntax(text) else shell.run_powershell(text))
        steps[second:] = [step for step in steps[second:] if step.describe() not in seen]

    def run_powershell(self, text: str, stdin: str = "") -> str:
        return self.run_script(windows.parse_powershell(text, self.budget), stdin)

    def run_batch(self, text: str, stdin: str = "") -> str:
        return self.run_script(windows.parse_batch(text, self.budget), stdin)

    def run_script(self, script: Script, stdin: str = "") -> str:
        with self.budget:
            if len(script) == 1:
                return self.run_pipeline(script[0], stdin)
            chain = control.Chain(self)
            output = chain.run(script, stdin)
            chain.end()
            return output

    def run_pipeline(self, pipeline: Pipeline, text: str) -> str:
        if len(pipeline) == 1 and not (isinstance(pipeline, Linked) and pipeline.is_background):
            return self._run_each(pipeline[0], text)
        directory, variables, has_left = self._directory, self.variables.copy(), self.has_left
        for command in pipeline:
            text = self._run_each(command, text)
        self._directory, self.has_left = directory, has_left
        if variables != self.variables:  # Some shells keep what a pipeline assigns.
            self.also(State(directory, variables, self.trace.files, has_left))
        return text

    def _run_each(self, command: Command, stdin: str) -> str:
        if self.choices.in_use and (command.redirects or isinstance(command, Simple | Loop)):
            return self.either(self.each(self._run_command, command, stdin))
        return self._run_command(command, stdin)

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
            if command.words and command.words[0] in _LEAVING:
                self._leave(command.words)
        elif isinstance(command, Group):
            output = (self.fork() if command.is_subshell else self).run_script(command.body, stdin)
        elif isinstance(command, Loop):
            output = control.run_loop(self, command, stdin)
        elif isinstance(command, Conditional):
            output = control.run_conditional(self, command, stdin)
        elif isinstance(command, While):
            output = control.run_while(self, command, stdin)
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

    def _leave(self, words: list[Word]) -> None:
        keyword = str(words[0])
        if keyword in self.exits:
            self.exits[keyword].append(self.save())
        if (keyword == "exit" or keyword in self.exits) and keyword not in self.functions:
            self.has_left = True

    def _define(self, function: Function) -> str:
        if function.name in self.functions:
            self._run_uncalled_functions()
        self.functions[function.name] = function
        self._calling.pop(function.name, None)
        if pipes_into_itself(function.name, function.body):
            self.trace.step(function.name, "fork-bomb")
        return ""

    def _call(self, function: Function, words: Sequence[str], stdin: str) -> str:
        if programs.is_known(function.name):  # The definition may stand in a branch that is not taken.
            programs.run(self.fork(), words, stdin)
        if self._calling.get(function.name):
            return unknowns.OUTPUT
        self._calling[function.name] = True
        outer_arguments = {name: value for name, value in self.variables.items() if not name.isidentifier()}
        self.set_arguments(words[1:])
        output = control.run_until_left(self, ("return",), lambda: self.run_script(function.body, stdin))
        named = {name: value for name, value in self.variables.items() if name.isidentifier()}
        self.variables = named | outer_arguments
        self.budget.spend(len(self.variables))
        self._calling[function.name] = False
        return output

    def _run_uncalled_functions(self) -> None:
        """A later call to the same shell may use them."""
        self.budget.spend(len(self.functions))
        for function in list(self.functions.values()):
            if function.name not in self._calling:
                self.fork()._call(function, [function.name, *[unknowns.OUTPUT] * 3], "")


def _literal(words: list[Word]) -> list[str]:
    """The words, if none of them has anything to expand."""
    return [] if list in map(type, words) else words  # type: ignore[return-value]
