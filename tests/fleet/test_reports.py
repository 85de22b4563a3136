"""Decisions reach the console exactly once, as the workload's own."""

import asyncio
import json

import httpx2
import msgspec
import pytest

from proxy.fleet.messages import ANSWERS_PATH, BUNDLE_PATH, MAX_REPORT_BYTES, REPORTS_PATH
from proxy.store import Outcome, Record, outcome_entry
from tests.fleet.rig import Admin, on_both
from tests.support.program import DENIED, eventually
from tests.support.script import Call


def post(console, key, path, body):
    content = body if isinstance(body, bytes) else json.dumps(msgspec.to_builtins(body)).encode()
    return httpx2.post(console.origin + path, content=content, headers={"Authorization": f"Bearer {key}"})


def commands(console):
    return [record.arguments["command"] for record in console.log(kind="call")]


@on_both
def test_reports_wait_on_disk_and_arrive_once_though_confirmations_are_lost(console, enrol, tries):
    proxy = enrol(console, team="finance")
    eventually(lambda: not tries(proxy, DENIED))
    before = eventually(lambda: DENIED in (seen := commands(console)) and seen)
    console.kill()
    made = [f"{DENIED} {number}" for number in range(5)]
    for command in made:
        tries(proxy, command)
    proxy.restart()

    console.network.meddle["reports"] = lambda answer: None
    sent = console.network.relayed["reports"]
    console.start()
    eventually(lambda: console.network.relayed["reports"] >= sent + 3)
    console.network.meddle["reports"] = lambda answer: b"<html>Sign in to use this network</html>"
    eventually(lambda: any(listed.backlog >= 5 for listed in console.proxies()))
    console.network.meddle.clear()
    tries(proxy, "ls")
    eventually(lambda: commands(console)[-1] == "ls")
    assert commands(console) == [*before, *made, "ls"]
    assert {(record.agent, record.team) for record in console.log(kind="call")} == {("billing", "finance")}
    console.cli("audit", "verify")


def test_a_long_backlog_with_awkward_arguments_arrives_whole(console, enrol):
    proxy = enrol(console, "--workers", "2")
    awkward = [{"text": "\ud800\0é"}, {"number": 2**70}, *[{"text": "\1" * 60_000}] * 30]
    arguments = [*awkward, *({"number": number} for number in range(3000))]
    records = [Record(agent="billing", verdict="deny", tool="t", arguments=each) for each in arguments]
    Admin(str(proxy.state / "callgate.db")).do(lambda store: store.log.commit(records))
    eventually(lambda: console.do(lambda store: store.search.get(records[-1].id)), 90)
    assert [record.arguments for record in console.log(kind="call")] == arguments


def test_a_call_too_large_for_the_network_does_not_hold_up_the_rest(console, enrol, tries):
    console.network.max_bytes = 20_000
    proxy = enrol(console)
    eventually(lambda: not tries(proxy, Call("send", {"text": "long " * 10_000})))
    tries(proxy, "ls")
    eventually(lambda: console.log(tool="bash"))
    [denied] = console.log(verdict="deny")
    assert denied.cut and denied.arguments is None


def test_arguments_can_be_kept_from_the_console(console, enrol, tries):
    proxy = enrol(console, config={"log": {"arguments": [{"mask": "note", "to": "fleet"}]}})
    tries(proxy, Call("lookup", {"note": "private", "text": "x" * 5000}))
    [reported] = eventually(lambda: console.log(kind="call"))
    assert reported.arguments["note"] == "[masked]" and not reported.exact
    assert reported.arguments["text"].endswith("[cut: 904 more characters]")
    assert proxy.log(containing="private")


def test_a_proxy_reports_only_as_itself_and_never_as_an_admin(console):
    key = console.mint("billing", team="finance")
    posing = Record(agent="other", team="other", login="ada", tool="t", verdict="allow")
    unsound = [
        Record(kind="admin", tool="log.prune"),
        Record(id="<b>"),
        Record(verdict="fine"),
        Record(time=float("nan")),
        {"tool": "no id"},
        {"id": 7},
        {"id": "0" * 16, "time": 10**400},
        "text",
    ]
    assert post(console, key, REPORTS_PATH, [*unsound, posing]).json() == {"taken": 1, "refused": 8}
    [stored] = console.log(kind="call")
    assert (stored.agent, stored.team, stored.login) == ("billing", "finance", "")
    assert not console.log(tool="log.prune")


