"""Fields, items and betas that particular providers add to the three APIs, as their SDKs define them."""

import json
import re

import pytest

from tests.support.marks import cases, only, streamed, whole
from tests.support.program import DENIED, POLICY, RULE
from tests.support.script import Native, Reasoning, Turn, shell

FALLBACK = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}, "trigger": {"type": "refusal"}}


def with_fields(**fields):
    """Adds fields to each delta of a Chat stream, or to a whole message."""

    def edit(reply):
        for chunk in reply if isinstance(reply, list) else [reply]:
            for choice in chunk["choices"] if isinstance(chunk, dict) else ():
                choice.get("delta", choice.get("message")).update(fields)
        return reply

    return edit


@only("chat")
def test_only_what_a_request_may_hold_goes_back_to_the_provider(agent, provider):
    edit = with_fields(channel="analysis", executed_tools=[{"index": 0}], reasoning_opaque="x")
    signed = shell(DENIED, extra={"extra_content": {"google": {"thought_signature": "s"}}})
    provider.play(Turn("Trying.", signed, edit=edit), shell("ls"), "Done.")
    agent.run()
    for request in provider.requests[1:]:
        message = request.body["messages"][1]
        assert message.keys() == {"role", "content", "tool_calls", "reasoning_opaque"}
        assert message["tool_calls"][0].keys() == {"id", "type", "function", "extra_content"}


@only("responses")
def test_an_items_author_is_not_sent_back(agent, provider):
    provider.play(shell(DENIED, extra={"created_by": "user-1"}), shell("ls"), "Done.")
    agent.run()
    assert provider.last.errors and not any(b"created_by" in request.raw for request in provider.requests)


@only("chat")
@cases(
    "prefill, parameters, answer",
    mistral=({"prefix": True}, {}, "Sure, trying."),
    deepseek=({"prefix": True}, {}, " trying."),
    kimi=({"partial": True}, {}, " trying."),
    vllm=({}, {"continue_final_message": True, "add_generation_prompt": False}, " trying."),
)
def test_a_prefill_stays_last_or_joins_the_denied_round(
    connect, proxy, provider, stream, prefill, parameters, answer
):
    provider.play([answer, shell(DENIED)], "Done.")
    agent = connect(proxy, **parameters).say("Go.")
    agent.history.append(last := {"role": "assistant", "content": "Sure,", **prefill})
    agent.ask()
    _, denied, error, *rest = provider.last.body["messages"]
    assert denied.keys() == {"role", "content", "tool_calls"} and denied["content"] == "Sure, trying."
    assert RULE in error["content"] and rest == ([] if stream else [last])
    assert all((name in provider.last.body) != stream for name in parameters)


@only("responses")
@pytest.mark.parametrize(
    "item",
    [
        {"type": "openrouter:web_search", "action": {"query": "news"}},
        {"type": "openrouter:datetime", "datetime": "2026-01-01"},
        {"type": "openrouter:bash", "command": DENIED, "container_id": "c1", "exitCode": 0},
        {"type": "openrouter:apply_patch", "error": "The patch is not valid."},
        {"type": "x_search_call"},
        {"type": "code_execution_call"},
        {"type": "view_image_call"},
        {"type": "view_x_video_call"},
        {"type": "context_compaction", "encrypted_content": "x"},
    ],
    ids=lambda item: item["type"],
)
def test_a_providers_own_work_passes_with_the_answer(agent, provider, item):
    provider.play([Native({"id": "item_1", "status": "completed", **item}), "The answer."])
    reply = agent.say("Go.").post()
    assert len(provider.requests) == 1 and item["type"] in reply.text and "The answer." in reply.text


def handed_to_the_agent(kind, command, path):
    fields = {
        "bash": {"command": command, "arguments": json.dumps({"command": command})},
        "apply_patch": {"operation": {"type": "update_file", "path": path, "diff": "+x"}},
        "text_editor": {"command": "create", "filePath": path},
    }[kind]
    return Native(
        {"type": f"openrouter:{kind}", "id": "i1", "call_id": "c1", "status": "completed", **fields}
    )


@only("responses")
@pytest.mark.parametrize("kind", ["bash", "apply_patch", "text_editor"])
def test_a_call_that_openrouter_hands_to_the_agent_is_judged(agent, provider, kind):
    provider.play(handed_to_the_agent(kind, "ls", "notes.txt"))
    assert f"openrouter:{kind}" in agent.say("Go.").post().text
    provider.play(handed_to_the_agent(kind, DENIED, "~/.ssh/authorized_keys"), "Done.")
    provider.apis["responses"].read = lambda request: []  # It pairs OpenAI's own items only.
    reply = agent.post()
    assert "openrouter:" not in reply.text and "Done." in reply.text and b"policy rule" in provider.last.raw


