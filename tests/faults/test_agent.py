"""An agent that is slow, leaves, or sends too much."""

import gzip
import json
import resource
import socket
import sys
import zlib
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from urllib.parse import urlsplit

import brotli
import pytest

from proxy.transport.request_body import zstd
from tests.faults.vitals import vitals
from tests.faults.wire import bomb, head
from tests.support.apis.chat import chunk, completion
from tests.support.marks import cases, only, streamed, whole
from tests.support.program import DENIED, eventually
from tests.support.script import Pause, Turn, shell
from tests.support.sse import frame

CHAT = "/v1/chat/completions"
IMPATIENT = {"agent_timeout": 1, "provider_timeout": 1}


def sent(proxy, path, body, length=None):
    """A connection on which a request has been sent, or only its start if `length` is more."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(proxy.origin).port), timeout=60)
    start = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}\r\n\r\n"
    connection.sendall(start.encode() + body)
    return connection


def answer(connection):
    with HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, reply.read().decode()


def is_at_rest(proxy, idle):
    now = vitals(proxy)
    return now["sockets"] == 0 and now["tasks"] <= idle["tasks"]


@cases("path, status", judged=(CHAT, 408), evaluate=("/v1/evaluate", 408), passed=("/v1/files", 504))
def test_a_body_that_never_ends_is_refused(capped, wire, path, status):
    wire.does(lambda peer: None)
    with sent(capped(upstream=wire.url, config=IMPATIENT), path, b"{", 100) as connection:
        found, text = answer(connection)
    assert found == status and "_timeout" in text


@pytest.mark.parametrize("path", [CHAT, "/v1/evaluate", "/v1/files"])
def test_leaving_in_the_middle_of_a_request_leaves_nothing_behind(capped, wire, path):
    idle = vitals(proxy := capped(upstream=wire.url))
    wire.does(lambda peer: None)
    with ExitStack() as connections:
        for _ in range(4):
            connections.enter_context(sent(proxy, path, b"{", 100))
        eventually(lambda: vitals(proxy)["sockets"] >= 4)
    eventually(lambda: is_at_rest(proxy, idle))


@cases(
    "path, behaviour",
    streamed=(CHAT, lambda peer: peer.flood(head(), frame(chunk({"content": "x" * 9000})))),
    whole=(CHAT, lambda peer: peer.send(head(), json.dumps(completion({"content": "x" * 2**25})).encode())),
    passed=("/v1/embeddings", lambda peer: peer.flood(head(), b"x")),
)
def test_an_agent_that_never_reads_holds_the_provider_back_and_is_dropped(capped, wire, path, behaviour):
    idle = vitals(proxy := capped(upstream=wire.url, config={"agent_timeout": 1}))
    wire.does(behaviour)
    with sent(proxy, path, b"{}"):
        assert wire.ended.wait(60)
        eventually(lambda: is_at_rest(proxy, idle))
    assert vitals(proxy)["megabytes"] < idle["megabytes"] + 150


@streamed
def test_a_slow_reader_gets_all_of_a_long_answer_after_a_denial(connect, capped, provider):
    agent, other = connect(proxy := capped()), connect(proxy)
    provider.play(shell(DENIED), ["x" * 2**23, shell("ls")], "Hello.")
    reply = agent.say("Go.").open()
    eventually(lambda: len(provider.requests) == 2)
    assert other.run().text == "Hello."
    reply.read()
    assert agent.received.count(b"x") >= 2**23 and b"ls" in agent.received[-3000:]


def unending(codec, filler):
    if codec == "gzip":
        return bomb(b"", filler, 8000)
    packer = {"deflate": zlib.compressobj(1), "zstd": zstd.ZstdCompressor(1)}.get(codec)
    compress = packer.compress if packer else (packer := brotli.Compressor(quality=1)).process
    return b"".join(compress(filler * 2**20) for _ in range(1100)) + packer.flush()


@whole
@only("chat")
@pytest.mark.parametrize("codec", ["gzip", "deflate", "zstd", "br"])
def test_a_compression_bomb_is_refused_within_the_memory_cap(connect, capped, codec):
    reply = connect(capped()).post(unending(codec, b" "), headers={"content-encoding": codec})
    assert reply.status_code == 413 and "64 MiB" in reply.text


@whole
@only("chat")
def test_a_body_of_empty_frames_is_given_up(connect, capped):
    reply = connect(capped()).post(gzip.compress(b"") * 3_300_000, headers={"content-encoding": "gzip"})
    assert reply.status_code == 400 and "over the limit" in reply.text


@whole
def test_a_request_of_millions_of_values_is_refused_unparsed(connect, capped, provider):
    agent = connect(capped())
    reply = agent.post(b'{"%b":[%b{}]}' % (agent.history_key.encode(), b"{}," * 20_000_000))
    assert reply.status_code == 413 and "1,000,000 values" in reply.text


@whole
def test_punctuation_in_text_does_not_count_as_values(connect, capped, provider):
    provider.play("Hello.")
    assert connect(capped()).say('{"a\\": [1, 2]}\\' * 400_000).post().status_code == 200


@whole
@only("chat")
@pytest.mark.parametrize("packed", [False, True])
def test_open_requests_share_one_limit_and_give_it_back(connect, capped, provider, packed):
    proxy = capped(config={"max_open_megabytes": 8})
    provider.play(Turn("Hello.", pause := Pause()), "Hello.")
    body = json.dumps((agent := connect(proxy)).say("x" * 2**21).body()).encode()
    options = (gzip.compress(body), None, {"content-encoding": "gzip"}) if packed else (body,)
    with sent(proxy, CHAT, body) as first:
        pause.wait()
        refused = agent.post(*options)
        pause.resume()
        assert answer(first)[0] == 200
    assert refused.status_code == 503 and "max_open_megabytes" in refused.text
    assert agent.post(*options).status_code == 200


@cases(
    "line",
    long_url=f"{CHAT}?key=sk-secret{'a' * 20_000}",
    long_header=f"{CHAT} HTTP/1.1\r\nAuthorization: sk-secret{'a' * 70_000}",
    bad_header=f"{CHAT} HTTP/1.1\r\nAuthorization: sk-secret\x01",
    many_headers=f"{CHAT} HTTP/1.1" + "\r\nX-A: b" * 200,
)
def test_a_head_past_its_limits_is_refused_and_not_logged(capped, provider, line):
    with sent(proxy := capped(), line, b"{}") as connection:
        assert answer(connection)[0] == 400 and not provider.requests
    assert "sk-secret" not in proxy.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the limits of another process can only be read on Linux")
def test_serve_takes_as_many_sockets_as_it_may_and_survives_running_out(serve, provider):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        proxy = serve()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (64, before[1]))[0] == before[1]
    with ExitStack() as connections:
        for _ in range(100):
            with suppress(ConnectionError):
                connections.enter_context(sent(proxy, CHAT, b"{", 100))

    def is_served():
        with suppress(ConnectionError), sent(proxy, CHAT, b'{"messages": []}') as connection:
            return answer(connection)[0] == 200

    provider.play(lambda request: "Hello.")
    eventually(is_served)
