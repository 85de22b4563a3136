"""What `callgate run` makes of set-ups that a test cannot give a real agent."""

import json

import pytest

from proxy.common.errors import StartupError
from proxy.launch import claude, codex, plan_for
from tests.support.marks import cases

URL = "http://127.0.0.1:1/v1"


@pytest.fixture
def plan(desk, tmp_path, monkeypatch):
    monkeypatch.chdir(desk.project)
    monkeypatch.setattr(claude, "MANAGED", tmp_path / "etc")
    monkeypatch.setattr(codex, "SYSTEM", tmp_path / "etc")
    return lambda *command, **env: plan_for(command, desk.env | env, None, tmp_path)


@cases(
    "agent, name, text",
    claude=("claude", "managed-settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": URL}})),
    claude_drop_in=("claude", "managed-settings.d/a.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": URL}})),
    codex=("codex", "managed_config.toml", f'openai_base_url = "{URL}"'),
)
def test_a_managed_base_url_stops_the_start(plan, desk, tmp_path, agent, name, text):
    desk.write(tmp_path / "etc" / name, text)
    with pytest.raises(StartupError, match="callgate serve"):
        plan(agent)


def test_a_trusted_projects_base_url_is_used(plan, desk):
    desk.write(desk.project / ".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": URL}}))
    trust = {"projects": {str(desk.project.parent): {"hasTrustDialogAccepted": True}}}
    desk.write(desk.home / ".claude.json", json.dumps(trust))
    assert [upstream.url for upstream in plan("claude").upstreams] == [URL]


def test_an_untrusted_project_does_not_choose_the_outbound_proxy(plan, desk):
    desk.write(desk.project / ".claude/settings.json", json.dumps({"env": {"HTTPS_PROXY": URL}}))
    assert plan("claude").environ["HTTPS_PROXY"] != URL


@cases(
    "login, arguments, follows",
    api_key=({"OPENAI_API_KEY": "sk-dummy"}, [], True),
    chatgpt=({"tokens": {"access_token": "dummy"}}, ["exec"], False),
    may_yet_log_in=({}, [], False),
    headless=({}, ["exec"], True),
    keyring=({}, ["exec", "-c", "cli_auth_credentials_store=keyring"], False),
)
def test_codex_follows_openai_base_url_only_with_an_api_key(plan, desk, login, arguments, follows):
    desk.write(desk.home / ".codex/auth.json", json.dumps(login))
    command, _ = plan("codex", *arguments, OPENAI_BASE_URL=URL).finish("http://proxy")
    assert f'openai_base_url="http://proxy{"/upstream-1" * follows}/v1"' in command


@pytest.mark.parametrize(
    "launcher",
    ["/opt/bin/codex", "npx -y @openai/codex@latest", "pnpm dlx @openai/codex", "env A=1 bunx codex"],
)
def test_an_agent_is_recognised_behind_a_launcher(plan, launcher):
    command, _ = plan(*launcher.split(), "exec", "--", "-c").finish("http://proxy")
    assert command[-5:] == ["-c", 'openai_base_url="http://proxy/v1"', "exec", "--", "-c"]