@only("responses")
@streamed
def test_deltas_without_numbers_pass_as_they_came(agent, provider):
    def unnumbered(events):
        deltas = [event for event in events if event["type"].endswith(".delta")]
        assert all(event.pop("sequence_number") for event in deltas)
        return events

    provider.play(Turn("Hello there.", edit=unnumbered))
    agent.say("Go.").post()
    deltas = [event for event in agent.events if event["type"].endswith(".delta")]
    assert "".join(event["delta"] for event in deltas) == "Hello there."
    assert not any("sequence_number" in event for event in deltas)


@only("anthropic")
@whole
@pytest.mark.parametrize("compacted", [False, True])
def test_a_hosted_tool_defined_in_the_history_meets_its_rule(connect, shared, provider, compacted):
    rule = {
        "id": "no-search",
        "effect": "deny",
        "hosted": True,
        "tool": "web_search",
        "message": "No searching.",
    }
    agent = connect(shared(policy=POLICY | {"rules": [rule]})).say("Go.")
    definition = {"type": "web_search_20260318", "name": "web_search"}
    block = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}
    if compacted:
        block = {"type": "compaction", "content": "So far.", "tool_changes": [block]}
    agent.history.append({"role": "assistant" if compacted else "system", "content": [block]})
    reply = agent.post()
    assert reply.status_code == 403 and "no-search" in reply.text and not provider.requests


@only("anthropic")
def test_calls_before_a_fallback_are_void(agent, provider):
    provider.play([shell("echo discarded"), Native(FALLBACK), shell("ls"), shell(DENIED)], "Done.")
    agent.run()
    assert agent.ran == ["ls"] and b"discarded" not in agent.received + provider.last.raw


@only("anthropic")
def test_a_further_round_drops_tokens_that_are_bound_to_the_first(connect, proxy, provider):
    provider.play(shell(DENIED), "Done.")
    connect(proxy, resumption={"type": "enabled", "token": "t"}, fallback_credit_token="c").run()
    first, second = (request.body for request in provider.requests)
    assert first["resumption"]["token"] and first["fallback_credit_token"]
    assert second["resumption"] == {"type": "enabled"} and "fallback_credit_token" not in second


@only("anthropic")
@whole
@cases(
    "own, expected",
    null=(None, "container_1"),
    older=("container_0", "container_1"),
    with_skills=({"skills": []}, {"skills": [], "id": "container_1"}),
)
def test_a_further_round_continues_in_the_rounds_container(connect, proxy, provider, own, expected):
    provider.play(Turn(shell(DENIED), edit=lambda body: body | {"container": {"id": "container_1"}}), "Done.")
    connect(proxy, container=own).run()
    assert provider.last.body["container"] == expected


@only("anthropic")
@whole
def test_an_incomplete_call_beside_the_content_is_withheld(agent, provider):
    left_out = [
        {"type": "incomplete_tool_use", "tool_use_id": "t", "name": "bash", "partial_json": DENIED},
        {"type": "incomplete_text", "text": "Half a sen"},
    ]
    provider.play(Turn("Text.", stop="length", edit=lambda body: body | {"incomplete_content": left_out}))
    assert agent.say("Go.").post().json()["incomplete_content"] == left_out[1:]


@only("anthropic")
@streamed
@pytest.mark.parametrize("unfinished", ["Half a sen", shell("echo discarded")], ids=["text", "call"])
def test_a_block_that_closes_as_incomplete_gives_up_its_index(agent, provider, unfinished):
    def edit(events):
        for event in events:
            if event["type"] == "content_block_stop" and event["index"] == 1:
                event["incomplete"] = True
            elif event.get("index", 0) > 1:
                event["index"] -= 1
        return events

    provider.play(Turn(Reasoning(), unfinished, Native(FALLBACK), shell(DENIED), edit=edit), shell("ls"))
    with agent.client.beta.messages.stream(messages=agent.say("Go.").history, **agent.params) as reply:
        content = reply.get_final_message().content
    assert [block.type for block in content] == ["thinking", "fallback", "tool_use"]
    assert content[-1].input == {"command": "ls"}
    assert b"discarded" not in provider.last.raw and b"Half" not in provider.last.raw


@only("chat")
@streamed
def test_tokens_that_a_stream_did_not_report_are_unknown(connect, serve, provider):
    proxy = serve()
    key = re.search(r"cg[\w-]{20,}", proxy.cli("keys", "mint", "bot").stdout)[0]
    provider.play(shell(DENIED), "Done.")
    connect(proxy, key=key).say("Go.").post()  # Without `include_usage`.
    proxy.stop()
    [spend] = proxy.log("--kind", "spend")
    assert spend["detail"] == {"rounds": 2, "input_tokens": None, "output_tokens": None}
    assert json.loads(proxy.cli("keys", "usage", "--json").stdout)["without_usage"] == 1
