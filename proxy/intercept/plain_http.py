"""Plain HTTP to a host that is not known to serve a model: a local model's, or a dev server's."""

import re
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import hdrs, web
from yarl import URL

from proxy.common.destination import Destination
from proxy.common.jsontext import loads
from proxy.common.shares import UNKNOWN
from proxy.dialects.dialect import RouteKind
from proxy.intercept.raw_connection import IDLE_SECONDS, RawConnection
from proxy.transport.request_body import READ_AHEAD, Bodies, send_continue
from proxy.transport.routes import Route
from proxy.transport.side_routes import is_upload
from proxy.transport.upstream import CONNECT_SECONDS, Upstreams, end_to_end
from proxy.transport.upstream_reader import headers_of

_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS, sock_read=IDLE_SECONDS)
_UPGRADES = ("websocket", "tcp")  # HTTP/2 is not among them, since it could carry a model request.
_MODEL_SOCKET = re.compile(r"/v1/(responses|realtime)/?(\?|$)")
_STORED_ID = re.compile(r"/(resp|conv)_")
_TURN_KEYS = frozenset({"messages", "input", "contents", "previous_response_id", "conversation", "prompt"})
_MODEL_KEYS = frozenset({"model", "tools", "max_tokens", "max_output_tokens", "instructions"})
_OLLAMA_KEYS = frozenset({"tools", "options", "keep_alive", "think", "format"})
_OLLAMA_PORT = 11434


async def is_model_request(request: web.BaseRequest, route: Route, bodies: Bodies) -> bool:
    """Many web apps have a `/messages` or an `/api/chat` of their own, so there the body decides."""
    if "websocket" in request.headers.get(hdrs.UPGRADE, "").lower():
        return bool(_MODEL_SOCKET.search(route.target))
    if route.kind is RouteKind.STORED:
        return bool(_STORED_ID.search(route.name))
    if request.method != hdrs.METH_POST:
        return False
    if route.name.endswith("chat/completions") or (route.model and route.takes_history):
        return True
    if not (route.takes_history or route.kind is RouteKind.UNJUDGED):
        return False
    if route.takes_history and route.vendor.client_header in request.headers:
        return True
    if is_upload(request.headers.get(hdrs.CONTENT_TYPE, "")):
        return False
    holding = bodies.open(UNKNOWN)  # Only a model request is authenticated.
    try:
        keys = await _keys_in_body(request, bodies)
    finally:
        holding.release()
    if route.api == "ollama" and route.takes_history:
        return bool({"model", "messages"} <= keys and (keys & _OLLAMA_KEYS or _is_ollamas(request, route)))
    # On another API's route, only a turn that offers tools can bring back a call.
    return bool(keys & _TURN_KEYS and keys & (_MODEL_KEYS if route.takes_history else {"tools"}))


def _is_ollamas(request: web.BaseRequest, route: Route) -> bool:
    """A web app's `/api/chat` often takes a model and messages too."""
    port = route.destination and route.destination.port
    return port == _OLLAMA_PORT or request.headers.get(hdrs.USER_AGENT, "").startswith("ollama")


async def _keys_in_body(request: web.BaseRequest, bodies: Bodies) -> set[str]:
    request[READ_AHEAD] = body = await bodies.read(request)
    if encoding := request.headers.get(hdrs.CONTENT_ENCODING):
        body = await bodies.decode(request, body, encoding)
    try:
        document = loads(body)
    except ValueError:
        # A model's server may read JSON that is refused here, such as JSON with half of a surrogate pair.
        return {key for key in _TURN_KEYS | _MODEL_KEYS if f'"{key}"'.encode() in body}
    return set(document) if isinstance(document, dict) else set()


class _Verbatim(web.StreamResponse):
    async def _prepare_headers(self) -> None:
        """aiohttp would add its own name, and a type that stops a browser from working one out."""
        absent = [name for name in (hdrs.SERVER, hdrs.CONTENT_TYPE) if name not in self.headers]
        await super()._prepare_headers()
        for name in absent:
            self.headers.popall(name, None)


async def forward(
    request: web.BaseRequest, destination: Destination, target: str, upstreams: Upstreams
) -> web.StreamResponse:
    """Both bodies stream through as they are. Any failure drops the agent's connection.

    An error page would tell a script that waits for its dev server that the server is up.
    """
    headers, url = end_to_end(request.headers), URL(destination.origin + target, encoded=True)
    headers[hdrs.HOST] = request.headers.get(hdrs.HOST, destination.authority)
    if hdrs.CONTENT_LENGTH in request.headers:
        headers[hdrs.CONTENT_LENGTH] = request.headers[hdrs.CONTENT_LENGTH]
    if (upgrade := request.headers.get(hdrs.UPGRADE, "")).lower() in _UPGRADES:
        headers.update({hdrs.CONNECTION: "Upgrade", hdrs.UPGRADE: upgrade})
    body: Any = request.get(READ_AHEAD)
    if body is None and request.body_exists:
        send_continue(request)
        body = request.content
    with suppress(aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        async with upstreams.session.request(
            request.method,
            url,
            headers=headers,
            data=body,
            proxy=upstreams.proxy_for(url),
            allow_redirects=False,
            auto_decompress=False,
            timeout=_TIMEOUT,
        ) as answer:
            if answer.status != 101:
                return await _relay(request, answer)
            if hdrs.UPGRADE in headers:
                await _splice(request, answer)
    if request.transport:
        request.transport.close()
    return web.Response(status=502)


async def _relay(request: web.BaseRequest, answer: aiohttp.ClientResponse) -> web.StreamResponse:
    response = _Verbatim(status=answer.status, reason=answer.reason, headers=headers_of(answer))
    response.content_length = answer.content_length
    await response.prepare(request)
    while chunk := await answer.content.readany():
        await response.write(chunk)
    return response


async def _splice(request: web.BaseRequest, answer: aiohttp.ClientResponse) -> None:
    connection = answer.connection
    if not (connection and connection.transport and connection.protocol is not None):
        return
    agent, server = RawConnection.taken_from(request), RawConnection()
    try:
        server.take(connection.transport)
        connection.protocol.set_parser(server, None)
        lines = [b"HTTP/1.1 101 Switching Protocols", *map(b": ".join, answer.raw_headers), b"", b""]
        agent.write(b"\r\n".join(lines))
        await agent.splice(server)
    finally:
        RawConnection.release(request)
