"""`callgate serve`."""

import asyncio
import itertools
import logging
import os
import signal

import click
from msgspec.structs import replace

from proxy.active_policy.source import home_of
from proxy.app import serving
from proxy.cli._options import with_settings
from proxy.common import eventloop
from proxy.server.handler import Server
from proxy.server.workers import WorkerContext, start_workers
from proxy.settings import Settings

logger = logging.getLogger("callgate")


@click.command()
@with_settings
def command(settings: Settings) -> None:
    """Run the proxy.

    SIGTERM or Ctrl-C lets open streams finish. A second Ctrl-C ends them.
    """
    logging.basicConfig(format="callgate: %(message)s")
    logger.setLevel(logging.INFO)
    # Workers and the console start later, and must not choose another source if the file is gone by then.
    if (home := home_of(settings.policy, settings.store)).kind == "file":
        settings = replace(settings, policy=str(home.path))
    eventloop.run(_serve(settings, start_workers(settings)))


async def _serve(settings: Settings, worker_context: WorkerContext) -> None:
    async with serving(settings, worker_context=worker_context) as server:
        stop = _stop_event(server, worker_context)
        if worker_context.is_first:
            _announce(server, settings)
        if worker_context.started is not None:
            os.write(worker_context.started, b".")
        await stop.wait()


def _stop_event(server: Server, worker_context: WorkerContext) -> asyncio.Event:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    interrupts = itertools.count()

    def on_signal(number: int, _frame: object) -> None:
        server.is_hurried |= number == signal.SIGINT and next(interrupts) > 0
        loop.call_soon_threadsafe(stop.set)

    def on_parent_leaving(lifeline: int) -> None:
        loop.remove_reader(lifeline)
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    if worker_context.lifeline is not None:
        loop.add_reader(worker_context.lifeline, on_parent_leaving, worker_context.lifeline)
    return stop


def _announce(server: Server, settings: Settings) -> None:
    facts = [f"mode {settings.mode}", f"policy {server.policies.current.revision}"]
    facts += [f"{settings.workers} workers"] if settings.workers > 1 else []
    if server.authenticator.is_guarded:
        facts.append("unknown callers admitted" if settings.identity.admit_unknown else "keys required")
    lines = [
        f"listening on {server.origin} ({', '.join(facts)})",
        f"export OPENAI_BASE_URL={server.origin}/v1 ANTHROPIC_BASE_URL={server.origin}",
        f"or export HTTPS_PROXY={server.proxy_url}, and trust {settings.ca.certificate}"
        if settings.ca
        else "",
        server.console,
    ]
    logger.info("%s", "\ncallgate: ".join(filter(None, lines)))  # In one write, for those who wait for it.
