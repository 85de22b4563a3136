"""Agent keys, from minting to revocation, and callers without one."""

import gzip
import json

import pytest

from tests.support.agent import API_ERRORS
from tests.support.marks import cases, only, streamed, whole
from tests.support.program import DENIED, eventually
from tests.support.script import Pause, Reply, shell
from tests.support.teams import ENVIRONMENT, ORG_KEY, call, heard, listed, mint, status

UNKNOWN = "cg_" + "0a" * 20


def test_an_agent_works_with_its_key_and_the_provider_gets_only_the_proxys(connect, proxy, provider, key):
    provider.play(shell(DENIED), shell("ls"), "Done.")
    agent = connect(proxy, key=key("builder"), headers={"X-Copy": key("builder"), "OpenAI-Project": "other"})
    assert agent.run().text == "Done." and agent.ran == ["ls"]
    assert key("builder") not in heard(provider) and "OpenAI-Project" not in provider.last.headers
    for request in provider.requests:
        names = "Authorization", "X-Api-Key", "X-Goog-Api-Key"
        sent = [value for name in names for value in request.headers.getall(name, [])]
        assert sent == [ORG_KEY if agent.api in ("anthropic", "gemini") else f"Bearer {ORG_KEY}"]


def test_a_key_is_shown_once_and_stored_nowhere(serve):
    proxy = serve()
    key = mint(proxy, "builder", "--team", "blue", "--expires", "30d")
    assert status(proxy, key) == 200
    [entry] = listed(proxy, "list")
    assert (entry["agent"], entry["team"], entry["state"]) == ("builder", "blue", "active")
    assert entry["id"] in (table := proxy.cli("keys", "list").stdout) and key not in table
    assert [each["tool"] for each in proxy.log()] == ["keys.mint"]
    proxy.stop()
    assert not any(key.encode() in file.read_bytes() for file in proxy.folder.rglob("*") if file.is_file())


@cases(
    "credential", none=None, provider_key="sk-my-own", unknown=UNKNOWN, cut=UNKNOWN[:-5], not_ascii=b"\xff"
)
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/files", "/v1/evaluate", "/x"])
def test_an_unknown_caller_gets_401_and_the_provider_hears_nothing(proxy, provider, credential, path):
    response = call(proxy, path, body={}, headers={"X-Api-Key": credential} if credential else {})
    assert response.status_code == 401 and "callgate" in response.json()["error"]["message"]
    assert not provider.requests


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_expired_and_revoked_keys_get_401_and_the_proxy_stays_shut(serve, provider, mode):
    proxy = serve(mode=mode)
    assert status(proxy, "sk-my-own") == 200
    keys = {action: mint(proxy, f"to-{action}") for action in ("expire", "revoke")}
    for action, key in keys.items():
        assert status(proxy, key) == 200
        proxy.cli("keys", action, f"to-{action}")
        eventually(lambda: status(proxy, key) == 401)  # noqa: B023
    provider.requests.clear()
    proxy.cli("keys", "expire", "to-expire", "--at", "30d")
    proxy.restart()
    assert [status(proxy, key) for key in (*keys.values(), "sk-my-own")] == [401] * 3
    assert {entry["state"] for entry in listed(proxy, "list")} == {"expired", "revoked"}
    assert not provider.requests


def test_a_key_in_use_runs_out_by_itself(serve):
    proxy = serve()
    key = mint(proxy, "brief")
    assert status(proxy, key) == 200
    proxy.cli("keys", "expire", "brief", "--at", "2s")
    eventually(lambda: status(proxy, key) == 401)


def test_an_agent_key_reaches_no_provider_even_where_no_keys_are_set_up(shared, provider):
    assert status(shared(), UNKNOWN) == 401
    assert call(shared(), f"/v1/models?key={UNKNOWN}").status_code == 400
    assert not provider.requests


@whole
@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_a_key_that_the_agent_prints_is_kept_from_the_model(connect, proxy, provider, key, encode):
    provider.play("Noted.")
    agent = connect(proxy, key=key("builder")).say(f"OPENAI_API_KEY={key('builder')}")
    headers = {"Content-Encoding": "gzip"} if encode is gzip.compress else {}
    assert agent.post(encode(json.dumps(agent.body()).encode()), headers=headers).status_code == 200
    assert provider.last.story == ["user: OPENAI_API_KEY=[agent key withheld by callgate]"]


def test_a_redirect_is_not_passed_on_as_the_sdk_would_take_the_key_along(proxy, provider, key):
    provider.routes["/models"] = Reply({}, 307, {"Location": f"{provider.url}/moved"})
    assert status(proxy, key("builder")) == 502


