"""CEL expressions: checked when a policy loads, evaluated on a step."""

import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from operator import attrgetter
from typing import Any

from policy.actions import Step
from policy.arguments import Unjudgeable, number, plain
from policy.outline import Outline
from policy.screen import Guard
from policy.steps import bare_step, hides_arguments, is_computed
from policy.types import Call, Context, Json
from policy.yamlfile import closest

MAX_LENGTH = 200_000
MAX_OPERATORS = 500  # The library recurses natively, once for each operator in a chain.

_FIELDS: dict[str, list[str]] = {
    "tool": [],
    "agent": [],
    "team": [],
    "workspace": [],
    "subject": ["id", "groups", "verified"],
    "step": [
        *("program", "operands", "options", "reads", "writes", "deletes", "changes", "paths"),
        *("shows", "sends", "hosts", "sql", "traits"),
    ],
}
_TYPES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
_BUILT_IN = {
    *("contains", "startsWith", "endsWith", "matches", "size", "dyn", "duration", "timestamp"),
    *("getFullYear", "getMonth", "getDate", "getDayOfWeek", "getHours", "getMinutes", "getSeconds"),
    *("has", "all", "exists", "exists_one", "filter", *_TYPES - {"bool", "list", "null_type"}),
}
_TEXT = r"(?P<name>agent|team|tool|workspace|subject\.id|args\.\w+)"
_GUARDS = [
    re.compile(shape)
    for shape in (
        _TEXT + r'\s*(?:==\s*"\d+"|\sin\s*\[(?:\s*"\d+"\s*,?)+\s*\])',
        _TEXT + r'\.(?P<test>contains|startsWith|endsWith|matches)\(\s*"\d+"\s*\)',
        r'"\d+"\s*in\s+(?P<name>subject\.groups)',
    )
]
_WRONG_TYPE = re.compile(r'the argument "[\w.]+" must be (a number|text|true or false)')


@cache
def _cel() -> Any:
    """The library's native module. Its package would also import a whole CLI, for 250 ms."""
    if "cel.cel" not in sys.modules:
        package = find_spec("cel")
        spec = package and PathFinder.find_spec("cel.cel", package.submodule_search_locations)
        assert spec and spec.loader
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules["cel.cel"] = module
    return sys.modules["cel.cel"]


@lru_cache(maxsize=4096)
def _pattern(source: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(source.encode(), options)
    except re2.error as error:
        problem = error.args[0].decode(errors="replace")
        raise ValueError(f"the pattern is not valid RE2, which has no look-around: {problem}") from None


def _reader(kind: str, read: Callable[[Any], Any]) -> Callable[[Any, str], Any]:
    """Reads an argument as a tool most likely would, and raises rather than guess."""

    def convert(value: Any, name: str) -> Any:
        if value is not None and (value := read(value)) is None:
            raise Unjudgeable(f'the argument "{name}" must be {kind}')
        return value

    return convert


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "lowerAscii": str.lower,
    "upperAscii": str.upper,
    "trim": str.strip,
    "split": str.split,
    "replace": str.replace,
    "join": lambda items, separator="": separator.join(items),
    "sum": sum,
    "min": min,
    "max": max,
    # The library's `matches` compiles its pattern on every call, and its `size` counts bytes.
    "matches_": lambda text, source: _pattern(source).search(text.encode()) is not None,
    "size_": len,
    "as_number_": _reader("a number", number),
    "as_text_": _reader("text", lambda value: str(value) if type(value) in (str, int) else None),
    "as_bool_": _reader(
        "true or false", lambda value: {"true": True, "false": False}.get(str(value).lower())
    ),
}


