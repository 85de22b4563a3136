import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from proxy.store import Filter, Record, Schema, Store, StoreUnavailable, log
from proxy.store.verify import verify
from tests.support.postgres import PASSWORD

on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)
NOTES = ["CREATE TABLE notes (id BIGINT PRIMARY KEY, text TEXT, expires DOUBLE PRECISION)"]


@pytest.fixture
def impatient(monkeypatch):
    """Shortens the wait for a store, from the moment it is called."""
    return lambda: [
        monkeypatch.setattr(f"proxy.store.{name}.TIMEOUT_SECONDS", 0.5) for name in ("sqlite", "postgres")
    ]


async def test_an_area_migrates_by_itself_and_refuses_a_newer_version(store):
    first = Schema("notes", (NOTES,))
    await store.db.migrate(first)
    await store.db.execute("INSERT INTO notes VALUES ($1, $2, 0)", 1, "a\0\ud800é")
    await store.db.migrate(Schema("notes", (NOTES, ["ALTER TABLE notes ADD COLUMN tag TEXT DEFAULT 'none'"])))
    [row] = await store.db.fetch("SELECT text, tag FROM notes WHERE id = ANY($1)", [1, 2, 3])
    assert tuple(row) == ("a\\u0000\\ud800é", "none")
    assert await store.db.fetch("SELECT id FROM notes WHERE id = ANY($1)", []) == []
    with pytest.raises(StoreUnavailable, match=r"newer callgate.*upgrade"):
        await store.db.migrate(first)


async def test_a_migration_runs_its_statements_as_written_and_its_functions(store):
    text = "costs $5; it''s ILIKE \"x\" = ANY($1) -- BIGINT PRIMARY KEY"

    async def copy(transaction):
        [(found,)] = await transaction.fetch("SELECT text FROM notes WHERE text <> '$1' AND id = $1", 1)
        await transaction.insert("notes (id, text)", [(2, found.upper())])

    insert = f"INSERT INTO notes (id, text) -- It's one; costs $2.\nVALUES (1, '{text}')"
    await store.db.migrate(Schema("notes", (NOTES, [insert, copy])))
    stored = [found for (found,) in await store.db.fetch("SELECT text FROM notes ORDER BY id")]
    assert stored == [text.replace("''", "'"), text.replace("''", "'").upper()]


async def test_a_migration_that_fails_changes_nothing(store):
    await store.db.migrate(Schema("notes", (NOTES,)))
    insert = "INSERT INTO notes (id) VALUES (1)"
    with pytest.raises(StoreUnavailable):
        await store.db.migrate(Schema("notes", (NOTES, [insert, "DROP TABLE nothing_here"])))
    await store.db.migrate(Schema("notes", (NOTES, [insert])))
    assert len(await store.db.fetch("SELECT id FROM notes")) == 1


async def test_a_store_from_a_newer_release_is_refused(store, url):
    await store.db.execute("UPDATE schema_versions SET version = 99 WHERE area = 'log'")
    with pytest.raises(StoreUnavailable, match="version 99"):
        await Store.open(url)


async def test_expired_rows_are_deleted(store):
    await store.db.migrate(Schema("notes", (NOTES,), expiring=("notes",)))
    rows = [(number, "", 1.0 if number else 1e12) for number in range(4500)]
    await store.db.write(lambda transaction: transaction.insert("notes", rows))
    await store.maintenance.prune()
    assert [id_ for (id_,) in await store.db.fetch("SELECT id FROM notes")] == [0]


async def test_a_failed_change_leaves_neither_data_nor_a_record(store):
    await store.db.migrate(Schema("notes", (NOTES,)))

    async def work(transaction):
        await transaction.fetch("INSERT INTO notes (id) VALUES (1)")
        raise ValueError("the caller's own")

    with pytest.raises(ValueError, match="the caller's own"):
        await store.log.commit_with([Record(kind="admin")], work)
    assert await store.db.fetch("SELECT id FROM notes") == []
    assert await store.search.last_seq() == 0


async def test_processes_create_the_store_at_once_and_share_one_chain(worker, open_store):
    body = """
        for number in range(300):
            store.log.add(Record(verdict="allow"))
            if number % 10 == 0:
                await store.log.commit([Record(verdict="deny")])
    """
    assert [process.wait() for process in [worker(body) for _ in range(4)]] == [0] * 4
    report = await verify((await open_store()).db, [], {})
    assert (report.faults, report.entries) == ([], 4 * 330)


async def test_what_was_acknowledged_survives_kill_9(worker, open_store):
    body = """
        while True:
            record = Record(verdict="deny")
            await store.ledger.put({record.id.encode(): b"turn"})
            await store.log.commit([record])
            print(record.id)
    """
    processes = [worker(body) for _ in range(3)]
    ids = [process.stdout.readline().strip() for process in processes for _ in range(40)]
    for process in processes:
        process.kill()
        ids += [line.strip() for line in process.stdout if line.endswith("\n")]
    store = await open_store()
    assert len(await store.ledger.get([id_.encode() for id_ in ids])) == len(ids)
    assert set(ids) <= {record.id async for batch in store.search.stream(Filter()) for record in batch}
    assert (await verify(store.db, [], {})).faults == []


@on_sqlite
async def test_files_are_for_their_owner_only(store, url):
    await store.log.commit([Record()])
    await store.maintenance.sign()
    folder = Path(url).parent
    [journal] = folder.glob("store.db.journal/*")
    modes = {path.name: path.stat().st_mode & 0o777 for path in [folder, *folder.rglob("*")]}
    files = ["store.db", "store.db-wal", "store.db-shm", "store.db.key", journal.name]
    assert modes == dict.fromkeys(files, 0o600) | dict.fromkeys([folder.name, "store.db.journal"], 0o700)


