"""Fixtures for policy sources and fleets. None of this depends on the API, so one serves."""

from contextlib import ExitStack

import pytest
import yaml

from tests.fleet.rig import Admin, Console, Tries
from tests.support.program import POLICY


@pytest.fixture
def api():
    return "chat"


@pytest.fixture
def stream():
    return False


@pytest.fixture
def tries(provider, connect):
    return Tries(provider, connect)


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    """For what a test does in its own process."""
    monkeypatch.setenv("CALLGATE_STATE_DIR", str(tmp_path / "own-state"))


@pytest.fixture
def database(request, tmp_path):
    """SQLite, unless the test is marked with `on_both`."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return str(tmp_path / "named.db")
    return request.getfixturevalue("postgres").database()


@pytest.fixture
def open_console(provider, database, tmp_path_factory):
    with ExitStack() as running:

        def start(*args, config=None, store=database):
            console = Console(tmp_path_factory.mktemp("console"), provider.url, store, config, args)
            running.callback(console.network.close)
            running.callback(console.kill)
            return console.start()

        yield start


@pytest.fixture
def console(open_console, database):
    """With the rig's policy in its store from the start, so that the first bundle has it."""
    Admin(database).save(yaml.safe_dump(POLICY))
    return open_console()


@pytest.fixture
def enrol(serve):
    """Starts a proxy with no policy of its own, and a new key unless one is given."""

    def start(console, *args, name="billing", team="", key=None, policy=None, **options):
        env = {"CALLGATE_ENROL": console.url, "CALLGATE_AGENT_KEY": key or console.mint(name, team=team)}
        return serve(*args, env=env, policy=policy, **options)

    return start
