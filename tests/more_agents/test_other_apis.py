"""An agent on an API that callgate cannot judge is refused. It does not go around the proxy."""

import pytest

from tests.support.script import Reply


@pytest.fixture
def is_refused(user, provider):
    def check(*agent, host):
        provider.routes[""] = Reply({"error": {"code": 400, "message": "No such model."}}, 400)
        done = user.run(*agent, status=None)
        asked = {request.headers["Host"] for request in provider.requests if b"Go." in request.raw}
        assert asked == (set() if user.guarded else {host})
        assert not user.guarded or "unjudged_route" in done.stderr

    return check


def test_strands(user, is_refused):
    user.install("strands", AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_REGION="us-east-1")
    is_refused("python", user.program("with_strands.py"), host="bedrock-runtime.us-east-1.amazonaws.com")
