"""Compatible servers stream calls in many wrong ways. Each is repaired, then judged."""

import json

import pytest

from tests.support.agent import API_ERRORS
from tests.support.apis.chat import DONE, chunk, completion
from tests.support.marks import cases, only, streamed, whole
from tests.support.program import DENIED
from tests.support.script import Events, Reply, shell
from tests.support.sse import is_error

pytestmark = only("chat")
START, END = chunk({"role": "assistant"}), [chunk(finish="tool_calls"), DONE]
ABSENT = object()


def present(**fields):
    return {key: value for key, value in fields.items() if value is not ABSENT}


def piece(arguments=ABSENT, name=ABSENT, id=ABSENT, index=0, type=ABSENT):
    return present(index=index, id=id, type=type, function=present(name=name, arguments=arguments) or ABSENT)


def call(arguments, id="x", index=0, name="bash"):
    return piece(arguments, name, id, index, "function")


def calls(*fragments, **options):
    return chunk({"tool_calls": list(fragments)}, **options)


def stream_of(*fragments):
    return [START, *map(calls, fragments), *END]


# Each makes the stream of one call from its arguments, `a`.
ONE_CALL = cases(
    "deviate",
    no_index=lambda a: stream_of(call(a[:9], index=ABSENT), piece(a[9:], index=ABSENT)),
    # https://github.com/agentgateway/agentgateway/issues/2965
    index_starts_at_1=lambda a: [START, chunk({"content": "Text."}), calls(call(a, index=1)), *END],
    # https://github.com/aws-samples/bedrock-access-gateway/pull/247
    negative_index=lambda a: stream_of(call(a[:9], index=-1), piece(a[9:], index=-1)),
    id_type_and_name_on_each_chunk=lambda a: stream_of(call(a[:9]), call(a[9:])),
    id_and_name_again_at_the_finish=lambda a: [
        START,
        calls(call(a)),
        calls(call(""), finish="tool_calls"),
        DONE,
    ],
    id_changes_within_the_call=lambda a: stream_of(call(a[:9]), piece(a[9:], id="y")),
    empty_id_and_no_function=lambda a: stream_of(call(a), piece(id="", type="function")),
    empty_id_on_later_fragments=lambda a: stream_of(call(a[:9]), piece(a[9:], id="")),
    empty_id_on_a_whole_call=lambda a: stream_of(call(a, id="")),
    no_id=lambda a: stream_of(call(a, id=ABSENT)),
    id_and_name_in_separate_chunks=lambda a: stream_of(piece(id="x"), piece(name="bash"), piece(a)),
    # https://github.com/router-for-me/CLIProxyAPI/issues/3748
    first_name_empty=lambda a: stream_of(call("", name=""), piece(a, "bash")),
    later_names_empty=lambda a: stream_of(call(a[:9]), piece(a[9:], "")),
    later_fields_null=lambda a: stream_of(call(None), piece(a, None, None, type=None)),
    role_repeated_with_empty_content=lambda a: [
        *[
            chunk({"role": "assistant", "content": "", "tool_calls": [f]})
            for f in (call(a[:9]), piece(a[9:]))
        ],
        *END,
    ],
    name_split=lambda a: stream_of(call("", name="ba"), piece(name="sh"), piece(a)),
    # https://github.com/ggml-org/llama.cpp/issues/20198
    arguments_as_an_object=lambda a: stream_of(call(json.loads(a))),
    cumulative_arguments=lambda a: stream_of(call(a[:5]), piece(a[:12]), piece(a)),
    # https://github.com/elizaOS/eliza/pull/16973
    pieces_then_the_whole_again=lambda a: stream_of(call(a[:9]), piece(a[9:]), piece(a)),
    arguments_parse_before_the_end=lambda a: stream_of(call("{}"), piece(a)),
    several_fragments_in_one_chunk=lambda a: [START, calls(call(a[:9]), piece(a[9:])), *END],
    no_type=lambda a: stream_of(piece(a, "bash", "x")),
    call_and_finish_in_one_chunk=lambda a: [START, calls(call(a), finish="tool_calls"), DONE],
    finish_reason_stop=lambda a: [START, calls(call(a)), chunk(finish="stop"), DONE],
    # https://github.com/su-kaka/gcli2api/issues/403
    finish_reason_on_every_chunk=lambda a: [
        *[
            chunk({"role": "assistant", "reasoning_content": "Hm."}, "stop"),
            calls(call(a), finish="stop"),
            DONE,
        ]
    ],
    call_after_the_finish_chunk=lambda a: [START, chunk(finish="stop"), calls(call(a)), DONE],
    no_finish_reason=lambda a: [START, calls(call(a)), DONE],
    no_end_marker=lambda a: [START, calls(call(a)), END[0]],
    neither_finish_reason_nor_end_marker=lambda a: [START, calls(call(a))],
    no_role=lambda a: [calls(call(a)), *END],
    azure_content_filter=lambda a: [
        chunk(choices=[], id="", object="", prompt_filter_results=[]),
        *[START, calls(call(a)), END[0]],
        chunk(choices=[{"index": 0, "content_filter_results": {}}], id="", object=""),
        DONE,
    ],
    call_in_a_chunk_with_an_empty_object=lambda a: [START, calls(call(a), object=""), *END],
    null_and_empty_fields_on_text=lambda a: [
        *[
            START,
            chunk({"content": "A", "tool_calls": None, "role": None}),
            chunk({"content": "B", "tool_calls": []}),
        ],
        *[calls(call(a)), *END],
    ],
    usage_on_every_chunk=lambda a: [
        *[
            e | {"usage": {"prompt_tokens": 1, "completion_tokens": 1}}
            for e in (START, calls(call(a)), END[0])
        ],
        DONE,
    ],
)

