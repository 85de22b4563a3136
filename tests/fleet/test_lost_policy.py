"""A policy file that is emptied, cut off, deleted or faulty never leaves a weaker policy in force."""

import re

import pytest

from tests.console.rig import by_link, words_of
from tests.fleet.rig import policy, rule
from tests.support.marks import cases
from tests.support.program import eventually
from tests.support.teams import call, metrics, mint

WHOLE = """\
version: 1
rules:
  - {id: no-a, effect: deny, command: touch a}
  - id: no-b
    effect: deny
    command: touch b
"""
DAMAGE = {
    "is empty": lambda file: file.write_text(""),
    "is empty;": lambda file: file.write_text("# version: 1\n"),
    "cut off": lambda file: file.write_text(WHOLE[: WHOLE.index("rules:") + 6]),
    "looks cut off": lambda file: file.write_text(WHOLE[:-6]),
    "cannot be read|has been deleted": lambda file: file.unlink(),
}


def judged(proxy, command, key=None):
    response = call(proxy, "/v1/evaluate", key, {"tool_name": "bash", "arguments": {"command": command}})
    return response.json().get("verdict", response.status_code)


def problems(proxy):
    return metrics(proxy)["callgate_policy_problems",]


@pytest.mark.parametrize("kind", ["named", "state folder", "team"])
def test_the_last_good_policy_stays_with_an_alarm(serve, tmp_path, kind):
    file, key = tmp_path / "policy.yaml", None
    file.write_text(WHOLE)
    options = {
        "named": {"config": {"policy": str(file)}},
        "state folder": {"env": {"CALLGATE_STATE_DIR": str(tmp_path)}},
        "team": {"config": {"teams": {"data": {"policy": str(file)}}}},
    }
    proxy, user = serve(policy=None, **options[kind]), None
    if kind == "team":
        key = mint(proxy, "one", "--team", "data")
    for count, (words, damage) in enumerate(reversed(DAMAGE.items()), 1):
        damage(file)
        eventually(lambda: problems(proxy) == 1, 10)
        assert judged(proxy, "touch a", key) == judged(proxy, "touch b", key) == "deny"
        alarms = re.findall(r"callgate: policy \w+ stays in force.*", proxy.stderr)
        assert len(alarms) == count and re.search(words, alarms[-1])
        user = user or by_link(proxy)  # Its process starts only now.
        eventually(lambda user=user: "A broken text is not in force" in user.read("/"))
        file.write_text(WHOLE)
        eventually(lambda user=user: problems(proxy) == 0 and not user.get("/pulse").json()["alarms"])


def test_a_deleted_policy_outlasts_a_restart_and_the_console_restores_it(serve, tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(WHOLE)
    proxy = serve(policy=None, env={"CALLGATE_STATE_DIR": str(tmp_path)})
    file.unlink()
    eventually(lambda: "has been deleted" in proxy.stderr, 10)
    proxy.stop()
    proxy.start()
    assert judged(proxy, "touch b") == "deny" and "has been deleted" in proxy.stderr
    user = by_link(proxy)
    assert "id: no-b" in user.read("/policy")
    user.save(WHOLE[: WHOLE.index("\n  - id: no-b")])  # From the console, this is no failed write.
    eventually(lambda: judged(proxy, "touch b") == "allow")
    assert judged(proxy, "touch a") == "deny" and "without the rules no-b" in proxy.stderr

    proxy.stop()
    file.unlink()  # While nothing serves it, that is how one goes back to the defaults.
    proxy.start()
    assert (judged(proxy, "touch a"), problems(proxy)) == ("allow", 0)


def test_the_last_rules_can_be_removed_by_hand(serve):
    proxy = serve(policy=WHOLE)
    proxy.set_policy(WHOLE[: WHOLE.index("  - id: no-b")])
    eventually(lambda: judged(proxy, "touch b") == "allow")


@cases("text", nothing="", comments="---\n# rules: []\n")
def test_an_empty_file_stops_the_start(serve, text):
    with pytest.raises(AssertionError, match=r"policy\.yaml: is empty"):
        serve(policy=text)


@cases(
    "text",
    typo=WHOLE.replace("command: touch b", "comand: touch b"),
    empty="",
    not_liftable=policy(rule("ls", "allow", overrides=["git.discard"])),
)
def test_a_faulty_team_file_refuses_that_team_alone(serve, provider, tmp_path, text):
    (file := tmp_path / "team.yaml").write_text(text)
    proxy = serve("--mode", "observe", config={"teams": {"data": {"policy": str(file)}, "web": {}}})
    ours, theirs = mint(proxy, "one", "--team", "data"), mint(proxy, "two", "--team", "web")
    assert (judged(proxy, "ls", ours), judged(proxy, "ls", theirs)) == (503, "allow")
    assert call(proxy, "/v1/chat/completions", ours, {"messages": []}).status_code == 503
    assert not provider.requests
    assert "the team data is refused" in proxy.stderr and problems(proxy) == 1
    assert call(proxy, "/readyz").status_code == 200
    assert "The team data is refused" in by_link(proxy).read("/policy", team="data")
    checked = proxy.cli("check", "ls", "--team", "data", "--config", "config.yaml", check=False)
    assert checked.returncode == 2 and "team.yaml" in checked.stderr
    file.write_text(WHOLE)
    eventually(lambda: judged(proxy, "touch b", ours) == "deny")


def test_a_save_that_would_break_a_teams_file_warns_first(serve, tmp_path):
    with_lift, without = policy(rule("touch a"), liftable=["deny-touch-a"]), policy(rule("touch a"))
    (file := tmp_path / "team.yaml").write_text(policy())
    proxy = serve(policy=None, config={"teams": {"data": {"policy": str(file)}}})
    user = by_link(proxy)
    earlier = user.save(without)["notice"].split()[1]
    user.save(with_lift)
    file.write_text(policy(rule("touch a", "allow", overrides=["deny-touch-a"])))
    eventually(lambda: "overrides" in user.read("/policy", team="data"))

    base = user.base()
    assert "team data does not fit" in user.do("/policy/check", text=without)["html"]
    for path in "/policy", f"/policy/revisions/{earlier}/restore":
        response = user.post(path, text=without, base=base)
        assert response.status_code == 409 and "team data does not fit" in words_of(response.json()["html"])
    assert user.base() == base
    user.save(without, anyway="yes")
    assert "liftable" in user.read("/")
    user.save(f"{without}# The team's fault is no reason to warn again.\n")
