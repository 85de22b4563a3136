"""`callgate run -- codex`."""

import base64
import json

import pytest

from tests.support import task
from tests.support.script import Call, Native, Reply, random_id

pytestmark = pytest.mark.usefixtures("npm")
CODEX = ("codex", "exec", "--skip-git-repo-check")
# Its own sandbox needs privileges that CI may lack, and every command on offer is `touch`.
CONFIG = """\
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false }
"""


def script_call(command):
    code = f"await tools.exec_command({{cmd: {json.dumps(command)}}})"
    call = {"type": "custom_tool_call", "id": random_id("ctc_"), "call_id": random_id("call_")}
    return Native(call | {"name": "exec", "input": code, "status": "completed"})


def function_call(command):
    return Call("exec_command", {"cmd": command})


@pytest.fixture(autouse=True)
def config(desk, provider):
    provider.play(task.model(script_call))
    desk.env["CODEX_API_KEY"] = "sk-dummy-codex"
    return desk.write(desk.home / ".codex/config.toml", CONFIG)


def check(done, desk, provider):
    assert task.ANSWER in done.stdout and desk.files == ["first", "second", "third"]
    assert "2 calls denied" in done.stderr
    return task.check_history(provider)


def test_it_finishes_after_a_denial_in_its_default_code_mode(desk, provider):
    last = check(desk.run(*CODEX, "Go.", OPENAI_BASE_URL=provider.url), desk, provider)
    assert "tools" not in last.body and last.headers["Authorization"] == "Bearer sk-dummy-codex"


def test_it_finishes_after_a_denial_on_gpt_5_5(desk, provider):
    provider.play(task.model(function_call))
    check(desk.run(*CODEX, "-m", "gpt-5.5", "Go.", OPENAI_BASE_URL=provider.url), desk, provider)


def test_it_finishes_after_a_denial_at_its_vendor(desk, vendor):
    vendor.play(task.model(script_call))
    assert check(desk.run(*CODEX, "Go."), desk, vendor).headers["Host"] == "api.openai.com"


def test_the_upstream_option_replaces_its_base_url(desk, provider):
    command = *CODEX, "-c", f"openai_base_url={desk.env['HTTP_PROXY']}", "Go."
    check(desk.run(*command, options=["--upstream", provider.url]), desk, provider)


def test_a_session_resumes_under_a_later_run(desk, provider):
    desk.run(*CODEX, "Go.", OPENAI_BASE_URL=provider.url)
    provider.requests.clear()
    assert task.ANSWER in desk.run(*CODEX, "resume", "--last", "More.", OPENAI_BASE_URL=provider.url).stdout
    task.check_history(provider)


@pytest.mark.parametrize("place", ["config", "provider", "profile", "option", "option before the subcommand"])
def test_a_base_url_in_its_config_is_guarded(desk, provider, config, place):
    line = f'openai_base_url = "{provider.url}"\n'
    own = f'model_provider = "own"\nmodel_providers.own = {{ name = "Own", base_url = "{provider.url}" }}\n'
    desk.write(config.with_name("work.config.toml"), line)
    config.write_text(text := CONFIG + {"config": line, "provider": own}.get(place, ""))
    command = {
        "profile": [*CODEX, "--profile", "work"],
        "option": [*CODEX, "-c", f"openai_base_url={provider.url}"],
        "option before the subcommand": [CODEX[0], f"--config=openai_base_url={provider.url}", *CODEX[1:]],
    }.get(place, CODEX)
    check(desk.run(*command, "Go.", OPENAI_BASE_URL=desk.env["HTTP_PROXY"]), desk, provider)
    assert config.read_text().startswith(text) and "callgate" not in config.read_text()


def log_in_with_chatgpt(desk):
    claims = {"exp": 4_000_000_000, "https://api.openai.com/auth": {"chatgpt_account_id": "account-1"}}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy", "account_id": "account-1"}
    login = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2099-01-01T00:00:00Z"}
    desk.write(desk.home / ".codex/auth.json", json.dumps(login))
    del desk.env["CODEX_API_KEY"]
    return token


def test_a_chatgpt_login_passes_through_and_ignores_openai_base_url(desk, provider, vendor):
    token = log_in_with_chatgpt(desk)
    routing = {"workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}
    vendor.routes["/accounts/check"] = Reply({"accounts": [{"id": "account-1", **routing}]})
    vendor.play(task.model(script_call))
    last = check(desk.run(*CODEX, "Go.", OPENAI_BASE_URL=provider.url), desk, vendor)
    assert (last.path, last.headers["Authorization"]) == ("/backend-api/codex/responses", f"Bearer {token}")
    assert last.headers["ChatGPT-Account-Id"] == "account-1"


def test_it_finishes_after_a_denial_on_ollama(desk, provider):
    provider.play(task.model(function_call))
    provider.routes["/api/tags"] = Reply({"models": [{"name": "local"}]})
    done = desk.run(
        *CODEX, "--oss", "--local-provider", "ollama", "-m", "local", "Go.", CODEX_OSS_BASE_URL=provider.url
    )
    check(done, desk, provider)
    assert "/api/tags" in [request.path for request in provider.requests]
