"""Connections to hosts that serve no model, made as the agent would have made them."""

import asyncio
import base64
import re
from contextlib import suppress

from yarl import URL

from proxy.common.destination import Destination
from proxy.common.errors import ProxyError
from proxy.intercept.raw_connection import MAX_UNREAD, RawConnection
from proxy.transport.upstream import CONNECT_SECONDS, Upstreams

FIRST_LINE_SECONDS = 2  # For the rest of what may be a request line.

_START_OF_REQUEST = re.compile(rb"[A-Z]{1,20}( (/[^\n]*)?)?")
_REQUEST_LINE = re.compile(rb"[A-Z]{1,20} /\S* HTTP/1\.[01]\r?\n")
_PROXY_ANSWER = re.compile(rb"HTTP/1\.[01] (\d{3}).*?\n\r?\n", re.DOTALL)


async def connect(destination: Destination, upstreams: Upstreams) -> RawConnection:
    """Through the user's own proxy, if there is one."""
    proxy = upstreams.proxy_for(URL(destination.origin))
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            if proxy:
                return await _through(URL(proxy), destination, upstreams)
            loop = asyncio.get_running_loop()
            return (await loop.create_connection(RawConnection, destination.host, destination.port))[1]
    except OSError as error:
        way = " through the outbound proxy" if proxy else ""
        message = f"cannot reach {destination.authority}{way}: {str(error) or 'no answer'}"
        raise ProxyError(502, "unreachable", message) from None


async def _through(proxy: URL, destination: Destination, upstreams: Upstreams) -> RawConnection:
    if proxy.scheme not in ("http", "https") or not proxy.host or not proxy.port:
        raise ConnectionError("only http:// and https:// proxies are supported")
    tls = upstreams.tls if proxy.scheme == "https" else None
    loop = asyncio.get_running_loop()
    _, connection = await loop.create_connection(RawConnection, proxy.host, proxy.port, ssl=tls)
    head = [f"CONNECT {destination.host_and_port} HTTP/1.1", f"Host: {destination.host_and_port}"]
    if proxy.user or proxy.password:
        login = base64.b64encode(f"{proxy.user or ''}:{proxy.password or ''}".encode()).decode()
        head.append(f"Proxy-Authorization: Basic {login}")
    connection.write("\r\n".join([*head, "", ""]).encode())
    try:
        while not (answer := _PROXY_ANSWER.match(bytes(connection.unread))):
            if connection.at_eof or len(connection.unread) > MAX_UNREAD:
                raise ConnectionError("its answer is not HTTP")
            await connection.wait()
        if not answer[1].startswith(b"2"):
            raise ConnectionError(f"it answers with status {answer[1].decode()}")
    except BaseException:
        connection.transport.abort()
        raise
    del connection.unread[: answer.end()]
    return connection


async def carries_plain_http(agent: RawConnection, server: RawConnection, timeout: float) -> bool:
    """Node tunnels http:// too, so a tunnel may lead to a local model. In SSH the server speaks first."""
    server.news = agent.news
    async with asyncio.timeout(timeout):
        while not (agent.unread or server.unread or agent.at_eof or server.at_eof):
            await agent.wait()
    with suppress(TimeoutError):
        async with asyncio.timeout(FIRST_LINE_SECONDS):
            while _START_OF_REQUEST.fullmatch(agent.unread) and not agent.at_eof:
                await agent.wait()
    return bool(_REQUEST_LINE.match(agent.unread))
