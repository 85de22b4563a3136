"""Relays a request that cannot deliver a call, without reading it."""

import re
from collections.abc import AsyncIterator, Callable

import aiohttp
from aiohttp import web

from proxy.store import StoreUnavailable
from proxy.transport.request_body import invite_body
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
    """Both bodies stream, so a large file costs no memory. `body` replaces one that has been read.

    `on_end` gets the last bytes of a successful answer.
    """
    if body is None and request.body_exists:
        invite_body(request)
        if request.content_length is not None:
            target.headers["Content-Length"] = str(request.content_length)
    async with idle_timeout(timeout) as set_waiting:
        data = _upload(request, set_waiting) if body is None and request.body_exists else body
        answer = await target.send(request.method, data, auto_decompress=False)
        refuse_upgrade(answer)
        response, tail = web.StreamResponse(status=answer.status, headers=headers_of(answer)), b""
        response.content_length = answer.content_length
        is_whole = False
        try:
            await response.prepare(request)
            set_waiting(True)
            while chunk := await answer.content.readany():
                set_waiting(False)
                await response.write(chunk)
                tail = tail[-TAIL_BYTES:] + chunk[-TAIL_BYTES:]
                set_waiting(True)
            is_whole = True
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, StoreUnavailable):
            pass
        finally:
            answer.close()
            if not is_whole and request.transport:
                request.transport.close()  # A clean end would pass a broken body off as whole.
    if on_end and answer.status < 300:
        on_end(tail)
    return response


async def _upload(request: web.BaseRequest, set_waiting: Callable[[bool], None]) -> AsyncIterator[bytes]:
    while chunk := await request.content.readany():
        set_waiting(True)
        yield chunk


def tokens_in(tail: bytes) -> tuple[int, int] | None:
    """The input and output tokens that the end of an answer reports, as embeddings and completions do."""
    counts = dict(_TOKENS.findall(tail.rpartition(b'"usage"')[2]))
    sent, made = (
        counts.get(new) or counts.get(old, 0)
        for new, old in ((b"input", b"prompt"), (b"output", b"completion"))
    )
    return (int(sent), int(made)) if counts else None
