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

from proxy.common.errors import StartupError
from proxy.server.listener import listen
from proxy.settings import Settings

POLL_SECONDS = 0.1
RETRY_SECONDS = 10  # For a worker that could not start, as with a broken policy file or the store down.
_SIGNALS = signal.SIGINT, signal.SIGTERM

logger = logging.getLogger("callgate")


class WorkerContext(Struct, frozen=True):
    """What one serving process is given."""

    listener: socket.socket
    is_first: bool = True  # It serves the console and prints the start-up lines.
    metrics_folder: Path | None = None
    lifeline: int | None = None  # A pipe that reaches EOF when the parent stops or is killed.
    started: int | None = None  # A pipe that the first worker writes to once it serves.


def start_workers(settings: Settings) -> WorkerContext:
    """Returns in each worker. A parent stays in here until they have all ended, and then exits."""
    if settings.workers == 1:
        return WorkerContext(listen(settings, settings.port))
    if sys.platform == "win32":
        raise StartupError("--workers needs Linux or macOS")
    return _Parent(settings).run()


def _listeners(settings: Settings) -> list[socket.socket]:
    """Linux spreads connections evenly over sockets that share a port. Elsewhere the workers share one."""
    exclusive = listen(settings, settings.port)  # Sharing at once would hide that the port is taken.
    if sys.platform != "linux":
        return [exclusive] * settings.workers
    with exclusive:
        port = exclusive.getsockname()[1]
    return [listen(settings, port, shared=True) for _ in range(settings.workers)]


class _Parent:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # The parent keeps the sockets open, so that connections wait for a replaced worker rather than fail.
        self._listeners = _listeners(settings)
        self._port = self._listeners[0].getsockname()[1]
        self._metrics_folder = Path(tempfile.mkdtemp(prefix="callgate-metrics-"))
        self._lifeline, self._lifeline_writer = os.pipe()
        self._running: dict[int, int] = {}  # Workers' numbers by pid.
        self._start_times = dict.fromkeys(range(1, settings.workers), 0.0)  # Of all workers but the first.
        self._is_stopping = self._has_failed = False

    def run(self) -> WorkerContext:
        for number in _SIGNALS:
            signal.signal(number, self._stop)
        waiting, started = os.pipe()
        if worker_context := self._start(0, started):
            return worker_context
        os.close(started)
        if not os.read(waiting, 1):  # The first worker failed and said why. The rest would only repeat it.
            self._stop()
        while self._running or not self._is_stopping:
            for worker in [worker for worker, due in self._start_times.items() if due <= time.monotonic()]:
                del self._start_times[worker]
                if worker_context := self._start(worker):
                    return worker_context
            time.sleep(POLL_SECONDS)
            while self._running and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self._running:  # As a container's first process, this one inherits orphans.
                    self._replace(ended[0], os.waitstatus_to_exitcode(ended[1]))
        rmtree(self._metrics_folder, ignore_errors=True)
        sys.exit(int(self._has_failed))

    def _replace(self, pid: int, status: int) -> None:
        worker = self._running.pop(pid)
        if self._is_stopping:
            self._has_failed |= status > 0
            return
        self._start_times[worker] = time.monotonic() + (RETRY_SECONDS if status > 0 else 0)
        if status > 0 and sys.platform == "linux":  # It cannot start, so the others take its connections.
            self._listeners[worker].close()
        logger.error("worker %d ended with status %d, and is replaced", pid, status)

    def _start(self, worker: int, started: int | None = None) -> WorkerContext | None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # `_stop` must not run between these steps.
        try:
            if self._is_stopping:
                return None
            if self._listeners[worker].fileno() < 0:
                self._listeners[worker] = listen(self._settings, self._port, shared=True)
            if pid := os.fork():
                self._running[pid] = worker
                return None
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_DFL)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        os.close(self._lifeline_writer)
        own = self._listeners[worker]
        for listener in set(self._listeners) - {own}:
            listener.close()
        return WorkerContext(own, worker == 0, self._metrics_folder, self._lifeline, started)

    def _stop(self, *_: object) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            os.close(self._lifeline_writer)
            for listener in self._listeners:
                listener.close()
