"""Budgets' counters, with two stores on one database as two replicas."""

import asyncio
import time

import pytest
import yaml

from policy import Subject, parse
from proxy.store import StoreUnavailable, budgets, retention


def accounts_of(*limits, subject=Subject()):  # noqa: B008
    limits = [{"id": f"b{at}", "per": "team", **limit} for at, limit in enumerate(limits)]
    policy = parse(yaml.safe_dump({"disable": ["default"], "limits": limits}), "policy")
    return policy.budgets.accounts("bot", "red", subject)


def claim(store, accounts):
    return store.budgets.claim("red", accounts, accounts)


async def admitted(store, accounts):
    return None if await (made := claim(store, accounts)).excesses else made


async def used(store, account):
    uses = await store.budgets.uses(account.budget.series, account.budget.spec.seconds)
    return sum(use.amount for use in uses)


async def test_parallel_requests_get_exactly_the_budget_and_refused_ones_count_nowhere(store, open_store):
    stores = store, await open_store()
    accounts = accounts_of(*({"count": "requests", "max": cap, "window": "1h"} for cap in (1000, 137)))

    async def caller(number):
        return [await admitted(stores[number % 2], accounts) for _ in range(10)]

    made = [each for batch in await asyncio.gather(*map(caller, range(40))) for each in batch]
    assert sum(map(bool, made)) == 137 == await used(store, accounts[0])


async def test_the_window_slides_and_the_wait_is_until_enough_has_left_it(store, monkeypatch):
    accounts, start = accounts_of({"count": "tokens", "max": 100, "window": "100s"}), time.time()

    def at(seconds):
        monkeypatch.setattr(time, "time", lambda: start + seconds)

    for seconds, tokens in (0, 10), (20, 60), (40, 80):
        at(seconds)
        await (await admitted(store, accounts)).close(tokens)
    [excess] = await claim(store, accounts).excesses
    assert 120 <= excess.until - start <= 121
    at(119)
    assert not await admitted(store, accounts)
    at(122)  # The ring has come round to the slot of the 60.
    await (await admitted(store, accounts)).close(1)
    assert await used(store, accounts[0]) == 81


async def test_an_open_request_counts_while_its_process_lives_and_not_for_ever(
    store, open_store, monkeypatch
):
    monkeypatch.setattr(budgets, "LEASE_SECONDS", 1.0)
    monkeypatch.setattr(budgets, "RENEW_SECONDS", 0.1)
    other, accounts = await open_store(), accounts_of({"count": "open_requests", "max": 1})
    first = await admitted(store, accounts)
    assert not await admitted(other, accounts)
    await first.close(0)
    assert await admitted(other, accounts)
    await asyncio.sleep(1.2)
    assert not await admitted(store, accounts)
    await other.budgets.close()  # Like a process that died, it never closes its request.
    await asyncio.sleep(1.1)
    assert await admitted(store, accounts)


async def test_a_caller_that_leaves_while_it_waits_holds_no_place(store, open_store):
    accounts = accounts_of({"count": "open_requests", "max": 1})
    claim(store, accounts).close(0)
    await store.budgets.close()
    assert await admitted(await open_store(), accounts)


async def test_tokens_wait_out_an_outage_in_which_nothing_is_admitted(store):
    accounts = accounts_of({"count": "tokens", "max": 100, "window": "1h"})
    first = await admitted(store, accounts)
    await store.db.execute("ALTER TABLE budgets RENAME TO away")
    await first.close(150)
    with pytest.raises(StoreUnavailable):
        await admitted(store, accounts)
    await store.db.execute("ALTER TABLE away RENAME TO budgets")
    assert not await admitted(store, accounts) and await used(store, accounts[0]) == 150


async def test_an_erased_subject_loses_its_name_and_keeps_its_count(store):
    limit = {"count": "requests", "max": 1, "per": "subject", "window": "1h"}
    accounts = accounts_of(limit, subject=Subject("alice", verified=True))
    assert await admitted(store, accounts)
    await retention.erase(store.db, "alice", "admin")
    [use] = await store.budgets.uses(accounts[0].budget.series, 3600)
    assert (use.subject, use.amount) == ("", 1) and not await admitted(store, accounts)
