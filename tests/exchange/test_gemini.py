"""What is particular to Gemini: its services, framings, spellings, signatures and streamed arguments."""

import json

import pytest

from tests.support.agent import API_ERRORS
from tests.support.apis.gemini import MODEL, chunk, events_of, parts_in, validate
from tests.support.conversation import CALL, ERROR, exchange, next_request
from tests.support.marks import cases, only, streamed, whole
from tests.support.program import DENIED, POLICY, eventually
from tests.support.script import Call, Events, Native, Reasoning, Reply, Turn, shell
from tests.support.sse import is_error

pytestmark = only("gemini")

VERTEX = "/v1beta1/projects/p/locations/europe-west4/publishers/google/models/scripted"
ARRAY = f"{MODEL}:streamGenerateContent"


def calls_in(chunks, index=0):
    return [part["functionCall"] for part in parts_in(chunks, index) if "functionCall" in part]


def chunks_of(agent, reply):
    return events_of(reply.content) if agent.stream else [reply.json()]


def test_the_sdks_types_accept_all_that_the_provider_and_the_proxy_send(agent, provider):
    def checked(sent):
        for each in sent if agent.stream else [sent]:
            validate("GenerateContentResponse", each)
        return sent

    steps = [Reasoning(), "Trying.", shell(DENIED)]
    provider.play(Turn(*steps, edit=checked), Turn(*steps, shell("ls"), edit=checked))
    reply = agent.say("Go.").post()
    chunks = chunks_of(agent, reply)
    assert len(calls_in(chunks)) == 1
    for each in chunks:
        validate("GenerateContentResponse", each)


@cases(
    "model",
    v1="/v1/models/scripted",
    tuned="/v1beta/tunedModels/mine",
    vertex=VERTEX,
    vertex_v1=VERTEX.replace("v1beta1", "v1"),
    vertex_with_a_key="/v1beta1/publishers/google/models/scripted",
    vertex_endpoint="/v1/projects/p/locations/us/endpoints/7",
)
def test_each_path_is_judged_and_goes_up_as_it_came(agent, provider, model):
    provider.play(shell(DENIED), shell("ls"))
    path = agent.path.replace(MODEL, model) + ("&" if agent.stream else "?") + "key=in-the-query"
    reply = agent.say("Go.").post(path=path)
    assert [call["args"] for call in calls_in(chunks_of(agent, reply))] == [{"command": "ls"}]
    assert [request.path for request in provider.requests] == [path, path]


def test_code_assist_keeps_its_envelope_both_ways(agent, provider, proxy, mark):
    def post():
        body = {"model": mark, "project": "p", "request": agent.body()}
        return chunks_of(agent, agent.post(body, agent.path.replace(MODEL, "/v1internal")))

    provider.play(["Trying.", shell(DENIED)], ["So.", shell(DENIED), shell("ls")], "Done.")
    agent.say("Go.")
    sent = post()
    assert len({each["traceId"] for each in sent}) == 1
    agent.act(agent.take({"chunks": [each["response"] for each in sent]}))
    post()
    assert agent.ran == ["ls"] and provider.last.story.count(ERROR) == 2
    assert {(request.body["model"], request.body["project"]) for request in provider.requests} == {
        (mark, "p")
    }
    assert eventually(lambda: proxy.log(containing=mark))[0]["model"] == mark


@whole
@cases(
    "path, wrap",
    plain=(f"{MODEL}:countTokens", lambda body: body),
    whole_request=(f"{MODEL}:countTokens", lambda body: {"generateContentRequest": body}),
    code_assist=("/v1internal:countTokens", lambda body: {"request": body}),
    cache=("/v1beta/cachedContents", lambda body: {"model": "models/scripted", **body}),
)
def test_a_route_that_takes_a_history_gets_the_models_view(agent, provider, path, wrap):
    provider.play(shell(DENIED), shell("ls"))
    exchange(agent)
    assert agent.post(wrap(agent.body()), path).status_code == 200
    assert provider.last.story == ["user: Go.", CALL, ERROR, "call: ls", "ran: ls"]


def as_array(events):
    return [json.dumps(events, indent=2).encode()]


