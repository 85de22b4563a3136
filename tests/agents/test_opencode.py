"""`callgate run -- opencode`."""

import json

import pytest

from tests.support import task
from tests.support.script import Call

pytestmark = pytest.mark.usefixtures("npm")
MODEL = task.model(lambda command: Call("bash", {"command": command, "description": "Make a file"}))


@pytest.fixture(autouse=True)
def script(provider):
    provider.play(MODEL)


def check(done, desk, provider):
    assert task.ANSWER in done.stdout and {"first", "second", "third"} == set(desk.files) - {"opencode.jsonc"}
    assert "2 calls denied" in done.stderr
    return task.check_history(provider)


@pytest.mark.parametrize(
    ("model", "api"), [("anthropic/claude-sonnet-4-6", "anthropic"), ("openai/gpt-5.5", "responses")]
)
def test_it_finishes_after_a_denial(desk, provider, model, api):
    urls = {"OPENAI_BASE_URL": provider.url, "ANTHROPIC_BASE_URL": provider.url}
    assert check(desk.run("opencode", "run", "-m", model, "Go.", **urls), desk, provider).api == api


@pytest.mark.parametrize("place", ["user", "project", "variable"])
def test_a_base_url_in_its_config_is_guarded(desk, provider, place):
    own = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "{env:OWN_URL}"}, "models": {"m": {}}}
    text = json.dumps({"$schema": "https://opencode.ai/config.json", "provider": {"own": own}})
    path = (desk.project if place == "project" else desk.home / ".config/opencode") / "opencode.jsonc"
    if place == "variable":
        desk.env["OPENCODE_CONFIG_CONTENT"] = text
    else:
        desk.write(path, f"// Mine\n{text}")
    done = desk.run("opencode", "run", "-m", "own/m", "Go.", OWN_URL=provider.url)
    assert check(done, desk, provider).api == "chat"
    assert place == "variable" or path.read_text() == f"// Mine\n{text}"


def test_models_with_addresses_of_their_own_each_keep_theirs(desk, provider):
    models = {name: {"provider": {"api": f"{provider.origin}/{name}/v1"}} for name in "ab"}
    config = {"provider": {"own": {"npm": "@ai-sdk/openai-compatible", "models": models}}}
    desk.write(desk.project / "opencode.jsonc", json.dumps(config))
    last = check(desk.run("opencode", "run", "-m", "own/b", "Go."), desk, provider)
    assert last.path == "/b/v1/chat/completions"


def test_a_gateway_in_its_config_is_guarded(desk, vendor):
    vendor.play(MODEL)
    options = {"baseURL": "https://gateway.corp.test/own"}
    own = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}
    desk.write(desk.project / "opencode.jsonc", json.dumps({"provider": {"own": own}}))
    assert (
        check(desk.run("opencode", "run", "-m", "own/m", "Go."), desk, vendor).path == "/own/chat/completions"
    )


def test_its_chatgpt_login_is_guarded(desk, vendor):
    vendor.play(MODEL)
    login = {"type": "oauth", "access": "dummy", "refresh": "dummy", "expires": 4 * 10**12, "accountId": "a"}
    desk.write(desk.home / ".local/share/opencode/auth.json", json.dumps({"openai": login}))
    del desk.env["OPENAI_API_KEY"], desk.env["OPENCODE_DISABLE_DEFAULT_PLUGINS"]
    last = check(desk.run("opencode", "run", "-m", "openai/gpt-5.5", "Go."), desk, vendor)
    assert (last.headers["Host"], last.path) == ("chatgpt.com", "/backend-api/codex/responses")
