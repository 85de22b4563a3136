"""Who may steer an agent, and that what they set holds."""

import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy import load
from proxy.active_policy.compose import without_tools
from tests.console.rig import by_link, by_name, call, in_background, log
from tests.support.program import eventually
from tests.support.teams import call as request


def is_allowed(proxy, key, tool):
    response = request(proxy, "/v1/evaluate", key, {"tool_name": tool, "arguments": {}})
    assert response.status_code == 200, response.text
    return response.json()["allow"]


def test_an_agent_has_one_team_and_each_record_keeps_its_own(alone, store):
    console = alone(store=store)
    root, old, new = (
        by_name(console, name, "admin", *name.split("-")[1:]) for name in ("root", "a-zoo", "b-bank")
    )
    log(console, call("echo teamless", agent="bot"))
    root.mint("bot", team="zoo")
    log(console, call("echo earlier", agent="bot", team="zoo"))
    assert "echo earlier" in (page := old.read("/agent", name="bot")) and "teamless" not in page

    console.cli("keys", "revoke", "bot")
    root.mint("bot", team="bank")
    page = new.read("/agent", name="bot")
    assert "Team bank" in page and not any(word in page for word in ("zoo", "earlier", "teamless"))
    root.do("/agent/block", name="bot", tool="afterwards")
    console.cli("keys", "suspend", "bot")
    console.cli("keys", "resume", "bot")
    for word in "afterwards", "agent.resume":
        assert word in new.read("/audit") and word not in old.read("/audit")
    assert (
        old.get("/agent", name="bot").status_code == old.post("/agent/suspend", name="bot").status_code == 404
    )
    assert old.post("/keys", agent="bot", team="zoo").status_code == 403
    assert "echo earlier" in old.read("/decisions") and "echo earlier" not in new.read("/decisions")


def test_an_agent_with_tokens_is_in_the_team_of_its_last_request(alone):
    console = alone()
    log(console, *(call("ls", agent="sso:bot", team=team) for team in ("zoo", "bank")))
    assert "Team bank" in by_name(console, "ann", "viewer", "bank").read("/agent", name="sso:bot")


def test_a_teams_admin_undoes_only_what_a_teams_admin_has_set(alone, store):
    console = alone(store=store, policy={"profiles": [{"agent": ["bot", "trial-*"], "mode": "observe"}]})
    root, tess = by_name(console, "root", "admin"), by_name(console, "tess", "admin", "shop")
    root.mint("bot", team="shop")
    for setting, undoing in [
        (("mode", {"mode": "enforce"}), ("mode", {"mode": ""})),
        (("block", {"tool": "send"}), ("unblock", {"tool": "send"})),
        (("suspend", {}), ("resume", {})),
    ]:

        def status(user, action):
            return user.post(f"/agent/{action[0]}", name="bot", **action[1]).status_code

        assert [status(tess, setting), status(tess, undoing)] == [200, 200]
        assert [status(tess, setting), status(root, setting), status(tess, undoing)] == [200, 200, 403]
        status(tess, setting)  # Setting it again does not make it the team's.
        assert [status(tess, undoing), status(root, undoing)] == [403, 200]
    assert "eases its rules" in tess.post("/keys", agent="trial-2", team="shop").json()["error"]
    assert tess.mint("bot", team="shop") and tess.mint("other", team="shop")


def test_lists_and_patterns_are_blocked_as_meant_or_refused(serve):
    proxy = serve()
    user = by_link(proxy)
    key = user.mint("bot")
    for typed in "Read, Write", "mcp__.*", "^(Grep|Glob)$", "files.*":
        user.do("/agent/block", name="bot", tool=typed)
    for typed in "Bash Edit", "Bash(rm:*)", r"mcp\w+", "[Bash, Edit]", ",", "$":
        assert user.post("/agent/block", name="bot", tool=typed).status_code == 400, typed
    eventually(lambda: not is_allowed(proxy, key, "files.list"))
    assert not any(is_allowed(proxy, key, tool) for tool in ("Read", "Write", "mcp__a__b", "Grep", "Glob"))
    assert is_allowed(proxy, key, "filesystem")


def test_a_list_that_was_stored_as_typed_blocks_its_tools(serve):
    proxy = serve()
    user = by_link(proxy)
    key = user.mint("bot")
    user.do("/agent/block", name="bot", tool="other")
    with closing(sqlite3.connect(proxy.state / "callgate.db", timeout=30)) as database, database:
        database.execute(
            """UPDATE agent_controls SET blocked_tools = '["Read, Write"]', change = change + 1"""
        )
    eventually(lambda: not is_allowed(proxy, key, "Write"))
    assert is_allowed(proxy, key, "other")


@pytest.fixture(scope="module")
def default_policy():
    return load(None)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.text("a_.*,|^$[]() ", min_size=1, max_size=8))
def test_no_stored_entry_breaks_the_agents_policy(default_policy, typed):
    assert without_tools(default_policy, (typed,)).layers[0] is default_policy.layers[0]


def test_blocks_sent_at_once_to_two_consoles_all_count(alone, store, tmp_path):
    consoles = [alone(store=store or str(tmp_path / "shared.db")) for _ in range(2)]
    users = [by_name(console, f"admin{number}", "admin") for number, console in enumerate(consoles)]
    users[0].mint("bot")
    tools = [f"tool-{number:02}" for number in range(12)]

    def block(number):
        users[number % 2].do("/agent/block", name="bot", tool=tools[number])

    for each in [in_background(block, number) for number in range(len(tools))]:
        each.result(60)
    eventually(
        lambda: all(tool in page for page in [users[0].read("/agent", name="bot")] for tool in tools), 5
    )
