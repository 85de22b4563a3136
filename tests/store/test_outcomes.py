"""What became of each call, and that every figure is the length of its list."""

import time
from collections import Counter
from datetime import datetime
from itertools import pairwise
from random import Random
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from proxy.console.periods import PERIODS
from proxy.settings.log import ArgumentRule
from proxy.store import Filter, Outcome, Record, outcome_entry, retention
from proxy.store.approvals import action_on
from proxy.store.outcomes import CALLS, STOPPED
from proxy.store.rollups import DAY
from proxy.store.verify import verify

ZONES = [
    "UTC",
    "America/New_York",
    "Asia/Kathmandu",
    "Australia/Lord_Howe",
    "America/Havana",
    "Pacific/Chatham",
]
CLOCK_CHANGES = ["2026-03-08T08:10Z", "2026-11-01T05:40Z", "2026-04-04T15:05Z", "2026-09-28T00:00Z"]


async def listed(store, wanted):
    return [record async for batch in store.search.stream(wanted) for record in batch]


async def faults(store):
    return (await verify(store.db, [], {})).faults


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
async def test_a_verdict_implies_the_first_outcome(store):
    cases = [
        ({"verdict": "allow"}, "released"),
        ({"verdict": "allow", "arguments": {"observed": ["r"]}}, "released"),
        ({"verdict": "allow", "detail": {"observed": ["r"]}}, "observed"),
        ({"verdict": "deny", "mode": "observe"}, "observed"),
        ({"verdict": "ask", "mode": "observe"}, "observed"),
        ({"verdict": "deny", "mode": "enforce"}, "withheld"),
        ({"verdict": "ask", "mode": "enforce"}, "waiting"),
        ({"verdict": "allow", "kind": "processor"}, "noted"),
        ({"verdict": "deny", "kind": "admin"}, ""),
    ]
    await store.log.commit([Record(**fields) for fields, _ in cases])
    assert [record.outcome for record in await listed(store, Filter())] == [outcome for _, outcome in cases]


async def test_later_entries_change_the_outcome_and_the_chain_holds(store, cli):
    ask = Record(verdict="ask", agent="a", subject="ann", tool="sh", arguments={"password": "hunter22"})
    await store.log.commit([ask, outcome_entry(ask, None, told="hunter22 needs approval")])
    await store.log.commit([outcome_entry(ask, Outcome.REFUSED, login="bob", words="Not today.")])
    late = outcome_entry(ask, Outcome.EXPIRED), outcome_entry(replace(ask, agent="other"), Outcome.APPROVED)
    await store.log.commit(late)
    record = await store.search.get(ask.id)
    assert (record.verdict, record.outcome, record.told) == ("ask", "refused", "[masked] needs approval")
    assert [(entry.login, entry.arguments) for entry in await store.search.history(ask.id)] == [
        ("", None),
        ("bob", None),
    ]
    assert await store.stats.total(Filter()) == {"refused": 1}
    assert "Not today." in await cli("log", ask.id)
    await retention.erase(store.db, "ann", "admin")
    record = await store.search.get(ask.id)
    assert (record.outcome, record.told, await faults(store)) == ("refused", "", [])
    for forged in "approved", "waiting":
        await store.db.execute("UPDATE log SET outcome = $1 WHERE seq = 1", forged)
        assert await faults(store) == [f"the outcome of entry 1 ({ask.id}) was edited"]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
async def test_rules_for_arguments_reach_later_entries_and_keep_the_outcome(open_store):
    store = await open_store(arguments=(ArgumentRule(omit=True),))
    seen = Record(
        verdict="allow", tool="crm", arguments={"to": "Lee"}, detail={"observed": ["r"], "value": "Lee"}
    )
    await store.log.commit([seen, outcome_entry(seen, None, told="Lee")])
    assert (await store.search.get(seen.id)).outcome == "observed"
    assert "Lee" not in str(await store.db.scan("SELECT body FROM log"))


async def test_an_ask_expires_with_its_request(store):
    old, retried, fresh = asks = [
        Record(verdict="ask", fingerprint=str(age), time=time.time() - age * DAY) for age in (3, 2, 0)
    ]
    await store.log.commit([old, fresh])
    await store.approvals.request(retried)
    for _ in range(2):
        await store.maintenance.expire()
    assert [(await store.search.get(ask.id)).outcome for ask in asks] == ["expired", "waiting", "waiting"]
    assert len(await store.search.history(old.id)) == 1


