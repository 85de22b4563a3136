"""Observe mode only logs."""

import pytest

from tests.support.marks import only, streamed, whole
from tests.support.program import DENIED, RULE, eventually
from tests.support.script import Call, Pause, Reply, Turn, shell


@pytest.fixture
def proxy(deploy):
    return deploy(mode="observe")


def test_a_call_that_would_be_denied_is_released_and_logged(agent, provider, proxy, mark):
    provider.play(shell(f"{DENIED} {mark}"), "Done.")
    agent.checked = False
    agent.run()
    assert agent.ran == [f"{DENIED} {mark}"] and not provider.last.errors
    (entry,) = eventually(lambda: proxy.log(containing=mark))
    assert (entry["verdict"], entry["rule"], entry["mode"]) == ("deny", RULE, "observe")


@streamed
def test_a_stream_passes_byte_for_byte(agent, provider):
    sent = []

    def keep(events):
        sent.extend([b": comment\n\n", *map(provider.apis[agent.api].frame, events)])
        return sent

    provider.play(Turn(shell(DENIED), "Late text.", Call("bash", '{"cut": "o'), edit=keep))
    assert agent.say("Go.").post().content == b"".join(sent)


def test_an_unreadable_body_passes(agent, provider):
    provider.play(Reply(b"not JSON"))
    reply = agent.say("Go.").post()
    assert (reply.status_code, reply.content) == (200, b"not JSON")


@streamed
def test_nothing_is_held(agent, provider):
    provider.play([shell(DENIED), Pause()])
    reply = agent.say("Go.").open()
    assert any(b"forbidden" in agent.received for _ in reply.iter_bytes())


@whole
@only("chat")
def test_unjudged_routes_pass(agent, provider):
    assert agent.post({}, path="/v1/threads/runs").json() == {"path": "/v1/threads/runs"}


@streamed
def test_entries_from_enforcing_are_still_restored(connect, own, provider):
    provider.play(shell(DENIED), shell("ls"), "Done.")
    enforcing = own()
    agent = connect(enforcing)
    agent.act(agent.say("Go.").ask())
    for member in getattr(enforcing, "members", [enforcing]):
        member.args += ["--mode", "observe"]
    enforcing.restart()
    agent.ask()
    assert f"error: {DENIED}" in provider.last.story
