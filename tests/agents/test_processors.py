"""Claude Code, with processors between it and the model."""

import re

import pytest

from tests.processors.support import EMAIL, TOKEN, placeholder
from tests.support.program import POLICY, write_yaml
from tests.support.script import Call, Reasoning

pytestmark = pytest.mark.usefixtures("npm")


def test_it_edits_a_file_whose_key_the_provider_never_sees(desk, provider, tmp_path):
    file = desk.write(desk.project / "app.ini", f"owner = {EMAIL}\ntoken = {TOKEN}\n")

    def model(request):
        if not request.body.get("tools") or request.turns > 1:
            return [Reasoning(), "Done. Ask bob@example.org."]
        if request.turns == 0:
            return [Reasoning(), Call("Read", {"file_path": str(file)})]
        secret = placeholder("SECRET", request)
        change = {"old_string": f"token = {secret}", "new_string": f"key = {secret}"}
        return [Reasoning(), Call("Edit", {"file_path": str(file), **change})]

    provider.play(model)
    write_yaml(tmp_path / "policy.yaml", {**POLICY, "processors": ["secrets", "pii", "system_prompt"]})
    done = desk.run("claude", "-p", "Go.", "--allowedTools", "Edit", ANTHROPIC_BASE_URL=provider.origin)
    assert re.search(r"Done\. Ask \[EMAIL_\w+\]\.", done.stdout)
    assert file.read_text() == f"owner = {EMAIL}\nkey = {TOKEN}\n"
    assert not any(value.encode() in request.raw for value in (EMAIL, TOKEN) for request in provider.requests)
