"""The model's view of a turn is put back in every later request, and only in its own conversation."""

import copy
import json
from itertools import pairwise

import pytest

from tests.support.conversation import CALL, ERROR, exchange, next_request
from tests.support.marks import MESSAGES, also_on_replicas, cases, on_clouds, only, streamed, whole, without
from tests.support.program import DENIED
from tests.support.script import Reasoning, shell

pytestmark = also_on_replicas

SESSION_HEADERS = ["x-claude-code-session-id", "session-id", "x-session-id"]

# What can follow a denied round, and so what a turn can be recognised by.
ENDINGS = cases(
    "ending",
    text=["Done."],
    reasoning_and_text=[Reasoning(), "Done."],
    random_id=[shell("ls")],
    weak_id=[shell("ls", id="call_0")],
    mixed=[Reasoning(), "Both.", shell(f"{DENIED} too"), shell("ls")],
)
WEAK_ENDINGS = cases("ending", text=["Done."], weak_id=[shell("ls", id="call_0")])


@pytest.fixture
def reused_ids(provider):
    for api in MESSAGES:
        provider.apis[api].unique_ids = False


# https://github.com/router-for-me/CLIProxyAPI/pull/5422
# https://github.com/TanStack/ai/issues/1212
@ENDINGS
@cases("lead", bare=[], text=["Trying."], reasoning=[Reasoning()], both=[Reasoning(), "Trying."])
def test_every_later_request_begins_with_what_the_model_saw(agent, provider, lead, ending):
    provider.play([*lead, shell(DENIED)], ending, *[[Reasoning(), f"Turn {n}."] for n in range(3)])
    for prompt in "Go.", "One.", "Two.", "Three.":
        exchange(agent, prompt)
    histories = [request.body[agent.history_key] for request in provider.requests]
    for earlier, later in pairwise(histories):
        assert later[: len(earlier)] == earlier
    assert provider.last.story.count(CALL) == provider.last.story.count(ERROR) == 1
    assert provider.last.story.count("text: Trying.") == lead.count("Trying.")


@streamed
@only("chat", "anthropic")
@ENDINGS
@cases("denials", one=1, two=2)
def test_a_turn_that_the_agent_splits_into_a_message_for_each_round_is_put_back_once(
    agent, provider, denials, ending
):
    leads = [f"Try {number}." for number in range(denials)]
    provider.play(*([lead, shell(DENIED)] for lead in leads), ending)
    exchange(agent)
    expected = next_request(agent, provider).story
    del agent.history[-2:]
    echo = agent.history[1]
    if agent.api == "chat":
        echo["content"] = echo["content"].split(leads[-1])[1]
    else:
        del echo["content"][:denials]
    agent.history[1:1] = [{"role": "assistant", "content": lead} for lead in leads]
    assert next_request(agent, provider).story == expected


def test_denials_in_several_turns_are_each_put_back_in_their_place(agent, provider):
    story = []
    for number in range(4):
        provider.play([Reasoning(), shell(f"{DENIED} {number}")], [Reasoning(), "Done."])
        exchange(agent, "Again.")
        story += ["user: Again.", f"{CALL} {number}", f"{ERROR} {number}", "text: Done."]
    assert [line for line in next_request(agent, provider).story if "reasoning" not in line][:-1] == story


def test_history_away_from_a_restored_turn_goes_up_as_the_agent_spelt_it(agent, provider):
    provider.play(shell(DENIED), shell("ls"), "Done.", "Fine.")
    agent.run()
    body = json.dumps(agent.say("Next.").say("SPELT").body()).encode().replace(b"SPELT", rb"caf\u00e9 \/")
    assert agent.post(body).status_code == 200
    assert ERROR in provider.last.story and rb"caf\u00e9 \/" in provider.last.raw


def test_a_lone_surrogate_that_only_the_ledger_holds_is_restored(agent, provider):
    provider.play(shell(f"{DENIED} \ud83d"), shell("ls"), "Done.")
    assert agent.run().text == "Done."
    assert f"{CALL} \ud83d" in provider.last.story


@ENDINGS
def test_reading_an_entry_does_not_spend_it(agent, provider, ending):
    provider.play(shell(DENIED), ending, "One.", "Two.")
    exchange(agent)
    agent.say("Next.").post()
    agent.post()
    assert provider.requests[-2].raw == provider.last.raw and ERROR in provider.last.story


