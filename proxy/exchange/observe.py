"""Observe mode: the provider's bytes go to the agent as they come, and are read on the side."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress

from multidict import CIMultiDict

from policy.types import Verdict
from proxy.common.errors import ProviderError, ProxyError
from proxy.dialects.reply import Piece
from proxy.exchange.failures import failure_from
from proxy.exchange.rounds import Rounds, is_whole
from proxy.judging.context import RequestContext
from proxy.judging.gate import Gate
from proxy.store import StoreUnavailable


class ObservedRounds(Rounds):
    @asynccontextmanager
    async def on_the_side(self, gate: Gate, ctx: RequestContext) -> AsyncIterator[None]:
        """Whatever goes wrong in reading or judging is logged, and the agent still gets the whole reply."""
        try:
            yield
        except Exception as error:
            if not self._downstream.started or self._provider.broke or isinstance(error, ConnectionError):
                raise
            failure = failure_from(error)
            if not isinstance(failure, ProviderError):
                gate.add(ctx.record(kind="unjudged", verdict=Verdict.ALLOW, reason=str(failure)))
        while await self._read():
            pass
        self._provider.done()

    async def log_finished_calls(self, gate: Gate, ctx: RequestContext) -> None:
        """Of a round that broke off. Some agents run a call as soon as it is whole."""
        if self.held_since:
            with suppress(ProxyError, StoreUnavailable):
                pending_calls = self.reply.end(aborted=True).pending_calls
                await gate.judge(
                    ctx, [each for each in pending_calls if not each.fault], size=self.reply.held
                )

    def _begin_round(self, headers: CIMultiDict[str], *, streamed: bool) -> None:
        super()._begin_round(headers, streamed=False)  # Such a reply yields nothing to send while it is read.
        self._downstream.use(self._provider.headers())

    async def _ask(self, body: bytes | None) -> bytes:
        chunk = await self._provider.ask(body, redirects_pass=True)
        if not is_whole(chunk):
            self._downstream.use(self._provider.headers())
            await self._downstream.send(chunk)
        return chunk

    async def _read(self) -> bytes:
        if chunk := await self._provider.read():
            await self._downstream.send(chunk)
        return chunk

    async def _follow(self) -> Iterable[Piece]:
        pieces = await self._provider.follow(self._pass_and_take)
        await self._downstream.flush()
        return pieces

    def _pass_and_take(self, chunk: bytes) -> Iterable[Piece] | None:
        if self._downstream.send_now(chunk):
            return self._take(chunk)
        self._downstream.queued.append(chunk)
        return self._take_once_sent(chunk)

    def _take_once_sent(self, chunk: bytes) -> Iterator[Piece]:
        yield from self._take(chunk) or ()

    async def _read_rest(self, start: bytes) -> bytes:
        body = await self._provider.read_rest(start)
        await self._downstream.send(body)
        return body

    def _hang_up(self, aborted: bool) -> None:
        """Not yet: what follows the end marker passes too."""
