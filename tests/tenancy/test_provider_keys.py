"""The keys that the proxy holds: where they come from, where they go, and where they never appear."""

import gzip
import json
import sys

import pytest

from tests.support.marks import AWS, cases, only, streamed, without
from tests.support.program import eventually
from tests.support.script import Failure, Reply, Turn, shell
from tests.support.teams import ORG_KEY, call, heard, mint, status


def test_a_key_file_is_followed_and_a_broken_one_leaves_the_last_key(serve, provider, tmp_path):
    (file := tmp_path / "key").write_bytes(b"\xef\xbb\xbfsk-first-0123456789\r\n")
    proxy = serve(config={"provider_keys": {"openai": {"file": str(file), "header": "api-key"}}})

    def sent():
        return status(proxy, "placeholder") == 200 and provider.last.headers["Api-Key"]

    assert sent() == "sk-first-0123456789" and "placeholder" not in heard(provider)
    file.write_text("sk-second-0123456789")
    eventually(lambda: sent() == "sk-second-0123456789")
    file.write_text("KEY = sk-third-0123456789")
    eventually(lambda: "stays in use" in proxy.stderr)
    assert sent() == "sk-second-0123456789" and "sk-" not in proxy.stderr


def test_a_key_goes_only_to_its_own_upstream(serve, provider):
    upstreams = [{"prefix": "/local", "url": provider.url}, {"api": "anthropic", "url": provider.url}]
    env = {"CALLGATE_PROVIDER_KEY": ORG_KEY, "OPENAI_API_KEY": "sk-ambient"}
    proxy = serve(config={"upstreams": upstreams}, env=env)
    key = mint(proxy, "builder")
    assert call(proxy, "/local/v1/models", key).status_code == 200
    assert status(proxy, key, headers={"anthropic-version": "2023-06-01"}) == 200
    assert "sk-" not in heard(provider)


def test_a_refused_key_is_the_operators_problem_and_is_not_quoted(proxy, provider, key):
    provider.routes["/models"] = Reply({"error": {"message": f"Bad key: {ORG_KEY[:12]}***"}}, 401)
    response = call(proxy, "/v1/models", key("builder"))
    assert response.status_code == 502 and "operator" in response.text and "sk-" not in response.text


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/embeddings"])
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_an_error_that_echoes_the_key_is_masked(proxy, provider, key, path, encoding):
    body = json.dumps({"error": {"message": f"No quota for {ORG_KEY}."}}).encode()
    headers = {"X-Echo": ORG_KEY, "Retry-After": "7", "Content-Encoding": encoding}
    provider.routes[path] = Reply(gzip.compress(body) if encoding == "gzip" else body, 429, headers)
    response = call(proxy, path, key("builder"), {"model": "scripted"})
    assert (response.status_code, response.headers["Retry-After"]) == (429, "7")
    assert response.json()["error"]["message"] == f"No quota for {'*' * len(ORG_KEY)}."
    assert ORG_KEY not in str(response.headers.raw)


@streamed
@only(*AWS)
def test_a_frame_that_quotes_the_key_is_withheld(connect, proxy, provider, key):
    provider.play(Turn("Hello.", Failure(f"{ORG_KEY} is over its quota")))
    agent = connect(proxy, key=key("builder")).say("Go.")
    assert ORG_KEY.encode() not in agent.post().content and "error" in agent.events[-1]


@streamed
@without(*AWS)
def test_a_key_in_a_stream_is_masked_wherever_the_network_cuts_it(connect, proxy, provider, key):
    def cut_in_the_key(data):
        return [data[: (at := data.index(ORG_KEY.encode()) + 9)], data[at : at + 3], data[at + 3 :]]

    provider.play(Turn("Hello.", Failure(f"{ORG_KEY} is over its quota")), Turn("sk-", "sk-org is fine"))
    agent = connect(proxy, key=key("builder")).say("Go.")
    assert b"*** is over its quota" in agent.post().content
    assert agent.ask().text == "sk-sk-org is fine"
    provider.play(Turn(shell(f"touch forbidden {ORG_KEY} {'.' * 99}"), pieces=cut_in_the_key), "Done.")
    agent.run()
    assert ORG_KEY not in agent.received.decode() + proxy.stderr + proxy.cli("log", "--json").stdout


def test_a_proxy_with_a_provider_key_listens_widely_only_once_callers_are_checked(serve):
    """The address 0.0.0.0 is refused before any connection is accepted, so nothing is exposed here."""
    proxy = serve(env={"CALLGATE_PROVIDER_KEY": ORG_KEY})
    done = proxy.cli("serve", "--host", "0.0.0.0", "--port", "0", *proxy.args, check=False)
    assert done.returncode == 1 and "callgate keys mint" in done.stderr and ORG_KEY not in done.stderr


@cases(
    "source, message",
    unset=({"openai": {"env": "NO_SUCH_KEY"}}, "$NO_SUCH_KEY must hold one provider key"),
    key_for_a_name=({"openai": {"env": ORG_KEY}}, 'the variable that "env" names'),
    no_file=({"openai": {"file": "missing"}}, "missing cannot be read"),
    no_upstream=({"opneai": {"env": "PATH"}}, "there are only anthropic, bedrock, "),
    both=({"openai": {"env": "PATH", "file": "key"}}, 'config.yaml:1: "provider_keys": give either'),
)
def test_a_faulty_source_stops_the_start(serve, source, message):
    with pytest.raises(AssertionError, match="callgate serve ended") as ended:
        serve(config={"provider_keys": source})
    assert message in str(ended.value) and ORG_KEY not in str(ended.value).partition("\nassert")[0]


def test_the_agent_of_run_needs_no_agent_key_and_inherits_no_provider_key(serve, provider):
    proxy = serve(env={"CALLGATE_PROVIDER_KEY": ORG_KEY})
    mint(proxy, "another")
    agent = "import os, urllib.request as u; u.urlopen(os.environ['OPENAI_BASE_URL']); print(os.environ)"
    done = proxy.cli("run", "--upstream", provider.url, "--", sys.executable, "-c", agent)
    assert ORG_KEY in heard(provider) and ORG_KEY not in done.stdout
