import asyncio
import time
from hashlib import sha256
from pathlib import Path

import pytest

from proxy.store import Filter, Record, StoreUnavailable, chain, retention, signing
from proxy.store.fleet import Cursor
from proxy.store.rollups import DAY
from proxy.store.verify import verify


@pytest.fixture
def key(tmp_path):
    signing.create_key(tmp_path / "audit.pem")
    return str(tmp_path / "audit.pem")


@pytest.fixture
async def store(open_store, key):
    """Ten entries, signed up to the sixth."""
    store = await open_store(signing_key=key)
    for count in 6, 4:
        await store.maintenance.sign()
        await store.log.commit(
            [Record(verdict="deny", subject="bob", arguments={"n": 1}) for _ in range(count)]
        )
    return store


async def faults(store):
    return "\n".join((await verify(store.db, [], {})).faults)


async def rewrite(store):
    """What someone with the database but without the key can do: a new chain that is whole in itself."""
    await store.db.execute("DELETE FROM log")
    await store.db.execute("UPDATE log_head SET seq = 0, hash = NULL")
    await store.log.commit([Record(verdict="allow") for _ in range(10)])


async def test_an_unsigned_tail_passes_and_says_so(store, cli, key):
    output = await cli("audit", "verify", "--key", key)
    assert "intact: entries 1 to 10" in output and "signed up to entry 6." in output
    assert "unsigned: no checkpoint covers the entries from 7 on" in output
    assert "by whom was not checked" in await cli("audit", "verify")
    await store.maintenance.sign()
    assert "unsigned" not in await cli("audit", "verify", "--key", key)


async def test_a_change_to_any_column_is_found(store):
    changes = dict.fromkeys([*chain.LABELS, "subject", "body"], "x") | {"time": 5, "salt": b"x", "hash": b"x"}
    for column, value in changes.items():
        [(old,)] = await store.db.fetch(f"SELECT {column} FROM log WHERE seq = 8")
        await store.db.execute(f"UPDATE log SET {column} = $1 WHERE seq = 8", value)
        assert "entry 8 " in await faults(store), column
        await store.db.execute(f"UPDATE log SET {column} = $1 WHERE seq = 8", old)
    assert await faults(store) == ""


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("DELETE FROM log WHERE seq = 4", "entry 4 is missing"),
        ("DELETE FROM log WHERE seq < 3", "entries 1 to 2 are missing"),
        ("DELETE FROM log WHERE seq > 8", "entries 9 to 10 are missing from the end"),
        ("DELETE FROM log", "entries 1 to 10 are missing from the end"),
        ("DELETE FROM log WHERE seq > 4; UPDATE log_head SET seq = 4", "as a signed checkpoint shows"),
        (
            "UPDATE log SET seq = 105 - seq WHERE seq IN (2, 3);"
            "UPDATE log SET seq = seq - 100 WHERE seq > 99",
            "moved",
        ),
        ("UPDATE log SET seq = -1 WHERE seq = 10; UPDATE log_head SET seq = 0", "entry -1 was put in"),
        ("UPDATE log_checkpoints SET seq = 5", "bad signature"),
        ("DELETE FROM log_head", "end is missing"),
    ],
)
async def test_tampering_is_found(store, cli, key, statements, expected):
    for statement in statements.split(";"):
        await store.db.execute(statement)
    assert expected in await cli("audit", "verify", "--key", key, status=1)


async def test_a_rewritten_log_is_found_by_its_checkpoint_its_key_or_a_kept_hash(store, open_store, cli, key):
    kept = (await cli("audit", "verify")).split()[-1]
    await cli("audit", "verify", "--expect", kept)
    await rewrite(store)
    assert "entry 6 is not the one that a signed checkpoint names" in await faults(store)
    await store.db.execute("DELETE FROM log_checkpoints")
    assert "not the one that --expect names" in await cli("audit", "verify", "--expect", kept, status=1)
    Path(f"{key}.pub").write_text(await cli("audit", "keygen", f"{key}.other"))
    await (await open_store(signing_key=f"{key}.other")).maintenance.sign()
    assert "unknown key" in await cli("audit", "verify", "--key", key, status=1)
    await cli("audit", "verify", "--key", key, "--key", f"{key}.pub")


async def test_a_bad_key_stops_the_start(open_store, tmp_path):
    with pytest.raises(StoreUnavailable, match="cannot be read"):
        await open_store(signing_key=str(tmp_path / "key"))
    (tmp_path / "key").write_text("hello")
    with pytest.raises(StoreUnavailable, match="Ed25519"):
        await open_store(signing_key=str(tmp_path / "key"))


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
async def test_a_laptop_signs_with_no_set_up(worker, cli):
    assert worker("store.log.add(Record())").wait() == 0
    assert "signed up to entry 1." in await cli("audit", "verify")


