"""A history whose start was restored a moment ago goes up as it would have without that memory."""

import json
import sys
from random import Random

import pytest
from msgspec import Raw

from proxy.dialects.raw_history import BodyStart, split
from proxy.ledger import restore, settled
from tests.fuzz.exchanges import Bench, on_the_wire
from tests.fuzz.samples import HISTORY_KEYS, echo, opening, rendered
from tests.support.program import DENIED
from tests.support.script import Reasoning, shell


class Recording(Bench):
    async def _answer(self, request):
        self.received = json.loads(await request.content.read())
        return await super()._answer(request)

    def turn(self, api, request, *rounds):
        """The items that echo the answer."""
        answers = [on_the_wire(api, rendered(api, steps, stream=False)) for steps in rounds]
        status, answer = self.post("plain", api, json.dumps(request).encode(), answers)
        assert status == 200, answer
        return echo(api, json.loads(answer))

    def sent_up(self, api, request):
        self.turn(api, request, [shell("ls")])
        return self.received


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with Recording(tmp_path_factory.mktemp("settled")) as running:
        yield running


@pytest.fixture
def reused(monkeypatch):
    """How many restored turns each request took from memory."""
    counts, look_up = [], restore.Ledger._look_up

    async def counting(ledger, key):
        counts.append(len(ledger._request.spliced))
        return await look_up(ledger, key)

    monkeypatch.setattr(restore, "SETTLED", settled.SettledStarts())
    monkeypatch.setattr(restore.Ledger, "_look_up", counting)
    return counts


def without_memory(bench, api, request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(restore, "MAX_BODY_BYTES", 0)
        return bench.sent_up(api, request)


def conversation(api, name):
    request = json.loads(json.dumps(opening(api)).replace("Write to", f"{name}: write to"))
    return request | {"stream": False}, request[HISTORY_KEYS[api]]


def with_denial(bench, api, name):
    request, history = conversation(api, name)
    history += bench.turn(api, request, [shell(DENIED)], [shell("ls", id="call_0")])
    for _ in range(4):
        history += bench.turn(api, request, [shell("pwd", id="call_0")])
    return request


def drawn_rounds(random):
    def call(command):
        return shell(command, id=random.choice([None, f"call_{len(command)}"]))

    lead = random.choice([["Trying."], [Reasoning()], []])
    denied = [[*lead, call(DENIED)]] * random.choice([0, 0, 0, 1])
    endings = [[call("ls")], [Reasoning(), "So.", call("ls"), call("pwd")], ["So.", call("ls")]]
    return [*denied, random.choice([*endings, *endings, [call("ls"), call(DENIED)]])]


@pytest.mark.parametrize("api", HISTORY_KEYS)
def test_a_growing_and_edited_history_restores_as_without_memory(bench, reused, api):
    random = Random(api)
    request, history = conversation(api, "growing")
    for _ in range(30):
        history += bench.turn(api, request, *drawn_rounds(random))
        edited, at = list(history), random.randrange(max(1, len(history) - 8), len(history))
        edited[at : at + random.randrange(3)] = random.sample(history[1:], random.randrange(2))
        for items in history, edited:
            probe = request | {HISTORY_KEYS[api]: items}
            assert bench.sent_up(api, probe) == without_memory(bench, api, probe)
    assert max(reused) > 2


def test_a_turn_that_is_echoed_call_by_call_is_not_settled_in_part(bench, reused):
    request, history = conversation("chat", "call by call")
    calls = [shell(f"ls {name}") for name in "abcd"]
    message, result = bench.turn("chat", request, [shell(DENIED)], calls)
    for call in message["tool_calls"]:
        history += [message | {"tool_calls": [call]}, result | {"tool_call_id": call["id"]}]
        assert bench.sent_up("chat", request) == without_memory(bench, "chat", request)
    for _ in range(3):
        history += bench.turn("chat", request, [shell("ls")])
        assert bench.sent_up("chat", request) == without_memory(bench, "chat", request)
    assert max(reused) == 1


def test_a_turn_stored_since_is_restored_though_its_place_was_settled(bench, reused):
    request = with_denial(bench, "chat", "again")
    earlier = request | {"messages": request["messages"][:4]}
    with pytest.MonkeyPatch.context() as another_process:
        another_process.setattr(restore, "SETTLED", settled.SettledStarts())
        bench.turn("chat", earlier, [shell(f"{DENIED} again")], [shell("pwd", id="call_0")])
    assert f"{DENIED} again" in json.dumps(bench.sent_up("chat", request))


def test_another_credential_gets_nothing_from_memory(bench, reused, monkeypatch):
    request = with_denial(bench, "chat", "private")
    assert DENIED in json.dumps(bench.sent_up("chat", request)) and reused[-1] == 1
    monkeypatch.setitem(bench._client.headers, "Authorization", "Bearer another")
    del reused[:]
    assert bench.sent_up("chat", request) == request and reused == [0]


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_SECONDS"])
def test_memory_is_bounded(bench, reused, monkeypatch, limit):
    monkeypatch.setattr(settled, limit, 0)
    assert DENIED in json.dumps(bench.sent_up("chat", with_denial(bench, "chat", limit)))
    assert not any(reused)


def test_a_known_start_counts_only_where_it_is_the_history():
    body = b'{"messages": [ {"a":1} ,\n{"b":2}, {"c":3}]}'
    start = BodyStart.of(body, split(body, "messages")["messages"][:2], None)
    assert start.split(body, "messages") == split(body, "messages")
    assert start.split(body.replace(b"2", b"4"), "messages") is None
    assert start.split(body[:-1] + b', "messages": [{"d":4}, {"e":5}]}', "messages") is None
    assert BodyStart.of(b'{"x": [{"a":1}], ' + body[1:], [Raw(b'{"a":1}'), Raw(b'{"b":2}')], None) is None


@pytest.mark.parametrize("role", ["user", "assistant"])
def test_a_history_too_deep_for_a_rule_to_read_logs_no_error(bench, role):
    """It can pass the first reading, and fail in a rule, where the stack is deeper."""
    request, history = conversation("chat", "deep")
    history += [{"role": role, "content": "run.sh", "x": "NESTED"}, {"role": "user", "content": "Go."}]
    answers = [on_the_wire("chat", rendered("chat", [shell("sh run.sh")], stream=False))]
    for depth in range(sys.getrecursionlimit() - 150, sys.getrecursionlimit(), 5):
        body = json.dumps(request).replace('"NESTED"', "[" * depth + "]" * depth).encode()
        assert bench.post("plain", "chat", body, answers)[0] in (200, 400)
