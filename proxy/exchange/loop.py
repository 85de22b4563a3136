"""The denial loop, once for every API and for streamed and whole replies.

Each round reads one answer from the provider, passes its text on and holds its calls. If the gate lets
none of them through, the model gets its errors and another round goes into the same response.
"""

import asyncio
from contextlib import suppress
from functools import partial

from aiohttp import web

from policy.types import Mode, Verdict
from proxy.common import slow_work
from proxy.common.errors import ProviderError, ProxyError
from proxy.common.jsontext import to_json
from proxy.common.memory import HOLDING
from proxy.dialects.dialect import Dialect
from proxy.dialects.reply import Delivery
from proxy.dialects.turn import Ending, Turn
from proxy.exchange.failures import failure_from
from proxy.exchange.notes import Notes
from proxy.exchange.rounds import Rounds
from proxy.exchange.services import Services
from proxy.exchange.text_calls import TextCalls
from proxy.judging import denial_text
from proxy.judging.context import RequestContext
from proxy.judging.ruling import Ruling
from proxy.ledger.encrypted import EncryptedStore
from proxy.ledger.labels import LabelStore
from proxy.ledger.restore import Ledger
from proxy.processors.pipeline import Pipeline, Stop
from proxy.store import StoreUnavailable
from proxy.transport.downstream_writer import DownstreamWriter
from proxy.transport.upstream_reader import ProviderRefusal, UpstreamReader


