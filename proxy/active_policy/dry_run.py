"""Judges a call that no agent is making, by the policy, blocks and mode that the real one would get."""

from pathlib import Path

from msgspec import Struct

from policy.explanation import Explanation
from policy.types import Call, Context, Decision, Mode, Verdict
from proxy.active_policy.manager import PolicyManager
from proxy.judging.workspace import usable_workspace
from proxy.settings import Settings

OBSERVED = "observed"


class Effect(Struct, frozen=True):
    """What happens to a call, and by which rule."""

    name: str  # A verdict, or OBSERVED: it goes through, and enforcing would have stopped it.
    rule: str = ""


class DryRun(Struct, frozen=True):
    effect: Effect
    explanation: Explanation
    mode: Mode
    context: Context  # With the caller that an enrolment assigns.
    workspace: str | None  # After the caller's profile.
    has_processors: bool


def effect_of(decision: Decision, mode: Mode) -> Effect:
    if decision.verdict is not Verdict.ALLOW:
        return Effect(OBSERVED if mode is Mode.OBSERVE else decision.verdict.value, decision.rule)
    return Effect(OBSERVED, decision.observed[0]) if decision.observed else Effect(Verdict.ALLOW.value)


def workspace_for(settings: Settings, stated: str) -> str | None:
    """The proxy's own setting outranks the folder that an agent states."""
    return (
        str(Path(settings.workspace).expanduser().absolute())
        if settings.workspace
        else usable_workspace(stated)
    )


def dry_run(policies: PolicyManager, call: Call, context: Context) -> DryRun:
    """Raises ConfigError if the caller's team is refused."""
    context = policies.named(context)
    policy, mode = policies.of_caller(context)
    explanation = policy.explain(call, context)
    workspace = policy.profile(context).workspace or context.workspace
    effect = effect_of(explanation.decision, mode)
    return DryRun(effect, explanation, mode, context, workspace, bool(policy.processors))
