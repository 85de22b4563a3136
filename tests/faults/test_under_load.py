"""The disk fills, the store is locked or damaged, the policy changes or SIGTERM comes, while agents work."""

import resource
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import product

import httpx2
import pytest

from tests.support.agent import AGENTS, API_ERRORS, APIS
from tests.support.program import DENIED, POLICY, eventually
from tests.support.script import shell


def model(request):
    name = request.history[0].text
    return [[shell(f"{DENIED} {name}")], [shell(f"ls {name}")], "Done."][request.turns]


class Load:
    """Agents of every kind, each holding one conversation after another."""

    def __init__(self, proxy):
        self.proxy, self.finished, self.errors, self.over = proxy, [], [], threading.Event()

    def work(self, api, stream):
        for number in range(100_000):
            agent, name = AGENTS[api](self.proxy, stream=stream), f"{api}-{stream}-{number}"
            with agent.http:
                try:
                    assert (agent.run(name).text, agent.ran) == ("Done.", [f"ls {name}"])
                    self.finished.append(name)
                except (*API_ERRORS, httpx2.TransportError, ConnectionError) as error:
                    self.errors.append(error)
                    self.over.wait(0.1)
            assert b"forbidden" not in agent.received
            if self.over.is_set():
                return

    def goes_on(self):
        wanted = len(self.finished) + 12
        eventually(lambda: len(self.finished) >= wanted, 90)

    def fails(self):
        eventually(lambda: len(self.errors) >= 6, 90)
        assert all("callgate: " in str(error) for error in self.errors), self.errors
        assert "ledger and log cannot be used" in str(self.errors[0])

    def check_log(self):
        self.proxy.stop()
        logged = [entry["arguments"]["command"] for entry in self.proxy.log() if entry["kind"] == "call"]
        assert all(
            logged.count(f"{command} {name}") == 1 for name in self.finished for command in (DENIED, "ls")
        )
        assert "intact" in self.proxy.cli("audit", "verify").stdout and "Traceback" not in self.proxy.stderr


@contextmanager
def under_load(proxy, provider):
    provider.play(model)
    load = Load(proxy)
    with ThreadPoolExecutor(6) as pool:
        workers = [pool.submit(load.work, *kind) for kind in product(APIS, (True, False))]
        try:
            load.goes_on()
            yield load
        finally:
            load.over.set()
            for worker in workers:
                worker.result()


def is_ready(proxy):
    return httpx2.get(f"{proxy.origin}/readyz", trust_env=False, timeout=30).status_code == 200


@pytest.mark.skipif(sys.platform != "linux", reason="the limits of another process can only be set on Linux")
def test_a_full_disk_stops_denials_clearly_and_loses_nothing(serve, provider):
    with under_load(proxy := serve(), provider) as load:
        before = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))  # Every write fails.
        load.fails()
        assert not is_ready(proxy)
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, before)
        load.goes_on()
        assert is_ready(proxy)
    load.check_log()


def test_so_does_a_locked_store(serve, provider):
    with under_load(proxy := serve(), provider) as load:
        with closing(sqlite3.connect(proxy.state / "callgate.db", timeout=30)) as database:
            database.execute("BEGIN EXCLUSIVE")
            load.fails()
        load.goes_on()
    load.check_log()


def test_a_store_that_is_overwritten_releases_no_denied_call(serve, provider):
    with under_load(proxy := serve(), provider) as load:

        def overwrite():
            for path in proxy.state / "callgate.db", proxy.state / "callgate.db-wal":
                with path.open("r+b") as file:
                    file.write(b"\xff" * path.stat().st_size)
            return len(load.errors) >= 6

        eventually(overwrite, 90)  # Again and again, as SQLite has pages in memory.
        load.fails()
        assert proxy.process.poll() is None and "Traceback" not in proxy.stderr


def test_reloading_the_policy_fails_no_request(serve, provider):
    with under_load(proxy := serve(), provider) as load:
        for number in range(3):
            extra = {"id": f"rule-{number}", "effect": "deny", "command": "unused"}
            for policy in "rules: [", POLICY | {"rules": [*POLICY["rules"], extra]}:
                seen = len(proxy.stderr)
                proxy.set_policy(policy)
                eventually(lambda seen=seen: "policy" in proxy.stderr[seen:])
        load.goes_on()
    assert not load.errors
    load.check_log()
    assert len({entry["revision"] for entry in proxy.log() if entry["kind"] == "call"}) > 1


def test_sigterm_ends_cleanly_with_every_released_call_in_the_log(serve, provider):
    with under_load(proxy := serve(), provider) as load:
        proxy.process.terminate()
        assert proxy.process.wait(60) == 0
    for error in load.errors:  # Some SDKs wrap a refused connection, and others pass it on.
        is_wrapped = type(error).__name__ == "APIConnectionError"
        assert is_wrapped or isinstance(error, httpx2.TransportError | ConnectionError), error
    load.check_log()