@on_sqlite
async def test_a_locked_store_still_reads_and_loses_no_record(store, url, impatient):
    await store.ledger.put({b"key": b"value"})
    impatient()
    with closing(sqlite3.connect(url)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert await store.ledger.get([b"key"]) == {b"key": b"value"}
        with pytest.raises(StoreUnavailable, match="locked"):
            await store.log.commit([Record()])
        with pytest.raises(StoreUnavailable, match="locked"):
            await store.ping()
    await store.log.commit([Record()])
    await store.ping()
    assert await store.search.last_seq() == 2


@on_sqlite
async def test_a_full_store_says_so_and_recovers(store):
    await store.db.execute("PRAGMA max_page_count = 100")
    with pytest.raises(StoreUnavailable, match="full"):
        await store.ledger.put({b"small": b"", b"zlarge": bytes(1_000_000)})
    assert await store.ledger.get([b"small"]) == {}
    await store.db.execute("PRAGMA max_page_count = 100000")
    await store.ledger.put({b"large": bytes(1_000_000)})


@on_sqlite
async def test_a_damaged_store_says_so_and_is_not_overwritten(url):
    await (await Store.open(url)).close()
    path = Path(url)
    for damaged in path.read_bytes()[:4096] + b"\xff" * 200_000, b"Dear diary" * 1000:
        path.write_bytes(damaged)
        with pytest.raises(StoreUnavailable, match=r"malformed|not a database"):
            await Store.open(url)
        assert path.read_bytes() == damaged


@on_postgres
@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_writers_ride_out_a_restart(store, postgres, mode):
    ids, restart = [], asyncio.create_task(asyncio.to_thread(postgres.restart, mode))

    async def write():
        while not restart.done():
            ids.append((record := Record(verdict="deny")).id)
            try:
                await store.log.commit([record])
                await store.ledger.put({record.id.encode(): b"turn"})
                assert await store.ledger.get([record.id.encode()])
            except StoreUnavailable:
                continue  # A slow machine may take longer to restart than the store waits.

    await asyncio.gather(restart, *(write() for _ in range(20)))
    await store.log.commit([])
    stored = [record.id async for batch in store.search.stream(Filter()) for record in batch]
    assert stored == ids
    assert (await verify(store.db, [], {})).faults == []


@on_postgres
async def test_a_server_that_hangs_is_given_up_on_and_used_again(store, postgres, impatient, monkeypatch):
    await store.ledger.put({b"key": b"value"})
    with postgres.frozen():
        impatient()
        attempts = [store.ledger.get([b"key"]) for _ in range(20)] + [store.ledger.put({b"other": b""})]
        for error in await asyncio.gather(*attempts, return_exceptions=True):
            assert isinstance(error, StoreUnavailable) and "does not answer" in str(error)
        monkeypatch.undo()
    assert await store.ledger.get([b"key"]) == {b"key": b"value"}


@on_postgres
async def test_requests_that_hang_up_leave_no_lock_or_connection_behind(store):
    for round_ in range(30):
        writes = [asyncio.create_task(store.ledger.put({b"key": b"early"})) for _ in range(10)]
        await asyncio.sleep(round_ / 3000)
        for write in writes:
            write.cancel()
        await asyncio.gather(*writes, return_exceptions=True)
    await store.ledger.put({b"key": b"late"})
    assert await store.ledger.get([b"key"]) == {b"key": b"late"}


@on_postgres
async def test_an_outage_raises_and_a_full_queue_leaves_a_note(store, postgres, impatient, monkeypatch):
    monkeypatch.setattr(log, "MAX_QUEUED_BYTES", 10 * log.ENTRY_BYTES)
    with postgres.down():
        impatient()
        for _ in range(25):
            store.log.add(Record(verdict="allow"))
        for attempt in store.ledger.get([b"key"]), store.ping(), store.log.commit([Record(verdict="deny")]):
            with pytest.raises(StoreUnavailable, match=r"127\.0\.0\.1") as caught:
                await attempt
            assert PASSWORD not in str(caught.value)
        monkeypatch.undo()
    await store.log.commit([])
    await store.log.commit([])
    gap, denial, *allowed = (await store.search.page(Filter())).records
    assert (gap.tool, gap.detail, denial.verdict, len(allowed)) == ("log.gap", {"dropped": 15}, "deny", 10)


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://callgate:s3cr3t@127.0.0.1:{}/postgres",
        "postgresql://callgate@127.0.0.1:{}/postgres?password=s3cr3t",
        "postgresql://callgate:s3cr3t@127.0.0.1:{}/postgres?sslmode=nonsense",
        "postgresql://callgate:s3cr3t@127.0.0.1:{}x/postgres",
        "postgresql://callgate:s3cr3t/x@127.0.0.1:{}/postgres",
        "postgresql://callgate:s3cr3t?x@127.0.0.1:{}/postgres",
        "postgresql://callgate:x@s3cr3t@127.0.0.1:{}/postgres",
        "mysql://callgate:s3cr3t@127.0.0.1:{}/x",
        "host=127.0.0.1 port={} password=s3cr3t",
        "postgresql:/callgate:s3cr3t@127.0.0.1:{}/postgres",
    ],
)
async def test_a_bad_url_is_refused_without_showing_its_password(template, postgres, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreUnavailable) as caught:
        await Store.open(template.format(postgres.port))
    assert "s3cr3t" not in str(caught.value)
    assert list(tmp_path.iterdir()) == []
