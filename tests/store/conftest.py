"""Every test that takes `url` or `store` runs on SQLite and on PostgreSQL."""

import asyncio
import subprocess
import sys
from textwrap import dedent, indent

import pytest

from proxy.settings.log import LogSettings
from proxy.store import Store
from tests.support.program import CALLGATE, clean_environment


@pytest.fixture(autouse=True)
def state_folder(tmp_path, monkeypatch):
    """The journals of a PostgreSQL store go there. It is the folder that `environment` names."""
    monkeypatch.setenv("CALLGATE_STATE_DIR", str(tmp_path / "state"))


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "data" / "store.db")
    return request.getfixturevalue("postgres").database()


@pytest.fixture
async def open_store(url):
    """Opens one more store on the same database, as another replica would."""
    opened = []

    async def open_(**settings):
        opened.append(await Store.open(url, LogSettings(**settings)))
        return opened[-1]

    yield open_
    for store in opened:
        await store.close()


@pytest.fixture
async def store(open_store):
    return await open_store()


@pytest.fixture
def environment(url, tmp_path):
    return clean_environment(tmp_path) | {"CALLGATE_STORE": url}


@pytest.fixture
def cli(environment, tmp_path):
    async def run(*arguments, status=0):
        options = {"env": environment, "cwd": tmp_path, "stdin": subprocess.DEVNULL, "text": True}
        done = await asyncio.to_thread(subprocess.run, [CALLGATE, *arguments], capture_output=True, **options)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def spawn(environment):
    """Starts a process and pipes its output."""
    processes = []

    def start(*command):
        processes.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def worker(spawn, url):
    """Runs the body of a coroutine in a process of its own, with `store` open."""

    def start(body):
        program = f"""
import asyncio, os, types
from proxy.settings.log import LogSettings
from proxy.store import *
async def main():
    store = await Store.open({url!r})
{indent(dedent(body), "    ")}
    await store.close()
asyncio.run(main())"""
        return spawn(sys.executable, "-u", "-c", program)

    return start
