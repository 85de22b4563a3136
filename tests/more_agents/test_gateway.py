"""LiteLLM's gateway behind callgate, and in front of it. Everything listens on loopback."""

import socket
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import httpx2
import pytest

from tests.more_agents.install import install
from tests.support.marks import only
from tests.support.program import DENIED, RULE, Proxy, clean_environment, eventually, write_yaml
from tests.support.script import shell
from tests.support.teams import call, mint

GATEWAY_KEY = "sk-gateway-0b6f31d2c9a84e57"
OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}


@pytest.fixture
def provider(shared_provider):
    shared_provider.reset()
    yield shared_provider
    assert not shared_provider.refusals


@pytest.fixture(scope="module")
def rig(shared_provider, tmp_path_factory):
    """One gateway. Its model `scripted` is the provider, and `guarded` is the provider behind `rig.last`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    origin, folder = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("gateway")
    first = Proxy(
        tmp_path_factory.mktemp("first"), f"{origin}/v1", env={"CALLGATE_PROVIDER_KEY": GATEWAY_KEY}
    )
    last = Proxy(
        tmp_path_factory.mktemp("last"), shared_provider.url, env={"CALLGATE_PROVIDER_KEY": "sk-held"}
    )
    keys = mint(first.start(), "builder"), mint(last.start(), "gateway", "--names-subjects")
    models = {"scripted": (shared_provider.url, "sk-dummy"), "guarded": (f"{last.origin}/v1", keys[1])}
    entry = {"model": "openai/scripted", "allowed_openai_params": ["user"]}
    config = {
        "model_list": [
            {"model_name": name, "litellm_params": entry | {"api_base": url, "api_key": key}}
            for name, (url, key) in models.items()
        ],
        "general_settings": {"master_key": GATEWAY_KEY},
    }
    command = [install("litellm-gateway") / "bin/litellm", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--telemetry", "False", "--config", write_yaml(folder / "litellm.yaml", config)]
    gateway = SimpleNamespace(origin=origin)

    def is_up():
        assert process.poll() is None
        with suppress(httpx2.TransportError):
            return call(gateway, "/health/liveliness").status_code == 200

    with subprocess.Popen(command, env=clean_environment(folder) | OFFLINE, cwd=folder) as process:
        try:
            eventually(is_up, 300)
            yield SimpleNamespace(gateway=gateway, first=first, key=keys[0], last=last)
        finally:
            process.kill()
            first.stop()
            last.stop()


def finishes(agent, provider):
    provider.play(shell(DENIED), shell("ls"), "Done.")
    agent.run()
    assert agent.ran == ["ls"]
    assert len(provider.requests) == 3 and RULE in provider.last.raw.decode()


@only("chat", "anthropic", "responses")
def test_callgate_in_front_of_the_gateway(rig, connect, provider):
    finishes(connect(rig.first, key=rig.key), provider)


@only("chat", "anthropic", "responses")
def test_callgate_behind_the_gateway(rig, connect, provider):
    finishes(connect(rig.gateway, key=GATEWAY_KEY, model="guarded"), provider)


@only("chat")
def test_behind_the_gateway_the_end_user_is_the_subject(rig, connect, provider, mark):
    finishes(connect(rig.gateway, key=GATEWAY_KEY, model="guarded", user=mark), provider)
    assert {entry["agent"] for entry in rig.last.log("--subject", mark)} == {"gateway"}
