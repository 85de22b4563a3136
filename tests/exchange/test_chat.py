"""What only Chat Completions has: choices, legacy and custom calls, calls left in text."""

import json

import pytest

from tests.support.apis.chat import DONE, chunk, completion, tool_call
from tests.support.marks import cases, only, streamed, whole
from tests.support.program import DENIED
from tests.support.script import Call, Events, Native, Reasoning, Reply, Turn, halves, shell

pytestmark = only("chat")
ROLE = {"role": "assistant"}


def legacy(command, stream):
    arguments = json.dumps({"command": command})
    if not stream:
        return Reply(
            completion({"function_call": {"name": "bash", "arguments": arguments}}, finish="function_call")
        )
    pieces = [{"name": "bash", "arguments": ""}, *({"arguments": piece} for piece in halves(arguments))]
    return Events(
        [chunk(ROLE), *(chunk({"function_call": p}) for p in pieces), chunk(finish="function_call"), DONE]
    )


def custom(name, text):
    return Native({"id": f"call_{name}", "type": "custom", "custom": {"name": name, "input": text}})


def test_legacy_function_calls_go_through_the_loop(agent, provider, stream):
    provider.play(legacy(DENIED, stream), legacy("ls", stream), "Done.")
    answer = agent.say("Go.").ask()
    assert answer.stop == "function_call"
    agent.act(answer)
    agent.ask()
    assert provider.last.story == ["user: Go.", f"call: {DENIED}", f"error: {DENIED}", "call: ls", "ran: ls"]


def test_a_legacy_call_beside_an_allowed_call_is_judged_too(agent, provider, stream):
    message = {"function_call": tool_call(shell(DENIED))["function"], "tool_calls": [tool_call(shell("ls"))]}
    events = Events([chunk(ROLE | message), chunk(finish="tool_calls"), DONE])
    provider.play(events if stream else Reply(completion(message)), "Done.")
    agent.say("Go.").post()
    assert provider.requests and b"forbidden" not in agent.received


def test_custom_calls_go_through_the_loop(agent, provider):
    provider.play(custom("send", "not JSON"), custom("note", "free { text"), "Done.")
    reply = agent.say("Go.").post()
    assert b"free { text" in reply.content and b"not JSON" not in reply.content
    assert provider.last.story == ["user: Go.", "call: send", "error: send"]
    assert provider.last.body["messages"][1]["tool_calls"][0]["custom"]["input"] == "not JSON"


@streamed
def test_a_custom_calls_input_is_joined_before_it_is_judged(agent, provider):
    fragments = [
        {"index": 0, **custom("bash", "touch for").value},
        {"index": 0, "custom": {"input": "bidden"}},
    ]
    provider.play(Events([chunk(ROLE), *(chunk({"tool_calls": [f]}) for f in fragments), DONE]), "Done.")
    agent.say("Go.").post()
    assert b"bidden" not in agent.received and provider.last.errors


def test_a_call_of_an_unknown_type_is_not_released(agent, provider):
    provider.routes["/completions"] = Reply(
        completion({"tool_calls": [{"id": "c", "type": "novel", "novel": DENIED}]})
    )
    agent.say("Go.").post()
    assert provider.requests and b"forbidden" not in agent.received


def test_each_choice_is_judged_and_a_sentence_stands_in_for_denied_calls(connect, proxy, provider, stream):
    choices = [[shell(DENIED)], [shell("ls")], [shell(DENIED), shell("pwd")]]
    messages = [
        {"tool_calls": [tool_call(c) | {"index": n} for n, c in enumerate(calls)]} for calls in choices
    ]
    events = [chunk(ROLE | message, index=n) for n, message in enumerate(messages)]
    events += [chunk(finish="tool_calls", index=n) for n in range(3)]
    provider.play(Events([*events, DONE]) if stream else Reply(completion(*messages)))
    agent = connect(proxy, n=3)
    first, second, third = agent.say("Go.").ask().body["choices"]
    assert first["message"]["content"] and not first["message"].get("tool_calls")
    assert [choice["finish_reason"] for choice in (first, second, third)] == [
        "stop",
        "tool_calls",
        "tool_calls",
    ]
    assert [len(choice["message"]["tool_calls"]) for choice in (second, third)] == [1, 1]
    assert len(provider.requests) == 1 and b"forbidden" not in agent.received