@streamed
def test_entries_survive_kill_9(connect, own, provider):
    proxy = own()
    agent = connect(proxy)
    provider.play(
        [Reasoning(), shell(DENIED)], [Reasoning(), shell(DENIED), shell("ls")], shell(DENIED), "Done."
    )
    agent.run()
    proxy.restart()
    assert next_request(agent, provider).story.count(ERROR) == 3


def test_a_retried_request_restores_the_attempt_that_the_agent_kept(agent, provider):
    provider.play(shell(f"{DENIED} first"), "Done.", shell(f"{DENIED} second"), "Done.")
    agent.say("Go.").post()
    agent.ask()
    assert next_request(agent, provider).story[1:3] == [f"{CALL} second", f"{ERROR} second"]


@WEAK_ENDINGS
def test_two_callers_with_the_same_words_never_see_each_others_turns(connect, proxy, provider, ending):
    agents = {name: connect(proxy) for name in ("alice", "bob", "carol")}
    provider.play(shell(f"{DENIED} alice"), ending, shell(f"{DENIED} bob"), ending, ending)
    for agent in agents.values():
        exchange(agent)
    for name, expected in ("alice", [f"{CALL} alice"]), ("bob", [f"{CALL} bob"]), ("carol", []):
        assert [line for line in next_request(agents[name], provider).story if CALL in line] == expected


@WEAK_ENDINGS
def test_two_conversations_of_one_caller_are_told_apart_by_their_opening(agent, connect, provider, ending):
    other = connect(agent.target, key=agent.key)
    provider.play("Hello.", "Hello.", shell(DENIED), ending, ending)
    exchange(agent, "I am Alice.")
    exchange(other, "I am Bob.")
    exchange(agent)
    exchange(other)
    assert CALL not in next_request(other, provider).story
    assert CALL in next_request(agent, provider).story


@pytest.mark.parametrize("header", SESSION_HEADERS)
def test_two_sessions_with_the_same_words_are_told_apart_by_their_header(
    connect, proxy, provider, header, mark
):
    first, second = (connect(proxy, key=mark, headers={header: name}) for name in ("one", "two"))
    provider.play(shell(DENIED), "Done.", "Done.")
    exchange(first)
    exchange(second)
    assert CALL not in next_request(second, provider).story
    assert CALL in next_request(first, provider).story


@WEAK_ENDINGS
@pytest.mark.parametrize("denied_in", range(3))
def test_of_equal_turns_only_the_one_with_a_denial_is_restored(
    agent, provider, reused_ids, ending, denied_in
):
    for number in range(3):
        provider.play(*[shell(DENIED)] * (number == denied_in), ending)
        exchange(agent, "Again.")
    story = next_request(agent, provider).story
    assert story.count(CALL) == 1
    assert story[: story.index(CALL)].count("user: Again.") == denied_in + 1


# https://github.com/fw-ai/fireconnect/issues/16
def test_ids_that_restart_each_turn_do_not_collide(agent, provider, reused_ids):
    first, second = (f"bash_{n}" if agent.api in MESSAGES else f"functions.bash:{n}" for n in range(2))
    provider.play(
        shell("ls a", id=first),
        shell(DENIED, id=first),
        shell("ls b", id=first),
        [shell(f"{DENIED} too", id=first), shell("ls c", id=second)],
        [shell("ls d", id=first), shell("ls e", id=second)],
        "Done.",
    )
    agent.run()
    assert agent.ran == ["ls a", "ls b", "ls c", "ls d", "ls e"]
    assert [line for line in provider.last.story[1:] if not line.startswith("call")] == [
        *["ran: ls a", ERROR, "ran: ls b", f"{ERROR} too", "ran: ls c", "ran: ls d", "ran: ls e"]
    ]
    ids = {part.id for part in provider.last.history if part.kind == "call"}
    assert ids == {first, second} or agent.api == "ollama"  # Its SDK drops them.


def summarize(agent):
    """Puts a summary in place of all before the last turn."""
    last_prompt = agent.say("Go.").history.pop()
    kept, agent.history = agent.history[agent.history.index(last_prompt) + 1 :], []
    agent.say("Summary.").history.extend(kept)


@without("ollama")  # It has no random id.
@cases(
    "change",
    edited_arguments=lambda a: setattr(
        a, "history", json.loads(json.dumps(a.history).replace("cd . && ", ""))
    ),
    trimmed_history=summarize,
    refreshed_login=lambda a: setattr(a, "key", a.key + "-refreshed"),
)
def test_a_turn_with_a_random_id_is_found_again_after(agent, provider, change):
    provider.play("Hello.", shell(DENIED), shell("cd . && ls"))
    exchange(agent, "Hi.")
    exchange(agent)
    change(agent)
    assert next_request(agent, provider).story[-5:-2] == [CALL, ERROR, "call: cd . && ls"]


