"""What only Responses has: many kinds of call, and history that the provider holds."""

import json

import openai
import pytest

from tests.support.apis.responses import RESULT_TYPES, is_client_call
from tests.support.conversation import CALL, ERROR
from tests.support.marks import cases, only, streamed, whole
from tests.support.program import DENIED, POLICY
from tests.support.script import Native, Reasoning, Turn, shell

pytestmark = only("responses")
DENY_ALL = POLICY | {"default": "deny"}
ECHOES = pytest.mark.parametrize("echo", ["items", "references", "previous", "conversation"])
HELD_BY_PROVIDER = pytest.mark.parametrize("echo", ["previous", "conversation"])

KINDS = {
    "custom_tool_call": {"name": "note", "input": "free text"},
    "shell_call": {"action": {"commands": ["ls", "pwd"]}},
    "local_shell_call": {"action": {"type": "exec", "command": ["ls", "-l"], "env": {}}},
    "apply_patch_call": {"operation": {"type": "create_file", "path": "a.txt", "diff": "+a\n"}},
    "computer_call": {
        "action": {"type": "click", "button": "left", "x": 1, "y": 2},
        "pending_safety_checks": [],
    },
    "mcp_approval_request": {"server_label": "docs", "name": "search", "arguments": "{}"},
    "tool_search_call": {"execution": "client", "arguments": {"query": "q"}},
    "video_read_call": {"execution": "client", "video_id": "v1"},
    "video_metadata_call": {"execution": "client", "video_id": "v1"},
}


APPROVAL = "mcpr_0123456789abcdef0123456789"


def item(kind, **fields):
    key = "id" if kind == "mcp_approval_request" else "call_id"
    return Native({"type": kind, key: "call_marker", "status": "completed", **KINDS[kind], **fields})


def calls_in(answer):
    return [entry for entry in answer.body["output"] if is_client_call(entry)]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_call_is_released_when_allowed(agent, provider, kind):
    provider.play(item(kind))
    (released,) = calls_in(agent.say("Go.").ask())
    assert item(kind).value.items() <= released.items()


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_call_is_denied_with_its_own_error_item(connect, deploy, provider, kind):
    provider.play([Reasoning(), item(kind)], "Done.", "Yes.")
    agent = connect(deploy(policy=DENY_ALL))
    assert agent.run().text == "Done." and b"call_marker" not in agent.received
    agent.run("Sure?")
    (result,) = [entry for entry in provider.last.body["input"] if entry.get("type") == RESULT_TYPES[kind]]
    expected = {
        "apply_patch_call": {"status": "failed"},
        "mcp_approval_request": {"approve": False},
        "tool_search_call": {"execution": "client", "tools": []},
        "video_read_call": {"execution": "client", "status": "completed"},
    }
    assert expected.get(kind, {}).items() <= result.items()
    if kind == "shell_call":
        assert result["output"][0]["outcome"] == {"type": "exit", "exit_code": 1}
    if kind == "computer_call":
        assert result["output"]["type"] == "computer_screenshot"


@cases(
    "call",
    later_shell_command=item("shell_call", action={"commands": ["ls", DENIED]}),
    local_environment=item("shell_call", action={"commands": [DENIED]}, environment={"type": "local"}),
    argument_vector=item("local_shell_call", action={"type": "exec", "command": DENIED.split(), "env": {}}),
    wrapped_in_bash=item("local_shell_call", action={"type": "exec", "command": ["bash", "-lc", DENIED]}),
    patched_system_file=item("apply_patch_call", operation={"type": "delete_file", "path": "/etc/sudoers"}),
    script=item("custom_tool_call", name="exec", input=f'await tools.exec_command({{cmd: "{DENIED}"}})'),
    mcp_tool=item("mcp_approval_request", name="send"),
    namespaced_tool=item("custom_tool_call", name="send", namespace="mcp__mail"),
)
def test_rules_see_what_each_kind_of_call_would_do(agent, provider, call):
    provider.play(call, "Done.")
    assert agent.run().text == "Done." and len(provider.last.errors) == 1


