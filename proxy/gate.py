"""Decides on a turn's calls: policy, then approvals and limits, then the log."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from policy.types import Call, Context, Decision, Mode, Postponed, Verdict
from proxy import wording
from proxy.dialects.turn import Passage, Proposal, Turn
from proxy.errors import Failure
from proxy.markup import call_in_text
from proxy.scene import Scene
from proxy.store import Record, Store, StoreUnavailable
from proxy.store.approvals import Answer, fingerprint

if TYPE_CHECKING:
    from proxy.policies import Desk, Policies

INLINE_CHARACTERS = 2048  # Larger calls are judged on a thread, so that other streams keep moving.
INLINE_SECONDS = 0.01  # So are short ones that prove slow, such as nested loops.
MAX_WAIT_SECONDS = 120  # For approvals, in all for one response. Clients give up at 300.
MAX_CALLS = 1024  # In one turn.

Review = Callable[[Proposal, Decision, Context], Awaitable[Decision]]


class Ruling(Struct):
    decision: Decision
    record: Record


class Gate:
    def __init__(self, store: Store, policies: "Policies | Callable[[Decision], Desk]") -> None:
        self._store = store
        self._desk = policies if callable(policies) else policies.desk
        self.listeners: list[Callable[[Record], None]] = []  # Hear of every record, as it is logged.
        self.on_request: list[Callable[[Record], None]] = []  # Hear of each new request for approval.

    async def judge_turn(
        self, scene: Scene, turn: Turn, size: int, review: Review | None, blocks_text_calls: bool
    ) -> list[Ruling]:
        """Judges a turn's calls, unless its text has been objected to: then none of them runs."""
        for call in turn.hosted:
            self.add(
                scene.record(kind="hosted", tool=call.tool, arguments=call.arguments, verdict=Verdict.ALLOW)
            )
        rulings = []
        for passage in turn.passages:
            if passage.pieces and (ruling := await self._judge_text(scene, turn, passage, blocks_text_calls)):
                rulings.append(ruling)
        if not turn.objection:
            return await self.judge(scene, turn.proposals, size=size, review=review)
        for proposal in turn.proposals:
            proposal.error = wording.TURN_REFUSED
        return rulings

    async def _judge_text(self, scene: Scene, turn: Turn, passage: Passage, blocks: bool) -> Ruling | None:
        call = call_in_text(passage.text, tools_offered=bool(scene.request and scene.request.offers_tools))
        if not call:
            return None
        verdict = Verdict.DENY if blocks else Verdict.ALLOW
        decision = Decision(verdict, wording.TEXT_CALL, "The model wrote a tool call as text.")
        record = scene.record(kind="unjudged", tool=call.tool, arguments=call.arguments, verdict=verdict)
        record.rule, record.reason = decision.rule, decision.reason
        if blocks and scene.mode is Mode.ENFORCE:
            turn.objection = record.told = wording.CALL_IN_TEXT
            await self.commit(record)
        else:
            self.add(record)
        return Ruling(decision, record)

    async def judge(
        self, scene: Scene, proposals: list[Proposal], *, size: int = 0, review: Review | None = None
    ) -> list[Ruling]:
        """Logs each call, and gives those that must not run an `error`. `review` may tighten a decision."""
        if len(proposals) > MAX_CALLS:
            raise Failure(
                502, "too_many_calls", f"the model made over {MAX_CALLS} calls in one turn", retry=False
            )
        rulings: list[Ruling] = []
        stopped_sequences: dict[str, str] = {}
        context = scene.context
        for proposal in proposals:
            if proposal.fault:
                decision = Decision(Verdict.DENY, wording.UNJUDGEABLE, proposal.fault)
            elif stopped := stopped_sequences.get(proposal.sequence):
                decision = Decision(Verdict.DENY, wording.SEQUENCE, f"it follows the stopped {stopped} call")
            else:
                decision = await decide(scene, proposal.call, context, size)
                proposal.writes = decision.writes
                decision = await review(proposal, decision, context) if review else decision
            rulings.append(await self._settle(scene, proposal, decision))
            if proposal.error and proposal.sequence:
                stopped_sequences.setdefault(proposal.sequence, proposal.call.tool)
            elif not proposal.error and proposal is not proposals[-1]:
                context = replace(context, turn=(*context.turn, proposal.call))
        return rulings

    async def _settle(self, scene: Scene, proposal: Proposal, decision: Decision) -> Ruling:
        """Applies what only the store knows: whether someone approved, and whether a limit is used up."""
        charges, approval = list(decision.charges), None
        while True:
            if decision.verdict is Verdict.ASK and scene.mode is Mode.ENFORCE:
                asked = _record(scene, proposal, decision)
                approval = approval or await self._approval(scene, asked, decision)
                if not (approval and approval.approved):
                    proposal.error = wording.refused(asked.rule, approval.words) if approval else asked.told
                    return Ruling(decision, asked)
                decision = replace(decision, verdict=Verdict.ALLOW)
            if decision.verdict is not Verdict.ALLOW or not charges:
                break
            receipt = await self._store.counters.charge(charges)
            if receipt.exceeded is None:
                if scene.mode is Mode.ENFORCE:  # Else the agent has the call already.
                    scene.receipts.append(receipt)
                break
            # The charges stay with the decision: who may approve depends on all of the call's limits.
            over = charges[receipt.exceeded]
            decision = replace(over.exceeded, charges=decision.charges)
            # If this limit turns out to let the call through, the next pass counts it regardless.
            charges[receipt.exceeded] = replace(over, cap=math.inf)
        record = _record(scene, proposal, decision)
        if approval:
            _add_detail(record, approved_by=approval.login, decision=approval.request)
        if record.told:
            proposal.error = record.told
            await self.commit(record)
        else:
            self.add(record)
        return Ruling(decision, record)

    async def _approval(self, scene: Scene, asked: Record, decision: Decision) -> Answer | None:
        approvals = self._desk(decision)
        if answer := await approvals.spend(asked.fingerprint):
            return answer
        request = await approvals.request(asked)
        for listener in self.listeners + (self.on_request if request == asked.id else []):
            listener(asked)
        if (wait := min(decision.wait, MAX_WAIT_SECONDS - scene.waited)) <= 0:
            return None
        started = time.monotonic()
        answer = await approvals.wait(request, wait)
        scene.waited += time.monotonic() - started
        return answer

    async def refund(self, scene: Scene) -> None:
        """Gives back what calls counted toward limits, when they are not released after all."""
        with suppress(StoreUnavailable):
            while scene.receipts:
                await self._store.counters.refund(scene.receipts.pop())

    async def check_offers(self, scene: Scene, offers: list[Call]) -> None:
        """Refuses a request that offers a tool which the provider would run and policy does not allow."""
        for offer in offers:
            decision = scene.policy.judge(offer, scene.context)
            if decision.verdict is Verdict.ALLOW:
                continue
            # The offer itself stays out of the log: a remote MCP server's has its token in it.
            record = scene.record(kind="hosted", tool=offer.tool, verdict=Verdict.DENY, rule=decision.rule)
            record.reason = decision.reason
            if scene.mode is Mode.OBSERVE:
                self.add(record)
                continue
            await self.commit(record)
            message = f'the policy rule "{decision.rule}" does not allow the provider-run tool {offer.tool}.'
            raise Failure(403, "hosted_tool_denied", f"{message} {decision.reason} (Decision {record.id})")

    def log_spend(self, scene: Scene, turns: list[Turn]) -> None:
        """The agent is told of the last round's input only."""
        if len(turns) <= 1:
            return
        spend = {
            "rounds": len(turns),
            "input_tokens": sum(turn.input_tokens for turn in turns),
            "output_tokens": sum(turn.output_tokens for turn in turns),
        }
        self.add(scene.record(kind="spend", detail=spend))

    def add(self, record: Record) -> None:
        """Logs within a second."""
        self._store.log.add(record)
        for listener in self.listeners:
            listener(record)

    async def commit(self, record: Record) -> None:
        """Logs before it returns."""
        for listener in self.listeners:
            listener(record)
        await self._store.log.commit([record])


