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

from policy.pacing import checkpoint
from proxy.common import slow_work
from proxy.common.errors import ProxyError
from proxy.common.jsontext import PIECE_BYTES
from proxy.common.memory import HOLDING, Holding, MemoryGuard
from proxy.common.shares import CURRENT, Share
from proxy.common.slow_work import LARGE_BODY
from proxy.settings import Settings
from proxy.settings.memory_limit import default_megabytes

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_REQUEST_BYTES = 64 << 20  # Also after decompression. Providers stop at 32 to 50 MB.
DECODING_SECONDS = 2  # Of CPU. The largest real body takes 0.4 s, but a body of empty frames takes a minute.
EXPECTED_COPIES = 3  # Of a large body: one with its turns restored, and a parsed one of twice the size.
REQUEST_BYTES = 32 << 10  # What an open request holds besides its body: two connections and its state.
USUAL_COMPRESSION = 4

READ_AHEAD = web.RequestKey("read_ahead", bytes)  # A body that was read to learn what the request is for.


class _DeadlineReader(io.BytesIO):
    """Input for a decompressor, which fails once this thread has used DECODING_SECONDS of CPU."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._deadline = time.thread_time() + DECODING_SECONDS

    def read(self, size: int | None = -1) -> bytes:
        checkpoint()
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
    """Reads agents' requests, and counts them toward the limit on memory."""

    def __init__(self, settings: Settings) -> None:
        self._timeout = settings.agent_timeout
        self.guard = MemoryGuard(settings.max_open_megabytes or default_megabytes(settings.workers))

    def open(self, share: Share) -> Holding:
        """Counts what this task holds or computes from now on as `share`'s. The caller releases it."""
        CURRENT.set(share)
        HOLDING.set(holding := Holding(self.guard, share))
        return holding

    async def read(self, request: web.BaseRequest, limit: int = MAX_REQUEST_BYTES) -> bytes:
        holding = HOLDING.get()
        if (content := request.content).is_eof() and content.total_bytes <= limit:
            _reserve(holding, content.total_bytes)
            # Most bodies arrive with their headers, and need no timer.
            return content.read_nowait() or request.get(READ_AHEAD, b"")
        try:
            async with asyncio.timeout(self._timeout):
                return await read_body(request, limit, partial(_reserve, holding))
        except TimeoutError:
            limit_text = f"{self._timeout:g} s (the setting agent_timeout)"
            message = f"the request body did not arrive within {limit_text}"
            raise ProxyError(408, "request_timeout", message) from None

    async def read_ahead(self, request: web.BaseRequest) -> bytes:
        """Reads a body and leaves it to be read again."""
        request[READ_AHEAD] = body = await self.read(request)
        return body

    async def decode(self, request: web.BaseRequest, body: bytes, encoding: str) -> bytes:
        plain = await slow_work.run(len(body) * USUAL_COMPRESSION, _decompress, body, encoding)
        _reserve(HOLDING.get(), len(plain), "decoded")
        return plain


def _reserve(holding: Holding, size: int, part: str = "body") -> None:
    holding.reserve(part, size + REQUEST_BYTES * (part == "body"))
    if size > LARGE_BODY:  # It is refused before any work is spent on it, not once it has been copied.
        holding.expect(size * EXPECTED_COPIES)


async def read_body(
    request: web.BaseRequest, limit: int, reserve: Callable[[int], None] | None = None
) -> bytes:
    """`reserve` is called with the size as far as it is known, and may raise to refuse the body."""
    if (known := request.content_length or 0) > limit:
        raise _too_large(limit)
    if reserve:
        reserve(known)
    send_continue(request)
    content, chunks, size, paced_at = request.content, [], 0, 0
    while not content.at_eof():
        chunks.append(await content.readany())
        size += len(chunks[-1])
        if size > limit:
            raise _too_large(limit)
        if reserve and size > known:
            reserve(size)
        if max(size, known) > LARGE_BODY and size - paced_at >= PIECE_BYTES:
            paced_at = size
            await slow_work.wait_to_transfer()
    # Other threads run while a large join copies.
    return await slow_work.run(size, b"".join, chunks) if size > LARGE_BODY else b"".join(chunks)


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
