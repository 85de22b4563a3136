"""Command-line agents, set up as their own documentation says."""

import sys
import time

import pytest

from tests.agents.test_codex import CONFIG, script_call
from tests.support import task
from tests.support.marks import cases
from tests.support.program import DENIED
from tests.support.script import Call, shell

ANTHROPIC = "api.anthropic.com/v1/messages"


def described(tool):
    return lambda command: Call(tool, {"command": command, "description": "Make a file"})


def run_commands(command):
    return Call("run_commands", {"commands": [command]})


@pytest.fixture
def cline(user):
    user.install("cline", CLINE_NO_AUTO_UPDATE="1", CLINE_TELEMETRY_DISABLED="1")
    user.execute("cline", "auth", "anthropic", "--apikey", "sk-dummy", "--modelid", "claude-sonnet-4-6")


def test_cline(user, cline):
    submit = Call("submit_and_exit", {"summary": task.ANSWER, "verified": True})
    user.finishes("cline", "Make the files.", at=ANTHROPIC, call=run_commands, answer=submit)


def test_cline_whose_background_hub_was_started_outside_the_run(user, cline):
    user.first = "cline hub start"
    user.finishes(
        "cline", "--act", "--auto-approve", "true", "Make the files.", at=ANTHROPIC, call=run_commands
    )


@cases(
    "kind, base, at",
    chat=("openai", "https://api.openai.com/v1", "api.openai.com/v1/chat/completions"),
    anthropic=("anthropic", "https://api.anthropic.com", ANTHROPIC),
    local=("openai", "http://localhost:11434/v1", "localhost:11434/v1/chat/completions"),
)
def test_copilot_with_its_own_key(user, kind, base, at):
    user.install(
        "copilot",
        COPILOT_PROVIDER_BASE_URL=base,
        COPILOT_PROVIDER_TYPE=kind,
        COPILOT_PROVIDER_API_KEY="sk-dummy",
        COPILOT_MODEL="gpt-4.1",
        COPILOT_OFFLINE="true",
        COPILOT_AUTO_UPDATE="false",
    )
    agent = ["copilot", "--allow-all-tools", "-p", "Go."]
    user.finishes(*agent, at=at, call=described("bash"))


def test_qwen_code_with_a_provider_in_its_settings(user):
    user.install("qwen-code", OWN_KEY="sk-dummy")
    base = "dashscope.aliyuncs.com/compatible-mode/v1"
    settings = {
        "modelProviders": {"openai": [{"id": "own", "envKey": "OWN_KEY", "baseUrl": f"https://{base}"}]},
        "model": {"name": "own"},
        "security": {"auth": {"selectedType": "openai"}},
        "privacy": {"usageStatisticsEnabled": False},
        "memory": {"enableManagedAutoMemory": False},  # Its side requests are not in the script.
        "general": {"enableAutoUpdate": False},
    }
    user.write(".qwen/settings.json", settings)
    user.finishes("qwen", "--yolo", "Go.", at=f"{base}/chat/completions", call=described("run_shell_command"))


def test_opencode_with_a_chatgpt_login(user):
    off = ["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD"]
    user.install("opencode", **{f"OPENCODE_DISABLE_{name}": "1" for name in off})
    tomorrow = int(time.time() + 86400) * 1000
    login = {"type": "oauth", "access": "dummy", "refresh": "dummy", "expires": tomorrow, "accountId": "a"}
    user.write(".local/share/opencode/auth.json", {"openai": login})
    agent = ["opencode", "run", "-m", "openai/gpt-5.5", "Go."]
    user.finishes(*agent, at="chatgpt.com/backend-api/codex/responses", call=described("bash"))


def test_aider_with_a_dummy_key_reaches_its_local_server_and_not_the_vendor(user):
    user.install("aider", OPENAI_API_KEY="dummy", AIDER_ANALYTICS="false", AIDER_CHECK_UPDATE="false")
    user.provider.play("Nothing needs to change.")
    local = ["--openai-api-base", "http://localhost:8000/v1", "--model", "openai/local"]
    done = user.run("aider", *local, "--no-git", "--no-show-model-warnings", "--message", "Go.")
    assert "Nothing needs to change." in done.stdout
    assert user.addresses == {"localhost:8000/v1/chat/completions"}


def test_mini_swe_agent(user):
    user.install(
        "mini-swe-agent",
        OPENROUTER_API_KEY="sk-dummy",
        MSWEA_CONFIGURED="true",
        MSWEA_COST_TRACKING="ignore_errors",
    )
    user.finishes(
        *["mini", "--yolo", "--exit-immediately", "--model", "openrouter/openai/gpt-4.1", "--task", "Go."],
        at="openrouter.ai/api/v1/chat/completions",
        answer=[task.ANSWER, shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")],
    )


@cases("arguments", interactive=[], headless=["exec", "--skip-git-repo-check"])
def test_codex_whose_background_server_was_started_outside_the_run(user, provider, arguments):
    user.install("codex")
    trusted = f'[projects."{user.project}"]\ntrust_level = "trusted"\n'
    user.write(".codex/config.toml", f'approval_policy = "never"\n{CONFIG}{trusted}')
    user.write(".codex/auth.json", {"auth_mode": "apikey", "OPENAI_API_KEY": "sk-dummy"})
    user.first = "codex app-server daemon start"
    user.terminal = [sys.executable, user.program("terminal.py"), "state=done"]  # What it tells a terminal.
    model = task.model(script_call)
    provider.play(lambda request: "A title" if b"task title" in request.raw else model(request))
    user.run("codex", *arguments, "Go.")
    assert all(map(user.ran, task.ALLOWED)) and user.ran(DENIED) != user.guarded
    assert user.addresses == {"api.openai.com/v1/responses"}
