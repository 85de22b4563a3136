"""`Policy`: judges a call against one policy file, or against several that tighten each other."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from policy.actions import Step
from policy.actions.json_values import Unjudgeable
from policy.calls.steps import StepReader
from policy.explanation import Explanation, Review, describe
from policy.rules.budgets import Budgets
from policy.rules.flow import Labeller
from policy.rules.layer import Layer
from policy.rules.limits import Limits
from policy.rules.profiles import applies, combine
from policy.rules.ruleset import Finding, RuleEntry, RuleSet, review_tools
from policy.schema.model import DEFAULT_DENY, CallerProfile
from policy.schema.yamlfile import ConfigError, Document, Place
from policy.text_formats.catalog import Catalog
from policy.types import Call, Charge, Context, DeadlineExceeded, Decision, Profile, Subject, Verdict

DEFAULT_TEXT = "version: 1\npacks: [default]\n"
UNJUDGEABLE = "callgate.unjudgeable"  # The rule id when no rule could look at the call.

log = logging.getLogger(__name__)


class ProcessorEntry(Struct, frozen=True):
    """An item of `processors:`. The proxy validates `value`, and uses `document` to give errors a line."""

    value: Any
    document: Document
    place: Place


class _CallerLayer(Struct, frozen=True):
    """One layer as it applies to one caller."""

    reader: StepReader
    rules: RuleSet
    tool_lists: tuple[CallerProfile, ...]
    limits: Limits | None


class _CallerPolicy(Struct, frozen=True):
    """The whole policy as it applies to one caller."""

    layers: tuple[_CallerLayer, ...]
    profile: Profile
    wait: float
    staff_approves: bool

    def with_approver(self, decision: Decision, wait: float = 0) -> Decision:
        """An `ask` with the caller's own approver and wait."""
        if decision.verdict is not Verdict.ASK:
            return decision
        staff = decision.staff_approves or self.staff_approves
        return replace(decision, staff_approves=staff, wait=max(wait, decision.wait, self.wait))


def load(path: Path | None, above: "Policy | None" = None) -> "Policy":
    """The policy in a file, or the default packs. See `parse`."""
    document = Document.read(path) if path else Document(DEFAULT_TEXT, "the default policy")
    if not document.root.value:  # As after a failed save.
        raise ConfigError('is empty; for the default packs alone, write "version: 1"', document.name)
    return _build(document, above)


def parse(text: str, name: str, above: "Policy | None" = None) -> "Policy":
    """Raises ConfigError. With `above`, `text` is a team's policy, which can lift only `liftable` rules."""
    return _build(Document(text, name), above)


def _build(document: Document, above: "Policy | None") -> "Policy":
    upper = above.layers if above else ()
    return Policy((*upper, Layer(document, upper)))


