"""Listens for agents, and at the end lets their open streams finish."""

import asyncio
import logging
import socket
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from proxy.common.addresses import bind, reaches
from proxy.common.errors import ProxyError, StartupError
from proxy.server.handler import Server
from proxy.settings import Settings
from proxy.transport.tls import server_context
from proxy.transport.upstream import MAX_HEADER_BYTES

BACKLOG = 4096
MAX_URL_BYTES = 16 << 10  # The URL is the key of the route cache.
FLUSH_GRACE_SECONDS = 2  # For the final bytes of responses to leave.

logger = logging.getLogger("callgate")
# A request that is not HTTP gets its 400. aiohttp would also log the faulty line, which may hold a key.
_protocol_logger = logger.getChild("http")
_protocol_logger.addFilter(lambda r: not (r.exc_info and isinstance(r.exc_info[1], HttpProcessingError)))


def listen(settings: Settings, port: int, *, shared: bool = False) -> socket.socket:
    for url in map(URL, settings.upstream_urls):
        if url.port == port and reaches(url.host, settings.host):
            message = f"the upstream {url.origin()} points back at this proxy. Name the provider's base URL"
            raise StartupError(message)
    try:
        listener = bind(settings.host, port, backlog=BACKLOG, reuse_port=shared)
    except OSError as error:
        raise StartupError(f"cannot listen on {settings.host}:{port}: {error.strerror}") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux drops a peer that takes no data, with no timer of ours.
        milliseconds = int(min(settings.agent_timeout * 1000, 2**31 - 1))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def allow_many_sockets() -> None:
    """Raises the limit on open files, often 1,024 on Linux and 256 on macOS. A stream takes two sockets."""
    if sys.platform != "win32":
        import resource

        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        # macOS reports no hard limit, but refuses more than 10,240.
        soft_limit = 10_240 if hard_limit == resource.RLIM_INFINITY else hard_limit
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))


@asynccontextmanager
async def accepting(server: Server, listener: socket.socket) -> AsyncIterator[None]:
    settings = server.services.settings
    tls = server_context(settings)
    protocol = web.Server(
        server.handle,
        handler_cancellation=True,  # An agent that hangs up cancels the provider's request.
        auto_decompress=False,  # A compressed request is forwarded byte for byte.
        access_log=None,
        logger=_protocol_logger,
        max_line_size=MAX_URL_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )
    runner = web.ServerRunner(protocol, shutdown_timeout=FLUSH_GRACE_SECONDS / 2)  # aiohttp waits twice.
    await runner.setup()
    try:
        scheme, port = "https" if tls else "http", listener.getsockname()[1]
        server.origin = str(URL.build(scheme=scheme, host=settings.host, port=port))
        site = web.SockSite(runner, listener, backlog=BACKLOG, ssl_context=tls)
        await site.start()
        yield
        await site.stop()
        await _drain(server, settings.shutdown_seconds)
    finally:
        await runner.cleanup()


async def _drain(server: Server, seconds: float) -> None:
    """aiohttp's own shutdown stops reading, which would strand a request that is still arriving."""
    server.is_draining = True
    deadline = time.monotonic() + seconds
    if server.requests_open:
        logger.info("waiting up to %g s for open requests: %d", seconds, server.requests_open)
    while server.requests_open and time.monotonic() < deadline and not server.is_hurried:
        await asyncio.sleep(0.02)
    server.exchanges.end_all(ProxyError(503, "shutting_down", "this proxy is shutting down. Try again"))