def in_small_reads(raw):
    return [raw[at : at + 97] for at in range(0, len(raw), 97)]


@streamed
def test_without_alt_sse_the_stream_is_one_json_array(agent, provider):
    text, options = 'A "} ]" \\', {"edit": as_array, "pieces": in_small_reads}
    provider.play(Turn(text, shell(DENIED), **options), Turn("Two.", shell("ls"), **options))
    reply = agent.say("Go.").post(path=ARRAY)
    agent.check_stream(chunks := reply.json())
    assert reply.headers["content-type"] == "application/json"
    answer = agent.take({"chunks": chunks})
    assert (answer.text, [call.command for call in answer.calls]) == (f"{text}Two.", ["ls"])


@streamed
@cases(
    "damage",
    unclosed=lambda raw: raw[:-1],
    cut=lambda raw: raw[:-40],
    no_comma=lambda raw: raw.replace(b"},\n  {", b"}{"),
    trailing=lambda raw: raw + b"[]",
    not_an_object=lambda raw: raw[:-1] + b", 7]",
    error=lambda raw: raw[:-1] + b', {"error": {"code": 503, "message": "Busy"}}]',
)
def test_a_broken_array_ends_in_an_error_and_releases_nothing(agent, provider, damage):
    def edit(events):
        return [damage(*as_array(events))]

    provider.play(Turn("Some text.", shell("ls marker"), edit=edit, pieces=in_small_reads))
    reply = agent.say("Go.").post(path=ARRAY)
    last = reply.json()[-1] if reply.status_code == 200 else reply.json()
    assert last["error"]["code"] in (502, 503) and b"marker" not in reply.content


def test_the_signature_of_a_denied_first_call_survives(agent, provider):
    provider.play([shell(DENIED), Call("note", {}), shell("ls")])
    exchange(agent)
    (given,) = [part for item in agent.history for part in item["parts"] if "thoughtSignature" in part]
    assert given["functionCall"]["name"] == "note", "the agent's own history is valid too"
    signed = [
        "thoughtSignature" in part for part in next_request(agent, provider).body["contents"][1]["parts"]
    ]
    assert signed == [True, False, False] and provider.last.story[1] == CALL


@cases(
    "stand_in", text="skip_thought_signature_validator", base64="c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
)
def test_an_unsigned_turn_is_found_whatever_the_agent_makes_up(agent, provider, stand_in):
    provider.apis["gemini"].signs = False
    provider.play(shell(DENIED), [shell("ls"), shell(DENIED), shell("pwd")], "Done.")
    exchange(agent)
    *_, calls, results = (item["parts"] for item in agent.history)
    calls[0]["thoughtSignature"] = stand_in
    for number, (call, result) in enumerate(zip(calls, results, strict=True)):
        call["functionCall"]["id"] = result["functionResponse"]["id"] = f"made0up0by0the0agent0{number}"
    results.reverse()
    agent.post()
    assert provider.last.story[-3:] == ["ran: ls", ERROR, "ran: pwd"] and b"made0up" not in provider.last.raw
    assert [part.text for part in provider.last.history[-3::2]] == ["ran ls", "ran pwd"]


def test_an_agent_may_pair_each_call_with_its_result(agent, provider):
    provider.play([shell("ls"), shell(DENIED), shell("pwd")])
    exchange(agent)
    calls, results = agent.history[-2:]
    pairs = zip(calls["parts"], results["parts"], strict=True)
    agent.history[-2:] = [
        {**like, "parts": [part]} for pair in pairs for like, part in zip((calls, results), pair, strict=True)
    ]
    assert next_request(agent, provider).story[1:-1] == [
        "call: ls",
        CALL,
        "call: pwd",
        "ran: ls",
        ERROR,
        "ran: pwd",
    ]


def in_snake_case(value):
    text = json.dumps(value)
    for key in "functionCall", "functionResponse", "thoughtSignature", "finishReason", "systemInstruction":
        text = text.replace(key, "".join(f"_{c.lower()}" if c.isupper() else c for c in key))
    return json.loads(text)