class Policy:
    """Immutable, and safe to share between threads. Every layer must let a call through."""

    def __init__(self, layers: tuple[Layer, ...]) -> None:
        self.layers = layers
        self.text = layers[-1].document.text
        self.revision = _revision(layers)
        self.processors = tuple(
            ProcessorEntry(value, layer.document, ("processors", at))
            for layer in layers
            for at, value in enumerate(layer.file.processors)
        )
        rules = [entry.spec for layer in layers for entry in (*layer.rules, *layer.pack_rules)]
        profiles = [profile for layer in layers for profile in layer.file.profiles]
        limits = [limit for layer in layers for limit in layer.file.limits]
        limits += [limit for profile in profiles for limit in profile.limits]
        denies_by_default = any(layer.file.default == "deny" for layer in layers)
        lists_tools = any(profile.lists_tools for profile in profiles)
        self.judges_hosted = denies_by_default or lists_tools or any(rule.hosted for rule in rules)
        self.watched_labels = frozenset(label for rule in rules for label in rule.after)
        self.traces = any(rule.provenance or rule.user_named is not None for rule in rules)
        self.needs_labels = bool(self.watched_labels)
        lifting = (Verdict.ALLOW, Verdict.ASK) if denies_by_default else (Verdict.ALLOW,)
        self._lifts_by_labels = any(rule.after and rule.effect in lifting for rule in rules)
        self.checked_tools = frozenset(tool for rule in rules if rule.result for tool in rule.result.tool)
        counts_conversations = any(limit.per == "conversation" for limit in limits)
        self.needs_conversation = self.needs_labels or counts_conversations or bool(self.checked_tools)

        self.text_formats = Catalog(layer.file for layer in layers)
        self.budgets = Budgets(layers)

        self._allowed = Decision(Verdict.ALLOW, revision=self.revision)
        self._reader = cache(self._make_reader)
        self._labeller = cache(self._make_labeller)
        self._ruleset = cache(self._make_ruleset)
        self._caller_layer = lru_cache(maxsize=4096)(self._make_caller_layer)
        self._cached_for_caller = lru_cache(maxsize=16_384)(self._make_for_caller)
        without_profiles = self._cached_for_caller("", "", Subject())  # Compiled now, not on the first call.
        self._for_everyone = None if profiles else without_profiles

    def tightened_by(self, other: "Policy") -> "Policy":
        """A policy that stops whatever either stops. `other` lifts nothing and sets no mode or workspace."""
        return Policy((*self.layers, *other.layers))

    def judge(self, call: Call, context: Context) -> Decision:
        """A call that cannot be judged is denied. Raises only DeadlineExceeded."""
        return self._judge(call, context, None)

    def explain(self, call: Call, context: Context) -> Explanation:
        reviews: list[Review] = []
        return describe(self._judge(call, context, reviews), reviews)

    def findings(self, call: Call, context: Context) -> list[Finding]:
        """Every rule that matches a step of the call."""
        reviews: list[Review] = []
        self._judge(call, context, reviews)
        return [finding for _, findings in reviews for finding in findings]

    def steps(self, call: Call, context: Context) -> list[Step]:
        """What the call would do, as the top layer reads it. Raises Unjudgeable past a limit."""
        caller = self._for_caller(context)
        return caller.layers[0].reader.steps_of(call, _in_workspace(context, caller))

    def profile(self, context: Context) -> Profile:
        return self._for_caller(context).profile

    def labels_earned(self, context: Context, calls: Iterable[Call] = ()) -> frozenset[str]:
        """The labels to store: `context.labels`, plus those of the history's calls and of `calls`."""
        labellers, context = self._labellers(context)
        calls = tuple(calls)
        return context.labels.union(*(labeller.earned(context, calls) for labeller in labellers))

    def labels_proven(self, context: Context) -> frozenset[str]:
        """`context.proven_labels`, plus the labels of the history's calls that have a result."""
        if not self._lifts_by_labels:
            return context.proven_labels
        labellers, context = self._labellers(context)
        return context.proven_labels.union(*(labeller.proven(context) for labeller in labellers))

    def labels_awaited(self, context: Context, call: Call) -> frozenset[str]:
        """The labels to add to `proven_labels` once `call` has its result."""
        if not self._lifts_by_labels:
            return frozenset()
        labellers, context = self._labellers(context)
        return frozenset(label for labeller in labellers for label in labeller.proven_by(call, context))

    def _labellers(self, context: Context) -> tuple[list[Labeller], Context]:
        caller = self._for_caller(context)
        labellers = [layer.rules.labeller for layer in caller.layers if layer.rules.labeller]
        return labellers, _in_workspace(context, caller)

    def _judge(self, call: Call, context: Context, reviews: list[Review] | None) -> Decision:
        try:
            caller = self._for_caller(context)
            context = _in_workspace(context, caller)
            findings: list[Finding] = []
            charges: list[Charge] = []
            stops: list[Decision] = []
            reader = None
            for layer in caller.layers:
                if layer.reader is not reader:
                    reader = layer.reader
                    steps = reader.steps_of(call, context)
                found = layer.rules.review(steps, context)
                for profile in layer.tool_lists:
                    found += review_tools(profile, steps)
                findings += found
                if reviews is not None:
                    reviews.append((steps, found))
                if layer.limits and not call.hosted:
                    charged, stopped = layer.limits.review(steps, context)
                    charges += charged
                    stops += stopped
            decision = self._decide(findings, stops, charges, caller)
            for step in steps:
                if step.writes and (step.contents or step.reads or step.deletes):
                    return replace(decision, writes=True)
            return decision
        except Unjudgeable as error:
            problem = str(error)
        except RecursionError:
            problem = "it is nested too deeply"
        except (DeadlineExceeded, KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # A panic in a Rust library is no Exception.
            log.exception("The policy engine failed, so the call is denied")
            problem = "the policy engine failed on it"
        reason = f"This call cannot be judged: {problem}. Make it simpler and try again."
        return Decision(Verdict.DENY, UNJUDGEABLE, reason, self.revision)

    def _decide(
        self, findings: list[Finding], stops: list[Decision], charges: list[Charge], caller: _CallerPolicy
    ) -> Decision:
        if not (findings or stops or charges):
            return self._allowed
        decisions = [finding.decision() for finding in findings if not finding.lifted_by] + stops
        winner = max(decisions, key=_severity, default=self._allowed)
        observed = tuple(dict.fromkeys(name for decision in decisions for name in decision.observed))
        if origin := next((decision.origin for decision in decisions if decision.origin), None):
            winner = replace(winner, origin=winner.origin or origin)
        if winner.verdict is Verdict.DENY:
            return replace(winner, revision=self.revision, observed=observed)
        charges = [replace(charge, exceeded=caller.with_approver(charge.exceeded)) for charge in charges]
        winner = caller.with_approver(winner, max((decision.wait for decision in decisions), default=0))
        return replace(winner, revision=self.revision, observed=observed, charges=tuple(charges))

    def _for_caller(self, context: Context) -> _CallerPolicy:
        return self._for_everyone or self._cached_for_caller(context.agent, context.team, context.subject)

    def _make_for_caller(self, agent: str, team: str, subject: Subject) -> _CallerPolicy:
        layers = []
        matching: list[list[CallerProfile]] = []
        for depth, layer in enumerate(self.layers):
            written = layer.file.profiles
            active = tuple(at for at, each in enumerate(written) if applies(each, agent, team, subject))
            matching.append([written[at] for at in active])
            layers.append(self._caller_layer(depth, active))
        profiles = [each for of_layer in matching for each in of_layer]
        wait = max((each.wait for each in profiles), default=0)
        staff = any(each.approver == "staff" for each in profiles)
        return _CallerPolicy(tuple(layers), combine(matching, agent, team, subject), wait, staff)

    def _make_caller_layer(self, depth: int, active: tuple[int, ...]) -> _CallerLayer:
        """`active` holds the positions of the layer's profiles that apply."""
        layer = self.layers[depth]
        profiles = [layer.file.profiles[at] for at in active]
        packs = tuple(sorted({name for at in active for name in layer.profile_packs[at]}))
        limits = [*layer.limits, *(entry for at in active for entry in layer.profile_limits[at])]
        return _CallerLayer(
            self._reader(depth),
            self._ruleset(depth, packs),
            tuple(each for each in profiles if each.lists_tools),
            Limits(limits, self.revision, shared=depth == 0) if limits else None,
        )

    def _make_reader(self, depth: int) -> StepReader:
        """A layer inherits the `tools:` of the layers above. Its own never change how those read a call."""
        if depth and not self.layers[depth].file.tools:
            return self._reader(depth - 1)
        inherited = self.layers[: depth + 1]
        shapes = {name: shape for layer in inherited for name, shape in layer.file.tools.items()}
        return StepReader(shapes, rereads_arguments=any(layer.rereads_arguments for layer in self.layers))

    def _make_labeller(self, depth: int) -> Labeller:
        return Labeller(self.layers[depth].all_labels(self.layers[:depth]), self._reader(depth), depth)

    def _make_ruleset(self, depth: int, extra_packs: tuple[str, ...]) -> RuleSet:
        layer = self.layers[depth]
        # Only the top layer gets the default pack: a second copy would undo the top layer's exceptions.
        packs = layer.listed_packs if depth else layer.packs
        rules = [*layer.rules, *layer.rules_of([*packs, *extra_packs])]
        labeller = self._labeller(depth) if any(entry.spec.uses_flow for entry in rules) else None
        for team_depth, team in enumerate(self.layers):
            if layer in team.above:
                disabled = team.disabled_above & layer.liftable
                rules = [entry for entry in rules if entry.spec.id not in disabled]
                rules += self._team_exceptions(team_depth, layer.liftable)
        rules = [self._with_trusted(entry, depth) for entry in rules]
        return RuleSet(
            rules,
            self._reader(depth),
            labeller,
            layer.observed,
            denies_by_default=layer.file.default == "deny",
        )

    def _with_trusted(self, entry: RuleEntry, depth: int) -> RuleEntry:
        """A team's `trusted:` counts for the rules of a layer above only where they are liftable."""
        if not entry.spec.provenance and entry.spec.user_named is None:
            return entry
        layer = self.layers[depth]
        teams = [team for team in self.layers if layer in team.above and entry.spec.id in layer.liftable]
        trusting = (*layer.above, layer, *teams)
        return replace(entry, trusted=tuple(name for each in trusting for name in each.file.trusted))

    def _team_exceptions(self, depth: int, liftable: frozenset[str]) -> Iterator[RuleEntry]:
        """A team's `allow` rules, narrowed to what the layer above lets teams lift."""
        allowlists = DEFAULT_DENY in liftable
        for entry in self.layers[depth].rules:
            lifts = entry.lifts & liftable
            if entry.permits and (allowlists or lifts):
                labeller = self._labeller(depth) if entry.spec.uses_flow else None
                yield replace(entry, lifts=lifts, allowlists=allowlists, labeller=labeller)


def _in_workspace(context: Context, caller: _CallerPolicy) -> Context:
    return replace(context, workspace=caller.profile.workspace) if caller.profile.workspace else context


def _severity(decision: Decision) -> tuple[bool, ...]:
    verdict = decision.verdict
    stops = verdict is Verdict.DENY, verdict is Verdict.ASK, decision.staff_approves, bool(decision.rule)
    return (
        *stops,
        decision.origin is None,
    )  # A rule about the call itself says more than where a value is from.


def _revision(layers: Sequence[Layer]) -> str:
    """Changes with any file's text, and with the built-in rules when callgate is upgraded."""
    documents = []
    for layer in layers:
        documents += [layer.document, *(entry.document for entry in layer.pack_rules)]
    return sha256("\0".join(each.text for each in dict.fromkeys(documents)).encode()).hexdigest()[:12]
