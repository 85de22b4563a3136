"""`after_result` and `unless_result`: what the latest earlier call about the same thing answered."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from policy.actions import Step
from policy.actions.json_values import Unjudgeable, digest, number
from policy.calls.checks import checks_in, checks_of, value_of
from policy.calls.steps import hides_arguments, is_computed
from policy.calls.toolnames import is_named
from policy.conditions.expression import ResultCondition
from policy.schema.model import EarlierResult
from policy.types import Check, Context, Json


class Requirement(Struct, frozen=True):
    """An `EarlierResult`, compiled."""

    spec: EarlierResult
    condition: ResultCondition

    def is_met(self, step: Step, context: Context) -> bool:
        """Only if that is certain, since it lets a call through."""
        arguments, same = step.call.arguments, self.spec.pairs
        wanted = [_at(arguments, ours) for ours in same]
        if any(value in (None, "") for value in wanted) or is_computed(wanted) or hides_arguments(arguments):
            return False
        for check in reversed(self._checks(context)):
            given = [_at(check.call.arguments, theirs) for theirs in same.values()]
            if is_named(check.call.tool, self.spec.tool, whole=False) and all(
                map(_may_be_same, wanted, given)
            ):
                return all(map(_is_same, wanted, given)) and self._has_passed(check, step, context)
        return False

    def _checks(self, context: Context) -> Sequence[Check]:
        tools, earlier = self.spec.tool, context.checks
        if earlier is None:
            earlier = tuple(checks_in(context.history.parts() if context.history else (), tools))
        return [*earlier, *(check for call in context.turn for check in checks_of(call, tools))]

    def _has_passed(self, check: Check, step: Step, context: Context) -> bool:
        if (
            check.result is None
            or check.call.hosted
            or not is_named(check.call.tool, self.spec.tool, whole=True)
        ):
            return False
        try:
            return self.condition.holds_for(value_of(check.result), check.call.arguments, step, context)
        except Unjudgeable:
            return False


def _at(arguments: Json, name: str) -> Any:
    """`a.b` is `b` inside `a`."""
    value: Any = arguments
    for key in [name] if name in arguments else name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _is_same(one: Any, other: Any) -> bool:
    """42 is "42", but not "042" or true."""
    return digest(str(one) if type(one) is int else one) == digest(
        str(other) if type(other) is int else other
    )


def _may_be_same(wanted: Any, given: Any) -> bool:
    """Whether a tool might take them for one. A check that names nobody may be about anyone."""
    if given is None or (number(wanted) is not None and number(wanted) == number(given)):
        return True
    return _is_same(wanted, given) or str(wanted).strip().casefold() == str(given).strip().casefold()