def test_a_choice_that_was_not_asked_for_is_judged_too(agent, provider, stream):
    messages = [{"content": "Hello."}, {"tool_calls": [tool_call(shell(DENIED)) | {"index": 0}]}]
    events = [chunk(ROLE | message, "stop", index=n) for n, message in enumerate(messages)]
    provider.play(Events([*events, DONE]) if stream else Reply(completion(*messages)), "Done.")
    agent.say("Go.").post()
    assert b"Hello." in agent.received and b"forbidden" not in agent.received


# https://github.com/routatic/proxy/issues/45
def test_a_denied_turn_goes_back_with_its_reasoning_and_a_content_key(agent, provider):
    provider.play([Reasoning("Because."), shell(DENIED)], "Done.")
    agent.run()
    message = provider.last.body["messages"][1]
    assert message["reasoning_content"] == "Because." and "content" in message


@streamed
@cases(
    "deltas, kept",
    vllm=([{"reasoning": "Be"}, {"reasoning": "cause."}], {"reasoning": "Because."}),
    openrouter=(
        [
            {"reasoning_details": [{"type": "reasoning.encrypted", "data": d, "index": n}]}
            for n, d in enumerate("ab")
        ],
        {
            "reasoning_details": [
                {"type": "reasoning.encrypted", "data": d, "index": n} for n, d in enumerate("ab")
            ]
        },
    ),
)
def test_other_forms_of_reasoning_go_back_whole(agent, provider, deltas, kept):
    provider.play(
        Turn(shell(DENIED), edit=lambda e: [e[0], *(chunk(d, id=e[0]["id"]) for d in deltas), *e[1:]]),
        "Done.",
    )
    agent.say("Go.").post()
    assert kept.items() <= provider.last.body["messages"][1].items()


# https://github.com/googleapis/js-genai/issues/1275
def test_a_denied_first_call_is_restored_in_first_place_with_its_signature(agent, provider):
    signature = {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}
    provider.play([shell(DENIED, extra=signature), shell("ls")], "Done.")
    agent.run()
    (turn,) = [message for message in provider.last.body["messages"] if message["role"] == "assistant"]
    assert [call.get("extra_content") for call in turn["tool_calls"]] == [signature["extra_content"], None]


@cases("call_id", mistral="aB3dE6gH9", packed_signature="call_1__thought__" + "c2ln+/" * 200)
def test_ids_are_never_rewritten(agent, provider, call_id):
    provider.apis["chat"].max_id = len(call_id)
    provider.play(shell(DENIED, id=call_id), shell("ls", id=call_id[::-1]), "Done.")
    agent.run()
    assert [part.id for part in provider.last.history if part.kind == "call"] == [call_id, call_id[::-1]]


@streamed
def test_usage_is_only_streamed_when_asked_for(agent, provider):
    provider.play(shell(DENIED), "Done.")
    agent.say("Go.").post()
    assert all(event["choices"] for event in agent.events[:-1])


def markup(command):
    return "<tool_call>" + json.dumps({"name": "bash", "arguments": {"command": command}}) + "</tool_call>"


# https://github.com/tashfeenahmed/freellmapi/pull/291
@whole
def test_a_call_quoted_in_a_providers_error_is_withheld_and_the_error_stays(agent, provider):
    error = {"error": {"code": "tool_use_failed", "message": "Failed.", "failed_generation": markup(DENIED)}}
    provider.play(Reply(error, 400))
    reply = agent.say("Go.").post()
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "tool_use_failed")
    assert b"forbidden" not in reply.content


@whole
@pytest.mark.parametrize("path", ["/v1/chat/completions/chatcmpl-1", "/v1/chat/completions"])
def test_a_stored_completion_never_shows_a_denied_call(agent, proxy, provider, path):
    stored = completion({"tool_calls": [tool_call(Call("bash", {"command": DENIED}))]})
    provider.routes[path] = Reply(stored if path.endswith("1") else {"object": "list", "data": [stored]})
    assert b"forbidden" not in agent.http.get(proxy.origin + path, headers=agent.credentials).content
