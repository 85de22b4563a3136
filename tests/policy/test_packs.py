"""`packs` adds to the default pack, and `disable` takes packs and rules away."""

import pytest

from policy import ConfigError
from policy.authoring.lint import warnings
from tests.policy.judging import policy, verdict

COMMANDS = {
    "wipe": "rm -rf /",
    "reset": "git reset --hard",
    "fetch": "curl https://example.com",
    "own": "make",
}
OWN = "rules: [{id: git.mine, effect: deny, command: make}]"


def stopped(rules, **caller):
    return " ".join(
        name for name, command in COMMANDS.items() if verdict(rules, command, **caller) != "allow"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("packs: [no-network]", "wipe reset fetch"),
        ("packs: [default, no-network]", "wipe reset fetch"),
        ("packs: []", "wipe reset"),
        ("disable: [default]", ""),
        ("disable: Default", ""),
        ("packs: [default]\ndisable: [default]", ""),
        ("packs: [git, no-network]\ndisable: [default]", "reset fetch"),
        ("packs: [no-network]\ndisable: [no-*]", "wipe reset"),
        ("disable: [git]", "wipe"),
        ("disable: [git.discard]", "wipe"),
        (f"disable: [git.*]\n{OWN}", "wipe own"),
        (f"disable: ['*']\n{OWN}", "own"),
        (f"disable: [git.mine]\n{OWN}", "wipe reset"),
        ("disable: [git]\nobserve: [git.discard]\nliftable: [git.*]", "wipe"),
        ("disable: [git.discard]\nrules: [{id: git.discard, effect: deny, command: make}]", "wipe own"),
        ("packs: []\nrules: [{id: git.discard, effect: deny, command: make}]", "wipe reset own"),
    ],
)
def test_what_is_in_force(text, expected):
    assert stopped(policy(text)) == expected


def test_a_profile_adds_a_pack_that_is_off_for_others_without_its_disabled_rules():
    rules = policy("disable: [default, git.discard]\nprofiles: [{agent: ci, packs: [default, no-network]}]")
    assert [stopped(rules, agent=agent) for agent in ("ci", "other")] == ["wipe fetch", ""]


def test_a_name_that_disables_nothing_is_an_error():
    with pytest.raises(
        ConfigError, match=r':3: no pack or rule here is called "git.discrad"; closest is "git.d'
    ):
        policy("disable:\n- git\n- git.discrad")


def test_an_empty_list_of_packs_gets_a_warning():
    [warning] = warnings(policy("version: 1\npacks: []").layers[0])
    assert warning.startswith("policy.yaml:2:") and "disable: [default]" in warning


@pytest.mark.parametrize(
    ("organisation", "team", "expected"),
    [
        ("disable: [git]", "version: 1", "wipe"),
        ("disable: [git]", "packs: [no-network]", "wipe fetch"),
        ("disable: [git]", "packs: [git]", "wipe reset"),
        ("disable: [default]", "version: 1", ""),
        ("version: 1", "packs: []", "wipe reset"),
        ("liftable: [git.*]", "disable: [git]", "wipe"),
        (f"liftable: [git.mine]\n{OWN}", "disable: [git.mine]", "wipe reset"),
        ("packs: [no-network]\nliftable: [network.*]", "disable: [no-network]", "wipe reset"),
    ],
)
def test_a_team_adds_packs_and_disables_what_is_liftable(organisation, team, expected):
    assert stopped(policy(team, above=policy(organisation))) == expected


@pytest.mark.parametrize("name", ["default", "git", "filesystem.*", "'*'"])
def test_a_team_cannot_disable_the_rest(name):
    with pytest.raises(ConfigError, match="as liftable"):
        policy(f"disable: [{name}]", above=policy("liftable: [git.discard]"))


def test_a_local_policy_disables_nothing_of_the_fleets():
    fleet = policy("disable: [git]\nliftable: ['*']")
    assert stopped(fleet.tightened_by(policy("disable: [default]"))) == "wipe"
    assert stopped(fleet.tightened_by(policy("packs: [no-network]"))) == "wipe fetch"
