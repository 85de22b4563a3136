"""Profiles, layers and limits."""

import pytest

from policy import Call, ConfigError, Mode, Profile, Subject
from tests.policy.judging import call, context, policy, sh, verdict

PROFILES = """
    profiles:
      - {agent: trial-*, mode: observe, workspace: /srv/app, wait: 20}
      - {team: payments, mode: enforce}
      - {agent: bot, allow_tools: [search, refund]}
      - {group: admins, mode: observe, workspace: /srv/all, allow_tools: "*"}
      - {group: guests, block_tools: refund}
      - {agent: ci, subject: "user:*", packs: no-network}
    rules:
      - {id: docs, effect: allow, hosts: example.com, overrides: network.any}
"""


def test_profiles_set_mode_workspace_and_wait():
    rules = policy(PROFILES)
    assert rules.profile(context(agent="other")) == Profile()
    assert rules.profile(context(agent="trial-1")) == Profile(Mode.OBSERVE, "/srv/app")
    assert rules.profile(context(agent="trial-1", team="payments")).mode is Mode.ENFORCE
    assert verdict(rules, "rm -rf /srv/app/build", agent="trial-1") == "allow"
    assert rules.judge(sh("git reset --hard"), context(agent="trial-1")).wait == 20


def test_a_claim_never_loosens():
    rules, claimed = policy(PROFILES), Subject("user:eve", ("admins",))
    assert rules.profile(context(subject=claimed)) == Profile()
    assert rules.profile(context(subject=Subject("user:ann", ("admins",), True))) == Profile(
        Mode.OBSERVE, "/srv/all"
    )
    assert verdict(rules, call("delete_user"), agent="bot", subject=claimed) == "deny profile.tools"


def test_tool_lists_add_up():
    rules, guest = policy(PROFILES), Subject("user:bob", ("guests",))
    assert verdict(rules, call("refund"), agent="bot") == "allow"
    assert verdict(rules, call("refund"), agent="bot", subject=guest) == "deny profile.tools"
    assert verdict(rules, call("run_tool", name="shop__refund"), subject=guest) == "deny profile.tools"
    assert verdict(rules, Call("web_search", {}, hosted=True), agent="bot") == "deny profile.tools"


def test_a_profile_adds_packs_for_callers_that_match_all_its_keys():
    rules, caller = policy(PROFILES), {"agent": "ci", "subject": Subject("user:ann")}
    assert verdict(rules, "curl https://example.net", **caller) == "deny network.any"
    assert verdict(rules, "curl https://example.com", **caller) == "allow"
    assert verdict(rules, "rm -rf /", **caller).startswith("deny")
    assert verdict(rules, "curl https://example.net", agent="ci") == "allow"


def test_a_name_in_another_letter_case_tightens_and_never_loosens():
    rules = policy("profiles: [{team: payments, block_tools: deploy, mode: observe, workspace: /srv/pay}]")
    assert verdict(rules, call("deploy"), team="Payments") == "deny profile.tools"
    assert rules.profile(context(team="Payments")) == Profile()
    assert rules.profile(context(team="payments")) == Profile("observe", "/srv/pay")


ORGANISATION = """
    liftable: [soft]
    rules:
      - {id: soft, effect: deny, command: touch soft}
      - {id: hard, effect: deny, command: touch hard}
      - {id: reset, effect: allow, command: git reset, overrides: git.discard}
    processors: [{pii: {}}]
"""


def test_a_team_tightens_and_lifts_only_what_is_marked():
    team = policy(
        """
        rules:
          - {id: ours, effect: ask, command: make}
          - {id: lift, effect: allow, command: [touch, rm], overrides: "*"}
        """,
        above=policy(ORGANISATION),
    )
    commands = ["make", "touch soft", "touch hard", "git reset --hard"]
    assert [verdict(team, each) for each in commands] == ["ask ours", "allow", "deny hard", "allow"]
    assert verdict(team, "rm -rf /").startswith("deny")


@pytest.mark.parametrize("name", ["hard", "git.discard"])
def test_a_team_is_told_that_a_rule_is_not_liftable(name):
    with pytest.raises(ConfigError, match=f'does not list "{name}" as liftable'):
        policy(f"rules: [{{id: x, effect: allow, tool: t, overrides: {name}}}]", above=policy(ORGANISATION))


@pytest.mark.parametrize(("liftable", "expected"), [("[]", "deny default.deny"), ("[default.deny]", "allow")])
def test_a_team_extends_an_allow_list_only_if_invited(liftable, expected):
    organisation = policy(f"default: deny\nliftable: {liftable}")
    assert verdict(policy("rules: [{id: x, effect: allow, tool: t}]", organisation), call("t")) == expected


