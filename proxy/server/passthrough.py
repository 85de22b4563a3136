"""Relays a request that cannot deliver a call, without reading it."""

import re
from collections.abc import AsyncIterator, Callable

import aiohttp
from aiohttp import web

from proxy.store import StoreUnavailable
from proxy.transport.request_body import READ_AHEAD, send_continue
from proxy.transport.upstream import Target
from proxy.transport.upstream_reader import headers_of, idle_timeout, refuse_upgrade

TAIL_BYTES = 4096
_TOKENS = re.compile(rb'"(input|output|prompt|completion)_tokens": *(\d{1,12})')


async def relay(
    request: web.BaseRequest,
    target: Target,
    timeout: float,
    body: bytes | None = None,
    on_end: Callable[[bytes], None] | None = None,
) -> web.StreamResponse:
    """Both bodies stream, so a large file costs no memory. Pass `body` if it has already been read.

    `on_end` gets the last bytes of a successful response.
    """
    body = request.get(READ_AHEAD) if body is None else body
    if body is None and request.body_exists:
        send_continue(request)
        if request.content_length is not None:
            target.headers["Content-Length"] = str(request.content_length)
    async with idle_timeout(timeout) as set_waiting:
        data = _upload(request, set_waiting) if body is None and request.body_exists else body
        upstream = await target.send(request.method, data, auto_decompress=False)
        refuse_upgrade(upstream)
        response = web.StreamResponse(status=upstream.status, headers=headers_of(upstream))
        response.content_length = upstream.content_length
        tail, is_whole = b"", False
        try:
            await response.prepare(request)
            set_waiting(True)
            while chunk := await upstream.content.readany():
                set_waiting(False)
                await response.write(chunk)
                tail = tail[-TAIL_BYTES:] + chunk[-TAIL_BYTES:]
                set_waiting(True)
            is_whole = True
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, StoreUnavailable):
            pass
        finally:
            upstream.close()
            if not is_whole and request.transport:
                request.transport.close()  # A clean end would pass a broken body off as whole.
    if on_end and upstream.status < 300:
        on_end(tail)
    return response


async def _upload(request: web.BaseRequest, set_waiting: Callable[[bool], None]) -> AsyncIterator[bytes]:
    while chunk := await request.content.readany():
        set_waiting(True)
        yield chunk


def tokens_in(tail: bytes) -> tuple[int, int] | None:
    """The input and output tokens that the end of a response reports, as embeddings and completions do."""
    counts = dict(_TOKENS.findall(tail.rpartition(b'"usage"')[2]))
    input_tokens = counts.get(b"input") or counts.get(b"prompt", 0)
    output_tokens = counts.get(b"output") or counts.get(b"completion", 0)
    return (int(input_tokens), int(output_tokens)) if counts else None
