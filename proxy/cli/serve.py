"""`callgate serve`."""

import asyncio
import logging
import signal

import click

from proxy import eventloop
from proxy.app import serving
from proxy.cli._options import with_settings
from proxy.settings import Settings

logger = logging.getLogger("callgate")


@click.command()
@with_settings
def command(settings: Settings) -> None:
    """Run the proxy."""
    logging.basicConfig(format="callgate: %(message)s")
    logger.setLevel(logging.INFO)
    eventloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    async with serving(settings) as server:
        policy = server.policies.current
        logger.info("listening on %s (mode %s, policy %s)", server.origin, settings.mode, policy.revision)
        logger.info("export OPENAI_BASE_URL=%s/v1 ANTHROPIC_BASE_URL=%s", server.origin, server.origin)
        await stop.wait()
