"""JSON lines on standard output, for log collectors."""

import asyncio
import logging
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from proxy.common.jsontext import to_json
from proxy.store.database import TIMEOUT_SECONDS

if sys.platform != "win32":
    import fcntl

MAX_WAITING_BYTES = 16 * 1024 * 1024  # Held for a collector that has stopped reading.
PAUSE_SECONDS = 0.1  # Between writes.

logger = logging.getLogger("callgate")


class JsonLines:
    """Writes on a thread, so that a slow collector never holds up a request."""

    def __init__(self) -> None:
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._dropping = False
        self.dropped = 0  # Lines.
        self._given = self._written = 0  # Bytes. Each is counted by one thread.
        self._thread = threading.Thread(target=self._run, name="store-lines", daemon=True)
        self._thread.start()

    def write(self, value: Any) -> bool:
        """False if the line is dropped."""
        full = self._given - self._written > MAX_WAITING_BYTES or not self._thread.is_alive()
        if not full:
            line = to_json(value) + b"\n"
            self._given += len(line)
            self._lines.put(line)
        elif not self._dropping:
            logger.error("standard output is not being read, so log lines are dropped; the store has them")
        self._dropping = full
        self.dropped += full
        return not full

    async def drained(self) -> bool:
        """Waits until the lines given so far are written. False if they never will be."""
        given = self._given
        while self._written < given and self._thread.is_alive():
            await asyncio.sleep(PAUSE_SECONDS / 2)
        return self._thread.is_alive()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(TIMEOUT_SECONDS)

    def _run(self) -> None:
        try:
            # Not `sys.stdout` itself: Python cannot exit while a thread is stuck on that.
            with open(sys.stdout.fileno(), "wb", closefd=False) as output:
                while not self._closing.wait(PAUSE_SECONDS):
                    self._drain(output)
                self._drain(output)
        except OSError as error:
            logger.error("log lines cannot be written to standard output: %s", error)

    def _drain(self, output: BinaryIO) -> None:
        if data := b"".join([self._lines.get() for _ in range(self._lines.qsize())]):
            with _locked(output):
                output.write(data)
                output.flush()
            self._written += len(data)


@contextmanager
def _locked(output: BinaryIO) -> Iterator[None]:
    """A pipe would mix one worker's long write with another's."""
    _set_lock(output, held=True)
    try:
        yield
    finally:
        _set_lock(output, held=False)


def _set_lock(output: BinaryIO, *, held: bool) -> None:
    if sys.platform != "win32":
        with suppress(OSError):  # Not every system can lock a pipe.
            fcntl.lockf(output, fcntl.LOCK_EX if held else fcntl.LOCK_UN)
