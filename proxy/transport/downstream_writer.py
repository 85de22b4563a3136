"""The agent's side of an exchange: a whole response, or a stream kept alive while calls are held."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web
from multidict import CIMultiDict

MAX_UNSENT = 64 << 10  # Bytes. Past this the agent is slow to read, and a write waits for it.


class DownstreamWriter:
    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request
        self._headers: CIMultiDict[str] = CIMultiDict()
        self._stream: web.StreamResponse | None = None
        self._chunked_transport: asyncio.Transport | None = None  # Set once a chunked response has started.
        self.queued: list[bytes] = []  # Goes out with the next write, which is due at once.
        self._idle_seconds = 0.0  # Seconds since the last write.
        self._keepalive_task: asyncio.Task[None] | None = None
        self.keepalive: Callable[[], bytes] | None = None  # Set if the response is a stream of events.

    @property
    def started(self) -> bool:
        return self._stream is not None

    @property
    def has_content(self) -> bool:
        return self._stream is not None or bool(self.queued)

    def set_headers(self, headers: CIMultiDict[str]) -> None:
        """Sets the headers that the response will start with."""
        self._headers = headers

    async def send(self, data: bytes = b"") -> None:
        if self._stream is None:
            self._stream = web.StreamResponse(headers=self._headers)
            await self._stream.prepare(self._request)
            if "Transfer-Encoding" in self._stream.headers:  # Not for HTTP/1.0.
                self._chunked_transport = self._request.transport
        await self._stream.write(self._dequeue() + data)

    def send_now(self, data: bytes) -> bool:
        """Writes straight to the socket. Returns False, with nothing sent, if `send` must be awaited."""
        if not data:  # An empty chunk would end the response.
            return True
        transport = self._chunked_transport
        if (
            transport is None
            or self.queued
            or transport.is_closing()
            or transport.get_write_buffer_size() > MAX_UNSENT
        ):
            return False
        transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        self._idle_seconds = 0.0
        return True

    def _dequeue(self) -> bytes:
        data = b"".join(self.queued)
        self.queued.clear()
        self._idle_seconds = 0.0
        return data

    async def flush(self) -> None:
        if self.queued:
            await self.send()

    async def close(self, data: bytes) -> web.StreamResponse:
        self.keepalive = None
        data = self._dequeue() + data
        if self._stream is None:
            return web.Response(body=data, headers=self._headers)
        await self._stream.write_eof(data)
        return self._stream

    def abort(self) -> web.StreamResponse:
        """Drops the connection, so that the agent cannot take a broken body for a whole one."""
        if self._request.transport:
            self._request.transport.close()
        return self._stream or web.Response(status=502)

    def tick(self, seconds: float, interval: float) -> None:
        """Called every `seconds`. Sends a no-op event before `interval` has passed in silence."""
        self._idle_seconds += seconds
        is_free = self._keepalive_task is None or self._keepalive_task.done()
        if self.keepalive and is_free and (self.queued or self._idle_seconds >= interval):
            self._keepalive_task = asyncio.create_task(self._send_keepalive())

    async def _send_keepalive(self) -> None:
        if not self.keepalive:  # The response has ended since `tick`.
            return
        data = b"" if self.queued else self.keepalive()
        if data or self.queued:
            with suppress(ConnectionError):
                await self.send(data)
