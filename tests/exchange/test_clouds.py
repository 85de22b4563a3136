"""What is particular to Converse, and to Messages on Bedrock and Vertex."""

import json
from base64 import b64encode

import pytest

from tests.support import aws
from tests.support.agent import API_ERRORS
from tests.support.apis.anthropic_clouds import VERTEX_MODELS
from tests.support.apis.base import STOPS
from tests.support.apis.converse import fields_of
from tests.support.conversation import CALL, ERROR
from tests.support.marks import AWS, cases, only, streamed, whole
from tests.support.program import DENIED
from tests.support.script import Call, Failure, Native, Reasoning, Reply, Turn, shell
from tests.support.sse import is_error

CACHE_POINT = {"cachePoint": {"type": "default"}}


def play_a_task(agent, provider):
    """Returns what the scripted provider sent."""
    sent = []
    turns = [Reasoning(), "Trying.", shell(DENIED)], [Reasoning(), shell(DENIED), shell("ls")], ["Done."]
    provider.play(*(Turn(*steps, edit=lambda reply: sent.append(reply) or reply) for steps in turns))
    agent.run()
    return sent + [
        agent.read_events(bytes(raw)) if agent.stream else json.loads(raw) for raw in agent.wire.received
    ]


@only("converse")
def test_all_that_is_sent_has_botocores_types(agent, provider):
    for reply in play_a_task(agent, provider):
        for each in reply if agent.stream else [reply]:
            aws.check_shape("ConverseStreamOutput" if agent.stream else "ConverseResponse", each)
    for request in provider.requests:
        aws.check_shape("ConverseRequest", {"modelId": "m", **request.body})


@pytest.mark.slow
@only("bedrock", "vertex")
def test_all_that_is_sent_has_anthropics_types(agent, provider):
    from anthropic.types import Message, MessageParam, RawMessageStreamEvent
    from pydantic import TypeAdapter

    replies, messages = (
        TypeAdapter(RawMessageStreamEvent if agent.stream else Message),
        TypeAdapter(MessageParam),
    )
    for reply in play_a_task(agent, provider):
        for each in reply if agent.stream else [reply]:
            replies.validate_python(each)
    for message in provider.last.body["messages"]:
        assert len(list(messages.validate_python(message)["content"])) == len(message["content"])


def flipped(raw, at):
    return raw[:at] + bytes([raw[at] ^ 1]) + raw[at:][1:]


@streamed
@only(*AWS)
@cases(
    "damage",
    length=lambda raw: flipped(raw, 3),
    first_checksum=lambda raw: flipped(raw, 9),
    header=lambda raw: flipped(raw, 20),
    payload=lambda raw: flipped(raw, -8),
    last_checksum=lambda raw: flipped(raw, -1),
    cut=lambda raw: raw[:-1],
    no_headers=lambda raw: aws.message(b"{}"),
    not_json=lambda raw: aws.event_message("chunk", b"{"),
    error=lambda raw: aws.message(b"", message_type="error", error_code="Broken", error_message="It broke."),
)
def test_a_broken_frame_ends_in_an_error_and_releases_no_call(agent, provider, api, damage):
    def edit(events):
        return [*events[:-1], damage(provider.apis[api].frame(events[-1]))]

    provider.play(Turn("Text.", shell("ls"), edit=edit))
    with pytest.raises(API_ERRORS, match=r"callgate|It broke"):
        agent.run()
    assert is_error(agent.events[-1]) and "bash" not in repr(agent.events)


@streamed
@only(*AWS)
@cases(
    "second", in_the_stream=["Half", Failure("Slow down")], as_a_status=Reply({"message": "Slow down"}, 429)
)
def test_throttling_keeps_the_name_by_which_agents_retry(agent, provider, second):
    provider.play(["Trying.", shell(DENIED)], second)
    with pytest.raises(API_ERRORS, match="Slow down"):
        agent.run()
    assert agent.events[-1]["error"]["type"] == "throttlingException"


