"""CEL expressions: checked when a policy loads, evaluated on a step."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from operator import attrgetter
from typing import Any

from policy.actions import Step
from policy.arguments import Unjudgeable, number, plain
from policy.steps import bare_step
from policy.types import Call, Context, Json
from policy.yamlfile import closest

MAX_LENGTH = 20_000
MAX_OPERATORS = 500  # The library recurses natively, once for each operator in a chain.

_STEP_LISTS = (
    "operands",
    "options",
    "reads",
    "writes",
    "deletes",
    "shows",
    "sends",
    "hosts",
    "sql",
    "traits",
)
_FIELDS: dict[str, tuple[str, ...]] = {
    "tool": (),
    "agent": (),
    "team": (),
    "workspace": (),
    "subject": ("id", "groups", "verified"),
    "step": ("program", *_STEP_LISTS),
}
_TYPES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
_BUILT_IN = _TYPES | {"contains", "startsWith", "endsWith", "matches", "size", "dyn", "duration", "timestamp"}
_BUILT_IN |= {
    f"get{part}" for part in ("FullYear", "Month", "Date", "DayOfWeek", "Hours", "Minutes", "Seconds")
}

# The library shows no syntax tree, so these read an outline of the source in which each string is "N".
_STRING_OR_COMMENT = re.compile(
    r"""//[^\n]*|\b[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")"""
    r"""|(?P<quote>'''|\"\"\"|'|")(?:\\.|[^\\])*?(?P=quote)""",
    re.DOTALL,
)
_START = r"(?<![\w.])"
_SELECTION = re.compile(_START + r"([A-Za-z_]\w*)((?:\.\w+\b(?!\s*\())*)")
_BOUND = re.compile(r"\.(?:all|exists|exists_one|map|filter)\(\s*(\w+)\s*,")
_ARGUMENT = _START + r"args((?:\.\w+\b)+)(?!\s*[.(\[])"
_LITERAL = r'(-?\d[\d.]*|true\b|false\b|null\b|"\d+")'
_COMPARED = re.compile(_ARGUMENT + r"\s*(?:[=!<>]=|[<>]|in\s*\[)\s*" + _LITERAL)
_COMPARED_BACKWARDS = re.compile(_START + _LITERAL + r"\s*(?:[=!<>]=|[<>])\s*" + _ARGUMENT)
_PATTERN = re.compile(r'(?:\.matches\(|\bmatches\([^(),]*,)\s*"(\d+)"\s*\)')
_KINDS = {"t": "true or false", "f": "true or false", "n": "null", '"': "text"}


@cache
def _cel() -> Any:
    """The library's native module. Its package would also import a whole CLI, for 250 ms."""
    if "cel.cel" not in sys.modules:
        package = find_spec("cel")
        spec = package and PathFinder.find_spec("cel.cel", package.submodule_search_locations)
        assert spec and spec.loader
        sys.modules["cel.cel"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["cel.cel"])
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
}


