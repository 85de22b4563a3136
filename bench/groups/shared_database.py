"""One team's agent turns, while another team floods a limit in a PostgreSQL that is some way off."""

import asyncio
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median, quantiles

from yarl import URL

from bench import BenchError
from bench.groups.cluster import start_postgres
from bench.lab import Lab
from bench.lanes import Lane
from bench.report import Table
from bench.servers import CALLGATE, Server, output_of
from bench.workloads import AGENT_TURN, DENIAL, conversation

ROUND_TRIP = 0.012
CALLS_AT_ONCE = 200
BURST_PAUSE = 0.25  # From the last answer of one burst to the next burst.
TURNS = 240
ROUNDS = 6  # Quiet and busy spells take turns, so that a busy machine slows both alike.
POLICY = {"version": 1, "limits": [{"id": "calls", "max": 10**9, "per": "team", "window": "1h"}]}
CONFIG = {"identity": {"required": True}, "provider_keys": {"openai": {"env": "PROVIDER_KEY"}}}


async def run(lab: Lab) -> Table:
    columns = "Other team's turn", "Alone ms", "Alone p99", "Added ms", "Added p99", "Flood's calls", "Failed"
    table = Table(f"{CALLS_AT_ONCE} calls at once under a limit", columns)
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        table.note = "PostgreSQL is not installed."
        return table
    url, home = URL(await start_postgres(lab, Path(initdb).resolve())), lab.home()
    busy_key, quiet_key = (
        output_of([CALLGATE, "keys", "mint", team, "--team", team, "--store", str(url)], home).strip()
        for team in ("busy", "quiet")
    )
    distant = str(url.with_port(await _delaying_relay(lab, url.port or 0)))
    env = {"PROVIDER_KEY": "sk-bench-held"}
    server = await lab.callgate("--store", distant, home=home, env=env, config=CONFIG, policy=POLICY)
    for workload in AGENT_TURN, DENIAL:
        if lab.options.wants(workload.name):
            lane = await conversation(lab, replace(server, key=quiet_key), workload)
            table.rows.append([workload.name, *await _measure(lab, lane, replace(server, key=busy_key))])
    table.note = (
        f"The round trip to PostgreSQL is {ROUND_TRIP * 1000:.0f} ms. Both teams are under the limit."
    )
    return table


async def _measure(lab: Lab, lane: Lane, busy: Server) -> list[float]:
    count, statuses = max(2, lab.options.scaled(TURNS) // ROUNDS), Counter[int]()
    alone: list[float] = []
    beside: list[float] = []
    await _turns_beside_flood(lane, count // 2, busy, statuses)  # Warms up: opens the proxy's connections.
    for _ in range(lab.options.scaled(ROUNDS)):
        alone += await _turns(lane, count)
        beside += await _turns_beside_flood(lane, count, busy, statuses)
    if not statuses[200]:
        raise BenchError(f"no call of the flood was answered: {statuses}")
    p99_alone, p99_beside = (quantiles(each, n=100, method="inclusive")[-1] for each in (alone, beside))
    added = median(beside) - median(alone), p99_beside - p99_alone
    return [median(alone), p99_alone, *added, statuses.total(), statuses.total() - statuses[200]]


async def _turns_beside_flood(lane: Lane, count: int, busy: Server, statuses: Counter[int]) -> list[float]:
    done = asyncio.Event()
    flood = asyncio.create_task(_flood(busy, done, statuses))
    try:
        return await _turns(lane, count)
    finally:
        done.set()
        await flood


async def _turns(lane: Lane, count: int) -> list[float]:
    """A turn that fails stops the benchmark."""
    samples = [await lane.ask() for _ in range(count)]
    for sample in samples:
        lane.check(sample)
    return [1e3 * sample.seconds for sample in samples]


async def _flood(server: Server, done: asyncio.Event, statuses: Counter[int]) -> None:
    """Writes its own HTTP. A client library would hold up this process, which also times the other team."""
    url, body = URL(server.origin), '{"tool_name": "lookup", "arguments": {"order": 7}}'
    head = f"Host: {url.authority}\r\nAuthorization: Bearer {server.key}\r\nContent-Length: {len(body)}"
    request = f"POST /v1/evaluate HTTP/1.1\r\n{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode()
    streams = [await asyncio.open_connection(url.host, url.port) for _ in range(CALLS_AT_ONCE)]
    while not done.is_set():
        for _, writer in streams:
            writer.write(request)
        for reader, _ in streams:
            answer = (await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(int(answer.partition(b"content-length:")[2].split()[0]))
            statuses[int(answer.split()[1])] += 1
        await asyncio.sleep(BURST_PAUSE)
    for _, writer in streams:
        writer.close()


async def _delaying_relay(lab: Lab, port: int) -> int:
    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
        try:
            while data := await reader.read(1 << 20):
                await asyncio.sleep(delay)
                writer.write(data)
        finally:
            writer.close()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        both = copy(reader, to_server, 0), copy(from_server, writer, ROUND_TRIP)
        with suppress(asyncio.CancelledError):  # Python 3.11 prints it when the run ends.
            await asyncio.gather(*both, return_exceptions=True)

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    lab.stack.callback(server.close)
    return int(server.sockets[0].getsockname()[1])
