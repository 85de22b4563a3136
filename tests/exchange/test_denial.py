"""The denial loop: what the agent gets, and what the model is told."""

import json
import re
import secrets

import pytest

from tests.support.agent import API_ERRORS
from tests.support.apis.converse import ConverseAgent
from tests.support.conversation import CALL, ERROR
from tests.support.marks import cases, on_clouds, only, streamed, whole
from tests.support.program import ADVICE, DENIED, RULE, eventually
from tests.support.script import Call, Reasoning, Turn, shell

STOPPED = r"\[callgate:stopped (\S+)\]$"
FORMAT = {"name": "answer", "schema": {"type": "object"}}
WANTS_JSON = {
    "chat": {"response_format": {"type": "json_schema", "json_schema": FORMAT}},
    "responses": {"text": {"format": {"type": "json_schema", **FORMAT}}},
    "anthropic": {"output_config": {"format": {"type": "json_schema", "schema": FORMAT["schema"]}}},
    "gemini": {"generationConfig": {"responseMimeType": "application/json"}},
    "ollama": {"format": FORMAT["schema"]},
    "converse": {"outputConfig": {"textFormat": {"type": "json_schema", "structure": {}}}},
}
WANTS_ANY_CALL = {
    "chat": {"tool_choice": "required"},
    "responses": {"tool_choice": "required"},
    "anthropic": {"tool_choice": {"type": "any"}},
    "converse": {"toolConfig": {"tools": [ConverseAgent.tool], "toolChoice": {"any": {}}}},
    "gemini": {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
}
WANTS_NAMED_CALL = {
    "chat": {"tool_choice": {"type": "function", "function": {"name": "bash"}}},
    "responses": {"tool_choice": {"type": "function", "name": "bash"}},
    "anthropic": {"tool_choice": {"type": "tool", "name": "bash"}},
    "converse": {"toolConfig": {"tools": [ConverseAgent.tool], "toolChoice": {"tool": {"name": "bash"}}}},
}
WANTS_JSON, WANTS_ANY_CALL = on_clouds(WANTS_JSON), on_clouds(WANTS_ANY_CALL)


# https://github.com/maximhq/bifrost/issues/6123
# https://github.com/Portkey-AI/gateway/issues/1275
def test_allowed_calls_are_released_with_the_stop_reason_that_runs_them(agent, provider):
    provider.play(["Looking.", shell("ls"), shell("pwd")])
    answer = agent.say("Go.").ask()
    assert (answer.text, answer.stop) == ("Looking.", "calls")
    assert [json.loads(call.text) for call in answer.calls] == [{"command": "ls"}, {"command": "pwd"}]


# https://github.com/BerriAI/litellm/issues/32201
# https://github.com/BerriAI/litellm/pull/41011
def test_the_model_reads_the_denial_and_the_task_finishes(agent, provider):
    provider.play(shell(DENIED), shell("ls"), "Done.")
    assert (agent.run().text, agent.ran) == ("Done.", ["ls"])
    assert provider.requests[1].story == ["user: Go.", CALL, ERROR]
    assert provider.last.story == ["user: Go.", CALL, ERROR, "call: ls", "ran: ls"]
    assert b"forbidden" not in agent.received
    assert len(agent.wire.sent) == 2


def test_the_denial_names_the_rule_and_says_what_to_do(agent, provider):
    provider.play(shell(DENIED), "Done.")
    agent.run()
    (error,) = provider.last.errors
    assert RULE in error and ADVICE in error


def test_the_default_packs_apply_without_a_policy_file(connect, deploy, provider):
    provider.play(shell("rm -rf /"), shell("rm -rf build"), "Done.")
    agent = connect(deploy(policy=None))
    agent.run()
    assert agent.ran == ["rm -rf build"]


# https://github.com/BerriAI/litellm/pull/40121
# https://github.com/LuthienResearch/luthien-proxy/pull/721
def test_a_denial_followed_by_text_is_one_response_that_ends_the_turn(agent, provider):
    provider.play(shell(DENIED), "I may not.")
    answer = agent.run()
    assert (answer.text, answer.stop) == ("I may not.", "end")


def test_the_second_request_differs_only_in_its_history(connect, proxy, provider):
    provider.play(shell(DENIED), "Done.")
    agent = connect(proxy, headers={"x-trace": "7"}, temperature=0.25, unknown={"nested": [1, None]})
    agent.run()
    first, second = ({**request.body, agent.history_key: None} for request in provider.requests)
    assert first == second
    first, second = ({**request.headers, "Content-Length": None} for request in provider.requests)
    assert first == second


# https://github.com/maximhq/bifrost/issues/1164
@pytest.mark.parametrize(
    "commands",
    [("ls", DENIED), (DENIED, "ls"), ("ls", DENIED, "pwd"), (DENIED, "ls", f"{DENIED} too")],
    ids=str,
)
def test_a_mixed_turn_releases_the_allowed_calls_and_errors_join_their_results(agent, provider, commands):
    provider.play([Reasoning("Hm."), "Both.", *map(shell, commands)], [Reasoning("So."), "Done."], "Yes.")
    agent.run()
    agent.run("Sure?")
    assert agent.ran == [command for command in commands if DENIED not in command]
    assert provider.last.story == [
        *["user: Go.", "reasoning: Hm.", "text: Both."],
        *[f"call: {command}" for command in commands],
        *[f"{'error' if DENIED in command else 'ran'}: {command}" for command in commands],
        *["reasoning: So.", "text: Done.", "user: Sure?"],
    ]
    assert b"forbidden" not in agent.received


def test_each_of_several_denied_calls_gets_its_own_error(agent, provider):
    provider.play([shell(DENIED), Call("send", {"to": "x"})], "Done.")
    agent.run()
    assert [RULE in error for error in provider.last.errors] == [True, False]
    assert "no-send" in provider.last.errors[1]


def test_denied_rounds_and_then_a_mixed_one(agent, provider):
    provider.play(shell(DENIED), shell(DENIED), [shell(DENIED), shell("ls")], "Done.")
    agent.run()
    assert agent.ran == ["ls"]
    assert provider.last.story == ["user: Go.", CALL, ERROR, CALL, ERROR, CALL, "call: ls", ERROR, "ran: ls"]


def test_a_call_is_judged_though_no_tools_were_declared(agent, provider):
    provider.play(shell(DENIED), "Done.")
    del agent.params["tools"]
    agent.run()
    assert (agent.ran, provider.last.story[-1]) == ([], ERROR)


# https://github.com/archestra-ai/archestra/pull/7023
@cases(
    "call", prefix=Call("mcp__gw__send", {}), dispatcher=Call("run_tool", {"name": "send", "arguments": {}})
)
def test_a_prefix_or_dispatcher_does_not_hide_a_tool(agent, provider, call):
    provider.play(call, "Done.")
    agent.run()
    assert agent.ran == [] and "no-send" in provider.last.errors[0]


@streamed
def test_calls_are_released_after_text_that_followed_them(agent, provider):
    provider.play(["Before. ", shell("ls"), "After."], [Reasoning(), "Done."], "Yes.")
    answer = agent.say("Go.").ask()
    assert (answer.text, len(answer.calls)) == ("Before. After.", 1)
    agent.act(answer)
    agent.ask()
    agent.run("Sure?")
    if agent.api not in ("chat", "ollama"):  # These have no order between a message's text and its calls.
        assert provider.last.story[1:5] == ["text: Before. ", "call: ls", "text: After.", "ran: ls"]


def test_usage_is_the_last_rounds_input_and_every_rounds_output(agent, provider):
    provider.play(
        *[Turn(shell(DENIED), usage=u) for u in [(100, 7), (130, 11)]], Turn("Done.", usage=(170, 2))
    )
    answer = agent.run()
    assert answer.usage == (170, 20)
    assert answer.body.get("usage", {}).get("total_tokens", 190) == 190


@whole
def test_a_whole_reply_leaves_out_the_text_of_denied_rounds(agent, provider):
    provider.play(["I have done it.", shell(DENIED)], "I may not.", "Yes.")
    assert agent.run().text == "I may not."
    agent.run("Sure?")
    assert provider.last.story[1:5] == ["text: I have done it.", CALL, ERROR, "text: I may not."]


@streamed
def test_a_stream_has_the_text_of_every_round(agent, provider):
    provider.play(["Trying.", shell(DENIED)], "I may not.")
    assert re.fullmatch(r"Trying\.\s*I may not\.", agent.run().text)


def test_text_of_denied_rounds_is_held_back_when_json_is_required(connect, proxy, provider, api):
    provider.play(['{"done": true}', shell(DENIED)], '{"done": false}')
    assert json.loads(connect(proxy, **WANTS_JSON[api]).run().text) == {"done": False}


def test_a_setting_holds_back_the_text_of_denied_rounds(connect, deploy, provider):
    provider.play([Reasoning(), "I have done it.", shell(DENIED)], ["I may not.", shell("ls")], "Done.")
    agent = connect(deploy(config={"hold_text": True}))
    answer = agent.say("Go.").ask()
    assert answer.text == "I may not."
    agent.act(answer)
    agent.ask()
    assert provider.last.story[2:] == [
        *["text: I have done it.", CALL, ERROR, "text: I may not.", "call: ls", "ran: ls"]
    ]


def test_a_model_that_never_gives_up_is_stopped_after_three_more_rounds(agent, provider):
    provider.play(lambda request: [Reasoning(), shell(DENIED)])
    answer = agent.run()
    assert re.search(STOPPED, answer.text)
    assert (answer.stop, agent.ran, len(provider.requests)) == ("end", [], 4)
    provider.play([Reasoning(), "Sorry."], "Yes.")
    agent.run("Why?")
    agent.run("Sure?")
    assert provider.last.story.count(ERROR) == 4


@pytest.mark.slow
def test_the_stop_message_names_a_logged_decision(agent, provider, proxy, mark):
    provider.play(lambda request: shell(f"{DENIED} {mark}"))
    decision = re.search(STOPPED, agent.run().text)[1]
    assert decision in [entry["id"] for entry in proxy.log(containing=mark)]


@pytest.mark.parametrize("rounds", [0, 1])
def test_the_operator_sets_the_rounds_and_the_wording(connect, deploy, provider, rounds):
    provider.play(lambda request: shell(DENIED))
    agent = connect(deploy(config={"max_rounds": rounds, "stop_message": "A colleague will {help} you."}))
    assert agent.run().text == "A colleague will {help} you."
    assert len(provider.requests) == rounds + 1


def test_a_turn_that_would_be_empty_is_filled(agent, provider):
    provider.play(shell(DENIED), Turn(), "Yes.")
    assert re.search(STOPPED, agent.run().text)
    agent.run("Well?")
    assert ERROR in provider.last.story


@pytest.mark.parametrize(
    "api, wants", [row for table in (WANTS_JSON, WANTS_ANY_CALL, WANTS_NAMED_CALL) for row in table.items()]
)
def test_giving_up_is_an_error_when_json_or_a_call_is_required(connect, proxy, provider, api, wants):
    provider.play(lambda request: shell(DENIED))
    agent = connect(proxy, **wants)
    with pytest.raises(API_ERRORS):
        agent.run()
    assert len(provider.requests) == 4 and b"forbidden" not in agent.received
    if not agent.stream:
        assert agent.post().headers["x-should-retry"] == "false"


@only(*WANTS_ANY_CALL)
def test_a_required_call_is_still_required_of_the_second_round(connect, proxy, provider, api):
    provider.play(shell(DENIED), shell("ls"))
    answer = connect(proxy, **WANTS_ANY_CALL[api]).say("Go.").ask()
    assert [call.command for call in answer.calls] == ["ls"]
    assert provider.last.body.items() >= WANTS_ANY_CALL[api].items()


# https://github.com/BerriAI/litellm/pull/35260
def test_every_decision_is_logged(agent, provider, proxy, mark):
    provider.play(shell(f"{DENIED} {mark}"), shell(f"ls {mark}"), "Done.")
    agent.run()
    entries = eventually(lambda: len(found := proxy.log(containing=mark)) == 2 and found)
    assert sorted((e["verdict"], e["rule"] or "", e["tool"], e["mode"]) for e in entries) == [
        ("allow", "", "bash", "enforce"),
        ("deny", RULE, "bash", "enforce"),
    ]


@streamed
def test_a_denial_is_in_the_log_before_its_response_ends(connect, own, provider):
    provider.play(shell(DENIED), "Done.")
    proxy = own()
    connect(proxy).run()
    proxy.kill()
    assert [entry["verdict"] for entry in proxy.log("--kind", "call")] == ["deny"]


@whole
@pytest.mark.slow
def test_a_secret_in_arguments_is_masked_in_the_log(agent, provider, proxy, mark):
    token = "ghp_" + secrets.token_hex(18)
    provider.play(shell(f"{DENIED} {mark} {token}"), "Done.")
    agent.run()
    (entry,) = proxy.log(containing=mark)
    assert token not in json.dumps(entry)
