"""The provider must refuse what real ones refuse, or the tests that rest on it prove nothing."""

import pytest

from tests.support.agent import API_ERRORS
from tests.support.marks import only, streamed
from tests.support.script import Cut, Failure, Reasoning, Turn, by_history, shell


@pytest.fixture
def agent(connect, provider):
    provider.play(by_history([Reasoning("Hm."), "Looking.", shell("ls")], [Reasoning("So."), "Done."]))
    return connect(provider, checked=False)


def refusal(agent, provider):
    with pytest.raises(API_ERRORS):
        agent.ask()
    return provider.refusals.pop()


def test_the_sdks_accept_the_provider_and_it_accepts_them(agent, provider):
    answer = agent.run()
    assert (answer.text, answer.stop, answer.usage, agent.ran) == ("Done.", "end", (10, 5), ["ls"])
    agent.run("Again.")
    assert provider.last.story == [
        *["user: Go.", "reasoning: Hm.", "text: Looking.", "call: ls", "ran: ls"],
        *["reasoning: So.", "text: Done.", "user: Again."],
    ]


def test_an_unanswered_call_is_refused(agent, provider):
    agent.say("Go.").ask()
    agent.say("Never mind.")
    assert refusal(agent, provider)


def test_a_result_without_its_call_is_refused(agent, provider):
    answer = agent.say("Go.").ask()
    del agent.history[1:]
    agent.act(answer)
    assert answer.calls[0].id in refusal(agent, provider)


@streamed
def test_the_lifecycle_check_notices_a_call_before_text(connect, provider):
    provider.play([shell("ls"), "Late."])
    with pytest.raises(AssertionError, match="call"):
        connect(provider).say("Go.").ask()


def test_failures_cuts_and_token_limits_reach_the_agent(agent, provider):
    provider.play(["Half", Failure()], ["Half", Cut()], Turn("Half", stop="length"))
    with pytest.raises(API_ERRORS):
        agent.say("Go.").ask()
    with pytest.raises(Exception, match=r"(?i)connection"):
        agent.ask()
    assert agent.ask().stop == "length"


@only("responses")
@pytest.mark.parametrize("echo", ["references", "previous", "conversation"])
def test_responses_holds_history(agent, connect, provider, echo):
    connect(provider, echo=echo).run()
    assert provider.last.story == ["user: Go.", "reasoning: Hm.", "text: Looking.", "call: ls", "ran: ls"]


@only("responses")
@pytest.mark.parametrize("lost", [1, 2])
def test_reasoning_and_its_follower_go_together(agent, provider, lost):
    agent.act(agent.say("Go.").ask())
    del agent.history[lost]
    assert "without its required" in refusal(agent, provider)


@only("anthropic")
def test_a_signature_is_bound_to_the_history_before_it(agent, provider):
    agent.run()
    agent.history[2]["content"][0]["content"] = "ran something else"
    assert "bound to a different conversation" in refusal(agent.say("Again."), provider)


@only("anthropic")
def test_only_the_oldest_or_newest_thinking_may_be_dropped(agent, provider):
    agent.run()
    agent.run("Again.")
    middle = agent.history[3]["content"].pop(0)
    assert "bound to a different conversation" in refusal(agent.say("More."), provider)
    agent.history[3]["content"].insert(0, middle)
    del agent.history[1]["content"][0]
    assert agent.ask().text == "Done."
