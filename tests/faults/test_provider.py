"""A provider that stalls, resets, sends garbage or never ends gives an error, and nothing is left behind."""

import json
import threading

import httpx2
import pytest

from tests.faults.vitals import vitals
from tests.faults.wire import CHUNKED, TIMEOUT_SECONDS, bomb, chunk, head
from tests.support.apis.chat import chunk as chat_chunk
from tests.support.apis.chat import completion
from tests.support.marks import cases
from tests.support.program import eventually
from tests.support.sse import events_of, frame

CHAT = "/v1/chat/completions"
ROUTES = {
    "judged": ("POST", CHAT, "enforce"),
    "observed": ("POST", CHAT, "observe"),
    "passed": ("POST", "/v1/embeddings", "enforce"),
    "history": ("POST", "/v1/messages/count_tokens", "enforce"),
    "stored": ("GET", "/v1/responses/resp_1", "enforce"),
    "compact": ("POST", "/v1/responses/compact", "enforce"),
}
TEXT = frame(chat_chunk({"role": "assistant", "content": "Hello."}))
GZIP = head("Content-Encoding: gzip")
OPENED = b'data: {"type":"message_start","message":{"id":"m"}}\n\n'
CREATED = b'data: {"type":"response.created","response":{"id":"r"}}\n\n'


def ask(proxy, method="POST", path=CHAT):
    body = {"model": "m"} if method == "POST" else None
    return httpx2.request(
        method, proxy.origin + path, json=body, timeout=TIMEOUT_SECONDS / 2, trust_env=False
    )


def last_error(proxy, path=CHAT):
    """The status and message that a request ends in. Only the end of a long stream is kept."""
    tail = b""
    with httpx2.stream(
        "POST", proxy.origin + path, json={}, timeout=TIMEOUT_SECONDS, trust_env=False
    ) as reply:
        for piece in reply.iter_raw():
            tail = tail[-2000:] + piece
    return reply.status_code, tail[-2000:].decode()


@cases("method, path, mode", **ROUTES)
@cases(
    "behaviour",
    silence=lambda peer: peer.stall(),
    half_a_head=lambda peer: peer.stall(b"HTTP/1.1 200 OK\r\nContent-"),
    only_a_head=lambda peer: peer.stall(CHUNKED),
    half_a_body=lambda peer: peer.stall(CHUNKED, chunk(b'{"id":')),
    half_a_stream=lambda peer: peer.stall(CHUNKED, chunk(TEXT)),
    reset_at_once=lambda peer: peer.reset(),
    reset_in_a_stream=lambda peer: peer.reset(CHUNKED, chunk(TEXT)),
    short_body=lambda peer: peer.send(head("Content-Length: 100"), b"{}"),
    not_http=lambda peer: peer.stall(b"\x16\x03\x01 hello\r\n\r\n"),
    bad_chunk=lambda peer: peer.stall(CHUNKED, chunk(TEXT), b"zz\r\n"),
    bad_header=lambda peer: peer.stall(head("X-A: \x01\x7f\xff", "Content-Length: 9"), b"{"),
    upgrade=lambda peer: peer.stall(head("Upgrade: h2c", "Connection: upgrade", status="101 Switching")),
    endless_head=lambda peer: peer.flood(b"HTTP/1.1 200 OK\r\n", b"X-A: b\r\n"),
)
def test_a_broken_answer_never_looks_whole(capped, wire, behaviour, method, path, mode):
    proxy = capped(upstream=wire.url, mode=mode, config={"provider_timeout": 0.4})
    wire.does(behaviour)
    try:
        reply = ask(proxy, method, path)
    except httpx2.RemoteProtocolError:
        assert mode == "observe" or path.endswith(("embeddings", "count_tokens"))  # Those pass as they come.
    else:
        error = events_of(reply.content)[-1] if reply.status_code == 200 else reply.json()
        assert reply.status_code in (200, 502, 504) and error["error"]["message"].startswith("callgate: ")
    assert wire.ended.wait(30)
    eventually(lambda: vitals(proxy)["sockets"] == 0)


def test_garbage_in_a_body_that_has_begun_is_reported_at_once(capped, wire):
    proxy = capped(upstream=wire.url)
    wire.does(lambda peer: (peer.send(CHUNKED, chunk(TEXT)), heard.wait(30), peer.stall(b"zz\r\n")))
    heard = threading.Event()
    with httpx2.stream("POST", proxy.origin + CHAT, json={}, timeout=20, trust_env=False) as reply:
        pieces = reply.iter_raw()
        next(pieces)
        heard.set()
        assert b"upstream_broke" in b"".join(pieces)


