"""Follows one tool call, whatever its shape."""

from collections.abc import Iterable, Iterator
from typing import Any

from policy.actions import unknowns
from policy.actions.branches import ChoiceNeeded, OneOf
from policy.actions.budget import PastLimit
from policy.actions.code import run_code
from policy.actions.hosts import file_of
from policy.actions.keystrokes import type_in
from policy.actions.patches import apply_patch
from policy.actions.paths import PathResolver
from policy.actions.programs.wrappers import guess
from policy.actions.shell.interpreter import Shell
from policy.actions.step import Step
from policy.actions.tools.arguments import Role, texts_in
from policy.actions.tools.lists import readings
from policy.actions.tools.recognition import recognise
from policy.actions.tools.shapes import Tools, ToolShape
from policy.actions.trace import Earlier, Trace
from policy.types import Call, Context, Json

_ROLE_COST = 5
_NO_TOOLS = Tools({})
_CODE_ROLES = frozenset({"powershell", "batch", "python", "javascript", "other"})
_FILE_ROLES = frozenset({"reads", "copies", "uses", "writes", "edits", "deletes"})
# The commonest calls by far, which need no recognising.
_COMMAND_ARGUMENT = {"bash": "command", "Bash": "command", "shell": "command", "exec_command": "cmd"}
_BESIDE_COMMAND = frozenset({"command", "cmd", "description", "timeout", "run_in_background"})


def analyze(
    call: Call, context: Context, tools: Tools = _NO_TOOLS, earlier: Earlier | None = None
) -> list[Step]:
    """The steps of a call, at least one. `earlier` gives the text of a file that the conversation wrote."""
    resolver = PathResolver(context.workspace, context.own_paths)
    trace = Trace(call, resolver, tools, earlier, context.deadline)
    try:
        try:
            follow(Shell(trace, resolver.workspace), call)
        except ChoiceNeeded:
            trace = Trace(call, resolver, tools, earlier, context.deadline)
            trace.choices.in_use = True
            shell = Shell(trace, resolver.workspace)
            shell.each(follow, shell, call)
    except (PastLimit, RecursionError):
        return [Step(call, resolver, traits=("unreadable",))]
    if trace.choices.in_use:
        for step in trace.steps:
            step.may_not_write = any(isinstance(trace.files.get(path), OneOf) for path in step.writes)
    return trace.steps or [Step(call, resolver)]


def follow(shell: Shell, call: Call) -> None:
    arguments = call.arguments
    if (shape := shell.trace.tools.shape_of(call.tool)) is not None:
        _Follower(shell).take(_described(shape, arguments))
        return
    line: Any = arguments.get(_COMMAND_ARGUMENT.get(call.tool, ""))
    is_line = isinstance(line, str) and not line.lstrip().startswith("[")
    if is_line and (len(arguments) == 1 or arguments.keys() <= _BESIDE_COMMAND):
        _run_command(shell, line)
    else:
        _Follower(shell).take(recognise(call.tool, arguments, shell.trace.budget))


def _described(shape: ToolShape, arguments: Json) -> Iterator[Role]:
    for role, name in sorted(shape.roles(), key=lambda pair: pair[0] not in ("workdir", "content")):
        for value in _values_at(arguments, [name] if name in arguments else name.split(".")):
            if role == "command" and isinstance(value, list):
                yield from readings(value)
            else:
                yield from ((role, text) for text in texts_in(value))
            key = "command" if role == "command" else "path"  # What an object in a list is named by.
            yield from ((role, text) for inner in _values_at(value, [key]) for text in texts_in(inner))
        if role == "deletes":
            yield "trait", "recursive"


def _values_at(value: Any, keys: list[str]) -> list[Any]:
    """`a.b` is `b` inside `a`, or inside each item of `a`."""
    values = [value]
    for key in keys:
        holders = (each for value in values for each in (value if isinstance(value, list) else [value]))
        values = [holder[key] for holder in holders if isinstance(holder, dict) and key in holder]
    return values


def _run_command(shell: Shell, command: str | list[str]) -> None:
    if isinstance(command, list):
        shell.trace.show(shell.run(command))
    elif unknowns.START in command and unknowns.are_all(command):
        run_code(shell, shell.trace.step(), "shell", command)
    else:
        shell.trace.show(shell.run_text(command))


class _Follower:
    """Commands, code and patches bring their own steps. All else that a tool does is one step."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._content = unknowns.OUTPUT
        self._own_step: Step | None = None

    @property
    def _step(self) -> Step:
        if self._own_step is None:
            self._own_step = self._shell.trace.step()
        return self._own_step

    def take(self, roles: Iterable[Role]) -> None:
        kinds = set()
        for role, value in roles:
            self._shell.trace.budget.spend(_ROLE_COST)
            kinds.add(role)
            self._take(role, value)
        if self._own_step and kinds & _FILE_ROLES and kinds <= _FILE_ROLES | {"content", "trait", "workdir"}:
            self._own_step.add_trait("local")

    def _take(self, role: str, value: Any) -> None:
        shell, trace = self._shell, self._shell.trace
        if role == "workdir":
            shell.directory = shell.path(value)
        elif role == "content":
            self._content = value
        elif role == "trait":
            self._step.add_trait(value)
        elif role == "command":
            _run_command(shell, value)
        elif role == "separate-command":
            _run_command(shell.fork(), value)
        elif role == "separately":
            _Follower(shell.fork()).take(value)
        elif role == "searches-here":
            if shell.is_at_home():
                self.take([("trait", "searches"), ("reads", value)])
        elif role == "typed":
            trace.show(type_in(shell, value))
        elif role == "maybe":
            self._guess(value)
        elif role == "maybe-line":
            guess(shell, value.split(), "")
        elif role == "maybe-command":
            trace.step()  # The guess is passed over by allow-lists, so the tool itself needs a step.
            guess(shell, value, "")
        elif role in _CODE_ROLES:
            code = value if isinstance(value, str) else " ".join(value)
            trace.show(run_code(shell, self._step, role, code))
        elif role == "patch":
            apply_patch(shell, value)
        elif role == "sql":
            self._step.add_sql(value, trace.budget)
        elif role == "url" and file_of(value):
            self._take_file("reads", value)
        elif role == "url":
            trace.connect(self._step, value)
        else:
            self._take_file(role, value)

    def _guess(self, roles: Iterable[Role]) -> None:
        """Allow-lists pass over what is guessed, so the tool itself needs a step."""
        steps = self._shell.trace.steps
        self._own_step, first = self._step, len(steps)
        _Follower(self._shell.fork()).take(roles)
        for step in steps[first:]:
            step.add_trait("guessed")

    def _take_file(self, role: str, word: str) -> None:
        shell, trace, step = self._shell, self._shell.trace, self._step
        word = file_of(word) or word
        if role in ("writes", "edits"):
            shell.write(step, word, self._content, partly=role == "edits")
        elif role == "deletes":
            trace.delete(step, shell.path(word))
        elif role == "uses":
            trace.use(step, shell.path(word))
        elif role == "sends":
            step.add_trait("network")
            trace.send(step, shell.read(step, word))
        elif role == "copies":
            shell.read(step, word)
        else:
            trace.show(shell.read(step, word))
