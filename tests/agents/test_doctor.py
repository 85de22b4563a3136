"""`callgate doctor` asks a real opencode where its providers are."""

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
