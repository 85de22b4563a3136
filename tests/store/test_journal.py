"""No call that was released is missing from the log, however the proxy ends."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import httpx2
import psutil
import pytest

from proxy.store import Filter, Record, StoreUnavailable, log
from tests.support.program import eventually
from tests.support.script import shell

on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)

KEEP_AND_DIE = """
    for name in "abc":
        await store.log.keep(Record(id=name, arguments={"password": "hunter2-hunter2", "text": "\\ud800"}))
    os._exit(0)
"""


def journals(tmp_path):
    return list(tmp_path.glob("*/*journal*/*"))


async def ids(store):
    return [record.id async for batch in store.search.stream(Filter()) for record in batch]


@pytest.mark.parametrize(("api", "stream"), [("chat", True)])
def test_every_released_call_is_logged_after_kill_9_under_load(serve, url, provider, connect):
    proxy, numbers, released = serve("--workers", "2", store=url), count(), []
    provider.play(lambda request: shell(f"echo {next(numbers)}"))

    def work(agent):
        with suppress(httpx2.TransportError):
            while True:
                released.append(agent.post().json()["choices"][0]["message"]["tool_calls"][0]["function"])

    agents = [connect(proxy, stream=False).say("Go.") for _ in range(6)]
    with ThreadPoolExecutor(len(agents)) as threads:
        working = threads.map(work, agents)
        try:
            eventually(lambda: len(released) > 300)
        finally:
            parent = psutil.Process(proxy.process.pid)
            processes = [parent, *parent.children(recursive=True)]
            for stop in psutil.Process.suspend, psutil.Process.kill:  # None may notice the others' end.
                for process in processes:
                    stop(process)
        list(working)
    proxy.restart()
    logged = [entry["arguments"]["command"] for entry in proxy.log("--kind", "call")]
    assert {call["arguments"].split('"')[3] for call in released} <= set(logged)
    assert len(logged) == len(set(logged))
    assert "intact" in proxy.cli("audit", "verify").stdout


async def test_a_journal_is_masked_and_any_command_stores_it(worker, cli, tmp_path):
    assert worker(KEEP_AND_DIE).wait() == 0
    [journal] = journals(tmp_path)
    assert b"password" in journal.read_bytes() and b"hunter2" not in journal.read_bytes()
    assert len((await cli("log", "--json")).splitlines()) == 3
    assert journals(tmp_path) == []


@pytest.mark.parametrize(
    ("damage", "kept"), [(lambda data: data[:-5], "ab"), (lambda data: data + bytes(99), "abc")]
)
@on_sqlite
async def test_a_journal_that_breaks_off_gives_what_it_has(worker, open_store, tmp_path, damage, kept):
    worker(KEEP_AND_DIE).wait()
    [journal] = journals(tmp_path)
    journal.write_bytes(damage(journal.read_bytes()))
    assert await ids(await open_store()) == list(kept)


@on_sqlite
async def test_a_live_journal_is_left_alone_and_holds_only_what_waits(store, open_store, tmp_path):
    await store.log.keep(Record(id="a"))
    [journal] = journals(tmp_path)
    await (await open_store()).log.recover()
    assert journal.exists()
    await store.log.flush()
    assert journal.read_bytes() == b""
    storing = asyncio.create_task(store.log.commit([Record(tool="stored")]))
    while not storing.done():
        await store.log.keep(record := Record())
        await asyncio.sleep(0)
    [journal] = journals(tmp_path)
    assert b"stored" not in journal.read_bytes()
    assert record.id.encode() in journal.read_bytes() or await store.search.get(record.id)
    await store.close()
    assert journals(tmp_path) == []


@on_postgres
async def test_without_a_journal_a_call_waits_for_the_store(store, tmp_path, caplog):
    await store.log.keep(Record(id="a"))
    shutil.rmtree(tmp_path / "state")
    (tmp_path / "state").touch()  # No folder can be made here.
    for name in "bcd":
        await store.log.keep(Record(id=name))
        assert await store.search.get(name)
    assert caplog.text.count("cannot be written") == 1


@on_postgres
async def test_an_outage_drops_no_released_call_even_across_a_stop(store, open_store, postgres, monkeypatch):
    monkeypatch.setattr(log, "MAX_QUEUED_BYTES", 10 * log.ENTRY_BYTES)
    released = []
    with postgres.down(), monkeypatch.context() as patch:
        patch.setattr("proxy.store.postgres.TIMEOUT_SECONDS", 0.5)
        with pytest.raises(StoreUnavailable):
            for name in map(str, range(25)):
                await store.log.keep(Record(id=name))
                released.append(name)
        await store.close()
    assert len(released) == 10 and await ids(await open_store()) == released
