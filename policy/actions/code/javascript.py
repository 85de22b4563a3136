"""Follows JavaScript, including the scripts with which Codex calls its tools."""

from functools import partial

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser, Point

from policy.actions import unknowns
from policy.actions.budget import ITEMS_PER_UNIT, SCANNED_PER_UNIT
from policy.actions.code import inner_calls
from policy.actions.code.javascript_flow import ControlFlow, children_of, text_of
from policy.actions.code.library import Library
from policy.actions.code.values import Closure, Name, Value, added, as_text, items_of, unknown
from policy.actions.shell.escapes import unescape
from policy.pacing import checkpoint

_READ_WHOLE = 32 << 10  # Bytes, which take about 6 ms.
_PIECE_BYTES = 2048
_LANGUAGE = Language(tree_sitter_javascript.language())
_FUNCTIONS = frozenset({"arrow_function", "function_expression", "function_declaration", "method_definition"})
_STATEMENTS = frozenset({"expression_statement", "variable_declarator", "return_statement"})
_TRANSPARENT = frozenset({"parenthesized_expression", "await_expression", "sequence_expression"})
_CONSTANTS: dict[str, Value] = {"true": True, "false": False, "null": None, "undefined": None}
_CONSTANTS["this"] = Name("globalThis")


def follow(library: Library, code: str) -> bool:
    """False if the code has errors. What could be read of it has been followed all the same."""
    source = code.encode(errors="replace")

    def read(at: int, _: Point) -> bytes:
        checkpoint()  # No other thread runs while the parser does, except here.
        return source[at : at + _PIECE_BYTES]

    parser = Parser(_LANGUAGE)
    root = (parser.parse(read) if len(source) > _READ_WHOLE else parser.parse(source)).root_node
    _Reader(library).program(root)
    return not root.has_error


