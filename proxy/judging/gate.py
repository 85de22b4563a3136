"""Decides on a turn's calls: policy, then approvals and limits, then the log."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from policy.types import Call, Decision, Mode, Verdict
from proxy.common.caller import Caller
from proxy.common.errors import Failure
from proxy.dialects.text_calls import call_in_text
from proxy.dialects.turn import Passage, Proposal, Turn, tokens_of
from proxy.judging import denial_text
from proxy.judging.approval_wait import hold
from proxy.judging.context import Scene
from proxy.judging.decider import Case, Review
from proxy.judging.protocols import PolicySource
from proxy.store import Record, Store, StoreUnavailable
from proxy.store.approvals import Answer

MAX_WAIT_SECONDS = 120  # For approvals, in all for one response. Clients give up at 300.
MAX_CALLS = 1024  # In one turn.


class Ruling(Struct):
    decision: Decision
    record: Record
    approval: Answer | None = None


class Gate:
    def __init__(self, store: Store, policies: PolicySource) -> None:
        self._store, self._policies = store, policies
        self.before_release: list[Callable[[Caller], Awaitable[None]]] = []  # Of an approved call. May raise.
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
            proposal.error = denial_text.TURN_REFUSED
        return rulings

    async def _judge_text(self, scene: Scene, turn: Turn, passage: Passage, blocks: bool) -> Ruling | None:
        call = call_in_text(passage.text, tools_offered=bool(scene.request and scene.request.offers_tools))
        if not call:
            return None
        verdict = Verdict.DENY if blocks else Verdict.ALLOW
        decision = Decision(verdict, denial_text.TEXT_CALL, "The model wrote a tool call as text.")
        record = scene.record(kind="unjudged", tool=call.tool, arguments=call.arguments, verdict=verdict)
        record.rule, record.reason = decision.rule, decision.reason
        if blocks and scene.mode is Mode.ENFORCE:
            turn.objection = record.told = denial_text.CALL_IN_TEXT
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
        cases = [Case(self._policies, scene, proposal, size, review) for proposal in proposals]
        rulings: dict[Case, Ruling] = {}
        waited = None
        while waited != scene.waited:  # While one call is held, so are those that were allowed before it.
            waited = scene.waited
            await self._judge_each(scene, cases, rulings)
        return list(rulings.values())

    async def _judge_each(self, scene: Scene, cases: list[Case], rulings: dict[Case, Ruling]) -> None:
        stopped_sequences: dict[str, str] = {}
        context = scene.context
        for case in cases:
            proposal, earlier = case.proposal, rulings.get(case)
            stopped = stopped_sequences.get(proposal.sequence)
            if not earlier:
                rulings[case] = await self._settle(case, await case.decide(context, stopped))
            elif not proposal.error and (decision := await case.tightened(context, stopped)):
                approval = await self._still_good(case, earlier.approval, earlier.decision, decision)
                # Its limits have counted it already.
                rulings[case] = await self._settle(case, replace(decision, charges=()), approval)
            if proposal.error and proposal.sequence:
                stopped_sequences.setdefault(proposal.sequence, proposal.call.tool)
            elif not proposal.error and case is not cases[-1]:
                context = replace(context, turn=(*context.turn, proposal.call))

    async def _settle(self, case: Case, decision: Decision, approval: Answer | None = None) -> Ruling:
        """Applies what only the store knows: whether someone approved, and whether a limit is used up."""
        scene, proposal, charges = case.scene, case.proposal, list(decision.charges)
        while True:
            if decision.verdict is Verdict.ASK and scene.mode is Mode.ENFORCE:
                if not approval:
                    asked = case.record(decision)
                    outcome = await self._ask(case, asked, decision)
                    if isinstance(outcome, Decision):
                        return await self._settle(case, outcome)
                    if not (outcome and outcome.approved):
                        proposal.error = (
                            denial_text.refused(asked.rule, outcome.words) if outcome else asked.told
                        )
                        return Ruling(decision, asked)
                    approval = outcome
                    if new := await self._checked_again(case, approval):
                        approval = await self._still_good(case, approval, decision, new)
                        return await self._settle(case, new, approval)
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
        record = case.record(decision, approval)
        if record.told:
            proposal.error = record.told
            await self.commit(record)
        elif scene.mode is Mode.ENFORCE:
            await self._store.log.keep(record)  # No call is released unlogged.
            self._announce(record)
        else:
            self.add(record)
        return Ruling(decision, record, approval)

    async def _ask(self, case: Case, asked: Record, decision: Decision) -> Answer | Decision | None:
        """A decision stands instead of an answer if the policy changes while the call is held."""
        scene, desk = case.scene, self._policies.desk(decision)
        if answer := await desk.spend(asked.fingerprint, asked.team):
            return answer
        request = await desk.request(asked)
        for listener in self.listeners + (self.on_request if request == asked.id else []):
            listener(asked)
        if (wait := min(decision.wait, MAX_WAIT_SECONDS - scene.waited)) <= 0:
            return None
        started = time.monotonic()
        outcome = await hold(desk, request, wait, case.changed)
        scene.waited += time.monotonic() - started
        if isinstance(outcome, Decision) and outcome.verdict is Verdict.ALLOW:
            await self._close(case, request)  # Or a late approval would release one call more.
        return outcome

    async def _checked_again(self, case: Case, approval: Answer) -> Decision | None:
        """An approval must not overtake a block, rule or suspension that came before it."""
        await self._policies.catch_up()
        try:
            self._policies.admit(case.scene.caller)
            for check in self.before_release:
                await check(case.scene.caller)
        except Failure:
            await self._close(case, approval.request, withheld=True)
            raise
        return await case.changed()

    async def _still_good(
        self, case: Case, approval: Answer | None, old: Decision, new: Decision
    ) -> Answer | None:
        desk = self._policies.desk
        if approval and (new.verdict is Verdict.DENY or desk(new) is not desk(old)):
            await self._close(case, approval.request, withheld=True)
            return None
        return approval

    async def _close(self, case: Case, request: str, *, withheld: bool = False) -> None:
        await self._store.approvals.close(request, withheld=withheld)
        case.closed = request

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
        input_tokens, output_tokens = tokens_of(turns) or (None, None)
        spend = {"rounds": len(turns), "input_tokens": input_tokens, "output_tokens": output_tokens}
        self.add(scene.record(kind="spend", detail=spend))

    def add(self, record: Record) -> None:
        """Logs within a second."""
        self._store.log.add(record)
        self._announce(record)

    async def commit(self, record: Record) -> None:
        """Logs before it returns."""
        self._announce(record)
        await self._store.log.commit([record])

    def _announce(self, record: Record) -> None:
        for listener in self.listeners:
            listener(record)
