"""`token_limit`, `batch` and `instructions`."""

import json

from tests.processors.support import (
    BLOCKED,
    NOTICE,
    answer_with,
    lines_of,
    pausing_midway,
    read_until,
    said,
    streamed_text,
    system_of,
    with_system,
)
from tests.support.marks import cases, streamed
from tests.support.script import Pause, Reasoning, Turn, shell

LIMITS = {"token_limit": {"max_reply": 3, "max_result": 5, "max_request": 200}}


def test_a_long_reply_is_cut_like_one_at_the_models_own_limit(guarded, connect, provider):
    provider.play([Reasoning(), "Größer als zwölf Bytes.", shell("ls")], "Short.")
    agent = connect(guarded(LIMITS))
    answer = agent.run()
    assert (answer.text, answer.stop, answer.calls) == ("Größer als", "length", [])
    assert agent.run("Go on.").text == "Short."


@streamed
def test_the_provider_is_not_left_writing_what_is_cut(guarded, connect, provider):
    provider.play(pausing_midway("word " * 20, Pause()))
    assert connect(guarded(LIMITS)).run().text == "word word wo"
    assert provider.last.hung_up.wait(30)


def test_a_long_result_is_cut_at_a_line_and_alike_on_every_turn(guarded, connect, provider):
    provider.play(shell("ls"), "Seen.", "Bye.")
    agent = connect(guarded(LIMITS))
    answer_with(agent, agent.say("Go.").ask(), "first line\nsecond line\nthird line")
    agent.ask()
    agent.run("More.")
    cut = ["first line\n[callgate cut this result at about 5 tokens.]"]
    assert said(provider.requests[1], "result") == said(provider.last, "result") == cut


def test_a_long_request_is_blocked(guarded, connect, provider):
    answer = connect(guarded(LIMITS)).run("word " * 200)
    assert NOTICE.fullmatch(answer.text)[2] == "It has about 250 tokens, and the limit is 200."
    assert not provider.requests


def test_a_limit_can_block_instead(guarded, connect, provider):
    provider.play("Far more than three tokens.")
    assert connect(guarded({"token_limit": {"max_reply": 3, "strategy": "block"}})).run().stop in BLOCKED


def letter_by_letter(events):
    for event in events:
        sent = json.dumps(event) if isinstance(event, dict) else ""
        if text := streamed_text(f"data: {sent}"):
            yield from (json.loads(sent.replace(text, letter)) for letter in text)
        else:
            yield event


def test_batch_joins_chunks_by_count(guarded, connect, provider, stream):
    provider.play(Turn("abcdefghij", edit=(lambda events: [*letter_by_letter(events)]) if stream else None))
    agent = connect(guarded({"batch": {"chunks": 4, "seconds": 5}}))
    assert agent.run().text == "abcdefghij"
    if stream:
        chunks = (streamed_text(f"data: {json.dumps(event)}") for event in agent.events)
        assert [*filter(None, chunks)] == ["abcd", "efgh", "ij"]


@streamed
def test_batch_lets_go_in_time_while_the_provider_is_silent(guarded, connect, provider):
    pause = Pause()
    provider.play(pausing_midway("abcdef", pause))
    lines = lines_of(connect(guarded({"batch": {"chunks": 100, "seconds": 0.05}})).say("Go."))
    assert read_until(lines, "c") == "abc"
    pause.resume()
    assert read_until(lines, "f") == "def"


def test_one_entry_does_not_replace_anothers_instructions(guarded, connect, provider):
    provider.play("Done.")
    proxy = guarded(
        {"instructions": {"text": "First."}}, {"instructions": {"text": "Second.", "replace": True}}
    )
    with_system(connect(proxy), "Be Ada.").run()
    assert "".join(system_of(provider.last).split()) == "First.Second."


@cases(
    "replace, own, expected",
    added=(False, "Be Ada.", "BeAda.Bebrief."),
    alone=(False, "", "Bebrief."),
    in_its_place=(True, "Be Ada.", "Bebrief."),
)
def test_instructions_reach_the_model_in_every_round_and_never_the_agent(
    guarded, connect, provider, replace, own, expected
):
    provider.play(shell("touch forbidden"), shell("ls"), "Done.")
    agent = connect(guarded({"instructions": {"text": "Be brief.", "replace": replace}}))
    (with_system(agent, own) if own else agent).run()
    assert ["".join(system_of(request).split()) for request in provider.requests] == [expected] * 3
    assert b"Be brief" not in agent.received