async def test_a_call_that_the_first_release_logged_twice_counts_once(store, open_store):
    held, refused = (Record(verdict="ask", response=name, told="Never sent.") for name in "ab")
    release = Record(verdict="allow", response="a", detail={"approved_by": "bob", "decision": held.id})
    answers = action_on(held, "approval.approve", "bob"), action_on(refused, "approval.refuse", "bob", "No.")
    await store.log.commit([held, refused, *answers, release, Record(verdict="deny", mode="observe")])
    for undo in (
        "UPDATE log SET outcome = 'released'",
        "DELETE FROM log_totals",
        "DELETE FROM schema_versions WHERE area = 'outcomes'",
    ):
        await store.db.execute(undo)
    store = await open_store()
    calls = await listed(store, Filter(outcome=CALLS))
    assert [record.outcome for record in calls] == ["refused", "approved", "observed"]
    assert await store.stats.total(Filter(outcome=CALLS)) == Counter(record.outcome for record in calls)
    assert (calls[1].told, await faults(store)) == ("", [])


def random_log(random, now, edges):
    """Decisions in no order of time, many of them at the very edge of a bar, with what became of them."""
    records, outcomes = [], {}
    for _ in range(500):
        at_edge = random.choice(edges) + random.choice([-1e-6, 0, 1e-6])
        record = Record(
            time=random.choice([at_edge, now - random.random() ** 4 * 40 * DAY]),
            kind=random.choice(["call"] * 6 + ["hosted", "admin", "spend"]),
            verdict=random.choice(["allow", "ask", "deny"]),
            mode=random.choice(["enforce", "enforce", "observe"]),
            **{name: random.choice(["", "a", "b"]) for name in ("rule", "agent", "team")},
        )
        records.append(record)
        if record.kind in ("call", "hosted"):
            stopped = (
                "observed" if record.mode == "observe" else {"ask": "waiting"}.get(record.verdict, "withheld")
            )
            outcomes[record.id] = "released" if record.verdict == "allow" else stopped
    for record in random.choices([record for record in records if record.id in outcomes], k=120):
        outcomes[record.id] = random.choice([each for each in Outcome if each is not Outcome.EXPIRED])
        records.append(outcome_entry(record, outcomes[record.id]))
    return records, outcomes


@pytest.mark.parametrize("seed", range(4))
async def test_each_figure_equals_its_list(store, seed):
    await store.maintenance.stop(store_is_up=False)  # It would prune and expire these old decisions.
    random, now = Random(seed), datetime.fromisoformat(CLOCK_CHANGES[seed]).timestamp()
    charts = [
        period.edges(now, ZoneInfo(zone)) for period in PERIODS.values() for zone in random.sample(ZONES, 2)
    ]
    charts += [sorted(now - random.random() * 35 * DAY for _ in range(3)) for _ in range(3)]
    records, outcomes = random_log(random, now, [edge for edges in charts for edge in edges])
    for start in range(0, len(records), 90):
        await store.log.commit(records[start : start + 90])
    if seed % 2:
        await store.db.write(lambda transaction: retention._prune_through(transaction, store.db, 100))
        records = records[100:]
    for edges in charts:
        teams, chosen = random.choice([None, None, ["a"], ["", "b"]]), random.choice([CALLS, CALLS, STOPPED])
        wanted = Filter(outcome=chosen, team=teams, since=edges[0], until=edges[-1])
        found = await listed(store, wanted)
        assert [(record.id, record.outcome) for record in found] == [
            (record.id, outcomes[record.id])
            for record in records
            if outcomes.get(record.id) in chosen and record.team in (teams or [record.team])
            if round(edges[0] * 1e6) <= round(record.time * 1e6) < round(edges[-1] * 1e6)
        ]
        assert await store.stats.total(wanted) == Counter(record.outcome for record in found)
        assert await store.stats.over_time(wanted, edges) == [
            Counter(record.outcome for record in found if round(start, 6) <= record.time < round(end, 6))
            for start, end in pairwise(edges)
        ]
        for column in "rule", "agent":
            counts = await store.stats.count(wanted, column)
            assert set(counts) == {getattr(record, column) for record in found} - (
                {""} if column == "rule" else set()
            )
            for name, figure in counts.items():
                behind = replace(wanted, **{column: name})
                assert figure == Counter(record.outcome for record in await listed(store, behind))
                assert figure == await store.stats.total(behind)
    assert await faults(store) == []


@pytest.mark.parametrize("zone", [*map(ZoneInfo, ZONES)], ids=ZONES)
def test_a_period_ends_with_the_present_bar_and_days_start_at_local_midnight(zone):
    random = Random(0)
    for change in CLOCK_CHANGES * 10:
        now = datetime.fromisoformat(change).timestamp() + random.uniform(-DAY, 2 * DAY)
        for period in PERIODS.values():
            edges = period.edges(now, zone)
            assert (
                len(set(edges)) == period.bars + 1 and edges == sorted(edges) and edges[-2] <= now < edges[-1]
            )
            assert abs(edges[-1] - edges[0] - period.bars * period.step) <= 3600 * (period.step > 3600)
        for edge in PERIODS["30d"].edges(now, zone):
            assert datetime.fromtimestamp(edge - 1, zone).date() < datetime.fromtimestamp(edge, zone).date()
