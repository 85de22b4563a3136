"""`check`, `init` and `policy`, and the policies and pages that ship."""

import asyncio
import json
import re
from pathlib import Path
from typing import Any

import jsonschema_rs
import pytest
from click.testing import CliRunner

from policy import Call, Context, load, parse
from policy.authoring.examples import run_examples
from policy.reference import rules_page
from policy.rules.layer import pack, pack_names, with_included
from policy.schema.yamlfile import Document
from proxy.cli import main
from proxy.store import Record, Store
from tests.policy.judging import call, verdict

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "config").glob("*.policy.yaml"))


def callgate(*words, **options):
    return CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False, **options)


@pytest.mark.parametrize(
    ("words", "status", "shown"),
    [
        (["ls"], 0, "allow"),
        (["rm -rf /"], 1, "(decided)"),
        (["git reset --hard"], 3, "ask  git.discard"),
        (["--workspace", "/srv/app", "rm -rf /srv/app/build"], 0, "deletes /srv/app/build"),
        (["--tool", "Bash", "--args", '{"command": "rm -rf ~"}'], 1, "deny"),
        (["--json", "ls"], 0, '"verdict": "allow"'),
        (["--tool", "t", "--args", "{"], 2, "--args: not valid JSON"),
        (["--tool", "t", "--args", '{"a": 1, "a": 2}'], 2, "a key appears twice"),
        (["--policy", "absent.yaml", "ls"], 2, "absent.yaml: cannot be read"),
        (["ls", "--tool", "t"], 2, "Give one of"),
        ([], 2, "Give one of"),
    ],
)
def test_check_exits_by_verdict(words, status, shown):
    result = callgate("check", *words)
    assert result.exit_code == status
    assert shown in result.output


def test_check_keeps_a_models_text_off_the_terminal():
    result = callgate(
        "check", "--tool", "t\x1b]0;x\x07", "--args", '{"command": "echo \\u001b[2J\\ud83d"}', color=True
    )
    assert "\x1b]" not in result.output and "\x1b[2J" not in result.output


def test_a_batch_answers_each_line_in_its_place():
    lines = [
        b'\xef\xbb\xbf{"tool": "bash", "arguments": {"command": "ls"}}',
        b"",
        b"{oops\xff",
        b'{"tool": "t", "arguments": "{}"}',
    ]
    result = callgate("check", "--batch", "-", input=b"\r\n".join(lines))
    answers = [json.loads(line) for line in result.stdout.splitlines()]
    assert [answer["verdict"] for answer in answers] == ["allow", "deny", "allow"]
    assert (result.exit_code, answers[1]["reason"][:7]) == (2, "line 3:")


def test_the_policy_comes_from_the_variable_or_the_state_folder_never_the_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "policy.yaml").write_text("default: deny")
    assert callgate("check", "ls").exit_code == 0
    assert callgate("check", "ls", env={"CALLGATE_POLICY": "policy.yaml"}).exit_code == 1
    (tmp_path / "state").mkdir()
    (tmp_path / "policy.yaml").rename(tmp_path / "state" / "policy.yaml")
    assert callgate("check", "ls").exit_code == 1


def test_init_writes_a_template_whose_commented_rules_work(tmp_path):
    assert callgate("init").exit_code == 0
    path = tmp_path / "state" / "policy.yaml"
    assert "0 rules of its own" in callgate("policy", "validate").output
    assert "exists" in callgate("init").stderr
    path.write_text(re.sub(r"(?m)^  # (- |  )", r"  \1", path.read_text()))
    assert "4 rules of its own" in callgate("policy", "validate").output
    assert callgate("policy", "test").output == "2 examples passed, 0 failed.\n"


def test_init_drafts_an_allow_list_from_the_log():
    async def fill():
        store = await Store.open(None)
        await store.log.commit(
            [
                Record(tool="Bash", arguments={"command": "cd a && make | tail"}, verdict="allow"),
                Record(tool="get_*\ndefault: allow", arguments={}, verdict="allow"),
                Record(tool="wipe\nrules: []", arguments={}, verdict="deny"),
            ]
        )
        await store.close()

    asyncio.run(fill())
    draft = callgate("init", "--from-log", "-").stdout
    assert verdict(parse(draft, "draft"), "id") == "allow"
    rules = parse(draft.replace("observe: [default.deny]", ""), "draft")
    calls = [
        "make test",
        call("get_*\ndefault: allow"),
        "id",
        call("get_x\ndefault: allow"),
        call("wipe\nrules: []"),
    ]
    assert [verdict(rules, each) for each in calls] == ["allow"] * 2 + ["deny default.deny"] * 3


def test_policy_test_names_each_failure(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text(
        "rules:\n- id: r\n  effect: deny\n  command: make\n  examples:\n"
        "    deny:\n    - make\n    - ls\n    - rm -rf /\n    allow: make all\n"
    )
    result = callgate("policy", "test", path)
    assert result.exit_code == 1
    assert "p.yaml:8: r: expected deny, got allow" in result.output
    assert "but this rule did not match" in result.output
    assert "p.yaml:10: r: expected allow, got deny by r" in result.output
    assert "1 examples passed, 3 failed." in result.output


def test_validate_warns_of_rules_that_surprise(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text(
        "rules:\n- {id: a, effect: allow, command: rm}\n- {id: b, effect: deny, when: args.n > 1}"
    )
    result = callgate("policy", "validate", path)
    assert result.exit_code == 0
    assert 'p.yaml:2: rule "a" changes nothing' in result.stderr
    assert 'p.yaml:3: rule "b" denies every call' in result.stderr


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_shipped_policies_pass_their_examples_and_the_schema(path):
    tested = callgate("policy", "test", path)
    assert tested.exit_code == 0, tested.output
    assert ("examples passed" in tested.output) == ("examples:" in path.read_text())
    assert callgate("policy", "validate", path).stderr == ""
    validator = jsonschema_rs.validator_for(json.loads(callgate("policy", "schema").stdout))
    validator.validate(Document.read(path).convert(Any))
    assert not validator.is_valid({"rules": [{"id": "a", "effect": "deny", "comand": "ls"}]})


@pytest.mark.parametrize("name", pack_names())
def test_every_pack_passes_its_examples(name):
    rules = load(None) if name in with_included(["default"]) else parse(f"packs: [{name}]", "p")
    assert [outcome for outcome in run_examples(lambda _: rules, pack(name).rules) if outcome.fault] == []


def test_the_page_of_rules_is_current():
    page = (ROOT / "docs" / "rules.md").read_text(encoding="utf-8")
    assert page == rules_page(), "run: python -m policy.reference > docs/rules.md"


@pytest.mark.parametrize("key", ["server_url", "url"])
def test_the_manuals_mcp_rule_goes_by_the_address(key):
    manual = (ROOT / "docs" / "policy.md").read_text(encoding="utf-8")
    [block] = [each for each in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL) if "only-our-mcp" in each]
    offers = [
        {"server_label": "docs", key: f"https://{host}/mcp"} for host in ("docs.example.com", "example.net")
    ]
    decisions = [parse(block, "p").judge(Call("mcp", offer, hosted=True), Context()) for offer in offers]
    assert [each.verdict for each in decisions] == ["allow", "deny"]


def test_the_manuals_policies_load():
    blocks = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs" / "policy.md").read_text(encoding="utf-8"), re.DOTALL
    )
    assert blocks
    for block in blocks:
        rules = parse(block, "docs/policy.md")
        assert [
            outcome
            for outcome in run_examples(lambda _, rules=rules: rules, rules.layers[0].rules)
            if outcome.fault
        ] == []
