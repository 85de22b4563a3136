"""The commands as a user runs them, beside a real proxy."""

import pytest

from tests.support.program import ASKED, eventually
from tests.support.script import shell

pytestmark = [pytest.mark.parametrize("api", ["chat"]), pytest.mark.parametrize("stream", [True])]


@pytest.fixture
def is_released(provider, connect):
    def attempt(proxy, command):
        provider.play(shell(command), "Done.")
        agent = connect(proxy, key="one-caller")
        agent.run("Go.")
        return agent.ran == [command]

    return attempt


def test_an_approval_outlives_a_crash_and_is_spent_once(serve, url, is_released):
    proxy = serve(store=url)
    assert not is_released(proxy, ASKED)
    proxy.cli("allow", proxy.log("--verdict", "ask")[0]["id"])
    proxy.restart()
    assert [is_released(proxy, ASKED), is_released(proxy, ASKED)] == [True, False]
    assert [entry["verdict"] for entry in proxy.log("--kind", "call")] == ["ask", "allow", "ask"]
    assert "intact" in proxy.cli("audit", "verify").stdout


@pytest.mark.parametrize("in_the_store", [False, True])
def test_always_changes_the_policy_where_it_is_kept(serve, is_released, tmp_path, in_the_store):
    proxy = serve(policy=None, store=str(tmp_path / "shared.db") if in_the_store else None)
    command = "cat .env"
    assert not is_released(proxy, command)
    proxy.cli("allow", "--always", proxy.log("--verdict", "ask")[0]["id"])
    eventually(lambda: is_released(proxy, command) and is_released(proxy, command))
    assert not is_released(proxy, "cat other/.env")
    assert (proxy.state / "policy.yaml").exists() != in_the_store
