"""Events that are out of place, incomplete or of the wrong type are left out or end in an error."""

import pytest

from tests.support.apis.chat import chunk
from tests.support.marks import cases, only, streamed
from tests.support.script import Turn

pytestmark = streamed


def first(events, kind):
    return next(event for event in events if event["type"] == f"response.{kind}")


@cases(
    "edit",
    second_start=lambda events: [events[0], *events],
    text_after_its_item=lambda events: [*events[:-1], first(events, "output_text.delta"), events[-1]],
)
@only("responses")
def test_a_stray_event_is_left_out(agent, provider, edit):
    provider.play(Turn("Hello.", edit=edit))
    assert agent.run().text == "Hello."


@only("responses")
def test_a_start_that_the_provider_left_out_does_not_come_last(agent, provider):
    provider.play(Turn("Hello.", edit=lambda events: events[2:]))
    assert b"response.created" not in agent.say("Go.").post().content
    assert agent.events[-1]["type"] == "response.completed"


@pytest.mark.parametrize("kind", ["created", "output_item.added", "completed"])
@only("responses")
def test_a_lifecycle_event_without_its_subject_is_an_error(agent, provider, kind):
    provider.play(
        Turn("Hello.", edit=lambda events: [*events[:-1], {"type": f"response.{kind}"}, events[-1]])
    )
    assert "neither an item nor a response" in agent.say("Go.").post().text


@only("responses")
def test_a_content_index_that_is_no_number_is_an_error(agent, provider):
    provider.play(Turn("Hello.", edit=lambda events: [event | {"content_index": "x"} for event in events]))
    assert "content_index is not a number" in agent.say("Go.").post().text


@only("chat")
def test_a_chunk_without_choices_brings_no_second_id(agent, provider):
    provider.play(Turn("Hello.", edit=lambda events: [events[0], chunk(choices=[], id="other"), *events[1:]]))
    assert agent.run().text == "Hello."


@only("chat")
def test_instructions_join_a_system_message_of_any_shape(connect, shared, provider):
    agent = connect(shared(policy={"version": 1, "processors": [{"instructions": {"text": "Be brief."}}]}))
    agent.history.append({"role": "system", "content": True})
    provider.play("Hello.")
    assert agent.run().text == "Hello." and provider.last.history[0].text == "Be brief."


@only("responses")
def test_no_call_rides_along_in_an_event_about_something_else(agent, provider):
    call = {"type": "function_call", "call_id": "call_1", "name": "send", "arguments": "{}"}

    def loaded(events):
        return [
            {"item": call, "response": {"output": [call]}} | e if "item" in e or "response" in e else e
            for e in events
        ]

    provider.play(Turn("Hello.", edit=loaded))
    assert agent.run().text == "Hello." and b"send" not in agent.received


@only("responses")
def test_checked_text_does_not_change_an_item_that_has_ended(connect, shared, provider):
    def ended_early(events):
        done = first(events, "output_item.done")
        at = events.index(first(events, "content_part.added"))
        return [*events[:at], done | {"item": done["item"] | {"content": []}}, *events[at:]]

    provider.play(Turn("Hello.", edit=ended_early))
    assert connect(shared(policy={"version": 1, "processors": ["pii"]})).run().text == ""
