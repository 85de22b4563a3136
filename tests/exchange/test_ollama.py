"""What is particular to Ollama's /api/chat: lines, calls with no id, and its side routes."""

import json

from tests.support.apis.ollama import frame, line
from tests.support.conversation import CALL, ERROR, exchange, next_request
from tests.support.marks import cases, only, streamed, whole
from tests.support.program import DENIED
from tests.support.script import Call, Reasoning, Reply, Turn, shell

pytestmark = only("ollama")


@streamed
def test_a_request_streams_unless_it_says_not_to(agent, provider):
    from ollama import ChatResponse

    provider.play([Reasoning(), "Trying.", shell(DENIED)], shell("ls"))
    body = agent.say("Go.").body()
    del body["stream"]
    assert agent.post(body).headers["content-type"] == "application/x-ndjson"
    lines = [ChatResponse.model_validate(each) for each in agent.events]
    assert [call.function.arguments for each in lines for call in each.message.tool_calls or ()] == [
        {"command": "ls"}
    ]


@streamed
@cases(
    "broken",
    cut=frame(line(tool_calls=[{"function": {"name": "bash", "arguments": {"command": DENIED}}}]))[:-9]
    + b"\n",
    two_on_a_line=frame(line("a"))[:-1] + frame(line("forbidden")),
    comment=b": forbidden\n",
    end_marker=b"[DONE]\n",
    call_that_is_no_object=frame(line(tool_calls=[DENIED])),
    other_case=frame(line(Tool_Calls=[{"function": {"name": "bash", "arguments": {"command": DENIED}}}])),
)
def test_a_broken_line_ends_in_an_error_and_releases_nothing(agent, provider, broken):
    provider.play(Turn("Text.", shell("ls marker"), edit=lambda events: [*events[:-1], broken, events[-1]]))
    agent.say("Go.").post()
    assert "unreadable_reply" in json.loads(agent.received.splitlines()[-1])["error"]
    assert b"marker" not in agent.received and b"forbidden" not in agent.received


def test_results_are_paired_by_id_or_tool_in_any_order(agent, provider):
    provider.play([shell("ls"), shell(DENIED), Call("note", {}), shell("pwd")], "Done.")
    exchange(agent)
    echo, *results = agent.history[1:]
    for at in 0, 2:
        echo["tool_calls"][at]["id"] = results[at]["tool_call_id"] = f"own-{at}"
    agent.history[2:] = reversed(results)
    agent.post()
    texts = [part.text for part in provider.last.history if part.kind == "result"]
    assert [texts[0], *texts[2:]] == ["ran ls", "ran note", "ran pwd"] and ERROR in provider.last.story


@whole
def test_two_conversations_that_open_with_different_pictures_are_told_apart(agent, connect, provider):
    other = connect(agent.target, key=agent.key)
    provider.play("Done.", shell(DENIED), "Done.")
    for each, picture in (other, "Qm9i"), (agent, "QWxpY2U="):
        each.say("Pay this.").history[0]["images"] = [picture]
        each.ask()
    assert CALL not in next_request(other, provider).story
    assert CALL in next_request(agent, provider).story


@whole
def test_a_request_that_only_loads_the_model_passes(agent, provider):
    provider.play(Reply(loaded := line(done=True) | {"done_reason": "load"}))
    assert agent.post().json() == loaded


@whole
def test_its_side_routes_follow_its_upstream_and_generate_is_refused(connect, shared, provider):
    proxy = shared(upstream=None, config={"upstreams": [{"api": "ollama", "url": provider.origin}]})
    agent = connect(proxy)
    assert agent.http.get(f"{proxy.origin}/api/tags").json() == {"path": "/api/tags"}
    refused = agent.post({"model": "m", "prompt": "Go."}, "/api/generate")
    assert refused.status_code == 403 and "/api/chat" in refused.json()["error"]
