"""`serve` with a CA: CONNECT and direct TLS, identity, held keys, and no way to any other host."""

import socket
import ssl
import subprocess
from types import SimpleNamespace

import httpx2
import pytest
import yaml
from yarl import URL

from tests.intercept.rig import client, finishes_after_a_denial, read_head, send, status_of, trusting
from tests.support.certificate import write_certificate
from tests.support.marks import cases, only, streamed
from tests.support.program import CALLGATE, Proxy, eventually
from tests.support.teams import mint

HELD_KEY, GATEWAY_KEY = "sk-proj-held-by-the-proxy", "sk-held-for-the-gateway"


def create_ca(folder, *options):
    done = subprocess.run([CALLGATE, "ca", folder, *options], capture_output=True, text=True)
    return yaml.safe_load(done.stdout) if done.returncode == 0 else done.stderr


@pytest.fixture(scope="session")
def ca(tmp_path_factory):
    return create_ca(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="session")
def cluster(serve_for_session, shared_internet, ca):
    config = {
        **ca,
        "identity": {"required": True},
        "upstreams": [{"prefix": "/gateway", "url": "https://gateway.example/team/v1"}],
        "provider_keys": {"openai": {"env": "HELD"}, "/gateway": {"env": "GATEWAY"}},
    }
    env = shared_internet.env | {"HELD": HELD_KEY, "GATEWAY": GATEWAY_KEY}
    options = "--workers", "2", "--model-host", "*.llm.example"
    proxy = serve_for_session(*options, upstream=None, config=config, env=env)
    proxy.key, proxy.url, proxy.ca = mint(proxy, "pod"), proxy.origin, ca["ca"]["certificate"]
    return proxy


def with_login(proxy, user, password):
    return SimpleNamespace(url=str(URL(proxy.url).with_user(user).with_password(password)), ca=proxy.ca)


class PointedAt(httpx2.HTTPTransport):
    """Connects to the proxy whatever the URL says, as DNS would make it."""

    def __init__(self, proxy):
        super().__init__(verify=trusting(proxy.ca))
        self.port = URL(proxy.origin).port

    def handle_request(self, request):
        request.extensions["sni_hostname"] = request.url.host
        request.url = request.url.copy_with(host="127.0.0.1", port=self.port)
        return super().handle_request(request)


@streamed
@only("chat")
@pytest.mark.parametrize("way", ["key", "proxy password", "proxy user", "dns"])
def test_a_hard_coded_client_is_identified_and_guarded(connect, cluster, internet, way):
    http = {
        "key": lambda: client(cluster),
        "proxy password": lambda: client(with_login(cluster, "pod", cluster.key)),
        "proxy user": lambda: client(with_login(cluster, cluster.key, "")),
        "dns": lambda: httpx2.Client(transport=PointedAt(cluster)),
    }[way]()
    agent = connect(None, key="sk-baked-in" if way.startswith("proxy") else cluster.key)
    finishes_after_a_denial(agent, internet.provider, http, "https://api.openai.com/v1")
    sent = internet.provider.last.headers
    assert (sent["Host"], sent["Authorization"]) == ("api.openai.com", f"Bearer {HELD_KEY}")
    assert cluster.key not in repr(sent) + repr(internet.heads)
    assert eventually(lambda: cluster.log("--verdict", "deny"))[-1]["agent"] == "pod"


@cases(
    "base_url, expected",
    another_vendor=("https://openrouter.ai/api/v1", "sk-own"),
    another_port=("https://api.openai.com:8443/v1", "sk-own"),
    a_subdomain=("https://eu.api.openai.com/v1", "sk-own"),
    its_upstream=("https://gateway.example/team/v1", GATEWAY_KEY),
    beside_its_upstream=("https://gateway.example/team/v10", "sk-own"),
)
def test_a_held_key_goes_only_to_its_own_base_url(cluster, internet, base_url, expected):
    with client(with_login(cluster, "pod", cluster.key)) as http:
        http.get(f"{base_url}/models", headers={"Authorization": "Bearer sk-own"})
    assert internet.provider.last.headers["Authorization"] == f"Bearer {expected}"


def test_an_agent_key_goes_to_no_host(cluster, internet):
    with client(cluster) as http:
        http.get("https://a.llm.example/v1/models", headers={"Authorization": f"Bearer {cluster.key}"})
    assert cluster.key not in repr(internet.provider.last.headers)


def test_an_unknown_caller_gets_nothing(cluster, internet):
    for proxy in cluster, with_login(cluster, "pod", cluster.key[:-1] + "?"):
        with client(proxy) as http:
            assert http.get("https://api.openai.com/v1/models").status_code == 401
    assert not internet.provider.requests


