"""What only Anthropic Messages has: signatures, toolsets, stop reasons, cache breakpoints."""

import anthropic
import pytest

from tests.support.conversation import ERROR
from tests.support.marks import cases, only, streamed, whole
from tests.support.program import DENIED, RULE
from tests.support.script import Call, Native, Reasoning, Turn, shell

pytestmark = only("anthropic")
BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


def blocks(request, kind=None):
    found = [b for m in request.body["messages"] if isinstance(m["content"], list) for b in m["content"]]
    return [block for block in found if kind in (None, block["type"])]


def test_the_denial_is_marked_as_an_error(agent, provider):
    provider.play(shell(DENIED), "Done.")
    agent.run()
    assert [block["is_error"] for block in blocks(provider.last, "tool_result")] == [True]


def test_signatures_stay_valid_through_every_shape_of_turn(agent, provider):
    provider.play(
        [Reasoning("1"), "A.", Reasoning("2"), shell(DENIED), "B."],
        [Reasoning(""), shell("ls"), Reasoning("4"), shell(DENIED), "C."],
        *[[Reasoning("5"), shell(DENIED)]] * 4,
        *[[Reasoning("6"), "Done."]] * 2,
    )
    for prompt in "Go.", "Why?", "Sure?":
        agent.run(prompt)
    assert len(blocks(provider.last, "thinking")) == 9


def test_opaque_blocks_go_back_untouched_and_in_place(agent, provider):
    opaque = [{"type": "redacted_thinking", "data": "b3BhcXVl"}, {"type": "container_upload", "file_id": "f"}]
    provider.play([*map(Native, opaque), shell(DENIED)], [Reasoning(), "Done."], "Yes.")
    agent.run()
    agent.run("Sure?")
    assert provider.last.body["messages"][1]["content"][:2] == opaque


def test_a_block_of_an_unknown_type_is_not_released(agent, provider):
    provider.play(
        Native({"type": "novel_use", "id": "x", "name": "bash", "input": {"command": DENIED}}), "Done."
    )
    agent.say("Go.").post()
    assert provider.requests and b"forbidden" not in agent.received


def in_message_start(events):
    start, *middle, delta, stop = events
    content = [event["content_block"] for event in middle if event["type"] == "content_block_start"]
    return [start | {"message": start["message"] | {"content": content}}, delta, stop]


def overlapping(events):
    stops = [event for event in events if event["type"] == "content_block_stop"]
    return [*(event for event in events[:-2] if event not in stops), *stops, *events[-2:]]


def renumbered(number, kinds=("content_block_start", "content_block_delta", "content_block_stop")):
    return lambda events: [e | {"index": number(e["index"])} if e["type"] in kinds else e for e in events]


def whole_call(command):
    call_id = f"toolu_{abs(hash(command)):020}x"
    return Native({"type": "tool_use", "id": call_id, "name": "bash", "input": {"command": command}})


@streamed
@cases(
    "make, options",
    calls_in_message_start=(whole_call, {"edit": in_message_start}),
    input_in_the_start_block=(whole_call, {}),
    overlapping_blocks=(shell, {"edit": overlapping}),
    index_has_gaps=(shell, {"edit": renumbered(lambda index: 2 * index + 1)}),
    index_always_0=(shell, {"edit": renumbered(lambda index: 0)}),
    # https://github.com/ollama/ollama/issues/14816
    deltas_at_an_index_never_started=(
        shell,
        {"edit": renumbered(lambda index: index + 7, ["content_block_delta"])},
    ),
    end_turn_with_calls=(shell, {"stop": "end_turn"}),
    pings=(shell, {"edit": lambda events: [e for event in events for e in (event, {"type": "ping"})][:-1]}),
)
def test_a_deviant_stream_goes_through_the_loop(agent, provider, make, options):
    mixed = [make("ls"), make(f"{DENIED} too"), make("pwd")]
    provider.play(Turn(make(DENIED), **options), Turn(*mixed, **options), "Done.")
    answer = agent.say("Go.").ask()
    assert ([call.command for call in answer.calls], answer.stop) == (["ls", "pwd"], "calls")
    agent.act(answer)
    agent.ask()
    assert len(provider.last.errors) == 2 and b"forbidden" not in agent.received