def test_an_agent_may_bring_its_own_provider_key_beside_its_agent_key(serve, provider):
    proxy = serve()
    key = mint(proxy, "subscriber")
    assert status(proxy, "sk-my-own", headers={"X-Callgate-Key": key}) == 200
    assert provider.last.headers["Authorization"] == "Bearer sk-my-own"
    assert status(proxy, key) == 200 and "Authorization" not in provider.last.headers
    assert key not in heard(provider)


@streamed
def test_the_ledger_follows_an_agent_to_its_next_key_and_to_no_other_agent(connect, proxy, provider, key):
    provider.play(shell(DENIED), "Done.", "Yes.", "Yes.")
    first = connect(proxy, key=key("rotating"))
    first.run()
    for next_key, is_restored in (key("rotating", "--expires", "1d"), True), (key("builder"), False):
        later = connect(proxy, key=next_key)
        later.history = [*first.history[:1], later.model_message("Done.")]
        later.say("Sure?").ask()
        assert (f"call: {DENIED}" in provider.last.story) is is_restored


def test_a_roll_out_admits_and_lists_unknown_callers_with_their_own_key(serve, provider):
    proxy = serve(config={"identity": {"required": True, "admit_unknown": True}}, env=ENVIRONMENT)
    assert status(proxy, "sk-my-own", headers={"User-Agent": "old-bot/1.0"}) == 200
    assert provider.last.headers["Authorization"] == "Bearer sk-my-own"
    assert [status(proxy, UNKNOWN), status(proxy, "sk-my-own", headers={"X-Other": UNKNOWN})] == [401, 401]
    [seen] = eventually(lambda: listed(proxy, "unknown"))
    assert (seen["address"], seen["client"], seen["requests"]) == ("127.0.0.1", "old-bot/1.0", 1)
    assert status(proxy) == 401
    assert len(provider.requests) == 1 and "sk-my-own" not in proxy.cli("keys", "unknown").stdout


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_a_suspension_holds_in_every_mode_until_it_is_ended(serve, mode):
    proxy = serve(mode=mode)
    key, other = mint(proxy, "rogue", "--team", "blue", "--names-subjects"), mint(proxy, "calm")
    alice = {"X-Callgate-Subject": "user:alice"}
    for name, scope in ("rogue", "agent"), ("blue", "team"), ("user:alice", "subject"):
        proxy.cli("keys", "suspend", name, "--scope", scope, "--reason", "Ask Dana.")
        eventually(lambda: status(proxy, key, headers=alice) == 403)
        refusal = call(proxy, "/v1/evaluate", key, {"tool_name": "ls", "subject": "user:alice"})
        assert (
            refusal.status_code == 403
            and f'"{name}" is suspended. Ask Dana.' in refusal.json()["error"]["message"]
        )
        assert status(proxy, other) == 200
        proxy.cli("keys", "resume", name, "--scope", scope)
        eventually(lambda: status(proxy, key, headers=alice) == 200)


@streamed
@only("anthropic")
@pytest.mark.parametrize("action", ["suspend", "revoke"])
def test_an_open_stream_is_ended_before_its_call_is_released(connect, serve, provider, action):
    proxy, pause = serve(), Pause()
    provider.play(["Starting.", pause, shell("ls")])
    agent = connect(proxy, key=mint(proxy, "rogue")).say("Go.")
    response = agent.open()
    pause.wait()
    proxy.cli("keys", action, "rogue")
    response.read()
    assert agent.events[-1]["type"] == "error" and b"tool_use" not in agent.received
    assert provider.last.hung_up.wait(30)
    with pytest.raises(API_ERRORS, match=action):
        agent.ask()


@cases(
    "arguments, message",
    bad_name=(["mint", "k8s:ns/account"], "is no name"),
    other_team=(["mint", "builder", "--team", "red"], "has keys in another team"),
    past=(["mint", "late", "--expires", "2020-01-01"], "has passed"),
    no_time=(["mint", "late", "--expires", "soon"], "such as 90m"),
    no_key=(["revoke", "nobody"], 'no key has the id or agent "nobody"'),
    not_suspended=(["resume", "builder"], "is not suspended"),
)
@pytest.mark.slow
def test_a_mistake_on_the_command_line_is_named(proxy, key, arguments, message):
    key("builder")
    done = proxy.cli("keys", *arguments, check=False)
    assert done.returncode and message in done.stderr and not done.stdout
