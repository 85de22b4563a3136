import asyncio
import json
import os
import subprocess
import sys
import time

import msgspec
import pytest

from proxy.store import Filter, Record, Store, StoreUnavailable, new_id, search, words
from proxy.store.rollups import HOUR
from proxy.store.verify import verify
from tests.support.program import CALLGATE


async def matches(store, **filters):
    """Pages and the stream must agree."""
    wanted, paged, before = Filter(**filters), [], None
    while True:
        page = await store.search.page(wanted, before, limit=7)
        paged += [record.id for record in page.records]
        if (before := page.before) is None:
            break
    assert paged[::-1] == [record.id async for batch in store.search.stream(wanted) for record in batch]
    return paged[::-1]


def test_ids_are_distinct_and_easy_to_paste():
    ids = {new_id() for _ in range(10_000)}
    assert len(ids) == 10_000 and all(len(id_) == 16 and id_.isalnum() for id_ in ids)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="workers need fork")
def test_a_worker_does_not_repeat_the_ids_of_its_parent():
    code = "import os; from proxy.store import new_id; new_id(); os.fork() and os.wait(); print(new_id()[4:])"
    first, second = subprocess.check_output([sys.executable, "-c", code]).split()
    assert first != second


async def test_a_record_comes_back_whole(store):
    texts = {field.name: f"{field.name} é" for field in msgspec.structs.fields(Record) if field.type is str}
    arguments = {"a\0": "\ud800\0😀", "big": 2**100, "deep": [1.5, None, {"b": True}]}
    record = Record(**texts, time=1_700_000_000.25, groups=("a",), arguments=arguments, detail={"n": 1})
    await store.log.commit([record])
    assert await store.search.get(record.id) == msgspec.structs.replace(record, seq=1, outcome="")
    assert await store.search.get("\0\ud800") is None


async def test_odd_names_can_be_stored_and_found(store):
    names = [
        "a\0b",
        "\udc80",
        "".join(map(chr, range(0x4E00, 0x6E00))),
        "x" * 9000,
        "x" * 9000 + "y",
        "'; --",
    ]
    await store.log.commit(
        [Record(id=str(n), tool=name, subject=name, told=name) for n, name in enumerate(names)]
    )
    for number, name in enumerate(names):
        assert await matches(store, tool=name, subject=name) == [str(number)]
    assert await matches(store, text="\u4e01") == ["2"]
    assert (await verify(store.db, [], {})).faults == []


async def test_added_records_arrive_by_themselves_and_on_close(store, url):
    other = await Store.open(url)
    other.log.add(Record(id="a"))
    while not await store.search.get("a"):
        await asyncio.sleep(0.05)
    other.log.add(Record(id="b"))
    await other.close()
    await other.close()
    assert await matches(store) == ["a", "b"]
    with pytest.raises(StoreUnavailable, match="closed"):
        await other.log.commit([Record()])


async def test_a_commit_outlives_a_caller_that_hangs_up(store):
    caller = asyncio.create_task(store.log.commit([Record(id="a")]))
    await asyncio.sleep(0)
    caller.cancel()
    await store.log.commit([Record(id="b")])
    assert await matches(store) == ["a", "b"]


async def test_an_id_is_stored_and_counted_once(store, open_store):
    records = [Record(verdict="deny", rule="r") for _ in range(3)]
    await asyncio.gather(store.log.commit(records * 2), (await open_store()).log.commit(records))
    assert await matches(store) == [record.id for record in records]
    assert await store.stats.count(Filter(), "rule") == {"r": {"withheld": 3}}


async def test_filters_agree_with_a_plain_reading(store, monkeypatch):
    monkeypatch.setattr(search, "WINDOW", 900)
    monkeypatch.setattr(search, "PAGE_SECONDS", 0)
    monkeypatch.setattr(search, "SEARCH_SECONDS", 0)
    start = int(time.time()) - 10_000
    records = [
        Record(
            time=start + (5 if n == 8500 else n),  # One report arrives late.
            verdict="deny" if n % 500 == 0 else "allow",
            team=f"t{n % 3}",
            tool=f"tool{n % 700}",
            arguments={"command": 'Say "100%_"\n' if n % 1000 == 1 else "said 1000 x"},
        )
        for n in range(9000)
    ]
    await store.log.commit(records)
    await words.catch_up(store.db, batches=16)  # The rest is searched without the index.
    for filters, keep in [
        ({"verdict": "deny", "team": ["t0", "t1"]}, lambda r: r.verdict == "deny" and r.team != "t2"),
        (
            {"verdict": "allow", "tool": "tool0", "agent": ""},
            lambda r: (r.verdict, r.tool) == ("allow", "tool0"),
        ),
        ({"until": start + 10}, lambda r: r.time < start + 10),
        ({"since": start + 4090, "until": start + 4100}, lambda r: 4090 <= r.time - start < 4100),
        ({"text": 'sAY "100%_"\n'}, lambda r: "%" in r.arguments["command"]),
        ({"text": "100%"}, lambda r: "%" in r.arguments["command"]),
        ({"text": "TOOL699"}, lambda r: r.tool == "tool699"),
        ({"team": []}, lambda r: False),
        ({"since": time.time() + 5}, lambda r: False),
    ]:
        assert await matches(store, **filters) == [record.id for record in records if keep(record)]


