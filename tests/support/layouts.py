"""Fixtures for the two layouts: one proxy on SQLite, and two replicas on PostgreSQL behind PgBouncer."""

import os
import sqlite3
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import pytest

from tests.support.postgres import FailingHosts, PgBouncer, Postgres, through
from tests.support.program import Replicas


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with PgBouncer(postgres) as pooler:
        yield pooler


@pytest.fixture(scope="session")
def shared_database(postgres, pgbouncer, running_proxies):
    hosts = FailingHosts(pgbouncer).hosts if os.environ.get("FAILOVERS") else [pgbouncer]
    url = through(postgres.database(), *hosts)
    yield url
    for proxy in running_proxies.values():
        if proxy.env.get("CALLGATE_STORE") == url:
            proxy.stop()  # Before the database does, or it would wait for that to come back.


@pytest.fixture
def layout():
    """One proxy, unless the test is marked with `also_on_replicas`."""
    return "single"


@pytest.fixture
def deploy(layout, shared, request):
    """Like `shared`, in the test's layout."""
    if layout == "single":
        return shared
    store = request.getfixturevalue("shared_database")
    return lambda **options: Replicas(*(shared(store=store, env={"REPLICA": n}, **options) for n in "12"))


@pytest.fixture
def private_postgres():
    """A server that the test may stop."""
    with Postgres() as server:
        yield server


@pytest.fixture
def cluster(serve):
    """Starts two replicas on a new database of a PostgreSQL server."""
    started, poolers = [], ExitStack()

    def start(server, **options):
        store = through(server.database(), poolers.enter_context(PgBouncer(server)))
        started.extend(serve(store=store, **options) for _ in range(2))
        return Replicas(*started[-2:])

    yield start
    for replica in started:
        replica.kill()  # Its database may be gone by now, and it would wait for that to come back.
    poolers.close()


@pytest.fixture
def own(layout, serve, cluster, request):
    """Like `serve`, in the test's layout and on an empty store."""
    if layout == "single":
        return serve
    return partial(
        cluster,
        request.getfixturevalue("private_postgres" if "outage" in request.fixturenames else "postgres"),
    )


@pytest.fixture
def outage(layout, request):
    """`with outage(proxy):` makes the store of a proxy from `own` unusable for a while."""
    if layout == "replicas":
        server = request.getfixturevalue("private_postgres")
        return lambda proxy: server.down()

    @contextmanager
    def without_ledger_table(proxy):
        (path,) = proxy.state.glob("*.db")
        with closing(sqlite3.connect(path, timeout=30)) as database:
            database.execute("ALTER TABLE ledger RENAME TO away")
            yield
            database.execute("ALTER TABLE away RENAME TO ledger")

    return without_ledger_table
