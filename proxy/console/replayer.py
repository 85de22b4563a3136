"""The process that runs a replay for the console: a `Job` in, and a `Report` a line out."""

import asyncio
import os
import sys

import msgspec
from msgspec import Struct

from policy import parse
from proxy.policy_loader import loaded
from proxy.replay import Replay
from proxy.settings import Settings
from proxy.store import Filter, Store

NICENESS = 5  # On top of the console's own.


class Job(Struct):
    settings: Settings
    text: str
    since: float | None


async def _run(job: Job) -> None:
    store = await Store.connect(job.settings.store)
    try:
        policies = await loaded(job.settings, store, viewing=True)
        replay = Replay(policies.with_draft(parse(job.text, "the policy")), policies, job.settings)
        async for report in replay.run(store, Filter(since=job.since)):
            sys.stdout.buffer.write(msgspec.json.encode(report) + b"\n")
            sys.stdout.buffer.flush()
    finally:
        await store.close()


if __name__ == "__main__":
    if sys.platform != "win32":
        os.nice(NICENESS)
    asyncio.run(_run(msgspec.json.decode(sys.stdin.buffer.read(), type=Job)))