async def test_the_documented_format_gives_the_same_hashes(store):
    labels = "id, kind, verdict, rule, agent, team, tool, login, run, response, api, model, mode, revision"
    previous = bytes(32)
    for hash_, salt, subject, body, *public in await store.db.fetch(
        f"SELECT hash, salt, subject, body, seq, time, {labels} FROM log ORDER BY seq"
    ):
        digest = sha256(salt + f"{subject}\0{body}".encode()).digest()
        previous = sha256(previous + digest + "\0".join(map(str, public)).encode()).digest()
        assert previous == hash_


async def test_pruning_keeps_the_chain_checkable(open_store, cli):
    await open_store(retention_days=200)
    store = await open_store()  # It was told no retention, and must not fall back to the default.
    await store.log.commit(
        [Record(time=time.time() - 201 * DAY, verdict="deny", rule="r") for _ in range(4500)]
    )
    await store.log.commit([Record(id="kept", time=time.time() - 199 * DAY), Record()])
    await asyncio.gather(store.maintenance.prune(), (await open_store()).maintenance.prune())
    assert (await store.search.get("kept")).seq == 4501
    assert await store.stats.count(Filter(), "rule") == {}
    assert "up to 4500 were pruned" in await cli("audit", "verify")
    await store.db.execute("UPDATE log SET tool = 'x' WHERE seq = 4501")
    assert "entry 4501 (kept) was edited" in await faults(store)
    await store.db.execute("DELETE FROM log WHERE seq = 4501")
    assert await faults(store) == "entry 4501 is missing"


async def test_a_decision_that_waits_to_be_reported_is_kept_for_a_second_period(open_store):
    store = await open_store()
    cursor = Cursor(store.db, "billing")
    await cursor.claim("https://console.example.com", "")
    await store.log.commit(
        [Record(agent="billing", time=time.time() - days * DAY) for days in (181, 100, 99)]
    )
    await store.maintenance.prune()
    assert (await verify(store.db, [], {})).pruned == 1
    await cursor.advance(2)
    await store.maintenance.prune()
    assert (await verify(store.db, [], {})).pruned == 2


async def test_verifying_while_others_write_prune_and_erase_finds_no_fault(open_store):
    store, other = await open_store(), await open_store()
    await store.log.commit([Record(time=1 if n < 7000 else time.time(), subject="bob") for n in range(9000)])
    busy = asyncio.gather(
        other.maintenance.prune(),
        retention.erase(other.db, "bob", "me"),
        *(other.log.commit([Record()]) for _ in range(20)),
    )
    while not busy.done():
        assert await faults(store) == ""
    await busy
    assert await faults(store) == ""


async def test_erasure_leaves_no_trace_and_a_whole_chain(store, cli, key, url):
    personal = {
        "arguments": {"to": "alice-mail"},
        "workspace": "/home/alice",
        "told": "alice",
        "groups": ("alice",),
    }
    for _ in range(6):
        await store.log.commit([Record(subject="user:alice", **personal) for _ in range(200)])
        await store.log.commit([Record(subject="user:zoe") for _ in range(50)])
    ask = Record(verdict="ask", subject="user:alice", fingerprint="f", **personal)
    await store.approvals.request(ask)
    await store.approvals.answer(ask.id, False, "carol", "not for alice")
    await store.maintenance.sign()

    kinds = await store.db.fetch("SELECT kind FROM log WHERE subject = 'user:alice' AND kind <> 'call'")
    assert sorted(kind for (kind,) in kinds) == ["admin", "outcome"]  # The answer, and what came of it.
    assert "erased: 1203" in await cli("audit", "erase", "user:alice")
    assert "erased: 1203" in await cli("audit", "verify", "--key", key)
    assert "alice" not in await cli("log", "--json")
    assert len((await store.search.page(Filter(subject="bob"))).records) == 10
    assert (await store.search.page(Filter(kind="admin"))).records[-1].login == "carol"
    assert await store.db.fetch("SELECT * FROM approvals") == []
    assert "no entry" in await cli("audit", "erase", "user:alice", status=1)
    if not url.startswith("postgres"):
        files = filter(Path.is_file, Path(url).parent.rglob("*"))
        assert not any(b"alice" in file.read_bytes() for file in files)


async def test_an_entry_cannot_be_emptied_off_the_record(store):
    [(salt, body)] = await store.db.fetch("SELECT salt, body FROM log WHERE seq = 3")
    digest = chain.personal_digest(salt, "bob", body.encode())
    await store.db.execute("UPDATE log SET subject = '', body = NULL, digest = $1 WHERE seq = 3", digest)
    assert "entry 3 was emptied" in await faults(store)
