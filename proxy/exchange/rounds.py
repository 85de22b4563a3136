"""Reads the provider's answers one round at a time, passing text on and holding calls."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, takewhile

from aiohttp import hdrs
from multidict import CIMultiDict

from proxy.common.errors import ProviderError, ProxyError, unreadable
from proxy.common.jsontext import parsed_size
from proxy.common.memory import HOLDING
from proxy.dialects.dialect import Dialect
from proxy.dialects.framing import Reader
from proxy.dialects.reply import Delivery, Piece, Reply
from proxy.dialects.request import Request
from proxy.dialects.text_calls import TextHold
from proxy.dialects.turn import Text, Turn
from proxy.exchange.meter import Meter
from proxy.exchange.pauses import Pauses
from proxy.exchange.usage_asker import UsageAsker
from proxy.ledger.recorder import HistoryRecorder
from proxy.ledger.restore import Ledger
from proxy.processors.pipeline import Pipeline
from proxy.transport.downstream_writer import DownstreamWriter
from proxy.transport.upstream_reader import ProviderRefusal, UpstreamReader

MAX_HELD = 16 << 20  # Characters of one round's calls. Whole files arrive as arguments.
MAX_REPLY_BYTES = 256 << 20  # Of one round, calls aside: about a million streamed tokens.
HELD_COPIES = 3  # A held call is kept as it came, joined, and parsed.
COUNTING_STEP = 64 << 10  # A reply's memory is counted each time that it grows by this much.

# What reading a reply raises when its values have the wrong types.
_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)


class Rounds:
    reply: Reply  # These two exist from the first answer on, which decides whether the response streams.
    recorder: HistoryRecorder
    _events: Reader  # Of the stream that is being read.
    _pauses: Pauses | None = None  # Set while the model writes calls and the agent is sent nothing.
    meter: Meter | None = None  # Set if a budget applies.
    usage_asker: UsageAsker | None = (
        None  # Set if the proxy needs token counts that the agent did not ask for.
    )

    def __init__(
        self,
        dialect: Dialect,
        request: Request,
        upstream: UpstreamReader,
        downstream: DownstreamWriter,
        ledger: Ledger,
        pipeline: Pipeline,
        delivery: Delivery,
        hold: TextHold | None,
    ) -> None:
        """`delivery` applies if the provider streams."""
        self._dialect, self._request, self._ledger, self._pipeline = dialect, request, ledger, pipeline
        self._upstream, self._downstream = upstream, downstream
        self._delivery, self._copies = delivery, delivery is Delivery.COPIED
        self._hold = hold
        self._is_saving = self._is_at_end = self._is_skipped = False
        self._event_count = 0
        self._received = self._counted = 0  # Of this round: bytes, and the size that the memory guard knows.
        self._holding = HOLDING.get()  # A connection's callback does not run in the request's context.
        self.is_note_due = False
        self.turns: list[Turn] = []
        self.held_since = self.read_until = 0.0  # By `time.monotonic`, for the metrics.

    async def read(self, body: bytes | None) -> Turn:
        """Sends `body`, or else the agent's own bytes, and reads the answer until it ends or is aborted."""
        if not (self.meter and self.meter.counts_tokens):
            return await self._read(body)
        sent, self._event_count = body or self._request.body, 0
        try:
            turn = await self._read(body)
        except ProviderRefusal:
            raise
        except BaseException as error:
            self.meter.add_cut_round(error, sent, self.reply if self.is_cut else None, self._event_count)
            raise
        self.meter.add_round(turn, sent, self.reply, self._event_count)
        return turn

    @property
    def is_cut(self) -> bool:
        """Whether an answer has begun, and was not read to its end."""
        return hasattr(self, "reply") and self.reply.rounds > len(self.turns) and not self._is_skipped

    async def _read(self, body: bytes | None) -> Turn:
        if self.usage_asker:
            chunk = await self.usage_asker.send(self._upstream, self._request, body or self._request.body)
        else:
            chunk = await self._upstream.send(body, redirects_pass=self._copies)
        is_stream = not self._request.framing.is_document(chunk)
        self._begin_round(self._upstream.headers(), is_stream=is_stream)
        try:
            await (self._read_stream(chunk) if is_stream else self._read_document(chunk))
            if not (aborted := self._is_aborting()) and (pieces := self.reply.close_text_blocks()):
                await self._pass_on(pieces)
            turn = self.reply.end(aborted=aborted)
        except _MISSHAPEN as error:
            cause = f"{type(error).__name__}: {error}"
            raise unreadable(f"it does not have this API's shape ({cause})") from error
        if aborted:
            self._upstream.close()
        elif not self._copies:  # In a copy, what follows the end marker passes too.
            self._upstream.done()
        self.read_until = time.monotonic()
        self.turns.append(turn)
        return turn

    async def skip(self) -> Turn:
        """A round in which the provider is not asked, and says nothing."""
        self._is_skipped = True
        self._begin_round(CIMultiDict(), is_stream=self._request.wants_stream)
        await self._pass_on(self.reply.empty_response())
        return self.reply.end(aborted=True)

    async def save_if_cut(self) -> None:
        """The agent may keep the text of a round that broke off, and echo it."""
        if self.turns and self.recorder.hidden and self.reply.is_live and self.reply.rounds > len(self.turns):
            with suppress(ProxyError):
                await self.recorder.save_unfinished(self.reply.text_blocks)

    def _begin_round(self, headers: CIMultiDict[str], *, is_stream: bool) -> None:
        if not self.turns:
            delivery = self._delivery if is_stream or self._copies else Delivery.DOCUMENT
            self.reply = self._dialect.reply(
                self._request, delivery, has_text_checks=self._pipeline.reads_text
            )
            self.reply.hold = self._hold
            self.recorder = HistoryRecorder(self._ledger, self.reply)
            self._downstream.keepalive = self._keepalive if self.reply.is_stream else None
        if not self._downstream.started:
            content_type = self.reply.framing.content_type if self.reply.is_stream else "application/json"
            if not (self._copies or headers.get(hdrs.CONTENT_TYPE, "").startswith(content_type)):
                headers["Content-Type"] = content_type
            self._downstream.set_headers(headers)
        self.reply.keeps_text_open = self.is_note_due
        self._received = self._counted = 0
        self.reply.begin()

    def _keepalive(self) -> bytes:
        """Only where the agent waits for the proxy. The provider's own silence is left as it is."""
        reply = self.reply
        if self._is_saving:  # A keepalive now would precede queued events with lower sequence numbers.
            return b""
        return reply.keepalive() if reply.held or self.turns or reply.delivery is not Delivery.DIRECT else b""

    async def _read_document(self, chunk: bytes) -> None:
        body = await self._upstream.read_rest(chunk)
        if len(body) > COUNTING_STEP:
            self._holding.reserve(f"document {len(self.turns)}", parsed_size(body))
        if self._copies:
            await self._downstream.send(body)
        try:
            if pieces := self.reply.feed_document(body):
                await self._pass_on(pieces)
        except ProviderError as error:
            if self._downstream.started or self.reply.is_stream:
                raise
            body = self.reply.failed_body(self._dialect.error_body(error))
            raise ProviderRefusal(200, self._upstream.headers(), body) from None
        self._count(0, 0)

    async def _read_stream(self, chunk: bytes) -> None:
        reply = self.reply
        self._events, self._is_at_end, self._pauses = reply.framing.reader(), False, None
        if self._copies:
            await self._downstream.send()
        pieces = self._on_read(chunk)
        while True:
            if pieces:
                await self._pass_on(pieces)
            if self._is_at_end or reply.ended or (reply.is_checked and self._is_aborting()):
                return  # What is queued goes out with the ending, in one write.
            if self._downstream.queued:
                self._pauses = None
                await self._downstream.send()
            else:
                self._read_lazily()
            if reply.is_checked:
                pieces = self._on_read(await self._read_or_flush_due())
            else:
                pieces = await self._upstream.follow(self._on_read)

    def _on_read(self, chunk: bytes) -> Iterable[Piece] | None:
        """Handles one network read, and no bytes at the end. This runs in the connection's callback.

        Returns what `_pass_on` must do in the request's task, or None if there is no need to wake that task.
        """
        reply, held_before = self.reply, self.reply.held
        is_queued = self._copies and not self._downstream.send_now(chunk)
        if is_queued:
            self._downstream.queued.append(chunk)
        self._is_at_end = not chunk
        payloads = self._events.feed(chunk) if chunk else self._events.close()
        self._event_count += len(payloads)
        if reply.is_checked or is_queued or not chunk:
            return self._pieces(payloads, len(chunk), held_before)
        ready: list[bytes] = []
        for data in payloads:
            if type(piece := reply.try_fast_path(data)) is not bytes:
                rest = self._pieces(payloads[len(ready) + (piece is not None) :], len(chunk), held_before)
                return chain(ready, [piece] if piece else (), rest)
            ready.append(piece)
        self._count(len(chunk), held_before)
        if not (text := b"".join(ready)):
            self._read_lazily()
            return None
        self._pauses = None
        return None if self._downstream.send_now(text) else ready

    def _read_lazily(self) -> None:
        """After a read that gave the agent nothing. Nobody sees a held call before it ends."""
        if not self.reply.held or self._copies:
            return
        if self._pauses is None:
            self._pauses = Pauses(time.monotonic(), self._event_count, self.reply.held)
        elif seconds := self._pauses.after_read(time.monotonic(), self._event_count, self.reply.held):
            self._upstream.pause(seconds)

    def _pieces(self, payloads: list[bytes], size: int, held_before: int) -> Iterator[Piece]:
        if self.reply.is_checked:
            yield from self.reply.feed(takewhile(lambda _: not self._is_aborting(), payloads))
        else:
            yield from self.reply.feed(payloads)
        self._count(size, held_before)

    async def _read_or_flush_due(self) -> bytes:
        """While the provider is silent, text that a processor holds only for a time still goes out."""
        while due := self._pipeline.due:
            with suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    return await self._upstream.read()
            await self._pass_on(self._pipeline.empty_pieces())
            await self._downstream.flush()
        return await self._upstream.read()

    async def _pass_on(self, pieces: Iterable[Piece]) -> None:
        """Queues what the agent may have now. An id waits until the hidden rounds before it are stored."""
        outgoing: list[bytes] = []
        try:
            for piece in self._pipeline.regroup(pieces) if self.reply.is_checked else pieces:
                if isinstance(piece, bytes):
                    outgoing.append(piece)
                else:
                    before, outgoing = outgoing, []
                    await self._pass_on(before)
                    outgoing.append(await self._checked(piece))
        except ProxyError:
            if not self.recorder.has_unsaved_ids:
                self._downstream.queued += filter(None, outgoing)  # What came before a failure still arrives.
            raise
        if self.turns and self.recorder.has_unsaved_ids and self.reply.is_live:
            self._is_saving = True
            await self.recorder.save_unfinished(self.reply.text_blocks)
            self._is_saving = False
        self._downstream.queued += filter(None, outgoing)

    async def _checked(self, piece: Text) -> bytes:
        if self._pipeline.may_wait:
            await self._downstream.flush()
        text = await self._pipeline.check_live(piece)
        return self.reply.emit_text(piece.text_block, text) if text else b""

    def _is_aborting(self) -> bool:
        """Whether a processor has stopped a round that the provider is still writing."""
        return bool(self._pipeline.stop) and not self.reply.ended and self._request.can_be_cancelled

    def _count(self, size: int, held_before: int) -> None:
        """A read of `size` bytes counts toward the limit on replies, unless it added to the calls."""
        held = self.reply.held
        if held == held_before:
            self._received += size
            if self._received > MAX_REPLY_BYTES:
                raise _over_limit("reply is", MAX_REPLY_BYTES)
        elif held > MAX_HELD:
            raise _over_limit("tool calls are", MAX_HELD)
        elif not self.held_since:
            self.held_since = time.monotonic()
        if (kept := self._received + HELD_COPIES * held) > self._counted + COUNTING_STEP:
            self._counted = kept
            self._holding.reserve(f"round {len(self.turns)}", kept)


def _over_limit(what: str, limit: int) -> ProxyError:
    message = f"the model's {what} over the limit of {limit >> 20} MiB"
    return ProxyError(502, "reply_too_large", message, retry=False)
