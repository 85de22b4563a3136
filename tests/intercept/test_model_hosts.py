"""Under `run`: what is decrypted, judged and refused."""

import json
import ssl

import httpx2
import pytest

from tests.intercept.rig import OneRun, client, finishes_after_a_denial, read_all, status_of, trusting, tunnel
from tests.support.marks import cases, only, streamed
from tests.support.program import DENIED, eventually
from tests.support.script import Reply, shell

TURN = {"model": "m", "messages": [{"role": "user", "content": "Go."}]}


def post(path, host):
    body = json.dumps(TURN)
    head = f"POST {path} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\nConnection: close"
    return f"{head}\r\n\r\n{body}".encode()


def test_a_hard_coded_client_finishes_its_task_after_a_denial(connect, api, run, internet):
    others = {
        "anthropic": "api.anthropic.com",
        "gemini": "generativelanguage.googleapis.com",
        "ollama": "ollama.com",
    }
    host = others.get(api, "api.openai.com")
    before, agent = run.seen, connect(None)
    finishes_after_a_denial(agent, internet.provider, client(run), f"https://{host}" + agent.base)
    assert internet.provider.last.headers["Host"] == host
    assert "Proxy-Authorization" not in internet.provider.last.headers
    eventually(lambda: run.seen["requests"][host] == before["requests"].get(host, 0) + 2)
    assert run.seen["calls"][host] == before["calls"].get(host, 0) + 2


@streamed
@cases(
    "api, base_url",
    openrouter=("chat", "https://openrouter.ai/api/v1"),
    groq=("responses", "https://api.groq.com/openai/v1"),
    azure=("chat", "https://mine.openai.azure.com/openai/deployments/v2"),
    chatgpt=("responses", "https://chatgpt.com/backend-api/codex"),
    copilot=("responses", "https://api.individual.githubcopilot.com"),
    gemini=("chat", "https://generativelanguage.googleapis.com/v1beta/openai"),
    bedrock=("chat", "https://bedrock-runtime.eu-west-3.amazonaws.com/openai/v1"),
    cloudflare=("responses", "https://gateway.ai.cloudflare.com/v1/account/gateway/openai"),
    deepseek=("anthropic", "https://api.deepseek.com/anthropic"),
    listed_glob=("anthropic", "https://a.b.llm.example/team%20a"),
    listed_port=("chat", "https://gpu.example:8443"),
    listed_address=("chat", "https://192.0.2.7/v1"),
)
def test_the_request_goes_up_to_the_url_that_the_agent_chose(connect, api, run, internet, base_url):
    finishes_after_a_denial(connect(None), internet.provider, client(run), base_url)
    route = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/v1/messages"}[api]
    assert {f"https://{r.headers['Host']}{r.path}" for r in internet.provider.requests} == {base_url + route}


@cases(
    "target, name, host",
    capitals=("API.OpenAI.com:443", "api.openai.com", "Api.OPENAI.com:443"),
    final_dot=("api.openai.com.:443", "api.openai.com", "api.openai.com."),
)
def test_every_spelling_of_a_model_host_is_judged(run, internet, target, name, host):
    internet.provider.play(shell(DENIED), "Done.")
    with trusting(run.ca).wrap_socket(tunnel(run, target), server_hostname=name) as tls:
        tls.sendall(post("/v1/chat/completions", host))
        answer = read_all(tls)
    assert b"Done." in answer
    assert b"forbidden" not in answer


def test_an_https_url_sent_without_connect_is_judged(run, internet):
    internet.provider.play(shell(DENIED), "Done.")
    url = httpx2.URL(run.url)
    login = {"Proxy-Authorization": f"Bearer {url.password}", "Host": "api.x.ai"}
    target = {"target": b"https://api.x.ai/v1/chat/completions"}
    with httpx2.Client(trust_env=False) as http:
        answer = http.post(run.origin, json=TURN, headers=login, extensions=target)
    assert answer.json()["choices"][0]["message"]["content"] == "Done."


def test_only_http_1_is_offered(run):
    context = trusting(run.ca)
    context.set_alpn_protocols(["h2", "http/1.1"])
    with context.wrap_socket(tunnel(run, "api.openai.com:443"), server_hostname="api.openai.com") as tls:
        assert tls.selected_alpn_protocol() == "http/1.1"


def test_a_handshake_that_is_sent_with_the_connect_is_answered(run):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    session = trusting(run.ca).wrap_bio(incoming, outgoing, server_hostname="api.openai.com")
    with pytest.raises(ssl.SSLWantReadError):
        session.do_handshake()
    with tunnel(run, "api.openai.com:443", early=outgoing.read()) as connection:
        assert connection.recv(1) == b"\x16"


