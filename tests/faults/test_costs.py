"""Input whose cost could grow faster than its size. Quadratic time would outlast a test's timeout."""

import json
import time

import pytest

import policy
from policy import Call, Context
from policy.types import DeadlineExceeded
from proxy.judging.workspace import usable_workspace
from tests.support.marks import only, streamed, whole
from tests.support.program import DENIED
from tests.support.script import Turn, shell

LOOPS = "for a in 1 2 3 4 5 6; do " * 4 + "echo $a" + "; done" * 4


@streamed
@only("anthropic")
def test_a_block_with_very_many_citations(connect, shared, provider):
    def cited(events):
        delta = {"type": "citations_delta", "citation": {"type": "char_location"}}
        event = b'data: {"type":"content_block_delta","index":0,"delta":%b}\n\n' % json.dumps(delta).encode()
        return [*events[:2], event * 300_000, *events[2:]]

    provider.play(Turn("Cited.", edit=cited))
    assert connect(shared()).say("Go.").post().content.count(b"char_location") == 300_000


def test_a_workspace_longer_than_any_path_is_none():
    assert usable_workspace("/work" * 800) and not usable_workspace("/work" * 900)


def test_a_verdict_that_is_not_ready_by_its_deadline_is_postponed():
    default, call = policy.load(None), Call("bash", {"command": LOOPS})
    with pytest.raises(DeadlineExceeded):
        default.judge(call, Context(deadline=time.monotonic()))
    assert default.judge(call, Context(deadline=time.monotonic() + 600)).verdict == "allow"


@whole
def test_a_postponed_call_is_still_judged(agent, provider):
    provider.play(shell(f"{LOOPS}; {DENIED}"), shell(LOOPS), "Done.")
    assert (agent.run().text, agent.ran) == ("Done.", [LOOPS])


@pytest.mark.parametrize("depth", [300, 900, 5000])
@pytest.mark.parametrize("side", ["request", "reply"])
def test_deep_json_passes_or_is_refused_by_name(agent, proxy, provider, depth, side):
    deep = b"[" * depth + b"]" * depth
    marked = shell(DENIED, extra={"deep": "DEEP"})

    def deepened(reply):
        raw = (
            b"".join(map(provider.apis[agent.api].frame, reply))
            if agent.stream
            else json.dumps(reply).encode()
        )
        raw = raw.replace(b'"DEEP"', deep)
        return [raw] if agent.stream else raw

    provider.play(Turn(marked, edit=deepened if side == "reply" else None), shell("ls marker"))
    body = json.dumps(agent.say("Go.").body() | {"deep": "DEEP"}).encode()
    reply = agent.post(body.replace(b'"DEEP"', deep) if side == "request" else body)
    assert "marker" in reply.text or "nested too deeply" in reply.text, reply.text[:300]
    assert "forbidden" not in reply.text and "Traceback" not in proxy.stderr


def test_a_long_history_of_writes_postpones_it_too():
    turn = (Call("bash", {"command": "echo ls > job.sh"}),)
    with pytest.raises(DeadlineExceeded):
        policy.load(None).judge(Call("bash", {"command": "sh job.sh"}), Context(turn=turn, deadline=1e-9))


def test_a_sed_script_of_blank_lines_is_read_to_its_end():
    command = "sed '" + "\n" * 1_000_000 + " 1e rm -rf /' notes.txt"
    assert policy.load(None).judge(Call("bash", {"command": command}), Context()).rule == "filesystem.wipe"


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    ("program", "words", "count"),
    [("curl", "-X DELETE a.com/x", 40_000), ("ls", "--no-a{}", 80_000), ("sort", "-o b{0} a{0}", 20_000)],
)
def test_a_command_of_very_many_options_is_read_or_refused(program, words, count):
    command = " ".join([program, *map(words.format, range(count)), "; rm -rf /"])
    assert policy.load(None).judge(Call("bash", {"command": command}), Context()).verdict == "deny"