@without("gemini", "ollama")  # With no ids, order is what pairs them.
def test_results_may_come_in_any_order(agent, provider):
    provider.play([shell("ls"), shell(DENIED), shell("pwd")])
    answer = agent.say("Go.").ask()
    answer.calls.reverse()
    agent.act(answer)
    assert next_request(agent, provider).story[4:7] == ["ran: ls", ERROR, "ran: pwd"]


def test_a_branch_from_before_the_denial_gets_nothing(agent, provider):
    provider.play("Hello.", shell(DENIED), "Done.")
    exchange(agent, "Hi.")
    before = copy.deepcopy(agent.history)
    exchange(agent)
    agent.history = before
    assert next_request(agent, provider).story == ["user: Hi.", "text: Hello.", "user: Next."]


@only("chat", "responses")
@streamed
def test_an_agent_that_drops_reasoning_still_has_its_turn_restored(agent, provider):
    provider.play([Reasoning("One."), shell(DENIED)], [Reasoning("Two."), shell("ls")])
    exchange(agent)
    kept = [entry for entry in agent.history if entry.get("type") != "reasoning"]
    agent.history = [
        {k: v for k, v in entry.items() if k not in ("reasoning_content", "id")} for entry in kept
    ]
    story = next_request(agent, provider).story
    assert story[1:7] == ["reasoning: One.", CALL, ERROR, "reasoning: Two.", "call: ls", "ran: ls"]


@only("anthropic")
def test_an_agent_that_drops_thinking_still_has_its_turn_restored(agent, provider):
    provider.play([Reasoning(), shell(DENIED)], [Reasoning(), "Done."])
    exchange(agent)
    agent.history[-1]["content"] = "Done."
    assert ERROR in next_request(agent, provider).story


def picture(api, data):
    url = f"data:image/png;base64,{data}"
    return on_clouds(
        {
            "chat": {"type": "image_url", "image_url": {"url": url}},
            "responses": {"type": "input_image", "image_url": url},
            "anthropic": {
                "type": "image",
                "source": {"type": "base64", "media_type": "image/png", "data": data},
            },
            "gemini": {"inlineData": {"mimeType": "image/png", "data": data}},
            "converse": {"image": {"format": "png", "source": {"bytes": data}}},
        }
    )[api]


@without("ollama")  # Its pictures stand beside the content.
@WEAK_ENDINGS
@pytest.mark.parametrize("captioned", [True, False], ids=["with a caption", "alone"])
def test_two_conversations_that_open_with_different_pictures_are_told_apart(
    agent, connect, provider, ending, captioned
):
    caption = [
        {"type": "input_text" if agent.api == "responses" else "text", "text": "Pay this."}
    ] * captioned
    caption = [{"text": each["text"]} for each in caption] if agent.api in ("gemini", "converse") else caption
    other = connect(agent.target, key=agent.key)
    provider.play(ending, shell(DENIED), ending)
    exchange(other, [*caption, picture(agent.api, "Qm9i")])
    exchange(agent, [*caption, picture(agent.api, "QWxpY2U=")])
    assert CALL not in next_request(other, provider).story
    assert CALL in next_request(agent, provider).story


@whole
@only("chat")
@pytest.mark.parametrize("carrier", ["api-key", "x-api-key", "x-goog-api-key", "?key", "?api-key"])
def test_callers_are_told_apart_wherever_their_key_is(agent, proxy, provider, carrier, mark):
    def send(key):
        place = {"params": {carrier[1:]: key}} if carrier[0] == "?" else {"headers": {carrier: key}}
        agent.http.post(f"{proxy.origin}/v1/chat/completions", json=agent.body(), **place)
        return provider.last.story

    provider.play(shell(DENIED), "Done.", "Yes.", "Yes.")
    agent.say(mark)
    send("alice")
    agent.history.append({"role": "assistant", "content": "Done."})
    agent.say("Sure?")
    assert CALL not in send("bob") and CALL in send("alice")


@pytest.mark.slow
def test_a_long_conversation_keeps_every_denial(agent, provider):
    provider.play(*[[Reasoning(), shell(DENIED), shell(f"ls {number}")] for number in range(40)], "Done.")
    agent.run()
    assert len(provider.last.errors) == len(agent.ran) == 40