@cases(
    "method, url",
    login=("POST", "https://api.anthropic.com/v1/oauth/token"),
    telemetry=("POST", "https://api.anthropic.com/api/event_logging/batch"),
    models=("GET", "https://openrouter.ai/api/v1/models?a=%2F&b"),
    docs=("GET", "https://opencode.ai/docs/agents"),
    api_docs=("GET", "https://openrouter.ai/docs/api/responses/overview"),
    mcp=("POST", "https://api.githubcopilot.com/mcp/x/agents"),
    not_our_metrics=("GET", "https://api.openai.com/metrics"),
    not_our_evaluate=("POST", "https://api.openai.com/v1/evaluate"),
)
def test_other_routes_of_a_model_host_pass(run, internet, method, url):
    internet.provider.routes[""] = Reply(b"theirs")
    with client(run) as http:
        assert http.request(method, url, json={"a": 1}).text == "theirs"
    assert f"https://{internet.provider.last.headers['Host']}{internet.provider.last.path}" == url


@cases(
    "url",
    gemini="https://generativelanguage.googleapis.com/v1beta/models/gemini:batchGenerateContent",
    vertex="https://us-east5-aiplatform.googleapis.com/v1/projects/p/publishers/anthropic/models/c:rawPredict",
    bedrock="https://bedrock-runtime.us-east-1.amazonaws.com/model/amazon.nova/invoke-with-bidirectional-stream",
    assistants="https://api.openai.com/v1/threads/thread_1/messages",
    agents="https://api.mistral.ai/v1/agents/completions",
    unknown="https://api.cohere.com/v2/chat",
)
def test_a_route_that_cannot_be_judged_is_refused(run, internet, url):
    with client(run) as http:
        answer = http.post(url, json=TURN)
    assert answer.status_code == 403 and "pass_routes" in answer.text
    assert not internet.provider.requests


def test_a_websocket_to_a_model_host_gets_426(run, internet):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    with client(run) as http:
        assert http.get("https://api.openai.com/v1/responses", headers=upgrade).status_code == 426
    assert not internet.provider.requests


@pytest.mark.parametrize("host", ["api.anthropic.com", "api.openai.com:8443"])
def test_a_host_header_that_differs_from_the_target_is_refused(run, internet, host):
    with client(run) as http:
        answer = http.post("https://api.openai.com/v1/chat/completions", json=TURN, headers={"Host": host})
    assert (answer.status_code, answer.json()["error"]["code"]) == (421, "host_mismatch")
    assert not internet.provider.requests


def test_a_server_name_that_differs_from_the_target_is_refused(run):
    with pytest.raises(OSError, match=r"(?i)unrecognized|EOF|reset"):
        trusting(run.ca).wrap_socket(tunnel(run, "api.openai.com:443"), server_hostname="api.x.ai")
    assert run.seen["refusals"]["host_mismatch"]


def test_a_model_host_cannot_hide_behind_its_address(run, internet):
    before = run.seen["refusals"].get("host_mismatch", 0)
    with pytest.raises(OSError, match=r"(?i)EOF|reset"):
        trusting(internet.ca).wrap_socket(tunnel(run, "192.0.2.8:443"), server_hostname="api.openai.com")
    assert run.seen["refusals"]["host_mismatch"] == before + 1


def test_a_tunnel_cannot_be_nested_in_one_to_a_model_host(run):
    tls = trusting(run.ca).wrap_socket(tunnel(run, "api.openai.com:443"), server_hostname="api.openai.com")
    tls.sendall(b"CONNECT other.example:443 HTTP/1.1\r\nHost: api.openai.com\r\n\r\n")
    assert status_of(tls) == 400


def test_a_provider_with_a_bad_certificate_gets_nothing(run, internet):
    with client(run) as http:
        answer = http.post("https://forged.llm.example/v1/chat/completions", json=TURN)
    assert (answer.status_code, answer.json()["error"]["code"]) == (502, "upstream_certificate")
    assert "forged.llm.example" in answer.text
    assert "ca_bundle" in answer.text
    assert not internet.provider.requests


def test_a_client_that_rejects_the_ca_is_counted_by_host(run, internet):
    with client(run, ca=internet.ca) as http, pytest.raises(httpx2.ConnectError):
        http.get("https://strict.llm.example/v1/models")
    eventually(lambda: run.seen["ca_rejections"].get("strict.llm.example") == 1)


def test_a_hang_up_counts_as_a_rejection_until_a_request_arrives(run, internet):
    host = "spare.llm.example"
    trusting(run.ca).wrap_socket(tunnel(run, f"{host}:443"), server_hostname=host).close()
    eventually(lambda: host in run.seen["ca_rejections"])
    with client(run) as http:
        http.get(f"https://{host}/v1/models")
    assert host not in run.seen["ca_rejections"]


@streamed
@only("chat")
def test_an_upstream_replaces_the_vendor_but_gets_no_other_providers_key(
    connect, provider, internet, tmp_path
):
    with OneRun(tmp_path, internet.env, upstream=provider.url) as run:
        finishes_after_a_denial(connect(None), provider, client(run), "https://api.openai.com/v1")
        assert (provider.last.path, internet.provider.requests) == ("/v1/chat/completions", [])
        finishes_after_a_denial(connect(None), internet.provider, client(run), "https://openrouter.ai/api/v1")
        assert len(provider.requests) == 3
        finishes_after_a_denial(connect(None), provider, client(run), f"{run.origin}/v1")
        with client(run) as http:
            http.get("https://api.anthropic.com/api/oauth/profile", headers={"anthropic-version": "1"})
        assert internet.provider.last.path == "/api/oauth/profile"
