"""Agents on Gemini's and Ollama's own APIs."""

import pytest

from tests.support.script import Call

GEMINI = "generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash"
VERTEX = "aiplatform.googleapis.com/v1beta1/publishers/google/models/gemini-2.5-flash"
CODE_ASSIST = "cloudcode-pa.googleapis.com/v1internal"
STREAMED = ":streamGenerateContent?alt=sse"


@pytest.mark.parametrize(
    "login, at",
    [
        ({"GEMINI_API_KEY": "dummy"}, GEMINI),
        ({"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_API_KEY": "dummy"}, VERTEX),
        ({"GOOGLE_GENAI_USE_GCA": "true", "GOOGLE_CLOUD_ACCESS_TOKEN": "dummy"}, CODE_ASSIST),
    ],
    ids=["Gemini API", "Vertex", "Code Assist"],
)
def test_gemini_cli(user, login, at):
    user.install("gemini-cli", GEMINI_CLI_TRUST_WORKSPACE="true", **login)
    user.write(".gemini/settings.json", {"privacy": {"usageStatisticsEnabled": False}})
    user.finishes(
        *["gemini", "--yolo", "--model", "gemini-2.5-flash", "--prompt", "Go."],
        at=at + STREAMED,
        call=lambda command: Call("run_shell_command", {"command": command}),
    )


@pytest.mark.parametrize("mode, method", [("NONE", ":generateContent"), ("SSE", STREAMED)])
def test_google_adk(user, mode, method):
    user.install("google-adk", GOOGLE_API_KEY="dummy")
    user.finishes("python", user.program("with_adk.py"), mode, at=GEMINI + method)


def test_ollama(user):
    user.install("ollama")
    user.finishes("python", user.program("with_ollama.py"), at="127.0.0.1:11434/api/chat")