@whole
@only("bedrock")
@cases(
    "model, body, passes",
    titan_embeddings=("amazon.titan-embed-text-v2:0", {"inputText": "a"}, True),
    cohere_embeddings=("cohere.embed-v4:0", {"texts": ["a"], "input_type": "search_query"}, True),
    picture=("us.stability.sd3-5-large-v1:0", {"prompt": "a"}, True),
    nova=("us.amazon.nova-pro-v1:0", {"messages": [{"role": "user", "content": [{"text": "a"}]}]}, False),
    llama=("meta.llama3-70b-instruct-v1:0", {"prompt": "a"}, False),
    command=("cohere.command-r-v1:0", {"message": "a", "documents": []}, False),
    titan_text=("amazon.titan-text-express-v1", {"inputText": "a"}, False),
    unknown=("arn:aws:bedrock:us-east-1:1:imported-model%2Fa", {"inputs": "a"}, False),
)
def test_invoke_for_another_family_passes_only_if_it_writes_no_text(agent, provider, model, body, passes):
    provider.routes["/invoke"] = Reply({"embedding": [0.5]})
    reply = agent.post(body, f"/model/{model}/invoke")
    assert (reply.status_code, len(provider.requests)) == ((200, 1) if passes else (403, 0))
    assert "embedding" in reply.text if passes else "Converse" in reply.text


@whole
@only(*AWS, "vertex")
def test_tokens_are_counted_on_the_models_view(agent, provider, api):
    provider.play(shell(DENIED), "Done.")
    agent.run()
    body = agent.say("Next.").body()
    if api == "vertex":
        agent.post(body, f"/v1{VERTEX_MODELS}/count-tokens:rawPredict")
    else:
        inner = {"invokeModel": {"body": b64encode(json.dumps(body).encode()).decode()}}
        agent.post(
            {"input": inner if api == "bedrock" else {"converse": body}}, "/model/anthropic.m/count-tokens"
        )
    assert provider.last.story == ["user: Go.", CALL, ERROR, "text: Done.", "user: Next."]


@only("converse")
def test_a_model_that_takes_no_status_gets_none_and_its_roles_alternate(connect, proxy, provider):
    provider.play(Turn("Trying.", Call("no such.tool", {"a": 1}), shell(DENIED)), "Done.")
    agent = connect(proxy, model="meta.llama4-v1:0")
    agent.run()
    provider.play(Turn("Trying.", shell(DENIED), stop="length"), "Done.")
    agent.run("Again.")
    assert agent.run("Go on.").text == "Done." and provider.last.story[-2:] == [ERROR, "user: Go on."]


@only("converse")
def test_a_cache_point_may_move_and_tools_may_be_left_out(agent, provider):
    provider.play(shell(DENIED), "Done.", "Yes.")
    agent.say([{"text": "Go."}, CACHE_POINT]).ask()
    agent.history[1]["content"].append(agent.history[0]["content"].pop())
    del agent.params["tools"]
    agent.run("Sum it up.")
    assert ERROR in provider.last.story and provider.last.raw.count(b"cachePoint") == 1


@only("converse")
@pytest.mark.parametrize("reason", ["guardrail_intervened", "content_filtered", "malformed_tool_use"])
def test_a_turn_that_bedrock_voids_releases_no_call(agent, provider, reason):
    provider.play(Turn("Text.", shell("ls"), stop=reason))
    assert (agent.run().stop, agent.ran) == (STOPS.get(reason, reason), [])


@only("converse")
def test_a_call_of_the_agents_tool_is_judged_whatever_its_type(agent, provider):
    use = {"toolUseId": "s1", "name": "bash", "type": "server_tool_use", "input": {"command": DENIED}}
    provider.play(Native({"toolUse": use}), "Done.")
    agent.say("Go.").post()
    provider.refusals.clear()
    assert b"forbidden" not in agent.received and len(provider.requests) == 2


@only("converse")
def test_the_models_own_fields_do_not_repeat_a_denied_call(agent, provider):
    def edit(reply):
        stop = fields_of(reply, "messageStop")[0] if agent.stream else reply
        stop["additionalModelResponseFields"] = {"content": [{"input": {"command": DENIED}}]}
        return reply

    provider.play(Turn(shell(DENIED), shell("ls"), edit=edit), "Done.")
    agent.run()
    assert agent.ran == ["ls"] and b"forbidden" not in agent.received
