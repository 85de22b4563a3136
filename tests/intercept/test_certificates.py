"""Certificates, and the names that they are made for."""

import os
import shutil
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError
from yarl import URL

from proxy.common.destination import destination_of
from proxy.common.errors import StartupError
from proxy.intercept import certificates
from proxy.intercept.authority import Authority, key_pem, new_key
from proxy.intercept.certificates import Certificates
from proxy.intercept.model_hosts import ModelHosts
from proxy.settings import Settings
from proxy.settings.identity import TlsSettings
from proxy.transport.outbound_proxy import OutboundProxy
from tests.intercept.rig import tcp_server
from tests.support.marks import cases
from tests.support.need import need

LONG_NAME = f"{'a' * 60}.{'b' * 60}.llm.example"
HOSTS = ModelHosts(Settings(model_hosts=("*.LLM.example.", "[0::1]:8000", "https://me:secret@10.1.2.3/v1")))


def verify(authority, host):
    """By the web's rules, which are stricter than OpenSSL's."""
    leaf = x509.load_pem_x509_certificate(authority.issue(host, new_key()))
    name = x509.DNSName(host) if host[-1].isalpha() else x509.IPAddress(ip_address(host))
    PolicyBuilder().store(Store([authority.certificate])).build_server_verifier(name).verify(leaf, [])


@pytest.mark.parametrize("host", ["api.openai.com", LONG_NAME, "::1", "10.1.2.3"])
def test_a_model_hosts_certificate_passes_a_strict_verifier(host):
    verify(Certificates.for_one_run(HOSTS).authority, host)


@pytest.mark.parametrize("host", ["bank.example", "github.com", "10.1.2.4"])
def test_the_ca_of_a_run_is_no_good_for_other_hosts(host):
    with pytest.raises(VerificationError):
        verify(Certificates.for_one_run(HOSTS).authority, host)


@pytest.mark.parametrize("glob", ["*", "gpu-*", "10.0.*", "10.*.1"])
def test_a_glob_with_no_fixed_domain_lifts_the_constraints(glob):
    assert not Authority.create(timedelta(1), ["api.openai.com", glob]).is_constrained


def test_node_accepts_a_certificate(tmp_path):
    made = Certificates.for_one_run(HOSTS)
    (tmp_path / "ca.pem").write_text(made.authority.pem)
    tls = made.context_for("api.openai.com")
    with tcp_server(lambda client: tls.wrap_socket(client, server_side=True).close()) as port:
        script = (
            f"tls.connect({port}, '127.0.0.1', {{servername: 'api.openai.com'}}, () => console.log('ok'))"
        )
        command = [need(shutil.which("node"), "needs Node"), "-e", script]
        output = subprocess.check_output(command, env={"NODE_EXTRA_CA_CERTS": tmp_path / "ca.pem"}, text=True)
    assert output == "ok\n"


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(certificates, "MAX_CACHED_HOSTS", 2)
    made = Certificates.for_one_run(HOSTS)
    first = made.context_for("a.llm.example")
    assert made.context_for("a.llm.example") is first
    made.context_for("b.llm.example"), made.context_for("c.llm.example")
    assert made.context_for("a.llm.example") is not first


def write_ca(folder, key, days=1, signer=None):
    name, now = x509.Name.from_rfc4514_string("CN=Operator"), datetime.now(UTC)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(9), now + timedelta(days)
    )
    builder = builder.add_extension(x509.BasicConstraints(True, None), True)
    certificate = builder.sign(key, None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256())
    (folder / "ca.crt").write_bytes(
        b"\xef\xbb\xbf" + certificate.public_bytes(Encoding.PEM).replace(b"\n", b"\r\n")
    )
    (folder / "ca.key").write_bytes(key_pem(signer or key))
    return TlsSettings(certificate=str(folder / "ca.crt"), key=str(folder / "ca.key"))


@cases("new", rsa=lambda: rsa.generate_private_key(65537, 2048), ed25519=ed25519.Ed25519PrivateKey.generate)
def test_an_operators_ca_may_have_another_kind_of_key(tmp_path, new):
    authority = Authority.load(write_ca(tmp_path, new()))
    leaf = x509.load_pem_x509_certificate(authority.issue("api.openai.com", new_key()))
    leaf.verify_directly_issued_by(authority.certificate)


@cases(
    "options, message", expired=({"days": -1}, "expired on"), key=({"signer": new_key()}, "is not the key of")
)
def test_a_faulty_ca_is_named(tmp_path, options, message):
    with pytest.raises(StartupError, match=message):
        Authority.load(write_ca(tmp_path, new_key(), **options))


def test_a_renewed_ca_is_taken_up_and_a_broken_one_is_not(tmp_path):
    made = Certificates.from_files(files := write_ca(tmp_path, new_key()))
    write_ca(tmp_path, key := new_key())
    os.utime(files.key, (1, 1))
    assert isinstance(context := made.context_for("api.openai.com"), ssl.SSLContext)
    assert made.authority.certificate.public_key() == key.public_key()
    (tmp_path / "ca.key").write_text("half")
    assert made.context_for("api.openai.com") is context


@pytest.mark.parametrize(
    ("authority", "expected"),
    {
        "A.llm.example.:9": True,
        "llm.example": False,
        "[0:0::1]:8000": True,
        "[::1]:8001": False,
        "10.1.2.3": True,
        "10.1.2.3:22": False,
        "europe-west4-aiplatform.googleapis.com": True,
        "bedrock-runtime.us-gov-west-1.amazonaws.com": True,
        "bedrock-runtime.us-a.s3-us-west-1.amazonaws.com": False,
        "bedrock-runtime.s3-us-west-1.amazonaws.com": False,
        "apixopenai.com": False,
    }.items(),
)
def test_which_hosts_are_model_hosts(authority, expected):
    assert HOSTS.has(*destination_of("https", authority)[1:]) is expected


@pytest.mark.parametrize(
    "entry", ["", "a b", "a.example/v1", "a.example:99999", "ftp://a.example", "[:::]", "a" * 70]
)
def test_an_entry_that_names_no_host_is_refused(entry):
    with pytest.raises(ValueError, match="a model host is"):
        Settings(model_hosts=(entry,))


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("a.example, .Corp.example", "https://git.corp.example", True),
        ("*.corp.example", "https://git.corp.example", True),
        ("corp.example", "https://notcorp.example", False),
        ("corp.example:8443", "https://corp.example", False),
        ("corp.example:443", "https://corp.example", True),
        ("10.0.0.0/8", "https://10.1.2.3", True),
        ("[fd00::1]:443", "https://[fd00::1]", True),
        ("*", "https://a.example", True),
        ("", "https://localhost:3000", True),
    ],
)
def test_no_proxy_is_read_as_clients_read_it(monkeypatch, no_proxy, url, is_direct):
    monkeypatch.setattr(os, "environ", {"https_proxy": "proxy.example:3128", "no_proxy": no_proxy})
    assert OutboundProxy().for_url(URL(url)) == (None if is_direct else "http://proxy.example:3128")