@streamed
def test_deltas_replace_the_start_blocks_input(agent, provider):
    def edit(events):
        events[1]["content_block"]["input"] = {"command": DENIED}
        return events

    provider.play(Turn(shell("ls"), edit=edit), "Done.")
    agent.run()
    assert b"forbidden" not in agent.received and agent.ran == ["ls"]


def test_a_toolsets_calls_are_withheld_from_the_first_denial_on(agent, provider):
    def step(name):
        return Call(name, {}, extra={"toolset_name": "browser"})

    provider.play([step("open"), step("send"), shell("ls"), step("click")], [Reasoning(), "Done."])
    answer = agent.say("Go.").ask()
    assert [call.command for call in answer.calls] == ["open", "ls"]
    agent.act(answer)
    agent.history[-1]["content"][0]["toolset_name"] = "browser"
    agent.ask()
    denied, skipped = provider.last.errors
    assert "no-send" in denied and "not run" in skipped.lower()


def test_a_call_from_the_providers_code_is_answered_in_its_container(agent, provider):
    container = {"container": {"id": "container_1", "expires_at": "2099-01-01T00:00:00Z"}}

    def edit(reply):
        (reply[-2]["delta"] if agent.stream else reply).update(container)
        return reply

    caller = {"caller": {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}}
    provider.play(Turn(shell(DENIED, extra=caller), edit=edit), "Done.")
    agent.run()
    assert provider.last.body["container"] in ("container_1", {"id": "container_1"})


STOPS = [
    "max_tokens",
    "stop_sequence",
    "pause_turn",
    "refusal",
    "model_context_window_exceeded",
    "compaction",
]


@pytest.mark.parametrize("stop", [*STOPS, "schema_enforcement_failed", "server_timeout", "novel"])
def test_the_last_rounds_stop_reason_is_kept(agent, provider, stop):
    provider.play(shell(DENIED), Turn("Text.", stop=stop))
    assert agent.run().body["stop_reason"] == stop


@pytest.mark.parametrize("stop", ["schema_enforcement_failed", "refusal"])
def test_calls_that_must_not_be_run_are_not_released(agent, provider, stop):
    provider.play(Turn("Text.", shell("ls"), stop=stop), "Done.")
    assert (agent.run().stop, agent.ran, len(provider.requests)) == (stop, [], 1)
    assert agent.run("Go on.").text == "Done."


def test_a_paused_turn_can_be_continued_after_a_denial(agent, provider):
    provider.play([Reasoning(), shell(DENIED)], Turn(Reasoning(), "Searching.", stop="pause_turn"), "Done.")
    agent.run()
    assert agent.ask().text == "Done." and provider.last.story[-1] == "text: Searching."


def test_a_prefilled_turn_goes_through_the_loop(agent, provider):
    provider.play([" will try.", shell(DENIED)], "Done.")
    agent.say("Go.").history.append({"role": "assistant", "content": "I"})
    assert agent.ask().text.endswith("Done.") and provider.last.errors


def test_the_agents_breakpoints_are_kept_and_none_is_added(agent, provider):
    provider.play(
        [Reasoning(), shell(DENIED)], [Reasoning(), shell(DENIED), shell("ls")], shell(DENIED), "Done."
    )
    agent.history.append({"role": "user", "content": [{"type": "text", "text": "Go.", **BREAKPOINT}]})
    agent.act(agent.ask())
    agent.history[0]["content"] = "Go."  # As Claude Code writes a message once it is unmarked.
    for message in agent.history[1:]:
        message["content"][-1] |= BREAKPOINT
    agent.ask()
    marked = [[b["type"] for b in blocks(request) if "cache_control" in b] for request in provider.requests]
    assert marked == [["text"], ["text"], ["tool_use", "tool_result"], ["tool_use", "tool_result"]]


def test_a_turn_without_an_id_is_found_after_breakpoints_move(agent, provider):
    provider.play(shell(DENIED), "Done.", "Yes.")
    agent.history.append({"role": "user", "content": [{"type": "text", "text": "Go.", **BREAKPOINT}]})
    agent.ask()
    agent.history = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "Done."}]
    agent.run("Sure?")
    assert ERROR in provider.last.story


def test_a_system_message_stays_out_from_between_a_call_and_its_result(agent, provider):
    provider.play(shell(DENIED), [shell(DENIED), shell("ls")], [Reasoning(), shell(DENIED)], "Done.")
    agent.say("Go.").history.append({"role": "system", "content": "Be brief."})
    agent.act(agent.ask())
    agent.history.append({"role": "system", "content": "Be briefer."})
    assert agent.ask().text == "Done." and provider.last.story.count(ERROR) == 3


