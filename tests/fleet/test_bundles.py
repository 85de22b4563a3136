"""Only an authentic, fresh bundle that is meant for this proxy is obeyed."""

import functools
import json
import re
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from proxy.common.errors import StartupError
from proxy.fleet.enrolment import check_settings
from proxy.fleet.messages import BUNDLE_PATH, Bundle
from proxy.fleet.signing import public_text, sign, verify
from proxy.settings import Settings
from proxy.settings.fleet import FleetSettings
from tests.fleet.rig import policy, rule
from tests.support.certificate import write_certificate
from tests.support.program import CALLGATE, DENIED, clean_environment, eventually

STRANGER = Ed25519PrivateKey.generate()


def fetch(console, key, **poll):
    headers = {"Authorization": f"Bearer {key}"}
    return httpx2.post(console.origin + BUNDLE_PATH, json={"nonce": "n", **poll}, headers=headers).content


def test_every_kind_of_false_bundle_is_refused_and_shown(console, enrol, tries):
    key, others_key = console.mint("billing"), console.mint("other")
    earlier = eventually(lambda: b"off-limits" in (bundle := fetch(console, key)) and bundle)
    proxy = enrol(console, key=key)
    forgeries = {
        "not signed": lambda real: json.dumps(json.loads(real)["message"]).encode(),
        "altered": lambda real: real.replace(b"touch a", b"touch b"),
        "not trusted": lambda real: sign(verify(real, Bundle, None)[0], STRANGER),
        "older": lambda real: earlier,
        "another agent": lambda real: fetch(console, others_key),
        "copy of an earlier answer": lambda real: fetch(console, key),
    }
    console.network.meddle["bundle"] = forgeries["not signed"]
    console.save(policy(rule("touch a")))
    for complaint, forge in forgeries.items():
        console.network.meddle["bundle"] = forge
        eventually(
            lambda complaint=complaint: complaint in "".join(each.problem for each in console.proxies())
        )
        assert complaint in proxy.stderr and not tries(proxy, DENIED)

    console.network.meddle.clear()
    eventually(lambda: tries(proxy, DENIED))
    eventually(lambda: [each.problem for each in console.proxies()] == [""])


def test_the_first_key_is_kept_until_another_is_named(console, open_console, enrol, tries, tmp_path):
    proxy = enrol(console)
    eventually(lambda: not tries(proxy, DENIED))
    new_key = console.cli("policy", "keygen", str(tmp_path / "new.key"))
    successor = open_console(config={"fleet": {"signing_key": str(tmp_path / "new.key")}})
    console.kill()
    successor.save(policy())
    console.network.target = successor.origin
    proxy.restart()
    eventually(lambda: f"signed by {new_key}, which is not trusted" in proxy.stderr)
    assert not tries(proxy, DENIED)

    proxy.args += ["--trust", new_key]
    proxy.restart()
    eventually(lambda: tries(proxy, DENIED))


def test_a_named_key_holds_at_first_contact(console, enrol):
    with pytest.raises(AssertionError, match="not trusted"):
        enrol(console, "--trust", public_text(STRANGER))
    enrol(console, "--trust", console.cli("policy", "key"))


def test_the_console_beside_a_proxy_enrols_over_https_and_only_with_a_trusted_certificate(
    serve, tries, tmp_path
):
    certificate, private_key = write_certificate(tmp_path)
    central = serve("--console-port", "0", config={"tls": {"certificate": certificate, "key": private_key}})
    address = eventually(lambda: re.search(r"console at (https://[\d.]+:\d+)\D", central.stderr))[1]
    key = central.cli("keys", "mint", "billing").stdout.strip()
    env = {"CALLGATE_ENROL": address, "CALLGATE_AGENT_KEY": key}
    with pytest.raises(AssertionError, match="certificate"):
        serve(policy=None, env=env)
    assert not tries(serve(policy=None, env=env, config={"ca_bundle": certificate}), DENIED)
    eventually(lambda: central.log("--verdict", "deny"))


