"""Security events on standard output: each once, and a flood as a count."""

import asyncio
import json
import time
from collections import Counter

from proxy.store import Record, admin_feed, refusal_log
from proxy.store.refusal_log import BURST, MAX_GROUPS, RefusalLog
from tests.console.rig import Client, add_login, origin_of
from tests.support.program import eventually
from tests.support.teams import call, mint, status


def feed(proxy, kind):
    lines = map(json.loads, proxy.stdout.rpartition("\n")[0].splitlines())
    return [line for line in lines if line["kind"] == kind]


def test_commands_sign_ins_and_refusals_reach_the_feed_once(serve):
    config = {"log": {"stdout": True, "arguments": [{"omit": True}]}, "identity": {"required": True}}
    proxy = serve("--workers", "2", config=config)
    key, password = mint(proxy, "builder", "--team", "blue"), add_login(proxy, "vera", "viewer")
    proxy.cli("keys", "revoke", "builder")
    assert status(proxy, key) == 401
    console = Client(origin_of(proxy))
    for name in "vera", "hunter2", password:
        assert console.post("/login", name=name, password="wrong").status_code == 401
    assert console.sign_in(name="vera", password=password).post("/keys", agent="mine").status_code == 403
    assert console.http.get("/", headers={"Origin": "https://other.example"}).status_code == 403
    assert (
        console.http.post("/fleet/v1/bundle", headers={"Authorization": f"Bearer {key}x"}).status_code == 401
    )
    eventually(lambda: len(feed(proxy, "admin")) >= 4)
    for _ in range(4 * BURST):
        assert call(proxy, "/v1/models", "sk-guess").status_code == 401
    proxy.stop()

    actions = [line["tool"] for line in feed(proxy, "admin")]
    assert actions == ["keys.mint", "logins.add", "keys.revoke", "logins.sign-in"]
    refusals = feed(proxy, "refusal")
    single = [line for line in refusals if "folded" not in line["detail"]]
    seen = Counter((line["rule"], line["agent"] or line["login"]) for line in single)
    guesses = seen.pop(("invalid_api_key", ""))
    assert seen == {
        ("invalid_api_key", "builder"): 1,
        ("sign_in_failed", "vera"): 1,
        ("sign_in_failed", ""): 2,
        ("console_forbidden", "vera"): 1,
        ("console_cross_site", ""): 1,
        ("fleet_key_refused", ""): 1,
    }
    assert {line["detail"]["address"] for line in single} == {"127.0.0.1"}
    assert guesses <= 2 * (BURST + 1)
    assert guesses + sum(line["detail"].get("folded", 0) for line in refusals) == 4 * BURST
    assert not any(secret in proxy.stdout for secret in (key, password, "hunter2", "sk-guess"))


async def test_replicas_print_each_action_once_and_take_over_from_a_dead_one(open_store, capfd, monkeypatch):
    monkeypatch.setattr(admin_feed, "POLL_SECONDS", 0.01)
    command, printed = await open_store(), []
    await command.log.commit(Record(kind="admin", id=f"early{number}") for number in range(450))
    replicas = [await open_store(stdout=True) for _ in range(3)]

    async def lines(count):
        async with asyncio.timeout(30):
            while len(printed) < count or await command.db.fetch(
                "SELECT 1 FROM feed_cursor WHERE leased > 0"
            ):
                await asyncio.sleep(0.05)
                printed.extend(json.loads(line)["seq"] for line in capfd.readouterr().out.splitlines())
        return printed

    await replicas[0].log.commit([Record(kind="admin")])
    assert await lines(451) == list(range(1, 452))
    await command.db.execute(
        "UPDATE feed_cursor SET leased = $1", time.time() - admin_feed.LEASE_SECONDS + 0.2
    )
    await command.log.commit([Record(kind="admin")])
    assert await lines(452) == list(range(1, 453))


async def test_a_flood_is_counted_soon_and_hides_nobody_else(monkeypatch):
    monkeypatch.setattr(refusal_log, "FIRST_SUMMARY_SECONDS", 0.01)
    logged = []
    log = RefusalLog(logged.append)
    for number in range(10_000):
        log.note(Record(rule="invalid_api_key"), f"10.0.0.{number % 50}")
    log.note(Record(rule="invalid_api_key", agent="revoked"), "10.0.0.1")
    log.note(Record(rule="suspended"), "10.0.0.1")
    await asyncio.sleep(0.05)
    *single, summary = logged
    assert len(single) == BURST + 2
    assert summary.detail["folded"] == 10_000 - BURST == sum(summary.detail["from"].values())
    assert len(summary.detail["from"]) == 11

    for number in range(10_000):
        log.note(Record(rule="unknown_team", team=f"claimed-{number}"), None)
    log.close()
    assert len(logged) < MAX_GROUPS + 3 * BURST
