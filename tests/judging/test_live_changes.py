"""Approvals and policy changes take effect on a running proxy."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.marks import also_on_replicas, cases, only, streamed, whole
from tests.support.program import ASKED, DENIED, POLICY, eventually
from tests.support.script import Call, Reasoning, by_history, shell


def attempt(agent, provider, call):
    """Whether the agent gets `call`."""
    provider.play([Reasoning(), call], "Done.")
    before = len(agent.ran)
    agent.run()
    return len(agent.ran) > before


def approve(proxy, provider):
    proxy.cli("allow", re.search(r"callgate allow ([\w-]+)", provider.last.errors[-1])[1])


@streamed
@also_on_replicas
def test_an_approval_lifts_an_ask_once(agent, provider, proxy, mark):
    call = shell(f"{ASKED} {mark}")
    assert not attempt(agent, provider, call)
    approve(proxy, provider)
    assert attempt(agent, provider, Call("bash", {"description": "Again", **call.arguments}))
    assert not attempt(agent, provider, call)


@whole
@only("chat")
@also_on_replicas
def test_an_approval_is_for_those_arguments_only(agent, provider, proxy, mark):
    attempt(agent, provider, shell(f"{ASKED} {mark}"))
    approve(proxy, provider)
    assert not attempt(agent, provider, shell(f"{ASKED} {mark} other"))
    assert attempt(agent, provider, shell(f"{ASKED} {mark}"))


@whole
@only("chat")
@also_on_replicas
def test_a_denial_cannot_be_approved(agent, provider, proxy, mark):
    attempt(agent, provider, shell(f"{DENIED} {mark}"))
    (entry,) = proxy.log(containing=mark)
    assert proxy.cli("allow", entry["id"], check=False).returncode != 0
    assert not attempt(agent, provider, shell(f"{DENIED} {mark}"))


def allows(connect, proxy, provider, command):
    provider.play(by_history(shell(command), "Done."))
    agents = [connect(proxy, stream=False) for _ in range(2)]  # One for each replica.
    return {bool(agent.say("Go.").ask().calls) for agent in agents}


@whole
@only("anthropic")
@also_on_replicas
def test_a_changed_policy_takes_effect_and_old_denials_keep_their_wording(connect, own, provider):
    proxy = own()
    agent = connect(proxy)
    attempt(agent, provider, shell(DENIED))
    errors = provider.last.errors
    proxy.set_policy({"version": 1, "rules": [{"id": "no-ls", "effect": "deny", "command": "ls"}]})
    eventually(lambda: allows(connect, proxy, provider, "ls") == {False})
    assert attempt(agent, provider, shell(DENIED)) and provider.last.errors == errors


@whole
@only("chat")
@also_on_replicas
def test_a_broken_policy_leaves_the_old_one_in_force_and_says_so(connect, own, provider):
    proxy = own()
    proxy.set_policy("version: 1\nrules:\n  - id: typo\n    effect: deny\n    comand: ls\n")
    eventually(lambda: allows(connect, proxy, provider, "ls") and "policy.yaml:5" in proxy.stderr)
    assert allows(connect, proxy, provider, DENIED) == {False}
    proxy.set_policy(POLICY | {"rules": []})
    eventually(lambda: allows(connect, proxy, provider, DENIED) == {True})


@whole
@only("chat")
@also_on_replicas
def test_of_many_requests_at_once_only_one_spends_an_approval(agent, connect, provider, proxy, mark):
    attempt(agent, provider, shell(f"{ASKED} {mark}"))
    approve(proxy, provider)
    provider.play(by_history(shell(f"{ASKED} {mark}"), "Done."))
    agents = [connect(proxy, key=agent.key).say("Go.") for _ in range(12)]
    with ThreadPoolExecutor(len(agents)) as pool:
        assert sum(len(answer.calls) for answer in pool.map(lambda each: each.ask(), agents)) == 1


@cases(
    "options, message",
    policy=({"policy": "version: 1\nrules:\n  - id: a\n    efect: deny\n"}, r'policy.yaml:4.*"effect"'),
    config=({"config": "hold_text: true\nmax_round: 2\n"}, r'config.yaml:2.*"max_rounds"'),
)
def test_a_bad_file_stops_the_start_with_its_line_and_the_nearest_name(serve, options, message):
    with pytest.raises(AssertionError, match=message):
        serve(**options)
