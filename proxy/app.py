"""Puts the proxy together, starts it and takes it down again."""

import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web
from yarl import URL

from proxy.browsers import is_loopback
from proxy.errors import StartupError
from proxy.policies import in_force
from proxy.server import Server
from proxy.services import Services
from proxy.settings import Settings
from proxy.store import Store
from proxy.upstream import MAX_HEADER_BYTES, Upstreams
from proxy.webhook import notifying

GRACE_SECONDS = 120  # For open streams to finish after SIGTERM.


@asynccontextmanager
async def serving(settings: Settings, *, run_id: str = "") -> AsyncIterator[Server]:
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(settings))
        store = await Store.open(settings.store, settings.log)
        stack.push_async_callback(store.close)
        policies = await stack.enter_async_context(in_force(settings, store))
        upstreams = Upstreams(settings)
        stack.push_async_callback(upstreams.session.close)
        services = Services(settings, policies, store, upstreams, run_id)
        stack.push_async_callback(services.stop_background)
        if settings.webhooks:
            await stack.enter_async_context(notifying(services))
        server = Server(services)
        services.in_background(server.keep_time())
        front = web.Server(
            server.handle,
            handler_cancellation=True,  # An agent that hangs up cancels the provider's request.
            auto_decompress=False,  # A request goes up as it came.
            access_log=None,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        runner = web.ServerRunner(front, shutdown_timeout=GRACE_SECONDS / 2)  # aiohttp waits twice.
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        server.origin = str(URL.build(scheme="http", host=settings.host, port=listener.getsockname()[1]))
        await web.SockSite(runner, listener, backlog=4096).start()
        yield server


def _listen(settings: Settings) -> socket.socket:
    for upstream in filter(None, (settings.upstream, *(entry.url for entry in settings.upstreams))):
        url = URL(upstream)
        is_own_host = url.host in (settings.host, "localhost") or (
            settings.host in ("0.0.0.0", "::") and is_loopback(url.host or "")
        )
        if url.port == settings.port and is_own_host:
            raise StartupError(
                f"the upstream {url.origin()} points back at this proxy. Name the provider's base URL"
            )
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        return socket.create_server((settings.host, settings.port), family=family, backlog=4096)
    except OSError as error:
        raise StartupError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None
