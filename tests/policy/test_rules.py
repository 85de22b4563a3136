from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest

from policy import Call, ConfigError, load, parse
from tests.policy.judging import Past, call, context, policy, sh, verdict


@pytest.mark.parametrize("order", list(permutations(["allow", "ask", "deny"])))
def test_deny_beats_ask_beats_allow_in_any_order(order):
    tools = {"allow": "[a, b, c]", "ask": "[a, b]", "deny": "a"}
    rules = policy("rules:\n" + "".join(f"- {{id: r-{e}, effect: {e}, tool: {tools[e]}}}\n" for e in order))
    assert [verdict(rules, call(tool)) for tool in "abc"] == ["deny r-deny", "ask r-ask", "allow"]


def test_no_file_means_the_default_packs():
    assert verdict(load(None), "rm -rf /").startswith("deny")
    assert verdict(policy(""), "rm -rf /").startswith("deny")
    assert verdict(policy("disable: [default]"), "rm -rf /") == "allow"


@pytest.mark.parametrize("text", ["", "\n", "# Nothing yet.\n", "---\n"])
def test_an_empty_file_is_an_error(tmp_path, text):
    (tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(ConfigError, match="is empty"):
        load(tmp_path / "policy.yaml")


def test_an_allow_lifts_only_named_rules_on_its_own_steps():
    rules = policy("""
        rules:
          - {id: reset, effect: allow, command: git reset, overrides: [git.discard]}
          - {id: no-names, effect: allow, command: rm}
    """)
    assert verdict(rules, "git reset --hard") == "allow"
    assert verdict(rules, "git reset --hard && git clean -fdx").startswith("ask")
    assert verdict(rules, "rm -rf /").startswith("deny")


def test_a_host_allow_list_must_cover_every_host():
    rules = policy("""
        packs: [no-network]
        rules:
          - {id: docs, effect: allow, hosts: ["*.example.com"], overrides: "network.*"}
    """)
    assert verdict(rules, "curl https://docs.example.com/a") == "allow"
    assert verdict(rules, "curl https://docs.example.com https://example.net") == "deny network.any"
    assert verdict(rules, "curl https://docs.example.com@example.net/") == "deny network.any"


ALLOW_LIST = """
    default: deny
    rules:
      - {id: look, effect: allow, command: [ls, git status]}
      - {id: orders, effect: allow, tool: [get_order, exec]}
      - {id: refunds, effect: ask, tool: refund}
      - {id: trial, effect: ask, tool: cancel, mode: observe}
"""


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        ("ls -la build", "allow"),
        ("cd src && timeout 5 ls; git status", "allow"),
        ("ls; rm x", "deny default.deny"),
        ("ls $(rm x)", "deny default.deny"),
        ("$TOOL x", "deny default.deny"),
        ("sudo ls", "deny default.deny"),
        ("ssh example.com ls", "deny default.deny"),
        ("ls; true > notes.txt", "deny default.deny"),
        ("git push --force", "deny default.deny"),  # A pack's ask is no way onto the list.
        (call("get_order"), "allow"),
        (call("mcp__other__get_order"), "deny default.deny"),
        (call("run_tool", name="refund"), "deny default.deny"),
        (call("run_js", code='tools.exec_command({cmd: "ls"}); more()'), "deny default.deny"),
        (call("refund"), "ask refunds"),
        (call("cancel"), "deny default.deny"),
        (call("exec", input='await tools.exec_command({cmd: "ls"})'), "allow"),
        (call("exec", input='await tools.exec_command({cmd: "ls; id"})'), "deny default.deny"),
    ],
)
def test_an_allow_list_needs_every_step_listed(made, expected):
    assert verdict(policy(ALLOW_LIST), made) == expected


@pytest.mark.parametrize(
    "made",
    [
        call("send"),
        call("Send"),
        call("mcp__gw__send"),
        call("functions.send"),
        call("gw/send"),
        call("gw-send"),
        call("gw_send"),
        call("mcp_my-gw_send"),
        call("gw___send"),
        call("run_tool", name="send", arguments={}),
        call("mcp__gw__call_tool", tool_name="mcp__mail__send"),
        call("use_mcp_tool", server_name="gw", tool_name="send", arguments="{}"),
        call("gateway", tool="send", args={}),
        call("run_tool", name="run_tool", arguments={"name": "send"}),
        call("run_tool", name="harmless", tool="send"),
        call("multi_tool_use.parallel", tool_uses=[{"recipient_name": "functions.send", "parameters": {}}]),
        call("exec", input="await tools.mcp__gw__send({})"),
        call("exec", input='await tools.run_tool({name: "send"})'),
    ],
)
def test_a_tool_is_seen_through_prefixes_and_dispatchers(made):
    assert verdict(policy("rules: [{id: r, effect: deny, tool: send}]"), made) == "deny r"


