"""Conversations go on after cut streams, failed rounds and a ledger that is down or gone."""

import pytest

from tests.support.agent import API_ERRORS
from tests.support.conversation import CALL, ERROR, exchange, next_request
from tests.support.marks import also_on_replicas, only, streamed, whole
from tests.support.program import DENIED, eventually
from tests.support.script import Cut, Pause, Reasoning, Reply, shell
from tests.support.sse import error_message

pytestmark = also_on_replicas


def test_an_echo_of_only_the_first_call_has_the_rest_marked_as_not_run(agent, provider):
    provider.play(shell(DENIED), [shell("ls"), shell("pwd")])
    answer = agent.say("Go.").ask()
    agent.drop_last_call()
    answer.calls.pop()
    agent.act(answer)
    story = next_request(agent, provider).story
    assert story[1:4] == [CALL, ERROR, "call: ls"] and "ran: ls" in story
    assert ("call: pwd" in story) == ("error: pwd" in story)


@streamed
@pytest.mark.parametrize("thinks", [True, False], ids=["with reasoning", "without"])
@pytest.mark.parametrize("breaks", ["provider", "agent"])
def test_the_echo_of_a_cut_stream_gets_its_hidden_round_back(agent, provider, thinks, breaks):
    thought = [Reasoning()] * thinks
    provider.play(
        [*thought, "Trying.", shell(DENIED)], [*thought, "Half a sentence", pause := Pause(), Cut()]
    )
    reply = read_half(agent)
    if breaks == "provider":
        pause.resume()
        list(agent.reading)
    else:
        reply.close()
        assert provider.last.hung_up.wait(30)
    agent.history += agent.partial_echo()
    if breaks == "agent":  # The proxy files what it had sent only once it learns of the hang-up.
        provider.play(lambda request: "Fine.")
        eventually(lambda: agent.post() and ERROR in provider.last.story)
        provider.refusals.clear()
    story = [line for line in next_request(agent, provider).story if "reasoning" not in line]
    assert story == ["user: Go.", "text: Trying.", CALL, ERROR, "text: Half a sentence", "user: Next."]


def read_half(agent):
    """Reads a stream until it has all of "Half a sentence", and leaves it open."""
    reply = agent.say("Go.").open()
    agent.reading = reply.iter_bytes()
    last = b"sentence" if agent.api != "responses" else b'"response.output_item.done"'
    next(_ for _ in agent.reading if last in agent.received[agent.received.find(b"Half a ") :])
    return reply


@only("responses", "anthropic")
@streamed
def test_an_entry_is_written_before_the_signature_that_needs_it_is_released(connect, own, provider):
    proxy = own()
    agent = connect(proxy)
    provider.play([Reasoning(), shell(DENIED)], [Reasoning(), "Half a sentence", Pause()])
    read_half(agent)
    proxy.restart()
    agent.history += agent.partial_echo()
    assert ERROR in next_request(agent, provider).story


@streamed
def test_the_echo_of_the_first_round_alone_is_a_valid_history(agent, provider):
    provider.play([Reasoning(), "Trying.", shell(DENIED)], Reply({"error": {"message": "Slow down"}}, 429))
    agent.say("Go.").post()
    agent.history += agent.partial_echo()
    assert next_request(agent, provider).story[2:] == ["text: Trying.", CALL, ERROR, "user: Next."]


@streamed
def test_an_echo_of_the_text_without_its_calls_is_a_valid_history(agent, provider):
    provider.play(shell(DENIED), [Reasoning(), "Instead.", shell(DENIED), shell("ls")])
    agent.say("Go.").ask()
    agent.drop_last_call()
    story = next_request(agent, provider).story
    assert story[1:3] == [CALL, ERROR] and story.count("text: Instead.") == 1 and "ran: ls" not in story


@only("responses")
@pytest.mark.parametrize("echo", ["previous", "conversation"])
def test_history_that_the_provider_holds_survives_a_failed_second_round(connect, proxy, provider, echo):
    agent = connect(proxy, echo=echo)
    provider.play("Hello.", shell(DENIED), Reply({"error": {"message": "Slow down"}}, 429), "Done.")
    agent.run("Hi.")
    with pytest.raises(API_ERRORS):
        agent.run()
    assert agent.ask().text == "Done."
    assert next_request(agent, provider).story[-2:] == ["text: Done.", "user: Next."]


@whole
def test_a_conversation_goes_on_when_its_ledger_is_gone(agent, own, provider):
    provider.play(["Trying.", shell(DENIED)], shell("ls"))
    exchange(agent)
    agent.target = own()
    assert next_request(agent, provider).story == ["user: Go.", "call: ls", "ran: ls", "user: Next."]


@whole
def test_an_unreadable_ledger_is_a_retryable_503_until_it_is_back(connect, own, provider, outage):
    proxy = own()
    agent = connect(proxy)
    provider.play(shell(DENIED), shell("ls"))
    exchange(agent)
    proxy.restart()
    with outage(proxy):
        reply = agent.post()
    assert reply.status_code == 503 and error_message(reply)
    assert reply.headers.get("x-should-retry") != "false" and len(provider.requests) == 2
    assert ERROR in next_request(agent, provider).story


@streamed
def test_an_unwritable_ledger_ends_the_response_in_an_error_without_a_call(connect, own, provider, outage):
    proxy = own()
    agent = connect(proxy)
    provider.play([shell(DENIED), shell("ls marker")])
    with outage(proxy), pytest.raises(API_ERRORS):
        agent.run()
    assert b"marker" not in agent.received and b"forbidden" not in agent.received
