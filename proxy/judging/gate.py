"""Decides on a turn's calls: policy, then approvals and limits, then the log."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from policy.types import Call, Decision, Mode, Verdict
from proxy.common.caller import Caller
from proxy.common.errors import ProxyError
from proxy.dialects.turn import PendingCall, Turn, tokens_of
from proxy.judging import denial_text
from proxy.judging.context import RequestContext
from proxy.judging.decider import CallDecider, Review
from proxy.judging.protocols import PolicySource
from proxy.store import Record, Store, StoreUnavailable
from proxy.store.approvals import ApprovalResult

MAX_WAIT_SECONDS = 120  # For approvals, in all for one response. Clients give up at 300.
MAX_CALLS = 1024  # In one turn.
POLL_SECONDS = 0.2  # Between checks for a changed policy, while a call waits for approval.

_WITH_ANOTHER = Decision(Verdict.DENY, denial_text.SEQUENCE, denial_text.ANOTHER_STOPPED)


class Ruling(Struct):
    decision: Decision
    record: Record
    approval: ApprovalResult | None = None


class Gate:
    def __init__(self, store: Store, policies: PolicySource) -> None:
        self._store, self._policies = store, policies
        # Awaited before an approved call is released. Each may raise ProxyError to withhold it.
        self.before_release: list[Callable[[Caller], Awaitable[None]]] = []
        self.listeners: list[Callable[[Record], None]] = []  # Called with every logged record.
        self.on_request: list[Callable[[Record], None]] = []  # Called with each new request for approval.

    async def judge_turn(
        self, ctx: RequestContext, turn: Turn, size: int, review: Review | None
    ) -> list[Ruling]:
        """Judges a turn's native calls. If `turn.rejection` is set, none of them runs."""
        for call in turn.hosted:
            ran = ctx.record(kind="hosted", tool=call.tool, arguments=call.arguments, verdict=Verdict.ALLOW)
            self.add(ran)
        if not turn.rejection:
            return await self.judge(ctx, turn.pending_calls, size=size, review=review)
        for pending in turn.pending_calls:
            pending.error = denial_text.TURN_REFUSED
        return []

    async def judge(
        self, ctx: RequestContext, pending_calls: list[PendingCall], *, size: int, review: Review | None
    ) -> list[Ruling]:
        """Logs each call, and gives those that must not run an `error`. `review` may tighten a decision."""
        deciders = self._deciders(ctx, pending_calls, size, review)
        rulings: dict[CallDecider, Ruling] = {}
        waited = None
        # The policy may change during a wait for approval, so each wait causes another pass over all calls.
        while waited != ctx.waited:
            waited = ctx.waited
            await self._judge_each(ctx, deciders, rulings)
        return list(rulings.values())

    async def judge_together(
        self, ctx: RequestContext, pending_calls: list[PendingCall], size: int, review: Review | None
    ) -> list[Ruling]:
        """Like `judge`, for calls that are released all or none. After a denial, nobody is asked."""
        if len(pending_calls) == 1 or ctx.mode is Mode.OBSERVE:
            return await self.judge(ctx, pending_calls, size=size, review=review)
        deciders, context = self._deciders(ctx, pending_calls, size, review), ctx.policy_context
        decisions: dict[CallDecider, Decision] = {}
        for decider in deciders:
            decisions[decider] = await decider.decide(context)
            context = replace(context, turn=(*context.turn, decider.pending.call))
        is_denied = any(decision.verdict is Verdict.DENY for decision in decisions.values())
        rulings: dict[CallDecider, Ruling] = {}
        waited, is_stopped = ctx.waited, False
        # Whatever may yet be stopped comes first, so that the others are not logged as allowed.
        for decider in sorted(deciders, key=lambda each: _sureness(decisions[each])):
            verdict = decisions[decider].verdict
            is_moot = verdict is not Verdict.DENY if is_denied else is_stopped and verdict is Verdict.ALLOW
            rulings[decider] = await self._settle(decider, _WITH_ANOTHER if is_moot else decisions[decider])
            is_stopped |= bool(decider.pending.error)
        while waited != ctx.waited and not any(pending.error for pending in pending_calls):
            waited = ctx.waited
            await self._judge_each(ctx, deciders, rulings)
        if any(pending.error for pending in pending_calls):
            await self._ask_again(rulings, decisions)
        return list(reversed(rulings.values()))

    async def _ask_again(
        self, rulings: dict[CallDecider, Ruling], decisions: dict[CallDecider, Decision]
    ) -> None:
        """An approval is spent, though its call is withheld with the others. The next try needs a new one."""
        for decider, ruling in rulings.items():
            if ruling.approval and not decider.pending.error:
                await self._close(decider, ruling.approval.request, withheld=True)
                rulings[decider] = await self._settle(decider, replace(decisions[decider], wait=0))

    def _deciders(
        self, ctx: RequestContext, pending_calls: list[PendingCall], size: int, review: Review | None
    ) -> list[CallDecider]:
        if len(pending_calls) > MAX_CALLS:
            message = f"the model made over {MAX_CALLS} calls in one turn"
            raise ProxyError(502, "too_many_calls", message, retry=False)
        return [CallDecider(self._policies, ctx, pending, size, review) for pending in pending_calls]

    async def _judge_each(
        self, ctx: RequestContext, deciders: list[CallDecider], rulings: dict[CallDecider, Ruling]
    ) -> None:
        stopped_sequences: dict[str, str] = {}
        context = ctx.policy_context
        for decider in deciders:
            pending, earlier = decider.pending, rulings.get(decider)
            stopped = stopped_sequences.get(pending.sequence)
            if not earlier:
                rulings[decider] = await self._settle(decider, await decider.decide(context, stopped))
            elif not pending.error and (decision := await decider.recheck_allowed(context, stopped)):
                approval = await self._if_valid(decider, earlier.approval, earlier.decision, decision)
                # Its limits have counted it already.
                rulings[decider] = await self._settle(decider, replace(decision, charges=()), approval)
            if pending.error and pending.sequence:
                stopped_sequences.setdefault(pending.sequence, pending.call.tool)
            elif not pending.error and decider is not deciders[-1]:
                context = replace(context, turn=(*context.turn, pending.call))

    async def _settle(
        self, decider: CallDecider, decision: Decision, approval: ApprovalResult | None = None
    ) -> Ruling:
        """Applies what only the store knows: whether someone approved, and whether a limit is used up."""
        ctx, pending, charges = decider.ctx, decider.pending, list(decision.charges)
        while True:
            if decision.verdict is Verdict.ASK and ctx.mode is Mode.ENFORCE:
                if not approval:
                    ask_record = decider.record(decision)
                    outcome = await self._ask(decider, ask_record, decision)
                    if isinstance(outcome, Decision):
                        return await self._settle(decider, outcome)
                    if not (outcome and outcome.approved):
                        refusal = outcome and denial_text.refused(ask_record.rule, outcome.words)
                        pending.error = refusal or ask_record.told
                        return Ruling(decision, ask_record)
                    approval = outcome
                    if new := await self._recheck_approved(decider, approval):
                        approval = await self._if_valid(decider, approval, decision, new)
                        return await self._settle(decider, new, approval)
                decision = replace(decision, verdict=Verdict.ALLOW)
            if decision.verdict is not Verdict.ALLOW or not charges:
                break
            receipt = await self._store.counters.charge(charges)
            if receipt.exceeded is None:
                if ctx.mode is Mode.ENFORCE:  # In observe mode the agent has the call already.
                    ctx.receipts.append(receipt)
                break
            # The charges stay with the decision: who may approve depends on all of the call's limits.
            charge = charges[receipt.exceeded]
            decision = replace(charge.exceeded, charges=decision.charges)
            # If this limit turns out to let the call through, the next pass counts it regardless.
            charges[receipt.exceeded] = replace(charge, cap=math.inf)
        record = decider.record(decision, approval)
        if record.told:
            pending.error = record.told
            await self.commit(record)
        elif ctx.mode is Mode.ENFORCE:
            await self._store.log.keep(record)  # No call is released unlogged.
            self._notify(record)
        else:
            self.add(record)
        return Ruling(decision, record, approval)

    async def _ask(
        self, decider: CallDecider, ask_record: Record, decision: Decision
    ) -> ApprovalResult | Decision | None:
        """Returns the approver's answer, a changed policy's decision, or None if neither came in time."""
        ctx, backend = decider.ctx, self._policies.approvals_for(decision)
        if answer := await backend.spend(ask_record.fingerprint, ask_record.team):
            return answer
        request = await backend.request(ask_record)
        for listener in self.listeners + (self.on_request if request == ask_record.id else []):
            listener(ask_record)
        if (wait := min(decision.wait, MAX_WAIT_SECONDS - ctx.waited)) <= 0:
            return None
        started = time.monotonic()
        outcome = await _answer_or_new_decision(backend.wait(request, wait), decider)
        ctx.waited += time.monotonic() - started
        if isinstance(outcome, Decision) and outcome.verdict is Verdict.ALLOW:
            await self._close(decider, request)  # Otherwise a late approval would release a second call.
        return outcome

    async def _recheck_approved(self, decider: CallDecider, approval: ApprovalResult) -> Decision | None:
        """An approval must not overtake a block, rule or suspension that came before it."""
        await self._policies.catch_up()
        try:
            self._policies.admit(decider.ctx.caller)
            for check in self.before_release:
                await check(decider.ctx.caller)
        except ProxyError:
            await self._close(decider, approval.request, withheld=True)
            raise
        return await decider.recheck()

    async def _if_valid(
        self, decider: CallDecider, approval: ApprovalResult | None, old: Decision, new: Decision
    ) -> ApprovalResult | None:
        """`approval`, unless the `new` decision denies the call or needs a different approver."""
        approvals_for = self._policies.approvals_for
        if approval and (new.verdict is Verdict.DENY or approvals_for(new) is not approvals_for(old)):
            await self._close(decider, approval.request, withheld=True)
            return None
        return approval

    async def _close(self, decider: CallDecider, request: str, *, withheld: bool = False) -> None:
        await self._store.approvals.close(request, withheld=withheld)
        decider.closed_request = request

    async def refund(self, ctx: RequestContext) -> None:
        """Gives back what calls counted toward limits, when they are not released after all."""
        with suppress(StoreUnavailable):
            while ctx.receipts:
                await self._store.counters.refund(ctx.receipts.pop())

    async def check_offers(self, ctx: RequestContext, offers: list[Call]) -> None:
        """Refuses a request that offers a tool which the provider would run and policy does not allow."""
        for offer in offers:
            decision = ctx.policy.judge(offer, ctx.policy_context)
            if decision.verdict is Verdict.ALLOW:
                continue
            # The offer itself stays out of the log: it may hold a remote MCP server's token.
            record = ctx.record(kind="hosted", tool=offer.tool, verdict=Verdict.DENY, rule=decision.rule)
            record.reason = decision.reason
            if ctx.mode is Mode.OBSERVE:
                self.add(record)
                continue
            await self.commit(record)
            message = f'the policy rule "{decision.rule}" does not allow the provider-run tool {offer.tool}.'
            raise ProxyError(403, "hosted_tool_denied", f"{message} {decision.reason} (Decision {record.id})")

    def log_spend(self, ctx: RequestContext, turns: list[Turn]) -> None:
        """Logs the tokens of all rounds, since the agent's usage has only the last round's input."""
        if len(turns) <= 1:
            return
        input_tokens, output_tokens = tokens_of(turns) or (None, None)
        spend = {"rounds": len(turns), "input_tokens": input_tokens, "output_tokens": output_tokens}
        self.add(ctx.record(kind="spend", detail=spend))

    def add(self, record: Record) -> None:
        """Queues `record`, which is stored within a second."""
        self._store.log.add(record)
        self._notify(record)

    async def commit(self, record: Record) -> None:
        """Stores `record` before returning."""
        self._notify(record)
        await self._store.log.commit([record])

    def _notify(self, record: Record) -> None:
        for listener in self.listeners:
            listener(record)


def _sureness(decision: Decision) -> tuple[bool, ...]:
    return decision.verdict is not Verdict.DENY, decision.verdict is Verdict.ALLOW, not decision.charges


async def _answer_or_new_decision(
    answer: Awaitable[ApprovalResult | None], decider: CallDecider
) -> ApprovalResult | Decision | None:
    waiting = asyncio.ensure_future(answer)
    try:
        while True:
            await asyncio.wait([waiting], timeout=POLL_SECONDS)
            if waiting.done():
                return waiting.result()
            if decision := await decider.recheck():
                return decision
    finally:
        waiting.cancel()
