"""Several processes on one port. The first process only starts them, replaces them and stops them."""

import logging
import os
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path
from shutil import rmtree

from msgspec import Struct

from proxy.errors import StartupError
from proxy.front import listen
from proxy.settings import Settings

RESTART_PAUSE = 1.0  # Seconds from one start of a worker to its next.

logger = logging.getLogger("callgate")


class Seat(Struct, frozen=True):
    """What one serving process is given."""

    listener: socket.socket
    is_first: bool = True  # It serves the console and prints the start-up lines.
    metrics_folder: Path | None = None
    lifeline: int | None = (
        None  # A pipe that ends when the worker is to stop, also by the parent's `kill -9`.
    )
    started: int | None = None  # A pipe to write to once it serves.


def take_seat(settings: Settings) -> Seat:
    """Returns in each worker. A parent stays in here until they have all ended, and then exits."""
    if settings.workers == 1:
        return Seat(listen(settings, settings.port))
    if sys.platform == "win32":
        raise StartupError("--workers needs Linux or macOS")
    return _Parent(settings).run()


def _listeners(settings: Settings) -> list[socket.socket]:
    """Linux spreads connections evenly over sockets that share a port. Elsewhere the workers share one."""
    alone = listen(settings, settings.port)  # Sharing at once would hide that the port is taken.
    if sys.platform != "linux":
        return [alone] * settings.workers
    with alone:
        port = alone.getsockname()[1]
    return [listen(settings, port, shared=True) for _ in range(settings.workers)]


class _Parent:
    def __init__(self, settings: Settings) -> None:
        # They stay open here, so that connections wait for a worker's successor rather than fail.
        self._listeners = _listeners(settings)
        self._folder = Path(tempfile.mkdtemp(prefix="callgate-metrics-"))
        self._lifeline, self._lifeline_end = os.pipe()
        self._workers: dict[int, tuple[int, float]] = {}  # By pid: its number, and when it started.
        self._is_stopping = False

    def run(self) -> Seat:
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, self._stop)
        waiting, started = os.pipe()
        if seat := self._start(0, started):
            return seat
        os.close(started)
        if not os.read(waiting, 1):  # One worker alone says what is wrong with the set-up.
            self._stop()
        for worker in range(1, len(self._listeners)):
            if seat := self._start(worker):
                return seat
        failed = False
        while self._workers:
            pid, status = os.wait()
            if pid not in self._workers:  # As a container's first process, this one inherits orphans.
                continue
            (worker, since), code = self._workers.pop(pid), os.waitstatus_to_exitcode(status)
            if self._is_stopping:
                failed = failed or code > 0
                continue
            time.sleep(
                max(since + RESTART_PAUSE - time.monotonic(), 0.1)
            )  # A signal to all may be on its way.
            if not self._is_stopping:
                logger.error("worker %d ended with status %d, and is replaced", pid, code)
            if seat := self._start(worker):
                return seat
        rmtree(self._folder, ignore_errors=True)
        sys.exit(int(failed))

    def _start(self, worker: int, started: int | None = None) -> Seat | None:
        signals = signal.SIGINT, signal.SIGTERM
        signal.pthread_sigmask(signal.SIG_BLOCK, signals)  # `_stop` must not run between these steps.
        try:
            if self._is_stopping:
                return None
            if pid := os.fork():
                self._workers[pid] = worker, time.monotonic()
                return None
            for number in signals:
                signal.signal(number, signal.SIG_DFL)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        os.close(self._lifeline_end)
        own = self._listeners[worker]
        for listener in set(self._listeners) - {own}:
            listener.close()
        return Seat(own, worker == 0, self._folder, self._lifeline, started)

    def _stop(self, *_: object) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            os.close(self._lifeline_end)
            for listener in self._listeners:
                listener.close()
