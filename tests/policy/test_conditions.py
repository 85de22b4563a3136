import subprocess
import sys

import pytest

from policy import Call, ConfigError, Subject
from tests.policy.judging import asking, call, context, policy, verdict


@pytest.mark.parametrize(
    ("condition", "arguments", "expected"),
    [
        ("args.n > 500", {"n": 900}, "ask"),
        ("args.n > 500", {"n": 500.01}, "ask"),
        ("args.n > 500", {"n": 500}, "allow"),
        ("args.n > 500", {"n": 2**70}, "ask"),
        ("args.n > 500", {"n": "900"}, "ask"),
        ("args.n > 500", {"n": " 9e2 "}, "ask"),
        ("args.n > 500", {"n": "90"}, "allow"),
        ("500 < args['n']", {"n": "900"}, "ask"),
        ("args.a.n > 500", {"a": {"n": "900"}}, "ask"),
        *[
            ("args.n > 500", {"n": odd}, "deny")
            for odd in ("1,000", "NaN", float("nan"), None, True, [900], 10**400)
        ],
        ("args.n > 500", {}, "deny"),
        ("args.n == 42", {"n": "42"}, "ask"),
        ("args.n in [1, 2]", {"n": "2"}, "ask"),
        ("args.id == '42'", {"id": 42}, "ask"),
        ("args.env == 'prod'", {"env": ["prod"]}, "deny"),
        ("args.env == 'prod'", {"env": None}, "allow"),
        ("args.force == true", {"force": "True"}, "ask"),
        ("args.force == true", {"force": 1}, "deny"),
        ("args.force", {"force": "yes"}, "deny"),
        ("has(args.n) && args.n > 500", {}, "allow"),
        ("has(args.n) && args.n > 500", {"n": None}, "allow"),
        ("has(args.n) && args.n == null", {"n": None}, "ask"),
        ("type(args.n) == string || args.n > 5", {"n": "1"}, "ask"),
        ("args.s.contains('push')", {"s": "a\0push", "unused": "\ud83d"}, "ask"),
        ("args.s.endsWith('x')", {"s": "\ud83dx"}, "ask"),
        ("size(args.s) == 2", {"s": "é😀"}, "ask"),
        ("args.s == 'size(1) // args.x'", {"s": "size(1) // args.x"}, "ask"),
        ("args.s.lowerAscii().trim() == 'a' // a remark", {"s": " A "}, "ask"),
        (r"args.s.matches(r'^\d+$')", {"s": "123"}, "ask"),
        ("args.s.matches('^(a+)+$')", {"s": "a" * 100_000 + "b"}, "allow"),
        ("args.to.exists(a, !a.endsWith('@example.com'))", {"to": ["a@example.com", "b@example.net"]}, "ask"),
        ("sum(args.rows.map(row, row.n)) > 5", {"rows": [{"n": 3}, {"n": 4}]}, "ask"),
        ("args.rows.exists(row, row.n == 4)", {"rows": [{"n": "4"}]}, "ask"),
        ("args.ids[0] == 4", {"ids": ["4"]}, "ask"),
        ("size(args.k) == 1 && args.n > 5", {"k": "other", "n": "text"}, "allow"),
        ("args.k == 'a' && args.n > 5", {"k": "b"}, "allow"),
        ("args.k == 'a' || args.n > 5", {"k": "b", "n": 6}, "ask"),
        ("args.k == 'a' && true ? false : true", {"k": "b"}, "ask"),
        ("!(args.k == 'a' && true)", {"k": "b"}, "ask"),
        ("args.k in ['a', 'b'] && true", {"k": "b"}, "ask"),
        ("args.k.startsWith('a.') && true", {"k": "a.b"}, "ask"),
        ("args.k.contains('é[')", {"k": "café[1]"}, "ask"),
        ("args.k.contains('a')", {}, "deny"),
        ("args.n * args.n > 5", {"n": 2**62}, "ask"),
        ("args.n * args.n - args.n * args.n < 5", {"n": 1e299}, "deny"),
        ("(args.account) == 42", {"account": "42"}, "ask"),
        ("args.account == (42)", {"account": "42"}, "ask"),
        *[("args.id in ['all', 0]", {"id": each}, "ask") for each in (0, "0", 0.0, "all")],
        *[("args.id in ['all', 0]", {"id": each}, "allow") for each in (1, "1", "some", None)],
        *[("args.id in ['all', 0]", {"id": each}, "deny") for each in (False, [0])],
        ("42 in args.ids", {"ids": ["42"]}, "ask"),
        ("42 in args.ids", {"ids": "42"}, "deny"),
        ("args.ids == [1, 2]", {"ids": ["1", 2]}, "ask"),
        ("args.owner == subject.id", {"owner": [""]}, "deny"),
        ("args.n > size(agent)", {"n": "1"}, "ask"),
        ("args.n > args.cap", {"n": "1000", "cap": "900"}, "ask"),
        ("args.day > args.last", {"day": "2026-02-01", "last": "2026-01-31"}, "ask"),
        ("args.a == args.b", {"a": 7, "b": "7"}, "ask"),
        ("args.a == args.b", {"a": "007", "b": "7"}, "allow"),
        ("args.a + args.b > 100", {"a": "20", "b": "30"}, "allow"),
        ("args.a + args.b == '2030'", {"a": "20", "b": "30"}, "ask"),
        ("size(args.to + args.cc) == 2", {"to": ["a"], "cc": ["b"]}, "ask"),
        ("args.price * 1.2 > 100", {"price": 90}, "ask"),
        ("max(args.ns) > 950", {"ns": ["900", "1000"]}, "ask"),
        ("sum(args.ns) > 950", {"ns": ["900", 100]}, "ask"),
        ("double(args.n) > 5.0", {"n": "NaN"}, "deny"),
        ("args.id.startsWith('4')", {"id": 42}, "ask"),
        ("args.force", {"force": "true"}, "ask"),
        ("has(args.a.n) && args.a.n > 5", {"a": {"n": None}}, "allow"),
        ("args.ns.exists(n, n > 5)", {"ns": ["x", 6]}, "ask"),
        ("args.ns.exists(args, args > 5) && tool == 't'", {"ns": ["6"]}, "ask"),
        ("-args.n > 5", {"n": -(2**63)}, "ask"),
        ("5 / args.n > 5", {"n": 0}, "deny"),
        ("args.a[args.n] == 1", {"a": [], "n": -1}, "deny"),
        ("duration(args.s) > duration('1h')", {"s": "2h"}, "ask"),
        ("timestamp(args.s).getHours() > 5", {"s": "soon"}, "deny"),
        ("'key' in args", {"key": 1}, "ask"),
        ("args['a-b'] == 1", {"a-b": 1}, "ask"),
    ],
)
def test_arguments_are_read_as_a_tool_would_or_denied(condition, arguments, expected):
    assert asking(condition).judge(Call("t", arguments), context()).verdict == expected