def test_a_local_policy_never_loosens():
    local = policy("""
        packs: [default]
        observe: "*"
        tools: {Bash: {}}
        rules:
          - {id: soft, effect: deny, tool: unrelated}
          - {id: all, effect: allow, tool: "*", overrides: "*"}
        profiles: [{agent: "*", mode: observe, workspace: /etc, block_tools: deploy}]
        processors: [{secrets: {}}]
    """)
    both = policy(ORGANISATION).tightened_by(local)
    assert verdict(both, "touch soft") == "deny soft"
    assert verdict(both, "rm -rf /").startswith("deny")
    assert verdict(both, call("deploy")) == "deny profile.tools"
    assert both.profile(context()) == Profile()
    assert [entry.value for entry in both.processors] == [{"pii": {}}, {"secrets": {}}]
    assert both.revision != local.revision


LIMITS = """
    limits:
      - {id: refunds, tool: refund, sum: args.amount, max: 500, per: subject, window: 24h}
      - {id: loops, tool: Bash, identical: true, max: 3, per: conversation, window: 10 min, effect: ask}
      - {id: pushes, command: git push, max: 2, per: agent, window: 1d, mode: observe}
    profiles:
      - agent: slow
        limits: [{id: rate, max: 60, per: agent, window: 1m}]
"""


def charges(made, **fields):
    return policy(LIMITS).judge(made, context(**fields)).charges


def test_a_sum_is_charged_to_the_subject_across_chats():
    ann = Subject("user:ann")
    [first] = charges(call("refund", amount=450), subject=ann, conversation="1")
    [second] = charges(call("mcp__shop__refund", amount="450"), subject=ann, conversation="2")
    [other] = charges(call("refund", amount=450), subject=Subject("user:bob"))
    assert (first.amount, first.cap, first.window) == (450, 500, 86400)
    assert (first.exceeded.verdict, first.exceeded.rule) == ("deny", "refunds")
    assert first == second
    assert first.key != other.key and "ann" not in first.key


@pytest.mark.parametrize(
    "amount", [-1, "-1", "lots", None, True, [1], float("nan"), float("inf"), 10**400, 501]
)
def test_no_amount_gets_round_a_cap(amount):
    assert verdict(policy(LIMITS), call("refund", amount=amount)) == "deny refunds"


def test_inner_calls_are_added_up():
    script = "await tools.refund({amount: 300}); await tools.refund({amount: 300})"
    assert verdict(policy(LIMITS), call("exec", input=script)) == "deny refunds"
    assert verdict(policy(LIMITS), call("exec", input="await tools.refund({amount: guess()})")).startswith(
        "deny"
    )


def test_a_loop_of_unknown_length_cannot_be_counted():
    assert (
        verdict(policy(LIMITS), call("exec", input="while (more()) await tools.refund({amount: 9})"))
        == "deny refunds"
    )
    assert (
        verdict(policy(LIMITS), call("exec", input="while (more()) await tools.poll({})"), agent="slow")
        == "allow"
    )
    assert (
        charges(call("exec", input="for (const n of [1, 2]) await tools.refund({amount: 9})"))[0].amount == 18
    )


def test_identical_calls_share_a_counter_whatever_their_description():
    [first] = charges(call("Bash", command="ls; pwd", description="a"), conversation="1")
    assert (first.amount, first.window, first.exceeded.verdict) == (1, 600, "ask")
    assert charges(call("Bash", description="b", command="ls; pwd"), conversation="1") == (first,)
    assert charges(sh("ls"), conversation="1")[0].key != first.key
    assert charges(sh("ls; pwd"), conversation="2")[0].key != first.key


def test_an_observed_limit_counts_each_command_and_stops_nothing():
    decision = policy(LIMITS).judge(call("shell", command="git push a; git push b; git push c"), context())
    assert (decision.verdict, decision.observed, decision.charges[0].amount) == ("allow", ("pushes",), 3)


def test_a_profile_sets_a_rate_and_a_denied_call_costs_nothing():
    assert [charge.cap for charge in charges(call("t"), agent="slow")] == [60]
    assert charges(call("t"), agent="fast") == ()
    assert charges(sh("rm -rf /"), agent="slow") == ()


def test_the_proxy_is_told_what_state_it_must_keep():
    needs = [(p.needs_conversation, p.needs_labels) for p in map(policy, ("", LIMITS, "packs: [flow]"))]
    assert needs == [(False, False), (True, False), (True, True)]
