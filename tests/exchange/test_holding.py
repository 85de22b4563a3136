"""What happens while a call is held."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import aws
from tests.support.apis import converse
from tests.support.marks import streamed
from tests.support.program import DENIED, eventually
from tests.support.script import Pause, Reasoning, Turn, shell


def is_no_op(event):
    if "choices" in event:
        return [choice["delta"] for choice in event["choices"]] == [{}]
    if "candidates" in event:
        return [each["content"]["parts"] for each in event["candidates"]] == [[{"text": ""}]]
    if "done" in event:
        return event["message"] == {"role": "assistant", "content": ""}
    return "ping" in event or event.get("type") in ("ping", "response.in_progress")


@pytest.fixture
def meanwhile(provider):
    with ThreadPoolExecutor() as pool:
        yield pool.submit
        provider.resume_all()


@streamed
def test_text_and_reasoning_flow_at_once_while_calls_wait_for_the_turns_end(agent, provider, meanwhile):
    provider.play([Reasoning("Hm, thought"), "Early words", shell("ls marker"), pause := Pause()])
    answer = meanwhile(agent.say("Go.").ask)
    pause.wait()
    eventually(lambda: b"words" in agent.received)
    assert b"ought" in agent.received and b"marker" not in agent.received
    pause.resume()
    assert answer.result().calls[0].command == "ls marker"


@streamed
def test_text_of_the_second_round_flows_at_once_too(agent, provider, meanwhile):
    provider.play(shell(DENIED), ["Later words", pause := Pause()])
    answer = meanwhile(agent.run)
    eventually(lambda: b"words" in agent.received)
    pause.resume()
    assert answer.result().text == "Later words"


# https://github.com/archestra-ai/archestra/pull/7810
# https://github.com/Menci/Floway/issues/498
@streamed
@pytest.mark.parametrize("waiting_for", ["arguments", "trickling arguments", "the second round"])
def test_a_waiting_stream_gets_the_apis_own_no_op_events(connect, deploy, provider, meanwhile, waiting_for):
    agent = connect(deploy(config={"keepalive_seconds": 0.05}))
    nothing = {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"toolUse": {"input": ""}}}}
    fillers = {
        "ollama": b"\n",
        "converse": converse.frame(nothing),
        "bedrock": aws.event_message("other", b""),
    }
    filler = fillers.get(agent.api, b": still here\n\n")
    pause = Pause(filler if waiting_for == "trickling arguments" else b"")
    if waiting_for == "the second round":
        provider.play(shell(DENIED), Turn(shell("ls"), edit=lambda events: [pause, *events]))
    else:
        provider.play(shell("ls", midway=pause))
    answer = meanwhile(agent.say("Go.").ask)
    pause.wait()
    eventually(lambda: agent.received and sum(map(is_no_op, agent.events)) >= 4)
    pause.resume()
    assert [call.command for call in answer.result().calls] == ["ls"]


@streamed
@pytest.mark.parametrize("before", [[], [shell(DENIED)]], ids=["first round", "second round"])
def test_hanging_up_on_a_stream_cancels_the_providers_request(agent, provider, before):
    provider.play(*before, ["Text.", shell("ls", midway=(pause := Pause()))])
    reply = agent.say("Go.").open()
    pause.wait()
    reply.close()
    assert provider.last.hung_up.wait(30)


def test_hanging_up_before_any_reply_cancels_the_providers_request(agent, provider):
    provider.play([pause := Pause(), "Text."])
    request = agent.say("Go.").prepare()
    with agent.send_head(request) as connection:
        connection.sendall(request.content)
        pause.wait()
    assert provider.last.hung_up.wait(30)


@streamed
def test_a_held_stream_does_not_delay_another(connect, proxy, provider, meanwhile):
    provider.play(shell("ls", midway=(pause := Pause())), shell(DENIED), "Done.")
    held = meanwhile(connect(proxy).say("Go.").ask)
    pause.wait()
    assert connect(proxy).run().text == "Done." and not held.done()
