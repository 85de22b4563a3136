import json
import time

import pytest
import yaml

from proxy.store import Record
from tests.console.rig import by_link, call, log, origin_of, words_of
from tests.support.apis import AGENTS
from tests.support.program import POLICY, Proxy, eventually, write_yaml
from tests.support.script import shell

NO_PUBLISH = {"id": "no-publish", "effect": "deny", "command": "npm publish"}


@pytest.fixture
def program(tmp_path):
    """Never started: it gives the commands a state folder."""
    return Proxy(tmp_path, "unused")


def replay(program, policy, *args):
    return program.cli("replay", "--policy", write_yaml(program.folder / "new.yaml", policy), *args)


def outcomes(program, policy, *args):
    *calls, totals = map(json.loads, replay(program, policy, "--json", *args).stdout.splitlines())
    assert totals["changed"] + totals["unknown"] == len(calls) == totals["calls"] - totals["same"]
    return [
        (each["arguments"] and each["arguments"]["command"], each["now"], each["now_rule"]) for each in calls
    ]


def test_it_names_each_change_with_its_rule(program):
    published, *_ = log(
        program,
        call("cd web && npm publish", agent="ci"),
        call("ls"),
        call("touch a", "deny", rule="gone"),
        Record(kind="admin", tool="keys.mint"),
    )
    assert replay(program, {"rules": [NO_PUBLISH]}).stdout.splitlines()[:4] == [
        "Replayed 3 calls: 2 changed, 1 same, 0 unknown.",
        "",
        "allow -> deny [no-publish]: 1 call",
        f"  {published.id}  ci  bash  cd web && npm publish",
    ]
    assert outcomes(program, {"rules": [NO_PUBLISH]})[1] == ("touch a", "allow", "")


def test_masked_cut_and_erased_calls_are_unknown(program):
    token = "npm publish --password=correct4horse"
    log(program, call(token), call(f"npm publish {'x ' * 5000}"), call("npm publish", subject="ann"))
    program.cli("audit", "erase", "ann")
    assert [now for _, now, _ in outcomes(program, {"rules": [NO_PUBLISH]})] == ["unknown"] * 3


def test_the_same_policy_changes_nothing_in_a_real_log(serve, provider):
    limit = {"id": "few", "command": "date", "max": 1, "window": "1h", "per": "conversation"}
    policy = POLICY | {"limits": [limit]}
    proxy = serve(policy=policy)
    agent = AGENTS["chat"](proxy)
    commands = ("touch forbidden", "date", "date", "ls", f"cat {proxy.state}/callgate.db", "touch sensitive")
    provider.play([shell(command) for command in commands], "Done.", shell("touch sensitive"), "Done.")
    agent.run()
    proxy.cli("allow", proxy.log("--verdict", "ask")[0]["id"])
    agent.run()
    eventually(lambda: len(proxy.log("--kind", "call")) == 7)
    assert replay(proxy, policy).stdout == "Replayed 7 calls: 0 changed, 7 same, 0 unknown.\n"


def test_limits_run_on_the_logs_clock(program):
    start = time.time() - 1000
    log(program, *(call(f"date +{second}", time=start + second) for second in (0, 10, 20, 65, 66)))
    limit = {"id": "few", "command": "date", "max": 2, "window": "1m", "per": "agent"}
    assert outcomes(program, {"limits": [limit]}) == [
        ("date +20", "deny", "few"),
        ("date +66", "deny", "few"),
    ]


def test_what_needs_the_conversation_is_unknown_and_never_called_allowed(program):
    log(
        program,
        call("bash wipe.sh", "deny", rule="no-publish"),
        call("touch b"),
        call("bash fine.sh"),
        call("ls", "deny", rule="callgate.sequence"),
    )
    after = {"id": "tainted", "effect": "deny", "command": "touch", "after": ["untrusted"]}
    assert outcomes(program, {"rules": [NO_PUBLISH, after]}) == [
        (command, "unknown", "") for command in ("bash wipe.sh", "touch b", "ls")
    ]


def test_team_files_apply_and_can_be_replayed(program):
    log(program, call("npm publish", "deny", team="web", rule="no-publish"), call("npm publish", team="shop"))
    write_yaml(program.folder / "web.yaml", {"rules": [NO_PUBLISH]})
    config = write_yaml(program.folder / "config.yaml", {"teams": {"web": {"policy": "web.yaml"}}})
    assert outcomes(program, "version: 1", "--config", config) == []
    above = "--above", write_yaml(program.folder / "org.yaml", "version: 1")
    assert outcomes(program, "version: 1", "--team", "web", *above) == [("npm publish", "allow", "")]


def test_filters_narrow_it(program):
    log(
        program,
        call("npm publish a", time=time.time() - 7200),
        call("npm publish b", agent="ci"),
        call("npm publish c"),
    )
    assert len(outcomes(program, {"rules": [NO_PUBLISH]}, "--since", "1h")) == 2
    assert len(outcomes(program, {"rules": [NO_PUBLISH]}, "--agent", "ci")) == 1


def test_a_models_text_cannot_drive_the_terminal(program):
    log(program, call("npm publish '\x1b[2J\r\ud800'"))
    assert "npm publish '\\x1b[2J\\r\\ud800'" in replay(program, {"rules": [NO_PUBLISH]}).stdout


def test_a_faulty_policy_is_refused_with_its_line(program):
    path = write_yaml(program.folder / "new.yaml", "rules:\n  - {id: a, effect: deny, comand: ls}")
    done = program.cli("replay", "--policy", path, check=False)
    assert done.returncode == 2 and "new.yaml:2:" in done.stderr


def test_the_console_streams_progress_and_changes_nothing(alone, store):
    console = alone(store=store)
    log(console, *(call(f"ls {number}") for number in range(1200)), call("npm publish '\ud800'"))
    user = by_link(console)
    response = user.post("/policy/replay", text=yaml.safe_dump({"rules": [NO_PUBLISH]}))
    *steps, last = (words_of(json.loads(line)["html"]) for line in response.text.splitlines())
    assert steps[0] == "0% Stop" and steps[1].startswith("41% Stop")
    assert last.startswith("Changed 1 Same 1,200 Unknown 0 allow → deny no-publish")
    assert "No revisions yet" in user.read("/policy/revisions")


def test_a_tool_that_the_console_blocks_stays_blocked(alone):
    console = alone()
    log(console, call("ls", agent="ci"), call("ls", "deny", agent="ci", rule="profile.tools"))
    by_link(console).do("/agent/block", name="ci", tool="bash")
    assert outcomes(console, "version: 1") == []


def test_on_an_enrolled_machine_a_draft_is_under_the_organisations_policy(alone, serve):
    console = alone(policy={"rules": [NO_PUBLISH]})
    key = by_link(console).mint("laptop")
    laptop = serve("--enrol", origin_of(console), policy=None, env={"CALLGATE_AGENT_KEY": key})
    log(laptop, call("npm publish", "deny", rule="no-publish"))
    user = by_link(laptop)
    assert "no-publish" in user.do("/policy/try", text="version: 1", call="npm publish")["html"]
    assert "Changed 0 Same 1" in words_of(user.do("/policy/replay", text="version: 1")["html"])
