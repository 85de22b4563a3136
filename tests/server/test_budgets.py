"""Budgets, as agents on the vendors' SDKs meet them."""

import json
import secrets
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import pytest

from tests.support.marks import only, streamed, whole
from tests.support.program import DENIED, POLICY, eventually
from tests.support.script import Cut, Events, Pause, Reply, Turn, shell
from tests.support.teams import ENVIRONMENT, call, metrics, mint


def budget(name, count, cap, per="subject", window="1h", **more):
    return {
        "id": name,
        "count": count,
        "max": cap,
        "per": per,
        **({"window": window} if window else {}),
        **more,
    }


BUDGETS = {
    "one": budget("one", "requests", 1, message="Ask for more."),
    "brief": budget("brief", "requests", 1, window="1s"),
    "tokens": budget("tokens", "tokens", 5000),
    "open": budget("open", "open_requests", 1, window=None),
    "trial": budget("trial", "requests", 1, mode="observe"),
}
# Each test claims a subject of its own, and picks its budget by a group.
SHARED = POLICY | {
    "limits": [
        budget("all-requests", "requests", 10**9, "agent"),
        budget("all-open", "open_requests", 10**9, "agent", None),
    ],
    "profiles": [
        *({"group": name, "limits": [limit]} for name, limit in BUDGETS.items()),
        {"agent": "*", "limits": [budget("all-tokens", "tokens", 10**12, "agent")]},
    ],
}


@pytest.fixture
def proxy(shared):
    return shared(policy=SHARED)


@pytest.fixture
def under(mark):
    return lambda name: {"X-Callgate-Subject": mark, "X-Callgate-Groups": name}


@pytest.fixture
def spent(proxy, mark):
    def read():
        with closing(sqlite3.connect(proxy.state / "callgate.db")) as database:
            return database.execute("SELECT sum(amount) FROM budgets WHERE subject = ?", [mark]).fetchone()[0]

    return read


def test_past_a_budget_the_sdk_raises_its_rate_limit_error(connect, proxy, provider, under, api):
    provider.play("Done.")
    agent = connect(proxy, headers=under("one"))
    agent.run()
    with pytest.raises(agent.sdk_error(), match=r"of 1 request per subject in 1h.*Ask for more") as raised:
        agent.run()
    error, response = raised.value, agent.post()
    if api == "converse":
        assert "ThrottlingException" in str(error)
    elif api == "gemini":
        assert error.status == "RESOURCE_EXHAUSTED" and "RetryInfo" in str(error.details)
    else:
        assert error.status_code == 429 and type(error).__name__ in ("RateLimitError", "ResponseError")
    assert response.status_code == 429 and 3500 < int(response.headers["Retry-After"]) <= 3637
    assert response.headers["X-Should-Retry"] == "false" and len(provider.requests) == 1


@only("chat", "anthropic")
@whole
def test_an_sdk_waits_out_a_short_window_by_itself(connect, proxy, provider, under, api):
    provider.play("One.", "Two.")
    agent = connect(proxy, headers=under("brief"))
    client = agent.client.with_options(max_retries=1)
    create = client.chat.completions.create if api == "chat" else client.messages.create
    began = time.monotonic()
    for _ in range(2):
        create(model="scripted", max_tokens=9, messages=[{"role": "user", "content": "Go."}])
    assert len(provider.requests) == 2 and time.monotonic() - began >= 1


def test_hidden_rounds_are_counted_before_the_response_ends(connect, proxy, provider, under, spent):
    provider.play(Turn(shell(DENIED), usage=(3000, 20)), Turn("Done.", usage=(3100, 7)))
    agent = connect(proxy, headers=under("tokens"))
    agent.run()
    assert spent() == 6127 and agent.post().status_code == 429


@streamed
@pytest.mark.parametrize("by", ["agent", "provider"])
def test_a_cut_stream_is_estimated(connect, proxy, provider, under, spent, by):
    provider.play(Turn("word " * 400, pause := Pause(), Cut(), usage=(1000, 500)))
    reply = connect(proxy, headers=under("tokens")).say("Go. " * 1000).open()
    chunks, seen = reply.iter_raw(), b""
    while len(seen) < 2000:
        seen += next(chunks)
    reply.close() if by == "agent" else pause.resume()
    assert 1200 <= eventually(spent) <= 1700


