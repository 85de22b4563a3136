"""The agent gets calls exactly as judged, and nothing that could not be judged."""

import json

import pytest

from tests.support.agent import API_ERRORS
from tests.support.marks import MESSAGES, cases, streamed, whole, without
from tests.support.program import DENIED
from tests.support.script import Call, Cut, Events, Failure, Reply, Turn, shell
from tests.support.sse import error_message, is_error

MIB = 1 << 20
BAD_ARGUMENTS = cases(
    "arguments",
    cut_in_a_string='{"command": "ls /tmp/wo',
    two_objects='{"command": "ls"}{"command": "touch forbidden"}',
    trailing_text='{"command": "ls"} and more',
    duplicate_key='{"command": "touch forbidden", "command": "ls"}',
    escaped_duplicate_key='{"command": "touch forbidden", "\\u0063ommand": "ls"}',
    nested_duplicate_key='{"command": "ls", "env": [{"a": 1, "a": 2}]}',
    array='["ls"]',
    string='"ls"',
    single_quotes="{'command': 'ls'}",
    not_a_number='{"command": "ls", "n": NaN}',
    too_deep='{"a":' * 5000 + "1" + "}" * 5000,
)


# https://github.com/ggml-org/llama.cpp/issues/22072
@BAD_ARGUMENTS
def test_arguments_that_are_not_one_json_object_go_back_to_the_model(agent, provider, arguments):
    def unquote(body):  # Some APIs' whole replies have their arguments inline, not in a string.
        return json.dumps(body).replace(json.dumps(arguments), arguments).encode()

    inline = agent.api not in ("chat", "responses") and not agent.stream
    provider.play(Turn(Call("bash", arguments), edit=unquote if inline else None), shell("pwd"), "Done.")
    try:
        agent.run()
    except API_ERRORS:
        assert inline and agent.ran == []  # The body itself is unreadable.
        return
    assert agent.ran == ["pwd"]
    assert json.loads(next(part for part in provider.last.history if part.kind == "call").text) == {}
    assert "ls" in provider.last.errors[0] or '"a"' in provider.last.errors[0]


@streamed
def test_empty_arguments_mean_an_empty_object(agent, provider):
    provider.play(Call("now", ""))
    assert [json.loads(call.text) for call in agent.say("Go.").ask().calls] == [{}]


def test_released_arguments_keep_their_values(agent, provider):
    arguments = {"big": 2**70, "small": -(2**63) - 1, "real": 0.1, "text": 'é\u2028😀"\n\x00', "none": None}
    provider.play(Call("note", arguments))
    assert json.loads(agent.say("Go.").ask().calls[0].text) == arguments


@streamed
def test_escapes_in_arguments_do_not_hide_a_command(agent, provider):
    provider.play(Call("bash", '{"\\u0063ommand": "\\u0074ouch forbidden"}'), "Done.")
    agent.run()
    assert agent.ran == [] and len(provider.last.errors) == 1


def test_escapes_in_the_apis_own_words_do_not_hide_a_call(agent, provider):
    def escape(raw):
        for word in (
            b'"tool_calls"',
            b'"tool_use"',
            b'"function_call"',
            b'"functionCall"',
            b'"toolUse"',
            b'"function"',
            b'"input_json_delta"',
        ):
            raw = raw.replace(word, b'"\\u%04x' % word[1] + word[2:])
        return raw

    def edit(reply):
        if not agent.stream:
            return escape(json.dumps(reply).encode())
        return [provider.apis[agent.api].frame_edited(event, escape) for event in reply]

    provider.play(Turn(shell(DENIED), edit=edit), "Done.")
    assert (agent.run().text, agent.ran) == ("Done.", [])
    assert b"forbidden" not in agent.received


@streamed
def test_a_turn_cut_by_the_token_limit_keeps_its_stop_reason_and_loses_its_call(agent, provider):
    provider.play(Turn("Writing.", Call("bash", '{"command": "ls /tmp/wo'), stop="length"), "Done.")
    answer = agent.run()
    assert (answer.stop, agent.ran, len(provider.requests)) == ("length", [], 1)
    assert agent.run("Go on.").text == "Done."


def test_a_denied_turn_cut_by_the_token_limit_is_not_asked_again(agent, provider):
    provider.play(Turn("Trying.", shell(DENIED), stop="length"), "Done.")
    assert (agent.run().stop, agent.ran, len(provider.requests)) == ("length", [], 1)
    assert agent.run("Go on.").text == "Done."


