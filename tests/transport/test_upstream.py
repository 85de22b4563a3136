"""Compression, cookies, redirects, outbound proxies and private certificate authorities."""

import gzip
import json
import ssl
import sys
import zlib

import brotli
import pytest

from tests.support.certificate import write_certificate
from tests.support.marks import only, whole
from tests.support.program import DENIED
from tests.support.provider import Provider
from tests.support.script import Reply, Turn, shell
from tests.support.sse import error_message

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CODECS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstd.compress}


# https://github.com/farion1231/cc-switch/pull/3817
@pytest.mark.parametrize("codec", CODECS)
def test_a_compressed_request_is_read_and_restored(agent, provider, codec):
    provider.play(shell(DENIED), shell("ls"), shell(DENIED), "Done.")
    agent.act(agent.say("Go.").ask())
    reply = agent.post(CODECS[codec](json.dumps(agent.body()).encode()), headers={"content-encoding": codec})
    assert reply.status_code == 200 and len(provider.last.errors) == 2


@whole
@pytest.mark.parametrize("codec", ["gzip", "zstd", "rot13", "gzip, gzip"])
def test_a_request_that_cannot_be_decoded_is_refused(agent, provider, codec):
    reply = agent.post(b"not compressed at all", headers={"content-encoding": codec})
    assert reply.status_code in (400, 415) and error_message(reply) and not provider.requests


@whole
@pytest.mark.parametrize("codec", ["gzip", "zstd"])
@pytest.mark.slow
def test_the_size_limit_applies_to_the_decompressed_request(agent, provider, codec):
    packed = CODECS[codec](b'{"a": "' + b"x" * (65 << 20) + b'"}')
    assert agent.post(packed, headers={"content-encoding": codec}).status_code == 413


@pytest.mark.parametrize("codec", CODECS)
def test_a_compressed_reply_is_judged(agent, provider, codec):
    def pack(reply):
        if agent.stream:
            return [CODECS[codec](b"".join(map(provider.apis[agent.api].frame, reply)))]
        return CODECS[codec](json.dumps(reply).encode())

    turns = [shell(DENIED), shell("ls"), "Done."]
    provider.play(*[Turn(step, edit=pack, headers={"Content-Encoding": codec}) for step in turns])
    agent.checked = False  # The rig records bytes before they are decompressed.
    assert (agent.run().text, agent.ran) == ("Done.", ["ls"])


@whole
def test_a_compressed_error_stays_readable(agent, provider):
    provider.play(Reply(gzip.compress(b'{"error": {"message": "No."}}'), 400, {"Content-Encoding": "gzip"}))
    assert agent.say("Go.").post().json() == {"error": {"message": "No."}}


@whole
def test_one_callers_cookie_is_not_sent_for_the_next(connect, shared, provider):
    proxy = shared(upstream=provider.url.replace("127.0.0.1", "localhost"))  # Jars ignore numeric hosts.
    provider.play(Turn("Hello.", headers={"Set-Cookie": "session=alice; Path=/"}), "Hello.")
    assert connect(proxy).say("Go.").post().headers["set-cookie"] == "session=alice; Path=/"
    connect(proxy).run()
    assert "Cookie" not in provider.last.headers


@pytest.mark.parametrize("status", [302, 307, 308])
def test_a_redirect_takes_neither_the_proxy_nor_the_agent_elsewhere(agent, provider, status):
    with Provider() as elsewhere:
        provider.play(Reply(b"", status, {"Location": f"{elsewhere.url}/chat/completions"}))
        agent.http.follow_redirects = True  # As the SDKs do. What came from there would be unjudged.
        reply = agent.say("Go.").post()
        assert not elsewhere.requests and reply.status_code == 502


@whole
@only("chat")
@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy"])
@pytest.mark.parametrize("exempt", ["", "127.0.0.1"])
def test_the_outbound_proxy_variables_are_honoured(connect, serve, provider, variable, exempt):
    with Provider() as outbound:
        outbound.play("Through the outbound proxy.")
        provider.play("Direct.")
        agent = connect(serve(env={variable: outbound.origin, "NO_PROXY": exempt}))
        assert agent.run().text == ("Direct." if exempt else "Through the outbound proxy.")


@whole
@only("anthropic")
def test_netrc_credentials_are_not_added(connect, serve, provider, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password mine\n")
    provider.play("Hello.")
    connect(serve(env={"NETRC": str(tmp_path / "netrc")})).say("Go.").post()
    assert "Authorization" not in provider.last.headers


@pytest.fixture
def private_tls(tmp_path):
    """A provider whose certificate is its own authority, and the file that holds it."""
    bundle, key_file = write_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(bundle, key_file)
    with Provider(tls=context) as provider:
        yield provider, bundle


@whole
@only("chat")
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_a_custom_ca_bundle_is_honoured(connect, serve, private_tls, variable):
    provider, bundle = private_tls
    provider.play("Hello.")
    assert connect(serve(upstream=provider.url, env={variable: bundle})).run().text == "Hello."


@whole
@only("chat")
def test_an_unknown_authority_is_a_502_that_names_the_cause(connect, serve, private_tls):
    provider, _ = private_tls
    reply = connect(serve(upstream=provider.url)).say("Go.").post()
    assert reply.status_code == 502 and "certificate" in reply.text.lower() and not provider.requests


@whole
def test_a_password_and_query_in_the_upstream_reach_only_the_provider(connect, shared, provider):
    proxy = shared(upstream=provider.url.replace("//", "//me:url-secret@") + "?key=query-secret")
    provider.play("Hello.", Reply(b"unreadable"))
    agent = connect(proxy)
    reply = agent.say("Go.").post()
    if reply.status_code == 200:
        assert provider.last.path.endswith("?key=query-secret")
    else:  # The password and the agent's key both need that one header.
        assert "authorization" in agent.credentials and "Authorization" in error_message(reply)
    agent.post()
    assert "-secret" not in agent.received.decode() + proxy.stderr
