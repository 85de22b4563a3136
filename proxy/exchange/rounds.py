"""Reads the provider's answers one round at a time, passing text on and holding calls."""

import asyncio
import time
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, takewhile

from aiohttp import hdrs
from multidict import CIMultiDict

from proxy.common.errors import ProviderError, ProxyError, unreadable
from proxy.dialects import Dialect
from proxy.dialects.reply import Piece, Reply
from proxy.dialects.sse import EventReader
from proxy.dialects.turn import Text, Turn
from proxy.ledger.recorder import HistoryRecorder
from proxy.ledger.restore import Ledger
from proxy.processors.pipeline import Pipeline
from proxy.transport.downstream_writer import DownstreamWriter
from proxy.transport.upstream_reader import ProviderRefusal, UpstreamReader

MAX_HELD = 16 << 20  # Characters of one round's calls. Whole files arrive as arguments.
MAX_REPLY_BYTES = 256 << 20  # Of one round, calls aside: about a million streamed tokens.

# What reading a reply raises when its values have the wrong types.
_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)


def is_whole(first_bytes: bytes) -> bool:
    """What the provider sent counts, not what was asked for."""
    return first_bytes.lstrip().startswith(b"{")


def _over_limit(what: str, limit: int) -> ProxyError:
    return ProxyError(
        502, "reply_too_large", f"the model's {what} over the limit of {limit >> 20} MiB", retry=False
    )