@pytest.mark.parametrize(
    "made",
    [
        call("resend"),
        call("send_later"),
        call("create_user", name="send"),
        call("add_batch", calls=[{"name": "send"}]),
    ],
)
def test_a_similar_name_is_another_tool(made):
    assert verdict(policy("rules: [{id: r, effect: deny, tool: send}]"), made) == "allow"


def test_a_guessed_prefix_stops_a_call_and_lets_none_through():
    rules = policy("""
        rules: [{id: r, effect: deny, tool: delete_customer}]
        limits: [{id: cap, tool: refund, max: 0, per: agent, window: 1h}]
        profiles: [{agent: "*", block_tools: deploy}]
    """)
    tools = ["crm-delete_customer", "crm_delete_customer", "shop_refund", "ci-deploy", "undelete_customer"]
    expected = ["deny r", "deny r", "deny cap", "deny profile.tools", "allow"]
    assert [verdict(rules, call(tool)) for tool in tools] == expected
    for tool in ("other_get_order", "other-refund"):
        assert verdict(policy(ALLOW_LIST), call(tool)) == "deny default.deny"
    assert verdict(policy(ALLOW_LIST), call("mcp__shop__refund")) == "ask refunds"


def test_a_dispatched_call_is_judged_by_its_own_arguments():
    rules = policy("rules: [{id: cap, effect: ask, tool: refund, when: args.amount > 5}]")
    assert verdict(rules, call("run_tool", name="refund", arguments='{"amount": 9}')) == "ask cap"
    assert verdict(rules, call("run_tool", name="refund", arguments={"amount": 1})) == "allow"
    assert verdict(rules, call("run_tool", name="bash", args={"command": "rm -rf /"})).startswith("deny")
    twice = '{"amount": 9, "amount": 1}'
    assert verdict(rules, call("run_tool", name="refund", arguments=twice)) == "deny callgate.unjudgeable"


def test_a_code_tool_can_be_named_beside_its_inner_calls():
    rules = policy("rules: [{id: r, effect: deny, tool: exec}]")
    assert verdict(rules, call("exec", input='await tools.exec_command({cmd: "ls"})')) == "deny r"


def test_observed_rules_are_reported_and_stop_nothing():
    rules = policy("""
        observe: [git.*]
        rules:
          - {id: trial, effect: deny, command: git, mode: Observe}
          - {id: real, effect: deny, command: touch}
    """)
    decision = rules.judge(sh("git reset --hard"), context())
    assert (decision.verdict, decision.observed) == ("allow", ("trial", "git.discard"))
    decision = rules.judge(sh("git status; touch a"), context())
    assert (decision.rule, decision.observed) == ("real", ("trial",))


def test_the_strictest_approver_and_longest_wait_stand():
    rules = policy("""
        rules:
          - {id: a, effect: ask, tool: t, wait: 30}
          - {id: b, effect: ask, tool: t, approver: staff, message: Finance decides.}
    """)
    decision = rules.judge(call("t"), context())
    assert (decision.rule, decision.reason, decision.staff_approves, decision.wait) == (
        "b",
        "Finance decides.",
        True,
        30,
    )


def test_only_hosted_rules_judge_hosted_tools():
    offer = Call("web_search", {"type": "web_search"}, hosted=True)
    plain = policy("rules: [{id: r, effect: deny, tool: '*'}]")
    assert (plain.judges_hosted, verdict(plain, offer)) == (False, "allow")
    hosted = policy("rules: [{id: r, effect: deny, hosted: true, tool: web_*}]")
    assert (hosted.judges_hosted, verdict(hosted, offer)) == (True, "deny r")
    assert verdict(hosted, call("web_search")) == "allow"


def test_an_allow_list_covers_hosted_tools():
    rules = policy("""
        default: deny
        rules:
          - {id: all-own-tools, effect: allow, tool: "*"}
          - {id: docs, effect: allow, hosted: true, tool: mcp, when: args.server_label == "docs"}
    """)
    assert verdict(rules, Call("mcp", {"server_label": "docs"}, hosted=True)) == "allow"
    assert verdict(rules, Call("mcp", {"server_label": "mail"}, hosted=True)) == "deny default.deny"


def test_the_tools_section_teaches_a_shell():
    rules = policy("tools: {on_device: {command: line}}")
    assert verdict(rules, call("on_device", line="rm -rf /")).startswith("deny")


def test_the_schema_pack_names_the_fault_but_not_the_value():
    schemas = {
        "t": {"properties": {"n": {"type": "integer"}}},
        "remote": {"$ref": "file:///nonexistent/schema.json"},
    }
    rules, history = policy("packs: [schema]"), Past(schemas=schemas)
    reason = rules.judge(call("t", n="hunter2"), context(history=history)).reason
    assert "args.n" in reason and "hunter2" not in reason
    assert verdict(rules, call("t", n=1, other="\ud83d"), history=history) == "allow"
    assert verdict(rules, call("undeclared", n="x"), history=history) == "allow"
    assert verdict(rules, call("remote"), history=history) == "deny schema.arguments"


