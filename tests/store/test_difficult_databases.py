"""Neither a row that the database refuses nor a long way to the database stops the log."""

import asyncio
from contextlib import suppress

import psycopg
import pytest

from proxy.store import Filter, Record, Store, StoreUnavailable
from proxy.store.verify import verify

on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)


async def refuse(store, url, condition):
    if url.startswith("postgres"):
        await store.db.execute(f"ALTER TABLE log ADD CONSTRAINT picky CHECK (NOT ({condition.format('')}))")
    else:
        when = condition.format("new.")
        await store.db.execute(
            f"CREATE TRIGGER picky BEFORE INSERT ON log WHEN {when} BEGIN SELECT raise(ABORT, 'picky'); END"
        )


async def test_a_refused_row_costs_only_itself(store, url):
    await refuse(store, url, "{0}body LIKE '%poison%' OR {0}tool = 'poison'")
    records = [Record(verdict="allow", tool="bash", arguments={"n": number}) for number in range(100)]
    records[10].arguments, records[70].tool = {"text": "poison"}, "poison"
    await store.log.commit(records)
    await store.ping()
    stored = [record async for batch in store.search.stream(Filter()) for record in batch]
    assert (stored[10].id, stored[10].arguments, stored[10].cut) == (records[10].id, None, True)
    assert (stored[70].tool, stored[70].detail) == ("log.gap", {"dropped": 1})
    assert [n for n, record in enumerate(stored) if record.arguments != {"n": n}] == [10, 70]
    assert (await verify(store.db, [], {})).faults == []


async def test_a_database_that_refuses_every_row_loses_none(store, url):
    await refuse(store, url, "{0}seq > 0")
    with pytest.raises(StoreUnavailable, match="picky"):
        await store.log.commit([Record(arguments={"n": number}) for number in range(5)])
    undo = "ALTER TABLE log DROP CONSTRAINT picky" if url.startswith("postgres") else "DROP TRIGGER picky"
    await store.db.execute(undo)
    await store.log.commit([])
    assert [record.exact for record in (await store.search.page(Filter())).records] == [True] * 5


async def database_in(encoding, url):
    name = f"{url.rpartition('/')[2]}_{encoding.lower()}"
    connection = await psycopg.AsyncConnection.connect(url, autocommit=True)
    await connection.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    await connection.close()
    return f"{url.rpartition('/')[0]}/{name}"


@on_postgres
async def test_an_encoding_that_cannot_hold_all_text_is_refused_at_the_start(url, cli):
    latin = await database_in("LATIN1", url)
    with pytest.raises(StoreUnavailable, match=r"LATIN1.*UTF8"):
        await (await Store.open(latin)).close()
    assert "encoding LATIN1" in await cli("serve", "--port", "0", "--store", latin, status=1)


@on_postgres
async def test_a_database_without_an_encoding_holds_all_text(url):
    store = await Store.open(await database_in("SQL_ASCII", url))
    await store.log.commit([Record(id="a", tool="é😀", arguments={"text": "😀"})])
    record, report = await store.search.get("a"), await verify(store.db, [], {})
    await store.close()
    assert (record.tool, record.arguments, report.faults) == ("é😀", {"text": "😀"}, [])


class Distance:
    """A relay to a local port, which delays all that comes back by `seconds`."""

    def __init__(self, port):
        self.port, self.seconds = port, 0

    async def relay(self, reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.port)
        await asyncio.gather(self.copy(reader, to_server, False), self.copy(from_server, writer, True))

    async def copy(self, reader, writer, is_delayed):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 20):
                await asyncio.sleep(self.seconds if is_delayed else 0)
                writer.write(data)
        writer.close()


@on_postgres
async def test_a_long_queue_reaches_a_distant_database(url, postgres):
    distance = Distance(postgres.port)
    async with await asyncio.start_server(distance.relay, "127.0.0.1", 0) as server:
        store = await Store.open(url.replace(f":{postgres.port}/", f":{server.sockets[0].getsockname()[1]}/"))
        distance.seconds = 0.25
        try:
            await store.log.commit([Record(verdict="allow") for _ in range(511)])
        finally:
            distance.seconds = 0
            count = await store.search.last_seq()
            await store.close()
    assert count == 511
