"""What `callgate doctor` says about agents."""

import json

from tests.support.program import CALLGATE
from tests.support.script import Reply


def test_it_finds_the_provider_that_goes_around_the_proxy(desk, npm, provider, serve):
    proxy = serve()
    provider.routes["/models"] = Reply({})
    urls = {"guarded": f"{proxy.origin}/v1", "direct": provider.url}
    providers = {
        name: {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}, "models": {"m": {}}}
        for name, url in urls.items()
    }
    desk.write(
        desk.project / "opencode.json", json.dumps({"provider": providers, "enabled_providers": [*urls]})
    )
    options = "--upstream", provider.url, "--port", proxy.origin.rpartition(":")[2]
    done = desk.execute(CALLGATE, "doctor", *options, status=1)
    assert "provider guarded points at callgate" in done.stdout
    assert f"provider direct points at {provider.url}, not at callgate" in done.stdout


def test_with_a_command_it_says_what_would_be_guarded_and_starts_nothing(desk, vendor):
    vendor.routes["/models"] = Reply({})
    desk.write(desk.project / ".env", "LLM_BASE_URL=https://me:hush@llm.corp.test:8443/v1")
    command = "touch", "--", "--base-url=https://gateway.corp.test/v1", "started"
    said = desk.execute(CALLGATE, "doctor", "--", *command).stdout
    assert "gateway.corp.test:443 would be judged, from the command line" in said
    assert "llm.corp.test:8443 would be judged, from LLM_BASE_URL in" in said and "--model-host" in said
    assert [request.headers["Host"] for request in vendor.requests] == ["gateway.corp.test"]
    assert not desk.files and "hush" not in said and "export" not in said


def test_with_a_command_it_fails_where_run_would(desk):
    assert "would refuse" in desk.execute(CALLGATE, "doctor", "--", "codex", "--cloud", status=1).stdout
    assert "no program" in desk.execute(CALLGATE, "doctor", "--", "no-such-program", status=1).stdout


def test_with_no_proxy_running_it_tries_the_shells_provider_and_advises_run(desk, provider):
    provider.routes["/models"] = Reply({})
    port = desk.env["HTTP_PROXY"].rpartition(":")[2]
    env = {"OPENAI_BASE_URL": provider.url, "PATH": str(desk.home)}
    said = desk.execute(CALLGATE, "doctor", "--port", port, **env).stdout
    assert f"{provider.url} answers" in said and "callgate run" in said
    assert "export" not in said and "api.openai.com" not in said