class Rounds:
    reply: Reply  # These two exist from the first answer on, which decides whether the response streams.
    recorder: HistoryRecorder
    _events: EventReader  # Of the stream that is being read.

    def __init__(
        self,
        dialect: Dialect,
        provider: UpstreamReader,
        downstream: DownstreamWriter,
        ledger: Ledger,
        pipeline: Pipeline,
        *,
        holds_text: bool,
    ) -> None:
        self._dialect, self._provider, self._downstream = dialect, provider, downstream
        self._ledger, self._pipeline = ledger, pipeline
        self._holds_text = holds_text or pipeline.holds_text
        self._is_saving = False
        self._received = 0
        self.turns: list[Turn] = []
        self.held_since = self.read_until = 0.0  # By `time.monotonic`, for the metrics.

    async def read(self, body: bytes | None) -> Turn:
        """Sends `body`, or else the agent's own bytes, and reads the answer until it ends or is aborted."""
        chunk = await self._ask(body)
        is_stream = not is_whole(chunk)
        self._begin_round(self._provider.headers(), streamed=is_stream)
        reply = self.reply
        try:
            await (self._read_stream(chunk) if is_stream else self._read_whole(chunk))
            if not (aborted := self._is_aborting()) and (pieces := reply.close_text_blocks()):
                await self._pass_on(pieces)
            turn = reply.end(aborted=aborted)
        except _MISSHAPEN as error:
            cause = f"{type(error).__name__}: {error}"
            raise unreadable(f"it does not have this API's shape ({cause})") from error
        self._hang_up(aborted)
        self.read_until = time.monotonic()
        self.turns.append(turn)
        return turn

    async def skip(self) -> Turn:
        """A round in which the provider is not asked, and says nothing."""
        self._begin_round(CIMultiDict(), streamed=self._pipeline.request.document.get("stream") is True)
        await self._pass_on(self.reply.empty_response())
        return self.reply.end(aborted=True)

    async def save_if_cut(self) -> None:
        """The agent may keep the text of a round that broke off, and echo it."""
        if self.turns and self.recorder.hidden and self.reply.live and self.reply.rounds > len(self.turns):
            with suppress(ProxyError):
                await self.recorder.save_unfinished(self.reply.text_blocks)

    def _begin_round(self, headers: CIMultiDict[str], *, streamed: bool) -> None:
        if not self.turns:
            live, filtered = streamed and not self._holds_text, self._pipeline.reads_text
            request = self._pipeline.request
            self.reply = self._dialect.reply(request, streamed=streamed, live=live, filtered=filtered)
            self.recorder = HistoryRecorder(self._ledger, self.reply)
            self._downstream.keepalive = self._keepalive if streamed else None
        if not self._downstream.started:
            kind = "text/event-stream" if self.reply.streamed else "application/json"
            if not headers.get(hdrs.CONTENT_TYPE, "").startswith(kind):
                headers["Content-Type"] = kind
            self._downstream.use(headers)
        self.reply.begin()

    def _keepalive(self) -> bytes:
        reply = self.reply
        if self._is_saving:  # It would overtake events that have been numbered.
            return b""
        return reply.keepalive() if reply.held or self.turns or reply.filtered or not reply.live else b""

    async def _read_stream(self, chunk: bytes) -> None:
        self._events, self._received = EventReader(), 0
        reply, pieces = self.reply, self._take(chunk)
        while True:
            if pieces:
                await self._pass_on(pieces)
            if self._events.is_closed or reply.ended or (reply.filtered and self._is_aborting()):
                return  # What is queued goes out with the ending, in one write.
            if self._downstream.queued:
                await self._downstream.send()
            pieces = self._take(await self._read_or_nudge()) if reply.filtered else await self._follow()

    def _take(self, chunk: bytes) -> Iterable[Piece] | None:
        """Sends a read of plain tokens at once, and returns None. Anything else is left for `_pass_on`."""
        reply, held = self.reply, self.reply.held
        payloads = self._events.feed(chunk) if chunk else self._events.close()
        if reply.filtered or not chunk:
            return self._pieces(payloads, len(chunk), held)
        tokens: list[bytes] = []
        if not (held and payloads and reply.hold_all(payloads)):
            for data in payloads:
                if type(piece := reply.try_fast_path(data)) is not bytes:
                    return chain(tokens, self._pieces(payloads[len(tokens) :], len(chunk), held))
                tokens.append(piece)
        self._count(len(chunk), held)
        return None if self._downstream.send_now(b"".join(tokens)) else tokens

    def _pieces(self, payloads: list[bytes], size: int, held_before: int) -> Iterator[Piece]:
        may_stop = self.reply.filtered
        yield from self.reply.feed(
            takewhile(lambda _: not self._is_aborting(), payloads) if may_stop else payloads
        )
        self._count(size, held_before)

    async def _read_or_nudge(self) -> bytes:
        """While the provider is silent, text that a processor holds only for a time still goes out."""
        while due := self._pipeline.due:
            with suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    return await self._read()
            await self._pass_on(self._pipeline.nudges())
            await self._downstream.flush()
        return await self._read()

    async def _read_whole(self, chunk: bytes) -> None:
        body = await self._read_rest(chunk)
        try:
            if pieces := self.reply.feed_whole(body):
                await self._pass_on(pieces)
        except ProviderError as failure:
            if self._downstream.started or self.reply.streamed:
                raise
            raise ProviderRefusal(200, self._provider.headers(), self.reply.failed_body(failure)) from None
        self._count(0, 0)

    async def _pass_on(self, pieces: Iterable[Piece]) -> None:
        """Queues what the agent may have now."""
        outgoing: list[bytes] = []
        try:
            for piece in self._pipeline.regroup(pieces) if self.reply.filtered else pieces:
                if isinstance(piece, bytes):
                    outgoing.append(piece)
                else:
                    before, outgoing = outgoing, []
                    await self._pass_on(before)
                    outgoing.append(await self._checked(piece))
        except ProxyError:
            if not self.recorder.has_unsaved_anchors:
                self._downstream.queued += filter(None, outgoing)  # What came before a failure still arrives.
            raise
        if self.turns and self.recorder.has_unsaved_anchors and self.reply.live:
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
        return bool(self._pipeline.stop) and not self.reply.ended and self.reply.request.can_be_cancelled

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

    # The provider's side, which observe mode taps.

    def _ask(self, body: bytes | None) -> Awaitable[bytes]:
        return self._provider.ask(body)

    def _read(self) -> Awaitable[bytes]:
        return self._provider.read()

    def _follow(self) -> Awaitable[Iterable[Piece]]:
        return self._provider.follow(self._take)

    def _read_rest(self, start: bytes) -> Awaitable[bytes]:
        return self._provider.read_rest(start)

    def _hang_up(self, aborted: bool) -> None:
        if aborted:
            self._provider.close()
        else:
            self._provider.done()
