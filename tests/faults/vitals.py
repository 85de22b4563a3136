"""What a running proxy holds: memory, sockets, files, threads and tasks."""

import json
import signal
from pathlib import Path

import psutil

from tests.support.program import eventually

PROBED = {"PYTHONPATH": str(Path(__file__).with_name("probe"))}  # The environment that `vitals` needs.


def vitals(proxy):
    report = proxy.folder / "probe.json"
    report.unlink(missing_ok=True)
    proxy.process.send_signal(signal.SIGUSR2)
    eventually(report.exists)
    process = psutil.Process(proxy.process.pid)
    return json.loads(report.read_text()) | {
        "sockets": sum(connection.status != psutil.CONN_LISTEN for connection in process.net_connections()),
        "files": len(process.open_files()),
        "threads": process.num_threads(),
        "megabytes": round(process.memory_info().rss / 2**20, 1),
    }
