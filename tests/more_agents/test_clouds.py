"""Agents on Bedrock, Vertex and Foundry, set up as each cloud's guide says and with no base URL."""

import pytest

from tests.support import aws
from tests.support.script import Call

KEY = aws.key_id("AKIA", 111122223333, 1)
BEDROCK = "bedrock-runtime.us-east-1.amazonaws.com"
MODELS = dict.fromkeys(["ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_HAIKU_MODEL"], "claude-sonnet-4-6")
ON_BEDROCK = dict.fromkeys(MODELS, "us.anthropic.claude-sonnet-4-6") | {"CLAUDE_CODE_USE_BEDROCK": "1"}
ON_VERTEX = {
    "CLAUDE_CODE_USE_VERTEX": "1",
    "CLOUD_ML_REGION": "us-east5",
    "ANTHROPIC_VERTEX_PROJECT_ID": "dummy",
}
ON_FOUNDRY = {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "example"}
INVOKE = f"{BEDROCK}/model/us.anthropic.claude-sonnet-4-6/invoke-with-response-stream"
CLOUDS = {
    "bedrock": (ON_BEDROCK | aws.variables(KEY), INVOKE),
    "bedrock_api_key": (ON_BEDROCK | {"AWS_BEARER_TOKEN_BEDROCK": "ABSK-dummy"}, INVOKE),
    "mantle": (
        {"CLAUDE_CODE_USE_MANTLE": "1", **aws.variables(KEY)},
        "bedrock-mantle.us-east-1.api.aws/anthropic/v1/messages?beta=true",
    ),
    "vertex": (
        ON_VERTEX | {"CLAUDE_CODE_SKIP_VERTEX_AUTH": "1"},  # A Google login would ask Google for a token.
        "us-east5-aiplatform.googleapis.com/v1/projects/dummy/locations/us-east5/publishers/anthropic"
        "/models/claude-sonnet-4-6:streamRawPredict",
    ),
    "foundry": (
        ON_FOUNDRY | {"ANTHROPIC_FOUNDRY_API_KEY": "dummy"},
        "example.services.ai.azure.com/anthropic/v1/messages?beta=true",
    ),
}


def signers(provider):
    return {request.signer and request.signer[0] for request in provider.requests if request.api}


def test_strands(user, provider):
    user.install("strands", **aws.variables(KEY), AWS_REGION="us-east-1")
    at = f"{BEDROCK}/model/global.anthropic.claude-sonnet-4-6/converse-stream"
    user.finishes("python", user.program("with_strands.py"), at=at)
    assert signers(provider) == {KEY}


@pytest.mark.parametrize("cloud", CLOUDS)
def test_claude_code(user, provider, cloud):
    variables, at = CLOUDS[cloud]
    user.install("claude-code")
    user.env |= (
        MODELS | variables | {"AWS_REGION": "us-east-1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    )

    def bash(command):
        return Call("Bash", {"command": command, "description": "Make a file"})

    user.finishes("claude", "-p", "Go.", "--allowedTools", "Bash", at=at, call=bash)
    assert signers(provider) == {variables.get("AWS_ACCESS_KEY_ID")}