def test_a_turn_without_ids_is_restored_after_an_approval(agent, provider):
    provider.play(item("mcp_approval_request", id=APPROVAL), shell(DENIED), "Done.", "Yes.")
    agent.act(agent.say("Go.").ask())
    agent.history.append({"type": "mcp_approval_response", "approval_request_id": APPROVAL, "approve": True})
    agent.act(agent.ask())
    agent.history[-1] = {"role": "assistant", "content": "Done."}
    agent.run("Sure?")
    assert f"call: {DENIED}" in provider.last.story


def test_the_error_echoes_the_program_that_made_the_call(agent, provider):
    caller = {"type": "program", "caller_id": "prog_1"}
    program = Native({"type": "program", "call_id": "prog_1", "code": "f()", "fingerprint": "fp"})
    provider.play([program, shell(DENIED, extra={"caller": caller})], "Done.")
    agent.run()
    _, replayed, _, result = provider.last.body["input"]
    assert (replayed["fingerprint"], result["caller"]) == ("fp", caller)


def test_an_item_of_an_unknown_type_is_not_released(agent, provider):
    provider.play(Native({"type": "novel_call", "call_id": "c", "command": DENIED}), "Done.")
    agent.say("Go.").post()
    assert provider.requests and b"forbidden" not in agent.received


# https://github.com/decolua/9router/issues/393
def test_the_longest_call_id_stays_valid(agent, provider):
    provider.play([shell(DENIED, id="a1" * 32), shell("ls", id="b2" * 32)], "Done.")
    agent.run()
    assert [part.id for part in provider.last.history if part.kind == "result"] == ["a1" * 32, "b2" * 32]


def without(*words):
    return lambda events: [event for event in events if not any(word in event["type"] for word in words)]


def with_output(output):
    return lambda events: [
        *events[:-1],
        events[-1] | {"response": events[-1]["response"] | {"output": output}},
    ]


def renumbered(number):
    return lambda events: [
        e | {"output_index": number(e["output_index"])} if "output_index" in e else e for e in events
    ]


@streamed
@cases(
    "edit",
    only_in_the_closing_event=without("output_item", "function_call_arguments"),
    closing_event_has_no_output=with_output([]),
    arguments_only_when_done=without("arguments.delta"),
    empty_deltas=lambda events: [e | {"delta": ""} if "arguments.delta" in e["type"] else e for e in events],
    never_added=without("output_item.added", "function_call_arguments"),
    never_done=without("output_item.done"),
    index_starts_at_1=renumbered(lambda index: index + 1),
    index_always_0=renumbered(lambda index: 0),
    no_sequence_numbers=lambda events: [
        {k: v for k, v in e.items() if k != "sequence_number"} for e in events
    ],
    end_marker_follows=lambda events: [*events, b"data: [DONE]\n\n"],
)
def test_a_deviant_stream_goes_through_the_loop(agent, provider, edit):
    provider.play(
        Turn(shell(DENIED), edit=edit), Turn(shell("ls"), shell(DENIED), shell("pwd"), edit=edit), "Done."
    )
    agent.run()
    assert agent.ran == ["ls", "pwd"] and b"forbidden" not in agent.received
    assert provider.last.story.count(ERROR) == 2


@streamed
def test_text_without_indexes_is_given_them(agent, provider):
    def edit(events):
        return [{key: value for key, value in e.items() if not key.endswith("_index")} for e in events]

    provider.play(Turn("Trying.", shell(DENIED), edit=edit), Turn("Done.", edit=edit))
    assert agent.run().text.endswith("Done.")