@cases("method, path, mode", **ROUTES)
def test_an_idle_connection_that_the_provider_closed_is_not_used_again(capped, wire, method, path, mode):
    proxy, body = capped(upstream=wire.url, mode=mode), json.dumps(completion({"content": "Hi."})).encode()
    for _ in range(2):
        wire.does(lambda peer: peer.send(head(f"Content-Length: {len(body)}"), body))
        assert ask(proxy, method, path).status_code == 200
        eventually(lambda: vitals(proxy)["sockets"] == 0)


@cases(
    "behaviour, limit",
    blanks=(lambda peer: peer.flood(head(), b" "), "64 MiB"),
    body=(lambda peer: peer.flood(head() + b'{"a":"', b"x"), "64 MiB"),
    error=(lambda peer: peer.flood(head(status="500 Oops"), b"x"), "64 MiB"),
    event=(lambda peer: peer.flood(head() + b"data: ", b"x"), "64 MiB for one event"),
    lines=(lambda peer: peer.flood(head() + TEXT, b"\n"), "4,000,000 lines"),
    text=(lambda peer: peer.flood(head(), frame(chat_chunk({"content": "x" * 50_000}))), "256 MiB"),
    packed_blanks=(lambda peer: peer.stall(GZIP, bomb(b"", b" ", 4000)), "64 MiB"),
    packed_body=(lambda peer: peer.stall(GZIP, bomb(b'{"a":"', b"x", 4000)), "64 MiB"),
    packed_event=(lambda peer: peer.stall(GZIP, bomb(b"data: ", b"x", 4000)), "64 MiB for one event"),
    values=(lambda peer: peer.send(head(), b'{"a":[', b"{}," * 20_000_000, b"0]}"), "4,000,000 values"),
)
def test_an_answer_without_end_is_cut_off_at_a_named_limit(capped, wire, behaviour, limit):
    wire.does(behaviour)
    proxy = capped(upstream=wire.url, config={"max_open_megabytes": 16_384})  # Or that limit may come first.
    assert f"over the limit of {limit}" in last_error(proxy)[1]
    assert wire.ended.wait(30)


def numbered(start, event, count):
    return lambda peer: peer.stall(head(), start, *(b"data: %b\n\n" % (event % n) for n in range(count)))


@cases(
    "path, behaviour, limit",
    choices=(CHAT, numbered(b"", b'{"choices":[{"index":%d}]}', 10_001), "10,000 parts"),
    blocks=(
        "/v1/messages",
        numbered(OPENED, b'{"type":"content_block_start","index":%d,"content_block":{}}', 10_001),
        "10,000 parts",
    ),
    items=(
        "/v1/responses",
        numbered(CREATED, b'{"type":"response.output_item.added","output_index":%d,"item":{}}', 10_001),
        "10,000 parts",
    ),
    signature=(
        "/v1/messages",
        numbered(
            OPENED + b'data: {"type":"content_block_start","content_block":{"type":"thinking"}}\n\n',
            b'{"type":"content_block_delta","delta":{"type":"signature_delta","signature":"%0100d"}}',
            2000,
        ),
        "64 MiB for pieces",
    ),
    arguments=(
        CHAT,
        numbered(
            b"",
            b'{"choices":[{"delta":{"tool_calls":[{"function":{"name":"a","arguments":"{%01000d}"}}]}}]}',
            2000,
        ),
        "64 MiB for pieces",
    ),
)
def test_so_is_one_that_costs_more_than_its_size(capped, wire, path, behaviour, limit):
    wire.does(behaviour)
    assert f"over the limit of {limit}" in last_error(capped(upstream=wire.url), path)[1]


@pytest.mark.parametrize("route", ["stored", "compact", "observed"])
def test_the_other_routes_that_read_a_body_have_its_limit(capped, wire, route):
    method, path, mode = ROUTES[route]
    wire.does(lambda peer: peer.stall(GZIP, bomb(b'{"a":"', b"x", 4000)))
    reply = ask(capped(upstream=wire.url, mode=mode), method, path)
    assert reply.status_code == 502 and "64 MiB" in reply.text


@cases("method, path, mode", passed=ROUTES["passed"], observed=ROUTES["observed"])
def test_what_passes_as_it_comes_may_be_larger_than_memory(capped, wire, method, path, mode):
    proxy = capped(upstream=wire.url, mode=mode)
    wire.does(lambda peer: peer.flood(head() + b"data: ", b"x"))
    with httpx2.stream(
        method, proxy.origin + path, json={}, timeout=TIMEOUT_SECONDS, trust_env=False
    ) as reply:
        assert sum(map(len, reply.iter_raw())) > 2**30
