"""An agent on an API that callgate cannot judge is refused. It does not go around the proxy."""

import pytest

from tests.support.script import Reply

GEMINI = "generativelanguage.googleapis.com"


@pytest.fixture
def is_refused(user, provider):
    def check(*agent, host):
        provider.routes[""] = Reply({"error": {"code": 400, "message": "No such model."}}, 400)
        done = user.run(*agent, status=None)
        asked = {request.headers["Host"] for request in provider.requests if b"Go." in request.raw}
        assert asked == (set() if user.guarded else {host})
        assert not user.guarded or "unjudged_route" in done.stderr

    return check


def test_gemini_cli(user, is_refused):
    user.install("gemini-cli", GEMINI_API_KEY="dummy", GEMINI_CLI_TRUST_WORKSPACE="true")
    user.write(".gemini/settings.json", {"privacy": {"usageStatisticsEnabled": False}})
    is_refused("gemini", "--yolo", "--model", "gemini-2.5-flash", "--prompt", "Go.", host=GEMINI)


def test_google_adk(user, is_refused):
    user.install("google-adk", GOOGLE_API_KEY="dummy")
    is_refused("python", user.program("with_adk.py"), host=GEMINI)


def test_strands(user, is_refused):
    user.install("strands", AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_REGION="us-east-1")
    is_refused("python", user.program("with_strands.py"), host="bedrock-runtime.us-east-1.amazonaws.com")


def test_ollama(user, is_refused):
    user.install("ollama")
    is_refused("python", user.program("with_ollama.py"), host="127.0.0.1:11434")
