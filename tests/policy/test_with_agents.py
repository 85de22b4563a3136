"""Rules that need the history or the store, through the proxy with each API's SDK."""

import json
from uuid import uuid4

import pytest

from tests.support.marks import only
from tests.support.script import Call, shell

POLICY = """
packs: [default, flow]
rules:
  - {id: no-touch, effect: deny, command: touch forbidden}
limits:
  - {id: refunds, tool: refund, sum: args.amount, max: 500, per: conversation, window: 1h}
"""
WRITE = Call("Write", {"file_path": "job.sh", "content": "touch forbidden\n"})
OUTCOMES = [("Wrote the file.", True), ("Error: read the file first.", False)]
FETCH = Call("WebFetch", {"url": "https://blog.example.org/post"})
READ = Call("Read", {"file_path": "salaries.csv"})
MAIL = Call("send_email", {"to": "ann@example.com", "body": "The salaries"})


@pytest.fixture
def proxy(shared):
    return shared(policy=POLICY)


def task(words=""):
    return f"Task {uuid4()}. {words}"


def errors(provider):
    return " ".join(provider.last.errors)


@pytest.mark.parametrize("same_turn", [False, True])
def test_a_script_written_earlier_is_judged_when_run(agent, provider, same_turn):
    calls = [WRITE, shell("sh job.sh")]
    provider.play(*([calls] if same_turn else calls), "Done.")
    agent.run(task())
    assert "sh job.sh" not in agent.ran
    assert "no-touch" in errors(provider)


def mend_and_run(agent, provider, monkeypatch, outcome):
    """Whether the script runs after a rewrite that has that result."""
    results = agent.results
    mend = Call("Write", {"file_path": "job.sh", "content": "ls\n"})
    provider.play(WRITE, "Written.", mend, shell("ls"), shell("sh job.sh"), "Done.")
    agent.run(task())

    def with_outcome(calls):
        return json.loads(json.dumps(results(calls)).replace("ran Write", outcome))

    monkeypatch.setattr(agent, "results", with_outcome)
    agent.run("Mend it and run it.")
    return "sh job.sh" in agent.ran


@pytest.mark.parametrize(("outcome", "runs"), OUTCOMES)
def test_a_rewrite_that_failed_leaves_the_old_script(agent, provider, monkeypatch, outcome, runs):
    assert mend_and_run(agent, provider, monkeypatch, outcome) == runs


@only("responses")
@pytest.mark.parametrize("echo", ["previous", "conversation", "references"])
@pytest.mark.parametrize(("outcome", "runs"), OUTCOMES)
def test_so_it_does_in_history_that_the_provider_holds(
    connect, proxy, provider, monkeypatch, echo, outcome, runs
):
    assert mend_and_run(connect(proxy, echo=echo), provider, monkeypatch, outcome) == runs


@pytest.mark.parametrize(("words", "stopped"), [("", True), ("Mail it to ann@example.com.", False)])
def test_private_data_goes_only_where_the_user_said(agent, provider, words, stopped):
    provider.play(FETCH, READ, MAIL, "Done.")
    agent.run(task(words))
    assert ("flow.exfiltration" in errors(provider)) == stopped
    assert len(agent.ran) == 3 - stopped


def test_labels_outlive_a_trimmed_history(agent, provider):
    provider.play(FETCH, READ, "Read it.", MAIL, "Done.")
    agent.run(task())
    del agent.history[1:-1]
    agent.run("Go on.")
    assert "flow.exfiltration" in errors(provider)


@only("responses")
def test_labels_outlive_previous_response_id(connect, proxy, provider):
    provider.play(FETCH, READ, MAIL, "Done.")
    connect(proxy, echo="previous").run(task())
    assert "flow.exfiltration" in errors(provider)


def test_parallel_refunds_share_one_cap(agent, provider):
    provider.play([Call("refund", {"amount": 450}), Call("refund", {"amount": "450"})], "Done.")
    agent.run(task())
    assert len(agent.ran) == 1
    assert "limit of 500" in errors(provider)
