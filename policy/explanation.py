"""Why a call got its verdict, as plain data for `check` and the console."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from policy.actions import Step
from policy.rules.ruleset import Finding
from policy.types import Decision, Verdict

Outcome = Literal["decided", "matched", "lifted", "observed"]
Review = tuple[list[Step], list[Finding]]  # What one layer saw and found.


class Match(Struct, frozen=True):
    rule: str
    effect: Verdict
    outcome: Outcome
    lifted_by: str
    source: str  # `file:line`, or nothing for `default: deny` and a profile's tool lists.


class Action(Struct, frozen=True):
    """One thing that the call would do, and the rules that match it."""

    tool: str
    description: str
    matches: list[Match]


class Explanation(Struct, frozen=True):
    decision: Decision
    actions: list[Action]


def describe(decision: Decision, reviews: Sequence[Review]) -> Explanation:
    """Layers that see the same steps share their actions."""
    actions: dict[int, Action] = {}
    for steps, findings in reviews:
        for step in steps:
            actions.setdefault(id(step), Action(step.call.tool, step.describe(), []))
        for finding in findings:
            match, matches = _match(finding, decision), actions[id(finding.step)].matches
            if match not in matches:
                matches.append(match)
    return Explanation(decision, list(actions.values()))


def _match(finding: Finding, decision: Decision) -> Match:
    source = finding.entry.source if finding.entry else ""
    outcome: Outcome = "decided" if finding.rule == decision.rule else "matched"
    if finding.lifted_by or finding.observed:
        outcome = "lifted" if finding.lifted_by else "observed"
    return Match(finding.rule, finding.effect, outcome, finding.lifted_by, source)
