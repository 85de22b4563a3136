"""Where there is nothing to deny, the proxy is invisible. It keeps no credential."""

import json
import secrets

import pytest

from tests.support.agent import API_ERRORS, PATHS
from tests.support.marks import cases, only, streamed, whole
from tests.support.program import DENIED
from tests.support.script import Cut, Events, Failure, Reasoning, Reply, Request, Turn, shell
from tests.support.sse import frame, is_error


def test_a_request_with_nothing_to_restore_goes_up_byte_for_byte(agent, provider):
    provider.play([Reasoning(), shell("ls")], "Done.", "Yes.")
    agent.run()
    raw = json.dumps(agent.say("Sure? é").body(), indent=3)[:-1].encode() + b', "n\\u006fvel": 1.50e0}\n'
    assert agent.post(raw).status_code == 200
    assert [request.raw for request in provider.requests] == [sent.content for sent in agent.wire.sent]


def test_headers_and_the_query_pass_both_ways(agent, provider):
    provider.play(Turn("Hello.", headers={"x-request-id": "req_7", "x-ratelimit-remaining-tokens": "9"}))
    headers = {"anthropic-beta": "a,b", "x-long": "v" * 20_000, "user-agent": "mine/1"}
    path = f"{agent.path}{'&' if '?' in agent.path else '?'}beta=true&q=a%2Fb+c"
    reply = agent.say("Go.").post(path=path, headers=headers)
    assert (reply.headers["x-request-id"], reply.headers["x-ratelimit-remaining-tokens"]) == ("req_7", "9")
    assert provider.last.path.endswith(path)
    for name, value in (headers | agent.credentials).items():
        assert provider.last.headers[name] == value
    assert provider.last.headers["Host"] == provider.origin.removeprefix("http://")


@whole
def test_hop_by_hop_headers_stay_behind_and_no_defaults_are_added(agent, provider):
    provider.play("Hello.")
    agent.http.headers.clear()
    agent.say("Go.").post(headers={"connection": "x-hop", "x-hop": "1", "proxy-authorization": "Basic eA=="})
    assert not {"x-hop", "proxy-authorization", "user-agent", "accept"} & set(
        map(str.lower, provider.last.headers)
    )


def test_a_reply_without_calls_arrives_unchanged(agent, provider):
    sent = []

    def novel(reply):
        events = reply if agent.stream else [reply]
        for event in filter(lambda event: isinstance(event, dict), events):
            (next(iter(event.values())) if agent.stream and agent.api == "converse" else event)["novel"] = {
                "a": 1
            }
        sent.extend(events)
        return sent if agent.stream else sent[0]

    provider.play(Turn(Reasoning(), "Hello.", edit=novel))
    reply = agent.say("Go.").post()
    if agent.stream:
        assert agent.events == [event if isinstance(event, dict) else "[DONE]" for event in sent]
    else:
        assert reply.json() == sent[0]


def test_unknown_fields_of_a_call_survive_release_and_denial(agent, provider):
    provider.play([shell(DENIED, extra={"novel": "hidden"}), shell("ls", extra={"novel": "shown"})], "Done.")
    agent.run()
    assert b"shown" in agent.received and b"hidden" not in agent.received
    assert b"shown" in provider.last.raw and b"hidden" in provider.last.raw


@pytest.mark.parametrize("status", [400, 401, 429, 500, 529])
def test_a_providers_error_passes_unchanged_and_is_not_retried(agent, provider, status):
    body = b'{ "error": {"message": "In its own words", "novel": 1} }'
    provider.play(Reply(body, status, {"retry-after": "7"}))
    reply = agent.say("Go.").post()
    assert (reply.status_code, reply.content, reply.headers["retry-after"]) == (status, body, "7")
    assert len(provider.requests) == 1


@streamed
def test_a_providers_error_in_mid_stream_keeps_its_words(agent, provider):
    provider.play(["Half", Failure("In its own words")])
    with pytest.raises(API_ERRORS, match="In its own words"):
        agent.run()


@cases(
    "second",
    status=Reply({"error": {"type": "rate_limit_error", "message": "Slow down"}}, 429),
    html=Reply(b"<h1>Bad gateway</h1>", 502, {"Content-Type": "text/html"}),
    cut=["Half", Cut()],
)
def test_a_failed_second_round_is_an_error_never_a_clean_finish(agent, provider, second):
    provider.play(["Trying.", shell(DENIED)], second)
    reply = agent.say("Go.").post()
    if agent.stream:
        assert is_error(agent.events[-1])
    else:
        assert reply.status_code == getattr(second, "status", 502)
    assert b"forbidden" not in agent.received
    assert ("Slow down" in reply.text) == ("Slow down" in repr(second))


