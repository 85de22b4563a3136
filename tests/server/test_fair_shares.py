"""Slow work and memory are shared between callers. Order and counts are checked here, never a time."""

import ast
import asyncio
import gc
import json
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import psutil
import pytest

import policy
from policy.actions.code import python_parsing
from policy.pacing import checkpoint
from policy.types import Call, Context, DeadlineExceeded, Verdict
from proxy.common import jsontext, slow_work
from proxy.common.errors import ProxyError
from proxy.common.memory import Holding, MemoryGuard
from proxy.common.shares import CURRENT, Share
from proxy.judging.decider import judge_call
from proxy.settings.memory_limit import default_megabytes
from tests.support.marks import only, streamed, whole
from tests.support.program import DENIED, eventually
from tests.support.script import Pause, Turn, shell

MIB = 1 << 20


def as_caller(team, agent, work):
    async def run():
        CURRENT.set(Share(team, agent))
        return await work

    return asyncio.create_task(run())


def endless(started, ended):
    started.set()
    try:
        while True:
            checkpoint()
    finally:
        ended.set()


async def cancel(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@pytest.mark.parametrize(
    ("team", "agent", "size"),
    [("other", "a", MIB), ("other", "a", 3000), ("busy", "another", 3000), ("busy", "0", 3000)],
)
async def test_endless_jobs_of_one_team_hold_up_nobody_else(team, agent, size):
    events = threading.Event(), threading.Event()
    busy = [as_caller("busy", str(at % 50), slow_work.run(MIB, endless, *events)) for at in range(100)]
    await asyncio.to_thread(events[0].wait)
    try:
        assert await asyncio.wait_for(as_caller(team, agent, slow_work.run(size, len, "abc")), 30) == 3
    finally:
        await cancel(busy)


async def test_teams_get_equal_turns_however_many_agents_they_have():
    turns = []

    def work(team):
        while len(turns) < 40:
            turns.append(team)
            threading.Event().wait(slow_work.TURN_SECONDS)
            checkpoint()

    callers = [*(("many", str(at)) for at in range(10)), ("one", "a")]
    await asyncio.gather(*(as_caller(team, agent, slow_work.run(1, work, team)) for team, agent in callers))
    assert turns.count("one") >= 10


async def test_work_ends_or_never_starts_when_its_caller_leaves():
    events = [(threading.Event(), threading.Event()) for _ in range(5)]
    tasks = [as_caller("team", "agent", slow_work.run(MIB, endless, *each)) for each in events]
    await asyncio.to_thread(events[0][0].wait)
    await cancel(tasks)
    assert await asyncio.to_thread(events[0][1].wait, 30)
    assert await as_caller("team", "agent", slow_work.run(2 * MIB, len, "")) == 0
    assert not events[-1][0].is_set()


async def test_an_error_reaches_the_caller_and_frees_its_place():
    for _ in range(slow_work.MAX_STARTED_BY_TEAM[False] + 1):
        with pytest.raises(ValueError, match="invalid literal"):
            await slow_work.run(1, int, "x")


async def test_a_failed_job_lets_go_of_its_input_without_the_garbage_collector():
    held = weakref.ref(body := {1})
    gc.disable()
    try:
        with suppress(TypeError):
            await slow_work.run(1, int, body)
        del body
        await asyncio.to_thread(eventually, lambda: held() is None)
    finally:
        gc.enable()


@whole
@only("chat")
def test_refused_requests_leave_no_memory_behind(connect, shared):
    proxy = shared(config={"max_open_megabytes": 8})
    agent, sizes = connect(proxy).say("x" * 4 * MIB), []
    for _ in range(16):
        assert agent.post().status_code == 413
        sizes.append(psutil.Process(proxy.process.pid).memory_info().rss)
    assert sizes[-1] - sizes[3] < 32 * MIB


SCRIPTS = {
    "shell": ("{}", "cat part{0}.txt\n", "rm -rf ~\n"),
    "python": ("python - <<'E'\nimport os\n{}E", "a{0} = os.getcwd()\n", "os.system('rm -rf ~')\n"),
    "node": (
        "node - <<'E'\n{}E",
        "const a{0} = 'é' + {0};\n",
        "require('child_process').execSync('rm -rf ~')\n",
    ),
}


@pytest.mark.parametrize("language", SCRIPTS)
async def test_a_long_verdict_can_be_stopped_and_otherwise_reads_to_the_end(language):
    frame, line, last = SCRIPTS[language]
    command = frame.format("".join(map(line.format, range(2000))) + last)
    rules, call = policy.load(None), Call("bash", {"command": command})
    assert (await judge_call(rules, call, Context("/work"), len(command))).verdict is Verdict.DENY
    with pytest.raises(DeadlineExceeded):
        rules.judge(call, Context("/work", deadline=1e-9))


def test_python_parsed_in_pieces_is_the_same_tree(monkeypatch):
    monkeypatch.setattr(python_parsing, "PIECE_CHARACTERS", 1)
    awkward = [
        "a = 0 \\\r\nor b\r\nc = 0 \\\nor d\re = 1",
        "a = '''\nb = 1\n'''\nc = [\nd,\ne]\nf = \\\ng\nh = 1",
        "@a\n@b\ndef c(): pass\nif a: pass\nelif b: pass\nelse: pass\nelsewhere = 1",
        "try: pass\nexcept A: pass\nfinally: pass\nb = 'c\\\nd'\r\ne = 1 # \\\nf = 2",
    ]
    for code in [*awkward, *(Path(each.__file__).read_text() for each in (slow_work, jsontext))]:
        assert ast.dump(python_parsing.parse(code)) == ast.dump(ast.parse(code))
    with pytest.raises(SyntaxError):
        python_parsing.parse("a = 1\nb = (\nc = 2\nd = 3")


def test_values_are_counted_alike_wherever_a_text_is_cut(monkeypatch):
    draw = random.Random(1)
    for _ in range(200):
        texts = ["".join(draw.choices('\\",[{:a', k=draw.randrange(9))) for _ in range(draw.randrange(2, 9))]
        monkeypatch.setattr(jsontext, "PIECE_BYTES", draw.randrange(1, 8))
        jsontext.check_values(json.dumps(texts), len(texts))
        with pytest.raises(ValueError, match="over the limit"):
            jsontext.check_values(json.dumps(texts), len(texts) - 1)


def fill(guard, share):
    holdings = []
    while guard.has_room(share, MIB):
        holdings.append(holding := Holding(guard, share))
        holding.reserve("body", MIB)
    return holdings


def test_an_agent_and_a_team_leave_memory_for_others():
    guard = MemoryGuard(800)
    first = fill(guard, Share("busy", "first"))
    rest = [each for at in range(20) for each in fill(guard, Share("busy", str(at)))]
    other = fill(guard, Share("other", "first"))
    assert (len(first), len(rest), len(other)) == (600, 100, 75)
    for size, status in (MIB, 503), (601 * MIB, 413):
        with pytest.raises(ProxyError) as refusal:
            first[0].reserve("restored", size)
        assert refusal.value.status == status
    for holding in first + rest + other:
        holding.release()
        holding.note("parsed", MIB)
    assert guard.free == 800 * MIB


@pytest.mark.parametrize(
    ("groups", "files", "workers", "expected"),
    [
        ("0::/", {"memory.max": 2048 * MIB}, 1, 1392),
        ("0::/", {"memory.max": 2048 * MIB}, 4, 240),
        ("0::/", {"memory.max": 100 * MIB}, 1, 32),
        ("0::/", {"memory.max": "max"}, 1, 2048),
        ("0::/pod/box", {"pod/box/memory.max": "max", "pod/memory.max": 1024 * MIB}, 1, 624),
        ("5:cpu:/\n4:memory:/docker/id", {"memory/memory.limit_in_bytes": 1024 * MIB}, 1, 624),
        ("4:memory:/a", {"memory/a/memory.limit_in_bytes": 9223372036854771712}, 1, 2048),
        (None, {}, 1, 2048),
    ],
)
def test_the_default_follows_the_containers_limit(tmp_path, groups, files, workers, expected):
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert default_megabytes(workers, tmp_path) == expected


@whole
@only("chat")
def test_restored_and_parsed_copies_count_against_their_caller_alone(connect, shared, provider):
    proxy = shared(config={"max_open_megabytes": 8})
    provider.play(shell(DENIED), "Done.", Turn("Hello.", pause := Pause()), "Hello.")
    agent = connect(proxy)
    agent.say("Clean up.").ask()
    agent.say("x" * 1_200_000)  # Four such bodies would fit, but each is held three times.
    with ThreadPoolExecutor() as pool:
        first = pool.submit(agent.post)
        pause.wait()
        refused, other = agent.post(), connect(proxy).say("x" * 500_000).post()
        pause.resume()
    assert refused.status_code == 503 and "max_open_megabytes" in refused.text
    assert (first.result().status_code, other.status_code) == (200, 200)


@only("chat")
def test_a_held_reply_counts_and_its_call_is_not_released(connect, shared, provider):
    provider.play(shell("echo " + "x" * 3 * MIB))
    reply = connect(shared(config={"max_open_megabytes": 8})).say("Hello.").post()
    assert "max_open_megabytes" in reply.text and "xxx" not in reply.text


@streamed
@only("chat")
def test_a_large_body_is_restored_and_sent_whole_in_every_round(connect, shared, provider):
    agent = connect(shared())
    provider.play(shell(DENIED), "Done.", shell(DENIED), "Done again.")
    agent.say("Clean up.").ask()
    assert agent.say("é" * (slow_work.LARGE_BODY // 2) + " The end.").ask().text == "Done again."
    assert json.dumps(provider.requests[-1].body).count("The end.") == 1
    assert json.dumps(provider.requests[-1].body).count(DENIED) == 2


@streamed
@only("chat")
def test_abandoned_streams_leave_no_memory_behind(connect, shared, provider):
    proxy, sizes = shared(), []
    body = json.dumps(connect(proxy).say("x" * 4 * MIB).body() | {"stream": True})
    for _ in range(12):
        provider.play(Turn("Hello.", pause := Pause()))
        with closing(HTTPConnection(urlsplit(proxy.origin).netloc)) as connection:
            connection.request("POST", "/v1/chat/completions", body, {"Authorization": "Bearer sk-test"})
            assert connection.getresponse().read1()
        eventually(lambda: "callgate_open_requests 0" in urlopen(f"{proxy.origin}/metrics").read().decode())
        pause.resume()
        sizes.append(psutil.Process(proxy.process.pid).memory_info().rss)
    assert sizes[-1] - sizes[2] < 32 * MIB