class Expression:
    """A compiled CEL expression. Raises ValueError for one that could never work."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
        self._outline = outline = Outline(source)
        if outline.operators() > MAX_OPERATORS:
            raise ValueError(f"it has more than {MAX_OPERATORS} operators; use a list, or several rules")
        _check_functions(_compile(source).functions())
        for literal in outline.patterns():
            _pattern(_cel().evaluate(literal))
        self._program = _compile(outline.executable())
        self._functions = {name: _FUNCTIONS[name] for name in self._program.functions() if name in _FUNCTIONS}

        selections = outline.selections()
        # A name that a macro binds may also be one of ours, which the rest of the expression then needs.
        self.variables = set(self._program.variables()) - (outline.bound - {"args", *_FIELDS}) - _TYPES
        _check_names(self.variables, [each for each in selections if each[0] not in outline.bound])
        paths = [path for name, path in selections if name == "args"]
        # Only the arguments that it names are handed over: a whole file may stand beside them.
        self._arguments = {path[0] for path in paths} if all(paths) else None
        self._optional = outline.optional_arguments()

    def evaluate(self, step: Step, context: Context) -> Any:
        values = {name: self._value(name, step, context) for name in self.variables}
        try:
            return self._program.execute(_cel().Context(values, self._functions))
        except KeyError as error:
            name = str(error.args[0])
            written = name in self._program.source  # Otherwise it comes from the arguments.
            raise Unjudgeable(
                f'the argument "{name}" is missing' if written else "a key is missing"
            ) from None
        except (TypeError, ValueError, RuntimeError, ArithmeticError, IndexError) as error:
            if wrong := _WRONG_TYPE.search(str(error)):
                raise Unjudgeable(wrong[0]) from None
            names = " or ".join(f'"{name}"' for name in sorted(self._arguments or ())) or "a value"
            raise Unjudgeable(f"{names} is not of the type that the rule expects") from None

    def _value(self, name: str, step: Step, context: Context) -> Any:
        if name == "args":
            return self._read_arguments(step.call.arguments)
        if name == "tool":
            return plain(step.call.tool)
        if name in ("step", "subject"):
            values = attrgetter(*_FIELDS[name])(step if name == "step" else context.subject)
            return plain(dict(zip(_FIELDS[name], values, strict=True)))
        return plain(getattr(context, name) or "")

    def _read_arguments(self, arguments: Json) -> Json:
        names = arguments if self._arguments is None else self._arguments & arguments.keys()
        # Strict schemas send null for an argument that was left out.
        given = {
            name: arguments[name]
            for name in names
            if arguments[name] is not None or name not in self._optional
        }
        read: Json = plain(given)
        if is_computed(read) or hides_arguments(arguments):
            raise Unjudgeable("the script computes the tool's arguments; write them as literals")
        return read


class Condition(Expression):
    """An expression that gives true or false."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        with suppress(Unjudgeable):
            if not isinstance(self.evaluate(bare_step(Call("", {})), Context()), bool):
                raise ValueError("it must give true or false")
        self.guard = next(filter(None, map(self._as_guard, self._outline.conjuncts())), None)

    def holds(self, step: Step, context: Context) -> bool:
        result = self.evaluate(step, context)
        if not isinstance(result, bool):
            raise Unjudgeable("its condition gave neither true nor false")
        return result

    def _as_guard(self, part: str) -> Guard | None:
        if not (found := next(filter(None, (shape.fullmatch(part) for shape in _GUARDS)), None)):
            return None
        literals = (self._outline.strings[int(position)] for position in re.findall(r'"(\d+)"', part))
        texts = tuple(_cel().evaluate(f"[{','.join(literals)}]"))
        if not (test := found.groupdict().get("test")):
            return Guard(found["name"], texts)
        exact = "".join(f"\\x{{{ord(character):x}}}" for character in texts[0])
        patterns = {
            "contains": exact,
            "startsWith": f"^{exact}",
            "endsWith": f"{exact}$",
            "matches": texts[0],
        }
        return Guard(found["name"], pattern=patterns[test])


def _compile(source: str) -> Any:
    try:
        return _cel().compile(source)
    except ValueError as error:
        found = re.search(r"<input>:\d+:(\d+): (?:Syntax error: )?(.*?)(?: expecting .*)?$", str(error), re.M)
        problem = f"{found[2]} at column {found[1]}" if found else str(error).partition("\n")[0]
        words = re.search(r"\b(and|or|not)\b", problem)
        raise ValueError(f"not valid CEL: {problem}{'; write &&, || and !' if words else ''}") from None


def _check_functions(names: Iterable[str]) -> None:
    known = _BUILT_IN | {name for name in _FUNCTIONS if not name.endswith("_")}
    for name in names:
        if name.isidentifier() and name not in known:
            raise ValueError(f'unknown function "{name}"{closest(name, known)}')


def _check_names(variables: set[str], selections: list[tuple[str, list[str]]]) -> None:
    if unknown := min(variables - {"args", *_FIELDS}, default=None):
        hint = closest(unknown, ["args", "true", "false", *_FIELDS])
        raise ValueError(f'unknown name "{unknown}"{hint} (an argument is args.{unknown}; text needs quotes)')
    for name, path in selections:
        if name in _FIELDS and path:
            if path[0] not in _FIELDS[name]:
                raise ValueError(f'"{name}" has no field "{path[0]}"{closest(path[0], _FIELDS[name])}')
            if path[1:]:
                raise ValueError(f'"{name}.{path[0]}" has no field "{path[1]}"')
