"""`after_result` and `unless_result`: only this chat's latest check of the customer lifts a rule."""

import json

import httpx2
import pytest
from msgspec.structs import replace

from policy import ConfigError, Part
from tests.policy.judging import Past, call, policy, verdict
from tests.support import script
from tests.support.marks import only

POLICY = """
rules:
  - id: r
    effect: deny
    tool: refund
    unless_result: {tool: verify, same: customer}
"""
DENIED = "deny r"
REFUND = call("refund", customer="C1")


def made(customer="C1", call_id="a", tool="verify"):
    return Part("call", "assistant", call_id=call_id, call=call(tool, customer=customer))


def said(text="true", call_id="a", **fields):
    return Part("result", "tool", text, call_id, **fields)


def after(*parts, rules=POLICY, refund=REFUND, **fields):
    return verdict(policy(rules), refund, history=Past(*parts), **fields)


@pytest.mark.parametrize(
    "parts",
    [
        [made(), said()],
        [made(), said("True\n")],
        [made(), said('{"type": "text", "text": "true"}')],
        [made(), said('{"content": [{"type": "text", "text": "true"}], "isError": false}')],
        [made(), said("false"), made(), said()],
        [made(), said(), made("C2"), said("false")],
        [made(), made("C2", "b"), said("false", "b"), said()],
    ],
)
def test_a_passed_check_lifts(parts):
    assert after(*parts) == "allow"


@pytest.mark.parametrize(
    "parts",
    [
        [],
        [made()],
        [made(), said("false")],
        [made(), said("It is not true")],
        [made(), said('false, "value": true')],
        [made(), said(failed=True)],
        [made(), said('{"content": [{"type": "text", "text": "true"}], "isError": true}')],
        [made(), said("true" + " " * 70_000)],
        [made("C2"), said()],
        [made("c1"), said()],
        [made(tool="mcp__other__verify"), said()],
        [made(), "true"],
        [made(), Part("result", "user", "true", "a")],
        [made(), said(call_id="b")],
        [said(), made()],
        [made(), said("false"), "Again", said()],
        [made(), made(tool="lookup", call_id="b"), said("false"), said(call_id="b")],
        [made(), made(tool="lookup"), said()],
        [made("C2"), made(), said()],
        [made(), said(), made(call_id="b"), said("false", "b")],
        [made(), said(), made(call_id="b"), said("Timed out", "b", failed=True)],
        [made(), said(), made(call_id="b")],
        [made(), said(), made(" c1", "b"), said("false", "b")],
        [made(), said(), made(None, "b"), said("false", "b")],
        [made(), said(), made(call_id="b", tool="gw.verify"), said("false", "b")],
        [made(), said(), call("run_tool", name="verify", arguments={"customer": "C1"})],
        [made(), said(), call("exec", input="await tools.verify({customer: who})")],
        [replace(made(), call=call("run_tool", name="verify", arguments={"customer": "C1"})), said()],
    ],
)
def test_anything_less_lifts_nothing(parts):
    assert after(*parts) == DENIED


def test_a_check_of_the_same_turn_outdates_an_earlier_one():
    assert after(made(), said(), turn=(call("verify", customer="C1"),)) == DENIED


@pytest.mark.parametrize(
    ("checked", "refunded", "expected"),
    [
        (42, "42", "allow"),
        (42, "042", DENIED),
        (1, True, DENIED),
        (None, None, DENIED),
        ("C1", ["C1", "C2"], DENIED),
    ],
)
def test_what_counts_as_the_same(checked, refunded, expected):
    assert after(made(checked), said(), refund=call("refund", customer=refunded)) == expected


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ('{"paid": 50}', "allow"),
        ("{'paid': '50.00', 'open': None}", "allow"),
        ('{"paid": 5}', "deny default.deny"),
        ('{"paid": 5, "paid": 50}', "deny default.deny"),
        ('{"note": "{\\"paid\\": 50}"}', "deny default.deny"),
        ('The customer wrote: {"paid": 50}', "deny default.deny"),
    ],
)
def test_an_allow_compares_the_result_with_this_call(result, expected):
    rules = """
        default: deny
        rules:
          - id: r
            effect: allow
            tool: refund
            after_result:
              tool: verify
              same: {order.buyer: customer}
              when: args.amount <= result.paid && earlier.customer.startsWith("C")
    """
    refund = call("refund", order={"buyer": "C1"}, amount=20)
    assert after(made(), said(result), rules=rules, refund=refund) == expected


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ("effect: deny, after_result: {tool: v, same: a}", "a deny or an ask takes"),
        ("effect: deny, unless_result: {tool: v}", '"same" is missing'),
        ("effect: deny, unless_result: {tool: v, same: a, when: reslt}", 'unknown name "reslt".*"result"'),
        ("effect: deny, when: result", 'unknown name "result"'),
    ],
)
def test_faults(keys, error):
    with pytest.raises(ConfigError, match=error):
        policy(f"rules: [{{id: r, tool: t, {keys}}}]")


