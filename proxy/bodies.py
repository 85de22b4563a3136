"""Reads a request's body within its limit, compressed or not."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable

import brotli
from aiohttp import web

from proxy.errors import Failure

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_REQUEST_BYTES = 64 << 20  # Also after decompression. Providers stop at 32 to 50 MB.

_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": lambda data, limit: gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit),
    "zstd": lambda data, limit: zstd.ZstdFile(io.BytesIO(data)).read(limit),
    "deflate": lambda data, limit: zlib.decompressobj().decompress(data, limit),
    "br": lambda data, limit: brotli.Decompressor().process(data, output_buffer_limit=limit),
}


async def read_body(request: web.BaseRequest, limit: int = MAX_REQUEST_BYTES) -> bytes:
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    invite_body(request)
    content, chunks, size = request.content, [], 0
    while not content.at_eof():
        chunks.append(await content.readany())
        size += len(chunks[-1])
        if size > limit:
            raise _too_large(limit)
    return b"".join(chunks)


def invite_body(request: web.BaseRequest) -> None:
    if "Expect" in request.headers and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def decoded(body: bytes, encoding: str) -> bytes:
    name = encoding.strip().lower().removeprefix("x-")
    if name == "identity":
        return body
    if name not in _DECODERS:
        raise Failure(
            415, "unsupported_encoding", f"Content-Encoding {encoding!r} is not one of {', '.join(_DECODERS)}"
        )
    try:
        plain = _DECODERS[name](body, MAX_REQUEST_BYTES + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError, brotli.error) as error:
        raise Failure(400, "invalid_encoding", f"the request body is not valid {name}: {error}") from None
    if len(plain) > MAX_REQUEST_BYTES:
        raise _too_large(MAX_REQUEST_BYTES)
    return plain


def _too_large(limit: int) -> Failure:
    return Failure(413, "request_too_large", f"the request body is over the limit of {limit >> 20} MiB")
