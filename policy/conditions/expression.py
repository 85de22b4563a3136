"""CEL expressions: checked when a policy loads, evaluated on a step."""

from typing import Any

from policy.actions import Step
from policy.conditions.cel.compiler import Compiler, dotted
from policy.conditions.cel.syntax import Node, joined_by, parse
from policy.conditions.cel.terms import Scope, expect
from policy.conditions.cel.values import BOOL, NUMBER
from policy.conditions.prefilter import Precondition
from policy.types import Context, Json

_INDEXED = ("agent", "team", "tool", "workspace", "subject.id")
_PATTERNS = {"contains": "{}", "startsWith": "^{}", "endsWith": "{}$"}


class Expression:
    """A compiled expression that gives a number. Raises ValueError for one that could never work."""

    gives = NUMBER
    given: tuple[str, ...] = ()

    def __init__(self, source: str) -> None:
        compiler = Compiler(self.given)
        try:
            self._tree = parse(source)
            term = compiler.compile(self._tree)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        if self.gives not in term.type.kinds:
            raise ValueError(f"it must give {self.gives}")
        self._run = expect(term, self.gives, "it").run
        self.variables = compiler.variables

    def evaluate(self, step: Step, context: Context) -> Any:
        """Raises Unjudgeable."""
        return self._run(Scope(step, context))


class Condition(Expression):
    """An expression that gives true or false."""

    gives = BOOL

    def __init__(self, source: str) -> None:
        super().__init__(source)
        preconditions = map(_as_precondition, joined_by("&&", self._tree))
        self.precondition = next(filter(None, preconditions), None)

    def holds(self, step: Step, context: Context) -> bool:
        return bool(self.evaluate(step, context))


class ResultCondition(Expression):
    """A condition on an earlier call: on its `result`, and on its arguments, `earlier`."""

    gives = BOOL
    given = ("result", "earlier")

    def holds_for(self, result: Any, earlier: Json, step: Step, context: Context) -> bool:
        return bool(self._run(Scope(step, context, result=result, earlier=earlier)))


def _as_precondition(part: Node) -> Precondition | None:
    """The `Precondition` equal to one operand of a condition's `&&`, if it is simple enough."""
    match part:
        case Node("in", (left, right)) if left.text is not None and dotted(right) == "subject.groups":
            return Precondition("subject.groups", (left.text,))
        case Node("in", (left, Node("list", items))):
            return _equals(left, items)
        case Node("==", (left, right)):
            return _equals(left, (right,)) or _equals(right, (left,))
        case Node("call", (left, right), test) if right.text is not None and (name := _indexed_name(left)):
            if test == "matches":
                return Precondition(name, pattern=right.text)
            exact = "".join(f"\\x{{{ord(character):x}}}" for character in right.text)
            return Precondition(name, pattern=_PATTERNS[test].format(exact)) if test in _PATTERNS else None
    return None


def _equals(value: Node, choices: tuple[Node, ...]) -> Precondition | None:
    texts = tuple(choice.text for choice in choices if choice.text is not None)
    name = _indexed_name(value)
    return Precondition(name, texts) if name and len(texts) == len(choices) else None


def _indexed_name(node: Node) -> str:
    is_argument = node.kind == "select" and dotted(node.operands[0]) == "args"
    return dotted(node) if is_argument or dotted(node) in _INDEXED else ""
