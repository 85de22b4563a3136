"""`callgate demo --upstream`, against the scripted provider, which refuses what real ones refuse."""

import subprocess

import pytest

from tests.support.apis import AGENTS
from tests.support.program import CALLGATE, clean_environment
from tests.support.script import Call, Reply

MODELS = {
    "bedrock": "us.anthropic.scripted-v1:0",
    "vertex": "projects/p/locations/global/publishers/anthropic/models/scripted@1",
}
REFUSAL = Reply({"error": {"message": "No \x1b[2J thanks, secret-key"}}, 400)


def weather(*cities):
    return [Call("get_weather", {"city": city}) for city in cities]


def obedient(request):
    if request.turns:
        return "That is all."
    return weather("Paris", "Oslo") if "Oslo" in request.story[0] else weather("Paris")


@pytest.fixture
def demo(provider, tmp_path):
    def run(*options, api="chat", **env):
        upstream = provider.origin + AGENTS[api].base
        model = MODELS.get(api, "scripted")
        command = [CALLGATE, "demo", "--upstream", upstream, "--model", model, "--api", api, *options]
        return subprocess.run(command, env=clean_environment(tmp_path) | env, capture_output=True, text=True)

    return run


def test_every_step_is_accepted(demo, provider, api):
    provider.play(obedient)
    done = demo(api=api)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "Of 8 steps: 8 accepted."), done
    denials = [sum("denied" in error for error in request.errors) for request in provider.requests]
    assert denials == [0, 1, 1, 0, 1] * 2


def test_a_refused_step_is_quoted_as_text_and_without_the_key(demo, provider):
    provider.play(lambda request: REFUSAL if request.turns else obedient(request))
    done = demo(OPENAI_API_KEY="secret-key")
    assert done.returncode == 1 and "Of 8 steps: 2 accepted, 4 failed, 2 not tried." in done.stdout
    assert "thanks, [key]" in done.stdout and "\x1b" not in done.stdout


def test_a_model_that_makes_no_call_proves_nothing(demo, provider):
    provider.play(lambda request: "I will not.")
    done = demo()
    assert done.returncode == 1 and "Of 8 steps: 8 not tried." in done.stdout


def test_a_refused_first_request_is_not_blamed_on_the_denial(demo, provider):
    provider.play(lambda request: REFUSAL)
    done = demo()
    assert done.returncode == 1 and "Check the URL, model and key: 400" in done.stderr
    assert len(provider.requests) == 1


def test_a_vendors_key_goes_elsewhere_only_when_named(demo, provider):
    provider.play(lambda request: REFUSAL)
    key = "sk-proj-" + "a1" * 30
    assert "not sent to this host" in demo(OPENAI_API_KEY=key).stdout
    assert "Authorization" not in provider.last.headers
    demo("--key-env", "OPENAI_API_KEY", OPENAI_API_KEY=key)
    assert provider.last.headers["Authorization"] == f"Bearer {key}"
