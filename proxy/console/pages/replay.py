"""Replays the log against the editor's text. The reply streams the progress. Hanging up stops it."""

import asyncio
import re
import subprocess
import sys
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from itertools import accumulate, pairwise

import msgspec
from aiohttp import web

from proxy.console.context import MAX_REPLAYS, ConsoleRequest, Outcome, Refusal, Routes
from proxy.console.pages.policy import draft_of
from proxy.console.periods import AGES
from proxy.console.replayer import Job
from proxy.replay import Example, Report
from proxy.store import Filter
from proxy.store.logins import Role

MAX_REPORT_BYTES = 64 << 20
PAGE = 50

routes = Routes()


@routes("POST", "/policy/replay")
async def replay(ctx: ConsoleRequest) -> web.StreamResponse:
    console, text, age = ctx.console, draft_of(ctx), AGES.get(ctx.text("since"))
    await console.editor.preview(text)
    if console.replays.locked():
        raise Refusal(429, f"{MAX_REPLAYS} replays are running already. Try again when one has ended")
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"})
    job, report = Job(console.settings, text, age and time.time() - age), Report()
    async with console.replays, aclosing(_reports(job)) as reports:
        await response.prepare(ctx.request)
        with suppress(ConnectionError):
            await response.write(ctx.fragment("replayed", report=report).line())
            async for report in reports:
                await response.write(ctx.fragment("replayed", report=report, packed=_packed).line())
            if report.progress < 1:
                await response.write(
                    Outcome(error="The replay failed. The console's output says why.").line()
                )
    return response


def _packed(seqs: list[int]) -> str:
    """The newest position in the log, and then the gap to each older one, which is far shorter."""
    return ",".join(map(str, [seqs[-1], *(newer - older for newer, older in pairwise(reversed(seqs)))]))


@routes("POST", "/policy/replay/calls")
async def calls(ctx: ConsoleRequest) -> Outcome:
    """One page of a group of the report."""
    ctx.require(Role.viewer)
    found = re.fullmatch(r"([0-9]{1,9}) ([0-9]{1,9}) ([0-9]{1,12}(?:,[0-9]{1,12})*+)", ctx.text("calls"))
    if not found:
        raise Refusal(400, "these are not the calls of a replay")
    start, gaps, examples = int(found[2]), found[3].split(","), []
    seqs = list(accumulate(map(int, gaps[: start + PAGE]), lambda seq, gap: seq - gap))
    for seq in seqs[start:]:
        page = await ctx.console.store.search.page(Filter(), before=max(seq, 0) + 1, limit=1)
        examples += [Example.of(record) for record in page.records if record.seq == seq]
    place = {"start": start, "end": len(seqs), "total": len(gaps), "size": PAGE}
    return ctx.fragment("replayed_calls", examples=examples, group=found[1], gaps=found[3], **place)


async def _reports(job: Job) -> AsyncGenerator[Report, None]:
    """Runs the replay in a subprocess, since judging a million calls would hold the GIL for minutes."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "proxy.console.replayer"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        limit=MAX_REPORT_BYTES,
    )
    assert process.stdin and process.stdout
    try:
        process.stdin.write(msgspec.json.encode(job))
        process.stdin.close()
        async for line in process.stdout:
            yield msgspec.json.decode(line, type=Report)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
