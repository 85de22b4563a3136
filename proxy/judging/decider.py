"""Asks the policy in force about one call, again whenever that policy changes, and builds its log record."""

import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from policy import Policy
from policy.types import Call, Context, DeadlineExceeded, Decision, Mode, Verdict
from proxy.common import slow_work
from proxy.common.memory import HOLDING
from proxy.dialects.turn import PendingCall
from proxy.judging import denial_text
from proxy.judging.context import RequestContext
from proxy.judging.protocols import PolicySource
from proxy.store import Record
from proxy.store.approvals import ApprovalResult, fingerprint

INLINE_CHARACTERS = 32 << 10  # Larger calls are judged on a thread, so that other streams keep moving.
INLINE_SECONDS = 0.01  # So are short ones that prove slow, such as nested loops.
INLINE_SECONDS_IF_BUSY = 0.0005  # For a team with slow work under way, which may send many more such calls.

Review = Callable[[PendingCall, Decision, Context], Awaitable[Decision]]

_STRICTNESS = (Verdict.ALLOW, Verdict.ASK, Verdict.DENY)


class CallDecider:
    """The policy may have changed since the request came, and may change again while the call is held."""

    def __init__(
        self,
        policies: PolicySource,
        ctx: RequestContext,
        pending: PendingCall,
        size: int,
        review: Review | None,
    ) -> None:
        self.ctx, self.pending = ctx, pending
        self.closed_request = ""  # The id of an approval request that a policy change made obsolete.
        self._policies, self._size, self._review = policies, size, review
        self._policy, self._context = ctx.policy, ctx.policy_context
        self._decision: Decision

    async def decide(self, context: Context, stopped: str | None = None) -> Decision:
        """`stopped` names the tool of an earlier call in the same sequence that will not run."""
        pending = self.pending
        self._context = context
        if pending.fault:
            return Decision(Verdict.DENY, denial_text.UNJUDGEABLE, pending.fault)
        if stopped:
            reason = f"it follows the stopped {stopped} call in the same sequence"
            return Decision(Verdict.DENY, denial_text.SEQUENCE, reason)
        self._policy = self._in_force()
        initial = self.ctx.policy
        decision = await judge_call(self._policy, pending.call, context, self._size)
        # Only the initial policy's labels were loaded. A new policy that needs others may only tighten.
        if self._policy is not initial and not self._policy.watched_labels <= initial.watched_labels:
            before = await judge_call(initial, pending.call, context, self._size)
            decision = max(decision, before, key=lambda each: _STRICTNESS.index(each.verdict))
        if request := self.ctx.request:  # Judging may have parsed it, and the call may now wait for a person.
            HOLDING.get().note("parsed", request.parsed_bytes)
        pending.writes = decision.writes
        self._decision = await self._review(pending, decision, context) if self._review else decision
        return self._decision

    async def recheck(self, context: Context | None = None, stopped: str | None = None) -> Decision | None:
        """The decision under a newer policy or after other calls. None if its effect is the same."""
        context = context or self._context
        is_same = self._in_force().revision == self._policy.revision and context.turn == self._context.turn
        if is_same and not stopped:
            return None
        before = _effect(self._decision)
        decision = await self.decide(context, stopped)
        return decision if _effect(decision) != before else None

    @property
    def fingerprint(self) -> str:
        """What an approval of the call covers."""
        caller, call = self.ctx.caller, self.pending.original or self.pending.call
        workspace = self.ctx.policy_context.workspace
        return fingerprint(
            caller.fingerprint, workspace, call.tool, call.arguments, caller.agent, caller.subject.id
        )

    def record(self, decision: Decision, approval: ApprovalResult | None = None) -> Record:
        ctx, pending = self.ctx, self.pending
        call = pending.original or pending.call
        record = ctx.record(
            tool=call.tool,
            arguments=call.arguments,
            verdict=decision.verdict,
            rule=decision.rule,
            reason=decision.reason,
        )
        record.revision = self._policy.revision
        if pending.original:
            record.masked = call != pending.call
        if decision.observed:
            add_detail(record, observed=list(decision.observed))
        if origin := decision.origin:
            add_detail(record, value=origin.value, source=origin.source)
        if approval:
            add_detail(record, approved_by=approval.login, decision=approval.request)
        if self.closed_request:
            add_detail(record, closes=self.closed_request)
        if decision.verdict is Verdict.ASK:
            if needs_staff(decision):
                add_detail(record, approver="staff")
            record.fingerprint = self.fingerprint
        if decision.verdict is not Verdict.ALLOW and ctx.mode is Mode.ENFORCE:
            record.told = self.told(decision, record.id)
        return record

    def told(self, decision: Decision, decision_id: str) -> str:
        return denial_text.told(decision, decision_id, shows_notes=self.ctx.shows_notes)

    def _in_force(self) -> Policy:
        return self._policies.of_caller(self.ctx.policy_context)[0]


class NotLoaded(DeadlineExceeded):
    """The verdict needs something from the ledger, which few calls do. Judge again after `load`."""

    def __init__(self, load: Callable[[], Awaitable[None]]) -> None:
        self.load = load


async def judge_call(policy: Policy, call: Call, context: Context, size: int) -> Decision:
    while True:
        try:
            return await _judge_somewhere(policy, call, context, size)
        except NotLoaded as missing:
            await missing.load()


async def _judge_somewhere(policy: Policy, call: Call, context: Context, size: int) -> Decision:
    """Judges a small call inline, and a large or slow call on a thread."""
    if size <= INLINE_CHARACTERS:
        seconds = INLINE_SECONDS_IF_BUSY if slow_work.is_busy_with_team() else INLINE_SECONDS
        try:
            return policy.judge(call, replace(context, deadline=time.monotonic() + seconds))
        except NotLoaded:
            raise
        except DeadlineExceeded:
            pass
    return await slow_work.run(size, policy.judge, call, context)


def needs_staff(decision: Decision) -> bool:
    """An approval also covers the call's limits, so a limit that needs staff rules out anyone else's."""
    return decision.staff_approves or any(charge.exceeded.staff_approves for charge in decision.charges)


def _effect(decision: Decision) -> tuple[object, ...]:
    """The parts of a decision that change what happens to the call."""
    limits = [(charge.key, charge.cap, _effect(charge.exceeded)) for charge in decision.charges]
    return decision.verdict, decision.rule, decision.staff_approves, limits


def add_detail(record: Record, **detail: object) -> None:
    record.detail = {**(record.detail or {}), **detail}
