"""The CEL library's part: syntax errors, escapes, conversions and time. It shows no syntax tree."""

import re
import sys
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any


@cache
def _native() -> Any:
    """The library's native module. Its package would also import a whole CLI, for 250 ms."""
    if "cel.cel" not in sys.modules:
        package = find_spec("cel")
        spec = package and PathFinder.find_spec("cel.cel", package.submodule_search_locations)
        assert spec and spec.loader
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules["cel.cel"] = module
    return sys.modules["cel.cel"]


def check_syntax(source: str) -> None:
    try:
        _native().compile(source)
    except ValueError as error:
        found = re.search(r"<input>:\d+:(\d+): (?:Syntax error: )?(.*?)(?: expecting .*)?$", str(error), re.M)
        problem = f"{found[2]} at column {found[1]}" if found else str(error).partition("\n")[0]
        words = re.search(r"\b(and|or|not)\b", problem)
        raise ValueError(f"not valid CEL: {problem}{'; write &&, || and !' if words else ''}") from None


def literal(source: str) -> Any:
    return _native().evaluate(source)


def apply(source: str, value: Any) -> Any:
    """The result of an expression in `x`, such as `timestamp(x)`."""
    return _program(source).execute(_native().Context({"x": value}))


@cache
def _program(source: str) -> Any:
    return _native().compile(source)
