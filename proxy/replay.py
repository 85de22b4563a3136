"""Judges logged calls under a draft and under the policy in force, to show what the draft would change.

The log has each call but not its conversation. A verdict that would need the conversation, or arguments that
the log does not have whole, is reported as unknown and never guessed.
"""

import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from policy import Policy, load
from policy.authoring.switches import listed_rules
from policy.rules.ruleset import PROFILE_TOOLS
from policy.schema.model import Rule
from policy.types import Call, Charge, Context, Decision, Json, Mode, Part, Verdict
from proxy.active_policy.dry_run import Effect, effect_of
from proxy.active_policy.manager import PolicyManager
from proxy.common.hidden_characters import visible
from proxy.reporting.summaries import gist
from proxy.settings import Settings
from proxy.settings.paths import own_paths
from proxy.store import Filter, Record, Store
from proxy.store.outcomes import CALLS

MAX_EXAMPLES = 5  # For each kind of change, the latest.
PROGRESS_SECONDS = 0.25
SWEEP_EVERY = 100_000  # Charges between two sweeps for counters that have run out.
OWN_RULES = "callgate."  # These rules use what is not logged: the reply, processors, the proxy's files.

UNKNOWN = "unknown"
MASKED = "the arguments were masked, cut or erased"
NEEDS_CONVERSATION = "a rule needs the conversation, which is not logged"
NEEDS_CLAIMS = "a rule needs the token's claims, which are not logged"
NOT_BY_POLICY = "the verdict was callgate's own, and not a rule's"
TEAM_REFUSED = "the team's policy file does not load"

_STOPS = (Verdict.ASK, Verdict.DENY)


class Example(Struct, frozen=True):
    id: str
    agent: str
    tool: str
    gist: str

    @classmethod
    def of(cls, record: Record) -> "Example":
        return cls(record.id, record.agent, record.tool, visible(gist(record)))


class Comparison(Struct, frozen=True):
    was: Effect
    now: Effect  # Named UNKNOWN if it cannot be told.
    reason: str = ""  # The new rule's message, or why it is unknown.


class Group(Struct):
    """Calls that change in the same way, or are unknown for the same reason."""

    kind: Comparison
    calls: int = 0
    examples: list[Example] = []
    seqs: list[int] = []  # Of all its calls, the oldest first. Only the last report has them.


class Report(Struct):
    progress: float = 0  # From 0 to 1, which only the last report has.
    calls: int = 0
    same: int = 0
    changes: list[Group] = []  # The most frequent first.
    unknowns: list[Group] = []

    @property
    def changed(self) -> int:
        return sum(group.calls for group in self.changes)

    @property
    def unknown(self) -> int:
        return sum(group.calls for group in self.unknowns)


class MissingHistory:
    """Stands in for the conversation, and notes whether a rule looked at it."""

    def __init__(self) -> None:
        self.was_read = self.was_searched = False

    def parts(self) -> Sequence[Part]:
        self.was_read = True
        return ()

    def description(self, tool: str) -> str:
        return ""

    def schema(self, tool: str) -> Json | None:
        self.was_read = True
        return None

    def calls_mentioning(self, word: str) -> Sequence[Call]:
        self.was_searched = True
        return ()


class _MissingClaims(dict[str, Any]):
    """Notes whether a condition looked at the claims."""

    was_read = False

    def items(self) -> Any:
        self.was_read = True
        return super().items()


def _logged(record: Record) -> Decision:
    """What the policy said at the time. A call that spent an approval is logged as allowed."""
    detail = record.detail or {}
    verdict = Verdict.ASK if "approved_by" in detail else Verdict(record.verdict)
    observed = detail.get("observed")
    return Decision(
        verdict, record.rule, observed=tuple(map(str, observed)) if isinstance(observed, list) else ()
    )


