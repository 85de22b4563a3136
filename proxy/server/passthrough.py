"""Relays a request that cannot deliver a call, without reading it."""

from collections.abc import AsyncIterator, Callable

import aiohttp
from aiohttp import web

from proxy.server.side_usage import END_MARKER, SideUsage
from proxy.store import StoreUnavailable
from proxy.transport.request_body import READ_AHEAD, send_continue
from proxy.transport.upstream import Target
from proxy.transport.upstream_reader import headers_of, idle_timeout, refuse_upgrade


async def relay(
    request: web.BaseRequest,
    target: Target,
    timeout: float,
    body: bytes | None = None,
    usage: SideUsage | None = None,
) -> web.StreamResponse:
    """Both bodies stream, so a large file costs no memory. Pass `body` if it has already been read.

    `usage` reads a successful response.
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
        is_whole, usage = False, usage if upstream.status < 300 else None
        if usage:
            usage.feed(b"")
        try:
            await response.prepare(request)
            set_waiting(True)
            while chunk := await upstream.content.readany():
                set_waiting(False)
                if usage:
                    usage.feed(chunk)
                    if upstream.content.at_eof() or END_MARKER in chunk[-32:]:
                        await usage.settle()
                await response.write(chunk)
                set_waiting(True)
            is_whole = True
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, StoreUnavailable):
            pass
        finally:
            upstream.close()
            if not is_whole and request.transport:
                request.transport.close()  # A clean end would pass a broken body off as whole.
    return response


async def _upload(request: web.BaseRequest, set_waiting: Callable[[bool], None]) -> AsyncIterator[bytes]:
    while chunk := await request.content.readany():
        set_waiting(True)
        yield chunk