def test_an_edited_bundle_on_disk_is_not_obeyed(console, enrol, tries):
    proxy = enrol(console)
    eventually(lambda: not tries(proxy, DENIED))
    console.kill()
    [kept] = proxy.state.glob("fleet/*/bundle.json")
    assert proxy.env["CALLGATE_AGENT_KEY"] not in kept.read_text()
    kept.write_text(kept.read_text().replace(DENIED, "touch nothing"))
    with pytest.raises(AssertionError, match="altered"):
        proxy.restart()


def test_a_console_whose_clock_went_back_is_still_heard(console):
    bundle, _ = verify(fetch(console, console.mint("billing"), serial=2**50), Bundle, None)
    assert bundle.serial > 2**50


def test_the_key_does_not_cross_a_network_in_the_clear(monkeypatch):
    monkeypatch.setenv("CALLGATE_AGENT_KEY", "cg_1")
    address, keys = "http://console.invalid", (public_text(STRANGER),)
    for options in {}, {"plain_http": True}, {"public_keys": keys}:
        with pytest.raises(StartupError, match="https"):
            check_settings(Settings(fleet=FleetSettings(console=address, **options)))
    check_settings(Settings(fleet=FleetSettings(console=address, plain_http=True, public_keys=keys)))


class Repository:
    """A team's checkout, with its signing key."""

    def __init__(self, folder):
        self.folder, self.bundle = folder, folder / "policy.bundle"
        self.public_key = self.run("keygen", "team.key").stdout.strip()

    def run(self, *args):
        options = {"env": clean_environment(self.folder), "capture_output": True, "text": True}
        return subprocess.run([CALLGATE, "policy", *args], cwd=self.folder, **options)

    def sign(self, text, *args):
        (self.folder / "policy.yaml").write_text(text)
        return self.run("sign", "policy.yaml", "--key", "team.key", "-o", self.bundle.name, *args)

    def config(self, bundle=None):
        return {"fleet": {"bundle": bundle or str(self.bundle), "public_keys": self.public_key}}


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


def test_a_signed_file_is_followed_but_never_backwards(repository, serve, tries):
    repository.sign(policy(rule("touch a")))
    first = repository.bundle.read_bytes()
    proxy = serve(policy=None, config=repository.config())
    assert not tries(proxy, "touch a")
    repository.sign(policy(rule("touch b")))
    checked_out = b"\xef\xbb\xbf" + repository.bundle.read_bytes().replace(b"\n", b"\r\n")
    repository.bundle.write_bytes(checked_out)
    eventually(lambda: not tries(proxy, "touch b"))

    repository.bundle.write_bytes(first)
    eventually(lambda: "older than the one in force" in proxy.stderr)
    proxy.restart()
    assert not tries(proxy, "touch b") and tries(proxy, "touch a")


def test_a_signed_bundle_can_come_from_any_web_server(repository, serve, tries):
    repository.sign(policy(rule("touch a")))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=repository.folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/policy.bundle?token=hush"
            proxy = serve(policy=None, config=repository.config(url))
            repository.sign(policy(rule("touch b")))
            eventually(lambda: not tries(proxy, "touch b"))
        finally:
            server.shutdown()
    proxy.restart()
    assert not tries(proxy, "touch b")
    assert "cannot be reached" in proxy.stderr and "hush" not in proxy.stderr


def test_a_bundle_needs_a_named_key(repository, serve):
    repository.sign(policy())
    with pytest.raises(AssertionError, match="--trust"):
        serve(config={"fleet": {"bundle": str(repository.bundle)}})


def test_sign_refuses_what_a_proxy_would_and_overwrites_no_source(repository):
    assert "policy.yaml:1" in repository.sign("rule: []").stderr
    assert "would load code" in repository.sign(policy(processors=["plugin.py:Mine"])).stderr
    assert not repository.bundle.exists()
    key = (repository.folder / "team.key").read_bytes()
    assert repository.sign(policy(), "-o", "team.key").returncode == 2
    assert repository.run("keygen", "team.key").returncode == 2
    assert (repository.folder / "team.key").read_bytes() == key
    assert repository.run("key", "team.key").stdout.strip() == repository.public_key
