"""Starts programs on loopback, each with an empty home, and reads what they use."""

import asyncio
import os
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench import BenchError
from bench.apis import MODEL

ROOT = Path(__file__).parent.parent
CALLGATE = Path(sys.executable).with_name("callgate")
START_SECONDS = 120  # LiteLLM takes most of a minute on a busy machine.

Command = Sequence[str | Path | int]


@dataclass
class Server:
    name: str
    origin: str
    process: psutil.Process
    seconds_to_listen: float
    key: str = "sk-bench-not-a-key"
    model: str = MODEL
    proxy: str | None = None  # The HTTP proxy through which `origin` is reached.
    trust: ssl.SSLContext | bool = True

    def cpu_seconds(self) -> float:
        return sum(_cpu_seconds(process) for process in self._family())

    def megabytes(self) -> float:
        return sum(process.memory_info().rss for process in self._family()) / 1e6

    def _family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


def _cpu_seconds(process: psutil.Process) -> float:
    """Of all its threads. psutil counts in ticks of 10 ms, so Linux's own clock for a process comes first."""
    if sys.platform == "linux":
        return time.clock_gettime(~process.pid << 3 | 2)  # What clock_getcpuclockid(3) returns.
    return sum(process.cpu_times()[:2])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


def new_home(parent: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=parent))


def environment(home: Path) -> dict[str, str]:
    """None of the user's keys, proxies or settings."""
    folders = {"HOME": str(home), "CALLGATE_STATE_DIR": str(home / "state")}
    return {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", **folders}


def output_of(command: Command, home: Path, user: str | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=home, env=environment(home), user=user, capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"{' '.join(words)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


@asynccontextmanager
async def running(
    name: str,
    command: Command,
    home: Path,
    port: int | None,
    env: Mapping[str, str] | None = None,
    user: str | None = None,
) -> AsyncIterator[Server]:
    """With no `port`, the program picks its own."""
    log, started = home / "output", time.perf_counter()
    with log.open("w") as output:
        child = psutil.Popen(
            [str(word) for word in command],
            cwd=home,
            env={**environment(home), **(env or {})},
            user=user,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while not (found := _listening_port(child, port)):
            if child.poll() is not None or time.perf_counter() - started > START_SECONDS:
                raise BenchError(f"{name} did not start:\n{log.read_text()[-2000:]}")
            await asyncio.sleep(0.004)
        yield Server(name, f"http://127.0.0.1:{found}", child, time.perf_counter() - started)
    finally:
        if child.poll() is None:
            child.terminate()
        with suppress(psutil.TimeoutExpired):
            child.wait(3)
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def _listening_port(process: psutil.Process, port: int | None) -> int | None:
    if port is None:
        listeners = (each for each in process.net_connections("tcp4") if each.status == psutil.CONN_LISTEN)
        return next((each.laddr.port for each in listeners), None)
    with socket.socket() as probe:
        return port if probe.connect_ex(("127.0.0.1", port)) == 0 else None
