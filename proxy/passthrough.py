"""Relays a request that cannot deliver a call, without reading it."""

import aiohttp
from aiohttp import web

from proxy.bodies import invite_body
from proxy.upstream import Target, end_to_end


async def relay(
    request: web.BaseRequest, target: Target, timeout: float, body: bytes | None = None
) -> web.StreamResponse:
    """Both bodies stream, so a large file costs no memory. `body` replaces one that has been read."""
    if body is None and request.body_exists:
        invite_body(request)
        if request.content_length is not None:
            target.headers["Content-Length"] = str(request.content_length)
    data = request.content if body is None and request.body_exists else body
    patience = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=timeout)
    async with await target.send(request.method, data, auto_decompress=False, timeout=patience) as answer:
        response = web.StreamResponse(status=answer.status, headers=end_to_end(answer.headers))
        response.content_length = answer.content_length
        await response.prepare(request)
        try:
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        except aiohttp.ClientError:
            if request.transport:
                request.transport.close()  # A clean end would pass a broken body off as whole.
        return response
