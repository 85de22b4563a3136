"""PostgreSQL as people run it: libpq's options, several hosts, and teams that share its connections."""

import asyncio
import socket
from types import SimpleNamespace

import psycopg
import pytest

from policy.types import Charge
from proxy.common.fair_slots import FairSlots, Pacer
from proxy.common.shares import CURRENT, Share
from proxy.store import Record, Schema, Store, StoreUnavailable, counters, maintenance
from tests.support.postgres import through

on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)


def charge(key, cap=1000):
    return Charge(key=key, amount=1, cap=cap, window=3600, exceeded=None)


async def as_team(team, work):
    CURRENT.set(Share(team, ""))
    return await work()


@on_postgres
async def test_libpq_options_are_obeyed(url):
    options = (
        "connect_timeout=10&channel_binding=prefer&keepalives=1&keepalives_idle=30&tcp_user_timeout=9000"
        "&sslmode=prefer&gssencmode=disable&target_session_attrs=read-write&application_name=guard"
        "&options=-cwork_mem%3D5MB&client_encoding=LATIN1"
    )
    store = await Store.open(f"{url}?{options}")
    rows = await store.db.fetch(
        "SELECT current_setting('application_name'), current_setting('work_mem'), '😀'"
    )
    await store.close()
    assert rows == [("guard", "5MB", "😀")]
    for option, cause in ("channel_binding=require", "channel binding"), ("keep_alives=1", "keep_alives"):
        with pytest.raises(StoreUnavailable, match=cause):
            await Store.open(f"{url}?{option}")


@on_postgres
async def test_a_silent_first_host_is_waited_for_only_once(url, postgres):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = await Store.open(through(url, SimpleNamespace(port=silent.getsockname()[1]), postgres))
        await asyncio.gather(*(store.db.fetch("SELECT pg_sleep(0.05)") for _ in range(5)))
        await store.close()
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


@on_postgres
async def test_a_team_that_waits_for_locks_leaves_connections_for_others(store, url):
    async def wait_for_lock():
        await store.db.write(lambda transaction: transaction.lock("busy"))

    async def hold(transaction):
        await transaction.lock("busy", counters._key(charge("hot")).hex())
        is_held.set()
        await may_end.wait()

    is_held, may_end = asyncio.Event(), asyncio.Event()
    holder = asyncio.create_task(store.db.write(hold))
    await is_held.wait()
    works = [lambda: store.counters.charge([charge("hot", cap=150)])] * 200 + [wait_for_lock] * 20
    flood = asyncio.gather(*(as_team("busy", work) for work in works))
    await asyncio.sleep(0.1)
    assert (await as_team("other", lambda: store.counters.charge([charge("cold")]))).exceeded is None
    assert await as_team("other", lambda: store.ledger.get([b"key"])) == {}
    may_end.set()
    await holder
    assert sum(receipt.exceeded is None for receipt in (await flood)[:200]) == 150


@on_postgres
async def test_no_table_changes_under_a_replica_of_the_first_release(store, url):
    first = ["CREATE TABLE notes (id BIGINT)"]
    second = Schema("notes", (first, ["DROP TABLE notes"]))
    async with await psycopg.AsyncConnection.connect(url, autocommit=True) as replica:
        await replica.execute("SELECT seq FROM log_head")
        await store.db.migrate(Schema("notes", (first,)))
        with pytest.raises(StoreUnavailable, match="Stop every older replica"):
            await store.db.migrate(second)
        await replica.execute("SELECT id FROM notes")
        await replica.execute("SET application_name = 'psql'")
        await store.db.migrate(second)


async def test_a_charge_whose_caller_left_is_not_counted(store):
    for pause in 0, 0.0005, 0.002:
        left = asyncio.create_task(store.counters.charge([charge("a")]))
        await asyncio.sleep(pause)
        if not left.cancel():
            await store.counters.refund(left.result())
    for _ in range(2):  # Each waits behind what is queued, and the first may be ahead of a refund.
        await store.counters.charge([charge("b")])
    assert (await store.counters.charge([charge("a", cap=1)])).exceeded is None


async def test_a_free_slot_goes_to_the_team_with_the_fewest():
    slots = FairSlots(7)
    waits = {team: [asyncio.create_task(slots.acquire(team)) for _ in range(9)] for team in "abcd"}

    async def granted():
        await asyncio.sleep(0)
        return [sum(wait.done() and not wait.cancelled() for wait in each) for each in waits.values()]

    assert await granted() == [5, 2, 0, 0]
    waits["c"][0].cancel()
    for _ in range(2):
        slots.release("a")
    assert await granted() == [5, 2, 1, 1]


async def test_a_burst_does_not_go_ahead_of_another_team():
    pacer, order = Pacer(), []

    async def start(team):
        await pacer.wait(team)
        order.append(team)

    await asyncio.gather(*map(start, ["busy"] * 200 + ["other"]))
    assert (order.index("other"), len(order)) == (Pacer.PER_TURN, 201)


@on_postgres
async def test_an_outage_and_its_end_are_each_said_once(open_store, url, postgres, monkeypatch, caplog):
    monkeypatch.setattr(maintenance, "PROBE_INTERVAL", 0.02)
    store = await open_store()
    watched = store.maintenance.outage
    name = url.rpartition("/")[2]
    server = await psycopg.AsyncConnection.connect(url.replace(name, "postgres"), autocommit=True)
    async with server:
        monkeypatch.setattr("proxy.store.postgres.TIMEOUT_SECONDS", 0.3)
        await server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        await server.execute(
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
        )
        store.log.add(Record())
        await asyncio.sleep(2.5)  # The log and the upkeep fail meanwhile.
        assert watched.is_on
        monkeypatch.undo()
        await server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    async with asyncio.timeout(30):
        while watched.is_on:
            await asyncio.sleep(0.02)
    began, ended = [record.message for record in caplog.records if record.name == "callgate"]
    assert "is down" in began and "is back" in ended
    assert await store.search.last_seq() == 1
