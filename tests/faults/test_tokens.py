"""A stream that comes one token to a read, over each kind of connection. Such reads wake no task."""

import re
import socket
import ssl
import threading
import time
import zlib
from contextlib import contextmanager
from http.client import HTTPResponse
from urllib.parse import urlsplit

import pytest

from tests.faults.vitals import vitals
from tests.faults.wire import CHUNKED, WireProvider, chunk, head
from tests.support.apis.chat import chunk as chat_chunk
from tests.support.certificate import write_certificate
from tests.support.marks import cases
from tests.support.sse import frame

TOKENS = [frame(chat_chunk({"content": f"<{number}>"})) for number in range(12)]
ENDING = b"data: [DONE]\n\n"


def chunked(events):
    return [CHUNKED, *map(chunk, events)], chunk(b"")


def until_closed(events):
    return [head(), *events], b""


def gzipped(events):
    packer = zlib.compressobj(wbits=31)
    packed = [chunk(packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH)) for event in events]
    opening = head("Transfer-Encoding: chunked", "Content-Encoding: gzip")
    return [opening, *packed], chunk(packer.flush()) + chunk(b"")


@contextmanager
def asking(proxy, version="1.1", tls=None):
    connection = socket.create_connection(("127.0.0.1", urlsplit(proxy.origin).port), timeout=30)
    with tls.wrap_socket(connection, server_hostname="127.0.0.1") if tls else connection as connection:
        start = f"POST /v1/chat/completions HTTP/{version}\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n"
        connection.sendall(start.encode() + b"{}")
        yield connection


def assert_tokens_pass_in_lockstep(proxy, wire, framing=chunked, **options):
    """The provider sends no token until the agent has the one before."""
    (opening, *writes), last = framing([*TOKENS, ENDING])
    heard = threading.Semaphore(0)

    def behaviour(peer):
        peer.send(opening)
        for write in writes[:-1]:
            peer.send(write)
            heard.acquire(timeout=60)
        peer.send(writes[-1], last)

    wire.does(behaviour)
    with asking(proxy, **options) as connection, HTTPResponse(connection) as reply:
        reply.begin()
        for number in range(len(TOKENS)):
            assert b"<%d>" % number in reply.readline() and reply.readline() == b"\n"
            heard.release()
        assert reply.read().endswith(ENDING)


@pytest.mark.parametrize("mode", ["enforce", "observe"])
@pytest.mark.parametrize("version", ["1.1", "1.0"])
@pytest.mark.parametrize("framing", [chunked, until_closed, gzipped])
def test_each_token_passes_before_the_next_is_written(capped, wire, framing, version, mode):
    assert_tokens_pass_in_lockstep(capped(upstream=wire.url, mode=mode), wire, framing, version=version)


@pytest.mark.parametrize("version", ["1.1", "1.0"])
@pytest.mark.parametrize("last", [ENDING, b"data: {\n\n"], ids=["ending", "garbage"])
def test_observe_mode_does_not_keep_the_last_read_until_the_body_ends(capped, wire, version, last):
    heard = threading.Event()
    wire.does(lambda peer: (peer.send(head(), TOKENS[0]), heard.wait(60), peer.stall(last)))
    proxy = capped(upstream=wire.url, mode="observe")
    with asking(proxy, version) as connection, HTTPResponse(connection) as reply:
        reply.begin()
        assert reply.read(len(TOKENS[0])) == TOKENS[0]
        heard.set()
        assert reply.readline() == last[:-1]
    assert wire.ended.wait(30)


@pytest.mark.parametrize("loop", ["uvloop", "asyncio"])
def test_so_it_does_with_tls_on_both_sides(serve, tmp_path, loop):
    certificate, key = write_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    if loop == "asyncio":
        (tmp_path / "uvloop.py").write_text("raise ImportError")
    env = {"SSL_CERT_FILE": certificate, "PYTHONPATH": tmp_path}
    with WireProvider(tls=context) as wire:
        proxy = serve(upstream=wire.url, env=env, config={"tls": {"certificate": certificate, "key": key}})
        assert_tokens_pass_in_lockstep(proxy, wire, tls=ssl.create_default_context(cafile=certificate))
        wire.shutdown()


@cases(
    "ending, code",
    reset=(lambda peer: peer.reset(), b"upstream_broke"),
    closed=(lambda peer: None, b"upstream_broke"),
    silence=(lambda peer: peer.stall(), b"upstream_timeout"),
    no_json=(lambda peer: peer.stall(chunk(b"data: {\n\n")), b"not valid JSON"),
)
def test_a_fault_between_two_tokens_ends_the_stream_in_an_error(capped, wire, ending, code):
    heard = threading.Semaphore(0)

    def behaviour(peer):
        for write in CHUNKED + chunk(TOKENS[0]), chunk(TOKENS[1]):
            peer.send(write)
            heard.acquire(timeout=60)
        ending(peer)

    wire.does(behaviour)
    proxy = capped(upstream=wire.url, config={"provider_timeout": 2})
    with asking(proxy) as connection, HTTPResponse(connection) as reply:
        reply.begin()
        for number in range(2):
            assert b"<%d>" % number in reply.readline() and reply.readline() == b"\n"
            heard.release()
        assert code in reply.read()
    assert wire.ended.wait(30)


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_an_agent_that_stops_reading_holds_back_a_provider_that_trickles(capped, wire, mode):
    proxy, is_blocked = capped(upstream=wire.url, mode=mode), threading.Event()
    idle, tokens = vitals(proxy), []

    def behaviour(peer):
        peer.send(head())
        peer.connection.settimeout(1)
        for number in range(20_000):  # 80 MB, far more than the sockets hold.
            rest = frame(chat_chunk({"content": f"<{number}>" + "x" * 4000}))
            tokens.append(b"<%d>" % number)
            try:
                while rest := rest[peer.connection.send(rest) :]:
                    pass
            except TimeoutError:
                break
            time.sleep(0.0002)
        is_blocked.set()
        peer.connection.settimeout(60)
        peer.send(rest, ENDING)

    wire.does(behaviour)
    with asking(proxy) as connection, HTTPResponse(connection) as reply:
        assert is_blocked.wait(120) and len(tokens) < 20_000
        assert vitals(proxy)["megabytes"] < idle["megabytes"] + 60
        reply.begin()
        assert re.findall(rb"<\d+>", reply.read()) == tokens
