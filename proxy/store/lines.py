"""JSON lines on standard output, for log collectors."""

import logging
import queue
import sys
import threading
from typing import Any, BinaryIO

from proxy.jsontext import to_json
from proxy.store.database import PATIENCE

MAX_WAITING_BYTES = 16 * 1024 * 1024  # Held for a collector that has stopped reading.
PIPE_BUF = 4096  # Writes up to this size are never mixed with another worker's.

logger = logging.getLogger("callgate")


class JsonLines:
    """Writes on a thread, so that a slow collector never holds up a request."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._dropping = False
        self._given = self._written = 0  # Bytes. Each is counted by one thread.
        self._thread = threading.Thread(target=self._run, name="store-lines", daemon=True)
        self._thread.start()

    def write(self, value: Any) -> None:
        full = self._given - self._written > MAX_WAITING_BYTES
        if not full:
            line = to_json(value) + b"\n"
            self._given += len(line)
            self._lines.put(line)
        elif not self._dropping:
            logger.error("standard output is not being read, so log lines are dropped; the store has them")
        self._dropping = full

    def close(self) -> None:
        self._closing.set()
        self._thread.join(PATIENCE)

    def _run(self) -> None:
        try:
            # Not `sys.stdout` itself: Python cannot exit while a thread is stuck on that.
            with open(sys.stdout.fileno(), "wb", closefd=False) as output:
                while not self._closing.wait(0.1):
                    self._drain(output)
                self._drain(output)
        except OSError as error:
            logger.error("log lines cannot be written to standard output: %s", error)

    def _drain(self, output: BinaryIO) -> None:
        pending = 0
        while not self._lines.empty():
            line = self._lines.get()
            if pending + len(line) > PIPE_BUF:
                output.flush()
                pending = 0
            pending += output.write(line)
            self._written += len(line)
        output.flush()
