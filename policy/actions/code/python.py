"""Follows Python code: every branch, with what is known of each value carried along."""

import ast
import re
import warnings
from collections.abc import Iterator

from policy.actions import unknowns
from policy.actions.branches import distinct
from policy.actions.budget import ITEMS_PER_UNIT
from policy.actions.code import inner_calls
from policy.actions.code.library import FUNCTIONS, Library
from policy.actions.code.python_parsing import parse
from policy.actions.code.scope import Scope, State
from policy.actions.code.values import Closure, Name, Value, added, as_text, items_of, unknown

_HARMLESS_EFFECTS = {"same", "print", "join", "split", "join-text", "format", "replace", "extend", "put"}
_HARMLESS_EFFECTS |= {"absolute", "parent", "character", "temp", "working-directory"}
_HARMLESS_EFFECTS |= {"environment", "maybe-request"}
# Code without one of these words calls nothing with an effect, and need not be parsed.
_TELLING_WORDS = frozenset(
    {name.rpartition(".")[2] for name, effect in FUNCTIONS.items() if effect not in _HARMLESS_EFFECTS}
    - {"get", "copy", "replace", "run", "query", "delete", "import", "del"}
    | {"subprocess", "shutil", "requests", "httpx", "aiohttp", "pexpect", "environ", "__dict__", "vars"}
)
_TO_SPACES = {code: " " for code in range(128) if not (chr(code).isalnum() or chr(code) == "_")}
_NOTEBOOK_LINE = re.compile(
    r"^([ \t]*+)(?:\w++ ?= ?)?(?:!|%(?:system|sx) |%(?=rm |cd |mv |cp |cat ))(.*)$", re.M
)
_notebook_cell = re.compile(r"\s*+%%(?:bash|sh|script \w*sh)\b[^\n]*+").match
_NOTEBOOK_LINE_COST = 50
_MAX_STARRED = 8  # The latest `import *` modules, in which an unknown name is looked for.
_MAX_CALL_DEPTH = 16

# Old code is full of escapes such as "\d", and the parser would warn of each on our standard error.
warnings.filterwarnings("ignore", module="<inline>")


def follow(library: Library, code: str) -> bool:
    """False if the code does not parse."""
    if "!" in code or "%" in code:
        if cell := _notebook_cell(code):
            library.printed.append(library.shell.run_text(code[cell.end() :]))
            return True
        code, count = _NOTEBOOK_LINE.subn(_as_call, code)
        library.trace.budget.spend(count * _NOTEBOOK_LINE_COST)
    if (
        not library.functions
        and code.isascii()
        and _TELLING_WORDS.isdisjoint(code.translate(_TO_SPACES).split())
    ):
        return True
    try:
        tree = parse(code.strip())
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return False
    _Reader(library).module(tree)
    return True


def _as_call(line: re.Match[str]) -> str:
    return line[0] if line[2].startswith("=") else f"{line[1]}os.system({line[2]!r})"


def _returns(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Return)