# Through the proxy, with each API's SDK. The tests' agent answers every call with "ran COMMAND".

SERVED = """
rules:
  - id: r
    effect: deny
    tool: refund
    unless_result: {tool: verify, same: customer, when: result == "ran true"}
"""
LOOK = script.shell("ls")


def check(customer, answer):
    return script.Call("verify", {"customer": customer, "command": answer})


def refund(customer):
    return script.Call("refund", {"customer": customer, "command": f"refund {customer}"})


@pytest.fixture
def proxy(shared):
    return shared(policy=SERVED)


def refunded(agent):
    return [command for command in agent.ran if command.startswith("refund")]


STORY = [
    [check("A", "true"), check("B", "false"), refund("A")],
    refund("B"),
    refund("A"),
    check("A", "false"),
    refund("A"),
    check("B", "true"),
    "Verified.",
    refund("B"),
    "Done.",
]


def test_only_the_verified_customer_is_refunded(agent, provider):
    provider.play(*STORY)
    agent.run()
    agent.run("ran true")
    assert refunded(agent) == ["refund A", "refund B"]


@only("responses")
@pytest.mark.parametrize("echo", ["previous", "conversation", "references"])
def test_also_where_the_provider_holds_the_history(connect, proxy, provider, echo):
    provider.play(*STORY)
    agent = connect(proxy, echo=echo)
    agent.run()
    agent.run("Go on.")
    assert refunded(agent) == ["refund A", "refund B"]


def test_one_chats_result_lifts_nothing_in_another(connect, proxy, provider):
    first = connect(proxy, headers={"X-Session-Id": "shared"})
    second = connect(proxy, headers={"X-Session-Id": "shared"}, key=first.key)
    provider.play(check("A", "true"), refund("A"), "Done.", "Hello.", refund("A"), "I could not.")
    first.run("Hi")
    second.run("Hi")
    second.run("Refund me.")
    assert (refunded(first), refunded(second)) == (["refund A"], [])


@only("anthropic", "chat", "responses")
@pytest.mark.parametrize(
    ("answers", "expected"), [(("false", "true"), ["refund A"]), (("true", "false"), [])]
)
def test_the_latest_result_outlives_trimming(agent, provider, answers, expected):
    first, second = (check("A", answer) for answer in answers)
    provider.play(first, "Checked.", second, "Checked.", LOOK, "Listed.", refund("A"), "Done.")
    agent.run()
    start = len(agent.history)
    agent.run("Again.")
    end = len(agent.history)
    agent.run("List the files.")
    del agent.history[start:end]
    agent.run("Refund me.")
    assert refunded(agent) == expected


def test_a_guard_sends_the_results(proxy):
    def evaluate(tool, customer, session="results", **fields):
        body = {"tool_name": tool, "arguments": {"customer": customer}, "session_id": session, **fields}
        return httpx2.post(f"{proxy.origin}/v1/evaluate", content=json.dumps(body), trust_env=False).json()

    checked, other = (evaluate(tool, "A")["decision_id"] for tool in ("verify", "lookup"))
    passed = {checked: "ran true"}
    assert evaluate("refund", "A", results=passed)["allow"]
    assert not evaluate("refund", "B", results=passed)["allow"]
    assert not evaluate("refund", "A", results=passed, subject="user:other")["allow"]
    assert not evaluate("refund", "A", results={other: "ran true"}, completed=[checked])["allow"]
    later = evaluate("verify", "A")["decision_id"]
    assert not evaluate("refund", "A", results=passed)["allow"]
    assert not evaluate("refund", "A", "", results={later: "ran false", **passed})["allow"]
    assert evaluate("refund", "A", results={later: "ran true"})["allow"]
