"""Runs a policy's processors over one request and its replies. The denial loop uses only this module."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from policy.types import Call, Context, Decision, Mode, Verdict
from proxy.common.errors import ProxyError
from proxy.dialects.reply import Piece
from proxy.dialects.turn import PendingCall, Text, TextBlock, Turn
from proxy.judging import denial_text
from proxy.judging.context import RequestContext
from proxy.judging.decider import Review
from proxy.processors.base import Abort, Side
from proxy.processors.inputs import Inputs
from proxy.processors.loading import processors_of
from proxy.processors.outputs import Chain, joined, process_whole
from proxy.processors.placeholders import Placeholders, text_in, with_strings
from proxy.processors.stage import ProcessorFailure, Services, Stage, Stopped
from proxy.processors.talk import Talk
from proxy.store import StoreUnavailable
from proxy.store.placeholder_key import placeholder_key


class Stop(Struct, frozen=True):
    """Why a round is not released. Without a `notice`, its text is shown and was only cut short."""

    notice: str = ""  # For the agent.
    told: str = ""  # For the model.
    may_retry: bool = False
    decision: str = ""  # Its id in the log.

    def failure(self) -> ProxyError:
        """The error for an agent that requires JSON or a call, and so cannot use `notice` as text."""
        return ProxyError(400, "callgate_blocked", self.notice.removeprefix("callgate "))


class Pipeline:
    stop: Stop | None = None
    reads_text = False
    holds_text = False  # A processor needs the whole reply before any of it is sent.
    may_wait = False  # Checking live text can take a while.
    _stages: Sequence[Stage] = ()

    def __init__(self, services: Services, ctx: RequestContext) -> None:
        if not ctx.policy.processors:
            return
        self._services, self._ctx = services, ctx
        self._placeholders = Placeholders()
        self._inputs = Inputs(ctx.request, self._placeholders)
        self._stages = [
            Stage(processor, Talk(ctx, self._inputs, self._placeholders, services.upstreams), services, ctx)
            for processor in processors_of(ctx.policy)
        ]
        for stage in self._stages:
            if stage.is_passive:
                stage.talk.placeholders = Placeholders()  # A passive stage must not affect the others.
        self._uses_placeholders = any(s.processor.needs_key and not s.is_passive for s in self._stages)
        self._outputs = self._stages_with("output", "filter")
        self._for_side_texts = [stage for stage in self._outputs if stage.processor.reads_side_texts]
        self._needs_chunks = any(stage.processor.per == "chunk" for stage in self._outputs)
        self._chains: dict[TextBlock, Chain] = {}
        self.reads_text = bool(self._outputs)
        self.holds_text = any(map(_holds_text, self._outputs))
        self.may_wait = not all(stage.processor.inline or stage.is_detached for stage in self._outputs)

    def _stages_with(self, *hooks: str) -> list[Stage]:
        return [stage for stage in self._stages if not stage.hooks.isdisjoint(hooks)]

    async def check_request(self) -> None:
        """Edits the request, or sets `stop`."""
        if self._uses_placeholders:
            # One team cannot use the proxy to test guesses at another's placeholders.
            key = await placeholder_key(self._services.store.db)
            team = self._ctx.caller.team.encode(errors="replace")
            self._placeholders.key = blake2b(team, key=key).digest()
        if stages := self._stages_with("request", "input"):
            try:
                await self._inputs.process(stages)
            except Stopped as stopped:
                await self._abort("input", stopped)
        if self._ctx.mode is Mode.ENFORCE:
            self._inputs.request.rewrites |= self._inputs.rewrites
            added = [each for stage in stages if not stage.is_passive for each in stage.talk.instructions]
            # Only the agent's prompt is replaced: a team's entry must not remove the organisation's.
            replaces = any(replaces for _, replaces in added)
            instructions = [(text, replaces and at == 0) for at, (text, _) in enumerate(added)]
            self._inputs.request.instructions += instructions

    async def check(self, turn: Turn, *, was_live: bool) -> Stop | None:
        """Ends a round: checks its text if that was held, and makes its calls ready to be judged."""
        if not self._stages:
            return None
        if not was_live:
            await self._check_held(turn)
        self._report()
        for stage in self._outputs:
            stage.talk.state, stage.talk.ends_reply = {}, False
        stop, self.stop = self.stop, None
        if stop:
            turn.rejection = stop.told
        elif self._uses_placeholders:
            self._reveal(turn.pending_calls)
        return stop

    def close(self, turns: Sequence[Turn]) -> None:
        if self._stages and self._ctx.mode is Mode.OBSERVE:
            self._services.in_background(self._check_after_reply(turns))
        elif self._stages:
            self._report()  # Of a round that broke off.

    def regroup(self, pieces: Iterable[Piece]) -> Iterable[Piece]:
        """Chunks that arrived together are checked together, unless a processor needs each chunk."""
        return pieces if self._needs_chunks else joined(pieces)

    async def check_live(self, piece: Text) -> str:
        """The streamed text that may be sent to the agent now. Empty once `stop` is set."""
        if self.stop:
            return ""
        if piece.text_block not in self._chains:
            stages = self._for_side_texts if piece.text_block.side_field else self._outputs
            self._chains[piece.text_block] = Chain(stages)
        chain = self._chains.pop(piece.text_block) if piece.last else self._chains[piece.text_block]
        try:
            text = await chain.feed(piece.text, piece.last)
        except Stopped as stopped:
            await self._abort("output", stopped)
            return ""
        self._stop_if_enough()
        return text

    @property
    def due(self) -> float | None:
        """When a filter wants to release held text, by `time.monotonic`, even if no more text arrives."""
        dues = [stage.talk.due for stage in self._outputs if stage.talk.due]
        return min(dues) if dues and not self.stop else None

    def empty_pieces(self) -> list[Text]:
        """An empty piece for each open text block, to feed the filters once `due` has passed."""
        return [Text(text_block, "") for text_block in self._chains]

    async def _check_held(self, turn: Turn) -> None:
        """Sets what is shown of text that was not live, or sets `stop`."""
        try:
            for side_text in turn.side_texts:
                await process_whole(self._for_side_texts, [side_text])
            choices = [[block] for block in turn.text_blocks] if turn.multi_choice else [turn.text_blocks]
            for text_blocks in choices:
                await process_whole(self._outputs, text_blocks)
        except Stopped as stopped:
            await self._abort("output", stopped)
        else:
            self._stop_if_enough()

    def _stop_if_enough(self) -> None:
        for stage in self._outputs:
            if stage.talk.ends_reply and not stage.is_passive:
                self.stop = Stop(told=denial_text.REPLY_CUT)

    async def _abort(self, side: Side, stopped: Stopped) -> None:
        stage, abort = stopped.stage, stopped.abort
        may_retry = side == "output" and stage.processor.retry and not isinstance(abort, ProcessorFailure)
        record = stage.record_of(side, abort, "retry" if may_retry else "abort")
        told = denial_text.reply_withheld(stage.explanation(abort)) if side == "output" else ""
        if self._ctx.mode is Mode.ENFORCE:
            record.told = told
        what = "request" if side == "input" else "reply"
        notice = denial_text.blocked(what, stage.reason(abort), stage.processor.id, record.id)
        self.stop = Stop(notice, told, may_retry, record.id)
        await self._services.gate.commit(record)

    def _report(self) -> None:
        """Logs what was done to the text."""
        for stage in self._outputs:
            stage.report("output")

    def _reveal(self, pending_calls: Sequence[PendingCall]) -> None:
        """Puts real values into calls. The log and the ledger get the `original`, with its placeholders."""
        for pending in pending_calls:
            call, placeholders = pending.call, self._placeholders
            text = text_in(call.arguments)
            # A value that the model wrote out itself is stored too, or its echo would be concealed.
            if placeholders.named_in(text) or placeholders.conceal(text) != text:
                pending.original = Call(call.tool, with_strings(call.arguments, placeholders.conceal))
                pending.call = Call(call.tool, with_strings(call.arguments, placeholders.reveal))

    def conceal(self, text_calls: Sequence[PendingCall]) -> None:
        """A call in text is judged as the agent gets it. The log gets the `original`, with placeholders."""
        for pending in text_calls if self._stages and self._uses_placeholders else ():
            arguments = with_strings(pending.call.arguments, self._placeholders.conceal)
            if arguments != pending.call.arguments:
                pending.original = Call(pending.call.tool, arguments)

    @property
    def reviewer(self) -> Review | None:
        """The `review` argument for `Gate.judge`, or None if no processor can affect a call."""
        return self._review if self._stages and self._ctx.mode is Mode.ENFORCE else None

    async def _review(self, pending: PendingCall, decision: Decision, context: Context) -> Decision:
        """Tightens the rules' decision on a call, and never loosens it."""
        call = pending.original or pending.call
        text = text_in(call.arguments)
        if self._uses_placeholders:
            if decision.verdict is not Verdict.DENY and (lost := self._placeholders.lost_in(text)):
                return Decision(Verdict.DENY, denial_text.PLACEHOLDER, denial_text.placeholder_lost(lost[0]))
            decision = replace(decision, reason=self._without_values(decision.reason, text))
        for stage in self._stages_with("call"):
            if decision.verdict is Verdict.DENY:
                break
            stage.talk.context = context
            if stage.is_detached:
                stage.spawn(_check_detached(stage.detached_copy(), call))
            elif isinstance(abort := await stage.attempt(stage.processor.call, call, size=len(text)), Abort):
                decision = _tightened(decision, stage, abort)
            stage.report("calls", call=call)
        return decision

    def _without_values(self, reason: str, arguments: str) -> str:
        placeholders = self._placeholders
        reason = placeholders.conceal(reason)
        for placeholder, value in placeholders.named_in(arguments).items() if reason else ():
            reason = reason.replace(value, placeholder)  # Short values too.
        return reason

    async def _check_after_reply(self, turns: Sequence[Turn]) -> None:
        """Observe mode: logs what would have been done, after the reply has passed untouched."""
        with suppress(StoreUnavailable):  # The store logs its own failures.
            await self.check_request()
            if self.stop:
                return
            for turn in turns:
                if await self.check(turn, was_live=False):
                    continue
                for pending, stage in product(turn.pending_calls, self._stages_with("call")):
                    await _check_detached(stage, pending.original or pending.call)


def _holds_text(stage: Stage) -> bool:
    """Text cannot be taken back, so it waits for a verdict on the whole, or for a second try."""
    judges_whole = "output" in stage.hooks and stage.processor.per == "reply"
    return not stage.is_passive and (judges_whole or stage.processor.retry)


async def _check_detached(stage: Stage, call: Call) -> None:
    stage.report("calls", await stage.attempt(stage.processor.call, call), call)


def _tightened(decision: Decision, stage: Stage, abort: Abort) -> Decision:
    reason = stage.explanation(abort)
    if isinstance(abort, ProcessorFailure):
        stage.talk.warn(f"{abort.reason} {abort.detail}")
    elif approver := getattr(stage.processor, "approver", None):
        staff = approver == "staff"
        if decision.verdict is Verdict.ASK:
            return replace(decision, staff_approves=decision.staff_approves or staff)
        return replace(decision, verdict=Verdict.ASK, rule=stage.rule, reason=reason, staff_approves=staff)
    return Decision(Verdict.DENY, stage.rule, reason, decision.revision, decision.observed)
