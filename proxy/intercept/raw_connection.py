"""A connection whose protocol is not known yet, or is not to be read."""

import asyncio
import ssl
from contextlib import suppress
from typing import Self, cast

from aiohttp import web

MAX_UNREAD = 64 << 10  # Bytes. Past this, reading waits until somebody takes them.
IDLE_SECONDS = 3600  # Of silence in both directions. A dev server's WebSocket may be quiet for long.


class RawConnection(asyncio.Protocol):
    """Keeps what arrives until it is given to a parser, to TLS, or to a peer."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.unread = bytearray()
        self.news = asyncio.Event()  # Set when bytes arrive, or the connection ends.
        self.at_eof = self.is_lost = False
        self._peer: RawConnection | None = None
        self._has_moved = False
        self._is_made = False  # TLS may deliver data before `start_tls` returns the transport.

    @classmethod
    def taken_from(cls, request: web.BaseRequest) -> Self:
        """After a CONNECT or an upgrade. The handler ends with `release`."""
        if request.transport is None:
            raise ConnectionResetError
        connection = cls()
        connection.unread += request.content.read_nowait()
        connection.take(request.transport)
        request.protocol.set_parser(connection)  # type: ignore[arg-type]
        return connection

    @staticmethod
    def release(request: web.BaseRequest) -> None:
        """Ends aiohttp's handler, and leaves the connection open."""
        request.protocol.transport = None
        request.protocol.connection_lost(None)

    def take(self, transport: asyncio.Transport) -> None:
        self.connection_made(transport)
        transport.set_protocol(self)

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        """As aiohttp's parser of an upgraded connection, it is given what came with the head."""
        self.data_received(data)
        return False, b""

    def feed_eof(self) -> None:
        """aiohttp has let go of the connection."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._is_made = True

    def data_received(self, data: bytes) -> None:
        if self._peer:
            self._has_moved = True
            self._peer.write(data)
            return
        self.unread += data
        self.news.set()
        if len(self.unread) > MAX_UNREAD and self._is_made:
            self.transport.pause_reading()

    def eof_received(self) -> bool:
        self.at_eof = True
        self.news.set()
        return self._is_made and self.transport.can_write_eof()  # The other way stays open, if not TLS.

    def connection_lost(self, exc: Exception | None) -> None:
        self.at_eof = self.is_lost = True
        self.news.set()

    def pause_writing(self) -> None:
        if self._peer and not self._peer.transport.is_closing():
            self._peer.transport.pause_reading()

    def resume_writing(self) -> None:
        if self._peer:
            self._peer._resume_reading()

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    async def wait(self) -> None:
        await self.news.wait()
        self.news.clear()

    def hand_to(self, protocol: asyncio.Protocol) -> None:
        if self.at_eof:  # Nobody else would hear of it, and so the socket would stay open.
            raise ConnectionResetError
        self._resume_reading()
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)
        if self.unread:
            protocol.data_received(self._take_unread())

    async def accept_tls(self, context: ssl.SSLContext, timeout: float) -> "RawConnection":
        """The connection inside. Raises OSError if the handshake fails."""
        if self.at_eof:
            raise ConnectionResetError
        loop, inner = asyncio.get_running_loop(), RawConnection()
        loop.call_soon(self._replay)  # By then `start_tls` has put its protocol in place, and read nothing.
        transport = await loop.start_tls(
            self.transport, inner, context, server_side=True, ssl_handshake_timeout=timeout
        )
        if transport is None or inner.at_eof:
            raise ConnectionResetError
        inner.connection_made(transport)
        return inner

    def _replay(self) -> None:
        protocol = cast(asyncio.BufferedProtocol, self.transport.get_protocol())
        if (hello := self._take_unread()) and protocol is not cast(object, self):
            memoryview(protocol.get_buffer(len(hello))).cast("B")[: len(hello)] = hello
            protocol.buffer_updated(len(hello))

    async def splice(self, other: "RawConnection") -> None:
        """Copies both ways until both have ended. A slow reader pauses the writer, so memory stays flat."""
        self._peer, other._peer, other.news = other, self, self.news
        pairs = (self, other), (other, self)
        try:
            for source, sink in pairs:
                source._resume_reading()
                sink.write(source._take_unread())
            while not (self.is_lost or other.is_lost or (self.at_eof and other.at_eof)):
                for source, sink in pairs:
                    if source.at_eof:
                        sink._write_eof()
                await self._wait_unless_idle(other)
        except (TimeoutError, asyncio.CancelledError):
            self.transport.abort()
            other.transport.abort()
            raise
        self.transport.close()
        other.transport.close()

    async def _wait_unless_idle(self, other: "RawConnection") -> None:
        self._has_moved = other._has_moved = False
        try:
            await asyncio.wait_for(self.wait(), IDLE_SECONDS)
        except TimeoutError:
            if not (self._has_moved or other._has_moved):
                raise

    def _write_eof(self) -> None:
        if not self.transport.can_write_eof():
            self.transport.close()
        elif not self.transport.is_closing():
            with suppress(OSError):
                self.transport.write_eof()

    def _resume_reading(self) -> None:
        if not (self.at_eof or self.transport.is_closing()):
            self.transport.resume_reading()

    def _take_unread(self) -> bytes:
        data = bytes(self.unread)
        self.unread.clear()
        return data
