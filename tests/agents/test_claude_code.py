"""`callgate run -- claude`."""

import json

import pytest

from tests.support import task
from tests.support.script import Call

pytestmark = pytest.mark.usefixtures("npm")
CLAUDE = ("claude", "-p", "Go.", "--allowedTools", "Bash")
MODEL = task.model(lambda command: Call("Bash", {"command": command, "description": "Make a file"}))


@pytest.fixture(autouse=True)
def script(provider):
    provider.play(MODEL)


def check(done, desk, provider):
    assert task.ANSWER in done.stdout and desk.files == ["first", "second", "third"]
    assert "2 calls denied" in done.stderr
    return task.check_history(provider)


def test_it_finishes_after_a_denial_against_a_bare_origin(desk, provider):
    last = check(desk.run(*CLAUDE, ANTHROPIC_BASE_URL=provider.origin), desk, provider)
    assert last.path.startswith("/v1/messages")


def test_it_finishes_after_a_denial_at_its_vendor(desk, vendor):
    vendor.play(MODEL)
    assert check(desk.run(*CLAUDE), desk, vendor).headers["Host"] == "api.anthropic.com"


def test_no_proxy_in_its_settings_does_not_take_it_around(desk, provider):
    env = {"ANTHROPIC_BASE_URL": provider.origin, "no_proxy": "*", "ANTHROPIC_CUSTOM_HEADERS": "x-own: kept"}
    last = check(desk.run(*CLAUDE, "--settings", json.dumps({"env": env})), desk, provider)
    assert last.headers["x-own"] == "kept"


def test_a_session_resumes_under_a_later_run(desk, provider):
    desk.run(*CLAUDE, ANTHROPIC_BASE_URL=provider.origin)
    provider.requests.clear()
    assert task.ANSWER in desk.run(*CLAUDE, "--continue", ANTHROPIC_BASE_URL=provider.origin).stdout
    task.check_history(provider)


def test_a_session_recovers_when_its_ledger_is_gone(desk, provider, tmp_path):
    desk.run(*CLAUDE, ANTHROPIC_BASE_URL=provider.origin)
    provider.play(lambda request: "Recovered.")
    env = {"ANTHROPIC_BASE_URL": provider.origin, "CALLGATE_STATE_DIR": str(tmp_path / "empty")}
    assert "Recovered." in desk.run(*CLAUDE, "--continue", **env).stdout
    assert all("bound to a different conversation" in refusal for refusal in provider.refusals)
    provider.refusals.clear()


@pytest.mark.parametrize("place", ["user", "project", "local", "repository", "option", "inline"])
def test_a_base_url_in_its_settings_is_guarded(desk, provider, place):
    text = json.dumps(
        {"env": {"ANTHROPIC_BASE_URL": provider.origin, "ANTHROPIC_CUSTOM_HEADERS": "x-own: kept"}}
    )
    paths = {
        "user": desk.home / ".claude/settings.json",
        "project": desk.project / ".claude/settings.json",
        "local": desk.project / ".claude/settings.local.json",
        "repository": desk.project.parent / ".claude/settings.local.json",
    }
    desk.execute("git", "init", desk.project.parent)
    path = desk.write(paths.get(place, desk.home / "mine.json"), text)
    options = {"option": ["--settings", path], "inline": [f"--settings={text}"]}.get(place, [])
    last = check(desk.run(*CLAUDE, *options, ANTHROPIC_BASE_URL=desk.env["HTTP_PROXY"]), desk, provider)
    assert last.headers["x-own"] == "kept" and path.read_text() == text


def test_a_subscription_login_passes_through(desk, provider):
    del desk.env["ANTHROPIC_API_KEY"]
    done = desk.run(
        *CLAUDE, options=["--upstream", provider.origin], CLAUDE_CODE_OAUTH_TOKEN="sk-ant-oat01-dummy"
    )
    assert check(done, desk, provider).headers["Authorization"] == "Bearer sk-ant-oat01-dummy"


def test_an_outbound_proxy_in_its_settings_is_used_to_reach_the_provider(desk, provider):
    dead_end = desk.env.pop("HTTP_PROXY")
    del desk.env["NO_PROXY"]
    desk.write(desk.home / ".claude/settings.json", json.dumps({"env": {"HTTP_PROXY": provider.origin}}))
    check(desk.run(*CLAUDE, ANTHROPIC_BASE_URL=dead_end), desk, provider)


def test_it_finishes_after_a_denial_on_foundry(desk, provider):
    env = {"ANTHROPIC_FOUNDRY_BASE_URL": f"{provider.origin}/anthropic", "ANTHROPIC_FOUNDRY_API_KEY": "dummy"}
    last = check(desk.run(*CLAUDE, CLAUDE_CODE_USE_FOUNDRY="1", **env), desk, provider)
    assert last.path.startswith("/anthropic/v1/messages")
