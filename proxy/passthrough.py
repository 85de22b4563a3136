"""Relays a request that cannot deliver a call, without reading it."""

import re
from collections.abc import Callable

import aiohttp
from aiohttp import web

from proxy.bodies import invite_body
from proxy.store import StoreUnavailable
from proxy.upstream import Target, end_to_end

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
    data = request.content if body is None and request.body_exists else body
    patience = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=timeout)
    answer = await target.send(request.method, data, auto_decompress=False, timeout=patience)
    response, tail = web.StreamResponse(status=answer.status, headers=end_to_end(answer.headers)), b""
    response.content_length = answer.content_length
    try:
        await response.prepare(request)
        while chunk := await answer.content.readany():
            await response.write(chunk)
            tail = tail[-TAIL_BYTES:] + chunk[-TAIL_BYTES:]
    except (aiohttp.ClientError, StoreUnavailable):
        if request.transport:
            request.transport.close()  # A clean end would pass a broken body off as whole.
    finally:
        answer.close()
    if on_end and answer.status < 300:
        on_end(tail)
    return response


def tokens_in(tail: bytes) -> tuple[int, int]:
    """The input and output tokens that the end of an answer reports, as embeddings and completions do."""
    counts = dict(_TOKENS.findall(tail.rpartition(b'"usage"')[2]))
    sent, made = (
        counts.get(new) or counts.get(old, 0)
        for new, old in ((b"input", b"prompt"), (b"output", b"completion"))
    )
    return int(sent), int(made)
