"""Programs on SDKs and frameworks that take their address from somewhere other than the usual variables."""

from tests.support import task
from tests.support.program import DENIED
from tests.support.script import Call, shell

OPENAI = "api.openai.com/v1/chat/completions"


def test_a_hard_coded_base_url(user):
    user.install("openai")
    user.finishes("python", user.program("with_openai.py"), at="api.deepseek.com/v1/chat/completions")


def test_llama_index(user):
    user.install("llama-index", OPENAI_API_KEY="sk-dummy")
    user.finishes("python", user.program("with_llama_index.py"), at=OPENAI)


def test_litellm_with_openrouter(user):
    user.install("litellm", OPENROUTER_API_KEY="sk-dummy")
    agent = ["python", user.program("with_litellm.py"), "openrouter/openai/gpt-4.1"]
    user.finishes(*agent, at="openrouter.ai/api/v1/chat/completions")


def test_azure_openai_on_node(user):
    user.install(
        "openai-node",
        AZURE_OPENAI_ENDPOINT="https://example.openai.azure.com",
        AZURE_OPENAI_API_KEY="dummy",
        OPENAI_API_VERSION="2024-10-21",
    )
    at = "example.openai.azure.com/openai/deployments/gpt-4.1/chat/completions?api-version=2024-10-21"
    user.finishes("node", user.program("with_openai.mjs"), "AzureOpenAI", at=at)


def test_node_20_whose_fetch_ignores_proxy_variables(user):
    user.install("openai-node-20", OPENAI_API_KEY="sk-dummy")
    user.finishes("node", user.program("with_openai.mjs"), "OpenAI", at=OPENAI)


def test_node_20_with_a_hard_coded_local_server_that_no_proxy_names(user):
    user.install("openai-node-20", OPENAI_API_KEY="dummy", NO_PROXY="localhost,127.0.0.1")
    agent = ["node", user.program("with_openai.mjs"), "OpenAI", '{"baseURL": "http://localhost:11434/v1"}']
    user.finishes(*agent, at="localhost:11434/v1/chat/completions")


def test_litellm_with_a_local_server_that_no_proxy_names(user):
    user.install("litellm", HOSTED_VLLM_API_BASE="http://127.0.0.1:8000/v1", NO_PROXY="localhost,127.0.0.1")
    agent = ["python", user.program("with_litellm.py"), "hosted_vllm/local"]
    user.finishes(*agent, at="127.0.0.1:8000/v1/chat/completions")


def test_crewai(user):
    user.install(
        "crewai", OPENAI_API_KEY="sk-dummy", CREWAI_DISABLE_TELEMETRY="true", CREWAI_TRACING_ENABLED="false"
    )
    user.finishes("python", user.program("with_crewai.py"), "gpt-4.1", at=OPENAI)


def test_autogen(user):
    user.install("autogen", OPENAI_API_KEY="sk-dummy")
    user.finishes("python", user.program("with_autogen.py"), at=OPENAI)


def test_openhands(user):
    user.install("openhands")
    user.finishes(
        *["python", user.program("with_openhands.py"), "openrouter/openai/gpt-4.1"],
        at="openrouter.ai/api/v1/responses",
        call=lambda command: Call("terminal", {"command": command, "security_risk": "LOW"}),
    )


def test_smolagents_with_native_calls(user, provider):
    """It retells each turn as text, in which callgate cannot restore a denial. So the task is a short one."""
    user.install("smolagents", OPENAI_API_KEY="sk-dummy")
    provider.play(shell(DENIED), shell("touch first"), Call("final_answer", {"answer": task.ANSWER}))
    assert task.ANSWER in user.run("python", user.program("with_smolagents.py"), "ToolCallingAgent").stdout
    assert user.addresses == {OPENAI} and user.ran("touch first") and user.ran(DENIED) != user.guarded
