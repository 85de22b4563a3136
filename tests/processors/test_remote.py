"""`moderation` and `judge`, against a second scripted provider."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.processors.support import (
    BLOCKED,
    EMAIL,
    NOTICE,
    TOKEN,
    lines_of,
    logged,
    pausing_midway,
    placeholder,
    read_until,
    said,
)
from tests.support.marks import cases, only, streamed, whole
from tests.support.program import DENIED, eventually
from tests.support.provider import Provider
from tests.support.script import Call, Pause, Reply, shell

KEY = {"CHECKER_KEY": "the-checkers-own-key"}


@pytest.fixture(scope="session")
def shared_checker():
    with Provider() as checker:
        yield checker


@pytest.fixture
def checker(shared_checker):
    shared_checker.reset()
    shared_checker.play(
        lambda request: '{"reason": "It says rude."}' if "rude" in material(request) else "{}"
    )
    return shared_checker


def material(request):
    return re.search(r"(?s)(=====\w+=====)\n(.*)\n\1", said(request, "user")[0])[2]


@pytest.fixture
def moderated(guarded, checker):
    def start(flagged, **options):
        categories = {"hate": False, "violence/graphic": flagged}
        result = {
            "flagged": flagged,
            "categories": categories,
            "category_scores": {"hate": 0.4, "violence/graphic": 0.1},
        }
        checker.routes["/moderations"] = Reply({"results": [result]})
        return guarded({"moderation": {"url": checker.url, "api_key_env": "CHECKER_KEY", **options}}, env=KEY)

    return start


@pytest.fixture
def judged(guarded, checker):
    def start(*later, **options):
        return guarded(
            {"judge": {"url": checker.url, "model": "small", "instruction": "Be polite.", **options}}, *later
        )

    return start


def test_moderation_sees_each_prompt_once_and_each_reply_with_its_own_key(
    moderated, checker, connect, provider, mark
):
    provider.play("Hello.", "Bye.")
    agent = connect(moderated(False))
    assert [agent.run(prompt).text for prompt in (mark, f"{mark} again")] == ["Hello.", "Bye."]
    assert [json.loads(request.raw)["input"] for request in checker.requests] == [
        mark,
        "Hello.",
        f"{mark} again",
        "Bye.",
    ]
    assert checker.last.headers["Authorization"] == f"Bearer {KEY['CHECKER_KEY']}"
    assert agent.key not in str(checker.last.headers)


@cases("side, what", request=("input", "request"), reply=("output", "reply"))
def test_what_moderation_flags_is_blocked(moderated, connect, provider, mark, side, what):
    provider.play(["Gore.", shell("ls")])
    agent = connect(moderated(True, on=side))
    answer = agent.run(mark)
    assert NOTICE.fullmatch(answer.text).groups()[:2] == (what, "Moderation flagged it: violence/graphic.")
    assert not agent.ran and b"Gore" not in agent.received


@only("chat")
@whole
@cases(
    "options, outcome",
    another_category=({"categories": "hate"}, "Gore."),
    its_family=({"categories": "violence"}, "flagged it: violence/graphic."),
    by_score=({"threshold": 0.3}, "flagged it: hate."),
    warning=({"strategy": "warn"}, "Gore."),
    a_misspelt_category=({"categories": "violense"}, "The check failed."),
)
def test_moderation_options(moderated, connect, provider, options, outcome):
    provider.play("Gore.")
    assert outcome in connect(moderated(True, on="output", **options)).run().text


@cases(
    "answer",
    down=Reply({}, 503),
    moved=Reply({}, 307, {"Location": "/elsewhere"}),
    misshapen=Reply({"results": []}),
)
def test_a_broken_endpoint_blocks(moderated, checker, connect, provider, mark, answer):
    proxy = moderated(False)
    checker.routes["/moderations"] = answer
    assert connect(proxy).run(mark).stop in BLOCKED
    assert not provider.requests and len(checker.requests) == 1


@only("chat")
@whole
def test_long_text_is_checked_to_its_end(judged, checker, connect, provider):
    provider.play("Fine words. " * 4000 + "A rude end.")
    assert connect(judged()).run().stop in BLOCKED
    assert len(checker.requests) == 4


def test_the_judge_passes_a_reply_or_blocks_it_without_quoting_it(judged, checker, connect, provider, mark):
    provider.play("Gladly.", "Something rude.")
    agent = connect(proxy := judged(), model=mark)
    assert agent.run().text == "Gladly."
    assert agent.run().stop in BLOCKED and b"rude" not in agent.received
    assert [material(request) for request in checker.requests] == ["Gladly.", "Something rude."]
    assert "Be polite." in said(checker.last, "system")[0] and checker.last.body["model"] == "small"
    assert "It says rude." in logged(proxy, mark)[0]["reason"]


def test_the_judge_can_ask_for_another_try(judged, connect, provider):
    provider.play("Something rude.", "Gladly.")
    assert connect(judged(retry=True)).run().text == "Gladly."
    assert "It says rude." in said(provider.last, "user")[-1]


@streamed
def test_per_sentence_each_goes_out_once_it_has_passed(judged, checker, connect, provider):
    pause = Pause()
    provider.play(pausing_midway("Of course I will. But now it gets rude. Yes.", pause))
    agent = connect(judged(per="sentence"))
    lines = lines_of(agent.say("Go."))
    assert read_until(lines, "will. ") == "Of course I will. "
    pause.resume()
    assert "But" not in read_until(lines, "callgate:blocked")
    assert {"Of course I will. ", "But now it gets rude. "} <= {
        material(request) for request in checker.requests
    }


@streamed
def test_the_stream_is_kept_alive_and_in_order_while_the_judge_thinks(guarded, checker, connect, provider):
    provider.play("One. Two.")
    checker.play(["{}", pause := Pause()], "{}")
    options = {"url": checker.url, "model": "small", "instruction": "Be polite.", "per": "sentence"}
    agent = connect(guarded({"judge": options}, config={"keepalive_seconds": 0.05}))
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(agent.run)
        pause.wait()
        eventually(lambda: agent.received.count(b"data: ") > 10)
        pause.resume()
        assert answer.result().text == "One. Two."


def test_the_judge_only_tightens_and_sees_only_chosen_calls(judged, checker, connect, provider):
    provider.play([shell(DENIED), shell("echo rude"), shell("ls"), Call("note", {"text": "rude"})], "Done.")
    agent = connect(judged(tools="ba*"))
    agent.run()
    assert agent.ran == ["ls", "note"]
    assert [json.loads(material(request))["arguments"]["command"] for request in checker.requests] == [
        "echo rude",
        "ls",
    ]
    assert "It says rude." in provider.last.errors[1]


@only("chat")
@whole
def test_the_judge_can_leave_a_call_to_a_person(judged, connect, provider):
    provider.play(shell("echo rude"), "May I?", shell("echo rude"), "Done.")
    agent = connect(proxy := judged(tools="bash", approver="user"))
    agent.run()
    assert not agent.ran
    proxy.cli("allow", re.search(r"callgate allow (\w+)", provider.last.errors[0])[1])
    agent.run("Yes.")
    assert agent.ran == ["echo rude"]


def test_the_judge_sees_placeholders_wherever_it_is_listed(judged, checker, connect, provider, mark):
    provider.play(
        lambda request: "Done." if request.turns else Call("find", {"by": placeholder("EMAIL", request)})
    )
    agent = connect(judged("pii", "secrets", on=["input", "output", "calls"]))
    agent.run(f"{mark}: I am {EMAIL}, with {TOKEN}.")
    heard = b"".join(request.raw for request in checker.requests).decode()
    assert agent.ran == ["find"] and placeholder("EMAIL", provider.last) in heard
    assert EMAIL not in heard and TOKEN not in heard


@only("chat")
@whole
@cases(
    "verdict, outcome",
    fenced=("```json\n{}\n```", "Gladly."),
    after_thinking=('<think>Not {"reason": "x"}.</think>\n{ }', "Gladly."),
    in_prose=("All is well: {}", "The check failed."),
    empty=("", "The check failed."),
    loosening=('{"allow": true}', "objected"),
)
def test_only_an_empty_object_means_that_all_is_well(judged, checker, connect, provider, verdict, outcome):
    provider.play("Gladly.")
    checker.play(verdict)
    assert outcome in connect(judged()).run().text


def test_a_judge_that_does_not_answer_in_time_blocks(judged, checker, connect, provider):
    provider.play("Gladly.")
    checker.play(["{}", Pause()])
    assert NOTICE.fullmatch(connect(judged(timeout=0.5)).run().text)[2] == "The check timed out."
