"""Entries of `processors:`: their faults, users' own classes, and what a remote policy may not do."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from policy import ConfigError, load, parse
from proxy.processors.loading import check_remote, processors_of
from tests.support.marks import cases
from tests.support.program import CALLGATE, clean_environment

EXAMPLE = Path(__file__).parents[2] / "config" / "processors.policy.yaml"
OWN = """
from proxy.processors import Processor

class Shout(Processor):
    times: int = 1

    def output(self, text, talk):
        return text + "!" * self.times
"""
JUDGE = "judge: {url: 'http://127.0.0.1:9/v1', model: m, instruction: Be kind.}"


def listing(*entries, name="policy.yaml"):
    return parse(
        "version: 1\npacks: []\nprocessors:\n" + "".join(f"  - {entry}\n" for entry in entries), name
    )


@cases(
    "entry, line, words",
    unknown_name=("secret", 5, 'no processor "secret"; closest is "secrets"'),
    unknown_option=("pii:\n      stratgy: block", 6, 'unknown key "stratgy"; closest is "strategy"'),
    unknown_choice=("pii:\n      kinds: [emails]", 6, 'closest is "email"'),
    options_not_indented=("pii:\n    strategy: block", 5, "options indented under it"),
    missing_option=("regex", 5, '"patterns" is missing'),
    bad_pattern=("regex: {patterns: '(?<=a)b'}", 5, "is not valid RE2"),
    empty_match=("regex: {patterns: 'a*'}", 5, "matches empty text"),
    no_limit=("token_limit: {}", 5, 'give "max_reply"'),
    nothing_to_do=("system_prompt: {on: input}", 5, "does nothing on input"),
    no_url=("moderation: {url: example.com}", 5, "is a base URL"),
    unset_key=(
        "moderation: {url: 'http://127.0.0.1:9', api_key_env: NO_SUCH_KEY}",
        5,
        "variable that is set",
    ),
    judge_per_chunk=(JUDGE.replace("model", "per: chunk, model"), 5, '"per" cannot be "chunk"'),
    no_module=("no_such_module:Check", 5, "ModuleNotFoundError"),
    no_file=("missing.py:Check", 5, "FileNotFoundError"),
    no_processor=("json:JSONDecoder", 5, "is not a subclass"),
)
def test_a_faulty_entry_is_named_by_file_and_line(entry, line, words):
    with pytest.raises(ConfigError) as caught:
        processors_of(listing("batch", entry))
    assert str(caught.value).startswith(f"policy.yaml:{line}: ") and words in str(caught.value)


def test_own_classes_load_by_file_import_path_and_entry_point(tmp_path, monkeypatch):
    (tmp_path / "own_checks.py").write_text(OWN)
    (tmp_path / "own_checks-1.dist-info").mkdir()
    (tmp_path / "own_checks-1.dist-info/METADATA").write_text("Name: own-checks\nVersion: 1\n")
    (tmp_path / "own_checks-1.dist-info/entry_points.txt").write_text(
        "[callgate.processors]\nshout = own_checks:Shout\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    entries = "own_checks.py:Shout", "own_checks:Shout: {times: 2}", "shout: {times: 3, id: loud}"
    processors = processors_of(listing(*entries, name=str(tmp_path / "policy.yaml")))
    assert [(each.id, each.output("Hi", None)) for each in processors] == [
        ("shout", "Hi!"),
        ("shout-2", "Hi!!"),
        ("loud", "Hi!!!"),
    ]


@cases(
    "entry",
    a_module="own_checks:Shout",
    a_file="tone.py:Tone",
    an_entry_point="shout",
    other_options="own_checks:Other: {url: 'http://127.0.0.1:8'}",
    another_address=JUDGE.replace(":9", ":8"),
    another_key=JUDGE.replace("model", "api_key_env: PATH, model"),
    moderation="moderation: {url: 'http://127.0.0.1:8'}",
    through_a_merge="moderation: {<<: {url: 'http://127.0.0.1:8'}}",
)
def test_a_remote_policy_loads_no_code_and_names_no_address(entry):
    local = listing(JUDGE, "own_checks:Other", "tone.py:Tone", name="/etc/callgate/policy.yaml")
    with pytest.raises(ConfigError, match=r"bundle:5: .* Only a policy file on the proxy's own machine"):
        check_remote(listing("pii", entry, name="bundle"), [local])


def test_a_remote_policy_may_use_what_the_machines_own_already_does():
    remote = listing("pii", JUDGE.replace("Be kind", "Be brief"), "own_checks:Other", name="bundle")
    check_remote(remote, [listing(JUDGE, "own_checks:Other")])
    with pytest.raises(ConfigError):
        check_remote(remote)


def run(folder, *command):
    return subprocess.run(
        command, env=clean_environment(folder), cwd=folder, capture_output=True, text=True, timeout=120
    )


@cases(
    "arguments",
    validate=("policy", "validate"),
    serve=("serve", "--port", "0", "--upstream", "http://127.0.0.1:9"),
)
def test_a_faulty_entry_stops_the_command(tmp_path, arguments):
    (tmp_path / "bad.yaml").write_text("version: 1\nprocessors:\n  - pii: {method: blur}\n")
    done = run(tmp_path, CALLGATE, *arguments, "--policy", "bad.yaml")
    assert done.returncode and 'bad.yaml:3: "method" cannot be "blur"' in done.stderr


def test_the_example_loads_and_fits_the_schema(tmp_path):
    assert processors_of(load(EXAMPLE))[-1].phrases == ("calm down", "as I already said")
    schema = jsonschema_rs.validator_for(json.loads(run(tmp_path, CALLGATE, "policy", "schema").stdout))
    schema.validate(yaml.safe_load(EXAMPLE.read_text().replace(" on:", ' "on":')))
    assert not schema.is_valid({"version": 1, "processors": [{"pii": {"method": "blur"}}]})


def test_the_proxy_imports_no_detector_until_one_is_listed(tmp_path):
    loaded = run(
        tmp_path, sys.executable, "-c", "import sys, proxy.exchange.loop; print(*sys.modules)"
    ).stdout.split()
    assert "proxy.exchange.loop" in loaded and not {"phonenumbers", "proxy.processors.detectors"} & set(
        loaded
    )