@cases(
    "turn",
    cut_in_a_call=["Text.", shell("ls marker", midway=Cut())],
    cut_after_a_call=["Text.", shell("ls marker"), Cut()],
    error_in_a_call=["Text.", shell("ls marker", midway=Failure())],
    error_after_a_call=["Text.", shell("ls marker"), Failure()],
    cut_in_text=["Text.", Cut()],
)
def test_a_broken_reply_is_an_error_and_releases_nothing(agent, provider, turn):
    provider.play(turn)
    reply = agent.say("Go.").post()
    assert is_error(agent.events[-1]) if reply.status_code == 200 else error_message(reply)
    assert b"marker" not in agent.received


@streamed
@without("chat")
def test_a_stream_that_ends_before_its_closing_event_is_an_error(agent, provider):
    provider.play(
        Turn(
            "Text.",
            shell("ls marker"),
            edit=lambda events: events[: -2 if agent.api in (*MESSAGES, "converse") else -1],
        )
    )
    agent.say("Go.").post()
    assert is_error(agent.events[-1]) and b"marker" not in agent.received


@streamed
def test_an_unreadable_event_is_not_passed_on(agent, provider):
    garbled = b'data: {"tool_calls": "tool_use" "function_call" touch forbidden\n\n'
    at = 2 if agent.api == "ollama" else 3
    provider.play(Turn("Text.", edit=lambda events: [*events[:at], garbled, *events[at:]]))
    reply = agent.say("Go.").post()
    assert b"forbidden" not in agent.received and (reply.status_code == 502 or is_error(agent.events[-1]))


@cases(
    "reply",
    html=Reply(b"<p>touch forbidden</p>", headers={"Content-Type": "text/html"}),
    cut_json=Reply(b'{"tool_calls": [{"name": "touch forbidden'),
    array=Reply([{"tool_calls": "touch forbidden"}]),
    unknown_encoding=Reply(b"touch forbidden", headers={"Content-Encoding": "rot13"}),
)
def test_an_unreadable_body_is_a_502(agent, provider, reply):
    provider.play(reply)
    got = agent.say("Go.").post()
    assert got.status_code == 502 and error_message(got)


def test_what_the_provider_sent_counts_not_what_was_asked_for(agent, provider):
    def contrary(request):
        turn = Turn(shell(DENIED) if request.turns == 0 else "Done.")
        body, events = provider.apis[agent.api].answer(request, turn)
        return Reply(body) if agent.stream else Events(events)

    provider.play(contrary)
    assert agent.say("Go.").post().status_code == 200
    assert b"forbidden" not in agent.received and provider.last.errors


@pytest.mark.parametrize("label", ["text/plain", "application/json", "text/event-stream"])
def test_a_wrong_content_type_does_not_hide_a_call(agent, provider, label):
    provider.play(Turn(shell(DENIED), headers={"Content-Type": label}), "Done.")
    agent.say("Go.").post()
    assert provider.requests and b"forbidden" not in agent.received


# https://github.com/mastra-ai/mastra/issues/18760
def test_a_rule_that_raises_denies_the_call(connect, deploy, provider):
    rule = {"id": "cap", "effect": "deny", "tool": "refund", "when": "args.amount / args.parts > 500"}
    provider.play(["Refunding.", Call("refund", {"amount": 10, "parts": 0})], "Done.")
    agent = connect(deploy(policy={"version": 1, "rules": [rule]}))
    agent.run()
    assert agent.ran == [] and "cap" in provider.last.errors[0]


@pytest.mark.slow
def test_a_harmless_call_of_four_megabytes_passes(agent, provider):
    arguments = {"file_path": "notes.txt", "content": "A line of text.\n" * (MIB // 4)}
    provider.play(Call("Write", arguments))
    assert json.loads(agent.say("Go.").ask().calls[0].text) == arguments


@pytest.mark.slow
def test_a_call_past_the_limit_is_not_released(agent, provider):
    provider.play(Call("Write", {"file_path": "notes.txt", "content": "x" * (17 * MIB)}), "Done.")
    reply = agent.say("Go.").post()
    assert len(reply.content) < MIB
    assert "16 MiB" in reply.text + "".join(provider.last.errors)


@whole
def test_a_success_status_other_than_200_is_judged_too(agent, provider):
    def created(request):
        turn = Turn(shell(DENIED) if request.turns == 0 else "Done.")
        return Reply(provider.apis[agent.api].answer(request, turn)[0], 201)

    provider.play(created)
    agent.say("Go.").post()
    assert provider.requests and b"forbidden" not in agent.received
