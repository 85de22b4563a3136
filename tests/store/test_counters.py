from math import inf, nan
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from proxy.store import counters


class Charge(NamedTuple):
    key: str
    amount: float
    cap: float = 500
    window: float = 3600


@pytest.fixture
def exceeded(store):
    async def charge(*charges):
        return (await store.counters.charge(charges)).exceeded

    return charge


async def test_charges_count_together_or_not_at_all(exceeded):
    assert await exceeded() is None
    assert await exceeded(Charge("a", 450), Charge("a", 450)) == 1
    assert await exceeded(Charge("a", 450), Charge("b\0\ud800", 501)) == 1
    assert await exceeded(Charge("a", 450), Charge("b", 500)) is None
    assert await exceeded(Charge("a", 51)) == 0
    assert await exceeded(Charge("a", 50)) is None
    assert await exceeded(Charge("a", 1, cap=inf)) is None


async def test_odd_amounts_buy_no_room(exceeded):
    for amount in nan, inf, 10**400:
        assert await exceeded(Charge("a", amount)) == 0
    assert await exceeded(Charge("a", -1000)) is None
    assert await exceeded(Charge("a", 501)) == 0
    assert await exceeded(*[Charge("cents", 0.1, cap=0.3)] * 3) is None


async def test_the_window_slides(exceeded, monkeypatch):
    start = 4_000_000_000
    for seconds, amount, expected in (
        (0, 300, None),
        (1800, 200, None),
        (3599, 1, 0),
        (3640, 301, 0),
        (3640, 300, None),
    ):
        monkeypatch.setattr(counters, "time", SimpleNamespace(time=lambda now=start + seconds: now))
        assert await exceeded(Charge("a", amount)) == expected


async def test_a_refund_gives_the_room_back(store, exceeded):
    await exceeded(Charge("a", 50))
    await store.counters.refund(await store.counters.charge([Charge("a", 450)]))
    await store.counters.refund(await store.counters.charge([Charge("a", 9999)]))
    assert await exceeded(Charge("a", 451)) == 0
    assert await exceeded(Charge("a", 450)) is None


async def test_processes_share_one_cap(worker):
    body = """
        charges = [types.SimpleNamespace(key=key, amount=1, cap=100, window=3600) for key in "ab"]
        orders = [charges, charges[::-1]] * 30
        receipts = await asyncio.gather(*map(store.counters.charge, orders))
        print(sum(receipt.exceeded is None for receipt in receipts))
    """
    assert sum(int(process.stdout.read()) for process in [worker(body) for _ in range(4)]) == 100