@cases(
    "odd",
    lone_surrogate="cut \ud83d",
    big_integer=2**80,
    line_separator="a\u2028b",
    deep=json.loads("[" * 300 + "]" * 300),
)
def test_odd_values_in_a_request_survive_a_denial_and_its_restoration(agent, provider, odd):
    provider.play(shell(DENIED), shell("ls"), "Done.")
    agent.act(agent.say("Go.").ask())
    agent.history[0]["odd"] = agent.params["odd"] = odd
    provider.play(shell(DENIED), "Done.")
    assert agent.post().status_code == 200
    assert len(provider.last.errors) == 2
    for request in provider.requests[2:]:
        assert request.body["odd"] == request.body[agent.history_key][0]["odd"] == odd


def test_a_lone_surrogate_from_the_user_or_the_model_does_not_stop_the_loop(agent, provider):
    provider.play(["Odd \udc00.", shell(f"{DENIED} \ud83d")], shell("echo \ud83d"))
    reply = agent.say("Go \ud83d.").post()
    assert reply.status_code == 200 and b"echo" in agent.received and b"forbidden" not in agent.received
    assert provider.last.story[:3] == ["user: Go \ud83d.", "text: Odd \udc00.", f"call: {DENIED} \ud83d"]


# https://github.com/musistudio/claude-code-router/pull/1672
@streamed
def test_a_character_split_between_reads_stays_whole(agent, provider):
    def inside_characters(raw):
        return raw.replace("€".encode(), b"\xe2<cut>\x82<cut>\xac").split(b"<cut>")

    provider.play(Turn("5 € \u2028 6 €", shell("echo €"), pieces=inside_characters))
    answer = agent.say("Go.").ask()
    assert (answer.text, answer.calls[0].command) == ("5 € \u2028 6 €", "echo €")


@streamed
@only("chat", "responses", "anthropic", "gemini")
@cases(
    "respell",
    crlf=lambda raw: raw.replace(b"\n", b"\r\n"),
    cr=lambda raw: raw.replace(b"\n", b"\r"),
    no_space=lambda raw: raw.replace(b"data: ", b"data:").replace(b"event: ", b"event:"),
    data_on_several_lines=lambda raw: raw.replace(b"data: {", b"data: {\ndata: "),
    comments=lambda raw: b": PROCESSING\n\n" + raw.replace(b"\n\n", b"\n: note\n\n: more\n\n"),
    ids=lambda raw: raw.replace(b"data: ", b"id: 1\nretry: 5\ndata: "),
    byte_order_mark=lambda raw: b"\xef\xbb\xbf" + raw,
    no_last_blank_line=lambda raw: raw[:-1],
)
def test_every_spelling_of_an_event_stream_is_judged(agent, provider, respell):
    def edit(events):
        return [respell(b"".join(map(frame, events)))]

    provider.play(Turn("One.", shell(DENIED), edit=edit), Turn("Two.", shell("ls"), edit=edit), "Done.")
    agent.run()
    assert agent.ran == ["ls"] and b"forbidden" not in agent.received
    assert provider.last.story[1] == "text: One."


@whole
def test_credentials_reach_neither_log_nor_store_nor_errors(connect, own, provider):
    proxy, key = own(), "sk-" + secrets.token_hex(20)
    provider.play(["Hidden words.", shell(DENIED)], shell("ls"), "Done.", Reply(b"unreadable"))
    agent = connect(proxy, key=key)
    agent.run()
    agent.say("More.").post(path=f"{PATHS[agent.api]}?key={key}")
    agent.post(b"not JSON", path=f"{PATHS[agent.api]}?key={key}")
    agent.post(path=f"/v1/threads/runs?key={key}")
    kept = b"".join(path.read_bytes() for path in proxy.folder.rglob("*") if path.is_file())
    assert key.encode() not in kept + agent.received + repr(proxy.log()).encode()
    assert b"Hidden words" not in kept, "the ledger is encrypted"


def test_text_that_only_talks_of_calls_passes(agent, provider):
    provider.play(
        text := 'See "tool_calls", {"type": "tool_use"}, function_call, "error" and\n\ndata: [DONE]\n\n.'
    )
    assert agent.run().text == text


@whole
def test_a_client_that_expects_100_continue_is_not_kept_waiting(agent):
    request = agent.say("Go.").prepare(headers={"expect": "100-continue"})
    with agent.send_head(request) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 100")


def test_a_second_round_may_come_in_the_other_form(agent, provider):
    def script(request):
        if not request.turns:
            return ["Trying.", shell(DENIED)]
        body, events = provider.apis[agent.api].answer(request, Turn(Reasoning(), "Instead.", shell("ls")))
        return Reply(body) if agent.stream else Events(events)

    provider.play(script)
    answer = agent.say("Go.").ask()
    assert answer.text.endswith("Instead.") and [call.command for call in answer.calls] == ["ls"]


def test_bytes_that_are_not_utf_8_do_not_crash_a_denial(agent, provider):
    provider.routes[PATHS[agent.api]] = Reply(
        provider.apis[agent.api].answer(Request("POST", "", {}, b"", body=agent.body()), Turn(shell(DENIED)))[
            0
        ]
    )
    raw = json.dumps(agent.say("Go.").body()).encode().replace(b"Go.", b"Go\xff")
    reply = agent.post(raw)
    assert reply.status_code == 400 and "JSON" in reply.text
