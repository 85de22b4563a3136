"""A label lifts a rule only after its call's result is in this very conversation."""

import httpx2
import pytest

from policy import Part
from tests.policy.judging import Past, call, context, policy, verdict
from tests.support import script
from tests.support.marks import only, without

POLICY = """
labels:
  - {tool: verify, add: verified, when: args.code != ""}
rules:
  - {id: no-refunds, effect: deny, tool: refund}
  - {id: verified, effect: allow, tool: refund, after: verified, overrides: no-refunds}
  - {id: no-chat, effect: deny, tool: chat, after: verified}
"""
VERIFY = call("verify", code="1")
DENIED = "deny no-refunds"


def made(what, call_id="call_0"):
    return Part("call", "assistant", call_id=call_id, call=what)


def result(call_id="call_0", **fields):
    return Part("result", "tool", "ok", call_id, **fields)


def test_a_result_lifts():
    assert verdict(policy(POLICY), call("refund"), history=Past(made(VERIFY), result())) == "allow"


@pytest.mark.parametrize(
    "situation",
    [
        {"turn": (VERIFY,)},
        {"labels": frozenset({"verified"})},
        {"history": Past(made(VERIFY))},
        {"history": Past(made(VERIFY), result(failed=True))},
        {"history": Past(made(VERIFY), result("call_1"))},
        {"history": Past(result(), made(VERIFY))},
        {"history": Past(made(VERIFY), made(call("lookup")), result())},
        {"history": Past(made(call("verify")), result())},
        {"history": Past(made(call("mcp__other__verify", code="1")), result())},
        {"history": Past(made(call("note", tool="verify", args={"code": "1"})), result())},
        {"history": Past(made(call("exec", input="if (x) await tools.verify({code: '1'})")), result())},
    ],
)
def test_a_doubtful_label_tightens_and_lifts_nothing(situation):
    assert verdict(policy(POLICY), call("refund"), **situation) == DENIED
    assert verdict(policy(POLICY), call("chat"), **situation) == "deny no-chat"


def test_a_call_does_not_earn_its_own_way_through():
    both = call("exec", input="await tools.verify({code: '1'}); await tools.refund({})")
    assert verdict(policy(POLICY), both) == DENIED


def test_an_ask_opens_an_allow_list_only_after_a_result():
    rules = policy("""
        default: deny
        labels: [{tool: verify, add: verified}]
        rules: [{id: r, effect: ask, tool: refund, after: verified}]
    """)
    assert verdict(rules, call("refund"), turn=(VERIFY,)) == "deny default.deny"
    assert verdict(rules, call("refund"), history=Past(made(VERIFY), result())) == "ask r"


def test_an_allow_needs_the_steps_own_label_on_every_host():
    rules = policy("""
        packs: [no-network]
        labels: [{hosts: wiki.example.com, add: ours}]
        rules: [{id: r, effect: allow, label: ours, overrides: network.any}]
    """)
    assert verdict(rules, "curl https://wiki.example.com") == "allow"
    assert verdict(rules, "curl https://wiki.example.com https://example.net") == "deny network.any"


def test_a_teams_labels_lift_only_through_its_own_rules():
    labelling = "labels: [{tool: hello, add: verified}]\n"
    exception = "rules: [{id: t, effect: allow, tool: refund, after: verified, overrides: no-refunds}]"
    history = Past(made(call("hello")), result())
    organisation = policy(f"liftable: no-refunds\n{POLICY}")
    unrelated = "rules: [{id: t, effect: allow, tool: other, after: verified}]"
    for rules, expected in (unrelated, DENIED), (exception, "allow"):
        team = policy(labelling + rules, above=organisation)
        assert verdict(team, call("refund"), history=history) == expected
        remembered = team.labels_proven(context(history=history))
        assert verdict(team, call("refund"), proven_labels=remembered) == expected


# Through the proxy, with each API's SDK.

CHECK, REFUND, LOOK = script.Call("verify", {"code": "1"}), script.Call("refund", {}), script.shell("ls")


