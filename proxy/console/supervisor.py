"""The console's port, as `callgate serve` holds it.

Rendering pages in the proxy would take its event loop and its GIL from the agents. So the proxy only binds
the port, and starts the console's own process when the first connection arrives.
"""

import asyncio
import logging
import secrets
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
from msgspec import Struct
from yarl import URL

from proxy.common.addresses import bind, is_loopback
from proxy.common.background import running
from proxy.common.errors import StartupError
from proxy.settings import Settings
from proxy.store import Store, StoreUnavailable
from proxy.store.logins import LINK_SECONDS, TERMINAL_LINK_SECONDS, Logins

DEFAULT_PORT = 8788
RESTART_PAUSE = 1.0
STOP_SECONDS = 10.0

logger = logging.getLogger("callgate")


class ProcessSetup(Struct):
    """The first line on the console process's stdin. The process exits when stdin closes."""

    settings: Settings
    listener: int
    instance: str
    proxy_origin: str


def listen(settings: Settings) -> socket.socket:
    host, port = settings.console.host or settings.host, settings.console_port
    if port is None and settings.port != DEFAULT_PORT:
        with suppress(OSError):  # Several proxies share a machine.
            return bind(host, DEFAULT_PORT)
    try:
        return bind(host, port or 0)
    except OSError as error:
        raise StartupError(f"the console cannot listen on {host}:{port or 0}: {error.strerror}") from None


def address(settings: Settings, listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    scheme = "https" if settings.tls else "http"
    return (settings.console.url or str(URL.build(scheme=scheme, host=host, port=port))).rstrip("/")


@asynccontextmanager
async def announced(settings: Settings, store: Store, listener: socket.socket) -> AsyncIterator[str]:
    """Yields the start-up line. On a laptop it holds the link that signs in, which no file does."""
    logins, origin = await Logins.open(store), address(settings, listener)
    if settings.console.oidc or await logins.any_named():
        yield f"console at {origin}"
    elif settings.console.url or not is_loopback(listener.getsockname()[0]):  # Others read a server's output.
        yield f"console at {origin} (it has no logins yet: `callgate logins add NAME --role admin`)"
    else:
        on_terminal = sys.stderr.isatty()  # Anything else may end in a file that the agent can read.
        secret = await logins.new_link(TERMINAL_LINK_SECONDS if on_terminal else LINK_SECONDS)
        limit = "" if on_terminal else f", within {LINK_SECONDS // 60} minutes"
        try:
            yield f"console at {origin}/login#{secret} (the link signs in once{limit})"
        finally:
            with suppress(StoreUnavailable):
                await logins.drop_link(secret)


@asynccontextmanager
async def attached(settings: Settings, store: Store, proxy: socket.socket) -> AsyncIterator[str]:
    """Serves the console beside a proxy. Yields the start-up line, or nothing if the console is off."""
    if not settings.console.enabled:
        yield ""
        return
    scheme, port = "https" if settings.tls else "http", proxy.getsockname()[1]
    proxy_origin = str(URL.build(scheme=scheme, host=settings.host, port=port))
    with listen(settings) as listener:
        async with (
            announced(settings, store, listener) as line,
            running(_serve_on_demand(settings, listener, proxy_origin)),
        ):
            yield line


async def _serve_on_demand(settings: Settings, listener: socket.socket, proxy_origin: str) -> None:
    setup = ProcessSetup(settings, listener.fileno(), secrets.token_hex(16), proxy_origin)
    if sys.platform == "win32":  # A child cannot inherit the socket there.
        from proxy.console.app import serving

        async with serving(settings, listener, setup.instance, proxy_origin):
            await asyncio.Event().wait()
    while True:
        await _connection_waits(listener)
        try:
            problem = f"ended with status {await _run_process(setup)}"
        except OSError as error:
            problem = f"cannot start: {error}"
        _close_waiting(listener)
        logger.error("the console %s", problem)
        await asyncio.sleep(RESTART_PAUSE)


def _close_waiting(listener: socket.socket) -> None:
    """Closes waiting connections, which would otherwise restart a failing console for ever."""
    listener.setblocking(False)
    with suppress(OSError):
        while True:
            listener.accept()[0].close()


async def _connection_waits(listener: socket.socket) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(listener.fileno())


async def _run_process(setup: ProcessSetup) -> int:
    # -P, because the current folder may be the agent's, with a package named `proxy` in it.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "proxy.console"),
        stdin=subprocess.PIPE,
        pass_fds=[setup.listener],
    )
    assert process.stdin
    try:
        process.stdin.write(msgspec.json.encode(setup) + b"\n")
        return await process.wait()
    finally:
        process.stdin.close()
        try:
            await asyncio.wait_for(process.wait(), STOP_SECONDS)
        except TimeoutError:
            process.kill()
