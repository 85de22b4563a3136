"""Calls back as a provider's bytes arrive. Waking a task for each token costs more than reading the token."""

import asyncio
from collections.abc import Callable
from typing import cast


class ReadHook(asyncio.Protocol):
    """Stands between a connection and aiohttp's protocol, which still gets and parses everything."""

    def __init__(self, protocol: asyncio.Protocol) -> None:
        self._protocol = protocol
        self.listener: Callable[[], None] | None = None  # Called after new data, and on disconnect.

    @classmethod
    def on(cls, transport: asyncio.BaseTransport) -> "ReadHook":
        """Returns the hook of `transport`, installing one that lasts as long as the connection."""
        protocol = transport.get_protocol()
        if isinstance(protocol, ReadHook):
            return protocol
        transport.set_protocol(read_hook := cls(cast(asyncio.Protocol, protocol)))
        return read_hook

    def data_received(self, data: bytes) -> None:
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