class Expression:
    """A compiled CEL expression. Raises ValueError for one that could never work."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
        outline, strings = _outline(source)
        if len(re.findall(r"&&|\|\||[-+*/%?.(\[{<>=!]=?", outline)) > MAX_OPERATORS:
            raise ValueError(f"it has more than {MAX_OPERATORS} operators; use a list, or several rules")
        _check_functions(_compile(source).functions())
        for position in _PATTERN.findall(outline):
            _pattern(_cel().evaluate(strings[int(position)]))
        renamed = re.sub(r"\b(matches|size)\s*\(", r"\1_(", outline)
        self._program = _compile(re.sub(r'"(\d+)"', lambda found: strings[int(found[1])], renamed))
        self._functions = {name: _FUNCTIONS[name] for name in self._program.functions() if name in _FUNCTIONS}

        variables = set(self._program.variables()) - set(_BOUND.findall(outline)) - _TYPES
        selections = [(name, path.split(".")[1:]) for name, path in _SELECTION.findall(outline)]
        _check_names(variables, selections)
        self.variables = frozenset(variables)
        paths = [path for name, path in selections if name == "args"]
        # Only the arguments that it names are handed over: a whole file may stand beside them.
        self._arguments = {path[0] for path in paths} if all(paths) else None
        self._optional = set(re.findall(r"\bhas\(\s*args\.(\w+)\s*\)", outline))
        self._kinds = _expected_kinds(outline)

    def evaluate(self, step: Step, context: Context) -> Any:
        values = {name: self._value(name, step, context) for name in self.variables}
        try:
            return self._program.execute(_cel().Context(values, self._functions))
        except KeyError as error:
            name = str(error.args[0])
            known = re.search(rf"\b{re.escape(name)}\b", self._program.source)
            raise Unjudgeable(f'the argument "{name}" is missing' if known else "a key is missing") from None
        except (TypeError, ValueError, RuntimeError, ArithmeticError, IndexError):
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
        read: Json = plain({name: arguments[name] for name in names})
        for name in self._optional:  # Strict schemas send null for an argument that was left out.
            if name in read and read[name] is None and self._kinds.get((name,)) != "null":
                del read[name]
        for path, kind in self._kinds.items():
            parent: Any = read
            for name in path[:-1]:
                parent = parent.get(name) if isinstance(parent, dict) else None
            if isinstance(parent, dict) and parent.get(path[-1]) is not None:
                parent[path[-1]] = _as_kind(parent[path[-1]], kind, ".".join(path))
        return read


class Condition(Expression):
    """An expression that gives true or false."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        with suppress(Unjudgeable):
            if not isinstance(self.evaluate(bare_step(Call("", {})), Context()), bool):
                raise ValueError("it must give true or false")

    def holds(self, step: Step, context: Context) -> bool:
        result = self.evaluate(step, context)
        if not isinstance(result, bool):
            raise Unjudgeable("its condition gave neither true nor false")
        return result


def _outline(source: str) -> tuple[str, list[str]]:
    """The source without comments and with a number in place of each string, and those strings."""
    strings: list[str] = []

    def replace(found: re.Match[str]) -> str:
        if found[0].startswith("//"):
            return ""
        strings.append(found[0])
        return f'"{len(strings) - 1}"'

    def dotted(found: re.Match[str]) -> str:
        name = strings[int(found[2])][1:-1]
        return (
            f"{found[1]}.{name}"
            if re.fullmatch(r"(?!(in|true|false|null)$)[A-Za-z_]\w*", name, re.A)
            else found[0]
        )

    outline = re.sub(r"\s*\.\s*(?=[A-Za-z_])", ".", _STRING_OR_COMMENT.sub(replace, source))
    return re.sub(_START + r'(args|subject|step)\["(\d+)"\]', dotted, outline), strings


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
            raise ValueError(f'unknown function "{name}"{closest(name, known | {"has", "exists", "all"})}')


def _check_names(variables: set[str], selections: list[tuple[str, list[str]]]) -> None:
    for name in sorted(variables - {"args", *_FIELDS}):
        hint = closest(name, ["args", "true", "false", *_FIELDS])
        raise ValueError(f'unknown name "{name}"{hint} (an argument is args.{name}, and text needs quotes)')
    for name, path in selections:
        if name in variables and name != "args" and path:
            if path[0] not in _FIELDS[name]:
                raise ValueError(f'"{name}" has no field "{path[0]}"{closest(path[0], _FIELDS[name])}')
            if path[1:]:
                raise ValueError(f'"{name}.{path[0]}" has no field "{path[1]}"')


def _expected_kinds(outline: str) -> Mapping[tuple[str, ...], str]:
    """The kind of literal that each argument is compared with. CEL itself finds `"42" == 42` plainly false."""
    pairs = _COMPARED.findall(outline) + [pair[::-1] for pair in _COMPARED_BACKWARDS.findall(outline)]
    seen: dict[str, set[str]] = {}
    for path, literal in pairs:
        if f"type(args{path})" not in outline:
            seen.setdefault(path, set()).add(_KINDS.get(literal[0], "a number"))
    kinds = {path: found - {"null"} or found for path, found in seen.items()}
    return {tuple(path.split(".")[1:]): min(found) for path, found in kinds.items() if len(found) == 1}


def _as_kind(value: Any, kind: str, name: str) -> Any:
    """The value as a tool would most likely read it. Raises where that would be a guess."""
    if kind == "a number":
        value = number(value)
    elif kind == "text":
        value = str(value) if type(value) in (str, int) else None
    elif kind == "true or false":
        value = {"true": True, "false": False}.get(str(value).lower())
    if value is None:
        raise Unjudgeable(f'the argument "{name}" must be {kind}')
    return value
