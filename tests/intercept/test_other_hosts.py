"""Under `run`: the traffic of the agent's tools, and local model servers."""

import base64
import gzip
import hashlib
import json
import os
import socket

import aiohttp
import httpx2
import psutil
import pytest
from aiohttp import web
from yarl import URL

from tests.intercept import rig
from tests.intercept.rig import OneRun, client, read_all, read_head, send, status_of, tcp_server, tunnel
from tests.support.marks import cases
from tests.support.program import DENIED
from tests.support.script import Reply, shell

MESSAGES = [{"role": "user", "content": "Go."}]
TOOLS = [{"type": "function", "function": {"name": "bash"}}]


def test_another_host_is_tunnelled_unread_through_the_users_proxy(run, internet):
    with client(run, ca=internet.ca) as http:
        for host in "pypi.example", "llm.corp.example", "gpu.example":
            assert http.get(f"https://{host}/a").json() == {"path": "/a"}
    assert internet.heads[0].startswith("CONNECT pypi.example:443 HTTP/1.1\r\n")
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}\r\n" in internet.heads[0]
    assert run.seen["tunnelled"]["pypi.example"] == 1
    assert run.seen["likely_model_hosts"] == ["llm.corp.example"]


def test_plain_http_also_takes_the_users_proxy(run, internet):
    with client(run) as http:
        assert http.get("http://mirror.example/a?b").status_code == 403
    assert internet.heads[0].startswith("GET http://mirror.example/a?b HTTP/1.1\r\n")
    assert URL(run.url).password not in internet.heads[0]


def test_a_refusal_by_the_users_proxy_is_named(run):
    with send(run, "CONNECT blocked.example:443") as connection:
        assert "502 callgate: cannot reach blocked.example through the outbound proxy" in read_head(
            connection
        )


@pytest.mark.parametrize(
    "line", ["CONNECT api.openai.com:443", "CONNECT a.example:443", "GET http://a.example/"]
)
def test_another_user_of_the_machine_cannot_use_the_proxy(run, internet, line):
    assert status_of(send(run, line, login=False)) == 407
    wrong = str(URL(run.url).with_password("wrong"))
    assert status_of(send(type("Proxy", (), {"url": wrong}), line)) == 407
    assert not internet.heads


@pytest.mark.parametrize(
    "line", ["CONNECT a.example:0", "CONNECT a..example:443", "CONNECT [::g]:443", "GET ftp://a.example/"]
)
def test_an_invalid_destination_is_refused(run, line):
    assert status_of(send(run, line)) == 400


def test_a_closed_port_still_looks_closed(run):
    with socket.socket() as unused, client(run) as http:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert status_of(send(run, f"CONNECT {address}")) == 502
        with pytest.raises(httpx2.TransportError):
            http.get(f"http://{address}/")


def test_a_tunnel_carries_a_server_that_speaks_first_and_a_half_close(run):
    def handle(connection):
        connection.sendall(b"SSH-2.0\r\n")
        connection.sendall(read_all(connection).upper())

    with tcp_server(handle) as port, tunnel(run, f"localhost:{port}") as connection:
        assert connection.recv(100) == b"SSH-2.0\r\n"
        connection.sendall(b"hello")
        connection.shutdown(socket.SHUT_WR)
        assert read_all(connection) == b"HELLO"


def test_a_local_model_server_is_judged(connect, run, provider):
    agent = connect(None)
    rig.finishes_after_a_denial(agent, provider, client(run), provider.origin + agent.base)


@cases(
    "path, body",
    chat=("/v1/chat/completions", {"messages": MESSAGES}),
    responses=("/responses", {"input": "Go."}),
)
def test_plain_http_inside_a_tunnel_is_judged(run, provider, path, body):
    provider.play(shell(DENIED), "Done.")
    host, body = provider.origin.removeprefix("http://"), json.dumps({"model": "m", **body}).encode()
    with tunnel(run, host, early=b"PO") as connection:
        head = (
            f"ST {path} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        )
        connection.sendall(head.encode() + body)
        answer = read_all(connection)
    assert b"Done." in answer
    assert b"forbidden" not in answer


def test_another_apis_turn_on_a_local_server_is_refused(run, provider):
    with client(run) as http:
        answer = http.post(f"{provider.origin}/api/generate", json={"messages": MESSAGES, "tools": TOOLS})
        upgrade = http.get(
            f"{provider.url}/responses", headers={"Connection": "Upgrade", "Upgrade": "websocket"}
        )
    assert (answer.status_code, upgrade.status_code, provider.requests) == (403, 426, [])


@cases(
    "method, path, body",
    chat_app=("POST", "/api/chat", {"messages": MESSAGES, "model": "m"}),
    inbox=("POST", "/api/v1/messages", {"to": "ann", "input": "hello"}),
    survey=("POST", "/responses", [1, 2]),
    stored=("GET", "/responses/7", None),
    odd_path=("PUT", "/a//b;c/%2e%2e/%25?x=%2F&&y", {}),
    own_route=("GET", "/metrics", None),
)
def test_a_dev_servers_own_routes_pass(run, provider, method, path, body):
    provider.routes[""] = Reply(b"theirs")
    with client(run) as http:
        answer = http.request(
            method, provider.origin + path, json=body, headers={"Origin": "http://localhost"}
        )
    assert answer.text == "theirs"
    assert (provider.last.path, provider.last.raw) == (path, answer.request.content)
    assert "Via" not in provider.last.headers


def test_an_answer_passes_as_it_is(run):
    body = gzip.compress(b"hello")
    head = "HTTP/1.1 302 Elsewhere\r\nLocation: /b\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nDate: today\r\n"
    sent = f"{head}Content-Encoding: gzip\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    with (
        tcp_server(lambda server: read_head(server) and server.sendall(sent)) as port,
        send(run, f"GET http://127.0.0.1:{port}") as connection,
        connection.makefile("rb") as reader,
    ):
        assert reader.read(len(sent)) == sent


