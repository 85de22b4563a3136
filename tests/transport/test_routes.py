"""Which requests are judged, passed on or refused, and where they go."""

import http.client
import json
import re
import socket

import pytest

from tests.support.agent import PATHS
from tests.support.marks import AWS, MESSAGES, cases, only, whole, without
from tests.support.program import DENIED, Proxy
from tests.support.provider import Provider
from tests.support.script import Cut, Events, Reply, shell

MIB = 1 << 20
WEBSOCKET = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}


def send(proxy, method, path, body=None, headers=None):
    """Sends the path and headers exactly as given."""
    connection = http.client.HTTPConnection(proxy.origin.removeprefix("http://"), timeout=60)
    try:
        connection.request(method, path, body, headers or {})
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


def unversioned(path):
    return re.sub(r"^/v1\w*", "", path)


def error_message(reply, api):
    body = reply.json()
    if api in AWS:
        assert body["__type"].endswith("Exception")
        return body["message"]
    if api == "ollama":
        return str(body["error"])
    assert body["error"]["status" if api == "gemini" else "type"] and (body.get("type") == "error") == (
        api in MESSAGES
    )
    return body["error"]["message"]


@only("chat")
@cases(
    "path, upstream",
    without_v1=("/chat/completions", "/v1/chat/completions"),
    azure=("/openai/deployments/gpt/chat/completions?api-version=1",) * 2,
    azure_v1=("/openai/v1/chat/completions",) * 2,
    gemini=("/v1beta/openai/chat/completions",) * 2,
)
def test_chat_is_judged_on_each_of_its_paths(agent, provider, path, upstream):
    provider.play(shell(DENIED), "Done.")
    assert agent.say("Go.").post(path=path).status_code == 200
    assert b"forbidden" not in agent.received
    assert [request.path.endswith(upstream) for request in provider.requests] == [True, True]


@only("chat", "responses", "anthropic")
def test_each_api_is_judged_with_and_without_v1(agent, provider):
    provider.play(shell(DENIED), "Done.")
    assert agent.say("Go.").post(path=PATHS[agent.api].removeprefix("/v1")).status_code == 200
    assert b"forbidden" not in agent.received and provider.last.path == PATHS[agent.api]


@whole
def test_a_bare_origin_gets_v1_for_anthropic_only(connect, deploy, provider, api):
    provider.play("Hello.")
    connect(deploy(upstream=provider.origin)).run()
    assert provider.last.path == (
        PATHS[api].removeprefix("/v1") if api in ("chat", "responses") else PATHS[api]
    )


@whole
@cases(
    "respell",
    trailing_slash=lambda path: path + "/",
    double_slash=lambda path: path.replace("/v1/", "/v1//"),
    percent_encoded=lambda path: f"{path[:-1]}%{ord(path[-1]):x}",
    upper_case=lambda path: "/v1" + unversioned(path).upper(),
    parameter=lambda path: path + ";x",
    below_a_passed_route=lambda path: "/v1/models/.." + unversioned(path),
    encoded_dots=lambda path: "/v1/files/%2e%2e" + unversioned(path),
    encoded_slash=lambda path: "/v1/files/..%2F" + unversioned(path)[1:],
)
def test_another_spelling_of_a_path_is_judged_or_refused(agent, proxy, provider, respell):
    request = agent.say("Go.").prepare()
    provider.play(shell(DENIED), "Done.")
    provider.everything_is = PATHS[agent.api]
    _, body = send(proxy, "POST", respell(PATHS[agent.api]), request.content, agent.credentials)
    assert b"forbidden" not in body


@pytest.mark.parametrize(
    "route",
    [
        *["GET /v1/models", "GET /v1/models/org/name", "POST /v1/embeddings", "POST /v1/moderations"],
        *["POST /v1/audio/speech", "POST /v1/audio/transcriptions", "POST /v1/images/generations"],
        *["POST /v1/files", "GET /v1/files?limit=2", "DELETE /v1/files/file-1", "POST /v1/vector_stores"],
    ],
)
def test_routes_without_calls_pass_through(proxy, provider, route):
    method, path = route.split()
    body = bytes(range(256)) * 8192 if method == "POST" else None
    provider.routes[path.partition("?")[0]] = Reply(b"\xff\x00 sound", 202, {"Content-Type": "audio/mpeg"})
    assert send(proxy, method, path, body) == (202, b"\xff\x00 sound")
    assert (provider.last.method, provider.last.path, provider.last.raw) == (method, path, body or b"")