class _Limits:
    """The counters of a policy's limits, run on the log's own clock."""

    def __init__(self) -> None:
        self._charges: dict[str, deque[tuple[float, float]]] = {}  # When each ends, and its amount.
        self._totals: dict[str, float] = {}
        self._until_sweep = SWEEP_EVERY

    def apply(self, decision: Decision, now: float) -> Decision:
        for charge in decision.charges:
            stops = charge.exceeded.verdict is not Verdict.ALLOW
            if round(self._total(charge.key, now) + charge.amount, 9) > charge.cap and stops:
                return charge.exceeded
        for charge in decision.charges:
            self._count(charge, now)
        return decision

    def _total(self, key: str, now: float) -> float:
        charges = self._charges.get(key)
        while charges and charges[0][0] <= now:
            self._totals[key] -= charges.popleft()[1]
        return self._totals.get(key, 0)

    def _count(self, charge: Charge, now: float) -> None:
        self._charges.setdefault(charge.key, deque()).append((now + charge.window, charge.amount))
        self._totals[charge.key] = self._totals.get(charge.key, 0) + charge.amount
        self._until_sweep -= 1
        if not self._until_sweep:
            self._charges = {
                key: open_ for key, open_ in self._charges.items() if open_ and open_[-1][0] > now
            }
            self._totals = {key: self._totals[key] for key in self._charges}
            self._until_sweep = SWEEP_EVERY + len(self._charges)


def _reads_conversation(rule: Rule) -> bool:
    return bool(rule.uses_flow or rule.invalid_arguments or rule.result or rule.provenance)


class _Rules:
    """What a replay must know of one policy's rules."""

    def __init__(self, policy: Policy) -> None:
        rules = [rule for rule in listed_rules(policy) if rule.state != "off"]
        self.enforced = {rule.spec.id for rule in rules if rule.state == "enforce"}
        self.has_limits = any(layer.limits or any(layer.profile_limits) for layer in policy.layers)
        reading = [rule for rule in rules if _reads_conversation(rule.spec)]
        self.of_conversation: set[tuple[str, str]] = {(rule.state, repr(rule.spec)) for rule in reading}
        self.of_conversation |= {
            ("label", repr(each)) for layer in policy.layers for each in layer.file.labels
        }
        # Of a conversation, only the user's own words, labels and results can let a call through.
        specs = [rule.spec for rule in reading]
        self._liftable = {spec.id for spec in specs if spec.user_named is not None or spec.unless_result}
        self._has_exceptions = any(
            spec.effect is Verdict.ALLOW and (spec.after or spec.after_result or spec.user_named is not None)
            for spec in specs
        )

    def conversation_may_lift(self, rule: str) -> bool:
        return self._has_exceptions or rule in self._liftable


class _Judged(Struct, frozen=True):
    """One policy's view of a logged call."""

    policy: Policy
    context: Context
    mode: Mode
    decision: Decision
    history: MissingHistory
    read_claims: bool = False

    @property
    def effect(self) -> Effect:
        return effect_of(self.decision, self.mode)