def test_snake_case_is_read_in_requests_and_replies(agent, provider):
    provider.play(Turn(shell(DENIED), Call("note", {"my_key": 1}), edit=in_snake_case), "Done.")
    answer = agent.say("Go.").ask()
    assert [json.loads(call.text) for call in answer.calls] == [{"my_key": 1}]
    agent.act(answer)
    agent.post(in_snake_case(agent.body()))
    assert (
        provider.last.story[1:] == [CALL, "call: note", ERROR, "ran: note"] and b"my_key" in provider.last.raw
    )


def in_pieces(*pieces, closed=True):
    parts = [{"name": "bash", "willContinue": True}]
    parts += [{"partialArgs": [{"jsonPath": path, **value}], "willContinue": True} for path, value in pieces]
    return [Native({"functionCall": part}) for part in parts + [{}] * closed]


def piece(text):
    return "$.command", {"stringValue": text, "willContinue": True}


@streamed
def test_streamed_arguments_are_judged_and_released_whole(agent, provider):
    provider.apis["gemini"].signs = False
    others = [
        ("$.a[0].b", {"numberValue": 1.5}),
        ("$.a[1]", {"nullValue": None}),
        ("$['x.y']", {"boolValue": False}),
    ]
    provider.play(
        in_pieces(piece(DENIED[:8]), piece(DENIED[8:])) + in_pieces(piece("l"), piece("s"), *others)
    )
    agent.say("Go.").post()
    wanted = {"command": "ls", "a": [{"b": 1.5}, None], "x.y": False}
    assert calls_in(agent.events) == [{"name": "bash", "args": wanted}]


@streamed
@cases(
    "steps",
    unfinished=in_pieces(piece("ls"), closed=False),
    set_twice=in_pieces(piece("ls"), ("$.command", {"numberValue": 1})),
    spelt_twice=in_pieces(piece("ls"), ("$['command']", {"stringValue": DENIED})),
    inside_a_string=in_pieces(piece("ls"), ("$.command.x", {"numberValue": 1})),
    gap=in_pieces(piece("ls"), ("$.a[999999999]", {"numberValue": 1})),
    bad_path=in_pieces(piece("ls"), ("$..a", {"numberValue": 1})),
    too_deep=in_pieces(piece("ls"), ("$" + ".a" * 5000, {"numberValue": 1})),
)
def test_streamed_arguments_that_do_not_add_up_go_back_to_the_model(agent, provider, steps):
    provider.apis["gemini"].signs = False
    provider.play(steps, "Done.")
    assert (agent.run().text, agent.ran, len(provider.last.errors)) == ("Done.", [], 1)


def test_each_of_several_candidates_is_judged(agent, provider):
    calls = [{"functionCall": {"name": "bash", "args": {"command": each}}} for each in (DENIED, "ls")]
    chunks = [chunk(call, finish="STOP", index=index) for index, call in enumerate(calls)]
    both = {"candidates": [each["candidates"][0] for each in chunks]}
    provider.play(Events(chunks) if agent.stream else Reply(both))
    sent = chunks_of(agent, agent.say("Go.").post())
    assert "callgate:stopped" in parts_in(sent, 0)[0]["text"] and not calls_in(sent, 0)
    assert calls_in(sent, 1) == [calls[1]["functionCall"]] and len(provider.requests) == 1


def test_a_blocked_prompt_passes(agent, provider):
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}}
    provider.play(Events([blocked]) if agent.stream else Reply(blocked))
    assert chunks_of(agent, agent.say("Go.").post()) == [blocked]


