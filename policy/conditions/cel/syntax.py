"""Parses CEL into a tree, in which parentheses, comments and `a["b"]` for `a.b` leave no trace."""

import re
from typing import Any

from msgspec import Struct

from policy.conditions.cel import library

MAX_LENGTH = 200_000
MAX_OPERATORS = 500  # The library recurses natively, once for each operator in a chain.

_TOKEN = re.compile(
    r"""\s+|//[^\n]*
    |(?P<text>[bB]?(?:[rR](?P<raw>'''|\"\"\"|'|").*?(?P=raw)
        |(?P<quote>'''|\"\"\"|'|")(?:\\.|[^\\])*?(?P=quote)))
    |(?P<number>0x[0-9a-fA-F]+[uU]?|(?:[0-9]*\.)?[0-9]+(?:[eE][-+]?[0-9]+)?[uU]?)
    |(?P<name>[A-Za-z_]\w*)
    |(?P<operator>&&|\|\||[<>=!]=?|[-+*/%?.(\[{])
    |(?P<other>.)""",
    re.DOTALL | re.VERBOSE,
)
_CONSTANTS = {"true": True, "false": False, "null": None}
RELATIONS = ("==", "!=", "<", "<=", ">", ">=", "in")
_LEVELS = (("||",), ("&&",), RELATIONS, ("+", "-"), ("*", "/", "%"))
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}


class Node(Struct, frozen=True):
    """`kind` is an operator, or literal, name, select, index, call, list, map or negate.

    `value` is a literal's value, or the name of a variable, field or function. A method's receiver is its
    first operand, a map's operands are keys and values in turn, and `&&` and `||` take any number.
    """

    kind: str
    operands: tuple["Node", ...] = ()
    value: Any = None

    @property
    def text(self) -> str | None:
        """Its value, if it is literal text."""
        return self.value if self.kind == "literal" and isinstance(self.value, str) else None


def parse(source: str) -> Node:
    """Raises ValueError."""
    if len(source) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
    tokens = [(found.lastgroup, found[0]) for found in _TOKEN.finditer(source) if found.lastgroup]
    if sum(kind == "operator" or text == "in" for kind, text in tokens) > MAX_OPERATORS:
        raise ValueError(f"it has more than {MAX_OPERATORS} operators; use a list, or several rules")
    library.check_syntax(source)
    parser = _Parser(tokens)
    tree = parser.expression()
    parser.expect("")
    return tree


class _Parser:
    def __init__(self, tokens: list[tuple[str, str]]) -> None:
        self._tokens = [("end", ""), *reversed(tokens)]

    def expression(self) -> Node:
        test = self._binary(0)
        if not self._accept("?"):
            return test
        then = self._binary(0)
        self.expect(":")
        return Node("?", (test, then, self.expression()))

    def expect(self, text: str) -> None:
        if not self._accept(text):
            raise ValueError(f'"{self._tokens[-1][1]}" is not supported here')

    def _accept(self, text: str) -> bool:
        if found := self._tokens[-1][1] == text:
            self._tokens.pop()
        return found

    def _binary(self, lowest: int) -> Node:
        left = self._unary()
        while (level := _PRECEDENCE.get(self._tokens[-1][1], -1)) >= lowest:
            _, operator = self._tokens.pop()
            operands: tuple[Node, ...] = left, self._binary(level + 1)
            if operator in ("&&", "||"):
                operands = tuple(part for each in operands for part in joined_by(operator, each))
            left = Node(operator, operands)
        return left

    def _unary(self) -> Node:
        if self._accept("!"):
            return Node("!", (self._unary(),))
        if not self._accept("-"):
            return self._member()
        operand = self._unary()
        if operand.kind == "literal" and type(operand.value) in (int, float):
            return Node("literal", value=-operand.value)
        return Node("negate", (operand,))

    def _member(self) -> Node:
        node = self._primary()
        while True:
            if self._accept("."):
                _, name = self._tokens.pop()
                is_call = self._accept("(")
                node = (
                    Node("call", (node, *self._until(")")), name)
                    if is_call
                    else Node("select", (node,), name)
                )
            elif self._accept("["):
                [key] = self._until("]")
                node = Node("index", (node, key)) if key.text is None else Node("select", (node,), key.text)
            else:
                return node

    def _primary(self) -> Node:
        kind, text = self._tokens.pop()
        if kind in ("text", "number"):
            return Node("literal", value=_literal(text))
        if text in _CONSTANTS:
            return Node("literal", value=_CONSTANTS[text])
        if kind == "name":
            return Node("call", self._until(")"), text) if self._accept("(") else Node("name", value=text)
        if text == "(":
            [inner] = self._until(")")
            return inner
        if text == "[":
            return Node("list", self._until("]"))
        if text == "{":
            return Node("map", self._until("}"))
        raise ValueError(f'"{text}" is not supported here')

    def _until(self, closing: str) -> tuple[Node, ...]:
        """The library has checked that the commas and colons between these are where they belong."""
        items = []
        while not self._accept(closing):
            if not (self._accept(",") or self._accept(":")):
                items.append(self.expression())
        return tuple(items)


def joined_by(operator: str, node: Node) -> tuple[Node, ...]:
    return node.operands if node.kind == operator else (node,)


def _literal(text: str) -> Any:
    if text.isdigit():
        return int(text)
    is_plain = text[0] in "'\"" and text[1] != text[0] and "\\" not in text
    return text[1:-1] if is_plain else library.literal(text)
