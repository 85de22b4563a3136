"""An approval or an exception releases what the person saw, and nothing that was stopped meanwhile."""

import pytest

from tests.console.rig import by_link, by_name, call, in_background, log, waiting
from tests.support.agent import API_ERRORS
from tests.support.program import ASKED, eventually
from tests.support.script import Call, by_history, shell
from tests.support.teams import call as request

HOLDING = f"rules: [{{id: careful, effect: ask, command: {ASKED}, wait: 120}}]\n"
QUESTION = {"tool_name": "bash", "arguments": {"command": ASKED}}


@pytest.fixture
def api():
    return "chat"


@pytest.fixture
def stream():
    return False


@pytest.fixture
def hold(serve, provider, connect):
    """Starts a proxy, and an agent whose turn is held."""

    def start(turn):
        proxy = serve(policy=None)
        console = by_link(proxy)
        console.save(HOLDING)
        eventually(lambda: "is now in force" in proxy.stderr)
        agent = connect(proxy, key=console.mint("bot"))
        provider.play(by_history(turn, "Done."))
        run = in_background(agent.run)
        (ask,) = eventually(console.pending)
        return proxy, console, agent, run, ask

    return start


def test_a_second_approver_is_told_of_the_refusal_first(alone, store):
    console = alone(store=store)
    (ask,) = log(console, call("touch a", "ask", rule="r"))
    ann, bob = by_name(console, "ann", "approver"), by_name(console, "bob", "approver")
    ann.do(f"/decisions/{ask.id}/refuse", words="That is production.")
    stale = bob.post(f"/decisions/{ask.id}/approve")
    assert stale.status_code == 409 and "ann has refused this call: That is production." in stale.text
    assert "--despite ann" in console.cli("allow", ask.id, "--yes", check=False).stderr
    assert "Overrule the refusal" in bob.read(f"/decisions/{ask.id}")
    bob.do(f"/decisions/{ask.id}/approve", despite="ann")
    ann.do(f"/decisions/{ask.id}/refuse")
    console.cli("allow", ask.id, "--despite", "ann")


@pytest.mark.parametrize("change", ["block", "rule"])
def test_an_approval_does_not_overtake_a_change_before_it(hold, provider, change):
    _, console, agent, run, ask = hold(shell(ASKED))
    if change == "block":
        console.do("/agent/block", name="bot", tool="bash")
    else:
        console.save(f"rules: [{{id: never, effect: deny, command: {ASKED}}}]")
    console.post(f"/decisions/{ask}/approve")  # Refused, if the change has closed the request already.
    run.result(60)
    assert not agent.ran and "denied this call" in provider.last.errors[0]
    assert "approved and released" not in console.read(f"/decisions/{ask}")


def test_an_approval_does_not_overtake_a_suspension(hold):
    _, console, agent, run, ask = hold(shell(ASKED))
    console.do("/agent/suspend", name="bot")
    console.do(f"/decisions/{ask}/approve")
    with pytest.raises(API_ERRORS, match="suspended"):
        run.result(60)
    assert not agent.ran


def test_calls_that_wait_beside_a_held_one_are_judged_again(hold, provider):
    proxy, console, agent, run, ask = hold([Call("lookup", {}), shell(ASKED), Call("lookup", {"n": 2})])
    console.do("/agent/block", name="bot", tool="lookup")
    console.do(f"/decisions/{ask}/approve")
    run.result(60)
    assert agent.ran == [ASKED] and len(provider.last.errors) == 2
    assert len(proxy.log("--verdict", "deny")) == 2


def test_a_held_call_whose_rule_is_removed_goes_ahead_and_waits_no_more(hold):
    _, console, agent, run, ask = hold(shell(ASKED))
    console.save("version: 1")
    run.result(20)
    assert agent.ran == [ASKED] and not console.pending()
    assert console.post(f"/decisions/{ask}/approve").status_code == 409


@pytest.mark.parametrize("by", ["console", "command"])
def test_an_exception_shows_its_scope_keeps_to_it_and_leaves_no_approval(serve, by):
    proxy = serve(policy=None)
    console = by_link(proxy)
    earlier = console.save(HOLDING.replace("120", "0"))["notice"].split()[1]

    def judged(**caller):
        return request(proxy, "/v1/evaluate", body=QUESTION | caller).json()

    eventually(lambda: not judged()["allow"])
    (ask,) = console.pending()
    if by == "console":
        shown = console.read(f"/decisions/{ask}")
        console.do(f"/decisions/{ask}/exception")
    else:
        shown = proxy.cli("allow", ask, "--always").stdout
    eventually(lambda: proxy.stderr.count("is now in force") == 2)
    assert judged()["allow"] and not console.pending()
    others = {"agent_name": "billing"}, {"workspace": "/srv/app"}, {"subject": "user:bob"}
    assert not any(judged(**caller)["allow"] for caller in others)
    assert "every caller that has no agent key, wherever no workspace is known" in shown

    console.do(f"/policy/revisions/{earlier}/restore", base=console.base())
    eventually(lambda: proxy.stderr.count("is now in force") == 3)
    assert not judged()["allow"]


def test_an_approval_does_not_follow_its_agent_to_another_team(serve):
    proxy = serve(policy=waiting(0))
    console = by_link(proxy)
    ask = request(proxy, "/v1/evaluate", console.mint("bot", team="zoo"), QUESTION).json()["decision_id"]
    console.do(f"/decisions/{ask}/approve")
    proxy.cli("keys", "revoke", "bot")
    answer = request(proxy, "/v1/evaluate", console.mint("bot", team="bank"), QUESTION).json()
    assert not answer["allow"] and console.pending() == [answer["decision_id"]]
