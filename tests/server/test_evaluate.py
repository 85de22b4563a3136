"""/v1/evaluate, with the requests that Prismor's Mastra adapter makes."""

import pytest

from tests.support.marks import cases
from tests.support.program import ADVICE, ASKED, DENIED, RULE, eventually
from tests.support.teams import call


def question(command, **changes):
    return {
        "tool_name": "run_shell",
        "arguments": {"command": command},
        "event_type": "shell",
        "agent": "mastra",
        "agent_name": "",
        "subject": "",
        "mode": "enforce",
        "session_id": "mastra-4242-1",
        "workspace": "/srv/app",
        **changes,
    }


def ask(proxy, body, key=None, **options):
    response = call(proxy, "/v1/evaluate", key, body, **options)
    assert response.status_code == 200, response.text
    return response.json()


def test_a_denial_is_a_200_with_a_reason_and_is_in_the_log(shared, provider):
    headers = {"X-Prismor-Agent-Name": "helper"}
    answer = ask(shared(), question(DENIED, subject="user:alice", subagent={"depth": 1}), headers=headers)
    assert (answer["allow"], answer["verdict"], answer["rule_id"]) == (False, "deny", RULE)
    assert ADVICE in answer["reason"] and not provider.requests
    [entry] = shared().log(containing=answer["decision_id"])
    assert [entry[name] for name in ("api", "agent", "subject")] == ["evaluate", "helper", "user:alice"]


@cases(
    "body, is_allowed",
    harmless=(question("ls"), True),
    bare=({"tool_name": "clock"}, True),
    nulls=(question("ls", subject=None, agent_name=None, mode=None, workspace=None), True),
    inside=(question("rm -rf /srv/app/build"), True),
    outside=(question("rm -rf /srv/other"), False),
    root_as_workspace=(question("rm -rf /srv/other", workspace="/"), False),
    wrapped_scalar=(question("", arguments={"value": DENIED}), False),
    scalar=(question("", arguments=DENIED), False),
    any_tool_name=(question(DENIED, tool_name="myTool"), False),
    observed=(question(DENIED, mode="observe"), True),
)
def test_answers_where_no_keys_are_set_up(shared, body, is_allowed):
    assert ask(shared(), body)["allow"] is is_allowed


def test_arguments_that_could_be_read_in_two_ways_are_denied(shared):
    body = f'{{"tool_name": "bash", "arguments": {{"command": "{DENIED}", "command": "ls"}}}}'
    assert ask(shared(), None, content=body)["rule_id"] == "callgate.unjudgeable"


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"\xff", b"{}", b'{"tool_name": ""}', b'{"tool_name": "a", "mode": "off"}', b"[" * 100_000],
    ids=lambda body: repr(body[:40]),
)
def test_a_malformed_question_is_a_400_which_a_guard_takes_as_a_denial(shared, body):
    response = call(shared(), "/v1/evaluate", content=body)
    assert response.status_code == 400 and "/v1/evaluate" in response.text


def test_an_approval_lets_the_next_such_call_through_once(shared):
    body = question(f"{ASKED} by-evaluate")
    first = ask(shared(), body)
    assert (first["allow"], first["verdict"]) == (False, "ask")
    shared().cli("allow", first["decision_id"])
    assert [ask(shared(), body)["allow"] for _ in range(2)] == [True, False]


@pytest.mark.slow
def test_claims_count_only_where_the_key_permits(proxy, key):
    claims = question(DENIED, mode="observe", agent_name="someone-else", subject="user:alice")
    for name, options, is_observed in [
        ("builder", (), False),
        ("trial", ("--may-observe", "--names-subjects"), True),
    ]:
        answer = ask(proxy, claims, key(name, *options))
        assert (answer["allow"], answer["verdict"]) == (is_observed, "deny")
        [entry] = eventually(lambda: proxy.log(containing=answer["decision_id"]))  # noqa: B023
        assert (entry["agent"], entry["subject"]) == (name, "user:alice" if is_observed else "")


def test_an_unknown_caller_in_a_roll_out_claims_nothing(shared):
    policy = {"version": 1, "profiles": [{"agent": "trial", "mode": "observe"}]}
    proxy = shared(policy=policy, config={"identity": {"required": True, "admit_unknown": True}})
    assert not ask(proxy, question("rm -rf /", mode="observe", agent_name="trial"))["allow"]


def test_limits_and_flow_rules_go_by_the_session(shared):
    policy = {
        "version": 1,
        "labels": [{"tool": "read_ticket", "add": "seen"}],
        "rules": [{"id": "not-after", "effect": "deny", "tool": "post", "after": "seen"}],
        "limits": [{"id": "twice", "tool": "ping", "max": 2, "per": "conversation", "window": "1h"}],
        "processors": [{"pii": {"strategy": "redact"}}],
    }

    def allowed(session, *tools):
        bodies = ({"tool_name": tool, "session_id": session} for tool in tools)
        return [ask(shared(policy=policy), body)["allow"] for body in bodies]

    assert allowed("a", "ping", "ping", "ping", "post", "read_ticket", "post") == [1, 1, 0, 1, 1, 0]
    assert allowed("b", "ping", "post") == [1, 1]