@only("anthropic")
def test_cached_input_counts_and_a_providers_refusal_does_not(connect, proxy, provider, under, spent):
    def cached(answer):
        message = answer[0]["message"] if isinstance(answer, list) else answer
        message["usage"] |= {"cache_read_input_tokens": 700, "cache_creation_input_tokens": 30}
        return answer

    provider.play(Reply({"error": {"message": "Overloaded."}}, 529), Turn("Done.", edit=cached))
    agent = connect(proxy, headers=under("tokens")).say("Go.")
    assert agent.post().status_code == 529 and agent.ask()
    assert spent() == 745


@only("chat")
@streamed
@pytest.mark.parametrize(
    "options", [{}, {"stream_options": None}, {"stream_options": {"include_usage": False}}]
)
def test_usage_is_asked_for_and_kept_from_the_agent(connect, proxy, provider, under, spent, options):
    provider.play(shell(DENIED), "Done.")
    agent = connect(proxy, headers=under("tokens"), **options).say("Go.")
    agent.post()
    agent.check_stream(agent.events)
    assert spent() == 30 and b"_tokens" not in agent.received
    assert all(event["choices"] for event in agent.events[:-1])


@only("chat")
@streamed
def test_a_server_that_refuses_the_option_is_asked_once(connect, proxy, provider, under, spent, mark):
    refusal = Reply({"message": "Extra inputs are not permitted"}, 422)
    provider.play(lambda request: refusal if "stream_options" in request.body else "Done.")
    agent = connect(proxy, headers=under("tokens"), model=mark).say("Go. " * 1000)
    assert [agent.post().status_code for _ in range(2)] == [200, 200]
    assert ["stream_options" in each.body for each in provider.requests] == [True, False, False]
    assert provider.last.raw == agent.wire.sent[-1].content and 2000 < spent() < 2300


@only("chat")
@streamed
def test_an_error_of_the_agents_own_does_not_stop_the_asking(connect, proxy, provider, under, mark):
    too_long = Reply({"error": {"message": "Too long."}}, 400)
    provider.play(too_long, too_long, "Done.", too_long)
    agent = connect(proxy, headers=under("tokens"), model=mark).say("Go.")
    assert [agent.post().status_code for _ in range(3)] == [400, 200, 400]
    assert ["stream_options" in each.body for each in provider.requests] == [True, False, True, True]


@pytest.mark.parametrize(
    ("path", "answer", "tokens"),
    [
        ("/v1/embeddings", {"data": [0.5] * 9000, "usage": {"prompt_tokens": 42, "total_tokens": 42}}, 42),
        ("/v1/embeddings", {"usage": {"total_tokens": 43}, "data": [0.5] * 9000}, 43),
        ("/v1/responses/compact", {"output": [], "usage": {"input_tokens": 40, "output_tokens": 4}}, 44),
        ("/api/embed", {"embeddings": [[0.5]], "prompt_eval_count": 45}, 45),
        ("/v1beta/models/m:embedContent", {"embedding": {"values": [0.5]}}, 106),  # Estimated.
        ("/v1/responses/input_tokens", {"input_tokens": 46}, None),
    ],
)
def test_side_routes_count_if_they_call_a_model(proxy, provider, under, spent, path, answer, tokens):
    provider.routes[path.rpartition("/")[2]] = Reply(answer)
    body = {"model": "m", "input": "word" * 100}
    assert call(proxy, path, "sk-test", body, headers=under("tokens")).status_code == 200
    assert spent() == tokens
    statuses = [call(proxy, path, "sk-test", body, headers=under("one")).status_code for _ in range(2)]
    assert statuses == [200, 429 if tokens else 200]