# Each makes the stream of two calls.
TWO_CALLS = cases(
    "deviate",
    # https://github.com/router-for-me/CLIProxyAPI/issues/5058
    no_index_in_one_chunk=lambda a, b: [START, calls(call(a, index=ABSENT), call(b, "y", ABSENT)), *END],
    no_index_in_two_chunks=lambda a, b: stream_of(call(a, index=ABSENT), call(b, "y", ABSENT)),
    no_index_and_empty_ids=lambda a, b: stream_of(call(a, "", ABSENT), call(b, "", ABSENT)),
    # https://github.com/ollama/ollama/issues/15457
    whole_calls_at_index_0=lambda a, b: stream_of(call(a), call(b, "y")),
    # https://github.com/maximhq/bifrost/issues/1961
    fragments_at_index_0=lambda a, b: stream_of(
        call(""), piece(a), call("", "y"), piece(b[:9]), piece(b[9:])
    ),
    gap_in_indexes=lambda a, b: stream_of(call(a, index=1), call(b, "y", 5)),
    index_only_on_openings=lambda a, b: stream_of(
        call(""), piece(a, index=ABSENT), call("", "y", 1), piece(b, index=ABSENT)
    ),
    interleaved=lambda a, b: stream_of(call(a[:9]), call(b[:9], "y", 1), piece(a[9:]), piece(b[9:], index=1)),
    one_id_for_both=lambda a, b: stream_of(call(a), call(b, index=1)),
)


def arguments(command):
    return json.dumps({"command": command})


@streamed
@ONE_CALL
def test_a_deviant_call_is_repaired(agent, provider, deviate):
    provider.play(Events(deviate(arguments("ls"))), "Done.")
    answer = agent.say("Go.").ask()
    assert [(c.name, json.loads(c.text), bool(c.id)) for c in answer.calls] == [
        ("bash", {"command": "ls"}, True)
    ]
    agent.act(answer)
    assert agent.ask().text == "Done."


@streamed
@ONE_CALL
def test_a_deviant_call_is_denied_and_the_loop_goes_on(agent, provider, deviate):
    provider.play(Events(deviate(arguments(DENIED))), Events(deviate(arguments("ls"))), "Done.")
    agent.run()
    assert agent.ran == ["ls"] and b"forbidden" not in agent.received
    assert [line for line in provider.last.story if DENIED in line] == [f"call: {DENIED}", f"error: {DENIED}"]


@streamed
@TWO_CALLS
@pytest.mark.parametrize("commands", [("ls", "pwd"), (DENIED, "ls"), ("ls", DENIED)], ids=str)
def test_deviant_parallel_calls_are_told_apart(agent, provider, deviate, commands):
    provider.play(Events(deviate(*map(arguments, commands))), "Done.")
    agent.run()
    assert agent.ran == [command for command in commands if command != DENIED]
    assert provider.last.story[1:3] == [f"call: {command}" for command in commands]


