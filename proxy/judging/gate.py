"""Decides on a turn's calls: policy, then approvals and limits, then the log."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count

from msgspec.structs import replace

from policy.types import Call, Decision, Mode, Verdict
from proxy.common.caller import Caller
from proxy.common.errors import ProxyError
from proxy.dialects.turn import PendingCall, Turn, tokens_of
from proxy.judging import denial_text
from proxy.judging.context import RequestContext
from proxy.judging.decider import CallDecider, Review, add_detail
from proxy.judging.protocols import PolicySource
from proxy.judging.ruling import Hold, Ruling, next_change
from proxy.store import Outcome, Record, Store, StoreUnavailable, outcome_entry
from proxy.store.approvals import MAX_WAIT_SECONDS

MAX_CALLS = 1024  # In one turn.

_WITH_ANOTHER = Decision(Verdict.DENY, denial_text.SEQUENCE, denial_text.ANOTHER_STOPPED)

OnHold = Callable[[list[Ruling]], Awaitable[None]]


class Gate:
    def __init__(self, store: Store, policies: PolicySource, policy_file: str = "") -> None:
        self._store, self._policies, self._policy_file = store, policies, policy_file
        # Awaited before an approved call is released. Each may raise ProxyError to withhold it.
        self.before_release: list[Callable[[Caller], Awaitable[None]]] = []
        self.listeners: list[Callable[[Record], None]] = []  # Called with every logged record.
        self.on_request: list[Callable[[Record], None]] = []  # Called with each new request for approval.

    async def judge_turn(
        self, ctx: RequestContext, turn: Turn, size: int, review: Review | None, on_hold: OnHold | None
    ) -> list[Ruling]:
        """Judges a turn's native calls. If `turn.rejection` is set, none of them runs."""
        for call in turn.hosted:
            ran = ctx.record(kind="hosted", tool=call.tool, arguments=call.arguments, verdict=Verdict.ALLOW)
            self.add(ran)
        if not turn.rejection:
            return await self.judge(ctx, turn.pending_calls, size=size, review=review, on_hold=on_hold)
        for pending in turn.pending_calls:
            pending.error = denial_text.TURN_REFUSED
        return []

    async def judge(
        self,
        ctx: RequestContext,
        pending_calls: list[PendingCall],
        *,
        size: int,
        review: Review | None,
        on_hold: OnHold | None = None,
        all_or_none: bool = False,
    ) -> list[Ruling]:
        """Logs each call, and gives those that must not run an `error`. `review` may tighten a decision.

        Calls that wait for approval all wait at once, and `on_hold` is awaited with them first.
        """
        if len(pending_calls) > MAX_CALLS:
            message = f"the model made over {MAX_CALLS} calls in one turn"
            raise ProxyError(502, "too_many_calls", message, retry=False)
        rulings = [Ruling(CallDecider(self._policies, ctx, each, size, review)) for each in pending_calls]
        all_or_none = all_or_none and len(rulings) > 1 and ctx.mode is Mode.ENFORCE
        if all_or_none:
            await self._decide_together(ctx, rulings)
        try:
            for waits in count():
                await self._settle_each(ctx, rulings, has_waited=bool(waits))
                if all_or_none and any(ruling.is_stopped for ruling in rulings):
                    await self._stop_the_rest(rulings)
                if not await self._log_and_hold(rulings, on_hold):
                    break
                started = time.monotonic()
                await next_change(rulings)
                ctx.waited += time.monotonic() - started
                await self._take_answers(rulings)
            return rulings
        finally:
            for ruling in rulings:
                if ruling.hold:  # The agent has left, or something failed.
                    ruling.hold.answer.cancel()
                    ctx.left_waiting.append(ruling.record.id)
                elif ruling.is_asked and ruling.approval and not ruling.is_logged:
                    self._note_unsent(ruling)

    async def _decide_together(self, ctx: RequestContext, rulings: list[Ruling]) -> None:
        """After a denial, nobody is asked and no approval is spent."""
        context = ctx.policy_context
        for ruling in rulings:
            ruling.start(await ruling.decider.decide(context))
            context = replace(context, turn=(*context.turn, ruling.pending.call))
        if any(ruling.decision.verdict is Verdict.DENY for ruling in rulings):
            for ruling in rulings:
                if ruling.decision.verdict is not Verdict.DENY:
                    ruling.start(_WITH_ANOTHER)

    async def _settle_each(self, ctx: RequestContext, rulings: list[Ruling], *, has_waited: bool) -> None:
        """One pass in the calls' order. Each wait causes another, as the policy may have changed."""
        stopped_sequences: dict[str, str] = {}
        context = ctx.policy_context
        for ruling in rulings:
            pending, stopped = ruling.pending, stopped_sequences.get(ruling.pending.sequence)
            if not ruling.is_decided:
                ruling.start(await ruling.decider.decide(context, stopped))
            elif has_waited and not ruling.is_stopped:
                decision = await ruling.decider.recheck(context, stopped) or ruling.newer
                if decision:
                    await self._revise(ruling, decision)
            if not ruling.is_settled:
                await self._settle(ruling)
            if ruling.is_stopped and pending.sequence:
                stopped_sequences.setdefault(pending.sequence, pending.call.tool)
            elif not ruling.is_stopped and ruling is not rulings[-1]:
                context = replace(context, turn=(*context.turn, pending.call))

    async def _take_answers(self, rulings: list[Ruling]) -> None:
        """Before any call is judged again, so that all are judged by what came before an approval."""
        for ruling in rulings:
            if (hold := ruling.hold) and hold.answer.done():
                ruling.hold, ruling.answer = None, hold.answer.result()
                ruling.was_overtaken = not ruling.answer and time.monotonic() < hold.deadline
                ruling.is_settled = ruling.is_stopped = not ruling.approval
                if ruling.approval:
                    await self._check_before_release(ruling)

    async def _settle(self, ruling: Ruling) -> None:
        """Applies what only the store knows: whether someone has answered, and whether a limit is used up."""
        ctx = ruling.decider.ctx
        while True:
            if ruling.decision.verdict is Verdict.ASK and ctx.mode is Mode.ENFORCE:
                if not ruling.approval:
                    backend = self._policies.approvals_for(ruling.decision)
                    ruling.answer = await backend.standing_answer(ruling.decider.fingerprint, ctx.caller.team)
                    if not ruling.approval:
                        left = 0 if ruling.answer else MAX_WAIT_SECONDS - ctx.waited
                        ruling.wait = max(min(ruling.decision.wait, left), 0)
                        break
                    await self._check_before_release(ruling)
                    if decision := await ruling.decider.recheck():
                        await self._revise(ruling, decision)
                        continue
                ruling.decision = replace(ruling.decision, verdict=Verdict.ALLOW)
            if ruling.decision.verdict is not Verdict.ALLOW or not ruling.charges:
                break
            receipt = await self._store.counters.charge(ruling.charges)
            if receipt.exceeded is None:
                if ctx.mode is Mode.ENFORCE:  # In observe mode the agent has the call already.
                    ctx.receipts.append(receipt)
                    ruling.receipt = receipt
                break
            # The charges stay with the decision: who may approve depends on all of the call's limits.
            charge = ruling.charges[receipt.exceeded]
            ruling.decision = replace(charge.exceeded, charges=ruling.decision.charges)
            # If this limit turns out to let the call through, the next pass counts it regardless.
            ruling.charges[receipt.exceeded] = replace(charge, cap=math.inf)
        ruling.is_settled = True
        goes_on = ruling.decision.verdict is Verdict.ALLOW or ruling.wait or ctx.mode is Mode.OBSERVE
        ruling.is_stopped = not goes_on
        if ruling.approval and ruling.is_stopped:  # By a limit.
            await self._revise(ruling, ruling.decision)
            ruling.is_settled = ruling.is_stopped = True

    async def _check_before_release(self, ruling: Ruling) -> None:
        """An approval must not overtake a block, rule or suspension that came before it."""
        assert ruling.approval
        caller = ruling.decider.ctx.caller
        await self._policies.catch_up()
        try:
            self._policies.admit(caller)
            for check in self.before_release:
                await check(caller)
        except ProxyError:
            await self._store.approvals.close(ruling.approval.request, withheld=True)
            raise

    async def _revise(self, ruling: Ruling, decision: Decision) -> None:
        """Starts over with another decision. An approval holds, if the same people would have to give it."""
        approvals_for, decider, approval = self._policies.approvals_for, ruling.decider, ruling.approval
        is_same_approver = approvals_for(decision) is approvals_for(ruling.decision)
        is_kept = approval and is_same_approver and decision.verdict is not Verdict.DENY
        if ruling.receipt:
            decider.ctx.receipts.remove(ruling.receipt)
            await self._store.counters.refund(ruling.receipt)
        if not is_kept:
            ruling.answer = None
            if ruling.hold:
                ruling.hold.answer.cancel()
                ruling.hold = None
            if approval or ruling.is_asked:  # Or a late approval would release a second call.
                decider.closed_request = approval.request if approval else ruling.record.id
                await self._store.approvals.close(decider.closed_request, withheld=bool(approval))
            self._supersede(ruling)
        ruling.start(decision)

    def _supersede(self, ruling: Ruling) -> None:
        if ruling.is_asked:
            self._store.log.add(outcome_entry(ruling.record, Outcome.SUPERSEDED))
            ruling.is_asked = False

    async def _stop_the_rest(self, rulings: list[Ruling]) -> None:
        """The calls of one message run together or not at all, so there is nothing left to wait for."""
        for ruling in rulings:
            if ruling.is_stopped:
                continue
            if ruling.hold:
                ruling.hold.answer.cancel()
                ruling.hold = None
                await self._store.approvals.end_hold([ruling.record.id])
            elif not ruling.wait or ruling.approval:
                await self._withhold(ruling)
            ruling.wait, ruling.is_settled, ruling.is_stopped = 0, True, True

    async def _withhold(self, ruling: Ruling) -> None:
        """An approval stays good for the next try. One from a fleet's console cannot, and is asked anew."""
        if not (approval := ruling.approval):
            return await self._revise(ruling, _WITH_ANOTHER)
        if not self._can_give_back(ruling):
            asked_anew = replace(ruling.decision, verdict=Verdict.ASK)
            await self._revise(ruling, _WITH_ANOTHER)
            return ruling.start(asked_anew)
        await self._store.approvals.give_back(approval.request)
        self._supersede(ruling)
        ruling.answer = None
        return await self._revise(ruling, _WITH_ANOTHER)

    def _can_give_back(self, ruling: Ruling) -> bool:
        return self._policies.approvals_for(ruling.decision) is self._store.approvals

    async def _log_and_hold(self, rulings: list[Ruling], on_hold: OnHold | None) -> bool:
        """Returns whether any call waits. While one does, none is logged as released."""
        is_waiting = any(ruling.is_waiting for ruling in rulings)
        new_holds = []
        for ruling in rulings:
            if ruling.is_logged or ruling.hold:
                continue
            if ruling.is_waiting:
                await self._hold(ruling)
                new_holds.append(ruling)
            elif ruling.is_stopped:
                await self._log_stopped(ruling)
            elif not is_waiting:
                await self._log_released(ruling)
        if new_holds and on_hold:
            await on_hold(new_holds)
        return is_waiting

    async def _hold(self, ruling: Ruling) -> None:
        ruling.record = record = ruling.decider.record(ruling.decision)
        record.told = ""  # The model gets nothing until the wait ends.
        add_detail(record, held_seconds=round(ruling.wait, 1))
        request = await self._ask(ruling)
        ruling.hold = Hold(self._policies.approvals_for(ruling.decision), request, ruling.wait)

    async def _ask(self, ruling: Ruling) -> str:
        record = ruling.record
        add_detail(record, policy_file=self._policy_file)  # Where an exception would have to go.
        request = await self._policies.approvals_for(ruling.decision).request(record)
        ruling.is_asked = True
        for listener in self.listeners + (self.on_request if request == record.id else []):
            listener(record)
        return request

    async def _log_stopped(self, ruling: Ruling) -> None:
        decider, decision, refusal, was_held = ruling.decider, ruling.decision, ruling.answer, ruling.is_asked
        record = ruling.record = ruling.record if was_held else decider.record(decision)
        told = (
            denial_text.refused(record.rule, refusal.words) if refusal else decider.told(decision, record.id)
        )
        ruling.pending.error = record.told = told
        ruling.is_logged = True
        if decision.verdict is not Verdict.ASK:
            return await self.commit(record)
        if not was_held:
            await self._ask(ruling)
        if refusal:
            entry = outcome_entry(
                record, Outcome.REFUSED, told=told, login=refusal.login, words=refusal.words
            )
            await self._store.log.commit([entry])
        elif was_held:
            outcome = Outcome.WITHHELD if ruling.was_overtaken else None
            await self._store.log.commit([outcome_entry(record, outcome, told=told)])
        return None

    async def _log_released(self, ruling: Ruling) -> None:
        ctx, approval = ruling.decider.ctx, ruling.approval
        ruling.is_logged = True
        if ruling.is_asked and approval:
            logged = outcome_entry(
                ruling.record, Outcome.APPROVED, login=approval.login, words=approval.words
            )
            add_detail(logged, approved_by=approval.login, decision=approval.request)
        else:
            logged = ruling.record = ruling.decider.record(ruling.decision, approval)
        if ctx.mode is Mode.OBSERVE:
            return self.add(logged)
        self._note_unsent(ruling)
        await self._store.log.keep(logged)  # No call is released unlogged.
        return self._notify(logged) if logged is ruling.record else None

    def _note_unsent(self, ruling: Ruling) -> None:
        request = ruling.approval.request if ruling.approval and self._can_give_back(ruling) else ""
        ruling.decider.ctx.unsent.append((ruling.record, request))

    def note_told(self, rulings: list[Ruling], told: str) -> None:
        """The model gets the errors of these calls inside a longer text."""
        for ruling in rulings:
            if ruling.is_stopped and ruling.record.told != told:
                self._store.log.add(outcome_entry(ruling.record, None, told=told))

    async def take_back(self, ctx: RequestContext, told: str = "") -> None:
        """For calls that are not released after all: logs that, and gives back their limits and approvals."""
        unsent, ctx.unsent, waiting, ctx.left_waiting = ctx.unsent, [], ctx.left_waiting, []
        for record, _ in unsent:
            self._store.log.add(outcome_entry(record, Outcome.WITHHELD, told=told))
        with suppress(StoreUnavailable):
            while ctx.receipts:
                await self._store.counters.refund(ctx.receipts.pop())
            for request in filter(None, [request for _, request in unsent]):
                await self._store.approvals.give_back(request)
            if waiting:
                await self._store.approvals.end_hold(waiting)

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
