"""The log says what became of each call, and what the model really got."""

import re

import pytest

from tests.console.rig import in_background
from tests.support import text_agent
from tests.support.marks import also_on_replicas, only, streamed, whole
from tests.support.program import ASKED, DENIED, POLICY, eventually
from tests.support.script import by_history, shell

HELD, BRIEF = "touch held", "touch brief"
WAITS = [
    {"id": "held", "effect": "ask", "command": HELD, "wait": 100},
    {"id": "brief", "effect": "ask", "command": BRIEF, "wait": 0.3},
]


@pytest.fixture
def proxy(deploy):
    return deploy(
        policy=POLICY | {"rules": POLICY["rules"] + WAITS, "profiles": [{"agent": "*", "notes": True}]}
    )


def logged(proxy, mark, count):
    """This test's calls, once there are that many."""
    return eventually(lambda: len(found := proxy.log("--kind", "call", containing=mark)) >= count and found)


def outcomes(proxy, mark):
    records = proxy.log("--kind", "call", containing=mark)
    return sorted((each["arguments"]["command"].replace(f" {mark}", ""), each["outcome"]) for each in records)


@whole
@only("chat")
@also_on_replicas
@pytest.mark.parametrize("command", [ASKED, BRIEF], ids=["no wait", "after the wait"])
def test_a_late_refusal_answers_the_retry_and_stays(agent, provider, proxy, mark, command):
    provider.play(*[shell(f"{command} {mark}"), "Stopped."] * 3, shell(f"{command} {mark}"), "Done.")
    agent.run()
    [ask] = logged(proxy, mark, 1)
    assert (ask["outcome"], ask["told"]) == ("waiting", provider.last.errors[0])
    proxy.cli("allow", ask["id"][:-3], "--refuse", "-m", "Use staging.")
    for _ in range(2):
        assert "Refused by cli" in agent.run("Again.").text
        assert "Use staging." in provider.last.errors[-1]
    records = logged(proxy, mark, 3)
    assert [each["told"] for each in records] == provider.last.errors
    assert {each["outcome"] for each in records} == {"refused"} and mark not in proxy.cli("allow").stdout
    proxy.cli("allow", ask["id"])
    agent.run("Once more.")
    assert len(agent.ran) == 1


@streamed
def test_a_held_call_says_that_it_waits_and_the_model_never_reads_that(agent, provider, proxy, mark):
    provider.play(["Let me.", shell(f"{HELD} {mark}")], "Done.")
    run = in_background(agent.run)
    eventually(lambda: re.search(rb"Waiting up to 100 s", agent.received) or b'"bytes"' in agent.received)
    proxy.cli("allow", logged(proxy, mark, 1)[0]["id"])
    assert run.result(60).text == "Done." and len(agent.ran) == 1
    assert provider.last.story[1] == "text: Let me." and b"callgate" not in provider.last.raw


@streamed
@only("chat", "responses", "anthropic")
def test_a_held_call_in_text_says_so_too(agent, provider, proxy, mark):
    provider.play(f"Let me.\n{text_agent.block(f'{HELD} {mark}')}", "Done.")
    run = in_background(lambda: text_agent.work(text_agent.without_tools(agent)))
    eventually(lambda: b"Waiting up to 100 s" in agent.received)
    proxy.cli("allow", logged(proxy, mark, 1)[0]["id"])
    assert run.result(60).text == "Done." and agent.ran == [f"{HELD} {mark}"]
    assert b"callgate" not in provider.last.raw


@streamed
@only("anthropic")
@also_on_replicas
def test_a_turns_held_calls_wait_at_once_and_each_is_logged_once(agent, provider, proxy, mark):
    provider.play([shell(f"{each} {mark}") for each in ("ls", f"{HELD} a", f"{HELD} b")], "Done.")
    run = in_background(agent.run)
    first, second = logged(proxy, mark, 2)
    assert outcomes(proxy, mark) == [(f"{HELD} a", "waiting"), (f"{HELD} b", "waiting")]
    assert not first["told"] and len(re.findall(rf"{mark}.*held now, \d+ s", proxy.cli("allow").stdout)) == 2
    proxy.cli("allow", second["id"])
    proxy.cli("allow", first["id"], "--refuse", "-m", "Not that one.")
    run.result(60)
    assert agent.ran == [f"ls {mark}", f"{HELD} b {mark}"]
    refused, approved, _ = logged(proxy, mark, 3)
    assert outcomes(proxy, mark) == [("ls", "released"), (f"{HELD} a", "refused"), (f"{HELD} b", "approved")]
    assert [refused["told"]] == provider.last.errors and not approved["told"]


@streamed
@only("chat")
def test_an_approved_call_that_the_agent_left_behind_is_withheld_and_keeps_its_approval(
    agent, provider, proxy, mark
):
    provider.play([shell(f"{HELD} {each} {mark}") for each in "ab"])
    response = agent.say("Go.").open()
    first, _ = logged(proxy, mark, 2)
    proxy.cli("allow", first["id"])
    eventually(lambda: "has been released" in proxy.cli("allow", first["id"], check=False).stderr)
    response.close()
    eventually(lambda: outcomes(proxy, mark) == [(f"{HELD} a", "withheld"), (f"{HELD} b", "waiting")])
    eventually(lambda: not re.search(rf"{mark}.*held now", proxy.cli("allow").stdout))
    provider.play(by_history(shell(f"{HELD} a {mark}"), "Done."))
    assert agent.run().text == "Done." and len(agent.ran) == 1


@whole
@only("chat")
def test_a_call_in_text_is_logged_with_the_message_that_the_model_got(agent, provider, proxy, mark):
    provider.play("\n".join(text_agent.block(f"{each} {mark}") for each in ("ls", DENIED)), "Stopped.")
    text_agent.work(text_agent.without_tools(agent))
    got = provider.last.history[-1].text
    eventually(lambda: [each["told"] for each in logged(proxy, mark, 2)] == [got, got])
    assert outcomes(proxy, mark) == [("ls", "withheld"), (DENIED, "withheld")]


@whole
@only("chat")
def test_an_allowed_call_in_text_is_withheld_with_a_denied_native_one(agent, provider, proxy, mark):
    provider.play([text_agent.block(f"ls {mark}"), shell(f"{DENIED} {mark}")], "Stopped.")
    agent.run(text_agent.TEACHING)
    eventually(lambda: outcomes(proxy, mark) == [("ls", "withheld"), (DENIED, "withheld")])