@pytest.mark.parametrize("empty", ["", None, ABSENT], ids=["empty", "null", "absent"])
def test_a_tool_without_parameters_gets_an_empty_object(agent, provider, stream, empty):
    bare = call(empty, name="now")
    provider.play(Events(stream_of(bare)) if stream else Reply(completion({"tool_calls": [bare]})))
    assert [(c.name, c.text) for c in agent.say("Go.").ask().calls] == [("now", "{}")]


@whole
@cases(
    "deviate",
    arguments_as_an_object=lambda a: completion({"tool_calls": [call(json.loads(a))]}),
    empty_id=lambda a: completion({"tool_calls": [call(a, id="")]}),
    no_type=lambda a: completion({"tool_calls": [piece(a, "bash", "x")]}),
    finish_reason_stop=lambda a: completion({"tool_calls": [call(a)]}, finish="stop"),
    content_as_parts=lambda a: completion(
        {"content": [{"type": "text", "text": "A"}], "tool_calls": [call(a)]}
    ),
)
def test_a_deviant_whole_reply_goes_through_the_loop(agent, provider, deviate):
    provider.play(Reply(deviate(arguments(DENIED))), Reply(deviate(arguments("ls"))), "Done.")
    agent.run()
    assert agent.ran == ["ls"] and f"error: {DENIED}" in provider.last.story


@streamed
def test_content_as_a_list_of_thinking_parts_passes_and_goes_back(agent, provider):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Pondering."}]}
    provider.play(
        Events([START, chunk({"content": [thinking]}), calls(call(arguments(DENIED))), *END]), "Done."
    )
    agent.say("Go.").post()
    assert b"Pondering." in agent.received and b"Pondering." in provider.last.raw and provider.last.errors


@streamed
@cases(
    "events",
    after_the_end_marker=[START, chunk({"content": "Hi."}, "stop"), DONE, calls(call(arguments(DENIED)))],
    as_a_message=[
        START,
        chunk(choices=[{"index": 0, "message": {"tool_calls": [call(arguments(DENIED))]}}]),
        *END,
    ],
    as_a_message_beside_a_delta=[
        START,
        chunk(
            choices=[
                {"index": 0, "delta": {"content": "A"}, "message": {"tool_calls": [call(arguments(DENIED))]}}
            ]
        ),
        *END,
    ],
    behind_a_duplicate_key=[
        START,
        b"data: %s\n\n"
        % json.dumps(calls(call(arguments(DENIED)))).encode().replace(b"}}]}", b'}}], "tool_calls": null}'),
        *END,
    ],
    under_a_second_name=stream_of(call("{}", name="now"), piece(arguments(DENIED), "bash")),
)
def test_a_call_in_a_place_that_only_some_clients_read_is_not_released(agent, provider, events):
    provider.play(Events(events), "Done.")
    agent.say("Go.").post()
    assert provider.requests and b'"bash"' not in agent.received


@streamed
@cases(
    "error",
    # https://github.com/diegosouzapw/OmniRoute/pull/8210
    empty_choices={"choices": [], "error": {"code": 502, "message": "In its own words"}},
    finish_reason_error=chunk(finish="error", error={"code": 502, "message": "In its own words"}),
    no_choices={
        "error": {"code": "tool_use_failed", "message": "In its own words", "failed_generation": "x"}
    },
)
@pytest.mark.parametrize("before", [[], [shell(DENIED)]], ids=["first round", "second round"])
def test_an_error_under_status_200_is_an_error_and_releases_nothing(agent, provider, error, before):
    provider.play(*before, Events([START, calls(call(arguments("ls marker"))), error, DONE]))
    with pytest.raises(API_ERRORS, match="In its own words"):
        agent.run()
    assert b"marker" not in agent.received and any(map(is_error, agent.events))


@whole
@pytest.mark.parametrize("before", [[], [shell(DENIED)]], ids=["first round", "second round"])
def test_a_whole_error_under_status_200_keeps_its_words(agent, provider, before):
    provider.play(*before, Reply({"error": {"code": 502, "message": "In its own words"}}))
    assert "In its own words" in agent.say("Go.").post().json()["error"]["message"]