async def decide(scene: Scene, call: Call, context: Context, size: int) -> Decision:
    """The policy's own decision, reached without stalling other streams."""
    if size <= INLINE_CHARACTERS:
        try:
            return scene.policy.judge(call, replace(context, deadline=time.monotonic() + INLINE_SECONDS))
        except Postponed:
            pass
    return await asyncio.to_thread(scene.policy.judge, call, context)


def _record(scene: Scene, proposal: Proposal, decision: Decision) -> Record:
    call = proposal.original or proposal.call
    record = scene.record(
        tool=call.tool,
        arguments=call.arguments,
        verdict=decision.verdict,
        rule=decision.rule,
        reason=decision.reason,
    )
    if proposal.original:
        record.masked = call != proposal.call
    if decision.observed:
        _add_detail(record, observed=list(decision.observed))
    if decision.verdict is Verdict.ASK:
        if decision.staff_approves:
            _add_detail(record, approver="staff")
        who = scene.caller
        record.fingerprint = fingerprint(
            record.caller, record.workspace, call.tool, call.arguments, who.agent, who.subject.id
        )
    if decision.verdict is not Verdict.ALLOW and scene.mode is Mode.ENFORCE:
        record.told = wording.told(decision, record.id)
    return record


def _add_detail(record: Record, **detail: object) -> None:
    record.detail = {**(record.detail or {}), **detail}
