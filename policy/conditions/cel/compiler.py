"""Types a syntax tree and turns it into a function. What could never work raises ValueError."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter, neg
from typing import Any

from policy.actions.json_values import Unjudgeable, plain
from policy.actions.match.names import VALUES
from policy.actions.unknowns import UNTOLD
from policy.conditions.cel import functions, operators, times
from policy.conditions.cel.syntax import Node
from policy.conditions.cel.terms import TEXTS, TRUTH, Scope, Term, Type, either, expect, holding, of_kind
from policy.conditions.cel.values import (
    BOOL,
    JSON_KINDS,
    KINDS,
    LIST,
    MAP,
    NUMBER,
    TEXT,
    TIME,
    TYPE,
    Argument,
    describe,
    finds,
    has_field,
)
from policy.schema.yamlfile import closest

_TEXTS = {"tool": "step.call.tool", **{name: f"context.{name}" for name in ("agent", "team", "workspace")}}
_STEP_LISTS = (
    *("operands", "options", "reads", "writes", "deletes", "changes", "paths"),
    *("shows", "sends", "hosts", "sql", "traits"),
)
_RECORDS = {
    "subject": ("context.subject", {"id": of_kind(TEXT), "groups": TEXTS, "verified": TRUTH}),
    "step": ("step", {"program": of_kind(TEXT), **dict.fromkeys(_STEP_LISTS, TEXTS)}),
}
_TYPES: dict[str, type] = {
    "bool": bool,
    "bytes": bytes,
    "double": float,
    "int": int,
    "uint": int,
    "string": str,
    "list": list,
    "map": dict,
    "null_type": type(None),
    "type": type,
}


class Compiler:
    """Compiles one expression."""

    def __init__(self, given: Iterable[str] = ()) -> None:
        """`given` names variables of any JSON type, whose values `Scope.given` will hold."""
        self._given = {name: Type(JSON_KINDS, (Argument("", name),)) for name in given}
        self._claims = Type(frozenset({MAP}), (Argument("", "token's claim"),))
        self.variables: set[str] = set()  # The policy variables, such as `args`, that are read.
        self._arguments = Type(frozenset({MAP}), (Argument(""),))
        self._bound: dict[str, Term] = {}  # Names bound by the enclosing macros.
        self._depth = 0

    def compile(self, node: Node) -> Term:
        match node:
            case Node("literal", _, value):
                return Term(of_kind(KINDS[type(value)]), lambda _: value)
            case Node("name", _, name):
                return self._name(name)
            case Node("select", (holder,), field):
                return self._select(holder, field)
            case Node("call", (Node("select", (holder,), field),), "has"):
                return self._has(holder, field)
            case Node("call", (items, Node("name", _, name), *body), macro) if (
                macro in functions.MACROS and body
            ):
                return self._loop(macro, items, name, body)
            case Node("call", (_, source), "matches") if source.text is not None:
                functions.pattern(source.text)
            case Node("call", (_, zone), name) if name in times.PARTS and zone.text is not None:
                times.check_zone(zone.text)
            case Node("in", (left, right)):
                return self._in(left, right)
        terms = [self.compile(each) for each in node.operands]
        return functions.call(node.value, terms) if node.kind == "call" else _operation(node.kind, terms)

    def _ours(self, node: Node) -> str:
        """The variable that the node names, unless a macro has bound that name."""
        if node.kind != "name" or node.value in self._bound:
            return ""
        self.variables.add(node.value)
        return str(node.value)

    def _name(self, name: str) -> Term:
        if name in self._bound:
            return self._bound[name]
        if name in _TYPES:
            return Term(of_kind(TYPE), lambda _: _TYPES[name])
        self.variables.add(name)
        if name == "args":
            return Term(self._arguments, Scope.arguments)
        if name == "now":
            return Term(of_kind(TIME), Scope.now)
        if name == "claims":
            return Term(self._claims, lambda scope: plain(scope.context.claims))
        if name in self._given:
            return Term(self._given[name], lambda scope: plain(scope.given[name]))
        if name in _TEXTS:
            get = attrgetter(_TEXTS[name])
            return Term(of_kind(TEXT), lambda scope: plain(get(scope) or ""))
        if name in _RECORDS:
            fields = {field: _field(name, field).run for field in _RECORDS[name][1]}
            return Term(of_kind(MAP), lambda scope: {field: run(scope) for field, run in fields.items()})
        hint = closest(name, ["args", "true", "false", "now", "claims", *self._given, *_TEXTS, *_RECORDS])
        raise ValueError(f'unknown name "{name}"{hint} (an argument is args.{name}; text needs quotes)')

    def _holder(self, node: Node, field: str) -> Term:
        """The map to take a field from."""
        if self._ours(node) == "args":
            return Term(self._arguments, lambda scope: scope.arguments(field))
        holder = self.compile(node)
        if holder.type.kinds and MAP not in holder.type.kinds:
            raise ValueError(f'"{dotted(node) or holder.type.name}" has no field "{field}"')
        return expect(holder, MAP, "a field")

    def _select(self, node: Node, field: str) -> Term:
        if (name := self._ours(node)) in _RECORDS:
            return _field(name, field)
        holder = self._holder(node, field)
        result, get = holder.type.inner(field), holder.run

        def run(scope: Scope) -> Any:
            try:
                return get(scope)[field]
            except KeyError:
                raise Unjudgeable(f"{describe(result.origin)} is missing") from None

        return Term(result, run)

    def _has(self, node: Node, field: str) -> Term:
        if (name := self._ours(node)) in _RECORDS:
            _field(name, field)
            return Term(TRUTH, lambda _: True)
        holder = self._holder(node, field)
        origin = holder.type.inner(field).origin
        return Term(TRUTH, lambda scope: has_field(holder.run(scope), field, origin))

    def _in(self, left: Node, right: Node) -> Term:
        if left.text is not None and self._ours(right) == "args":
            return self._has(right, left.text)
        value = self.compile(left)
        if right.kind not in ("list", "map"):
            return operators.membership(value, self.compile(right), left.text)
        items = right.operands if right.kind == "list" else right.operands[::2]
        if all(item.kind == "literal" for item in items):
            return operators.among_literals(value, [item.value for item in items])
        return operators.among_terms(value, [self.compile(item) for item in items])

    def _loop(self, macro: str, source: Node, name: str, body: list[Node]) -> Term:
        holder = self.compile(source)
        items, item = operators.container(holder, f'"{macro}"'), holder.type.looped_over()
        outer, depth = self._bound, self._depth
        variable = Term(item, lambda scope: scope.bound[depth])
        self._bound, self._depth = outer | {name: variable}, depth + 1
        terms = [self.compile(each) for each in body]
        self._bound, self._depth = outer, depth

        result = terms.pop() if macro == "map" else variable
        if len(terms) > 1:
            raise ValueError(f'"{macro}" takes one name and one test')
        test = expect(terms[0], BOOL, f'"{macro}"').run if terms else lambda _: True

        def each(scope: Scope) -> Iterator[Scope]:
            for value in scope.visit(items(scope)):
                scope.bound[depth] = value
                yield scope

        if macro == "exists":
            return Term(TRUTH, lambda scope: finds(True, test, each(scope)))
        if macro == "all":
            return Term(TRUTH, lambda scope: not finds(False, test, each(scope)))
        if macro in ("map", "filter"):
            return Term(
                holding(LIST, result.type), lambda scope: [*map(result.run, filter(test, each(scope)))]
            )
        return Term(TRUTH, lambda scope: sum(map(test, each(scope))) == 1)


def dotted(node: Node) -> str:
    """`subject.id`, if the node is only a name and its fields."""
    if node.kind == "select" and (start := dotted(node.operands[0])):
        return f"{start}.{node.value}"
    return node.value if node.kind == "name" else ""


def _field(name: str, field: str) -> Term:
    place, fields = _RECORDS[name]
    if name == "step" and field in ("tables", "recipients"):
        return Term(TEXTS, lambda scope: _all_told(field, VALUES[field](scope.step)))
    if field not in fields:
        raise ValueError(f'"{name}" has no field "{field}"{closest(field, fields)}')
    get = attrgetter(f"{place}.{field}")
    return Term(fields[field], lambda scope: plain(get(scope)))


def _all_told(what: str, values: tuple[str, ...]) -> Any:
    if UNTOLD in values:
        raise Unjudgeable(f"not all of its {what} can be told; write each out")
    return plain(values)


def _operation(symbol: str, terms: list[Term]) -> Term:
    if symbol in operators.ORDERINGS:
        return operators.ordering(symbol, *terms)
    if symbol in operators.ARITHMETIC:
        return operators.arithmetic(symbol, *terms)
    return _OPERATIONS[symbol](*terms)


def _not(term: Term) -> Term:
    test = expect(term, BOOL, '"!"').run
    return Term(TRUTH, lambda scope: not test(scope))


def _or(*terms: Term) -> Term:
    tests = [expect(term, BOOL, '"||"').run for term in terms]
    return Term(TRUTH, lambda scope: finds(True, lambda test: test(scope), tests))


def _and(*terms: Term) -> Term:
    tests = [expect(term, BOOL, '"&&"').run for term in terms]
    return Term(TRUTH, lambda scope: not finds(False, lambda test: test(scope), tests))


def _choice(condition: Term, then: Term, otherwise: Term) -> Term:
    test = expect(condition, BOOL, '"?"').run
    result = either([then.type, otherwise.type])
    return Term(result, lambda scope: (then if test(scope) else otherwise).run(scope))


def _list(*items: Term) -> Term:
    result = holding(LIST, either(item.type for item in items))
    return Term(result, lambda scope: [item.run(scope) for item in items])


def _map(*terms: Term) -> Term:
    result = holding(MAP, either(value.type for value in terms[1::2]))
    return operators.applied(lambda *each: dict(zip(each[::2], each[1::2], strict=True)), terms, result)


def _index(holder: Term, key: Term) -> Term:
    def item(items: Any, at: Any) -> Any:
        if isinstance(items, list) and (type(at) is not int or at < 0):
            raise IndexError
        return items[at]

    items = Term(holder.type, operators.container(holder, "an index"))
    return operators.applied(item, [items, key], holder.type.inner())


_OPERATIONS: dict[str, Callable[..., Term]] = {
    "==": operators.equality,
    "!=": lambda left, right: _not(operators.equality(left, right)),
    "negate": lambda term: operators.applied(neg, [expect(term, NUMBER, '"-"')], of_kind(NUMBER)),
    "!": _not,
    "||": _or,
    "&&": _and,
    "?": _choice,
    "list": _list,
    "map": _map,
    "index": _index,
}