def test_a_web_page_cannot_use_a_held_key(cluster, internet):
    with client(with_login(cluster, "pod", cluster.key)) as http:
        answer = http.get("https://api.openai.com/v1/models", headers={"Origin": "https://page.example"})
    assert (answer.status_code, internet.provider.requests) == (403, [])


def test_it_is_no_open_proxy(cluster, internet, provider):
    local = provider.origin.removeprefix("http://")
    for line in (
        "CONNECT other.example:443",
        "CONNECT api.openai.com.other.example:443",
        "CONNECT bedrock-runtime.s3.amazonaws.com:443",
        "CONNECT gateway.example:22",
        f"CONNECT {local}",
        f"POST http://{local}/v1/chat/completions",
        f"GET http://api.openai.com@{local}/",
    ):
        assert status_of(send(cluster, line)) == 403, line
    with httpx2.Client(transport=PointedAt(cluster)) as http:
        with pytest.raises(httpx2.ConnectError):
            http.get("https://other.example/")
        assert (
            http.get("https://api.openai.com/v1/models", headers={"Host": "other.example"}).status_code == 421
        )
    with httpx2.Client(transport=PointedAt(cluster)) as http:
        assert http.get("https://gateway.example:22/v1/models").status_code == 403
    assert (internet.heads, provider.requests) == ([], [])
    assert eventually(lambda: cluster.log(containing="other.example is not a model host"))


def test_base_urls_and_probes_work_on_the_same_port(cluster, internet):
    with httpx2.Client(base_url=cluster.origin, trust_env=False) as http:
        assert http.get("/healthz").json() == {"status": "ok"}
        assert http.get("/gateway/models", headers={"X-Api-Key": cluster.key}).status_code == 200


def test_a_vendors_name_with_the_proxys_own_port_leads_to_the_vendor(cluster, internet):
    url = f"https://api.openai.com:{URL(cluster.origin).port}/v1/models"
    with httpx2.Client(transport=PointedAt(cluster)) as http:
        assert http.get(url, headers={"X-Api-Key": cluster.key}).status_code == 200
    assert internet.provider.last.headers["Host"] == "api.openai.com"


def test_a_probe_that_only_connects_leaves_no_socket_open(cluster):
    with socket.create_connection(("127.0.0.1", URL(cluster.origin).port), timeout=10) as probe:
        probe.shutdown(socket.SHUT_WR)
        assert probe.recv(1) == b""


def test_a_client_that_rejects_the_ca_is_reported_with_the_mend(cluster, internet):
    with client(cluster, ca=internet.ca) as http, pytest.raises(httpx2.ConnectError):
        http.get("https://strict.llm.example/v1/models")
    eventually(lambda: "a client of strict.llm.example" in cluster.stderr)
    assert "SSL_CERT_FILE" in cluster.stderr
    assert "Traceback" not in cluster.stderr


@streamed
@only("chat")
def test_a_tls_listener_answers_to_its_own_name_and_to_model_hosts(connect, serve, internet, ca, tmp_path):
    certificate, key = write_certificate(tmp_path)
    config = {**ca, "tls": {"certificate": certificate, "key": key}}
    proxy = serve(upstream=None, config=config, env=internet.env)
    proxy.url, proxy.ca = proxy.origin, ca["ca"]["certificate"]
    proxy.own_tls = ssl.create_default_context(cafile=certificate)
    assert httpx2.get(f"{proxy.origin}/healthz", verify=proxy.own_tls, trust_env=False).status_code == 200
    for http in client(proxy), httpx2.Client(transport=PointedAt(proxy)):
        finishes_after_a_denial(connect(None), internet.provider, http, "https://api.openai.com/v1")
    with socket.create_connection(("127.0.0.1", URL(proxy.origin).port)) as plain:
        plain.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b"200" not in plain.recv(100)


def test_without_a_ca_the_mend_is_named(shared):
    with send(SimpleNamespace(url=shared().origin), "CONNECT api.openai.com:443") as connection:
        first_line = read_head(connection).splitlines()[0]
    assert first_line.startswith("HTTP/1.1 403 callgate: this proxy has no CA")
    assert "`callgate ca DIR`" in first_line


def test_the_ca_command_keeps_its_key_private_and_overwrites_nothing(tmp_path):
    create_ca(tmp_path / "new")
    key = (file := tmp_path / "new/ca.key").read_text()
    assert file.stat().st_mode & 0o077 == 0
    assert "exists" in create_ca(tmp_path / "new")
    assert file.read_text() == key
    assert "fixed domain" in create_ca(tmp_path / "other", "--only", "*")


def test_a_faulty_ca_stops_the_start(tmp_path):
    certificate, key = write_certificate(tmp_path)
    proxy = Proxy(tmp_path, None, config={"ca": {"certificate": certificate, "key": key}})
    with pytest.raises(AssertionError, match="is not a CA's certificate"):
        proxy.start()