class _Reader(ControlFlow):
    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self._uncalled: dict[int, Closure] = {}
        self._calling: set[int] = set()
        self._recursive: set[int] = set()
        self._returned: list[Value] = []

    def program(self, root: Node) -> None:
        self._value(root)
        with self._repeating():
            while self._uncalled:
                self.each(self._enter, self._uncalled.popitem()[1], [])

    def _value(self, node: Node | None) -> Value:
        if node is None:
            return unknowns.OUTPUT
        self.budget.spend(2)
        kind = node.type
        if kind in _CONSTANTS:
            return _CONSTANTS[kind]
        if kind in _FUNCTIONS:
            return self._uncalled.setdefault(node.id, Closure(node))
        if method := getattr(self, f"_on_{kind}", None):
            value: Value = self.each(method, node)[-1] if kind in _STATEMENTS else method(node)
            return value
        children = children_of(node)
        self._hoist(children)
        values = [self._value(child) for child in children]
        return values[-1] if kind in _TRANSPARENT and values else unknown(*values)

    def _on_expression_statement(self, node: Node) -> Value:
        return unknown(*map(self._value, children_of(node)))

    def _on_identifier(self, node: Node) -> Value:
        name = unescape(text_of(node))
        return self.choices.read(self._names[name]) if name in self._names else self._library.named(name)

    def _on_number(self, node: Node) -> Value:
        text = text_of(node)
        try:
            return float(text) if "." in text else int(text, 0)
        except ValueError:
            return unknowns.OUTPUT

    def _on_string(self, node: Node) -> Value:
        return unescape(text_of(node)[1:-1])

    def _on_template_string(self, node: Node) -> Value:
        parts = [
            as_text(self._value(next(iter(children_of(child)), None)))
            if child.type == "template_substitution"
            else unescape(text_of(child))
            for child in node.named_children
        ]
        self.budget.spend(sum(map(len, parts)) // SCANNED_PER_UNIT)
        return "".join(parts)

    def _on_array(self, node: Node | None) -> list[Value]:
        values: list[Value] = []
        for child in children_of(node):
            is_spread = child.type == "spread_element"
            values += items_of(self._value(children_of(child)[0])) if is_spread else [self._value(child)]
        self.budget.spend(len(values) // ITEMS_PER_UNIT)
        return values

    def _on_object(self, node: Node) -> Value:
        entries: dict[str, Value] = {}
        for child in children_of(node):
            if child.type == "pair":
                entries[self._key(child.child_by_field_name("key"))] = self._field(child, "value")
            elif child.type == "shorthand_property_identifier":
                entries[text_of(child)] = self._on_identifier(child)
            else:
                more = self._value(children_of(child)[0] if child.type == "spread_element" else child)
                if not isinstance(more, dict) or unknowns.OUTPUT in more:  # It may replace any entry so far.
                    entries = dict.fromkeys([*entries, unknowns.OUTPUT], unknowns.OUTPUT)
                if isinstance(more, dict):
                    entries |= more
        self.budget.spend(len(entries) // ITEMS_PER_UNIT)
        return entries

    def _key(self, node: Node | None) -> str:
        if node and node.type == "computed_property_name":
            return as_text(self._value(children_of(node)[0]))
        return as_text(self._value(node)) if node and node.type == "string" else unescape(text_of(node))

    def _on_binary_expression(self, node: Node) -> Value:
        left, operator = self._field(node, "left"), text_of(node.child_by_field_name("operator"))
        if operator in ("||", "??", "&&"):
            right = self.any_of(self._value, (None, node.child_by_field_name("right")))[1]
            return self._first_true([left, right]) if operator == "||" else self._either([left, right])
        right = self._field(node, "right")
        return self._library.charged(added(left, right) if operator == "+" else unknown(left, right))

    def _on_unary_expression(self, node: Node) -> Value:
        value = self._field(node, "argument")
        return -value if text_of(node)[0] == "-" and isinstance(value, int | float) else unknown(value)

    def _owner_and_key(self, node: Node) -> tuple[Value, Value]:
        owner = self._field(node, "object")
        if node.type == "member_expression":
            return owner, self._key(node.child_by_field_name("property"))
        return owner, self._field(node, "index")

    def _on_member_expression(self, node: Node) -> Value:
        return self._library.item(*self._owner_and_key(node))

    _on_subscript_expression = _on_member_expression

    def _on_variable_declarator(self, node: Node) -> Value:
        return self._bind(node.child_by_field_name("name"), self._field(node, "value"))

    def _on_assignment_expression(self, node: Node) -> Value:
        return self._bind(node.child_by_field_name("left"), self._field(node, "right"))

    def _on_augmented_assignment_expression(self, node: Node) -> Value:
        value = self._library.charged(added(self._field(node, "left"), self._field(node, "right")))
        return self._bind(node.child_by_field_name("left"), value)

    def _on_return_statement(self, node: Node) -> Value:
        self._returned += [self._value(child) for child in children_of(node)]
        return None

    def _on_import_statement(self, node: Node) -> Value:
        module = self._library.perform("import", "import", [self._field(node, "source")], {})
        pending = children_of(node)
        for child in pending:
            if child.type == "import_specifier":
                names = children_of(child)
                self._names[text_of(names[-1])] = self._library.attribute(module, text_of(names[0]))
            elif child.type == "identifier":
                self._names[text_of(child)] = module
            else:
                pending += children_of(child)
        return None

    def _on_for_in_statement(self, node: Node) -> Value:
        body = node.child_by_field_name("body")
        picks = any(child.type == "if_statement" for child in (body, *children_of(body)) if child)
        items = self._field(node, "right")
        is_open_ended = not isinstance(items, list) or not items
        with self._repeating(is_open_ended):
            for item in items_of(items, are_picked=picks) or [unknowns.OUTPUT]:
                self._bind(node.child_by_field_name("left"), item)
                turn = partial(self._until_left, self._value, body)
                if is_open_ended:
                    self.repeat(turn)
                else:
                    turn()
        return None

    def _bind(self, target: Node | None, value: Value) -> Value:
        match target.type if target else "", target:
            case "identifier" | "shorthand_property_identifier_pattern", _:
                self._names[text_of(target)] = value
            case "assignment_pattern" | "object_assignment_pattern", Node() as pattern:
                self._bind(pattern.child_by_field_name("left"), value)
            case "array_pattern", _:
                for position, child in enumerate(children_of(target)):
                    self._bind(child, self._library.item(value, position))
            case "object_pattern", _:
                for child in children_of(target):
                    key = child.child_by_field_name("key") or child.child_by_field_name("left") or child
                    item = self._library.item(value, self._key(key))
                    self._bind(child.child_by_field_name("value") or child, item)
            case "member_expression" | "subscript_expression", Node() as member:
                owner, name = self._owner_and_key(member)
                if isinstance(owner, dict):
                    owner[as_text(name)] = value
                elif isinstance(owner, list):
                    owner.append(value)
        return value

    def _on_new_expression(self, node: Node) -> Value:
        arguments = self._on_array(node.child_by_field_name("arguments"))
        return self._invoke(self._field(node, "constructor"), "", arguments)

    def _on_call_expression(self, node: Node) -> Value:
        function, given = node.child_by_field_name("function"), node.child_by_field_name("arguments")
        receiver: Value
        if function and function.type in ("member_expression", "subscript_expression"):
            receiver, key = self._owner_and_key(function)
        else:
            receiver, key = Name("import") if text_of(function) == "import" else self._value(function), ""
        is_tagged_template = given and given.type == "template_string"
        arguments = [self._value(given)] if is_tagged_template else self._on_array(given)
        return self._invoke(receiver, as_text(key), arguments)

    def _invoke(self, receiver: Value, name: str, arguments: list[Value]) -> Value:
        if name == "call" and isinstance(receiver, Name | Closure):
            name, arguments = "", arguments[1:]
        elif name == "apply" and isinstance(receiver, Name | Closure):
            name, arguments = "", items_of(arguments[-1] if arguments else [])
        function = self._library.item(receiver, name) if name else receiver
        if isinstance(function, Closure):
            return self._enter(function, arguments)
        if name != "bind" and inner_calls.is_tool(function):
            return inner_calls.call_tool(self._library, function, arguments)
        inner_calls.note_escape(self._library, function, arguments)
        if name in ("then", "map", "forEach") and arguments and isinstance(arguments[0], Name):
            return [self._invoke(arguments[0], "", [item]) for item in items_of(receiver)]
        callbacks = [argument for argument in arguments if isinstance(argument, Closure)]
        if isinstance(receiver, list) and callbacks:
            results = [self._enter(callbacks[0], [item]) for item in receiver]
            return results if name == "map" else items_of(receiver, are_picked=True)
        result = self._library.call(receiver, name, arguments, {})
        with self._repeating(name != "then"):
            for callback in callbacks:
                result = self._enter(callback, [receiver if name == "then" else result])
        return result

    def _enter(self, closure: Closure, arguments: list[Value]) -> Value:
        node: Node = closure.node
        self._uncalled.pop(node.id, None)
        if node.id in self._calling:
            self._recursive.add(node.id)
            return unknown(*arguments)
        self._calling.add(node.id)
        single = node.child_by_field_name("parameter")
        parameters = [single] if single else children_of(node.child_by_field_name("parameters"))
        shadowed = {name: self._names[name] for name in map(text_of, parameters) if name in self._names}
        for position, parameter in enumerate(parameters):
            self._bind(parameter, arguments[position] if position < len(arguments) else unknowns.OUTPUT)
        outer, self._returned = self._returned, []
        first = len(self._library.trace.steps)
        with self.budget:
            value = self._field(node, "body")
        if node.id in self._recursive:
            self._mark_repeated(first)
        returned, self._returned = self._returned or [value], outer
        self._names |= shadowed
        self._calling.remove(node.id)
        return self._either(returned)