def test_events_are_not_held_back_and_a_cut_body_stays_cut(run):
    ours, theirs = socket.socketpair()

    def handle(server):
        read_head(server)
        server.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n")
        theirs.recv(1)

    with (
        ours,
        theirs,
        tcp_server(handle) as port,
        client(run) as http,
        http.stream("GET", f"http://127.0.0.1:{port}/events") as answer,
    ):
        pieces = answer.iter_raw()
        assert next(pieces) == b"one"
        ours.sendall(b".")
        with pytest.raises(httpx2.TransportError):
            next(pieces)


@pytest.fixture
async def dev_server():
    async def handle(request):
        if request.method == "PUT":
            digest = hashlib.sha256()
            async for chunk in request.content.iter_any():
                digest.update(chunk)
            return web.Response(text=digest.hexdigest())
        await (websocket := web.WebSocketResponse()).prepare(request)
        await websocket.send_str("hello")
        async for message in websocket:
            await websocket.send_bytes(message.data[::-1])
        return websocket

    await (runner := web.ServerRunner(web.Server(handle))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


async def test_a_websocket_reaches_a_dev_server(run, dev_server):
    data = os.urandom(1 << 20)
    async with aiohttp.ClientSession() as session, session.ws_connect(dev_server, proxy=run.url) as websocket:
        assert await websocket.receive_str(timeout=10) == "hello"
        await websocket.send_bytes(data)
        assert await websocket.receive_bytes(timeout=10) == data[::-1]


async def test_an_upload_may_be_larger_than_any_model_request(run, dev_server):
    async def pieces():
        for _ in range(70):
            yield bytes(1 << 20)

    async with aiohttp.ClientSession() as session:
        answer = await session.put(dev_server, data=pieces(), proxy=run.url, expect100=True)
        assert await answer.text() == hashlib.sha256(bytes(70 << 20)).hexdigest()


@pytest.mark.parametrize("way", ["tunnel", "plain"])
@pytest.mark.parametrize("megabytes", [100, pytest.param(1024, marks=pytest.mark.slow)])
def test_a_large_download_passes_in_flat_memory(run, way, megabytes):
    def handle(server):
        read_head(server)
        server.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {megabytes << 20}\r\n\r\n".encode())
        for _ in range(megabytes):
            server.sendall(bytes(1 << 20))

    process, left = psutil.Process(run.process.pid), megabytes << 20
    before = peak = process.memory_info().rss
    with tcp_server(handle) as port:
        host = f"127.0.0.1:{port}"
        connection = (
            tunnel(run, host, b"\x16\r\n\r\n") if way == "tunnel" else send(run, f"GET http://{host}/")
        )
        with connection:
            read_head(connection)
            while left:  # Asking for the memory each time makes this the slower side.
                left -= len(connection.recv(1 << 16) or pytest.fail("the download was cut"))
                peak = max(peak, process.memory_info().rss)
    assert peak - before < 20 << 20


def test_tunnels_and_handshakes_have_limits(internet, tmp_path):
    limits = (
        "proxy.server.http_proxy.MAX_TUNNELS=1",
        "proxy.server.http_proxy.HANDSHAKE_SECONDS=0.2",
        "proxy.intercept.handshakes.HANDSHAKE_SECONDS=0.2",
        "proxy.intercept.raw_connection.IDLE_SECONDS=1",
    )
    with OneRun(tmp_path, internet.env, *limits) as run, tcp_server(read_all) as port:
        for start in b"", b"\x16\x03":
            with tunnel(run, "api.openai.com:443", start) as stalled:
                assert read_all(stalled) == b""
        with tunnel(run, f"127.0.0.1:{port}", b"\x00") as idle:
            assert status_of(send(run, f"CONNECT 127.0.0.1:{port}")) == 503
            assert read_all(idle) == b""
        left_open = tunnel(run, f"127.0.0.1:{port}", b"\x00")
    left_open.close()


@cases(
    "fields, headers",
    with_tools=({"tools": TOOLS}, {}),
    its_own_client=({}, {"User-Agent": "ollama-python/0.6.5"}),
)
def test_ollama_on_any_local_port_is_judged(run, provider, fields, headers):
    provider.play(shell(DENIED), "Done.")
    with client(run) as http:
        body = {"model": "m", "messages": MESSAGES, "stream": False, **fields}
        answer = http.post(f"{provider.origin}/api/chat", json=body, headers=headers)
    assert "Done." in answer.text and "forbidden" not in answer.text