async def test_each_agents_last_decision(store):
    hour = int(time.time()) - 2 * HOUR
    await store.log.commit(
        [
            Record(time=hour + 400, verdict="deny", agent="a", team="x", mode="enforce"),
            Record(time=hour + 60, verdict="allow", agent="b", team="y"),
            Record(kind="spend", agent="c"),
        ]
    )
    await store.log.commit([Record(time=hour, verdict="allow", agent="a", team="x", mode="observe")])
    seen = [(one.agent, one.time - hour, one.mode) for one in await store.stats.agents()]
    assert seen == [("a", 400, "enforce"), ("b", 60, "")]
    assert [one.agent for one in await store.stats.agents(["y"])] == ["b"]


async def test_json_lines_follow_their_own_rules(worker, open_store):
    body = """
        from proxy.settings.log import ArgumentRule
        settings = LogSettings(stdout=True, arguments=(ArgumentRule(omit=True, to=("stdout",)),))
        loud = await Store.open(os.environ["CALLGATE_STORE"], settings)
        loud.log.add(Record(id="a", tool="x\\ud800", arguments={"to": "Lee"}))
        await loud.close()
    """
    line = json.loads(worker(body).communicate()[0].splitlines()[0])
    assert (line["id"], line["arguments"], line["masked"]) == ("a", None, True)
    assert (await (await open_store()).search.get("a")).arguments == {"to": "Lee"}


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
async def test_a_collector_that_never_reads_stops_nothing(worker, store):
    body = """
        loud = await Store.open(os.environ["CALLGATE_STORE"], LogSettings(stdout=True))
        await loud.log.commit(Record() for _ in range(2000))
        await loud.close()
    """
    assert worker(body).wait() == 0
    assert await store.search.last_seq() == 2000


async def test_the_command_shows_the_latest_and_json_gives_all(store, cli):
    assert "No decisions yet" in await cli("log")
    await store.log.commit([Record(id=f"d{n}", verdict="deny" if n % 2 else "allow") for n in range(1300)])
    *lines, note = (await cli("log", "--verdict", "DENY", "--since", "5m")).splitlines()
    assert [line.split()[2] for line in lines] == [f"d{n}" for n in range(1201, 1300, 2)]
    assert "latest 50" in note
    assert len((await cli("log", "--json")).splitlines()) == 1300
    assert len((await cli("log", "--json", "-n", "1100")).splitlines()) == 1100
    assert json.loads(await cli("log", "--json", "D7"))["seq"] == 8
    assert "No decisions match" in await cli("log", "--until", "2020-01-01")
    assert "15m" in await cli("log", "--since", "lately", status=2)
    assert "no decision nope" in await cli("log", "nope", status=1)
    assert "no store at" in await cli("log", "--store", "typo.db", status=1)


@pytest.mark.parametrize("arguments", [(), ("a",), ("--json",)])
async def test_a_models_text_cannot_drive_the_terminal(store, cli, arguments):
    text = "x\x1b[2J\x9b\u202e\r\x07\ud800y"
    await store.log.commit(
        [Record(id="a", tool=text, arguments={"command": text + "\n", text: 1}, told=text)]
    )
    output = await cli("log", *arguments)
    assert "2J" in output and output.replace("\n", "").isprintable()


async def test_follow_misses_nothing_from_many_writers(store, spawn, worker):
    await store.log.commit([Record(verdict="deny")])
    follower = spawn(CALLGATE, "log", "--follow", "--json", "--verdict", "deny")
    assert json.loads(follower.stdout.readline())["seq"] == 1
    body = """
        for _ in range(100):
            store.log.add(Record(verdict="allow"))
            await store.log.commit([Record(verdict="deny")])
    """
    assert [process.wait() for process in [worker(body) for _ in range(3)]] == [0] * 3
    followed = [json.loads(follower.stdout.readline())["id"] for _ in range(300)]
    assert followed == (await matches(store, verdict="deny"))[1:]


def test_workers_that_share_a_pipe_write_whole_lines():
    program = """
import os
from proxy.store.stdout import JsonLines
is_parent = os.fork()
lines = JsonLines()
for _ in range(40):
    lines.write(("a" if is_parent else "b") * 100_000)
lines.close()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as workers:
        printed = b"".join(iter(lambda: os.read(workers.stdout.fileno(), 64), b"")).splitlines()  # Slowly.
    assert sorted(len(set(line)) for line in printed) == [2] * 80