@pytest.mark.parametrize(
    "route",
    [
        *["POST /v1/batches", "POST /v1/messages/batches", "GET /v1/messages/batches/b1/results"],
        *["POST /v1/threads/runs", "POST /v1/realtime/client_secrets", "POST /v1/agents/sessions"],
        *["POST /v1beta/models/gemini:batchGenerateContent", "POST /async-invoke"],
        *[
            "POST /v1/projects/p/locations/l/publishers/mistralai/models/m:rawPredict",
        ],
    ],
)
def test_a_route_that_could_deliver_an_unjudged_call_is_refused(proxy, provider, route):
    status, body = send(proxy, *route.split(), b"{}")
    assert 400 <= status < 500 and not provider.requests
    assert b"pass_routes" in body


@pytest.mark.parametrize(
    "route, body",
    [
        ("POST /v1/alpha/search", {"model": "m", "input": [{"role": "user", "content": "Search."}]}),
        ("POST /v1/decisions", {"model": "m", "input": [{"role": "user", "content": "Decide."}]}),
        ("POST /v1/oauth/token", {"grant_type": "refresh_token"}),
        ("GET /v1beta/openai/models", None),
        ("GET /api/v1/models", None),
        ("POST /v1/novel", {"name": "report", "tools": []}),
        ("PATCH /v1/organization/projects/p1", {"name": "renamed"}),
        ("POST /v1/conversations", {"items": [{"role": "user", "content": "Hi."}]}),
    ],
)
def test_a_side_route_passes_with_the_callers_own_credential(proxy, provider, route, body):
    method, path = route.split()
    sent = json.dumps(body).encode() if body else b""
    assert send(proxy, method, path, sent, {"Authorization": "Bearer own"})[0] == 200
    assert provider.last.raw == sent and provider.last.headers["Authorization"] == "Bearer own"


@cases(
    "path, body, content_type",
    tools=("/v1/novel", b'{"prompt": "Go.", "tools": [{"name": "bash"}]}', "application/json"),
    messages=("/v2/chat", b'{"messages": [{"content": "Go."}]}', "text/plain"),
    wrapped=("/v1/jobs", b'{"requests": [{"params": {"input": [{"role": "user", "content": "Go."}]}}]}', ""),
    broken_json=("/v1/novel", b'{"messages": [', "application/json"),
    protobuf=("/api.Chat/Complete", b"\0\0\0\0\x02\x08\x01", "application/grpc-web+proto"),
    mistral=("/v1/conversations", b'{"agent_id": "a", "inputs": "Go."}', "application/json"),
)
def test_a_side_route_is_refused_if_its_body_could_start_a_turn(proxy, provider, path, body, content_type):
    status, answer = send(proxy, "POST", path, body, {"Content-Type": content_type})
    assert status == 403 and b"model turn" in answer and not provider.requests


def test_a_held_key_is_lent_only_to_listed_routes(shared, provider):
    proxy = shared(env={"CALLGATE_PROVIDER_KEY": "sk-held-by-the-proxy"})
    assert send(proxy, "GET", "/v1/organization/admin_api_keys")[0] == 403 and not provider.requests
    assert send(proxy, "GET", "/v1/models")[0] == 200


def test_refusals_are_logged_up_to_a_rate(serve):
    proxy = serve()
    for _ in range(150):
        send(proxy, "POST", "/v1/batches", b"{}")
    send(proxy, "GET", "/v1/responses", headers=WEBSOCKET)
    proxy.stop()
    codes = [record["rule"] for record in proxy.log("--kind", "refusal", "--limit", "200")]
    assert 60 <= codes.count("unjudged_route") <= 120 and codes.count("websocket") == 1


@pytest.mark.parametrize("path", ["/api/generate", "/v1beta/interactions"])
def test_a_refusal_names_the_compatible_route(proxy, path):
    assert b" instead." in send(proxy, "POST", path, b"{}")[1]


