"""An `ask` on an enrolled proxy is pending at the console, and its answer comes back."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fleet.rig import Admin, on_both, policy, rule
from tests.support.program import eventually

USERS, STAFFS, HELD = "touch users", "touch staffs", "touch held"
TWICE_LIMITED = "touch twice"
LIMIT = {"id": "few", "command": "touch counted", "max": 1, "window": "1h", "per": "agent"}
POLICY = policy(
    rule(USERS, "ask"),
    rule(STAFFS, "ask", approver="staff"),
    rule(HELD, "ask", approver="staff", wait=60),
    limits=[
        LIMIT | {"effect": "ask", "approver": "staff"},
        LIMIT | {"id": "a-users", "command": TWICE_LIMITED, "effect": "ask"},
        LIMIT | {"id": "b-staffs", "command": TWICE_LIMITED, "effect": "ask", "approver": "staff"},
    ],
)


@pytest.fixture
def console(open_console, database):
    Admin(database).save(POLICY)
    return open_console()


@on_both
def test_a_held_call_gets_the_consoles_answer(console, enrol, tries):
    proxy = enrol(console)
    with ThreadPoolExecutor() as pool:
        for approve in True, False:
            released = pool.submit(tries, proxy, HELD)
            [ask] = eventually(console.pending)
            assert (ask.agent, ask.arguments) == ("billing", {"command": HELD})
            console.answer(ask, approve, "Not on a Friday.")
            assert released.result() is approve
    assert "Not on a Friday." in tries.told
    assert not tries(proxy, HELD) and "Not on a Friday." in tries.told and not console.pending()
    eventually(
        lambda: sorted(each.outcome for each in console.log(verdict="ask")) == ["approved", *["refused"] * 2]
    )


@pytest.mark.parametrize("call", [USERS, STAFFS])
def test_retries_share_a_request_and_a_late_approval_lets_one_through(console, enrol, tries, call):
    proxy = enrol(console)
    assert not tries(proxy, call) and not tries(proxy, call)
    eventually(lambda: len(console.log(verdict="ask")) == 2)
    [ask] = console.pending()
    console.answer(ask, True)
    assert tries(proxy, call)
    assert "No call waits" in proxy.cli("allow").stdout
    assert not tries(proxy, call)


def test_the_users_own_approval_works_offline_and_closes_the_request(console, enrol, tries):
    proxy = enrol(console)
    tries(proxy, USERS)
    eventually(console.pending)
    console.kill()
    assert "only the organisation" in proxy.cli("allow", tries.decision, "--always", check=False).stderr
    proxy.cli("allow", tries.decision)
    assert tries(proxy, USERS)
    console.start()
    eventually(lambda: not console.pending())


def test_what_staff_approve_cannot_be_approved_on_the_laptop(console, enrol, tries):
    proxy = enrol(console)
    tries(proxy, STAFFS)
    decision = tries.decision
    for options in (), ("--always",):
        assert (
            f"staff answer it at {console.url}" in proxy.cli("allow", decision, *options, check=False).stderr
        )

    async def approve_in_the_store(store):
        await store.approvals.request(await store.search.get(decision))
        await store.approvals.answer(decision, True, "me")

    Admin(str(proxy.state / "callgate.db")).do(approve_in_the_store)
    assert not tries(proxy, STAFFS)


def test_a_local_ask_is_no_way_past_a_limit_that_staff_approve(console, enrol, tries):
    proxy = enrol(console, policy=policy())
    assert tries(proxy, "touch counted")
    proxy.set_policy(policy(rule("touch counted", "ask")))
    eventually(lambda: not tries(proxy, "touch counted") and "ask-touch-counted" in tries.told)
    proxy.cli("allow", tries.decision, check=False)
    assert not tries(proxy, "touch counted")


def test_the_users_limit_is_no_way_past_one_that_staff_approve(console, enrol, tries):
    proxy = enrol(console)
    assert tries(proxy, TWICE_LIMITED) and not tries(proxy, TWICE_LIMITED)
    proxy.cli("allow", tries.decision, check=False)
    assert not tries(proxy, TWICE_LIMITED)


def test_an_approval_cannot_be_forged_or_used_again(console, enrol, tries):
    proxy, heard = enrol(console), []
    tries(proxy, STAFFS)
    console.answer(eventually(console.pending)[0], True)
    console.network.meddle["answers"] = lambda real: heard.append(real) or heard[0]
    assert tries(proxy, STAFFS) and not tries(proxy, STAFFS)
    forged = b'"answer":{"request":"r","approved":true,"login":"ada","words":""}'
    console.network.meddle["answers"] = lambda real: real.replace(b'"answer":null', forged)
    assert not tries(proxy, STAFFS)
    assert "another question" in proxy.stderr and "altered" in proxy.stderr


def test_an_approval_does_not_overtake_a_block_that_is_still_on_its_way(console, enrol, tries):
    proxy = enrol(console)
    with ThreadPoolExecutor() as pool:
        released = pool.submit(tries, proxy, HELD)
        [ask] = eventually(console.pending)
        answers = []
        console.network.meddle["bundle"] = lambda real: real if answers else None
        console.network.meddle["answers"] = lambda real: (
            (b'"approved"' in real and answers.append(real)) or real
        )
        console.control("billing", blocked_tools=("bash",))
        console.answer(ask, True)
        assert not released.result()
    assert "profile.tools" in tries.told
    eventually(lambda: console.do(lambda store: store.approvals.state(ask.id)) == "closed")
