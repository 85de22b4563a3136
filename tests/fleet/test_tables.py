"""What the console keeps of a fleet stays bounded, and each new request is announced once."""

import time

from proxy.fleet.report_receiver import ReportReceiver
from proxy.store import Record, fleet, revisions
from proxy.store.keys import Key
from tests.fleet.rig import Admin, on_both, policy, rule


@on_both
def test_one_agents_instances_cannot_fill_the_list(database):
    def heard(agent, number):
        return fleet.ProxyStatus(agent, agent, str(number), "host\0", "1", "r", "", 0, time.time() + number)

    async def crowd(store):
        await store.db.migrate(fleet.CONSOLE_SCHEMA)
        many = [heard("busy", number) for number in range(fleet.MAX_INSTANCES + 5)]
        await fleet.note_proxies(store.db, [heard("calm", 0), *many])
        return [await fleet.list_proxies(store.db, [team]) for team in ("busy", "calm")]

    busy, calm = Admin(database).do(crowd)
    assert (len(busy), busy[-1].instance, len(calm)) == (fleet.MAX_INSTANCES, "5", 1)


def test_old_revisions_are_dropped(database, monkeypatch):
    monkeypatch.setattr(revisions, "KEPT", 2)
    admin = Admin(database)
    saved = [admin.save(policy(rule(name))) for name in "abc"]
    assert admin.edit(lambda editor: editor.revisions()) == saved[:0:-1]


def test_a_request_is_announced_once_and_not_if_it_was_answered_before_it_arrived(database):
    key, announced = Key("k", "billing", "", 0, None, None, 0, 0), []
    first, retry, settled = (
        Record(agent="billing", verdict="ask", mode="enforce", fingerprint=call) for call in "aab"
    )
    released = Record(agent="billing", verdict="allow", detail={"approved_by": "me", "decision": settled.id})

    async def report_twice(store):
        for _ in range(2):
            await ReportReceiver(store, announced.append).take(key, [first, retry, settled, released])

    Admin(database).do(report_twice)
    assert announced == [first]