def test_a_stream_of_text_completions_is_asked_for_its_usage(proxy, provider, under, spent):
    text, usage = {"choices": [{"text": "Hi"}]}, {"prompt_tokens": 40, "completion_tokens": 2}
    events = [text, {"choices": [], "usage": usage}, b"data: [DONE]\n\n"]
    provider.routes["/completions"] = Events(events, pieces=lambda raw: [raw[:60], raw[60:]])
    body = {"model": "m", "prompt": "Go", "stream": True}
    lines = call(proxy, "/v1/completions", "sk-test", body, headers=under("tokens")).text.split("\n\n")
    assert json.loads(provider.last.raw) == body | {"stream_options": {"include_usage": True}}
    assert json.loads(lines[0].removeprefix("data:")) == text and lines[1:] == ["data: [DONE]", ""]
    assert spent() == 42


@only("responses")
@streamed
def test_an_open_request_has_its_place_until_it_ends_or_its_caller_leaves(connect, proxy, provider, under):
    provider.play(Turn("Wait.", Pause()), "One.", "Two.")
    agent = connect(proxy, headers=under("open")).say("Go.")
    reply = agent.open()
    refusal = agent.post()
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
    reply.close()
    eventually(lambda: agent.post().status_code == 200)
    assert agent.post().status_code == 200


@only("chat")
@whole
def test_a_budget_on_trial_only_logs(connect, proxy, provider, under, mark):
    provider.play(lambda _: "Done.")
    agent = connect(proxy, headers=under("trial")).say("Go.")
    assert {agent.post().status_code for _ in range(4)} == {200}
    eventually(lambda: metrics(proxy).get(("callgate_over_budget_total", "trial", "observe", "")) == 3)
    entry, *_ = eventually(lambda: proxy.log("--kind", "refusal", containing=mark))
    assert (entry["rule"], entry["mode"]) == ("trial", "observe") and "went on" in entry["reason"]


@only("chat")
@streamed
def test_observe_mode_counts_and_changes_nothing(connect, serve, provider):
    proxy = serve(policy={"limits": [budget("few", "tokens", 5, "agent")]}, mode="observe")
    provider.play(lambda _: "Done.")
    agent = connect(proxy).say("Go.")
    eventually(
        lambda: agent.post().raise_for_status() and "over_budget_total{" in call(proxy, "/metrics").text
    )
    assert provider.last.raw == agent.wire.sent[-1].content


@only("chat")
@streamed
def test_two_replicas_under_load_keep_to_their_budgets(connect, cluster, postgres, provider):
    callers, tokens = 16, 100
    profiles = [
        {"team": "rate", "limits": [budget("rate", "requests", 50, "team")]},
        {"team": "spend", "limits": [budget("spend", "tokens", 40 * tokens, "subject")]},
    ]
    replicas = cluster(postgres, policy={"profiles": profiles}, env=ENVIRONMENT)
    provider.play(lambda _: Turn("Done.", usage=(tokens - 1, 1)))

    def served(team):
        agent = connect(replicas, key=mint(replicas, team, "--team", team, "--names-subjects")).say("Go.")
        # A new subject for each request gains nothing.
        requests = [agent.prepare(headers={"X-Callgate-Subject": secrets.token_hex()}) for _ in range(120)]
        with httpx2.Client(trust_env=False, timeout=60) as client, ThreadPoolExecutor(callers) as pool:
            statuses = [each.status_code for each in pool.map(client.send, requests)]
        assert set(statuses) == {200, 429}
        return statuses.count(200)

    assert served("rate") == 50
    assert 40 <= (count := served("spend")) < 40 + callers
    assert len(provider.requests) == 50 + count
    unlimited = connect(replicas, key=mint(replicas, "free")).say("Go.")
    assert (
        "_tokens" not in unlimited.post().text
    )  # Under a held key, usage is asked for without a budget too.
    assert provider.last.body["stream_options"] == {"include_usage": True}
    lines = replicas.cli("keys", "budgets", "--policy", "policy.yaml", "--json").stdout.splitlines()
    shown = {each["budget"]: (each["team"], each["used"], each["max"]) for each in map(json.loads, lines)}
    assert shown == {"rate": ("rate", 50, 50), "spend": ("spend", count * tokens, 40 * tokens)}