class Replay:
    """Compares `draft` with `in_force` or, if that is None, with the verdicts in the log."""

    def __init__(self, draft: PolicyManager, in_force: PolicyManager | None, settings: Settings) -> None:
        self.listeners: list[Callable[[Record, Comparison], None]] = []  # For each changed or unknown call.
        self._draft, self._in_force, self._own_paths = draft, in_force, own_paths(settings)
        self._draft_limits, self._limits_in_force = _Limits(), _Limits()
        self._rules, self._default = cache(_Rules), load(None)
        self._groups: dict[Comparison, Group] = {}
        self._calls = self._same = 0

    async def run(self, store: Store, wanted: Filter) -> AsyncIterator[Report]:
        """Goes through the calls that were logged before it began, and reports as it goes."""
        first, last, due = 0, await store.search.last_seq(), 0.0
        async for records in store.search.stream(replace(wanted, kind="call", outcome=CALLS)):
            first = first or records[0].seq
            for record in records:
                if record.seq <= last:
                    self._add(record)
            if records[-1].seq >= last:
                break
            if time.monotonic() >= due:
                due = time.monotonic() + PROGRESS_SECONDS
                yield self._report_at((records[-1].seq - first) / (last - first))
        yield self._report_at(1)

    def _report_at(self, progress: float) -> Report:
        report = Report(progress, self._calls, self._same)
        for group in sorted(self._groups.values(), key=lambda group: -group.calls):
            groups = report.unknowns if group.kind.now.name == UNKNOWN else report.changes
            groups.append(group if progress == 1 else replace(group, seqs=[]))
        return report

    def _add(self, record: Record) -> None:
        self._calls += 1
        found = self._compare(record)
        if found.was.name == found.now.name:
            self._same += 1
            return
        for listener in self.listeners:
            listener(record, found)
        kind = replace(found, was=Effect("")) if found.now.name == UNKNOWN else replace(found, reason="")
        group = self._groups.setdefault(kind, Group(kind))
        group.calls += 1
        group.seqs.append(record.seq)
        example = Example.of(record)
        others = [each for each in group.examples if each.gist != example.gist]
        group.examples = [example, *others[: MAX_EXAMPLES - 1]]

    def _compare(self, record: Record) -> Comparison:
        logged = _logged(record)
        was = effect_of(logged, Mode.OBSERVE if record.mode == Mode.OBSERVE else Mode.ENFORCE)

        def unknown(reason: str) -> Comparison:
            return Comparison(was, Effect(UNKNOWN), reason)

        if not record.exact:
            return unknown(MASKED)
        if any(each and each.is_refused(record.team) for each in (self._draft, self._in_force)):
            return unknown(TEAM_REFUSED)
        after = self._judge(self._draft, self._draft_limits, record)
        before = self._judge(self._in_force, self._limits_in_force, record, after) if self._in_force else None
        if before:
            was = before.effect
            if (before.policy.revision, before.mode) == (after.policy.revision, after.mode):
                return Comparison(was, was)
        if after.read_claims or (before and before.read_claims):
            return unknown(NEEDS_CLAIMS)
        if logged.verdict in _STOPS and self._stop_is_unseen(record, before or after):
            if record.rule.startswith(OWN_RULES):
                return unknown(NOT_BY_POLICY)
            if (
                record.rule in self._rules(after.policy).enforced
                and after.decision.verdict is not Verdict.DENY
            ):
                return unknown(NEEDS_CONVERSATION)
            was = effect_of(logged, (before or after).mode)
        if self._conversation_matters(logged, was, before, after):
            return unknown(NEEDS_CONVERSATION)
        return Comparison(was, after.effect, after.decision.reason)

    def _judge(
        self, policies: PolicyManager, limits: _Limits, record: Record, draft: _Judged | None = None
    ) -> _Judged:
        """Given the `draft`'s view, the work is spared where the log or that view has the answer."""
        history, claims = MissingHistory(), _MissingClaims()
        missing = {"history": history, "transcript": history, "claims": claims}
        context = record.as_context(own_paths=self._own_paths, conversation=record.conversation, **missing)
        context = policies.named(context)
        policy, mode = policies.of_caller(context)
        if self._in_force is None:  # Blocks and modes that were set since are no part of the draft.
            policy = policy if record.rule == PROFILE_TOOLS else policies.of_team(context.team)
            mode = policy.profile(context).mode or (
                Mode.OBSERVE if record.mode == Mode.OBSERVE else Mode.ENFORCE
            )
        if draft and draft.policy.revision == policy.revision:
            return replace(draft, mode=mode)
        is_plain = record.verdict == Verdict.ALLOW and not record.detail
        if draft and is_plain and record.revision == policy.revision and not self._rules(policy).has_limits:
            return _Judged(policy, context, mode, Decision(Verdict.ALLOW), history)
        decision = policy.judge(record.as_call(), context)
        if decision.charges and (decision.verdict is Verdict.ALLOW or record.verdict == Verdict.ALLOW):
            decision = limits.apply(decision, record.time)
        return _Judged(policy, context, mode, decision, history, claims.was_read)

    def _stop_is_unseen(self, record: Record, judged: _Judged) -> bool:
        """Whether the logged rule stopped the call for something that the log does not have."""
        if judged.decision.rule == record.rule:
            return False
        looked = judged.history.was_read or judged.history.was_searched
        if not (
            record.rule.startswith(OWN_RULES)
            or (looked and record.rule in self._rules(judged.policy).enforced)
        ):
            return False
        return all(
            found.rule != record.rule for found in judged.policy.findings(record.as_call(), judged.context)
        )

    def _conversation_matters(
        self, logged: Decision, was: Effect, before: _Judged | None, after: _Judged
    ) -> bool:
        if was.name != after.effect.name:
            for side in filter(None, (before, after)):
                rule = side.effect.rule
                is_unconfirmed = (
                    side.history.was_read and rule and rule not in (logged.rule, *logged.observed)
                )
                if is_unconfirmed and self._rules(side.policy).conversation_may_lift(rule):
                    return True
        if not after.history.was_read or after.decision.verdict is Verdict.DENY:
            return False
        known = before.policy if before else self._default
        return not self._rules(after.policy).of_conversation <= self._rules(known).of_conversation
