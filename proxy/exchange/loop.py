"""The denial loop, once for every API and for streamed and whole replies.

Each round reads one answer from the provider, passes its text on and holds its calls. If the gate lets
none of them through, the model gets its errors and another round goes into the same response.
"""

import asyncio

from aiohttp import web

from policy.types import Mode
from proxy.common.errors import ProviderError, ProxyError
from proxy.common.jsontext import to_json
from proxy.dialects import Dialect
from proxy.dialects.reply import Interruption
from proxy.dialects.turn import Turn
from proxy.exchange.failures import failure_from
from proxy.exchange.observe import ObservedRounds
from proxy.exchange.rounds import Rounds
from proxy.exchange.services import Services
from proxy.judging.context import RequestContext
from proxy.ledger.encrypted import EncryptedStore
from proxy.ledger.labels import LabelStore
from proxy.ledger.restore import Ledger
from proxy.processors.pipeline import Pipeline, Stop
from proxy.transport.downstream_writer import DownstreamWriter
from proxy.transport.upstream_reader import ProviderRefusal, UpstreamReader


class Exchange:
    """One request from an agent, and its response."""

    def __init__(
        self,
        services: Services,
        ctx: RequestContext,
        dialect: Dialect,
        provider: UpstreamReader,
        downstream: DownstreamWriter,
    ) -> None:
        assert ctx.request
        self.request = request = ctx.request
        self._settings = settings = services.settings
        self._services, self._gate = services, services.gate
        self._ctx, self._provider, self._downstream = ctx, provider, downstream
        entries = EncryptedStore(services.store, ctx.caller)
        self._ledger = Ledger(entries, request, ctx.ledger_secret)
        self._memory = LabelStore(entries, ctx, request)
        self._pipeline = Pipeline(services, ctx, request)
        self._blocks_text_calls = settings.text_calls == "block"
        holds = settings.hold_text or self._blocks_text_calls or (request.offers_tools and request.wants_json)
        kind = ObservedRounds if ctx.mode is Mode.OBSERVE else Rounds
        self.rounds = kind(dialect, provider, downstream, self._ledger, self._pipeline, holds_text=holds)
        self.turns = self.rounds.turns
        self._stopped_by = ""  # The id of the last decision that stopped something.

    async def run(self) -> web.StreamResponse:
        body, rounds = await self._model_view(), self.rounds
        try:
            if isinstance(rounds, ObservedRounds):
                return await self._observe(rounds, body)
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
            self._provider.close()
            self._pipeline.close(self.turns)
            self._gate.log_spend(self._ctx, self.turns)
            if self._ctx.receipts:
                self._services.in_background(self._gate.refund(self._ctx))

    async def _enforce(self, body: bytes | None) -> web.StreamResponse:
        while True:
            turn = await self.rounds.read(body)
            reply, recorder = self.rounds.reply, self.rounds.recorder
            stop = await self._pipeline.check(turn, was_live=reply.live)
            if stop:
                self._stopped_by = stop.decision
            await self._judge(turn)
            is_last = turn.truncated or turn.multi_choice or reply.rounds > self._settings.max_rounds
            if stop and (is_last or not stop.may_retry):
                return await self._abort(turn, stop)
            if turn.multi_choice or not (turn.rejection or (turn.pending_calls and not turn.released)):
                return await self._release(turn)
            if is_last:
                return await self._give_up(turn)
            recorder.refuse(turn, shown=reply.live)
            await recorder.save_unfinished([])
            await self._downstream.flush()
            reply.hide(turn)
            body = self.request.follow_up(recorder.hidden, recorder.owed, reply.carried)

    async def _observe(self, rounds: ObservedRounds, body: bytes | None) -> web.StreamResponse:
        """The agent has each call before it is judged, so the log must not depend on its staying."""
        async with rounds.on_the_side(self._gate, self._ctx):
            try:
                turn = await rounds.read(body)
            except BaseException:
                self._services.in_background(rounds.log_finished_calls(self._gate, self._ctx))
                raise
            await asyncio.shield(self._services.in_background(self._note(turn)))
        return await self._downstream.close(b"")

    async def _note(self, turn: Turn) -> None:
        await self._judge(turn)
        await self.rounds.recorder.save_finished(Turn([], []), "")
        await self._memory.keep(self.turns, self.rounds.reply)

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
        await self._ledger.restore()
        await self._memory.recall()
        if policy.processors and self._ctx.mode is Mode.ENFORCE:
            await self._pipeline.check_request()
        return to_json(request.outgoing()) if request.changed else None

    async def _judge(self, turn: Turn) -> None:
        rulings = await self._gate.judge_turn(
            self._ctx, turn, self.rounds.reply.held, self._pipeline.reviewer, self._blocks_text_calls
        )
        for ruling in rulings:
            if ruling.record.told:
                self._stopped_by = ruling.record.id

    async def _release(self, turn: Turn) -> web.StreamResponse:
        reply, recorder = self.rounds.reply, self.rounds.recorder
        may_be_empty = recorder.hidden and not turn.pending_calls and not recorder.showed_text
        is_empty = may_be_empty and not any(text_block.shown_text for text_block in turn.text_blocks)
        notice = self._notice(turn) if is_empty or (turn.multi_choice and self._stopped_by) else ""
        ending = reply.finish(turn, notice, show=not turn.rejection)
        await recorder.save_finished(turn, notice)
        await self._memory.keep(self.turns, reply)
        self._ctx.receipts.clear()
        return await self._downstream.close(ending)

    async def _give_up(self, turn: Turn) -> web.StreamResponse:
        # Text beside a call that was merely cut off claims nothing untrue.
        keeps_text = (
            turn.truncated and not turn.rejection and all(pending.fault for pending in turn.pending_calls)
        )
        self.rounds.recorder.refuse(turn, shown=self.rounds.reply.live or keeps_text)
        notice = "" if turn.truncated and self.rounds.recorder.showed_text else self._notice(turn)
        return await self._end_refused(turn, notice, keeps_text)

    async def _abort(self, turn: Turn | None, stop: Stop) -> web.StreamResponse:
        """A processor ends the response, after a round or before the provider is asked."""
        if stop.notice and (self.request.wants_json or self.request.wants_call):
            raise stop.failure()
        turn = turn or await self.rounds.skip()
        keeps_text = not stop.notice
        self.rounds.recorder.refuse(turn, shown=self.rounds.reply.live or keeps_text)
        return await self._end_refused(turn, stop.notice, keeps_text, "length" if keeps_text else "blocked")

    async def _end_refused(
        self, turn: Turn, notice: str, keeps_text: bool, interruption: Interruption = None
    ) -> web.StreamResponse:
        ending = self.rounds.reply.finish(turn, notice, show=keeps_text, interruption=interruption)
        await self.rounds.recorder.save_stopped(notice)
        await self._memory.keep(self.turns, self.rounds.reply)
        return await self._downstream.close(ending)

    def _notice(self, turn: Turn) -> str:
        """The sentence that ends a response with nothing to release. No use to a caller that needs data."""
        notice = self._settings.stop_message.replace("{id}", self._stopped_by)
        if (self.request.wants_json or self.request.wants_call) and not (turn.truncated or turn.multi_choice):
            needed = "JSON" if self.request.wants_json else "a tool call"
            raise ProxyError(
                400, "callgate_stopped", f"the model gave no permitted answer with {needed}. {notice}"
            )
        return notice

    async def fail(self, failure: ProxyError) -> web.StreamResponse:
        """Ends a response that has begun with the API's error event. Before that, raises `failure`."""
        await self._gate.refund(self._ctx)
        in_stream = self._downstream.keepalive and isinstance(failure, ProviderError)
        if not (self._downstream.has_content or in_stream):
            raise failure
        if self._ctx.mode is Mode.OBSERVE:
            return self._downstream.abort()
        await self.rounds.save_if_cut()
        return await self._downstream.close(self.rounds.reply.failure(failure))
