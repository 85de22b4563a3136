"""The denial loop, once for every API and for streamed and whole replies.

Each round reads one answer from the provider, passes its text on and holds its calls. If the gate lets
none of them through, the model gets its errors and another round goes into the same response.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from aiohttp import web
from multidict import CIMultiDict

from policy.types import Mode, Verdict
from proxy import wording
from proxy.dialects import Dialect
from proxy.dialects.reply import Piece, Reply
from proxy.dialects.request import Request
from proxy.dialects.sse import EventReader
from proxy.dialects.turn import Turn
from proxy.errors import Failure, ProviderFailure, store_failure, unreadable
from proxy.gate import Ruling
from proxy.jsontext import dumps
from proxy.ledger.memory import Memory
from proxy.ledger.turns import Ledger
from proxy.ledger.vault import Vault
from proxy.markup import call_in_text
from proxy.outlet import Outlet
from proxy.provider import Provider, ProviderRefusal
from proxy.scene import Scene
from proxy.services import Services
from proxy.store import StoreUnavailable
from proxy.views import Views

MAX_HELD = 16 << 20  # Characters of one round's calls. Whole files arrive as arguments.
MAX_REPLY_BYTES = 256 << 20  # Of one round, calls aside: about a million streamed tokens.

# What reading a reply raises when its values have the wrong types.
_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)


class Exchange:
    """One request from an agent, and its response."""

    reply: Reply
    views: Views

    def __init__(
        self, services: Services, scene: Scene, dialect: Dialect, provider: Provider, outlet: Outlet
    ) -> None:
        assert scene.request
        self.request: Request = scene.request
        self._services, self._settings, self._gate = services, services.settings, services.gate
        self._scene, self._dialect, self._provider, self._outlet = scene, dialect, provider, outlet
        self._vault = Vault(services.store, scene.caller)
        self._ledger = Ledger(self._vault, self.request, scene.opening)
        self._memory: Memory | None = None
        self._observing = scene.mode is Mode.OBSERVE
        self._rulings: list[Ruling] = []  # Of the present round.
        self._stopped_by = ""  # The id of the last decision that stopped something.
        self.turns: list[Turn] = []

    async def prepare(self) -> bytes | None:
        """The model's view of the request, or None where that is the agent's, byte for byte."""
        request, policy = self.request, self._scene.policy
        if request.unsupported and not self._observing:
            raise Failure(400, "unsupported_request", request.unsupported)
        if policy.judges_hosted:
            await self._gate.check_offers(self._scene, request.hosted_offers())
        await self._ledger.restore()
        if policy.needs_labels or policy.needs_conversation:
            self._memory = Memory(self._vault, self._scene, request)
            await self._memory.recall()
        return dumps(request.outgoing()) if request.changed else None

    async def run(self) -> web.StreamResponse:
        body = await self.prepare()
        try:
            return await (self._observe(body) if self._observing else self._enforce(body))
        except ProviderRefusal as refusal:
            if not self._outlet.has_content:
                return refusal.response()
            return await self._fail(refusal.failure())
        except StoreUnavailable as error:
            return await self._fail(store_failure(error))
        except Failure as failure:
            return await self._fail(failure)
        except asyncio.CancelledError:
            self._services.in_background(self._save_cut_stream())
            raise
        finally:
            self._provider.close()
            self._log_spend()

    async def _enforce(self, body: bytes | None) -> web.StreamResponse:
        while True:
            turn = await self._read_round(body)
            await self._judge(turn)
            reply, views = self.reply, self.views
            if turn.forked or not (turn.objection or (turn.proposals and not turn.released)):
                return await self._release(turn)
            # Text beside a call that was merely cut off claims nothing untrue.
            keeps_text = turn.cut and not turn.objection and all(p.fault for p in turn.proposals)
            views.refuse(turn, shown=reply.live or keeps_text)
            if turn.cut or reply.rounds > self._settings.max_rounds:
                return await self._give_up(turn, keeps_text)
            await views.save_unfinished([])
            await self._outlet.flush()
            reply.hide(turn)
            body = self.request.follow_up(views.hidden, views.owed, reply.carried)

    async def _release(self, turn: Turn) -> web.StreamResponse:
        has_text = self.views.showed_text or any(passage.shown for passage in turn.passages)
        is_empty = self.views.hidden and not has_text and not turn.proposals
        notice = self._notice(turn) if is_empty or (turn.forked and self._stopped_by) else ""
        ending = self.reply.finish(turn, notice, show=not turn.objection)
        await self.views.save_finished(turn, notice)
        await self._remember(turn)
        return await self._outlet.close(ending)

    async def _give_up(self, turn: Turn, keeps_text: bool) -> web.StreamResponse:
        notice = "" if turn.cut and self.views.showed_text else self._notice(turn)
        ending = self.reply.finish(turn, notice, show=keeps_text)
        await self.views.save_stopped(notice)
        await self._remember(turn)
        return await self._outlet.close(ending)

    def _notice(self, turn: Turn) -> str:
        """The sentence that ends a response with nothing to release. No use to a caller that needs data."""
        notice = self._settings.stop_message.replace("{id}", self._stopped_by)
        if (self.request.wants_json or self.request.wants_call) and not (turn.cut or turn.forked):
            needed = "JSON" if self.request.wants_json else "a tool call"
            raise Failure(
                400, "callgate_stopped", f"the model gave no permitted answer with {needed}. {notice}"
            )
        return notice

    async def _observe(self, body: bytes | None) -> web.StreamResponse:
        """The reply passes as it comes, and is read on the side."""
        try:
            turn = await self._read_round(body)
            await self._judge(turn)
            await self.views.save_finished(Turn([], []), "")
            await self._remember(turn)
        except (Failure, StoreUnavailable) as failure:
            if not self._outlet.started or self._provider.broke:
                raise
            if not isinstance(failure, ProviderFailure):
                self._gate.add(
                    self._scene.record(kind="unjudged", verdict=Verdict.ALLOW, reason=str(failure))
                )
            while not self.turns and (chunk := await self._provider.read()):
                await self._outlet.send(chunk)
        return await self._outlet.close(b"")

    async def _read_round(self, body: bytes | None) -> Turn:
        provider = self._provider
        chunk = await provider.ask(body, redirects_pass=self._observing)
        is_stream = not chunk.lstrip().startswith(b"{")  # What was sent counts, not what was asked for.
        if not self.turns:
            self._begin_response(is_stream)
        if not self._outlet.started:
            self._outlet.use(self._headers())
        self.reply.begin()
        self._rulings = []
        try:
            await (self._read_stream(chunk) if is_stream else self._read_whole(chunk))
            self._outlet.queue(await self._outgoing(self.reply.close_passages()))
            turn = self.reply.end()
        except _MISSHAPEN as error:
            raise unreadable(
                f"it does not have this API's shape ({type(error).__name__}: {error})"
            ) from error
        provider.done()
        self.turns.append(turn)
        return turn

    def _headers(self) -> CIMultiDict[str]:
        headers = self._provider.headers()
        kind = "text/event-stream" if self.reply.streamed else "application/json"
        if not (self._observing or headers.get("Content-Type", "").startswith(kind)):
            headers["Content-Type"] = kind
        return headers

    def _begin_response(self, streamed: bool) -> None:
        settings, request = self._settings, self.request
        holds_text = (
            settings.hold_text
            or settings.text_calls == "block"
            or (request.offers_tools and request.wants_json)
        )
        streamed = streamed and not self._observing
        self.reply = self._dialect.reply(request, streamed=streamed, live=streamed and not holds_text)
        self.views = Views(self._ledger, self.reply)
        if streamed:
            self._outlet.keepalive = self._keepalive

    def _keepalive(self) -> bytes:
        reply = self.reply
        return reply.keepalive() if reply.held or self.turns or not reply.live else b""

    async def _read_stream(self, chunk: bytes) -> None:
        reply, outlet, events = self.reply, self._outlet, EventReader()
        received = 0
        while True:
            if self._observing:
                await outlet.send(chunk)
            held = reply.held
            outgoing = await self._outgoing(reply.feed(events.feed(chunk) if chunk else events.close()))
            if reply.held == held:
                received += len(chunk)
            if received > MAX_REPLY_BYTES or reply.held > MAX_HELD:
                raise _too_large(reply)
            if not chunk or (reply.ended and not self._observing):
                return outlet.queue(outgoing)  # It goes out with the ending, in one write.
            if outgoing:
                await outlet.send(outgoing)
            chunk = await self._provider.read()

    async def _read_whole(self, chunk: bytes) -> None:
        body = await self._provider.read_rest(chunk)
        if self._observing:
            await self._outlet.send(body)
        try:
            self._outlet.queue(await self._outgoing(self.reply.feed_whole(body)))
        except ProviderFailure as failure:
            if not (self._outlet.started or self.reply.streamed):
                raise ProviderRefusal(
                    200, self._provider.headers(), self.reply.failed_body(failure)
                ) from None
            raise
        if self.reply.held > MAX_HELD:
            raise _too_large(self.reply)

    async def _outgoing(self, pieces: Iterable[Piece]) -> bytes:
        outgoing: list[bytes] = []
        try:
            outgoing.extend(pieces)  # type: ignore[arg-type]
        except Failure:
            if not self.views.has_unsaved_anchors:
                self._outlet.queue(b"".join(outgoing))  # What came before a failure still arrives.
            raise
        if self.views.has_unsaved_anchors and self.reply.live:
            await self.views.save_unfinished(self.reply.passages)
        return b"".join(outgoing)

    async def _judge(self, turn: Turn) -> None:
        scene, gate = self._scene, self._gate
        for call in turn.hosted:
            gate.add(
                scene.record(kind="hosted", tool=call.tool, arguments=call.arguments, verdict=Verdict.ALLOW)
            )
        await self._check_text(turn)
        if turn.objection:
            for proposal in turn.proposals:
                proposal.error = wording.TURN_REFUSED
        elif turn.proposals:
            self._rulings = await gate.judge(scene, turn.proposals, size=self.reply.held)
            for ruling in self._rulings:
                self._stopped_by = ruling.record.id if ruling.record.told else self._stopped_by

    async def _check_text(self, turn: Turn) -> None:
        for passage in turn.passages:
            if call := call_in_text(passage.text, tools_offered=self.request.offers_tools):
                record = self._scene.record(kind="unjudged", tool=call.tool, arguments=call.arguments)
                record.rule, record.reason = wording.TEXT_CALL, "The model wrote a tool call as text."
                record.verdict = Verdict.DENY if self._settings.text_calls == "block" else Verdict.ALLOW
                if record.verdict is Verdict.ALLOW or self._observing:
                    self._gate.add(record)
                    continue
                turn.objection = record.told = wording.CALL_IN_TEXT
                self._stopped_by = record.id
                await self._gate.commit(record)

    async def _remember(self, turn: Turn) -> None:
        if self._memory:
            released = turn.released
            calls = [proposal.call for proposal in released] + [c for past in self.turns for c in past.hosted]
            labels = self._scene.policy.labels_earned(self._scene.context, calls)
            marks = [*self.reply.anchors, *(proposal.id for proposal in released[:1])]
            await self._memory.keep(labels, marks, list(self.reply.threads([])))

    async def _fail(self, failure: Failure) -> web.StreamResponse:
        with suppress(StoreUnavailable):
            await self._gate.refund(self._rulings)
        in_stream = self._outlet.keepalive and isinstance(failure, ProviderFailure)
        if not (self._outlet.has_content or in_stream):
            raise failure
        if self._observing:
            return self._outlet.abort()
        await self._save_cut_stream()
        return await self._outlet.close(self.reply.failure(failure))

    async def _save_cut_stream(self) -> None:
        """The agent may keep the text that it got, and echo it."""
        if self.turns and self.views.hidden and self.reply.live and self.reply.rounds > len(self.turns):
            with suppress(Failure):
                await self.views.save_unfinished(self.reply.passages)

    def _log_spend(self) -> None:
        """The agent is told of the last round's input only."""
        if len(self.turns) > 1:
            spend = {
                "rounds": len(self.turns),
                "input_tokens": sum(turn.input_tokens for turn in self.turns),
                "output_tokens": sum(turn.output_tokens for turn in self.turns),
            }
            self._gate.add(self._scene.record(kind="spend", detail=spend))


def _too_large(reply: Reply) -> Failure:
    what, limit = ("tool calls are", MAX_HELD) if reply.held > MAX_HELD else ("reply is", MAX_REPLY_BYTES)
    return Failure(
        502, "reply_too_large", f"the model's {what} over the limit of {limit >> 20} MiB", retry=False
    )
