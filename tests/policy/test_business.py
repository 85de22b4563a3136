"""The time and a token's claims, and the back-office example through `check`, the proxy and replay."""

import json
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from policy import ConfigError
from policy.schema.durations import instant
from proxy.cli import main
from proxy.store import Record
from tests.console.rig import log
from tests.identity.test_oidc import KEYS, Issuer
from tests.policy.judging import asking, call, context, policy, verdict
from tests.support import script, teams
from tests.support.program import Proxy

EXAMPLE = Path(__file__).parents[2] / "config" / "back-office.policy.yaml"
SATURDAY, WEDNESDAY = "2026-07-04T12:00+02:00", "2026-07-01T12:00+02:00"


@pytest.mark.parametrize(
    ("moment", "condition"),
    [
        ("2026-03-29T00:59Z", 'now.localTime("Europe/Berlin") == "01:59"'),
        ("2026-03-29T01:00Z", 'now.getHours("Europe/Berlin") == 3 && now.getHours() == 1'),
        (
            "2026-12-31T20:00Z",
            'now.localDate("Asia/Tokyo") == "2027-01-01" && now.getMonth("Asia/Tokyo") == 0',
        ),
        ("2026-01-05T01:00Z", 'now.getDayOfWeek("-03:30") == 0 && now.getMinutes("+05:45") == 45'),
        ("2026-01-05T01:00Z", 'now - timestamp("2026-01-01T00:00:00Z") > duration("96h")'),
        ("2026-01-05T01:00Z", "now.getHours(claims.zoneinfo) == 20 && claims.level > 2"),
        (
            "2026-01-05T01:00Z",
            '"admin" in claims.realm.roles && claims["https://example.com/tier"] == "gold"',
        ),
    ],
)
def test_conditions_that_hold(moment, condition):
    claims = {"zoneinfo": "America/New_York", "level": "3", "realm": {"roles": ["admin"]}}
    claims["https://example.com/tier"] = "gold"
    assert verdict(asking(condition), call("t"), time=instant(moment), claims=claims) == "ask r"


def test_the_clock_is_read_for_each_call(monkeypatch):
    rules = asking('now.getDayOfWeek("UTC") == 6')
    for moment, expected in (SATURDAY, "ask r"), (WEDNESDAY, "allow"):
        monkeypatch.setattr("policy.conditions.cel.terms.time", lambda moment=moment: instant(moment))
        assert verdict(rules, call("t")) == expected


def test_a_missing_claim_denies_and_is_named():
    decision = asking("claims.level > 2").judge(call("t"), context())
    assert decision.verdict == "deny" and 'the token\'s claim "level" is missing' in decision.reason


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("rules: [{id: r, effect: ask, when: 'now.getHours(\"Europe/Berln\") > 1'}]", "Europe/Berlin"),
        ("rules: [{id: r, effect: ask, when: 'now > 5'}]", "cannot compare a timestamp"),
        (
            "rules: [{id: r, effect: ask, tool: t, examples: {ask: [{tool: t, time: 2026-01-01}]}}]",
            "an offset",
        ),
        ("labels: [{tool: t, add: late, when: now.getHours() > 18}]", 'cannot depend on "now"'),
    ],
)
def test_faults(text, error):
    with pytest.raises(ConfigError, match=error):
        policy(text)


PAY = ["--tool", "pay_supplier", "--claims", '{"department": "finance"}', "--time"]
REFUND = ["--tool", "issue_refund", "--args", '{"customer_id": 7}', "--earlier", "verify_identity"]


@pytest.mark.parametrize(
    ("words", "status", "shown"),
    [
        (["psql -c 'insert into notes table salaries'"], 1, "reads tables salaries; writes tables notes"),
        (["mail lee@example.net"], 1, "recipients lee@example.net"),
        ([*PAY, WEDNESDAY], 0, "allow"),
        ([*PAY, SATURDAY], 3, "pay-in-office-hours"),
        ([*PAY, "noon"], 2, "--time: "),
        ([*REFUND, '{"customer_id": 7}', '{"verified": true}'], 0, "allow"),
        ([*REFUND, '{"customer_id": 8}', '{"verified": true}'], 1, "verify-before-refund"),
        ([*REFUND, "7", "true"], 2, "--earlier: "),
    ],
)
def test_check(words, status, shown):
    result = CliRunner().invoke(main, ["check", "--policy", str(EXAMPLE), *words], catch_exceptions=False)
    assert result.exit_code == status and shown in result.output


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        issuer.publish(*KEYS)
        yield issuer


@pytest.fixture
def proxy(shared, issuer):
    config = {"identity": {"issuers": [issuer.settings(team="red", names_subjects=True)]}}
    config["teams"] = {"red": {"provider_keys": {"default": {"env": "RED_KEY"}}}}
    hour = 'now > timestamp("2026-01-01T00:00:00Z") && !has(claims.department)'
    text = f"{EXAMPLE.read_text()}\n  - {{id: clock, effect: deny, tool: wait, when: '{hour}'}}\n"
    return shared(config=config, policy=text, env=teams.ENVIRONMENT)


def test_the_proxy_stops_tables_recipients_and_callers(connect, proxy, provider, issuer):
    calls = [
        script.Call("execute_sql", {"sql": "select * from orders, hr.pay"}),
        script.Call("send_email", {"to": "dana@example.com", "bcc": ["lee@example.net"]}),
        script.Call("wait", {}),
        script.Call("execute_sql", {"sql": "select * from orders"}),
    ]
    for claims, expected in ({}, ["execute_sql"]), ({"department": "sales"}, ["wait", "execute_sql"]):
        provider.play(calls, "Done.")
        agent = connect(proxy, key=issuer.token(**claims))
        agent.run()
        assert agent.ran == expected


def test_only_a_signed_token_has_claims(proxy, issuer):
    def rule(key, **fields):
        headers = {"X-Callgate-Subject": "finance", "X-Callgate-Groups": "finance"}
        body = {"tool_name": "pay_supplier", **fields}
        return teams.call(proxy, "/v1/evaluate", key, body, headers=headers).json()["rule_id"]

    assert rule(issuer.token(department="sales"), claims={"department": "finance"}) == "only-finance-pays"
    assert rule(issuer.token()) == "only-finance-pays"
    assert rule(issuer.token(department="finance"), tool_name="wait") is None


def test_replay_uses_the_records_time_and_guesses_no_claim_or_result(tmp_path):
    program, now = Proxy(tmp_path, "unused"), time.time()
    early = f'now < timestamp("{time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now - 60))}")'
    rule = f"- {{id: early, effect: deny, tool: wait, when: '{early}'}}"
    (path := tmp_path / "new.yaml").write_text(f"{EXAMPLE.read_text()}\n  {rule}\n")
    calls = [
        ("wait", {}, now - 120),
        ("wait", {}, now),
        ("execute_sql", {"sql": "table salaries"}, now),
        ("send_email", {"to": "all-customers"}, now),
        ("pay_supplier", {}, now),
        ("issue_refund", {"customer_id": 7}, now),
    ]
    log(program, *(Record(tool=tool, arguments=args, time=at, verdict="allow") for tool, args, at in calls))
    *changes, totals = map(json.loads, program.cli("replay", "--policy", path, "--json").stdout.splitlines())
    assert [each["now"] for each in changes] == ["deny", "deny", "deny", "unknown", "unknown"]
    assert changes[0]["now_rule"] == "early" and totals["same"] == 1
