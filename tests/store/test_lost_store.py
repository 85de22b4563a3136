"""A SQLite store whose files go while the proxy runs."""

import shutil
from pathlib import Path

import pytest

from tests.support.program import eventually
from tests.support.script import shell

pytestmark = pytest.mark.parametrize(("api", "stream"), [("chat", False)])


def replace(state):
    copy = shutil.copy(state / "callgate.db", state / "copy")
    Path(copy).replace(state / "callgate.db")


LOSSES = {
    "folder deleted": shutil.rmtree,
    "file deleted": lambda state: (state / "callgate.db").unlink(),
    "write-ahead log deleted": lambda state: (state / "callgate.db-wal").unlink(),
    "file replaced": replace,
}


@pytest.fixture
def ask(provider, connect):
    def request(proxy, command, **options):
        provider.play(shell(command))
        return connect(proxy, **options).say("Go.").post()

    return request


@pytest.fixture
def readiness(connect):
    return lambda proxy: connect(proxy).http.get(f"{proxy.origin}/readyz")


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_is_noticed_and_no_call_is_released(serve, ask, readiness, loss):
    proxy = serve()
    assert ask(proxy, "echo before").status_code == 200
    LOSSES[loss](proxy.state)
    eventually(lambda: "was deleted or replaced" in proxy.stderr, 10)
    ready = readiness(proxy)
    assert (ready.status_code, ready.json()) == (503, {"status": "the store was deleted or replaced"})
    refused = ask(proxy, "echo after")
    assert refused.status_code == 503 and "restart" in refused.text and "echo after" not in refused.text
    assert "Traceback" not in proxy.stderr


def test_a_new_store_in_its_place_opens_the_proxy_to_nobody(serve, ask, readiness):
    proxy = serve()
    proxy.cli("keys", "mint", "billing")
    eventually(lambda: ask(proxy, "ls").status_code == 401)
    shutil.rmtree(proxy.state)
    proxy.cli("logins", "add", "alice", "--role", "admin")
    assert readiness(proxy).status_code == 503
    assert ask(proxy, "ls").status_code in (401, 503)
    proxy.stop()
    assert "alice" in proxy.cli("logins", "list").stdout


def test_a_folder_that_is_moved_back_is_used_again(serve, ask, readiness):
    proxy = serve()
    away = proxy.state.rename(proxy.folder / "away")
    assert readiness(proxy).status_code == 503
    away.rename(proxy.state)
    eventually(lambda: readiness(proxy).status_code == 200)
    assert ask(proxy, "echo again").status_code == 200
    eventually(lambda: proxy.log(containing="echo again"))


def test_what_is_decided_after_a_loss_reaches_the_next_store(serve, ask, readiness):
    proxy = serve(mode="observe")
    shutil.rmtree(proxy.state)
    assert readiness(proxy).status_code == 503
    assert ask(proxy, "echo observed").status_code == 200
    proxy.stop()
    assert proxy.log(containing="echo observed")


def test_swapping_the_file_damages_neither_store(serve, ask, readiness):
    proxy = serve()
    proxy.cli("keys", "mint", "from-the-backup", "--store", "backup.db")
    ask(proxy, "echo before")
    eventually(lambda: proxy.log(containing="echo before"))
    (proxy.state / "callgate.db").rename(proxy.folder / "old.db")
    (proxy.folder / "backup.db").rename(proxy.state / "callgate.db")
    assert readiness(proxy).status_code == 503
    proxy.stop()
    assert proxy.log("--store", "old.db", containing="echo before")
    assert [entry["agent"] for entry in proxy.log()] == ["from-the-backup"]
