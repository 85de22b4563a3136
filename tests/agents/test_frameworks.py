"""Agent frameworks, unmodified, finish a task after a denial."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import task
from tests.support.marks import only
from tests.support.program import DENIED
from tests.support.script import shell

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def work(desk, provider, api, stream):
    def run(*program, options=()):
        provider.play(task.model(shell))
        urls = {"OPENAI_BASE_URL": provider.url, "ANTHROPIC_BASE_URL": provider.origin}
        done = desk.run(*program, api, "streamed" if stream else "whole", options=options, **urls)
        assert {(request.api, bool(request.body.get("stream"))) for request in provider.requests} == {
            (api, stream)
        }
        return json.loads(done.stdout.splitlines()[-1])

    return run


@pytest.fixture
def node_program(npm, tmp_path):
    """Node finds packages beside a program, so the program moves to where they can be linked."""
    (tmp_path / "node_modules").symlink_to(npm / "node_modules")
    return lambda name: ("node", shutil.copy(PROGRAMS / name, tmp_path))


def check(result, provider):
    assert result["ran"] == task.ALLOWED and result["answer"].endswith(task.ANSWER)
    task.check_history(provider)


@only("chat", "responses")
def test_openai_agents(work, provider):
    check(work(sys.executable, PROGRAMS / "with_openai_agents.py"), provider)


@only("chat", "responses", "anthropic")
def test_langchain(work, provider):
    check(work(sys.executable, PROGRAMS / "with_langchain.py"), provider)


@only("chat", "responses", "anthropic")
def test_pydantic_ai(work, provider):
    check(work(sys.executable, PROGRAMS / "with_pydantic_ai.py"), provider)


@only("chat", "responses", "anthropic")
def test_vercel_ai_sdk(work, provider, node_program):
    check(work(*node_program("with_ai_sdk.mjs")), provider)


@only("chat", "responses", "anthropic")
def test_mastra(work, provider, node_program):
    check(work(*node_program("with_mastra.mjs")), provider)


@only("responses")
def test_mastras_tool_body_runs_for_a_denied_call_only_when_nothing_is_enforced(work, node_program):
    program = node_program("with_mastra.mjs")
    assert DENIED in work(*program, options=["--mode", "observe"])["ran"]
    assert DENIED not in work(*program)["ran"]
