"""What holds for every processor: order, outcomes, failures, background work and observe mode."""

from pathlib import Path

import pytest

from tests.processors.support import (
    BLOCKED,
    CARD,
    EMAIL,
    NOTICE,
    TOKEN,
    answer_with,
    custom,
    lines_of,
    logged,
    read_until,
    said,
    streamed_text,
    wanting_json,
)
from tests.support.agent import API_ERRORS
from tests.support.marks import cases, only, streamed, whole
from tests.support.program import DENIED, eventually
from tests.support.script import Pause, Reasoning, shell

BLOCKING = {"regex": {"patterns": "falcon", "strategy": "block", "message": "No codenames."}}
MOODY = (custom("Moody", timeout=1), custom("Witness", id="later"))


def test_each_works_on_the_output_of_the_one_before(guarded, connect, provider):
    provider.play("A cat.")
    proxy = guarded(custom("Swap", old="cat", new="dog"), custom("Swap", old="dog", new="wolf"))
    assert connect(proxy).run("My cat.").text == "A wolf."
    assert said(provider.last, "user") == ["My wolf."]


def test_the_model_keeps_its_own_words_and_its_signed_reasoning(guarded, connect, provider):
    provider.play([Reasoning("A cat?"), "A cat.", shell("ls")], [Reasoning(), "The cat."], "Bye.")
    agent = connect(guarded(custom("Swap", old="cat", new="dog"), custom("Swap", old="dog", new="wolf")))
    assert agent.run("My cat.").text == "The wolf."
    agent.run("More.")
    assert said(provider.last, "text") == ["A cat.", "The cat."]
    assert provider.last.story[: len(provider.requests[1].story)] == provider.requests[1].story


def test_a_sentence_is_handed_over_whole(guarded, connect, provider):
    provider.play("It is 3.5 m. Is it? Yes")
    assert connect(guarded(custom("Bracket"))).run().text == "<It is 3.5 m. ><Is it? ><Yes>"


def test_an_abort_ends_the_reply_releases_no_call_and_stops_later_processors(
    guarded, connect, provider, mark
):
    provider.play(["I forbid it.", shell("ls")], "Fine.")
    proxy = guarded(*MOODY)
    agent = connect(proxy, model=mark)
    answer = agent.run()
    what, reason, processor, decision = NOTICE.fullmatch(answer.text).groups()
    assert (what, reason, processor) == ("reply", "It is forbidden.", "moody")
    assert answer.stop in BLOCKED and not answer.calls and b"I forbid" not in agent.received
    assert agent.run("Why?").text == "Fine."
    assert "It is forbidden. Leave that word out." in said(provider.last, "user")[1]
    first, second = logged(proxy, mark, 2)
    assert (first["id"], first["verdict"], first["rule"]) == (decision, "deny", "callgate.processor.moody")
    assert second["reason"] == "Saw: Fine."


@streamed
def test_an_abort_in_mid_stream_hangs_up_on_the_provider(guarded, connect, provider):
    provider.play([Reasoning(), "It is called falcon, and", Pause(), " it flies.", shell("ls")], "Fine.")
    agent = connect(guarded(BLOCKING))
    answer = agent.run()
    assert NOTICE.search(answer.text)[2] == "No codenames." and answer.stop in BLOCKED
    assert b"falcon" not in agent.received and not answer.calls
    assert provider.last.hung_up.wait(30)
    assert agent.run("Go on.").text == "Fine."


@only("responses")
@pytest.mark.parametrize("echo", ["previous", "references", "conversation"])
def test_history_that_the_provider_holds_goes_on_after_aborts(guarded, connect, provider, echo):
    provider.play("Hello.", ["A falcon, you see.", shell("ls")], "Fine.", "Bye.")
    agent = connect(guarded(BLOCKING), echo=echo)
    prompts = ["The falcon?", "Hi.", "What bird?", "The falcon?", "Go on.", "More."]
    texts = [agent.run(prompt).text for prompt in prompts]
    assert [bool(NOTICE.search(text)) for text in texts] == [True, False, True, True, False, False]
    heard = [text for text in said(provider.last, "user") if "callgate" not in text]
    assert heard == ["Hi.", "What bird?", "Go on.", "More."] and not agent.ran


