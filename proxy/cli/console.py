"""`callgate console`."""

import asyncio
import logging
import secrets
import signal

import click
from msgspec.structs import replace

from proxy.cli._options import with_settings
from proxy.common import eventloop
from proxy.console.app import serving
from proxy.console.supervisor import announced, listen
from proxy.settings import Settings

logger = logging.getLogger("callgate")


@click.command(short_help="Run the console without a proxy.")
@with_settings
def command(settings: Settings) -> None:
    """Run the console without a proxy, on the store and policy that proxies use.

    It takes the options of `serve`, so that both can share a config file. Here --port is the console's.
    """
    logging.basicConfig(format="callgate: %(message)s")
    logger.setLevel(logging.INFO)
    if click.get_current_context().get_parameter_source("port") is click.core.ParameterSource.COMMANDLINE:
        settings = replace(settings, console_port=settings.port)
    eventloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    with listen(settings) as listener:
        async with (
            serving(settings, listener, secrets.token_hex(16)) as console,
            announced(settings, console.store, listener) as line,
        ):
            logger.info("%s", line)
            await stop.wait()