@streamed
@pytest.mark.parametrize(
    "carrier", ["output_item.added", "arguments.delta", "arguments.done", "output_item.done", "completed"]
)
def test_a_denied_call_in_one_carrier_alone_is_not_released(agent, provider, carrier):
    def disagree(event):
        if not event["type"].endswith(carrier):
            return event
        text = json.dumps(event).replace('"arguments": ""', '"arguments": "ls marker"')
        return json.loads(text.replace("ls marker", DENIED).replace("marker", "forbidden"))

    provider.play(Turn(shell("ls marker"), edit=lambda events: list(map(disagree, events))), "Done.")
    agent.say("Go.").post()
    assert provider.requests and b"forbidden" not in agent.received


@streamed
@pytest.mark.parametrize("name", ["created", "queued", "in_progress", "failed", "incomplete"])
def test_a_call_in_any_lifecycle_event_is_not_released(agent, provider, name):
    def edit(events):
        carrier = events[-1] | {"type": f"response.{name}"}
        ending = with_output([])(events)[-1]
        return [carrier, ending] if name == "created" else [events[0], carrier, ending]

    provider.play(Turn(shell(DENIED), edit=edit), "Done.")
    agent.say("Go.").post()
    assert provider.requests and b"forbidden" not in agent.received


# https://github.com/BerriAI/litellm/issues/33024
# https://github.com/BerriAI/litellm/issues/33520
@ECHOES
def test_every_way_of_keeping_history_works_after_denials(connect, proxy, provider, echo):
    provider.play(
        *[
            [Reasoning(), shell(DENIED)],
            [Reasoning(), shell("ls")],
            [Reasoning(), shell(DENIED), shell("pwd")],
        ],
        *[shell(DENIED), shell(DENIED), "Done.", "Yes.", "Quite."],
    )
    agent = connect(proxy, echo=echo)
    for prompt in "Go.", "Sure?", "Really?":
        agent.run(prompt)
    assert [line for line in provider.last.story if "reasoning" not in line] == [
        *["user: Go.", CALL, ERROR, "call: ls", "ran: ls", CALL, "call: pwd", ERROR, "ran: pwd"],
        *[CALL, ERROR, CALL, ERROR, "text: Done.", "user: Sure?", "text: Yes.", "user: Really?"],
    ]
    assert b"forbidden" not in agent.received


@ECHOES
def test_every_way_of_keeping_history_works_after_giving_up(connect, proxy, provider, echo):
    provider.play(*[[Reasoning(), shell(DENIED)]] * 4, "Sorry.", "Yes.")
    agent = connect(proxy, echo=echo)
    for prompt in "Go.", "Why?", "Sure?":
        agent.run(prompt)
    assert provider.last.story.count(CALL) == provider.last.story.count(ERROR) == 4


@HELD_BY_PROVIDER
def test_a_plain_string_input_works_after_a_denial(connect, proxy, provider, echo):
    provider.play(*[shell(DENIED)] * 4, "Sorry.")
    agent = connect(proxy, echo=echo)
    for agent.history in "Go.", "Why?":
        agent.ask()
    story = [line for line in provider.last.story if "callgate:stopped" not in line]
    assert story == ["user: Go.", *[CALL, ERROR] * 4, "user: Why?"]


def test_a_response_id_can_be_continued_twice(connect, proxy, provider):
    provider.play(shell(DENIED), [shell(DENIED), shell("ls")], "One.", "Two.")
    agent = connect(proxy, echo="previous")
    agent.act(agent.say("Go.").ask())
    assert [agent.post().status_code for _ in range(2)] == [200, 200]
    assert provider.requests[-2].raw == provider.last.raw


def test_the_agent_sees_only_the_response_ids_that_it_knows(connect, proxy, provider):
    provider.play(shell(DENIED), "Done.", shell(DENIED), "Yes.")
    agent = connect(proxy, echo="previous")
    first, second = agent.run().body, agent.run("Sure?").body
    assert (first.get("previous_response_id"), second["previous_response_id"]) == (None, first["id"])


