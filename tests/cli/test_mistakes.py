"""A new user's mistakes get a message that names the cause."""

import subprocess

import httpx2
import pytest

from tests.support.program import CALLGATE, clean_environment

LOCAL = ["--upstream", "http://127.0.0.1:1/v1", "--port", "0", "--console-port", "0"]


def refusal(folder, *args):
    env = clean_environment(folder)
    done = subprocess.run([CALLGATE, *args], env=env, cwd=folder, capture_output=True, text=True, timeout=60)
    assert done.returncode and "Traceback" not in done.stderr, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["serv"], "Did you mean 'serve'?"),
        (["check", "rm", "-rf", "build"], "goes in quotes"),
        (["check", "git", "status"], "goes in quotes"),
        (["check", "--policy", "", "ls"], "it is empty"),
        (["log", "--store", ""], "it is empty"),
        (["log", "--store", "~.local/callgate.db"], "unknown home folder"),
        (["serve", *LOCAL, "--policy", ""], "it is empty"),
        (["serve", *LOCAL, "--host", ""], "it is empty"),
        (["run", *LOCAL, "--", "ls -l"], "without quotes"),
    ],
)
def test_a_mistake_on_the_command_line(tmp_path, args, message):
    assert message in refusal(tmp_path, *args)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("version: 1\nrules: []", 'config.yaml:2: "rules" belongs in a policy file'),
        ('policy: ""', 'config.yaml:1: "policy"'),
        ('host: ""', 'config.yaml:1: "host"'),
        ("policy: ~.config/policy.yaml", "~.config/policy.yaml: cannot be read"),
    ],
)
def test_a_mistake_in_the_config_file(tmp_path, config, message):
    (tmp_path / "config.yaml").write_text(config)
    assert message in refusal(tmp_path, "serve", *LOCAL, "--config", "config.yaml")


def test_a_state_folder_that_cannot_be_looked_into(tmp_path):
    env = clean_environment(tmp_path) | {"CALLGATE_STATE_DIR": str(tmp_path / ("long" * 100))}
    done = subprocess.run([CALLGATE, "check", "ls"], env=env, capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("Error: ") and "too long" in done.stderr


def test_output_in_an_encoding_that_lacks_a_character(tmp_path):
    env = clean_environment(tmp_path) | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([CALLGATE, "check", "ls 日本"], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and r"ls \u65e5\u672c" in done.stdout


def test_a_base_url_that_repeats_v1(proxy):
    answer = httpx2.post(f"{proxy.origin}/v1/v1/messages", json={"messages": []}, trust_env=False)
    assert answer.status_code == 403 and "a base URL that does not end in /v1" in answer.text
