"""Calls back as a provider's bytes arrive. Waking a task for each token costs more than reading the token."""

import asyncio
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import cast

CAN_PAUSE = sys.platform == "linux"  # It wakes a reader as soon as the low-water mark is lowered again.
PAUSE_BYTES = 16 << 10  # This much ends a pause early, so a pause never slows the provider.


class ReadHook(asyncio.Protocol):
    """Stands between a connection and aiohttp's protocol, which still gets and parses everything."""

    def __init__(self, transport: asyncio.BaseTransport) -> None:
        self._protocol = cast(asyncio.Protocol, transport.get_protocol())
        self._socket = transport.get_extra_info("socket")
        self._pause_timer: asyncio.TimerHandle | None = None
        self.listener: Callable[[], None] | None = None  # Called after new data, and on disconnect.

    @classmethod
    def on(cls, transport: asyncio.BaseTransport) -> "ReadHook":
        """Returns the hook of `transport`, installing one that lasts as long as the connection."""
        protocol = transport.get_protocol()
        if isinstance(protocol, ReadHook):
            return protocol
        transport.set_protocol(read_hook := cls(transport))
        return read_hook

    def pause(self, seconds: float) -> None:
        """Lets bytes gather in the kernel. A disconnect, or any read, ends the pause.

        `pause_reading` would not do: aiohttp undoes it at each read, and under TLS the socket is still read.
        """
        if CAN_PAUSE and not self._pause_timer:
            self._pause_timer = asyncio.get_running_loop().call_later(seconds, self.resume)
            self._set_low_water_mark(PAUSE_BYTES)

    def resume(self) -> None:
        if self._pause_timer:
            self._pause_timer.cancel()
            self._pause_timer = None
            self._set_low_water_mark(1)

    def _set_low_water_mark(self, size: int) -> None:
        with suppress(OSError, ValueError):  # The socket has been closed.
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

    def data_received(self, data: bytes) -> None:
        if self._pause_timer:  # First: these bytes may end the response, which pools the connection.
            self.resume()
        self._protocol.data_received(data)
        if self.listener:
            self.listener()

    def connection_lost(self, exc: Exception | None) -> None:
        self._protocol.connection_lost(exc)
        if self.listener:
            self.listener()

    def eof_received(self) -> bool | None:
        return self._protocol.eof_received()

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()