def test_nothing_is_asked_of_a_provider_that_stores_nothing(connect, proxy, provider):
    provider.play([Reasoning(), shell(DENIED)], [Reasoning(), shell("ls")], "Done.")
    connect(proxy, store=False).run()
    reasoning = [entry for entry in provider.last.body["input"] if entry.get("type") == "reasoning"]
    assert len(reasoning) == 2 and all(entry["encrypted_content"] for entry in reasoning)


def test_tools_declared_inside_the_input_count_as_offered(connect, proxy, provider):
    agent = connect(proxy, text={"format": {"type": "json_object"}})
    agent.history.append(
        {"type": "additional_tools", "role": "developer", "tools": agent.params.pop("tools")}
    )
    provider.play(['{"done": true}', shell(DENIED)], '{"done": false}')
    assert agent.run().text == '{"done": false}'


@pytest.mark.parametrize("route", ["compact", "input_tokens"])
@pytest.mark.parametrize("echo", ["items", "previous"])
def test_compaction_and_token_counting_get_the_restored_history(connect, proxy, provider, route, echo):
    provider.play(shell(DENIED), [shell(DENIED), shell("ls")])
    agent = connect(proxy, echo=echo)
    agent.act(agent.say("Go.").ask())
    assert agent.post(agent.body() | {"stream": False}, path=f"/v1/responses/{route}").status_code == 200
    assert provider.last.story.count(ERROR) == 2


@whole
def test_compaction_does_not_hand_back_a_denied_call(agent, provider):
    provider.play(shell(DENIED), shell("ls"))
    agent.act(agent.say("Go.").ask())
    provider.apis["responses"].compaction_keeps_all = True
    reply = agent.post(path="/v1/responses/compact")
    assert reply.status_code == 200 and b"forbidden" not in reply.content
    agent.history = reply.json()["output"]
    provider.play("Done.")
    assert agent.run("Next.").text == "Done."


@HELD_BY_PROVIDER
def test_stored_state_never_shows_a_denied_call(connect, proxy, provider, echo):
    provider.play(shell(DENIED), [shell(DENIED), shell("ls")], "Done.")
    agent = connect(proxy, echo=echo)
    first = agent.say("Go.").ask()
    agent.act(first)
    ids = [first.body["id"], agent.ask().body["id"]]
    stored = provider.apis["responses"]
    paths = [f"responses/{name}{end}" for name in [*ids, *stored.stored] for end in ("", "/input_items")]
    for name in stored.conversations:
        paths += [f"conversations/{name}/items", *(f"conversations/{name}/items/{i}" for i in stored.items)]
    for path in paths:
        agent.http.get(f"{proxy.origin}/v1/{path}", headers=agent.credentials)
    agent.post({}, path=f"/v1/responses/{ids[0]}/cancel")
    assert b"forbidden" not in agent.received


def test_a_retrieved_response_is_the_one_that_the_agent_got(agent, provider):
    provider.play(shell(DENIED), ["Instead.", shell("ls")])
    answer = agent.say("Go.").ask()
    retrieved = agent.client.responses.retrieve(answer.body["id"])
    assert retrieved.id == answer.body["id"]
    assert [entry.id for entry in retrieved.output] == [entry["id"] for entry in answer.body["output"]]


def test_background_mode_is_refused_by_name(connect, proxy, provider):
    with pytest.raises(openai.BadRequestError, match="ackground"):
        connect(proxy, background=True).run()
    assert not provider.requests


@whole
def test_a_resumed_stream_is_refused_by_name(agent, provider):
    with pytest.raises(openai.BadRequestError, match="stream"):
        agent.client.responses.retrieve("resp_1", stream=True, starting_after=3)
    assert not provider.requests


def test_reasoning_that_can_be_neither_looked_up_nor_decrypted_is_not_replayed(connect, proxy, provider):
    bare = Native({"type": "reasoning", "id": "rs_unstored", "summary": []})
    provider.play([bare, shell(DENIED)], "Done.")
    assert connect(proxy, store=False).run().text == "Done."
