"""The console's process, which `supervisor` starts."""

import asyncio
import logging
import os
import signal
import socket
import sys

import msgspec

from proxy.common import eventloop
from proxy.common.errors import StartupError
from proxy.console.app import serving
from proxy.console.supervisor import ProcessSetup
from proxy.store import StoreUnavailable

NICENESS = 5  # On a busy machine, the proxy goes first.


async def _serve(setup: ProcessSetup) -> None:
    listener = socket.socket(fileno=setup.listener)
    async with serving(setup.settings, listener, setup.instance, setup.proxy_origin):
        await asyncio.to_thread(sys.stdin.buffer.read)


if __name__ == "__main__":
    # Ctrl-C is for the proxy, whose held calls may still need an answer. A session of our own would do that
    # too, but Linux gives each session an equal share of the CPU, whatever its niceness.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(NICENESS)
    logging.basicConfig(format="callgate console: %(message)s")
    try:
        eventloop.run(_serve(msgspec.json.decode(sys.stdin.buffer.readline(), type=ProcessSetup)))
    except (StartupError, StoreUnavailable) as error:
        sys.exit(f"callgate console: {error}")