class Exchange:
    """One request from an agent, and its response."""

    def __init__(
        self,
        services: Services,
        ctx: RequestContext,
        dialect: Dialect,
        upstream: UpstreamReader,
        downstream: DownstreamWriter,
    ) -> None:
        assert ctx.request
        self.request = request = ctx.request
        self._settings = settings = services.settings
        self._services, self._gate = services, services.gate
        self._ctx, self._upstream, self._downstream = ctx, upstream, downstream
        entries = EncryptedStore(services.store, ctx.caller)
        self._ledger = Ledger(entries, request, ctx.ledger_secret, ctx.text_history)
        self._labels = LabelStore(entries, ctx, request)
        self._pipeline = Pipeline(services, ctx)
        self._text_calls: TextCalls | None = None
        if history := ctx.text_history:
            judges = settings.text_calls != "log"
            self._text_calls = TextCalls(self._gate, ctx, history, self._pipeline, judges=judges)
        hold = self._text_calls.hold if self._text_calls else None
        self.rounds = Rounds(
            dialect, request, upstream, downstream, self._ledger, self._pipeline, self._delivery(), hold
        )
        self.turns = self.rounds.turns
        self._stopped_by = ""  # The id of the last decision that stopped something.
        self._why = denial_text.NOT_PERMITTED
        self._notes = Notes(services, ctx, self._text_calls) if ctx.shows_notes else None

    def _delivery(self) -> Delivery:
        if self._ctx.mode is Mode.OBSERVE:
            return Delivery.COPIED
        # The text of a denied round would spoil an answer that must be JSON.
        needs_json = self.request.wants_json and (self.request.offers_tools or self._text_calls)
        if needs_json or self._settings.hold_text or self._pipeline.holds_text:
            return Delivery.HELD
        return Delivery.CHECKED if self._pipeline.reads_text else Delivery.DIRECT

    async def run(self) -> web.StreamResponse:
        body, rounds = await self._model_view(), self.rounds
        try:
            if self._ctx.mode is Mode.OBSERVE:
                return await self._observe(body)
            if stop := self._pipeline.stop:
                return await self._abort(None, stop)
            return await self._enforce(body)
        except ProviderRefusal as refusal:
            return await self.fail(refusal.failure()) if self._downstream.has_content else refusal.response()
        except ConnectionError:  # The agent has left.
            raise
        except Exception as error:  # noqa: BLE001  A stream ends in its API's error, whatever the cause.
            return await self.fail(failure_from(error))
        except asyncio.CancelledError:
            self._services.in_background(rounds.save_if_cut())
            raise
        finally:
            self._upstream.close()
            self._pipeline.close(self.turns)
            self._gate.log_spend(self._ctx, self.turns)
            if self._ctx.receipts or self._ctx.unsent or self._ctx.left_waiting:
                self._services.in_background(self._gate.take_back(self._ctx))

    async def _enforce(self, body: bytes | None) -> web.StreamResponse:
        while True:
            self.rounds.is_note_due = bool(self._notes and self._notes.is_due)
            turn = await self.rounds.read(body)
            reply, recorder = self.rounds.reply, self.rounds.recorder
            stop = await self._pipeline.check(turn, was_live=reply.is_live)
            if stop:
                self._stopped_by, self._why = stop.decision, denial_text.NOT_PERMITTED
            await self._judge(turn)
            is_last = turn.truncated or turn.multi_choice or reply.rounds > self._settings.max_rounds
            if stop and (is_last or not stop.may_retry):
                return await self._abort(turn, stop)
            if turn.multi_choice or not (turn.rejection or (turn.pending_calls and not turn.released)):
                return await self._release(turn)
            if is_last:
                return await self._give_up(turn)
            closing = await self._hide_text(turn)
            recorder.refuse(turn, shown=reply.is_live)
            await recorder.save_unfinished([])
            self._downstream.queued += filter(None, [closing])
            await self._downstream.flush()
            reply.hide(turn)
            self._ctx.round += 1
            body = await slow_work.run_if_large(
                self.request.body, self.request.follow_up, recorder.hidden, recorder.owed, reply.carried
            )
            HOLDING.get().reserve("follow-up", len(body))

    async def _hide_text(self, turn: Turn) -> bytes:
        if not self._text_calls:
            return b""
        if turn.text_calls:
            turn.rejection = turn.rejection or self._text_calls.not_run()
            await self._gate.take_back(self._ctx, turn.rejection)
        return self._text_calls.hide(turn, self.rounds.reply)

    async def _observe(self, body: bytes | None) -> web.StreamResponse:
        """One round, copied to the agent. What goes wrong in reading or judging it is only logged."""
        try:
            await self._judge_copy(body)
        except Exception as error:
            if not self._downstream.started or self._upstream.broke or isinstance(error, ConnectionError):
                raise
            if not isinstance(failure := failure_from(error), ProviderError):
                self._gate.add(self._ctx.record(kind="unjudged", verdict=Verdict.ALLOW, reason=str(failure)))
        await self._downstream.flush()
        while chunk := await self._upstream.read():
            await self._downstream.send(chunk)
        self._upstream.done()
        return await self._downstream.close(b"")

    async def _judge_copy(self, body: bytes | None) -> None:
        """The agent has each call before it is judged, so judging goes on if the agent hangs up."""
        try:
            turn = await self.rounds.read(body)
            await self._downstream.flush()
        except BaseException:
            self._services.in_background(self._judge_whole_calls())
            raise
        await asyncio.shield(self._services.in_background(self._judge_and_remember(turn)))

    async def _judge_and_remember(self, turn: Turn) -> None:
        await self._judge(turn)
        await self.rounds.recorder.save_finished(Turn([], []), "")
        await self._labels.keep(self.turns, self.rounds.reply)

    async def _judge_whole_calls(self) -> None:
        """Of a round that broke off. Some agents run a call as soon as it is whole."""
        if self.rounds.held_since:
            with suppress(ProxyError, StoreUnavailable):
                calls = self.rounds.reply.end(aborted=True).pending_calls
                await self._judge(Turn([pending for pending in calls if not pending.fault], []))

    async def prepare(self) -> bytes | None:
        """The body for a route that takes a history and gives no turn, such as counting tokens."""
        body = await self._model_view()
        if self._pipeline.stop:
            raise self._pipeline.stop.failure()
        return body

    async def _model_view(self) -> bytes | None:
        """The request as the model is to get it, or None where that is the agent's, byte for byte."""
        request, policy = self.request, self._ctx.policy
        if request.unsupported and self._ctx.mode is Mode.ENFORCE:
            raise ProxyError(400, "unsupported_request", request.unsupported)
        if policy.judges_hosted:
            await self._gate.check_offers(self._ctx, request.hosted_offers())
        await self._ledger.restore(may_be_rewritten=bool(policy.processors))
        await self._labels.recall()
        if policy.processors and self._ctx.mode is Mode.ENFORCE:
            await self._pipeline.check_request()
        body = None
        if request.changed:
            body = await slow_work.run_if_large(request.body, lambda: to_json(request.outgoing()))
        holding = HOLDING.get()
        holding.expect(0)
        holding.reserve("parsed", request.parsed_bytes)
        holding.reserve("restored", len(body or b""))
        return body

    async def _judge(self, turn: Turn) -> None:
        reply = self.rounds.reply
        rulings, on_hold = [], partial(self._say_held, turn)
        if self._text_calls and self._text_calls.may_be_in(turn, reply):
            rulings += await self._text_calls.judge(turn, on_hold)
        rulings += await self._gate.judge_turn(self._ctx, turn, reply.held, self._pipeline.reviewer, on_hold)
        for ruling in rulings:
            if ruling.is_stopped:
                if ruling.record.rule != denial_text.SEQUENCE or not self._stopped_by:
                    self._stopped_by = ruling.record.id
                    self._why = denial_text.why_stopped(ruling.record, is_refused=bool(ruling.answer))
                if self._notes:
                    self._notes.add(ruling)

    async def _say_held(self, turn: Turn, held: list[Ruling]) -> None:
        if self._notes and (events := await self._notes.say_held(held, turn, self.rounds.reply)):
            self.rounds.recorder.has_note = True
            await self._downstream.send(events)

    async def _finish(self, turn: Turn, ending: Ending) -> bytes:
        reply = self.rounds.reply
        if not (self._notes and (note := await self._notes.closing_note(turn, reply))):
            return reply.finish(turn, ending)
        self.rounds.recorder.has_note = True
        return reply.finish_with(note, turn, ending)

    async def _release(self, turn: Turn) -> web.StreamResponse:
        if self.rounds.meter:
            await self.rounds.meter.settle()
        reply, recorder = self.rounds.reply, self.rounds.recorder
        for text_block in turn.refused_texts:
            reply.replace_text(text_block, self._notice(turn))
        held = reply.withhold_text() if turn.rejection else reply.release_text()
        may_be_empty = recorder.hidden and not turn.pending_calls and not recorder.showed_text
        is_empty = may_be_empty and not any(text_block.shown_text for text_block in turn.text_blocks)
        notice = self._notice(turn) if is_empty or (turn.multi_choice and self._stopped_by) else ""
        rest = held + await self._finish(turn, Ending(notice, shows_text=not turn.rejection))
        await recorder.save_finished(turn, notice)
        await self._labels.keep(self.turns, reply)
        self._ctx.receipts.clear()
        self._ctx.unsent.clear()
        return await self._downstream.close(rest)

    async def _give_up(self, turn: Turn) -> web.StreamResponse:
        # Text beside a call that was merely cut off claims nothing untrue.
        keeps_text = (
            turn.truncated and not turn.rejection and all(pending.fault for pending in turn.pending_calls)
        )
        held = self._refuse_last(turn, shows_text=keeps_text)
        notice = "" if turn.truncated and self.rounds.recorder.showed_text else self._notice(turn)
        return await self._end_refused(turn, Ending(notice, keeps_text), held)

    async def _abort(self, turn: Turn | None, stop: Stop) -> web.StreamResponse:
        """A processor ends the response, after a round or before the provider is asked."""
        if stop.notice and (self.request.wants_json or self.request.wants_call):
            raise stop.failure()
        turn = turn or await self.rounds.skip()
        ending = Ending(stop.notice, False, "blocked") if stop.notice else Ending(interruption="length")
        return await self._end_refused(turn, ending, self._refuse_last(turn, shows_text=ending.shows_text))

    def _refuse_last(self, turn: Turn, *, shows_text: bool) -> bytes:
        """Records the round that ends the response. Returns what the agent is still owed of its text."""
        reply = self.rounds.reply
        held = reply.release_text() if shows_text and not turn.text_calls else reply.withhold_text()
        self.rounds.recorder.refuse(turn, shown=reply.is_live or shows_text)
        return held

    async def _end_refused(self, turn: Turn, ending: Ending, held: bytes) -> web.StreamResponse:
        if self.rounds.meter:
            await self.rounds.meter.settle()
        rest = held + await self._finish(turn, ending)
        await self.rounds.recorder.save_stopped(ending.notice)
        await self._labels.keep(self.turns, self.rounds.reply)
        return await self._downstream.close(rest)

    def _notice(self, turn: Turn) -> str:
        """The sentence that ends a response with nothing to release. No use to a caller that needs data."""
        notice = self._settings.stop_message.replace("{id}", self._stopped_by).replace("{why}", self._why)
        if (self.request.wants_json or self.request.wants_call) and not (turn.truncated or turn.multi_choice):
            needed = "JSON" if self.request.wants_json else "a tool call"
            raise ProxyError(
                400, "callgate_stopped", f"the model gave no permitted answer with {needed}. {notice}"
            )
        return notice

    async def fail(self, failure: ProxyError) -> web.StreamResponse:
        """Ends a response that has begun with the API's error event. Before that, raises `failure`."""
        await self._gate.take_back(self._ctx)
        in_stream = self._downstream.keepalive and isinstance(failure, ProviderError)
        if not (self._downstream.has_content or in_stream):
            raise failure
        if self._ctx.mode is Mode.OBSERVE:
            return self._downstream.abort()
        await self.rounds.save_if_cut()
        return await self._downstream.close(self.rounds.reply.error_event(failure))
