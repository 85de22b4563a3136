"""A wrong clock deletes nothing, and leaves nothing stuck once it is right again."""

import time
from types import SimpleNamespace

import pytest

from proxy.store import Filter, Record
from proxy.store.verify import verify
from tests.store.clock import clock_ahead
from tests.support.program import DENIED, eventually
from tests.support.script import shell

HOUR, DAY, YEAR = 3600, 86_400, 365 * 86_400


@pytest.fixture
def set_clock(monkeypatch):
    real = time.time
    return lambda ahead: monkeypatch.setattr(time, "time", lambda: real() + ahead)


@pytest.fixture
def prune_at(store, set_clock):
    async def prune(*readings):
        for ahead in readings:
            set_clock(ahead)
            await store.maintenance.prune()

    return prune


def refund(window):
    return [SimpleNamespace(key="refunds", amount=1, cap=1, window=window)]


@pytest.mark.parametrize(
    "readings",
    [
        [YEAR],
        [YEAR, YEAR + 5, YEAR + HOUR, YEAR + 20 * HOUR],
        [YEAR, 0, YEAR + 2 * DAY, 0, YEAR + 4 * DAY],  # One replica of several.
        [YEAR, 2 * HOUR, 2 * YEAR],
        [-50 * YEAR, -50 * YEAR + 5, 0, YEAR],
        [HOUR],
    ],
)
async def test_wrong_readings_lose_nothing(store, prune_at, set_clock, readings):
    await store.log.commit([Record(id="a", verdict="deny", rule="r")])
    await store.ledger.put({b"key": b"turn"})
    await store.counters.charge(refund(600))
    await prune_at(*readings)
    assert await store.ledger.get([b"key"])
    set_clock(0)
    assert await store.search.get("a") and await store.stats.count(Filter(), "rule")
    assert (await store.counters.charge(refund(600))).exceeded == 0


@pytest.mark.parametrize(
    "readings",
    [
        [YEAR + hours * HOUR for hours in range(26)],  # A server that was off for a year.
        [YEAR, YEAR + 7 * DAY],  # A laptop that is used now and then.
    ],
)
async def test_a_clock_that_stays_ahead_is_believed_after_a_day(store, prune_at, readings):
    await store.log.commit([Record(id="a")])
    await store.ledger.put({b"key": b"turn"})
    await prune_at(*readings)
    assert not await store.search.get("a") and not await store.ledger.get([b"key"])
    assert (await verify(store.db, [], {})).faults == []


async def test_entries_from_the_future_do_not_hold_up_pruning(store, prune_at, set_clock):
    set_clock(10 * YEAR)
    await store.log.commit([Record(time=time.time()) for _ in range(2500)])
    await prune_at(10 * YEAR, 0)
    assert (await verify(store.db, [], {})).entries == 2500
    await store.log.commit([Record(id="old")])
    await prune_at(80 * DAY)
    await store.log.commit([Record(id="young", time=time.time())])
    await prune_at(95 * DAY, 97 * DAY)
    report = await verify(store.db, [], {})
    assert (report.faults, report.pruned) == ([], 2501) and await store.search.get("young")


async def test_a_call_from_the_future_stays_out_of_todays_limits_and_figures(store, set_clock):
    set_clock(YEAR)
    await store.counters.charge(refund(DAY))
    await store.log.commit([Record(time=time.time(), verdict="deny", rule="r", agent="a", mode="observe")])
    set_clock(0)
    await store.log.commit([Record(verdict="allow", agent="a", mode="enforce")])
    assert (await store.counters.charge(refund(DAY))).exceeded is None
    today = Filter(since=time.time() - HOUR, until=time.time() + HOUR)
    assert (await store.stats.count(today, "rule"), await store.stats.total(today)) == ({}, {"released": 1})
    assert [seen.mode for seen in await store.stats.agents()] == ["enforce"]


@pytest.mark.parametrize(("api", "stream"), [("chat", True)])
def test_a_proxy_that_starts_a_year_ahead_says_so_and_keeps_all(serve, url, provider, connect):
    proxy = serve(store=url)
    provider.play(shell(DENIED), "I cannot.", "Done.")
    agent = connect(proxy)
    agent.run("Go.")
    proxy.stop()
    proxy.env |= clock_ahead(YEAR)
    proxy.start()
    eventually(lambda: "the clock is 365 days past" in proxy.stderr)
    agent.run("And now?")
    assert f"error: {DENIED}" in provider.last.story
    assert len(proxy.log("--verdict", "deny")) == 1
