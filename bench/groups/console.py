"""The console's pages over a long log, and what browsing them does to the proxy."""

import asyncio
import time
from collections.abc import Iterator
from itertools import cycle, islice
from random import Random
from statistics import median

from msgspec.structs import replace

from bench import BenchError, content, measure
from bench.lab import Lab
from bench.report import Table
from bench.servers import CALLGATE, free_port, output_of
from bench.workloads import AGENT_TURN, conversation
from proxy.store import Record, Store, new_id, words

DECISIONS = 1_000_000
DAYS = 29
VISITS = 5


class Browser:
    def __init__(self, lab: Lab, origin: str) -> None:
        self._client, self.origin = lab.client, origin
        self._headers = {"X-Callgate-Key": "", "Origin": origin}

    async def sign_in(self, link: str) -> None:
        async with self._client.post(
            f"{self.origin}/login", data={"link": link}, headers=self._headers
        ) as response:
            if response.status != 200:
                raise BenchError(f"the console refused its link: {await response.text()}")
            self._headers["X-Callgate-Key"] = (await response.json(content_type=None))["key"]

    async def visit(self, path: str, expected: str) -> float:
        start = time.perf_counter()
        async with self._client.get(self.origin + path, headers=self._headers) as response:
            page = await response.text()
        if response.status != 200 or expected not in page:
            raise BenchError(f"the console's {path} has status {response.status}, or lacks {expected!r}")
        return 1e3 * (time.perf_counter() - start)


async def run(lab: Lab) -> Table:
    count, home, port = lab.options.scaled(DECISIONS), lab.home(), free_port()
    store = str(home / "long.db")
    pages = _pages(*await _fill(store, count))
    proxy = await lab.callgate("--store", store, "--console-port", port, home=home)
    browser = Browser(lab, f"http://127.0.0.1:{port}")
    await browser.sign_in(output_of([CALLGATE, "logins", "link", "--store", store], home))
    table = Table("Console", ("Page", "Median ms", "Slowest ms"))
    for name, page in pages.items():
        if lab.options.wants(name):
            times = [await browser.visit(*page) for _ in range(VISITS)]
            table.rows.append([name, median(times), max(times)])

    async def browse() -> None:
        for path, _ in cycle(pages.values()):
            await browser.visit(path, "")  # The agent's calls push the filled ones off the pages.

    lane, ratios = await conversation(lab, proxy, AGENT_TURN), []
    await measure.load(lane, 0)
    for _ in range(max(1, round(measure.ROUNDS * lab.options.effort))):
        [alone] = await measure.latencies([lane], min(lab.options.effort, 1))
        browsing = asyncio.create_task(browse())
        [beside] = await measure.latencies([lane], min(lab.options.effort, 1))
        if not browsing.cancel():
            browsing.result()
        ratios.append(beside.median / alone.median)
        await asyncio.sleep(0.15)  # The console finishes the page that it was on.
    table.note = (
        f"With {count:,} decisions in SQLite. While pages are fetched without a pause, "
        f"an agent turn takes {median(ratios):.2f} times as long."
    )
    return table


def _pages(first: Record, last: Record) -> dict[str, tuple[str, str]]:
    """Each page's path, and a text that it must show."""
    return {
        "Overview, 24 hours": ("/", last.id),
        "Overview, 30 days": ("/?period=30d", last.id),
        "Decisions": ("/decisions", last.id),
        "Decisions of one rule": (f"/decisions?rule={last.rule}", last.id),
        "Decisions of one subject": (f"/decisions?subject={last.subject}", last.id),
        "Search for a common word": ("/decisions?q=pytest", "pytest tests/"),
        "Search for a word in the oldest entry": ("/decisions?q=Haystack", first.id),
        "Search for two words that never meet": ("/decisions?q=pytest+needle", "Nothing matches"),
        "A conversation": (f"/decisions/{first.id}/conversation", "haystack"),
        "One decision": (f"/decisions/{last.id}", "needle"),
        "Agents": ("/agents", last.agent),
        "Approvals": ("/approvals", "Approvals"),
    }


async def _fill(path: str, count: int) -> tuple[Record, Record]:
    """Returns the oldest record, and the newest, which is a denial."""
    store, records = await Store.connect(path, create=True), _records(count - 1)
    first = replace(next(records), arguments={"command": "ls haystack"})
    last = Record(tool="bash", arguments={"command": f"{content.DENIED_COMMAND} needle"}, verdict="deny")
    last.rule, last.agent, last.team, last.subject = "filesystem.wipe", "agent-0", "team-0", "user:0"
    last.conversation = "needle"
    try:
        await store.log.commit([first])
        while batch := list(islice(records, 2000)):
            await store.log.commit(batch)
        last.time = time.time()
        await store.log.commit([last])
        await words.catch_up(store.db)
    finally:
        await store.close()
    return first, last


def _records(count: int) -> Iterator[Record]:
    random, start = Random(0), time.time() - DAYS * 86_400
    commands = [{"command": content.command(random)} for _ in range(5000)]
    agents = [int(random.expovariate(1 / 40)) for _ in range(5000)]
    for number in range(count):
        chat, denied = number // 2000 * 100 + number % 100, random.random() < 0.03  # 20 calls in each.
        agent = agents[chat % len(agents)]
        yield Record(
            time=start + DAYS * 86_400 * number / count,
            agent=f"agent-{agent}",
            team=f"team-{agent % 12}",
            subject=f"user:{random.randrange(5000)}",
            conversation=f"{chat:016x}",
            response=new_id(),
            api="chat",
            tool="bash",
            arguments=random.choice(commands),
            verdict="deny" if denied else "allow",
            rule=f"own-{random.randrange(30)}" if denied else "",
            mode="enforce",
        )
