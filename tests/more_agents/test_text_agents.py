"""Agents that parse calls out of the model's text. Each finishes its task after two denials."""

import json

import pytest

from tests.support.marks import cases
from tests.support.program import DENIED, POLICY, RULE
from tests.support.task import ANSWER

COMMANDS = [DENIED, "touch first", DENIED, "touch second"]
SUBMIT = f"echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo {ANSWER}"


def code(line):
    return f"Thought: I go on.\n<code>\n{line}\n"  # The stop sequence takes the closing tag.


def react(command):
    return f"Thought: I go on.\nAction: shell\nAction Input: {json.dumps({'command': command})}"


def fence(language):
    return lambda command: f"I go on.\n```{language}\n{command}\n```"


def function(command):
    return f"I go on.\n<function=terminal>\n<parameter=command>{command}</parameter>\n"


SMOLAGENTS = (lambda command: code(f"print(shell({command!r}))"), code(f"final_answer({ANSWER!r})"))


@cases(
    "agent,program,call,answer",
    smolagents=("smolagents", ["with_smolagents_code.py"], *SMOLAGENTS),
    smolagents_streamed=("smolagents", ["with_smolagents_code.py", "streamed"], *SMOLAGENTS),
    mini_swe_agent=(
        "mini-swe-agent",
        ["with_mini_swe_agent.py"],
        fence("mswea_bash_command"),
        fence("mswea_bash_command")(SUBMIT),
    ),
    crewai=("crewai", ["with_crewai_react.py"], react, f"Thought: I know.\nFinal Answer: {ANSWER}"),
    llama_index=("llama-index", ["with_llama_index_react.py"], react, f"Thought: I know.\nAnswer: {ANSWER}"),
    autogen=("autogen", ["with_autogen_executor.py"], fence("sh"), ANSWER),
    openhands=("openhands", ["with_openhands_text.py"], function, ANSWER),
)
def test_an_agent_finishes_after_denials(user, agent, program, call, answer):
    user.install(
        agent, OPENAI_API_KEY="sk-dummy", CREWAI_DISABLE_TELEMETRY="true", CREWAI_TRACING_ENABLED="false"
    )
    user.provider.play(*map(call, COMMANDS), answer)
    done = user.run("python", user.program(program[0]), *program[1:])
    assert ANSWER in done.stdout
    assert user.ran("touch first") and user.ran("touch second")
    assert user.ran(DENIED) != user.guarded
    if user.guarded:
        assert "2 calls denied" in done.stderr and "nothing was judged" not in done.stderr
        assert sum(RULE in line for line in user.provider.last.story) == 2


@pytest.mark.parametrize("edit_format", ["whole", "diff", "udiff"])
def test_aider_with_a_local_model(user, edit_format):
    edit = {
        "whole": "{0}\n```\nmade\n```\n",
        "diff": "{0}\n```\n<<<<<<< SEARCH\n=======\nmade\n>>>>>>> REPLACE\n```\n",
        "udiff": "```diff\n--- /dev/null\n+++ {0}\n@@ ... @@\n+made\n```\n",
    }[edit_format].format
    user.install("aider", OPENAI_API_KEY="dummy", AIDER_ANALYTICS="false", AIDER_CHECK_UPDATE="false")
    user.policy = POLICY | {"rules": [{"id": RULE, "effect": "deny", "writes": "**/forbidden.txt"}]}
    user.provider.play("Here.\n\n" + edit("forbidden.txt"), "Another way.\n\n" + edit("allowed.txt"))
    local = ["--openai-api-base", "http://localhost:8000/v1", "--model", "openai/local", "--no-git"]
    options = [
        "--edit-format",
        edit_format,
        "--yes-always",
        "--no-show-model-warnings",
        "--no-show-release-notes",
    ]
    user.run("aider", *local, *options, "--message", "Go.")
    made = [path.name for path in user.project.glob("*.txt") if path.read_text() == "made\n"]
    assert made == ["allowed.txt" if user.guarded else "forbidden.txt"]
    assert (user.project / "forbidden.txt").exists() != user.guarded
