"""Applies one policy file's rules to a call's steps: deny beats ask beats allow, step by step."""

from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct

from policy.actions import Step
from policy.actions.json_values import Unjudgeable, essence, schema_fault
from policy.actions.match.names import untold
from policy.calls.steps import StepReader
from policy.calls.toolnames import is_named, is_surely_named
from policy.conditions.prefilter import Precondition
from policy.pacing import checkpoint
from policy.provenance.tracer import Tracer, may_be_consequential
from policy.rules.flow import Flow, Labeller
from policy.rules.matcher import Entry, Matcher
from policy.rules.results import Requirement
from policy.schema.model import DEFAULT_DENY, CallerProfile, Rule
from policy.schema.yamlfile import Document, Place
from policy.types import Call, Context, Decision, Mode, Origin, Verdict

PROFILE_TOOLS = "profile.tools"  # The rule id of `allow_tools` and `block_tools`.
_ELEVATING = frozenset({"sudo", "doas", "su", "pkexec", "runuser", "run0"})


class RuleEntry(Entry, kw_only=True, frozen=True):
    spec: Rule
    document: Document
    place: Place
    lifts: frozenset[str] = frozenset()  # The rule ids that the globs of `overrides` match.
    allowlists: bool = False  # A match satisfies `default: deny`. A pack's rule never does.
    labeller: Labeller | None = None  # The team's labeller, if this is a team's exception to a layer above.
    requirement: Requirement | None = None
    trusted: tuple[str, ...] = ()  # The entries of `trusted:` that count for this rule.

    @property
    def precondition(self) -> Precondition | None:
        # Read as a shell call, so that `essence` drops arguments such as `description`, which may differ.
        for name, value in essence(Call("bash", self.spec.arguments or {})).items():
            if isinstance(value, str):
                return Precondition(f"args.{name}", (value,))
        return super().precondition

    @property
    def reads_step(self) -> bool:
        return self.spec.uses_flow or bool(self.spec.provenance) or super().reads_step

    @property
    def source(self) -> str:
        return f"{self.document.name}:{self.document.line(self.place)}"


class Finding(Struct, frozen=True):
    """A rule that matched a step."""

    step: Step
    rule: str
    effect: Verdict
    reason: str
    entry: RuleEntry | None = None
    lifted_by: str = ""
    observed: bool = False
    origin: Origin | None = None

    def decision(self) -> Decision:
        if self.observed:
            return Decision(Verdict.ALLOW, observed=(self.rule,), origin=self.origin)
        if self.entry and self.effect is Verdict.ASK:
            staff, wait = self.entry.spec.approver == "staff", self.entry.spec.wait
            return Decision(
                self.effect, self.rule, self.reason, staff_approves=staff, wait=wait, origin=self.origin
            )
        return Decision(self.effect, self.rule, self.reason, origin=self.origin)


class _Answer(Struct, frozen=True):
    effect: Verdict
    reason: str
    origin: Origin | None = None


class RuleSet:
    def __init__(
        self,
        rules: Sequence[RuleEntry],
        reader: StepReader,
        labeller: Labeller | None,
        observed: frozenset[str],
        *,
        denies_by_default: bool,
    ) -> None:
        self.rules, self.labeller, self._reader = rules, labeller, reader
        self._observed = observed | {entry.spec.id for entry in rules if entry.spec.mode is Mode.OBSERVE}
        self._denies_by_default = denies_by_default
        self._team_labellers = {entry.labeller for entry in rules if entry.labeller}
        self._matcher = Matcher(
            [entry for entry in rules if not (entry.spec.hosted or entry.spec.provenance)]
        )

    @cached_property
    def _tracing_matcher(self) -> Matcher[RuleEntry]:
        """Provenance rules match every step, so ordinary calls are kept away from them."""
        return Matcher([entry for entry in self.rules if not entry.spec.hosted])

    @cached_property
    def _hosted_matcher(self) -> Matcher[RuleEntry]:
        return Matcher([entry for entry in self.rules if entry.spec.hosted])

    def review(self, steps: Sequence[Step], context: Context) -> list[Finding]:
        findings: list[Finding] = []
        if steps[0].call.hosted:
            matcher = self._hosted_matcher
        else:
            is_traced = context.transcript is not None and may_be_consequential(steps)
            matcher = self._tracing_matcher if is_traced else self._matcher
        tracer = Tracer(context, self._reader)
        flow = Flow(self.labeller, steps, context) if self.labeller else None
        flows: dict[Labeller | None, Flow] = {
            each: Flow(each, steps, context) for each in self._team_labellers
        }
        answers: dict[tuple[int, int], _Answer | None] = {}
        only_incidental = self._denies_by_default and not any(map(needs_listing, steps))
        for step, candidates in matcher.candidates(steps, context):
            checkpoint(context.deadline)
            if not (candidates or self._denies_by_default):
                continue
            matched = []
            for entry in candidates:
                key = id(entry), id(step if entry.reads_step else step.call)
                if key not in answers:
                    answers[key] = _try_rule(entry, step, context, flows.get(entry.labeller, flow), tracer)
                if answer := answers[key]:
                    matched.append((entry, answer))
            found = self._findings(step, matched)
            must_be_listed = self._denies_by_default and (only_incidental or needs_listing(step))
            if must_be_listed and not any(_is_allowlisted(finding, flow) for finding in found):
                reason = f"Only listed calls are allowed, and no rule allows {_name(step)}."
                observed = DEFAULT_DENY in self._observed
                found.append(Finding(step, DEFAULT_DENY, Verdict.DENY, reason, observed=observed))
            findings += found
        return findings

    def _findings(self, step: Step, matched: list[tuple[RuleEntry, _Answer]]) -> list[Finding]:
        lifters = {name: entry.spec.id for entry, _ in matched for name in entry.lifts}
        findings = []
        for entry, answer in matched:
            name = entry.spec.id
            lifted_by = "" if entry.permits else lifters.get(name, "")
            observed = not entry.permits and name in self._observed
            reason = answer.reason
            if step.found and not entry.permits:
                reason = f"{reason} {untold(step, list(entry.spec.conditions()))}".rstrip()
            findings.append(
                Finding(step, name, answer.effect, reason, entry, lifted_by, observed, answer.origin)
            )
        return findings