def test_a_proxy_cannot_take_anothers_approval(console):
    mine, theirs = console.mint("billing"), console.mint("other")
    ask = Record(tool="t", verdict="ask", mode="enforce", fingerprint="same")
    post(console, theirs, REPORTS_PATH, [ask])
    closing = Record(verdict="allow", detail={"approved_by": "me", "decision": ask.id})
    post(console, mine, REPORTS_PATH, [ask, closing])
    [pending] = console.pending()
    console.answer(pending, True)

    def answer(key):
        question = {"nonce": "n", "call": "same", "decision": ask.id}
        return post(console, key, ANSWERS_PATH, question).json()["message"]["answer"]

    assert answer(mine) is None and answer(theirs)["approved"] and answer(theirs) is None


def test_a_report_carries_what_became_of_its_own_calls(console):
    mine, theirs = console.mint("billing"), console.mint("other")
    ask = Record(tool="t", verdict="ask", mode="enforce")
    refusal = outcome_entry(ask, Outcome.REFUSED, told="Not today.", login="ann")
    post(console, mine, REPORTS_PATH, [ask, refusal])
    post(console, theirs, REPORTS_PATH, [outcome_entry(ask, Outcome.APPROVED, told="Forged.")])
    assert [(record.outcome, record.told) for record in console.log(kind="call")] == [
        ("refused", "Not today.")
    ]
    assert [entry.login for entry in console.log(kind="outcome")] == ["ann at billing"]
    console.cli("audit", "verify")


def test_only_a_live_key_opens_the_routes_and_it_opens_nothing_else(console):
    key = console.mint("billing")
    for path in BUNDLE_PATH, REPORTS_PATH, ANSWERS_PATH:
        assert post(console, "cg_guess", path, []).status_code == 401
    assert (
        httpx2.get(f"{console.origin}/policy", headers={"Authorization": f"Bearer {key}"}).status_code != 200
    )
    console.keys("revoke", console.keys("all")[0], "ada")
    assert post(console, key, REPORTS_PATH, [Record()]).status_code == 401
    assert "policy" not in post(console, key, BUNDLE_PATH, {"nonce": "n"}).json()["message"]


def test_sizes_and_rates_have_limits(console):
    key, calm = console.mint("billing"), console.mint("other")
    for path in BUNDLE_PATH, REPORTS_PATH, ANSWERS_PATH:
        for body in b"", b"\xff", b"[" * 100_000, b'{"nonce": "%s"}' % (b"n" * 300):
            assert post(console, key, path, body).status_code == 400
    assert post(console, key, REPORTS_PATH, [{}] * 501).status_code == 400
    assert asyncio.run(status_for_declared_size(console, key, MAX_REPORT_BYTES + 1)) == 413

    asks = [Record(verdict="ask", mode="enforce", fingerprint="f")] * 500
    eventually(lambda: post(console, key, REPORTS_PATH, asks).status_code == 429)
    assert post(console, key, BUNDLE_PATH, {"nonce": "n"}).status_code == 200
    assert post(console, calm, REPORTS_PATH, []).status_code == 200


async def status_for_declared_size(console, key, size):
    url = httpx2.URL(console.origin)
    reader, writer = await asyncio.open_connection(url.host, url.port)
    head = f"POST {REPORTS_PATH} HTTP/1.1\r\nHost: {url.host}\r\nAuthorization: Bearer {key}\r\n"
    writer.write(f"{head}Content-Length: {size}\r\n\r\n".encode())
    status = int((await reader.readline()).split()[1])
    writer.close()
    return status


def test_one_workloads_log_never_goes_to_a_second_console(console, open_console, enrol, tmp_path):
    proxy, other = enrol(console), open_console(store=str(tmp_path / "other.db"))
    proxy.env |= {"CALLGATE_ENROL": other.url, "CALLGATE_AGENT_KEY": other.mint("billing")}
    with pytest.raises(AssertionError, match="to another console"):
        proxy.restart()


def test_a_report_that_waited_keeps_the_team_that_it_was_made_under(console, enrol, tries):
    proxy = enrol(console, team="zoo")
    console.kill()
    tries(proxy, "touch earlier")
    proxy.stop()
    console.cli("keys", "revoke", "billing")
    proxy.env["CALLGATE_AGENT_KEY"] = console.mint("billing", team="bank")
    console.start()
    tries(proxy.start(), "touch later")
    eventually(lambda: len(console.log(kind="call")) == 2)
    assert [record.team for record in console.log(kind="call")] == ["zoo", "bank"]
