"""What enrolment costs a request, and how soon a change at the console holds."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import orjson
from msgspec.structs import replace

from bench import BenchError
from bench.compare import compare
from bench.lab import Lab
from bench.report import Cell, Table
from bench.servers import CALLGATE, Command, Server, free_port
from bench.workloads import AGENT_TURN, SMALL
from policy.types import Mode
from proxy.active_policy.editor import Editor
from proxy.active_policy.manager import PolicyManager
from proxy.fleet.messages import BUNDLE_PATH, HOLD_SECONDS
from proxy.policy_loader import loaded
from proxy.settings import Settings
from proxy.store import Store
from proxy.store.controls import Controls
from proxy.store.keys import Keys

CHANGES = 10  # Of each kind.
PROXIES = 5000
DENY_PROBE = "rules: [{id: probe, effect: deny, tool: probe}]"

Row = list[Cell]


@dataclass
class Console:
    server: Server
    policies: PolicyManager
    editor: Editor
    keys: Keys

    async def mint(self, agent: str) -> str:
        return (await self.keys.mint(agent, "bench"))[1]

    async def save(self, text: str) -> None:
        await self.editor.save(text, (await self.editor.read()).base, "bench")


async def run(lab: Lab) -> Table:
    console = await _console(lab)
    env = {"CALLGATE_AGENT_KEY": await console.mint("bench")}
    enrolled = await lab.callgate("--enrol", console.server.origin, env=env)
    table = Table("An enrolled proxy and its console", ("Measure", "Figure", "Unit"))
    table.rows += await _request_cost(lab, enrolled) if lab.options.wants("cpu") else []
    table.rows += await _delays(lab, console, enrolled) if lab.options.wants("change") else []
    table.rows += await _many_proxies(lab, console) if lab.options.wants("proxies") else []
    return table


async def _console(lab: Lab) -> Console:
    home, port = lab.home(), free_port()
    store = await Store.connect(str(home / "console.db"), create=True)
    lab.stack.push_async_callback(store.close)
    command: Command = [CALLGATE, "console", "--port", port, "--store", store.db.name]
    server = await lab.start("console", command, home, port)
    policies = await loaded(Settings(store=store.db.name), store)
    if policies.home.kind != "store":
        raise BenchError(f"{policies.home.path} would be used; set CALLGATE_STATE_DIR to an empty folder")
    return Console(server, policies, Editor(policies, store), await Keys.open(store))


async def _request_cost(lab: Lab, enrolled: Server) -> list[Row]:
    alone, rows = await lab.callgate(), list[Row]()
    for workload in SMALL, AGENT_TURN:
        _, without, within = await compare(lab, [(alone, workload), (enrolled, workload)])
        rows.append([f"CPU with reports, {workload.name}", within.cost.times(without.cost), "× not enrolled"])
    return rows


async def _delays(lab: Lab, console: Console, proxy: Server) -> list[Row]:
    """Each change stops or frees a probe's call. It is made by another process than the console's."""
    policies, keys = console.policies, console.keys

    async def until(is_stopped: bool) -> None:
        while True:
            async with lab.client.post(
                f"{proxy.origin}/v1/evaluate", json={"tool_name": "probe"}
            ) as response:
                if (response.status != 200 or not (await response.json())["allow"]) is is_stopped:
                    return
            await asyncio.sleep(0.02)

    async def worst(change: Callable[[bool], Awaitable[object]]) -> float:
        delays = []
        for stop in (True, False) * lab.options.scaled(CHANGES // 2):
            await asyncio.sleep(random.random())
            start = time.monotonic()
            await change(stop)
            await asyncio.wait_for(until(stop), HOLD_SECONDS)
            delays.append(time.monotonic() - start)
        return max(delays)

    def control(mode: Mode | None = None, blocked_tools: tuple[str, ...] = ()) -> Awaitable[object]:
        new = Controls(mode, blocked_tools)
        return policies.change_controls("bench", lambda entry: replace(entry, controls=new), "bench")

    delays = {
        "policy": await worst(lambda stop: console.save(DENY_PROBE if stop else "")),
        "blocked tools": await worst(lambda stop: control(blocked_tools=("probe",) * stop)),
        "suspension": await worst(
            lambda stop: (keys.suspend if stop else keys.resume)("agent", "bench", "bench")
        ),
        "mode": await worst(
            lambda stop: control(mode=None if stop else Mode.OBSERVE, blocked_tools=("probe",))
        ),
    }
    return [[f"Slowest change of {name}", seconds, "s"] for name, seconds in delays.items()]


async def _many_proxies(lab: Lab, console: Console) -> list[Row]:
    """Stand-ins that poll as proxies do, each with its own key, but check no signature."""
    count = lab.options.scaled(PROXIES)
    heard: dict[int, float] = {}
    keys = [await console.mint(f"agent-{number}") for number in range(count)]

    async def poll(number: int) -> None:
        await asyncio.sleep(HOLD_SECONDS * number / count)
        url, headers = console.server.origin + BUNDLE_PATH, {"Authorization": f"Bearer {keys[number]}"}
        question = {"nonce": "n", "instance": "i"}
        while True:
            async with lab.client.post(url, data=orjson.dumps(question), headers=headers) as response:
                if body := await response.read():
                    question["tag"], heard[number] = orjson.loads(body)["message"]["tag"], time.monotonic()

    async def delay(change: Awaitable[None], numbers: range) -> float:
        start = time.monotonic()
        await change
        while any(heard[number] < start for number in numbers):
            await asyncio.sleep(0.05)
        return max(heard[number] for number in numbers) - start

    polls = asyncio.gather(*map(poll, range(count)))
    try:
        await asyncio.sleep(HOLD_SECONDS + 1)
        before = console.server.cpu_seconds()
        await asyncio.sleep(HOLD_SECONDS)
        load = (console.server.cpu_seconds() - before) / HOLD_SECONDS
        one = await delay(console.keys.suspend("agent", "agent-0", "bench"), range(1))
        await asyncio.sleep(2)
        every = await asyncio.wait_for(delay(console.save("# New\n"), range(count)), 3 * HOLD_SECONDS)
    finally:
        polls.cancel()
        await asyncio.gather(polls, return_exceptions=True)
    return [
        [f"Console with {count:,} idle proxies", 100 * load, "% of a core"],
        ["Its memory", round(console.server.megabytes()), "MB"],
        ["A suspension reaches one of them", one, "s"],
        ["A new policy reaches the last of them", every, "s"],
    ]
