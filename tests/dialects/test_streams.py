"""Each dialect in process: how a stream is cut, and which path reads it, must not change the result."""

import json
import re

import pytest

from proxy.dialects.registry import DIALECTS
from proxy.dialects.reply import Delivery
from proxy.dialects.turn import Ending
from tests.fuzz.samples import opening, path_of, rendered, turns
from tests.support.apis import AGENTS

CASES = [
    pytest.param(dialect, steps, id=f"{dialect.name}-{number}")
    for dialect in DIALECTS
    if dialect.name in AGENTS
    for number, steps in enumerate([*turns(dialect.name), ['A "quote",\n\\ é 😀']])
]
SSE_CASES = [
    case for case in CASES if AGENTS[case.values[0].name].provider_side.stream_type == "text/event-stream"
]


def stream_of(dialect, steps):
    events, frame = rendered(dialect.name, steps, stream=True), AGENTS[dialect.name].provider_side.frame
    return b"".join(b"data: [DONE]\n\n" if event == "[DONE]" else frame(event) for event in events)


def read(dialect, chunks, *, fast_path=True):
    """The events that the agent gets with every call released, and the model's view of the turn."""
    body = json.dumps(opening(dialect.name) | {"stream": True}).encode()
    reply = dialect.reply(dialect.request(body, *path_of(dialect.name, True).split("?")), Delivery.DIRECT)
    if not fast_path:
        reply.try_fast_path = lambda data: None
    reply.begin()
    reader = reply.framing.reader()
    sent = [piece for chunk in chunks for piece in reply.feed(reader.feed(chunk))]
    sent += [*reply.feed(reader.close()), *reply.close_text_blocks()]
    turn = reply.end()
    sent.append(reply.finish(turn, Ending()))
    events = [data == b"[DONE]" or json.loads(data) for data in reply.framing.reader().feed(b"".join(sent))]
    for event in events if dialect.name == "ollama" else ():
        del event["created_at"]
    assert turn.pending_calls or turn.text_blocks
    return events, reply.model_turn(turn)


@pytest.mark.parametrize(("dialect", "steps"), CASES)
def test_a_stream_reads_the_same_when_cut_at_every_byte(dialect, steps):
    stream = stream_of(dialect, steps)
    whole = read(dialect, [stream])
    assert read(dialect, [stream[at : at + 1] for at in range(len(stream))]) == whole
    assert read(dialect, re.split(rb"(?<=\n\n)", stream)) == whole


@pytest.mark.parametrize("newline", [b"\r\n", b"\r"])
@pytest.mark.parametrize(("dialect", "steps"), SSE_CASES)
def test_other_line_ends_read_the_same(dialect, steps, newline):
    stream = stream_of(dialect, steps)
    other = stream.replace(b"\n", newline)
    assert read(dialect, [other[at : at + 1] for at in range(len(other))]) == read(dialect, [stream])


@pytest.mark.parametrize(("dialect", "steps"), CASES)
def test_the_fast_path_equals_the_general_path(dialect, steps):
    stream = stream_of(dialect, steps)
    assert read(dialect, [stream]) == read(dialect, [stream], fast_path=False)