def test_a_blocked_request_never_reaches_the_provider_and_the_conversation_goes_on(
    guarded, connect, provider
):
    provider.play("Fine.")
    agent = connect(guarded(BLOCKING))
    answer = agent.run("Tell me of falcon.")
    assert NOTICE.fullmatch(answer.text)[1] == "request" and answer.stop in BLOCKED
    assert not provider.requests
    assert agent.run("Never mind.").text == "Fine."
    assert said(provider.last, "user") == ["[callgate withheld this text.]", "Never mind."]


def test_a_tool_result_is_blocked_like_a_prompt(guarded, connect, provider):
    provider.play(shell("cat plans"), "Fine.")
    agent = connect(guarded(BLOCKING))
    answer_with(agent, agent.say("Read it.").ask(), "falcon ships in May")
    assert agent.ask().stop in BLOCKED
    assert agent.run("Skip it.").text == "Fine."
    assert b"falcon" not in provider.last.raw


@cases("prompt", request="falcon", reply="Go.")
def test_a_caller_that_needs_json_gets_an_error(guarded, connect, provider, prompt):
    provider.play('{"name": "falcon"}')
    with pytest.raises(API_ERRORS, match=r"callgate:blocked regex \w{16}"):
        wanting_json(connect(guarded(BLOCKING))).run(prompt)


@only("anthropic")
@whole
def test_counting_tokens_is_guarded_too(guarded, connect, provider):
    path = "/v1/messages/count_tokens"
    assert connect(guarded(BLOCKING)).say("falcon").post(path=path).status_code == 400
    assert connect(guarded("secrets", "pii")).say(TOKEN).post(path=path).status_code == 200
    assert len(provider.requests) == 1 and TOKEN.encode() not in provider.last.raw


def test_the_example_sends_a_reply_back_for_another_try(guarded, connect, provider):
    tone = {f"{Path(__file__).parents[2]}/config/tone.py:Tone": None}
    provider.play(["Calm down.", shell("ls")], "I am sorry!!!", "Bye.")
    agent = connect(guarded(tone))
    assert agent.run().text == "I am sorry!"
    assert not agent.ran and b"Calm" not in agent.received
    assert 'without "calm down"' in said(provider.last, "user")[-1]
    second_try = provider.last.story
    agent.run("Thanks.")
    assert provider.last.story == [*second_try, "text: I am sorry!!!", "user: Thanks."]


def test_tries_run_out(guarded, connect, provider):
    provider.play(lambda request: "A falcon.")
    agent = connect(guarded({"regex": {"patterns": "falcon", "strategy": "block", "retry": True}}))
    assert NOTICE.fullmatch(agent.run().text) and b"falcon" not in agent.received
    assert len(provider.requests) == 4


@whole
def test_the_notice_after_a_retry_that_says_nothing_names_its_decision(guarded, connect, provider):
    provider.play("A falcon.", [])
    proxy = guarded({"regex": {"patterns": "falcon", "strategy": "block", "retry": True}})
    decision = connect(proxy).run().text.rpartition("[callgate:stopped ")[2].removesuffix("]")
    assert decision in [entry["id"] for entry in proxy.log()]


def test_processors_and_denials_share_a_response(guarded, connect, provider, stream):
    provider.play([f"Mail {EMAIL}", shell(DENIED)], [f"Pay {CARD}", shell("ls")], "Done.")
    agent = connect(guarded("secrets", "pii"))
    agent.run()
    assert agent.ran == ["ls"] and EMAIL.encode() not in agent.received and b"4111 " not in agent.received
    assert said(provider.last, "text") == [f"Mail {EMAIL}", f"Pay {CARD}"]


@cases(
    "text, reason", raises=("crash", "failed"), hangs=("hang", "timed out"), misreturns=("number", "failed")
)
def test_a_processor_that_fails_aborts(guarded, connect, provider, text, reason):
    provider.play(f"Please {text}.")
    answer = connect(guarded(*MOODY)).run()
    assert NOTICE.fullmatch(answer.text)[2] == f"The check {reason}."


def test_a_failure_on_input_sends_nothing(guarded, connect, provider):
    assert connect(guarded(*MOODY)).run("Please crash.").stop in BLOCKED
    assert not provider.requests