def test_a_denial_for_a_bad_argument_tells_the_model_how_to_fix_it():
    rules = asking("args.amount > 500")
    assert 'the argument "amount" is missing' in rules.judge(call("t"), context()).reason
    assert 'the argument "amount" must be a number' in rules.judge(call("t", amount="lots"), context()).reason


def test_a_failing_allow_allows_nothing():
    rules = policy("default: deny\nrules: [{id: r, effect: allow, tool: t, when: args.n < 5}]")
    assert [verdict(rules, call("t", n=n)) for n in (1, "x")] == ["allow", "deny default.deny"]


def test_conditions_see_the_caller_and_the_step():
    rules = asking(
        "tool == 'Bash' && agent == 'a' && team == 't' && workspace.endsWith('project') && subject.id == 'u'"
        " && 'g' in subject.groups && !subject.verified && step.program == 'touch' && 'b' in step.operands"
    )
    caller = {"agent": "a", "team": "t", "subject": Subject("u", ("g",))}
    assert verdict(rules, "touch a; touch b", **caller) == "ask r"
    assert verdict(rules, "touch a; ls b", **caller) == "allow"


def test_a_thousand_conditions_each_find_their_own_call():
    shapes = [
        "agent == 'a{}'",
        "'g{}' in subject.groups",
        "args.s.contains('<{}>')",
        "args.s.matches('^m{}$')",
    ]
    lines = [f'- {{id: r{n}, effect: deny, when: "{shapes[n % 4].format(n)}"}}' for n in range(1000)]
    rules = policy("disable: [default]\nrules:\n" + "\n".join(lines))
    assert verdict(rules, call("t", s="plain")) == "allow"
    assert verdict(rules, call("t", s=""), agent="a996") == "deny r996"
    assert verdict(rules, call("t", s=""), subject=Subject("u", ("x", "g997"))) == "deny r997"
    assert verdict(rules, call("t", s="a<998>b")) == "deny r998"
    assert verdict(rules, call("t", s="m999")) == "deny r999"


