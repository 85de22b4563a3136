"""The conditions and loops of JavaScript."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from tree_sitter import Node

from policy.actions.branches import possible
from policy.actions.budget import ITEMS_PER_UNIT
from policy.actions.code.scope import Scope
from policy.actions.code.values import Closure, Value, unknown


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def children_of(node: Node | None) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"] if node else []


class ControlFlow(Scope):
    """Each `_on_<type>` method, here and in the subclass, evaluates a tree-sitter node of that type."""

    @abstractmethod
    def _value(self, node: Node | None) -> Value: ...

    def _hoist(self, statements: list[Node]) -> None:
        for statement in statements:
            if statement.type == "function_declaration":
                self._names[text_of(statement.child_by_field_name("name"))] = Closure(statement)

    def _on_if_statement(self, node: Node) -> Value:
        self.each(self._field, node, "condition")
        self.any_of(partial(self._field, node), ("consequence", "alternative"))
        return None

    def _on_ternary_expression(self, node: Node) -> Value:
        self._field(node, "condition")
        return self._either(self.any_of(partial(self._field, node), ("consequence", "alternative")))

    def _on_switch_statement(self, node: Node) -> Value:
        self.each(self._field, node, "value")
        self._until_left(self._cases, children_of(node.child_by_field_name("body")))
        return None

    def _cases(self, cases: list[Node]) -> None:
        start = self.save()
        for case in cases:
            self.also(start)
            self._value(case)
        self.also(start)

    def _on_break_statement(self, node: Node) -> Value:
        self._left.append(self.save())
        return None

    _on_continue_statement = _on_break_statement

    def _on_try_statement(self, node: Node) -> Value:
        with self._in_doubt():
            body = children_of(node.child_by_field_name("body"))
            self._hoist(body)
            self.restore(*self._attempt(self._value, body))
            self.any_of(self._value, (None, node.child_by_field_name("handler")))
        return self._field(node, "finalizer")

    def _on_while_statement(self, node: Node) -> Value:
        with self._repeating(), self._in_doubt():
            self.repeat(partial(self._turn, children_of(node)))
        return None

    def _turn(self, parts: list[Node]) -> None:
        for part in parts:
            self._until_left(self._value, part)

    _on_for_statement = _on_do_statement = _on_while_statement

    @contextmanager
    def _in_doubt(self) -> Iterator[None]:
        """A variable that changes meanwhile may also end with a value that was not followed."""
        before = self.save().names
        yield
        self.budget.spend(len(before) // ITEMS_PER_UNIT)
        for name, value in before.items():
            if (now := self._names.get(name)) is not value:
                self._names[name] = self._joined([unknown(*possible(now)), now])

    @contextmanager
    def _repeating(self, is_open_ended: bool = True) -> Iterator[None]:
        """Tool calls made meanwhile may be made any number of times."""
        first = len(self._library.trace.steps)
        yield
        if is_open_ended:
            self._mark_repeated(first)

    def _mark_repeated(self, first: int) -> None:
        for step in self._library.trace.steps[first:]:
            if step.call is not self._library.trace.call:
                step.add_trait("repeated")

    def _field(self, node: Node, name: str) -> Value:
        return self._value(node.child_by_field_name(name))