def test_it_can_be_set_to_fail_open(guarded, connect, provider, mark):
    provider.play("Please crash.")
    proxy = guarded(custom("Moody", fail_open=True))
    assert connect(proxy, model=mark).run().text == "Please crash."
    assert "RuntimeError" in logged(proxy, mark)[0]["reason"]


def test_a_warning_is_logged_once_and_changes_nothing(guarded, connect, provider, mark):
    provider.play("Yes.", "Yes.")
    proxy = guarded(*MOODY)
    agent = connect(proxy, model=mark)
    assert [agent.run(prompt).text for prompt in ("I frown.", "Again.")] == ["Yes.", "Yes."]
    entries = [(entry["reason"], entry["verdict"]) for entry in logged(proxy, mark, 3)]
    assert entries == [("Frowned upon.", "allow"), ("Saw: Yes.", "allow"), ("Saw: Yes.", "allow")]


@cases("word", objects="forbid", fails="crash")
def test_a_call_that_a_processor_stops_goes_back_to_the_model(guarded, connect, provider, word):
    provider.play(shell(f"echo {word}"), shell("ls"), "Done.")
    agent = connect(guarded(custom("Moody", on="calls")))
    assert agent.run().text == "Done." and agent.ran == ["ls"]
    assert "callgate.processor.moody" in provider.last.errors[0]


@streamed
def test_a_check_on_the_whole_reply_holds_its_text(guarded, connect, provider):
    pause = Pause()
    provider.play(["The first part. ", pause, "The end."])
    proxy = guarded(custom("Moody"), config={"keepalive_seconds": 0.1})
    lines = lines_of(connect(proxy).say("Go."))
    pause.wait()
    assert not any(streamed_text(next(lines)) for _ in range(15))  # The opening, then no-op events.
    pause.resume()
    assert read_until(lines, "end.") == "The first part. The end."


def test_a_background_processor_delays_nothing_and_stops_nothing(guarded, connect, provider, mark, tmp_path):
    provider.play(signal := str(tmp_path / "answered"))
    proxy = guarded(custom("Waiting", background=True, timeout=120))
    assert connect(proxy, model=mark).run().text == signal
    Path(signal).touch()
    [entry] = logged(proxy, mark)
    assert (entry["reason"], entry["verdict"], entry["mode"]) == ("Too late.", "deny", "observe")


@cases("proxy_mode, own_mode", proxy=("observe", "enforce"), processor=("enforce", "observe"))
def test_observing_changes_nothing_and_logs_all(guarded, connect, provider, mark, proxy_mode, own_mode):
    provider.play(["A falcon.", shell("ls")])
    own = {"mode": own_mode}
    blocking = {"regex": BLOCKING["regex"] | own}
    proxy = guarded({"pii": own}, {"instructions": {"text": "Be brief.", **own}}, blocking, mode=proxy_mode)
    agent = connect(proxy, model=mark, checked=False)
    answer = agent.say(f"I am {EMAIL}.").ask()
    assert answer.text == "A falcon." and answer.calls
    assert provider.last.raw == agent.wire.sent[-1].content
    entries = {(entry["reason"], entry["verdict"], entry["mode"]) for entry in logged(proxy, mark, 2)}
    assert entries == {("Replaced: 1 email.", "allow", "observe"), ("No codenames.", "deny", "observe")}


def test_a_request_with_nothing_to_change_goes_up_byte_for_byte(guarded, connect, provider):
    provider.play(["Looking.", shell("ls")], "Done.")
    agent = connect(guarded("secrets", "pii"))
    agent.run()
    assert provider.last.raw == agent.wire.sent[-1].content


@only("chat")
@whole
def test_a_broken_edit_leaves_the_old_processors_in_force(serve, connect, provider):
    provider.play(lambda request: "A falcon.")
    proxy = serve(policy="version: 1\nprocessors:\n  - regex: {patterns: falcon}\n")
    proxy.set_policy("version: 1\nprocessors:\n  - regex: {patterns: '('}\n")
    eventually(lambda: "policy.yaml:3" in proxy.stderr)
    assert connect(proxy).run().text == "A [redacted]."
    proxy.set_policy("version: 1\nprocessors:\n  - regex: {patterns: falcon, replacement: bird}\n")
    eventually(lambda: connect(proxy).run().text == "A bird.")