def review_tools(profile: CallerProfile, steps: Sequence[Step]) -> list[Finding]:
    """A profile's tool lists. No rule lifts them."""
    return [
        Finding(step, PROFILE_TOOLS, Verdict.DENY, f"This caller may not use the tool {tool}.")
        for tool, step in {step.call.tool: step for step in steps}.items()
        if is_named(tool, profile.block_tools, whole=False)
        or (profile.allow_tools is not None and not is_named(tool, profile.allow_tools, whole=True))
    ]


def needs_listing(step: Step) -> bool:
    """An allow-list need not name `cd` or `timeout`, but allowing `ls` does not allow `sudo ls`."""
    return not step.is_incidental or step.program in _ELEVATING or bool(step.hosts or step.changes)


def _is_allowlisted(finding: Finding, flow: Flow | None) -> bool:
    """Whether a finding satisfies `default: deny`. An `ask` does if it is enforced and surely matches."""
    entry = finding.entry
    if entry is None or not entry.allowlists or finding.observed or finding.lifted_by:
        return False
    if entry.permits:
        return True
    rule = entry.spec
    is_meant = not rule.tool or is_surely_named(finding.step.call.tool, rule.tool)
    return is_meant and (flow is None or flow.has_read(rule.after))


def _name(step: Step) -> str:
    if step.call.hosted:
        return f"the hosted tool {step.call.tool} (that takes an allow rule with `hosted: true`)"
    return f"this use of {step.program[:40] or step.call.tool}"


def _try_rule(
    entry: RuleEntry, step: Step, context: Context, flow: Flow | None, tracer: Tracer
) -> _Answer | None:
    """A candidate's effect and reason, if its remaining keys hold. A rule that fails never allows."""
    rule, call = entry.spec, step.call
    fault, origin = "", None
    try:
        if rule.arguments is not None and essence(call) != essence(Call(call.tool, rule.arguments)):
            return None
        if flow and not _flow_holds(rule, step, flow):
            return None
        if not entry.holds(step, context):
            return None
        if entry.requirement and entry.requirement.is_met(step, context) != entry.permits:
            return None
        if rule.user_named is not None and tracer.user_named(step, entry.trusted) != rule.user_named:
            return None
        if rule.provenance and not (origin := tracer.trace(rule.provenance, step, entry.trusted)):
            return None
        if rule.invalid_arguments:
            schema = context.history.schema(call.tool) if context.history else None
            if not (schema and (fault := schema_fault(call, schema))):
                return None
    except Unjudgeable as error:
        return None if entry.permits else _Answer(Verdict.DENY, f"The rule cannot judge this call: {error}.")
    reason = rule.message.strip() or _DEFAULT_REASONS[rule.effect]
    return _Answer(
        rule.effect, " ".join(filter(None, (origin.sentence if origin else "", reason, fault))), origin
    )


def _flow_holds(rule: Rule, step: Step, flow: Flow) -> bool:
    lifts = rule.effect is Verdict.ALLOW
    return (not rule.label or flow.has_labels(step, rule.label, certain=lifts)) and (
        flow.has_read(rule.after) if lifts else flow.may_have_read(rule.after)
    )


_DEFAULT_REASONS = {
    Verdict.ALLOW: "",
    Verdict.ASK: "The policy wants a person to approve this call.",
    Verdict.DENY: "The policy does not allow this call.",
}