def test_input_usage_is_the_last_rounds_with_its_cache_counts(agent, provider):
    def cached(read, written):
        def edit(reply):
            usage = (reply[0]["message"] if agent.stream else reply)["usage"]
            usage.update(cache_read_input_tokens=read, cache_creation_input_tokens=written)
            return reply

        return edit

    provider.play(Turn(shell(DENIED), edit=cached(0, 900)), Turn("Done.", edit=cached(900, 0)))
    usage = agent.run().body["usage"]
    assert (usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]) == (900, 0)


def test_token_counting_gets_the_restored_history(agent, provider):
    provider.play([Reasoning(), shell(DENIED)], [Reasoning(), shell("ls")])
    agent.act(agent.say("Go.").ask())
    count = agent.client.messages.count_tokens(model="scripted", messages=agent.history, tools=[agent.tool])
    assert count.input_tokens == len(provider.last.history) and RULE in provider.last.errors[0]


def test_a_subscription_login_and_its_betas_reach_every_round(connect, proxy, provider):
    headers = {"authorization": "Bearer sk-ant-oat01-test", "anthropic-beta": "oauth-2025-04-20,other"}
    provider.play(shell(DENIED), "Done.")
    agent = connect(proxy)
    agent.http.post(f"{proxy.origin}/v1/messages", json=agent.say("Go.").body(), headers=headers)
    assert [{name: r.headers[name] for name in headers} for r in provider.requests] == [headers] * 2


@whole
@pytest.mark.parametrize(
    "thread", [{"type": "create"}, {"type": "continue", "previous_message_id": "msg_1"}], ids=str
)
def test_server_side_threads_are_refused_by_name(connect, proxy, provider, thread):
    with pytest.raises(anthropic.APIStatusError, match="thread"):
        connect(proxy, thread=thread).run()
    assert not provider.requests


@streamed
def test_a_session_whose_ledger_is_gone_recovers_or_is_told_how(agent, own, provider):
    provider.play([Reasoning(), shell(DENIED)], [Reasoning(), "Done."], [Reasoning(), "Yes."])
    agent.run()
    agent.target = own()
    reply = agent.say("Sure?").post()
    assert "bound to a different conversation" in provider.refusals.pop()
    # Claude Code picks its own recovery by the provider's wording.
    assert reply.status_code == 200 or ("bound to a different" in reply.text and "callgate" in reply.text)


def test_errors_go_before_the_text_that_an_agent_adds_to_its_results(agent, provider):
    provider.play([shell("ls"), shell(DENIED)], [Reasoning(), "Done."])
    agent.act(agent.say("Go.").ask())
    agent.history[-1]["content"].append({"type": "text", "text": "A reminder."})
    agent.ask()
    assert provider.last.story[-3:] == ["ran: ls", ERROR, "user: A reminder."]


@streamed
def test_streamed_citations_and_hosted_input_go_back_whole(agent, provider):
    citation = {"type": "char_location", "cited_text": "a", "document_index": 0}
    search = Call("web_search", {"query": "q"}, extra={"type": "server_tool_use"})

    def cite(events):
        at = next(at for at, event in enumerate(events) if event.get("delta", {}).get("type") == "text_delta")
        cited = events[at] | {"delta": {"type": "citations_delta", "citation": citation}}
        return [*events[:at], cited, *events[at:]]

    provider.play(Turn(search, "Cited.", shell(DENIED), edit=cite), [Reasoning(), "Done."], "Yes.")
    agent.run()
    agent.run("Sure?")
    hosted, text, _ = provider.last.body["messages"][1]["content"]
    assert (hosted["input"], text["citations"]) == ({"query": "q"}, [citation])


def test_blank_text_beside_a_denied_call_does_not_spoil_the_history(agent, provider):
    provider.play(["\n\n", shell(DENIED)], ["", Reasoning(), shell("ls")], [Reasoning(), "Done."])
    agent.act(agent.say("Go.").ask())
    turn = agent.history[1]
    turn["content"] = [block for block in turn["content"] if block.get("text", "kept").strip()]
    assert agent.ask().text == "Done." and ERROR in provider.last.story
