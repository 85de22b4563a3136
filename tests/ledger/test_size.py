"""A turn is stored once and compressed, however many keys lead to it."""

import base64
import os
import sqlite3
from contextlib import closing
from random import Random

import pytest

from proxy.common.caller import Caller
from proxy.common.errors import ProxyError
from proxy.ledger.encrypted import EncryptedStore, decrypt
from proxy.store import Store
from tests.support.conversation import CALL, ERROR, exchange, next_request
from tests.support.marks import only, streamed
from tests.support.program import DENIED
from tests.support.script import Reasoning, shell


def ledger_bytes(proxy):
    (path,) = proxy.state.glob("*.db")
    with closing(sqlite3.connect(path, timeout=30)) as database:
        return database.execute("SELECT total(length(key) + length(value)) FROM ledger").fetchone()[0]


@streamed
@only("chat", "responses", "anthropic")
def test_a_large_write_after_a_denial_costs_less_than_twice_its_size(agent, proxy, provider):
    text = base64.encodebytes(Random(7).randbytes(81_500)).decode()  # 110 KB that hardly compress.
    before = ledger_bytes(proxy)
    write = shell(f"cat > data.txt <<'END'\n{text}END")
    provider.play([Reasoning(), "Trying.", shell(DENIED)], [Reasoning(), "Instead.", write])
    exchange(agent)
    assert 80_000 < ledger_bytes(proxy) - before < 200_000
    story = next_request(agent, provider).story
    assert CALL in story and ERROR in story and any(text in line for line in story)


@pytest.fixture
async def store(tmp_path):
    store = await Store.open(str(tmp_path / "store.db"))
    yield store
    await store.close()


@pytest.mark.parametrize("size", [10_000, 5_000_000])
async def test_entries_of_one_request_share_a_long_text(store, size):
    entries = EncryptedStore(store, Caller("key"))
    a, b, c, d = keys = [os.urandom(64) for _ in range(4)]
    text = os.urandom(size).hex()
    first, grown, twice = [text], [text, "more"], ["\ud800", text, text]
    await entries.put({a: first, b: first})
    await entries.put({a: grown, c: grown})
    await entries.put({d: twice})
    found = await EncryptedStore(store, Caller("key")).get(keys)
    assert [decrypt(key, found[key], list[str]) for key in keys] == [grown, first, grown, twice]
    [(stored,)] = await store.db.fetch("SELECT sum(length(value)) FROM ledger")
    assert stored < 1.3 * size

    [(base,)] = await store.db.fetch("SELECT value FROM ledger WHERE length(value) > $1", size)
    await store.db.execute("UPDATE ledger SET value = $1 WHERE value = $2", base[:-1], base)
    with pytest.raises(ProxyError, match="is damaged"):
        decrypt(a, (await entries.get([a]))[a], list[str])
    await store.db.execute("DELETE FROM ledger WHERE length(value) > $1", size)
    assert await entries.get(keys) == {}
