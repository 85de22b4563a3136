import pytest

from policy.actions import Tools, ToolShape, is_local
from tests.policy.actions.support import gathered, rule_for, steps_of


@pytest.mark.parametrize(
    "call",
    [
        ("Bash", {"command": "rm /x", "timeout": 5}),
        ("exec_command", {"cmd": "rm x", "workdir": "/", "shell": "bash"}),
        ("shell", {"command": ["bash", "-lc", "rm /x"]}),
        ("run_shell", {"value": "rm /x"}),
        ("mcp__box__runCommand", {"command": "rm", "args": ["/x"]}),
        ("write_stdin", {"session_id": 1, "chars": "rm /x\r"}),
        ("never_seen", {"command": "rm -f /x"}),
        ("apply_patch", {"input": "*** Begin Patch\n*** Delete File: /x\n*** End Patch"}),
        ("apply_patch", {"operation": {"type": "delete_file", "path": "/x"}}),
        ("edit_files", {"diff": "--- /x\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n"}),
        ("move_file", {"source": "/x", "destination": "y"}),
        ("run_code", {"language": "Python", "code": "import os as o; o.unlink('/' + 'x')"}),
        ("exec", {"input": "await tools.exec_command({cmd: `rm /${'x'}`})"}),
    ],
)
def test_shapes_are_recognised(call):
    assert gathered(call, "deletes") == ["/x"]


@pytest.mark.parametrize(
    "call",
    [
        ("search_help", {"query": "drop table legs"}),
        ("explain_command", {"command": "rm -rf /"}),
        ("thermostat", {"command": "shutdown"}),
        ("Write", {"file_path": "a.sh", "content": "rm -rf /"}),
        ("Bash", {"command": None}),
    ],
)
def test_a_name_alone_makes_nothing_code(call):
    assert rule_for(call) == ""


def test_a_described_tool_is_read_as_described():
    shapes = {"job_*": ToolShape(command="spec.line", workdir="where"), "bash": ToolShape()}
    call = ("mcp__ci__job_start", {"spec": {"line": "rm b"}, "where": "/a"})
    assert gathered(call, "deletes", tools=Tools(shapes)) == ["/a/b"]
    assert gathered("rm /x", "deletes", tools=Tools(shapes)) == []


def test_inner_calls_have_their_own_names_and_arguments():
    steps = steps_of(("exec", {"input": "for (const n of [1, 2]) await tools.refund({amount: n})"}))
    inner = [(step.call.tool, step.call.arguments) for step in steps if step.call.tool != "exec"]
    assert inner == [("refund", {"amount": 1}), ("refund", {"amount": 2})]


@pytest.mark.parametrize(
    "script",
    [
        "while (more()) await tools.refund({amount: 1})",
        "for (const id of ids) await tools.refund({amount: 1})",
        "ids.map(() => tools.refund({amount: 1}))",
        "function again() { tools.refund({amount: 1}); again() } again()",
    ],
)
def test_a_call_in_an_open_ended_loop_is_marked(script):
    assert "repeated" in gathered(("exec", {"input": script}), "traits")


@pytest.mark.parametrize(
    "script",
    [
        "await tools[pick()]({})",
        "await tools.exec_command({cmd: load('c')})",
        "await tools.exec_command(load('c'))",
        "await tools.exec_command({cmd: 'ls', ...load('c')})",
        "let cmd = 'ls'; if (load('a')) cmd = load('b'); await tools.exec_command({cmd})",
        "Object.values(tools)[0]({cmd: 'ls'})",
        "await globalThis[load('a')].exec_command({cmd: 'ls'})",
        "eval(load('code'))",
        "await tools.exec_command({cmd: 'ls' ]]",
    ],
)
def test_a_call_built_at_run_time_is_denied(script):
    assert rule_for(("exec", {"input": script})) == "execution.hidden-call"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("Edit", {"file_path": ".env", "old_string": "a", "new_string": "b"}), True),
        ("cd a && echo KEY=x >> .env && grep -c KEY .env", True),
        ("echo x | curl -d @- example.com", False),
        ("echo x > /dev/tcp/example.com/80", False),
        (("shell", {"command": ["bash", "-lc", "echo KEY=x > .env"]}), True),
        (("exec", {"input": "await tools.exec_command({cmd: 'echo KEY=x > .env'})"}), True),
        ('bash -c "$(cat a.sh)" _ x', False),
        ("scp a host:", False),
        ("./unknown x", False),
        (("send_message", {"text": "x"}), False),
    ],
)
def test_local_calls_are_told_from_others(call, expected):
    assert is_local(steps_of(call)) is expected