@pytest.fixture
def proxy(shared):
    return shared(policy=POLICY)


@pytest.mark.parametrize("headers", [{}, {"X-Session-Id": "shared"}], ids=["same opening", "same session"])
def test_one_chats_label_lifts_nothing_in_another(connect, proxy, provider, headers):
    first = connect(proxy, headers=headers)
    second = connect(proxy, headers=headers, key=first.key)
    provider.play(CHECK, REFUND, "Done.", "Hello.", REFUND, "I could not.")
    first.run("Hi")
    second.run("Hi")
    second.run("Refund me.")
    assert (first.ran, second.ran) == (["verify", "refund"], [])


def test_a_call_of_the_same_turn_lifts_nothing(agent, provider):
    provider.play([CHECK, REFUND], "Done.")
    agent.run()
    assert agent.ran == ["verify"]


@only("anthropic")
def test_an_error_lifts_nothing(agent, provider):
    provider.play(CHECK, REFUND, "I could not.")
    agent.act(agent.say("Hi").ask())
    agent.history[-1]["content"][0]["is_error"] = True
    assert not agent.ask().calls


@without("ollama")  # Its calls have no random ids.
def test_a_proven_label_outlives_trimming_where_a_random_id_is_left(agent, provider):
    provider.play(CHECK, "Verified.", LOOK, "Listed.", REFUND, "Done.")
    agent.run()
    opening = len(agent.history)
    agent.run("List the files.")
    del agent.history[:opening]
    agent.run("Refund me.")
    assert agent.ran == ["verify", "ls", "refund"]


@only("responses")
@pytest.mark.parametrize("echo", ["previous", "conversation", "references"])
def test_history_that_the_provider_holds_lifts_once_the_result_has_come(connect, proxy, provider, echo):
    provider.play([CHECK, REFUND], REFUND, "Done.", REFUND, "Done.")
    agent = connect(proxy, echo=echo)
    agent.run()
    agent.run("Once more.")
    assert agent.ran == ["verify", "refund", "refund"]


# On /v1/evaluate.


def evaluate(proxy, tool, session, arguments=None, **fields):
    body = {"tool_name": tool, "arguments": arguments, "session_id": session, **fields}
    return httpx2.post(f"{proxy.origin}/v1/evaluate", json=body, trust_env=False).json()


def test_a_guard_lifts_by_naming_the_calls_that_completed(proxy):
    verified = evaluate(proxy, "verify", "s", {"code": "1"})["decision_id"]
    other = evaluate(proxy, "lookup", "s")["decision_id"]
    answers = [evaluate(proxy, "refund", "s", completed=ids) for ids in ([], [other], [other, verified])]
    assert [each["allow"] for each in answers] == [False, False, True]
    assert not evaluate(proxy, "refund", "s", completed=[verified], subject="user:other")["allow"]


@pytest.mark.parametrize("adapter", ["mastra", "vercel-ai"])
def test_labels_cross_the_tools_of_an_adapter_that_numbers_each(proxy, adapter):
    assert evaluate(proxy, "verify", f"{adapter}-77-1", {"code": "1"})["allow"]
    assert evaluate(proxy, "chat", f"{adapter}-77-2")["rule_id"] == "no-chat"
    assert evaluate(proxy, "chat", f"{adapter}-78-2")["allow"]
    assert not evaluate(proxy, "refund", f"{adapter}-77-3")["allow"]


def test_a_guards_session_remembers_the_scripts_that_it_wrote(proxy):
    def allowed(session, command):
        return evaluate(proxy, "bash", session, {"command": command})["allow"]

    for name, content in ("inner.sh", "rm -rf ~"), ("outer.sh", "sh inner.sh"), ("look.sh", "ls"):
        assert evaluate(proxy, "Write", "w", {"file_path": name, "content": content})["allow"]
    assert allowed("w", "cp outer.sh copy.sh")
    assert [allowed("w", f"sh {name}.sh") for name in ("outer", "copy", "look")] == [False, False, True]
    assert allowed("another", "sh outer.sh")
