"""An `ask` that waits for its answer, from the model's turn to the agent's SDK."""

import pytest

from tests.console.rig import by_link, by_name, in_background, waiting
from tests.support.marks import only, streamed, whole
from tests.support.program import ASKED, eventually
from tests.support.script import by_history, shell

ONE_TRY = by_history(shell(ASKED), "Done.")


@pytest.fixture(scope="session")
def holding(serve_for_session):
    proxy = serve_for_session(policy=waiting(120), config={"keepalive_seconds": 0.1})
    return proxy, by_link(proxy)


def test_approval_releases_the_held_call_once(holding, provider, connect):
    proxy, console = holding
    agent = connect(proxy)
    provider.play(shell(ASKED), shell(ASKED), "Done.")
    run = in_background(agent.run)
    (first,) = eventually(console.pending)
    assert not agent.ran
    console.do(f"/decisions/{first}/approve")
    (second,) = eventually(console.pending)
    assert (agent.ran, provider.last.errors) == ([ASKED], [])
    assert console.post(f"/decisions/{first}/approve").status_code == 409
    console.do(f"/decisions/{second}/refuse")
    assert run.result(60).text == "Done."
    assert agent.ran == [ASKED]
    assert "approved and released" in console.read(f"/decisions/{first}")


def test_a_refusal_reaches_the_model_with_the_approvers_words(holding, provider, connect):
    proxy, console = holding
    agent = connect(proxy)
    provider.play(shell(ASKED), shell("ls"), "Done.")
    run = in_background(agent.run)
    (ask,) = eventually(console.pending)
    console.do(f"/decisions/{ask}/refuse", words="Not on a Friday — use “staging”.")
    assert run.result(60).text == "Done."
    assert agent.ran == ["ls"]
    assert "Not on a Friday — use “staging”." in provider.last.errors[0]
    assert "local refused: Not on a Friday" in console.read(f"/decisions/{ask}")


@streamed
def test_the_stream_is_kept_alive_meanwhile(holding, provider, connect):
    proxy, console = holding
    agent = connect(proxy)
    provider.play(ONE_TRY)
    run = in_background(agent.run)
    (ask,) = eventually(console.pending)
    eventually(lambda: agent.received.count(b"data:") > 20)  # The turn itself has a handful of events.
    assert b"sensitive" not in agent.received
    console.do(f"/decisions/{ask}/approve")
    assert run.result(60).text == "Done."


@only("anthropic")
@streamed
def test_the_command_answers_a_held_call(holding, provider, connect):
    proxy, console = holding
    agent = connect(proxy)
    provider.play(ONE_TRY)
    run = in_background(agent.run)
    (ask,) = eventually(console.pending)
    proxy.cli("allow", ask)
    run.result(60)
    assert agent.ran == [ASKED]


def test_after_the_time_runs_out_a_late_approval_lets_the_next_try_through(shared, provider, connect):
    proxy = shared(policy=waiting(0.2))
    agent = connect(proxy)
    provider.play(shell(ASKED), "I need approval.", shell(ASKED), shell(ASKED), "Done.")
    assert agent.run().text == "I need approval."
    (error,) = provider.last.errors
    assert not agent.ran and "requires approval" in error
    proxy.cli("allow", error.partition("callgate allow ")[2][:16])
    agent.run("Try again.")
    assert agent.ran == [ASKED]


@only("chat")
@streamed
def test_the_waits_of_one_response_share_one_allowance(serve, provider, connect, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import proxy.judging.gate\nproxy.judging.gate.MAX_WAIT_SECONDS = 0.5"
    )
    agent = connect(serve(policy=waiting(120), env={"PYTHONPATH": str(tmp_path)}))
    provider.play([shell(f"{ASKED} a"), shell(f"{ASKED} b")], shell(f"{ASKED} c"), "Nobody answered.")
    assert agent.run().text == "Nobody answered."
    assert len(provider.last.errors) == 3 and not agent.ran


@only("chat")
@whole
def test_retries_share_one_request_and_one_release(holding, provider, connect):
    proxy, console = holding
    agents = [connect(proxy, key="sk-retrying") for _ in range(3)]
    provider.play(ONE_TRY)
    asked = len(proxy.log("--verdict", "ask"))
    runs = [in_background(agent.run) for agent in agents]
    eventually(lambda: len(proxy.log("--verdict", "ask")) == asked + 3)
    (ask,) = eventually(console.pending)
    console.do(f"/decisions/{ask}/approve")
    assert [run.result(60).text for run in runs] == ["Done."] * 3
    assert sorted(agent.ran for agent in agents) == [[], [], [ASKED]]


@only("responses")
@streamed
def test_one_replica_holds_and_another_answers(serve, postgres, provider, connect):
    store = postgres.database()
    holder, other = (serve(store=store, policy=waiting(120)) for _ in range(2))
    console, agent = by_name(other, "alice", "approver"), connect(holder)
    provider.play(ONE_TRY)
    run = in_background(agent.run)
    (ask,) = eventually(console.pending)
    console.do(f"/decisions/{ask}/approve")
    run.result(60)
    assert agent.ran == [ASKED]
    (released,) = eventually(lambda: holder.log("--outcome", "approved"))
    assert released["id"] == ask and not holder.log("--verdict", "allow")


@only("chat")
@streamed
def test_an_exception_releases_the_held_call_and_the_next(serve, provider, connect):
    proxy = serve(policy=None)
    console, agent = by_link(proxy), connect(proxy)
    console.save(f"rules: [{{id: careful, effect: ask, command: {ASKED}, wait: 120}}]")
    eventually(lambda: "is now in force" in proxy.stderr)
    provider.play(ONE_TRY)
    run = in_background(agent.run)
    (ask,) = eventually(console.pending)
    console.do(f"/decisions/{ask}/exception")
    run.result(60)
    eventually(lambda: proxy.stderr.count("is now in force") == 2)
    again = connect(proxy)
    again.run()
    assert agent.ran == again.ran == [ASKED]