def test_a_failing_history_denies():
    class Broken(Past):
        def schema(self, tool):
            raise OSError

    assert verdict(policy("packs: [schema]"), call("t"), history=Broken()) == "deny callgate.unjudgeable"


def test_endless_dispatching_is_refused():
    arguments = {}
    for _ in range(5000):
        arguments = {"name": "run_tool", "tool": "run_tool", "arguments": arguments}
    assert verdict(policy(""), Call("run_tool", arguments)) == "deny callgate.unjudgeable"


def test_explain_shows_each_action_with_its_rules():
    rules = policy("rules:\n- {id: fine, effect: allow, command: git reset, overrides: git.discard}")
    explanation = rules.explain(sh("git reset --hard; ls; git clean -fdx"), context())
    reset, listing, clean = explanation.actions
    assert [(m.rule, m.outcome, m.lifted_by) for m in reset.matches] == [
        ("fine", "matched", ""),
        ("git.discard", "lifted", "fine"),
    ]
    assert (reset.matches[0].source, listing.matches) == ("policy.yaml:2", [])
    assert [(m.rule, m.outcome) for m in clean.matches] == [(explanation.decision.rule, "decided")]


def test_the_revision_follows_the_text():
    first, second = parse("packs: []", "a"), parse("packs: [] # changed", "a")
    assert first.revision == parse("packs: []", "b").revision != second.revision
    assert first.judge(call("t"), context()).revision == first.revision


def test_threads_get_their_own_answers():
    rules = policy("rules: [{id: r, effect: deny, command: touch, when: 'args.command.matches(\"[05]$\")'}]")
    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda n: verdict(rules, f"touch f{n}"), range(1000)))
    assert verdicts == ["allow" if n % 5 else "deny r" for n in range(1000)]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("rules:\n- id: a\n  effect: deny\n  comand: ls", ':4: unknown key "comand"; closest is "command"'),
        ("packs:\n- default\n- no-netwrok", ':3: there is no pack "no-netwrok"; closest is "no-network"'),
        ("packs:", ':1: "packs" has no value'),
        ("version: 2", '"version" cannot be "2"'),
        ("rules:\n- {id: a, effect: block, tool: t}", ':2: "effect" cannot be "block"'),
        ("rules:\n- {id: a, tool: t}", ':2: "effect" is missing'),
        ("rules:\n- {id: a, effect: deny}", "nothing to match"),
        ("rules:\n- {id: a, effect: allow, tool: [], hosts: a}", '"tool" is empty'),
        ("rules:\n- id: a\n  effect: allow\n  tool: t\n  command:", ':5: "command"'),
        (
            "rules:\n- {id: a, effect: deny, tool: t}\n- {id: a, effect: deny, tool: u}",
            ':3: the id "a" is already',
        ),
        ("rules:\n- {id: git.discard, effect: deny, tool: t}", "already used by packs/"),
        ("rules:\n- {id: a, effect: allow, tool: t, overrides: git.discrad}", 'closest is "git.discard"'),
        ("rules:\n- {id: a, effect: deny, tool: t, overrides: git.discard}", "only an allow rule"),
        ("rules:\n- {id: a, effect: deny, tool: t, wait: 5}", "only an ask rule"),
        ("rules:\n- {id: a, effect: ask, tool: t, wait: 500}", "<= 120"),
        ("rules:\n- {id: a, effect: ask, hosted: true}", "allow or deny it"),
        ("rules:\n- {id: a, effect: ask, after: untrsted}", 'closest is "untrusted"'),
        ("rules:\n- id: a\n  effect: deny\n  tool: Read, Write", "is not a glob"),
        ("rules:\n- {id: a, effect: deny, tool: mcp__.*}", "is not a glob"),
        ("rules:\n- id: a\n  effect: deny\n  command: npm publish, yarn publish", "holds a comma"),
        ("profiles:\n- agent: a\n  allow_tools:", ':3: "allow_tools" has no value'),
        ("observe: [nothing.*]", "no deny or ask rule"),
        ("profiles:\n- mode: observe", ":2: a profile needs"),
        ("limits:\n- {id: a, max: 1, per: agent, window: 60}", ':2: "window" takes a time'),
        ("limits:\n- {id: a, max: 1, per: agent, window: 1h, sum: amount}", "args.amount"),
    ],
)
def test_faults_are_located_and_explained(text, error):
    with pytest.raises(ConfigError) as caught:
        policy(text)
    assert error in str(caught.value)
