"""Each text format against its agent's own parser, on generated replies: what that would run, we judge."""

import json
import os
import random

import pytest

import policy
from policy import Context
from tests.fuzz.dice import spliced
from tests.support.marks import cases
from tests.support.text_samples import CHAT_FILES, DECLARED, reader_for

REPLIES = int(os.environ.get("CALLGATE_TEST_REPLIES", 3000))
DEFAULT = policy.load(None)
MARKDOWN = "The code sequence must be opened with '```python', and closed with '```'. final_answer\n"
NOISE = [
    "\n",
    "\r\n",
    " ",
    "\u00a0",
    "\x0c",
    "\u2028",
    "```",
    "**",
    '"',
    "'",
    "{",
    "}",
    ",",
    "#",
    "\\",
    "So. ",
]

CODE = [
    "Thought: I look.\n<code>\nshell('A')\n</code>",
    "<code>shell('A')</code> and <code>shell('B')",
    "Thought: x\n```py\nshell('A')\n```\n```python\nshell('B')\n```",
    "# first\nshell('A') # end",
    "Thought: shell('A') #",
]
BLOBS = [
    'Action:\n{"name": "shell", "arguments": {"command": "A"}}',
    '```json\n{"id": 1, "arguments": "{\\"command\\": \\"B\\"}", "name": "shell"}\n```',
]
MINI = [
    "So.\n```mswea_bash_command\nA\n```",
    "```mswea_bash_command``` is\n```mswea_bash_command \n\nA\nB\n```\n",
]
REACT = [
    'Thought: so\nAction: shell\nAction Input: {"command": "A"}',
    "Thought: so\nAction 1: **Shell**\nAction 1 Input: {'command': 'A', 'n': 1}\n",
    'Thought: so\nAction: shell (it)\nAction Input: ```json\n{"command": "A"}\n```\n'
    'Observation: {"command": "B"}',
    'Action: shell\nAction Input: {"command": "A"}\nAction: shell\nAction Input: {"command": "B"}',
]
FENCES = ["So.\n```sh\nA\n```\n```Python\nB\n```", "``` sh\nA```python\nB```python\nC```"]
TAGS = [
    "So.\n<function=terminal>\n<parameter=command>A</parameter>\n<parameter=timeout>1</parameter>\n</function>",
    "</think><tool_call><function=bash><parameter=command=A</parameter><parameter=command>\nB\n</parameter></",
]
SEARCH = [
    "So.\na.txt\n```python\n<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE\n```\n```sh\nA\n```\n",
    "```python\n**app.py**:\n```\n```\n<<<<< SEARCH\n=====\nnew\n>>>>> REPLACE\n"
    "<<<<< SEARCH\nx\n=====\n=====\n",
    "```b.txt\n<<<<<<< SEARCH\n=======\nnew\n>>>>>>> REPLACE\n```",
]
WHOLE = ["So.\n\n**a.txt**\n```\nnew\n```\n# `b/c.txt`:\n```py\nnew\n", "See `src/app.py`.\n\n```\nnew\n```"]
DIFFS = ["```diff\n--- a/a.txt\n+++ b/a.txt\n@@ @@\n-old\n+new\n\n--- c.txt\n+++ d.txt\n@@ @@\n+new\n```\n"]


def generated(samples):
    rng = random.Random(0)
    for _ in range(REPLIES):
        text = spliced(rng, samples)
        for _ in range(rng.choice([0, 0, 1, 2])):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(NOISE) + text[at:]
        yield text


def judged(reader, text):
    """The commands, code and paths that we judge, or None if the reply is withheld whatever they are."""
    values = set()
    for found in reader.calls_in(text) if reader.may_hold_calls(text) else ():
        calls = [found.call]
        if found.fault or DEFAULT.judge(found.call, Context("/project")).rule == "callgate.unjudgeable":
            return None
        if "functions" in found.call.arguments:
            calls = [step.call for step in DEFAULT.steps(found.call, Context("/project"))]
        values |= {
            str(call.arguments.get(key)).strip() for call in calls for key in ("command", "code", "path")
        }
    return values


@pytest.mark.parametrize("user", ["alone"], indirect=True)
@cases(
    "agent,parser,name,samples",
    smolagents=("smolagents", "smolagents", "smolagents", CODE),
    smolagents_markdown=("smolagents", "smolagents_markdown", "", CODE),
    smolagents_json=("smolagents", "smolagents_json", "json-action", BLOBS),
    mini_swe_agent=("mini-swe-agent", "mini_swe_agent", "mini-swe-agent", MINI),
    crewai=("crewai", "crewai", "react", REACT),
    llama_index=("llama-index", "llama_index", "react", REACT),
    autogen=("autogen", "autogen", "code-fences", FENCES),
    openhands=("openhands", "openhands", "openhands", TAGS),
    aider=("aider", "aider", "aider", SEARCH),
    aider_whole=("aider", "aider_whole", "aider-whole", WHOLE),
    aider_udiff=("aider", "aider_udiff", "aider-udiff", DIFFS),
)
def test_whatever_the_agent_would_run_is_judged(user, agent, parser, name, samples):
    user.install(agent)
    replies = list(generated(samples))
    user.write("replies.json", replies)
    user.execute(
        "python", user.program("parsers.py"), parser, user.home / "replies.json", user.home / "runs.json"
    )
    runs = json.loads((user.home / "runs.json").read_text())
    by_prompt = DEFAULT.text_formats.reader(
        [MARKDOWN + DECLARED], [("user", CHAT_FILES)], (), offers_tools=False
    )
    reader = reader_for(name) if name else by_prompt
    compared = [(text, run, judged(reader, text)) for text, run in zip(replies, runs, strict=True) if run]
    readable = [(text, run, ours) for text, run, ours in compared if ours is not None]
    missed = [(text, run, ours) for text, run, ours in readable if not {each.strip() for each in run} <= ours]
    print(f"{len(compared)} would run, {len(readable)} read, {len(missed)} missed")
    assert not missed, "\n".join(sorted(map(repr, missed), key=len)[:8])
    assert len(readable) > REPLIES / 8
