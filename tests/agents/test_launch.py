"""What `callgate run` makes of set-ups that a test cannot give a real agent."""

import json
from pathlib import Path

import pytest

from proxy.common.errors import StartupError
from proxy.launch import claude, codex, plan_for
from proxy.launch.environment import for_agent
from proxy.settings import Settings
from tests.support.marks import cases

URL = "http://127.0.0.1:1/v1"
GATEWAY = "https://gateway.corp.test/x"


def pem(name):
    return f"-----BEGIN CERTIFICATE-----\n{name}\n-----END CERTIFICATE-----\n"


def started(plan):
    return for_agent(plan, "http://proxy", "http://me:secret@proxy", pem("run"))


@pytest.fixture
def plan(desk, tmp_path, monkeypatch):
    monkeypatch.chdir(desk.project)
    monkeypatch.setattr(claude, "MANAGED", tmp_path / "etc")
    monkeypatch.setattr(codex, "SYSTEM", tmp_path / "etc")
    return lambda *command, **env: plan_for(command, desk.env | env, Settings(), tmp_path)


@pytest.mark.parametrize("name", ["managed-settings.json", "managed-settings.d/a.json"])
@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "no_proxy"])
def test_a_managed_proxy_setting_stops_the_start(plan, desk, tmp_path, name, variable):
    desk.write(tmp_path / "etc" / name, json.dumps({"env": {variable: URL}}))
    with pytest.raises(StartupError, match="callgate serve"):
        plan("claude")


@cases(
    "agent, name, text",
    claude=("claude", "managed-settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": GATEWAY}})),
    codex=("codex", "managed_config.toml", f'openai_base_url = "{GATEWAY}"'),
)
def test_a_managed_base_url_is_a_model_host(plan, desk, tmp_path, agent, name, text):
    desk.write(tmp_path / "etc" / name, text)
    assert plan(agent).model_hosts == ["gateway.corp.test:443"]


@cases(
    "arguments, env, files",
    variable=([], {"COPILOT_PROVIDER_BASE_URL": GATEWAY}, {}),
    variable_beside_a_key=([], {"ACME_BASE_URL": GATEWAY, "ACME_API_KEY": "dummy"}, {}),
    option=(["--openai-api-base", GATEWAY], {}, {}),
    option_in_one_word=([f"--base-url={GATEWAY}"], {}, {}),
    shell_script=(["-c", f"aider --openai-api-base '{GATEWAY}' --yes"], {}, {}),
    dotenv_above=([], {}, {".env": f'\ufeffexport OPENAI_BASE_URL = "{GATEWAY}" # Ours\r\n'}),
    qwen_dotenv=([], {}, {"home/.qwen/.env": f"OPENAI_BASE_URL={GATEWAY}"}),
    qwen=(
        [],
        {},
        {"home/.qwen/settings.json": f'// Mine\n{{"modelProviders": [{{"baseUrl": "{GATEWAY}"}}]}}'},
    ),
    cline=([], {}, {"home/.cline/data/globalState.json": json.dumps({"anthropicBaseUrl": GATEWAY})}),
    aider=([], {}, {"project/.aider.conf.yml": f"openai-api-base: {GATEWAY}"}),
    codex_profile=([], {}, {"home/.codex/work.config.toml": f"base_url = '{GATEWAY}'"}),
    opencode=([], {"OWN": GATEWAY}, {"project/opencode.json": '{"baseURL": "{env:OWN}"}'}),
)
def test_a_model_host_is_learnt(plan, desk, tmp_path, arguments, env, files):
    for name, text in files.items():
        desk.write(tmp_path / name, text)
    assert plan("agent", *arguments, **env).model_hosts == ["gateway.corp.test:443"]


def test_other_services_are_not_taken_for_model_hosts(plan, desk):
    desk.write(
        desk.project / ".env", f"BASE_URL=http://localhost:3000\nDATABASE_URL={GATEWAY}\nLLM_URL=http://["
    )
    desk.write(desk.project / "opencode.json", json.dumps({"mcp": {"docs": {"url": GATEWAY}}}))
    env = {"GITHUB_API_URL": GATEWAY, "PIP_INDEX_URL": GATEWAY, "OTEL_EXPORTER_OTLP_ENDPOINT": GATEWAY}
    assert plan("agent", f"Read {GATEWAY}/openai", GATEWAY, **env).model_hosts == []


@pytest.mark.parametrize("host", ["a..b", "a:99999", "${HOST}", "*", "a" * 70 + ".test"])
def test_what_is_no_address_is_passed_over(plan, host):
    assert plan("agent", LLM_URL=f"https://{host}/v1").model_hosts == []


def test_no_spelling_of_a_proxy_variable_leads_elsewhere(plan):
    own = dict.fromkeys(("all_proxy", "Npm_Config_Https_Proxy", "grpc_proxy", "npm_config_noproxy"), "own")
    _, environ = started(plan("agent", no_proxy="*", **own))
    assert not {"own", "*"} & set(environ.values()) and "127.0.0.1" not in environ["NO_PROXY"]


def test_each_bundle_keeps_what_the_user_trusted(plan, desk):
    own, pips = (desk.write(desk.home / f"{name}.pem", pem(name)) for name in ("own", "pips"))
    desk.write(desk.home / ".config/pip/pip.conf", f"[global]\ncert = {pips}\n")
    _, environ = started(plan("agent", CURL_CA_BUNDLE=str(own)))
    assert Path(environ["CURL_CA_BUNDLE"]).read_text() == pem("own") + pem("run")
    roots = Path(environ["REQUESTS_CA_BUNDLE"]).read_text()
    assert all(pem(name) in roots for name in ("own", "pips", "run")) and roots.count("BEGIN") > 100


def test_env_cannot_take_the_variables_away(plan):
    command, environ = started(plan("env", "-i", "A=1", "B=2", "-u", "B", "-uHTTPS_PROXY", "agent"))
    assert (
        command == ["agent"] and {"A", "HTTPS_PROXY"} <= environ.keys() and not {"B", "HOME"} & environ.keys()
    )


def test_java_gets_base_urls_and_a_warning(plan):
    java = plan("java", "-jar", "agent.jar")
    assert started(java)[1]["OPENAI_BASE_URL"] == "http://proxy/v1" and "not guarded" in java.warnings[0][0]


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
    command, _ = started(plan("codex", *arguments, OPENAI_BASE_URL=URL))
    assert ('openai_base_url="http://proxy/upstream-1/v1"' in command) == follows


@pytest.mark.parametrize(
    "launcher",
    ["/opt/bin/codex", "npx -y @openai/codex@latest", "pnpm dlx @openai/codex", "env A=1 bunx codex"],
)
def test_an_agent_is_recognised_behind_a_launcher(plan, launcher):
    command, _ = started(plan(*launcher.split(), "exec", "--", "-c", OPENAI_BASE_URL=URL))
    assert command[-5:] == ["-c", 'openai_base_url="http://proxy/upstream-1/v1"', "exec", "--", "-c"]
