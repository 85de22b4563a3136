import time

from proxy.store.clock import DAY


async def age(store, days):
    await store.db.execute("UPDATE ledger SET expires = expires - $1", float(days * DAY))


async def test_entries_are_shared_replaced_and_never_spent(store, open_store):
    await store.ledger.put({b"\0a": b"old", b"b": b""})
    await store.ledger.put({b"\0a": b"\0\xff" * 500_000})
    other = await open_store()
    for _ in range(2):
        assert await other.ledger.get([b"b", b"\0a", b"none", b"b"]) == {
            b"\0a": b"\0\xff" * 500_000,
            b"b": b"",
        }
    assert await other.ledger.get([]) == {}


async def test_more_keys_than_one_query_takes(store):
    keys = [number.to_bytes(4) for number in range(40_000)]
    entries = {key: key for key in keys[::97]}
    await store.ledger.put(entries)
    assert await store.ledger.get(keys) == entries


async def test_an_entry_lives_30_days_after_its_last_use(store):
    await store.ledger.put({b"used": b"1", b"idle": b"2"})
    await age(store, 29.9)
    assert await store.ledger.get([b"used"])
    await store.ledger.refresh()
    await age(store, 29.9)
    await store.maintenance.prune()
    assert await store.ledger.get([b"used", b"idle"]) == {b"used": b"1"}


async def test_use_is_written_down_at_most_daily(store):
    await store.ledger.put({b"key": b"value"})
    await age(store, 0.9)
    await store.ledger.get([b"key"])
    await store.ledger.refresh()
    [(expires,)] = await store.db.fetch("SELECT expires FROM ledger")
    assert 30 * DAY < expires - time.time() < 30.2 * DAY
