"""Replays the log against the editor's text. The reply streams the progress. Hanging up stops it."""

import asyncio
import subprocess
import sys
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec
from aiohttp import web

from proxy.console.context import MAX_REPLAYS, ConsoleRequest, Outcome, Refusal, Routes
from proxy.console.pages.policy import draft_of
from proxy.console.periods import AGES
from proxy.console.replayer import Job
from proxy.replay import Report

MAX_REPORT_BYTES = 64 << 20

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
                await response.write(ctx.fragment("replayed", report=report).line())
            if report.progress < 1:
                await response.write(
                    Outcome(error="The replay failed. The console's output says why.").line()
                )
    return response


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
