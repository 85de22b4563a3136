"""Where the policy comes from, and that every process and command agrees on it."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from policy import ConfigError
from policy.types import Mode
from proxy.active_policy.editor import Conflict
from proxy.store.controls import Controls
from tests.fleet.rig import Admin, on_both, policy, rule
from tests.support.program import eventually
from tests.support.script import Call

BROKEN = "version: 1\nrules:\n  - id: typo\n    effect: deny\n    comand: ls\n"


def verdict(proxy, *args):
    return json.loads(proxy.cli("check", "--json", *args, check=False).stdout)["decision"]["verdict"]


@pytest.fixture
def laptop(serve, monkeypatch):
    """A proxy with no set-up, and an admin on the same state folder."""
    proxy = serve(policy=None)
    monkeypatch.setenv("CALLGATE_STATE_DIR", str(proxy.state))
    return proxy, Admin(None)


def test_on_a_laptop_the_console_allow_and_check_share_one_policy(laptop, tries):
    proxy, admin = laptop
    admin.save(policy(rule("touch a", "ask")))
    eventually(lambda: not tries(proxy, "touch a"))
    assert verdict(proxy, "touch a") == "ask"

    proxy.cli("allow", tries.decision, "--always")
    assert verdict(proxy, "touch a") == "allow"
    eventually(lambda: tries(proxy, "touch a") and tries(proxy, "touch a"))
    assert "exception-" in admin.edit(lambda editor: editor.read()).text


def test_an_edit_by_hand_is_a_revision_and_is_not_overwritten(laptop):
    proxy, admin = laptop
    before = admin.edit(lambda editor: editor.read())
    by_hand = policy(rule("touch a"))
    (proxy.state / "policy.yaml").write_text(by_hand)
    with pytest.raises(Conflict, match="outside the console"):
        admin.edit(lambda editor: editor.save(policy(), before.base, "ada"))
    assert (proxy.state / "policy.yaml").read_text() == by_hand

    admin.save(policy())
    newest, earlier = admin.edit(lambda editor: editor.revisions())
    admin.edit(lambda editor: editor.roll_back(earlier.number, newest.digest, "ada"))
    assert (proxy.state / "policy.yaml").read_text() == by_hand


def test_a_file_that_is_not_text_is_not_overwritten(laptop):
    proxy, admin = laptop
    saved = "# Règles\n".encode("latin-1")
    (proxy.state / "policy.yaml").write_bytes(saved)
    with pytest.raises(ConfigError, match="not UTF-8"):
        admin.save(policy())
    assert (proxy.state / "policy.yaml").read_bytes() == saved


def test_a_named_file_is_only_shown(database, tmp_path):
    (tmp_path / "policy.yaml").write_text(policy(rule("ls")))
    (tmp_path / "config.yaml").write_text("policy: policy.yaml")
    admin = Admin(database, tmp_path / "config.yaml")
    source = admin.edit(lambda editor: editor.read())
    assert (source.kind, source.editable, source.text) == ("file", False, policy(rule("ls")))
    with pytest.raises(ConfigError, match="edit that file"):
        admin.save(policy())


@on_both
def test_a_stored_policy_reaches_every_replica_and_rolls_back(database, serve, tries):
    replicas = [serve(policy=None, store=database) for _ in range(2)]
    admin = Admin(database)
    first = admin.save(policy(rule("touch a")), "ada")
    second = admin.save(policy(rule("touch b")), "bob")
    eventually(lambda: not any(tries(replica, "touch b") for replica in replicas))
    assert (verdict(replicas[0], "touch a"), verdict(replicas[0], "touch b")) == ("allow", "deny")

    admin.edit(lambda editor: editor.roll_back(first.number, second.digest, "cy"))
    eventually(lambda: all(tries(replica, "touch b") for replica in replicas))
    assert not tries(replicas[1], "touch a")
    actions = [(record.tool, record.login) for record in admin.log(kind="admin")]
    assert actions == [("policy.save", "ada"), ("policy.save", "bob"), ("policy.rollback", "cy")]
    replicas[0].cli("audit", "verify")


@on_both
def test_of_people_who_save_at_once_one_wins(database):
    admin = Admin(database)

    async def race(editor):
        base = (await editor.read()).base
        saves = [editor.save(policy(rule(f"touch {name}")), base, name) for name in "abcd"]
        return await asyncio.gather(*saves, return_exceptions=True)

    outcomes = admin.edit(race)
    [winner] = [outcome for outcome in outcomes if not isinstance(outcome, Conflict)]
    assert admin.edit(lambda editor: editor.read()).text == policy(rule(f"touch {winner.login}"))
    assert [record.login for record in admin.log(kind="admin")] == [winner.login]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (BROKEN, ':5: .*"comand"'),
        ("# \0\n", "the policy"),
        ("# \ud800\n", "the policy"),
        ("#" * (9 << 20), "larger than 8 MiB"),
        (policy(processors=["os:system"]), "would load code"),
        (policy(processors=[{"judge": {"url": "http://127.0.0.1:1"}}]), "sends text to an address"),
        (policy(processors=[{"pii": {"strategie": "redact"}}]), "strategie"),
    ],
    ids=["typo", "nul", "surrogate", "huge", "code", "address", "processor"],
)
def test_a_faulty_text_is_not_saved(database, text, complaint):
    admin = Admin(database)
    with pytest.raises(ConfigError, match=complaint):
        admin.save(text)
    assert admin.edit(lambda editor: editor.revisions()) == admin.log(kind="admin") == []


def test_a_stored_policy_that_no_longer_loads_leaves_the_one_before(database, serve, tries):
    admin = Admin(database)
    admin.save(policy(rule("touch a")))
    newest = admin.save(policy())
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE policy_revisions SET text = ? WHERE number = ?", (BROKEN, newest.number))
    proxy = serve(policy=None, store=database)
    assert not tries(proxy, "touch a") and f"revision {newest.number}:5" in proxy.stderr
    assert "comand" in admin.do(admin.policies).problems[0]


@on_both
def test_controls_reach_every_replica_for_that_agent_alone(database, serve, tries):
    admin = Admin(database)
    one, other = admin.mint("one"), admin.mint("other")
    config = {"provider_keys": {"openai": {"env": "PROVIDER_KEY"}}}
    options = {"store": database, "config": config, "env": {"PROVIDER_KEY": "sk-test"}}
    replicas = [serve(**options) for _ in range(2)]
    admin.control("one", blocked_tools=("look*",))
    eventually(lambda: not any(tries(replica, Call("lookup", {}), one) for replica in replicas))
    assert tries(replicas[0], Call("lookup", {}), other)
    assert verdict(replicas[0], "--tool", "lookup", "--agent", "one") == "deny"

    admin.control("one", mode=Mode.OBSERVE)
    eventually(lambda: all(tries(replica, "touch forbidden", one) for replica in replicas))
    assert not tries(replicas[0], "touch forbidden", other)
    assert [record.login for record in admin.log(tool="agent.controls")] == ["ada", "ada"]


@pytest.mark.parametrize("tools", [("",), (" a",), ("a\n",), ("a" * 257,), tuple(map(str, range(257)))])
def test_blocked_tools_have_limits(tools):
    with pytest.raises(ValueError, match="256"):
        Controls(blocked_tools=tools)


def test_a_teams_fault_never_holds_up_the_organisation(database, serve, tries, tmp_path):
    team_file = tmp_path / "team.yaml"
    exception = rule("touch a", "allow", overrides=["deny-touch-a"])
    team_file.write_text(policy(exception, rule("touch t")))
    key = Admin(database).mint("one", team="data")
    proxy = serve(
        store=database,
        policy=policy(rule("touch a"), liftable=["deny-touch-a"]),
        config={"teams": {"data": {"policy": str(team_file)}}, "provider_keys": {"openai": {"env": "KEY"}}},
        env={"KEY": "sk-test"},
    )
    assert tries(proxy, "touch a", key) and not tries(proxy, "touch t", key)
    team_file.write_text(policy(exception, rule("touch u")))
    eventually(lambda: not tries(proxy, "touch u", key))

    proxy.set_policy(policy(rule("touch a"), rule("touch b")))  # The exception is no longer permitted.
    eventually(lambda: not tries(proxy, "touch b", key))
    assert not tries(proxy, "touch a", key) and not tries(proxy, "touch u", key)
    assert "liftable" in proxy.stderr