def test_a_setting_lets_a_route_through(deploy, provider):
    proxy = deploy(config={"pass_routes": ["/v1/batches*"]})
    assert send(proxy, "GET", "/v1/batches/b1")[0] == 200
    assert send(proxy, "POST", "/v1/threads/runs", b"{}")[0] >= 400
    assert [request.path for request in provider.requests] == ["/v1/batches/b1"]


# https://github.com/qxcnm/Codex-Manager/issues/91
@pytest.mark.parametrize("path", ["/v1/responses", "/v1/realtime?model=m"])
def test_a_websocket_upgrade_gets_426(proxy, provider, path):
    assert send(proxy, "GET", path, headers=WEBSOCKET)[0] == 426 and not provider.requests


@whole
@cases(
    "headers",
    rebound_name={"Host": "page.example:8787"},
    look_alike_name={"Host": "127.0.0.1.page.example"},
    other_site={"Origin": "https://page.example"},
    look_alike_site={"Origin": "http://localhost.page.example"},
    sandboxed_page={"Origin": "null"},
)
def test_a_web_page_cannot_drive_a_loopback_proxy(agent, provider, headers):
    reply = agent.say("Go.").post(headers=headers)
    assert reply.status_code in (403, 421) and error_message(reply, agent.api) and not provider.requests


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "127.0.0.1", "[::1]:8787"])
def test_every_loopback_name_is_accepted(proxy, provider, host):
    assert send(proxy, "GET", "/v1/models", headers={"Host": host})[0] == 200


@whole
@pytest.mark.parametrize(
    "body",
    [b"", b"not JSON", b'{"model": "m"', b"[]", b'"text"', b'{"model": "\xff", "system": "\xff"}'],
    ids=str,
)
def test_a_body_that_is_not_a_json_object_gets_400(agent, provider, body):
    reply = agent.post(body)
    assert reply.status_code == 400 and "JSON" in error_message(reply, agent.api) and not provider.requests


@whole
@pytest.mark.parametrize(
    "history", [7, {"a": 1}, [7, None, []], [{"role": "assistant", "content": 7}]], ids=str
)
def test_a_malformed_history_is_a_400_never_a_crash(agent, provider, history):
    provider.routes[PATHS[agent.api]] = Reply({"error": {"message": "Malformed."}}, 400)
    agent.history = history
    assert agent.post().status_code == 400


@whole
@pytest.mark.parametrize("chunked", [False, True], ids=["with length", "chunked"])
def test_a_body_over_64_mib_gets_413(agent, provider, chunked):
    pieces = [b'{"a": "', *[b"x" * MIB] * 64, b'"}']
    reply = agent.post(iter(pieces) if chunked else b"".join(pieces))
    assert reply.status_code == 413 and "64 MiB" in error_message(reply, agent.api) and not provider.requests


@whole
@pytest.mark.slow
def test_a_large_body_below_the_limit_passes(agent, provider):
    provider.play(shell(DENIED), "Done.")
    assert agent.say("x" * 20 * MIB).post().status_code == 200 and provider.last.errors


@pytest.fixture(scope="session")
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_an_unreachable_provider_is_a_502_that_names_it(connect, shared, closed_port, api):
    reply = connect(shared(upstream=f"http://127.0.0.1:{closed_port}/v1")).say("Go.").post()
    assert reply.status_code == 502 and f"127.0.0.1:{closed_port}" in error_message(reply, api)


@pytest.fixture
def without_upstream(shared, closed_port):
    """Its outbound proxy is a closed port, so a request that it does send ends in a 502."""
    return shared(upstream=None, env={"HTTPS_PROXY": f"http://127.0.0.1:{closed_port}"})


@whole
@pytest.mark.parametrize("key", ["local", "sk-1234", "sk-or-v1-" + "a" * 64, "sk-" + "a1" * 24, "a.b.c"])
def test_another_providers_key_never_goes_to_an_assumed_vendor(connect, without_upstream, api, key):
    reply = connect(without_upstream, key=key).say("Go.").post()
    assert reply.status_code == 400 and "--upstream" in error_message(reply, api) and key not in reply.text


