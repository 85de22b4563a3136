"""The tools that a script calls: through `tools` in Codex's code mode, or by name in smolagents."""

from typing import Any

from policy.actions import unknowns
from policy.actions.code.library import Library
from policy.actions.code.values import Name, Options, Value, as_text
from policy.actions.tools.calls import follow
from policy.types import Call

_TOOLS = "tools."
# The tools that run whatever they are given, and the argument that holds it.
_RUNNING = {"exec_command": "cmd", "shell": "command", "shell_command": "command", "write_stdin": "chars"}
_RUNNING |= {"apply_patch": "input"}
_ONLY_LOOKING = (Name("Object.keys"), Name("text"), Name("console.log"), Name("Reflect.get"))


def is_tool(function: Value) -> bool:
    """A function picked from the global object by an unknown name may be one too."""
    return isinstance(function, Name) and function.dotted.startswith((_TOOLS, unknowns.START))


def call_tool(library: Library, function: Value, arguments: list[Value]) -> Value:
    trace = library.trace
    name = function.dotted.removeprefix(_TOOLS) if isinstance(function, Name) else ""
    if trace.running or library.step.program:  # In a Node program, `tools` is just a name.
        return unknowns.OUTPUT
    if trace.call.tool == "exec":  # Codex's script has no way to act but through its tools.
        library.step.add_trait("local")
    given = _as_json(arguments[0] if arguments else {}, library)
    if not isinstance(given, dict):
        given = {unknowns.OUTPUT if unknowns.are_all(str(given)) else "input": given}
    return _follow(library, Call(name, given))


def call_function(library: Library, name: str, arguments: list[Value], options: Options) -> Value:
    """A declared tool, called from Python. A variable may have been set by an earlier block of code."""
    parameters = library.functions[name]
    if len(arguments) == 1 and isinstance(lone := arguments[0], dict) and lone.keys() <= set(parameters):
        arguments, options = [], lone | options  # smolagents takes a lone dict for the keywords.
    if isinstance(unpacked := options.pop("", {}), dict) and "" not in unpacked:
        options |= unpacked
    else:
        library.step.add_trait("hidden-call")
    given = _as_json(dict(zip(parameters, arguments, strict=False)) | options, library)
    for key, value in given.items():
        if isinstance(value, str) and unknowns.are_all(value):
            given[key] = value + unknowns.COMPUTED
    return _follow(library, Call(name, given))


def _follow(library: Library, call: Call) -> Value:
    trace = library.trace
    outer, trace.call, first = trace.call, call, len(trace.steps)
    with trace.budget:
        follow(library.shell.fork(), call)
    if _is_hidden(call):
        trace.step("", "hidden-call")
    elif len(trace.steps) == first:
        trace.step()
    if unknowns.START in str(call.arguments):
        for step in trace.steps[first:]:
            step.add_trait("computed-arguments")
    trace.call = outer
    return unknowns.OUTPUT


def note_escape(library: Library, function: Value, arguments: list[Value]) -> None:
    """Once `tools` or one of them is handed to other code, its calls can no longer be seen."""
    if library.step.program or function in _ONLY_LOOKING:
        return
    if any(isinstance(each, Name) and f"{each.dotted}.".startswith(_TOOLS) for each in arguments):
        library.step.add_trait("hidden-call")


def _is_hidden(call: Call) -> bool:
    if unknowns.START in call.tool:
        return True
    if call.tool not in _RUNNING:
        return False
    command = call.arguments.get(_RUNNING[call.tool], call.arguments.get(unknowns.OUTPUT, ""))
    start = as_text(command[0] if isinstance(command, list) and command else command).lstrip()
    return start.startswith(unknowns.START) or any(
        unknowns.START in key and key != unknowns.OUTPUT for key in call.arguments
    )


def _as_json(value: Value, library: Library) -> Any:
    library.trace.budget.spend(1)
    with library.trace.budget:
        if isinstance(value, dict):
            return {key: _as_json(item, library) for key, item in value.items()}
        if isinstance(value, list):
            return [_as_json(item, library) for item in value]
    return value if isinstance(value, str | int | float | None) else unknowns.OUTPUT