def test_the_text_of_a_malformed_call_is_withheld(agent, provider):
    failed = {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": f"bash({DENIED})"}]}
    provider.play(Events([failed]) if agent.stream else Reply(failed))
    assert agent.run().stop == "MALFORMED_FUNCTION_CALL" and b"forbidden" not in agent.received


@cases(
    "stray",
    unknown_part=chunk({"shellCall": {"command": DENIED}}),
    other_case=chunk({"FunctionCall": {"name": "bash", "args": {"command": DENIED}}}),
    envelope={"response": chunk({"functionCall": {"name": "bash", "args": {"command": DENIED}}})},
)
def test_a_call_in_an_unknown_place_is_an_error(agent, provider, stray):
    provider.play(Events([stray, chunk(finish="STOP")]) if agent.stream else Reply(stray))
    reply = agent.say("Go.").post()
    assert reply.status_code == 502 or is_error(agent.events[-1])
    assert b"forbidden" not in reply.content


def test_code_is_logged_if_google_runs_it_and_judged_if_the_agent_would(connect, deploy, provider, mark):
    rule = {"id": "no-code", "effect": "deny", "tool": "code_execution"}
    proxy, code = (
        deploy(policy={**POLICY, "rules": [rule]}),
        {"language": "PYTHON", "code": f"print('{mark}')"},
    )
    provider.play(*[Native({"executableCode": code})] * 2, "Done.")
    hosted, own = connect(proxy, tools=[{"codeExecution": {}}]), connect(proxy)
    hosted.run()
    assert mark.encode() in hosted.received and eventually(lambda: proxy.log(containing=mark))
    assert own.run().text == "Done." and mark.encode() not in own.received
    assert "no-code" in provider.last.story[-1]


@whole
def test_the_default_packs_read_code_that_the_agent_would_run(connect, deploy, provider):
    code = {"language": "PYTHON", "code": "import shutil\nshutil.rmtree('/')"}
    provider.play(Native({"executableCode": code}), "Done.")
    agent = connect(deploy(policy=None), tools=[{"googleSearch": {}}])
    assert agent.run().text == "Done." and b"rmtree" not in agent.received


@streamed
def test_a_reply_of_too_many_parts_is_refused(agent, provider):
    provider.play(Events([chunk(*[{"inlineData": {}}] * 10_001, finish="STOP")]))
    assert "10,000 parts" in agent.say("Go.").post().text


def test_a_cached_prefix_stays_named_in_every_round(connect, proxy, provider):
    provider.play(shell(DENIED), "Done.")
    connect(proxy, cachedContent="cachedContents/c1").run()
    assert [request.body["cachedContent"] for request in provider.requests] == ["cachedContents/c1"] * 2


@whole
def test_a_structured_result_is_redacted_and_stays_an_object(connect, shared, provider):
    provider.play(shell("ls"), "Done.")
    agent = connect(shared(policy={**POLICY, "processors": ["secrets", "pii"]}))
    exchange(agent)
    response = {"rows": [{"mail": "ann@example.com", "password": "Tr0ub4dor-and-3xq"}], "count": 1}
    agent.history[-1]["parts"][0]["functionResponse"]["response"] = response
    agent.ask()
    sent = provider.last.body["contents"][-1]["parts"][0]["functionResponse"]["response"]
    assert sent["count"] == 1 and [value[:7] for value in sent["rows"][0].values()] == ["[EMAIL_", "[SECRET"]


@whole
def test_geminis_own_schemas_are_checked(connect, shared, provider):
    schema = {"type": "OBJECT", "properties": {"n": {"type": "ARRAY", "maxItems": "1", "nullable": True}}}
    tools = [{"function_declarations": [{"name": "note", "parameters": schema}]}]
    provider.play([Call("note", {"n": value}) for value in (None, [1], [1, 2], "one")])
    agent = connect(shared(policy={**POLICY, "packs": ["default", "schema"]}), tools=tools)
    assert [json.loads(call.text)["n"] for call in agent.say("Go.").ask().calls] == [None, [1]]


@streamed
def test_the_sdks_own_chat_and_function_calling_finish_after_a_denial(agent, provider, proxy):
    def bash(command: str) -> str:
        agent.ran.append(command)
        return f"ran {command}"

    provider.play(["Trying.", shell(DENIED)], [shell(DENIED), shell("ls")], "Done.", Reply(b"?"))
    client = agent.client
    chat = client.chats.create(
        model="scripted", config={"tools": [bash], "http_options": {"base_url": proxy.origin}}
    )
    list(chat.send_message_stream("Go."))
    with pytest.raises(API_ERRORS, match="callgate"):
        list(chat.send_message_stream("Sure?"))
    assert agent.ran == ["ls"] and provider.last.story.count(ERROR) == 2
