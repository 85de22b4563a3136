"""Reads a request's body within its limit, compressed or not."""

import asyncio
import gzip
import io
import sys
import time
import zlib
from collections.abc import Callable
from functools import partial

import brotli
from aiohttp import web

from proxy.common.errors import ProxyError
from proxy.settings import Settings

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_REQUEST_BYTES = 64 << 20  # Also after decompression. Providers stop at 32 to 50 MB.
DECODING_SECONDS = 2  # Of CPU. The largest real body takes 0.4 s, but a body of empty frames takes a minute.

READ_AHEAD = web.RequestKey("read_ahead", bytes)  # A body that was read to learn what the request is for.


class _DeadlineReader(io.BytesIO):
    """Input for a decompressor, which fails once this thread has used DECODING_SECONDS of CPU."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._deadline = time.thread_time() + DECODING_SECONDS

    def read(self, size: int | None = -1) -> bytes:
        if time.thread_time() > self._deadline:
            raise OSError(f"decoding it is over the limit of {DECODING_SECONDS} s")
        return super().read(size)


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": lambda data, limit: gzip.GzipFile(fileobj=_DeadlineReader(data)).read(limit),
    "zstd": lambda data, limit: zstd.ZstdFile(_DeadlineReader(data)).read(limit),
    "deflate": lambda data, limit: zlib.decompressobj().decompress(data, limit),
    "br": lambda data, limit: brotli.Decompressor().process(data, output_buffer_limit=limit),
}


class Bodies:
    """Reads agents' requests, and limits the memory that all open ones take together."""

    def __init__(self, settings: Settings) -> None:
        self._timeout, self._megabytes = settings.agent_timeout, settings.max_open_megabytes
        self._free = self._megabytes << 20
        self._reserved: dict[int, int] = {}  # Bytes, by `id(request)`.

    async def read(self, request: web.BaseRequest, limit: int = MAX_REQUEST_BYTES) -> bytes:
        if (content := request.content).is_eof() and content.total_bytes <= limit:
            self._reserve(request, content.total_bytes)
            # Most bodies arrive with their headers, and need no timer.
            return content.read_nowait() or request.get(READ_AHEAD, b"")
        try:
            async with asyncio.timeout(self._timeout):
                return await read_body(request, limit, partial(self._reserve, request))
        except TimeoutError:
            limit_text = f"{self._timeout:g} s (the setting agent_timeout)"
            message = f"the request body did not arrive within {limit_text}"
            raise ProxyError(408, "request_timeout", message) from None

    async def read_ahead(self, request: web.BaseRequest) -> bytes:
        """Reads a body and leaves it to be read again."""
        request[READ_AHEAD] = body = await self.read(request)
        self.release(request)
        return body

    async def decode(self, request: web.BaseRequest, body: bytes, encoding: str) -> bytes:
        plain = await asyncio.to_thread(_decompress, body, encoding)
        self._reserve(request, len(plain))
        return plain

    def release(self, request: web.BaseRequest) -> None:
        self._free += self._reserved.pop(id(request), 0)

    def _reserve(self, request: web.BaseRequest, size: int) -> None:
        if size > self._free:
            limit = f"{self._megabytes} MiB (the setting max_open_megabytes)"
            raise ProxyError(503, "overloaded", f"open requests are over the limit of {limit}. Try again")
        self._free -= size
        self._reserved[id(request)] = self._reserved.get(id(request), 0) + size


async def read_body(
    request: web.BaseRequest, limit: int, reserve: Callable[[int], None] | None = None
) -> bytes:
    """`reserve` is called with the size of each chunk, and may raise to refuse the body."""
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    send_continue(request)
    content, chunks, size = request.content, [], 0
    while not content.at_eof():
        chunks.append(await content.readany())
        size += len(chunks[-1])
        if size > limit:
            raise _too_large(limit)
        if reserve:
            reserve(len(chunks[-1]))
    return b"".join(chunks)


def send_continue(request: web.BaseRequest) -> None:
    """Answers `Expect: 100-continue`."""
    if "Expect" in request.headers and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def _decompress(body: bytes, encoding: str) -> bytes:
    name = encoding.strip().lower().removeprefix("x-")
    if name == "identity":
        return body
    if name not in _DECODERS:
        message = f"Content-Encoding {encoding!r} is not one of {', '.join(_DECODERS)}"
        raise ProxyError(415, "unsupported_encoding", message)
    try:
        plain = _DECODERS[name](body, MAX_REQUEST_BYTES + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError, brotli.error) as error:
        raise ProxyError(400, "invalid_encoding", f"the request body is not valid {name}: {error}") from None
    if len(plain) > MAX_REQUEST_BYTES:
        raise _too_large(MAX_REQUEST_BYTES)
    return plain


def _too_large(limit: int) -> ProxyError:
    return ProxyError(413, "request_too_large", f"the request body is over the limit of {limit >> 20} MiB")
