"""Which budgets hold for a caller, and whose counter each uses."""

from pathlib import Path

import pytest
import yaml

from policy import Call, ConfigError, Context, Subject, load, parse
from policy.authoring.lint import warnings

PER_SUBJECT = {"id": "each", "count": "tokens", "max": 10, "per": "subject", "window": "1h"}
PER_TEAM = PER_SUBJECT | {"id": "all", "per": "team", "max": 100}


def policy_of(*limits, above=None, **more):
    return parse(
        yaml.safe_dump({"disable": [] if above else ["default"], "limits": limits, **more}), "p", above
    )


def key(policy, agent="bot", team="red", subject="", verified=False):
    return policy.budgets.accounts(agent, team, Subject(subject, verified=verified))[0].key


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tool": "bash"}, "put it in a profile"),
        ({"when": "true"}, "put it in a profile"),
        ({"sum": "args.n"}, "put it in a profile"),
        ({"effect": "ask"}, "can only refuse"),
        ({"per": "conversation"}, "agent, team or subject"),
        ({"max": 1.5}, "whole number"),
        ({"max": 10**16}, "whole number"),
        ({"window": ""}, 'needs a "window"'),
        ({"window": "32d"}, "up to 31d"),
        ({"count": "open_requests"}, 'no "window"'),
        ({"count": "token"}, "tokens"),
        ({"count": "calls", "window": ""}, 'needs a "window"'),
    ],
)
def test_a_faulty_budget_is_named(change, message):
    with pytest.raises(ConfigError, match=message):
        policy_of(PER_TEAM | change)


def test_a_budget_counts_no_call_and_a_limit_without_count_still_does():
    policy = policy_of(PER_TEAM | {"max": 0}, {"id": "calls", "max": 5, "per": "agent", "window": "1m"})
    decision = policy.judge(Call("search", {}), Context())
    assert decision.verdict == "allow" and [charge.cap for charge in decision.charges] == [5]
    assert [budget.spec.id for budget in policy.budgets.all] == ["all"]


@pytest.mark.parametrize(
    "others",
    [
        {},
        {"profiles": [{"team": "blue", "limits": [PER_TEAM]}]},
        {"profiles": [{"subject": "*", "limits": [PER_TEAM]}]},
        {"profiles": [{"team": "red", "limits": [PER_TEAM | {"mode": "observe"}]}]},
        {"profiles": [{"team": "red", "limits": [PER_TEAM | {"count": "requests"}]}]},
    ],
)
def test_claimed_subjects_share_a_counter_unless_another_budget_bounds_them(others):
    policy = policy_of(PER_SUBJECT, **others)
    assert key(policy, subject="alice") == key(policy, subject="bob") == key(policy)
    assert key(policy, subject="alice", verified=True) != key(policy, subject="bob", verified=True)


def test_a_claim_never_uses_another_callers_counter():
    policy = policy_of(PER_SUBJECT, PER_TEAM)
    real = key(policy, subject="alice", verified=True)
    assert real == key(policy, "other", "blue", "alice", verified=True)
    claimed = [
        key(policy, subject="alice"),
        key(policy, subject="bob"),
        key(policy, "other", subject="alice"),
    ]
    assert len({real, *claimed, key(policy)}) == 5


def test_lint_names_budgets_that_rest_on_claims_alone():
    assert "as one" in "".join(warnings(policy_of(PER_SUBJECT).layers[0]))
    for_guests = policy_of(profiles=[{"group": "guests", "limits": [PER_TEAM]}])
    assert "claims another" in "".join(warnings(for_guests.layers[0]))
    assert not list(warnings(load(Path(__file__).parents[2] / "config/budgets.policy.yaml").layers[0]))


def test_a_teams_budget_adds_to_the_organisations_and_a_new_max_keeps_the_count():
    organisation = policy_of(PER_TEAM)
    accounts = policy_of(PER_TEAM | {"max": 999}, above=organisation).budgets.accounts(
        "bot", "red", Subject()
    )
    assert [each.budget.spec.max for each in accounts] == [100, 999] and accounts[0].key != accounts[1].key
    assert key(organisation) == key(policy_of(PER_TEAM | {"max": 5})) != key(organisation, team="blue")