@pytest.mark.parametrize(
    "arguments", ["{env: pick()}", "{env: `pr${x}`}", "{env: 'dev', ...more}", "options"]
)
def test_a_script_cannot_hide_an_argument_from_a_condition(arguments):
    rules = policy(
        "disable: [default]\nrules: [{id: r, effect: ask, tool: deploy, when: args.env == 'prod'}]"
    )
    optional = policy("disable: [default]\nrules: [{id: r, effect: ask, tool: deploy, when: has(args.env)}]")
    assert verdict(optional, call("exec", input=f"await tools.deploy({arguments})")) == "deny r"
    assert verdict(rules, call("exec", input=f"await tools.deploy({arguments})")) == "deny r"
    assert verdict(rules, call("exec", input="await tools.deploy({env: 'dev', note: pick()})")) == "allow"


def test_very_deep_arguments_never_reach_native_code():
    deep = []
    for _ in range(100_000):
        deep = [deep]
    assert verdict(asking("size(args.a) > 5"), call("t", a=deep)).startswith("deny")


def test_a_condition_on_each_step_and_the_arguments_has_a_bound():
    command = "ls;" * 200 + "#" + "x" * 2_000_000
    assert (
        verdict(asking("step.program == 'id' && size(args.command) > 5"), command)
        == "deny callgate.unjudgeable"
    )
    assert verdict(asking("size(args.command) < 5"), command) == "allow"


def test_loops_within_loops_have_a_bound():
    rules = asking("args.a.exists(x, x in args.b)")
    assert verdict(rules, call("t", a=[1, 2], b=[2, 3])) == "ask r"
    decision = rules.judge(call("t", a=[[]] * 3, b=[None] * 700_000), context())
    assert (decision.verdict, "too long" in decision.reason) == ("deny", True)


def test_judging_leaves_the_arguments_alone():
    made = call("t", a={"n": "900"})
    asking("args.a.n > 500").judge(made, context())
    assert made.arguments == {"a": {"n": "900"}}


@pytest.mark.parametrize(
    ("condition", "error"),
    [
        ("arg.n > 1", 'unknown name "arg"; closest is "args"'),
        ("'a' in subject.gruops", '"subject" has no field "gruops"; closest is "groups"'),
        ("'a' in subject['gruops']", 'closest is "groups"'),
        ("has(step.host)", 'closest is "hosts"'),
        ("agent.name == 'a'", '"agent" has no field "name"'),
        ("args.s.startswith('a')", 'unknown function "startswith"; closest is "startsWith"'),
        ("args.a > 1 and args.b > 1", "write &&"),
        ("args.n >", "not valid CEL"),
        ("args.s.matches('(?=a)')", "not valid RE2"),
        ("agent", "must give true or false"),
        ("size(args.a)", "must give true or false"),
        ("subject.id == 42", "cannot compare text and a number"),
        ("42 in subject.groups", "cannot compare a number and text"),
        ("step.hosts == 'example.com'", "cannot compare a list and text"),
        ("size(args.a) > '5'", "cannot compare a number and text"),
        ("args.at > timestamp('2026-01-01T00:00:00Z')", "cannot compare an argument and a timestamp"),
        ("'a' in agent", '"in" takes a list, not text'),
        ("step.hosts.contains('a')", '"contains" takes text, not a list'),
        ("args.a > 1 && agent", '"&&" takes true or false, not text'),
        ("args.s.startsWith()", "wrong number"),
        pytest.param("1" + " + 1" * 2000 + " > 1", "operators", id="long"),
        pytest.param("(" * 200 + "true" + ")" * 200, "not valid CEL", id="deep"),
    ],
)
def test_faulty_conditions_are_refused_on_their_line(condition, error):
    with pytest.raises(ConfigError) as caught:
        asking(condition)
    assert caught.value.line == 6
    assert error in caught.value.message


def test_cel_is_imported_only_for_a_condition_and_without_its_cli():
    script = (
        "import sys, policy; policy.load(None); print('cel.cel' in sys.modules);"
        "policy.parse('rules: [{id: r, effect: deny, when: agent == team}]', 'p');"
        "print('cel.cel' in sys.modules, 'typer' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "False",
        "True",
        "False",
    ]