class _Reader(Scope):
    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self._starred: list[str] = []  # Modules imported with `*`.
        self._uncalled: dict[ast.AST, Closure] = {}
        self._mentioned: set[str] = set()
        self._seen: set[ast.AST] = set()  # The names that were read, called or bound.
        self._calling: set[ast.AST] = set()
        self._returned: list[Value] = []

    def module(self, tree: ast.Module) -> None:
        self._block(tree.body)
        while due := [closure for closure in self._uncalled.values() if self._may_run(closure)]:
            self.budget.spend(len(self._uncalled))
            for closure in due:
                self.each(self._enter, closure, [], {})
        if self._library.functions:
            self._follow_missed_tools(tree)

    def _follow_missed_tools(self, tree: ast.Module) -> None:
        """A tool may stand where no other effect is looked for, such as a decorator or a subscript's key."""
        for node in ast.walk(tree):  # A call comes before its function's name.
            name = node.func if isinstance(node, ast.Call) else node
            is_tool = isinstance(name, ast.Name) and name.id in self._library.functions
            if is_tool and isinstance(node, ast.expr) and name not in self._seen:
                self.each(self._value, node)

    def _may_run(self, closure: Closure) -> bool:
        """A program's file has handlers for things that running it does not do. A one-off script has not."""
        name = getattr(closure.node, "name", "__lambda")
        return not self._library.trace.running or name in self._mentioned or name.startswith("__")

    def _block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.AST) -> None:
        self.budget.spend(1)
        match node:
            case ast.If():
                self.each(self._value, node.test)
                self._branches([node.body, node.orelse])
            case ast.Match():
                self.each(self._value, node.subject)
                self.any_of(self._children, [ast.Pass(), *node.cases])
            case ast.Try() | ast.TryStar():
                self._try(node)
            case ast.While():
                self.repeat(lambda: self._until_left(self._block, [ast.Expr(node.test), *node.body]))
                self.any_of(self._block, [[], node.orelse])
            case ast.For() | ast.AsyncFor():
                self._for(node)
            case ast.Break() | ast.Continue():
                self._left.append(self.save())
            case _:
                self.each(self._simple_statement, node)

    def _branches(self, blocks: list[list[ast.stmt]]) -> None:
        start, ends = self.save(), []
        for block in blocks:
            self.restore(start)
            self._block(block)
            ends.append(self.save())
        reaching = [end for end, block in zip(ends, blocks, strict=True) if not _returns(block)] or ends
        self.restore(*(State(end.names if end in reaching else reaching[0].names, end.shell) for end in ends))

    def _try(self, node: ast.Try | ast.TryStar) -> None:
        raising = self._attempt(self._statement, node.body)
        self._block(node.orelse)
        finished = self.save()
        self.restore(*raising)
        self.any_of(self._children, node.handlers)
        self.also(finished)
        self._block(node.finalbody)

    def _for(self, node: ast.For | ast.AsyncFor) -> None:
        picks = any(isinstance(statement, ast.If) for statement in node.body)
        for items in distinct(self.each(self._value, node.iter)):
            for item in self._turns(items, are_picked=picks):
                self._bind(node.target, item)
                if isinstance(items, list) and items:
                    self._until_left(self._block, node.body)
                else:
                    self.repeat(lambda: self._until_left(self._block, node.body))
        self.any_of(self._block, [[], node.orelse])

    def _simple_statement(self, node: ast.AST) -> None:
        match node:
            case ast.Expr():
                self._value(node.value)
            case ast.Assign():
                value = self._value(node.value)
                for target in node.targets:
                    self._bind(target, value)
            case ast.AnnAssign(value=ast.expr() as given):
                self._bind(node.target, self._value(given))
            case ast.AugAssign():
                self._bind(
                    node.target, self._binary(node.op, self._value(node.target), self._value(node.value))
                )
            case ast.Import():
                self._names |= {alias.asname: Name(alias.name) for alias in node.names if alias.asname}
            case ast.ImportFrom():
                self._starred += [f"{node.module}" for alias in node.names if alias.name == "*"]
                for alias in node.names:
                    self._names[alias.asname or alias.name] = self._library.named(
                        f"{node.module}.{alias.name}"
                    )
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._names[node.name] = self._uncalled[node] = Closure(node)
            case ast.Return(value=ast.expr() as given):
                self._returned.append(self._value(given))
            case ast.withitem(optional_vars=ast.expr() as target):
                self._bind(target, self._value(node.context_expr))
            case _:
                self._children(node)

    def _turns(self, items: Value, *, are_picked: bool) -> Iterator[Value]:
        for item in items_of(items, are_picked=are_picked) or [unknowns.OUTPUT]:
            yield item
            if self.budget.is_tight:
                return

    def _children(self, node: ast.AST) -> list[Value]:
        values = []
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                values.append(self._value(child))
            else:
                self._statement(child)
        return values

    def _bind(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self._seen.add(target)
            self._names[target.id] = value
        elif isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
            self._names[f"{target.value.id}.{target.attr}"] = value
        elif isinstance(target, ast.Tuple | ast.List):
            for position, each in enumerate(target.elts):
                self._bind(each, self._library.item(value, position))

    def _value(self, node: ast.expr) -> Value:
        self.budget.spend(1)
        match node:
            case ast.Constant(value=str() | int() | float() | None as constant):
                return constant
            case ast.Constant(value=bytes() as data):
                return data.decode("latin-1")
            case ast.Name():
                self._mentioned.add(node.id)
                self._seen.add(node)
                is_own = node.id in self._names
                return self.choices.read(self._names[node.id]) if is_own else self._global(node.id)
            case ast.Attribute(value=ast.Name(id=owner)) if f"{owner}.{node.attr}" in self._names:
                return self.choices.read(self._names[f"{owner}.{node.attr}"])
            case ast.Attribute():
                self._mentioned.add(node.attr)
                return self._library.attribute(self._value(node.value), node.attr)
            case ast.Call():
                return self._call(node)
            case ast.Subscript(slice=ast.Slice(lower=None, upper=None, step=ast.UnaryOp())):
                return unknowns.DECODED + as_text(self._value(node.value))[::-1]
            case ast.Subscript():
                return self._library.item(self._value(node.value), self._value(node.slice))
            case ast.JoinedStr():
                return self._library.charged("".join(as_text(self._value(part)) for part in node.values))
            case ast.FormattedValue() | ast.Await():
                return self._value(node.value)
            case ast.BinOp():
                return self._binary(node.op, self._value(node.left), self._value(node.right))
            case ast.List() | ast.Tuple() | ast.Set():
                return self._values(node.elts)
            case ast.Dict():
                keys = [as_text(self._value(key)) if key else "" for key in node.keys]
                return dict(zip(keys, map(self._value, node.values), strict=True))
            case ast.NamedExpr():
                self._bind(node.target, value := self._value(node.value))
                return value
            case ast.IfExp():
                return self._either(self._children(node)[1:])
            case ast.BoolOp(op=ast.Or()):
                return self._first_true(self._children(node))
            case ast.BoolOp():
                return self._children(node)[-1]
            case ast.Lambda():
                return self._uncalled.setdefault(node, Closure(node))
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return self._comprehension(node.elt, node.generators)
        return unknown(*self._children(node))

    def _global(self, name: str) -> Value:
        if name in self._library.functions:  # Once a tool is stored or handed on, its calls cannot be seen.
            self._library.step.add_trait("hidden-call")
        starred = (f"{module}.{name}" for module in self._starred[-_MAX_STARRED:])
        return self._library.named(next((dotted for dotted in starred if dotted in FUNCTIONS), name))

    def _values(self, nodes: list[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            values += (
                items_of(self._value(node.value)) if isinstance(node, ast.Starred) else [self._value(node)]
            )
        self.budget.spend(len(values) // ITEMS_PER_UNIT)
        return values

    def _binary(self, operator: ast.operator, left: Value, right: Value) -> Value:
        if isinstance(operator, ast.Add):
            return self._library.charged(added(left, right))
        if isinstance(operator, ast.Div) and isinstance(right, str):
            return self._library.perform("join", "/", [left, right], {})
        if isinstance(operator, ast.Mod) and isinstance(left, str):
            return self._library.perform(
                "format", "%", [left, *(right if isinstance(right, list) else [right])], {}
            )
        return unknown(left, right)

    def _comprehension(self, element: ast.expr, generators: list[ast.comprehension]) -> list[Value]:
        if not generators:
            return [self._value(element)]
        loop, results = generators[0], []
        for item in self._turns(self._value(loop.iter), are_picked=bool(loop.ifs)):
            self._bind(loop.target, item)
            self._values(loop.ifs)
            results += self._comprehension(element, generators[1:])
        return results

    def _call(self, node: ast.Call) -> Value:
        tool = (
            node.func.id
            if isinstance(node.func, ast.Name) and node.func.id in self._library.functions
            else ""
        )
        if tool:
            self._seen.add(node.func)
            receiver, name = self.choices.read(self._names.get(tool, Name(tool))), ""
        elif isinstance(node.func, ast.Attribute):
            receiver, name = self._value(node.func.value), node.func.attr
        else:
            receiver, name = self._value(node.func), ""
        arguments = self._values(node.args)
        options = {keyword.arg or "": self._value(keyword.value) for keyword in node.keywords}
        if tool:
            if any(isinstance(each, ast.Starred) for each in node.args) and unknowns.START in str(arguments):
                self._library.step.add_trait("hidden-call")
            inner_calls.call_function(self._library, tool, arguments, dict(options))
        if isinstance(receiver, Closure) and not name:
            return self._enter(receiver, arguments, options)
        self._mentioned.add(name)
        return self._library.call(receiver, name, arguments, options)

    def _enter(self, closure: Closure, arguments: list[Value], options: dict[str, Value]) -> Value:
        node: ast.FunctionDef | ast.Lambda = closure.node
        is_repeat = self._uncalled.pop(node, None) is None
        if (
            node in self._calling
            or len(self._calling) > _MAX_CALL_DEPTH
            or (is_repeat and self.budget.is_tight)
        ):
            return unknown(*arguments)
        self._calling.add(node)
        self.budget.spend(len(self._names) // ITEMS_PER_UNIT)
        outer, parameters = self._names, [parameter.arg for parameter in node.args.args]
        defaults = dict(zip(reversed(parameters), reversed(self._values(node.args.defaults)), strict=False))
        given = dict(zip(parameters, arguments, strict=False))
        self._names = outer | dict.fromkeys(parameters, unknowns.OUTPUT) | defaults | options | given
        returned, self._returned = self._returned, []
        self._block([ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body)
        returned, self._returned = self._returned, returned
        self._names = outer
        self._calling.remove(node)
        return self._either(returned or [unknowns.OUTPUT])