@whole
@without(*AWS)  # A Bedrock API key names no region.
def test_a_vendors_own_key_goes_to_that_vendor_alone(connect, without_upstream, api):
    keys = {"anthropic": "sk-ant-api03-dummy", "gemini": "AIza-dummy", "ollama": f"{'0' * 32}.{'x' * 24}"}
    keys["vertex"] = "ya29.dummy"
    own, other = (keys[api], "sk-proj-dummy") if api in keys else ("sk-proj-dummy", keys["anthropic"])
    assert connect(without_upstream, key=own).say("Go.").post().status_code == 502
    assert connect(without_upstream, key=other).say("Go.").post().status_code == 400
    both = connect(without_upstream, key=own, headers={"api-key": "azure-key"})
    assert both.say("Go.").post().status_code == 400


@pytest.mark.parametrize(
    "route", ["POST /v1/chat/completions", "POST /v1/embeddings", "GET /v1/models?key=k"]
)
def test_no_prompt_and_no_key_in_a_url_goes_to_an_assumed_vendor(without_upstream, route):
    method, path = route.split()
    status, body = send(without_upstream, method, path, b"{}" if method == "POST" else None)
    assert status == 400 and b"--upstream" in body


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_an_upstream_that_points_back_at_the_proxy_stops_the_start(tmp_path, free_port):
    with pytest.raises(AssertionError, match="points back"):
        Proxy(tmp_path, f"http://localhost:{free_port}/v1").start(free_port)


@whole
@only("chat")
def test_a_loop_through_another_proxy_is_reported(connect, serve, free_port):
    second = serve(upstream=f"http://127.0.0.1:{free_port}/v1")
    first = serve("--port", str(free_port), upstream=second.origin + "/v1")
    reply = connect(first).say("Go.").post()
    assert reply.status_code >= 400 and "upstream" in error_message(reply, "chat")


@whole
@only("chat")
def test_one_proxy_may_stand_behind_another(connect, shared, provider):
    provider.play(shell(DENIED), "Done.")
    assert connect(shared(upstream=shared().origin + "/v1")).run().text == "Done."


@pytest.fixture(scope="session")
def other_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def second(other_provider):
    other_provider.reset()
    return other_provider


def test_upstreams_are_chosen_by_api(connect, shared, provider, second, api):
    proxy = shared(config={"upstreams": [{"url": second.origin, "api": "anthropic"}]})
    chosen, other = (second, provider) if api == "anthropic" else (provider, second)
    chosen.play(shell(DENIED), "Done.")
    assert connect(proxy).run().text == "Done." and not other.requests


def test_shared_routes_go_to_anthropic_when_its_version_header_is_sent(shared, provider, second):
    proxy = shared(config={"upstreams": [{"url": second.origin, "api": "anthropic"}]})
    send(proxy, "GET", "/v1/models?from=anthropic", headers={"anthropic-version": "2023-06-01"})
    send(proxy, "GET", "/v1/models?from=openai")
    assert (second.last.path, provider.last.path) == ("/v1/models?from=anthropic", "/v1/models?from=openai")


def test_upstreams_are_chosen_by_path_prefix(connect, shared, provider, second, api):
    agent = connect(shared(config={"upstreams": [{"url": second.url, "prefix": "/local"}]}))
    agent.base = "/local" + agent.base
    second.play(shell(DENIED), "Done.")
    assert agent.run().text == "Done."
    assert second.last.path.endswith(agent.path) and not provider.requests


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/metrics"])
def test_the_proxys_own_routes_stay_with_it(proxy, provider, path):
    assert send(proxy, "GET", path)[0] == 200 and not provider.requests


def test_a_passed_reply_that_breaks_off_does_not_look_whole(proxy, provider):
    provider.routes["/speech"] = Events([b"half of the sound", Cut()], {"Content-Type": "audio/mpeg"})
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        send(proxy, "POST", "/v1/audio/speech", b"{}")


@pytest.mark.parametrize("route", ["GET /api/tags", "GET /api/version", "POST /api/pull"])
def test_ollamas_own_routes_go_beside_its_v1_not_below_it(proxy, provider, route):
    method, path = route.split()
    assert send(proxy, method, path)[0] == 200 and provider.last.path == path
