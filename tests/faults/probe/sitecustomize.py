"""Loaded into a proxy through PYTHONPATH. On SIGUSR2 it writes what only the process itself can count."""

import gc
import json
import os
import signal
import sys


def report(*_):
    gc.collect()
    counts = {"tasks": len(sys.modules["asyncio"].all_tasks()), "objects": len(gc.get_objects())}
    with open("probe.new", "w") as file:
        json.dump(counts, file)
    os.rename("probe.new", "probe.json")


signal.signal(signal.SIGUSR2, report)
