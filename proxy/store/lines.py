"""JSON lines on standard output, for log collectors."""

import logging
import queue
import sys
import threading
from typing import Any

from proxy.store.database import PATIENCE
from proxy.store.records import to_json

MAX_WAITING = 20_000  # Lines held for a collector that has stopped reading.
PIPE_BUF = 4096  # Writes up to this size are never mixed with another worker's.

logger = logging.getLogger("callgate")


class JsonLines:
    """Writes on a thread, so that a slow collector never holds up a request."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._dropping = False
        self._thread = threading.Thread(target=self._run, name="store-lines", daemon=True)
        self._thread.start()

    def write(self, value: Any) -> None:
        full = self._lines.qsize() >= MAX_WAITING
        if not full:
            self._lines.put(to_json(value) + b"\n")
        elif not self._dropping:
            logger.error("standard output is not being read, so log lines are dropped; the store has them")
        self._dropping = full

    def close(self) -> None:
        self._closing.set()
        self._thread.join(PATIENCE)

    def _run(self) -> None:
        try:
            while not self._closing.wait(0.1):
                self._drain()
            self._drain()
        except OSError as error:
            logger.error("log lines cannot be written to standard output: %s", error)

    def _drain(self) -> None:
        output, pending = sys.stdout.buffer, 0
        while not self._lines.empty():
            line = self._lines.get()
            if pending + len(line) > PIPE_BUF:
                output.flush()
                pending = 0
            pending += output.write(line)
        output.flush()
