"""Asks for the token counts of a stream whose agent did not, unless the server refuses the option."""

import time

from proxy.common import slow_work
from proxy.common.memory import HOLDING
from proxy.dialects.request import Request
from proxy.transport.upstream_reader import ProviderRefusal, UpstreamReader

REMEMBER_SECONDS = 3600  # Then a server that refused is tried again.
MAX_SERVERS = 1024
_INVALID = (400, 422)


class UsageAsker:
    def __init__(self) -> None:
        # By address and model: 0 if it took the option, or else until when it is not sent.
        self._refuses_until: dict[tuple[str, int], float] = {}

    async def send(self, upstream: UpstreamReader, request: Request, body: bytes) -> bytes:
        """Like `UpstreamReader.send`."""
        server = upstream.address, hash(request.model)
        until = self._refuses_until.get(server)
        request.hides_usage = not until or until < time.monotonic()
        if not request.hides_usage:
            return await upstream.send(body)
        try:
            chunk, until = await _send_with_usage(upstream, request, body), 0
        except ProviderRefusal as refusal:
            # Not every server says what it dislikes. One that has taken the option before would have to.
            if refusal.status not in _INVALID or (until == 0 and not refusal.mentions(b"stream_options")):
                raise
            request.hides_usage = False
            chunk, until = await upstream.send(body), time.monotonic() + REMEMBER_SECONDS
        if len(self._refuses_until) >= MAX_SERVERS:
            self._refuses_until.clear()
        self._refuses_until[server] = until
        return chunk


async def _send_with_usage(upstream: UpstreamReader, request: Request, body: bytes) -> bytes:
    holding = HOLDING.get()
    holding.reserve("with usage", len(body))
    try:
        return await upstream.send(await slow_work.run_if_large(body, request.with_usage, body))
    finally:
        holding.reserve("with usage", 0)
