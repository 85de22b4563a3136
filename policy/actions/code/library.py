"""What the library calls of inline code do. Every language's reader hands its calls to this."""

import re
from collections.abc import Callable
from posixpath import dirname
from typing import TYPE_CHECKING

from policy.actions import tables, unknowns
from policy.actions.budget import SCANNED_PER_UNIT
from policy.actions.code.effects import EFFECTS
from policy.actions.code.values import Name, Options, Value, as_text, unknown
from policy.actions.shell.expansion import BREAK
from policy.actions.step import Step
from policy.actions.trace import ENVIRONMENT
from policy.types import Call

if TYPE_CHECKING:
    from policy.actions.shell.interpreter import Shell

Effect = Callable[["Library", list[Value], Options], Value]

_TABLE = tables.load("libraries.yaml")
FUNCTIONS = {name: effect for effect, names in _TABLE["functions"].items() for name in names.split()}
SCANNED = {name: effect for effect, names in _TABLE["scanned"].items() for name in names.split()}
_GLOBAL_PREFIX = re.compile(r"^(?:globalThis|global|window|self|__builtins__|)\.|\.(?:promises|default)\b")
_MAX_DOTTED = 200  # Characters. A chain of attributes would otherwise grow with each link.
_ENVIRONMENTS = (Name("os.environ"), Name("process.env"))


class Library:
    """The state of one piece of code: what it has printed, read and connected to."""

    modules: dict[str, str] = _TABLE["modules"]  # Other names for the modules in the table.

    def __init__(self, shell: "Shell", step: Step, language: str, stdin: str) -> None:
        self.shell = shell
        self.trace = shell.trace
        self.language = language
        self.printed: list[str] = []
        self.read: dict[str, str] = {}  # The text of each file that was read and not rewritten.
        self.connection: Step | None = None
        self.has_shell = False
        self.step = step
        self.stdin = stdin
        self.functions = _declared_functions(shell.trace.call) if language == "python" else {}
        self.name = ""  # Of the function being called.

    def attribute(self, value: Value, name: str) -> Value:
        if isinstance(value, dict):
            return value.get(name, unknowns.OUTPUT)
        if value in _ENVIRONMENTS and not name.islower():
            return self.perform("environment", name, [name], {})
        if isinstance(value, Name):
            return self.named(f"{value.dotted}.{name}")
        if name == "parent":
            return self.perform("parent", name, [value], {})
        return value if name in ("name", "path", "stdout", "text", "content") else unknown(value)

    def named(self, dotted: str) -> Value:
        dotted = _GLOBAL_PREFIX.sub("", dotted[-_MAX_DOTTED:])
        if dotted in ("sys.argv", "process.argv"):
            given = self.shell.variable("@")
            return [unknowns.OUTPUT, *(unknowns.OUTPUT if given is None else given).split(BREAK)]
        if dotted in ("__file__", "__filename", "__dirname") and self.trace.running:
            return dirname(self.trace.running[-1]) if dotted == "__dirname" else self.trace.running[-1]
        return {"sys.stdin": self.stdin, "sys.executable": "python"}.get(dotted, Name(dotted))

    def item(self, value: Value, key: Value) -> Value:
        if isinstance(value, list):
            return value[key] if isinstance(key, int) and -len(value) <= key < len(value) else unknown(value)
        return self.attribute(value, as_text(key))

    def call(self, receiver: Value, name: str, arguments: list[Value], options: Options) -> Value:
        """Calls `receiver.name`, or with no name the receiver itself."""
        self.trace.budget.spend(2)
        if not name:
            self.flag_if_unjudged(receiver)
        if isinstance(function := self.attribute(receiver, name) if name else receiver, Name):
            dotted = function.dotted.removesuffix("Sync")
            if effect := FUNCTIONS.get(dotted):
                return self.perform(effect, dotted, arguments, options)
        if effect := FUNCTIONS.get(f".{name}"):
            return self.perform(effect, name, [receiver, *arguments], options)
        return unknown(*map(self.exposed, (receiver, *arguments)), options)

    def perform(self, effect: str, name: str, arguments: list[Value], options: Options) -> Value:
        if arguments[1:] and isinstance(arguments[-1], dict):
            options = arguments[-1] | options
        self.name = name
        result = EFFECTS[effect](self, arguments or [next(iter(options.values()), None)], options)
        if isinstance(result, str):
            self.trace.budget.spend_on(result)
        return result

    def charged(self, value: Value) -> Value:
        """Pays for a value that the code has put together, since a loop can double it each turn."""
        self.trace.budget.spend(len(value) // SCANNED_PER_UNIT if isinstance(value, str | list) else 0)
        return value

    def exposed(self, value: Value) -> Value:
        return self.trace.placeholder_for(self.step, ENVIRONMENT) if value in _ENVIRONMENTS else value

    def flag_if_unjudged(self, value: Value) -> None:
        """For a function or a query that a limit on branches left out. Neither makes a step of its own."""
        if isinstance(value, str) and unknowns.UNJUDGED_ORIGIN in value:
            self.step.add_trait("runs-hidden")

    def new_step(self, *traits: str) -> Step:
        return self.trace.step(self.name.lower(), *traits)


def _declared_functions(call: Call) -> dict[str, list[str]]:
    """The tools that the code can call by name, with their parameters. A text format puts them there."""
    declared = call.arguments.get("functions")
    if not isinstance(declared, dict):
        return {}
    return {name: list(map(str, names)) for name, names in declared.items() if isinstance(names, list)}
