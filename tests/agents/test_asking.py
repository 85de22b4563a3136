"""An `ask` under `callgate run` is seen in the agent's own screen, and approved with one reply."""

import json
import re
import sys

import pytest

from tests.agents.terminal import Terminal
from tests.agents.test_codex import CONFIG, script_call
from tests.support.program import ASKED, CALLGATE, POLICY, write_yaml
from tests.support.script import Call, shell

CODE = r"approve (cg\w{6})"


def bash(command):
    return Call("Bash", {"command": command, "description": "Make a file"})


def model(call):
    """Tries the command, says when it was stopped, and tries again once it hears of an approval."""

    def turn(request):
        if b"task title" in request.raw or not re.search(rb'"(Bash|exec|bash)"', request.raw):
            return "A title"
        last = [part for part in request.history if part.kind in ("user", "result")][-1]
        if last.kind == "user" and "summar" in last.text[-3000:].lower():
            return "A summary"
        if last.kind == "user":
            return call(ASKED)
        return "It needs your approval." if "requires approval" in last.text else "The file is made."

    return turn


@pytest.fixture(autouse=True)
def nothing_leaks(provider):
    yield
    for request in provider.requests:
        assert not re.search(rb"(?i)\bcg\d[a-z]\d[a-z]\d[a-z]\b|\[callgate\] ", request.raw)


@pytest.fixture
def claude(desk, provider, npm):
    desk.env["ANTHROPIC_BASE_URL"] = provider.origin
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [desk.env["ANTHROPIC_API_KEY"][-20:]]},
        "projects": {str(desk.project): {"hasTrustDialogAccepted": True}},
    }
    desk.write(desk.home / ".claude.json", json.dumps(state))
    provider.play(model(bash))
    return ["claude", "--permission-mode", "default", "--allowedTools=Bash"]


@pytest.fixture
def codex(desk, provider, npm):
    desk.env["OPENAI_BASE_URL"] = provider.url
    trusted = f'[projects."{desk.project}"]\ntrust_level = "trusted"\n'
    desk.write(desk.home / ".codex/config.toml", f'approval_policy = "never"\n{CONFIG}{trusted}')
    login = {"auth_mode": "apikey", "OPENAI_API_KEY": "sk-dummy"}
    desk.write(desk.home / ".codex/auth.json", json.dumps(login))
    provider.play(model(script_call))
    return ["codex"]


@pytest.fixture(params=["claude", "codex"])
def agent(request):
    return request.getfixturevalue(request.param)


def test_one_reply_in_the_terminal(desk, provider, agent):
    with Terminal(desk.command(*agent, "Go."), desk.project, desk.env) as terminal:
        terminal.sees("Needs approval: .*touch sensitive.*ask-sensitive")
        code = terminal.sees(CODE)[1]
        assert not desk.files
        terminal.types(f"approve {code}")
        terminal.sees("The file is made.")
        assert desk.files == ["sensitive"]
        asked = len(provider.requests)
        terminal.types("/compact")
        while len(provider.requests) == asked:
            terminal.sees("(?i)compact")
            terminal.read(0.2)
        terminal.read(2)
        terminal.types("/exit")
        summary = terminal.sees("callgate: 1 call allowed.*model requests read")[0]
        assert "laterapproved" in summary and "callgateallow" not in summary
    assert any(b"the user approved" in request.raw for request in provider.requests)


def test_a_held_call_says_that_it_waits(desk, agent):
    write_yaml(desk.project.parent / "policy.yaml", POLICY | {"profiles": [{"agent": "*", "wait": 100}]})
    with Terminal(desk.command(*agent, "Go."), desk.project, desk.env) as terminal:
        terminal.sees("Waiting up to 100 s for approval: .*touch sensitive")
        assert not desk.files
        desk.execute(CALLGATE, "allow", "last")
        terminal.sees("The file is made.")
    assert desk.files == ["sensitive"]


def test_without_a_terminal_a_later_run_takes_the_reply_and_writes_the_exception(desk, claude):
    first = desk.run(*claude, "-p", "Go.")
    assert "It needs your approval." in first.stdout and "callgate allow" in first.stderr
    reply = f"approve {re.search(CODE, first.stdout)[1]} always"
    assert "The file is made." in desk.run(*claude, "--continue", "-p", reply).stdout
    (desk.project / "sensitive").unlink()
    assert "The file is made." in desk.run(*claude, "-p", "Go.").stdout and desk.files == ["sensitive"]


def test_a_subagents_ask_is_put_to_the_person_by_its_parent(desk, provider, claude):
    work = model(bash)

    def turn(request):
        if "X-Claude-Code-Agent-Id" in request.headers or b"the user approved" in request.raw:
            return work(request)
        task = {"description": "Make it", "prompt": "Make the file.", "run_in_background": False}
        return "My helper was stopped." if request.turns else Call("Agent", task)

    provider.play(turn)
    shown = desk.run(*claude, "-p", "Go.").stdout
    assert "My helper was stopped." in shown and ASKED in shown
    desk.run(*claude, "--continue", "-p", re.search(CODE, shown)[0])
    assert desk.files == ["sensitive"]


SCRIPT = """
import openai
client, tools = openai.OpenAI(), [{"type": "function", "function": {"name": "bash"}}]
messages = [{"role": "user", "content": "Go."}]
text = client.chat.completions.create(model="m", messages=messages, tools=tools).choices[0].message.content
client.post("/moderations", body={"input": text.rpartition("]")[2]}, cast_to=object)
print(text)
"""


def test_a_program_that_does_not_stream_and_sends_the_note_to_a_side_route(desk, provider):
    write_yaml(desk.project.parent / "policy.yaml", POLICY | {"profiles": [{"agent": "*", "wait": 0.2}]})
    provider.play(model(shell))
    done = desk.run(sys.executable, "-c", SCRIPT, OPENAI_BASE_URL=provider.url)
    assert "Waiting up to 1 s" in done.stderr and re.search(CODE, done.stdout)
    assert b"approve xxxxxxxx" in provider.last.raw


def test_the_command_offers_the_waiting_calls_to_pick_from(desk, provider):
    for name in "one", "two":
        provider.play(model(lambda command, name=name: shell(f"{command} {name}")))
        desk.run(sys.executable, "-c", SCRIPT, OPENAI_BASE_URL=provider.url)
    with Terminal([CALLGATE, "allow"], desk.project, desk.env) as terminal:
        terminal.sees("sensitive one.*sensitive two.*Which call")
        terminal.types("2")
        terminal.sees("Allow this call once")
        terminal.types("y")
        terminal.sees("Approved for one use")
    left = desk.execute(CALLGATE, "allow").stdout
    assert "sensitive two" in left and "sensitive one" not in left
