"""Judges logged calls again, to show what a new policy would do differently.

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
from policy.types import Call, Charge, Decision, Json, Part, Verdict
from proxy.active_policy.compose import without_tools
from proxy.common.hidden_characters import visible
from proxy.policy_loader import loaded
from proxy.reporting.summaries import gist
from proxy.settings import Settings
from proxy.settings.paths import own_paths
from proxy.store import Filter, Record, Store, controls
from proxy.store.controls import Controls

MAX_EXAMPLES = 5  # For each kind of change, the latest.
PROGRESS_SECONDS = 0.25
SWEEP_EVERY = 100_000  # Charges between two sweeps for counters that have run out.
OWN_RULES = "callgate."  # These rules use what is not logged: the reply, processors, the proxy's files.
BLOCKED_TOOL = "profile.tools"

MASKED = "the arguments were masked, cut or erased"
NEEDS_CONVERSATION = "a rule needs the conversation, which is not logged"
NEEDS_CLAIMS = "a rule needs the token's claims, which are not logged"
NOT_BY_POLICY = "the verdict was callgate's own, and not a rule's"

Listener = Callable[[Record, Decision | str], None]  # Text says why the verdict is unknown.

_STRICTNESS: dict[str, int] = {Verdict.ALLOW: 0, Verdict.ASK: 1, Verdict.DENY: 2}


class Example(Struct, frozen=True):
    id: str
    agent: str
    tool: str
    gist: str


class Change(Struct):
    """Calls that go from one verdict and rule to another."""

    was: str
    was_rule: str
    now: str
    now_rule: str
    calls: int = 0
    examples: list[Example] = []


class Report(Struct):
    progress: float = 0  # From 0 to 1, which only the last report has.
    calls: int = 0
    same: int = 0
    unknown: dict[str, int] = {}  # By cause.
    changes: list[Change] = []  # The most frequent first.

    @property
    def changed(self) -> int:
        return sum(change.calls for change in self.changes)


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


def logged_verdict(record: Record) -> str:
    """The verdict that the policy gave. A call that a person approved is logged as allowed."""
    return "ask" if "approved_by" in (record.detail or ()) else record.verdict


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


class Replay:
    """Replays under `policy`: the organisation's (team files are then added), or one team's."""

    def __init__(self, policy: Policy, settings: Settings) -> None:
        self.listeners: list[Listener] = []  # Called for each call whose verdict is changed or unknown.
        files = settings.team_files
        self._policy, self._settings, self._own_paths = policy, settings, own_paths(settings)
        self._teams = {name: load(path, policy) for name, path in files.items() if len(policy.layers) == 1}
        self._controls: dict[str, Controls] = {}
        self._blocking = cache(without_tools)
        self._limits = _Limits()
        self._changes: dict[tuple[str, str, str, str], Change] = {}
        self._report = Report()

    async def run(self, store: Store, wanted: Filter) -> AsyncIterator[Report]:
        """Goes through the calls that were logged before it began, and reports as it goes."""
        if self._settings.fleet.enrolled:  # The new policy then only tightens the organisation's.
            self._policy = (await loaded(self._settings, store)).with_fleet_policy(self._policy)
        await store.db.migrate(controls.SCHEMA)
        _, self._controls = await controls.changed_since(store.db, 0)
        first, last, due = 0, await store.search.last_seq(), 0.0
        async for records in store.search.stream(replace(wanted, kind="call")):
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
        self._report.progress = progress
        self._report.changes = sorted(self._changes.values(), key=lambda change: -change.calls)
        return self._report

    def _add(self, record: Record) -> None:
        report = self._report
        report.calls += 1
        was = logged_verdict(record)
        outcome = self._judge(record, was)
        if isinstance(outcome, Decision) and outcome.verdict == was:
            report.same += 1
            return
        for listener in self.listeners:
            listener(record, outcome)
        if isinstance(outcome, str):
            report.unknown[outcome] = report.unknown.get(outcome, 0) + 1
        else:
            key = was, record.rule, str(outcome.verdict), outcome.rule
            change = self._changes.setdefault(key, Change(*key))
            change.calls += 1
            example = Example(record.id, record.agent, record.tool, visible(gist(record)))
            others = [each for each in change.examples if each.gist != example.gist]
            change.examples = [example, *others[: MAX_EXAMPLES - 1]]

    def _judge(self, record: Record, was: str) -> Decision | str:
        """The new decision, or why it is unknown."""
        if not record.exact:
            return MASKED
        if was not in _STRICTNESS:
            return NOT_BY_POLICY
        policy, history = self._teams.get(record.team, self._policy), MissingHistory()
        if record.rule == BLOCKED_TOOL and record.agent in self._controls:  # No new policy lifts these.
            policy = self._blocking(policy, self._controls[record.agent].blocked_tools)
        claims = _MissingClaims()
        context = record.as_context(
            history=history,
            transcript=history,
            own_paths=self._own_paths,
            conversation=record.conversation,
            claims=claims,
        )
        decision = policy.judge(record.as_call(), context)
        if claims.was_read:
            return NEEDS_CLAIMS
        if record.rule.startswith(OWN_RULES) and decision.rule != record.rule:
            return NOT_BY_POLICY
        if decision.charges and (decision.verdict is Verdict.ALLOW or record.verdict == Verdict.ALLOW):
            decision = self._limits.apply(decision, record.time)
        if (history.was_read or history.was_searched) and _depends_on_history(
            policy, record, was, decision, history
        ):
            return NEEDS_CONVERSATION
        return decision


def _depends_on_history(
    policy: Policy, record: Record, was: str, decision: Decision, history: MissingHistory
) -> bool:
    """Whether the conversation could have turned the verdict."""
    step = _STRICTNESS[decision.verdict] - _STRICTNESS[was]
    if step < 0:  # The old rule may still hold, by a script or a label that is out of sight.
        return history.was_read or any(record.rule in layer.stopping_ids for layer in policy.layers)
    if step == 0:
        return history.was_read and decision.verdict is not Verdict.DENY
    # Of all that a conversation holds, only the user's own words, labels and results can let a call through.
    rules = (entry.spec for layer in policy.layers for entry in (*layer.rules, *layer.pack_rules))
    return history.was_read and any(
        (rule.user_named is not None and rule.id == decision.rule)
        or (rule.unless_result and rule.id == decision.rule)
        or (rule.effect is Verdict.ALLOW and (rule.after or rule.after_result or rule.user_named is not None))
        for rule in rules
    )
