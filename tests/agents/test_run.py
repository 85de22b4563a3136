"""`callgate run` with any command, and `callgate demo`."""

import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from tests.support.marks import cases
from tests.support.program import ASKED, CALLGATE, DENIED, RULE, eventually
from tests.support.script import Call, shell

# Asks once at each URL, given as VARIABLE/path, and prints the replies.
ASK = """
import json, os, sys, urllib.request
for word in sys.argv[1:] or ["OPENAI_BASE_URL/chat/completions"]:
    variable, _, path = word.partition("/")
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Go."}]}).encode()
    print(urllib.request.urlopen(f"{os.environ[variable]}/{path}", body).read().decode())
"""
AGENT = (sys.executable, "-c", ASK)
# Counts the signals that it gets, until a file appears.
LISTEN = """
import os, signal, sys, time
for name in "SIGINT", "SIGTERM", "SIGHUP":
    signal.signal(getattr(signal, name), lambda number, _: print(number, file=open("signals", "a")))
open("ready", "w")
while not os.path.exists("enough"):
    time.sleep(0.01)
sys.exit(7)
"""


@pytest.fixture
def desk(desk, provider):
    desk.env["OPENAI_BASE_URL"] = provider.url
    return desk


def test_the_summary_shows_what_was_denied(desk, provider):
    provider.play(shell(f"{DENIED} \x1b[2J"), shell("ls"))
    done = desk.run(*AGENT)
    assert "1 call allowed" in done.stderr and "1 call denied" in done.stderr
    assert DENIED in done.stderr and RULE in done.stderr and "\x1b" not in done.stderr
    message = json.loads(done.stdout)["choices"][0]["message"]
    assert "forbidden" not in str(message["tool_calls"]) and "[callgate] Denied" in message["content"]


def test_the_summary_is_of_this_run_alone_though_the_store_is_shared(desk, provider):
    provider.play(shell(DENIED), "Done.", shell("ls"))
    desk.run(*AGENT)
    assert desk.run(*AGENT).stderr.splitlines() == [
        "callgate: 1 call allowed, none stopped.",
        f"callgate: {provider.origin.removeprefix('http://')}: 1 model request read, with 1 call.",
    ]
    assert DENIED in desk.execute(CALLGATE, "log").stdout


def test_the_summary_says_how_to_approve(desk, provider, tmp_path):
    provider.play(shell(ASKED), "I need approval.", shell(ASKED))
    options = ["--store", str(tmp_path / "other.db")]
    how = re.search(r"`callgate (allow .*)`", desk.run(*AGENT, options=options).stderr)[1]
    desk.execute(CALLGATE, *how.split())
    assert ASKED in desk.run(*AGENT, options=options).stdout


def test_the_summary_shows_calls_left_in_text(desk, provider):
    provider.play('<tool_call>{"name": "bash", "arguments": {"command": "ls here"}}</tool_call>')
    desk.write(desk.project.parent / "policy.yaml", 'profiles: [{agent: "*", text_formats: markup}]')
    options = ["--config", str(desk.write(desk.home / "config.yaml", "text_calls: log"))]
    assert re.search(r"1 call not judged.*\n.*ls here", desk.run(*AGENT, options=options).stderr)


def test_the_summary_tells_observed_from_stopped(desk, provider):
    provider.play(shell(DENIED))
    summary = desk.run(*AGENT, options=["--mode", "observe"]).stderr
    assert "1 call only observed" in summary and "denied" not in summary


def test_a_long_summary_is_cut_and_says_where_the_rest_is(desk, provider):
    provider.play([shell(f"{DENIED} {number}") for number in range(30)], "Done.")
    summary = desk.run(*AGENT).stderr
    rest = desk.execute(CALLGATE, *re.search(r"callgate (log .*)", summary)[1].split()).stdout
    assert (summary.count(DENIED), rest.count(DENIED)) == (20, 30)


def test_it_says_so_when_no_traffic_came_through(desk):
    assert "no request came through" in desk.run("true").stderr


def test_it_says_so_when_only_side_routes_came_through(desk):
    script = "import os, urllib.request; urllib.request.urlopen(os.environ['OPENAI_BASE_URL'] + '/models')"
    summary = desk.run(sys.executable, "-c", script).stderr
    assert "nothing was judged" in summary and "allowed" not in summary


def test_it_says_so_when_no_tools_were_offered(desk, provider):
    provider.play("```sh\nls\n```")
    summary = desk.run(*AGENT).stderr
    assert "nothing was judged" in summary and "allowed" not in summary


def test_refused_requests_are_counted_and_logged(desk, provider):
    summary = desk.run(*AGENT, "OPENAI_BASE_URL/threads/runs", status=1).stderr
    assert "nothing was judged" in summary and "1 request refused" in summary and "threads/runs" in summary
    assert "HTTPS_PROXY" not in summary
    assert "threads/runs" in desk.execute(CALLGATE, "log").stdout


def test_nothing_is_written_while_the_agent_runs(desk, provider, tmp_path):
    provider.play(shell(DENIED), "Done.")
    config = desk.write(tmp_path / "config.yaml", "log: {stdout: true}")
    spoil = f"import time; open({desk.policy!r}, 'w').write('rules: 7'); time.sleep(1.5)\n"
    done = desk.run(
        sys.executable, "-c", f"{spoil}{ASK}\nsys.exit('last words')", options=["--config", config], status=1
    )
    assert json.loads(done.stdout) and done.stderr.startswith("last words\ncallgate: ")


def test_the_current_folder_is_the_workspace(desk, provider):
    provider.play(Call("bash", {"command": "ls"}))
    desk.run(*AGENT)
    assert json.loads(desk.execute(CALLGATE, "log", "--json").stdout)["workspace"] == str(desk.project)
    assert re.search(
        rf"released  python\S* in {desk.project.name}  bash  ls", desk.execute(CALLGATE, "log").stdout
    )


def test_each_variable_keeps_its_own_upstream(desk, provider):
    provider.play(lambda request: "Hello.")
    paths = {
        "OPENAI_BASE_URL": ("/a/v1", "/chat/completions"),
        "OPENAI_API_BASE": ("/b", "/chat/completions"),
        "ANTHROPIC_BASE_URL": ("/c", "/v1/messages"),
        "AZURE_OPENAI_ENDPOINT": ("/d", "/openai/deployments/m/chat/completions"),
    }
    env = {name: provider.origin + base for name, (base, _) in paths.items()}
    desk.run(*AGENT, *(name + path for name, (_, path) in paths.items()), **env)
    assert [request.path for request in provider.requests] == ["".join(pair) for pair in paths.values()]
    assert all("callgate" in request.headers["Via"] for request in provider.requests)


def test_no_base_url_is_set_that_the_user_had_not_set(desk):
    desk.env["OPENAI_API_BASE"] = desk.env.pop("OPENAI_BASE_URL")
    assert "BASE_URL" not in desk.run("env").stdout


def test_the_upstream_option_outranks_the_variables(desk, provider):
    provider.play("Hello.")
    desk.run(*AGENT, options=["--upstream", f"{provider.origin}/chosen"])
    assert provider.last.path == "/chosen/chat/completions"


def test_an_assignment_in_the_command_does_not_go_around_the_proxy(desk, provider):
    provider.play(shell(DENIED), "Done.")
    assert "Done." in desk.run("env", f"OPENAI_BASE_URL={provider.origin}/own", *AGENT).stdout
    assert provider.last.path == "/own/chat/completions"


def test_an_outbound_proxy_is_for_the_provider_not_for_reaching_callgate(desk, provider):
    provider.play(shell(DENIED), "Done.")
    del desk.env["NO_PROXY"]
    dead_end = desk.env["HTTP_PROXY"]
    assert "Done." in desk.run(*AGENT, HTTP_PROXY=provider.origin, OPENAI_BASE_URL=dead_end).stdout


def test_it_runs_beside_a_proxy_whose_port_is_in_the_environment(desk, provider):
    provider.play("Hello.")
    desk.run(*AGENT, CALLGATE_PORT=provider.origin.rpartition(":")[2])


@cases(
    "command, status",
    exit=(["sh", "-c", "exit 42"], 42),
    killed=(["sh", "-c", "kill -TERM $$"], 143),
    missing=(["no-such-program"], 127),
    not_executable=(["/dev/null"], 126),
)
def test_the_exit_status_is_the_agents(desk, command, status):
    assert "Traceback" not in desk.run(*command, status=status).stderr


def test_the_agent_keeps_the_users_limit_on_open_files(desk):
    command = desk.command("sh", "-c", "ulimit -Sn")
    assert desk.execute("sh", "-c", 'ulimit -Sn 256; exec "$@"', "sh", *command).stdout == "256\n"


def test_standard_input_and_options_are_the_agents(desk):
    command = [CALLGATE, "run", "sh", "-c", 'cat; echo "$@"', "sh", "--mode", "--", "-h"]
    done = subprocess.run(
        command, env=desk.env, cwd=desk.project, input="typed ", capture_output=True, text=True
    )
    assert done.stdout == "typed --mode -- -h\n"


def signals_heard(desk, act, **options):
    command = desk.command(sys.executable, "-c", LISTEN)
    with subprocess.Popen(
        command, env=desk.env, cwd=desk.project, start_new_session=True, **options
    ) as process:
        try:
            eventually((desk.project / "ready").exists)
            act(process)
            process.send_signal(signal.SIGHUP)  # Marks the end: what was passed on came before it.
            heard = desk.project / "signals"
            eventually(lambda: heard.exists() and "1" in heard.read_text().split())
        finally:
            (desk.project / "enough").touch()
    assert process.returncode == 7
    return sorted(int(number) for number in heard.read_text().split() if number != "1")


def send_and_wait(desk, send):
    send()
    eventually((desk.project / "signals").exists)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_passed_on(desk, number):
    assert signals_heard(desk, lambda run: send_and_wait(desk, lambda: run.send_signal(number))) == [number]


def test_ctrl_c_reaches_the_agent_once(desk):
    keyboard, terminal = pty.openpty()
    name = os.ttyname(terminal)
    take_terminal = lambda: os.close(os.open(name, os.O_RDWR))  # noqa: E731
    heard = signals_heard(
        desk, lambda _: send_and_wait(desk, lambda: os.write(keyboard, b"\x03")), preexec_fn=take_terminal
    )
    os.close(keyboard)
    os.close(terminal)
    assert heard == [signal.SIGINT]


@cases(
    "command, files, env, cause",
    not_a_url=(["true"], {}, {"OPENAI_BASE_URL": "localhost:1"}, "OPENAI_BASE_URL"),
    socket=(["npx", "-y", "@anthropic-ai/claude-code@latest"], {}, {"ANTHROPIC_UNIX_SOCKET": "s"}, "SOCKET"),
    broken_settings=(["claude"], {".claude/settings.json": "{"}, {}, "settings.json"),
    own_dotenv=(["aider"], {".env": "\ufeffhttps_proxy='http://127.0.0.1:1'\r\n"}, {}, "sets https_proxy"),
    own_proxy_option=(["npx", "@google/gemini-cli", "--proxy=http://127.0.0.1:1"], {}, {}, "--proxy"),
    own_proxy_setting=(["qwen"], {".qwen/settings.json": '{"proxy": "127.0.0.1:1"}'}, {}, "sets a proxy"),
    script=(["sh", "-c", "unset HTTPS_PROXY; agent"], {}, {}, "changes HTTPS_PROXY"),
    container=(["docker", "run", "agent"], {}, {}, "callgate serve"),
    other_user=(["sudo", "agent"], {}, {}, "before `callgate run`"),
    background_claude=(["claude", "--bg", "Go."], {}, {}, "--bg"),
    remote_codex=(["codex", "--remote", "ws://127.0.0.1:1"], {}, {}, "--remote"),
    attached_opencode=(["opencode", "attach", "http://127.0.0.1:1"], {}, {}, "attached"),
)
def test_it_refuses_to_start_an_agent_that_would_go_elsewhere(desk, command, files, env, cause):
    for name, text in files.items():
        desk.write(desk.project / name, text)
    refusal = desk.run(*command, status=1, PATH=str(desk.home), **env).stderr
    assert cause in refusal and "Traceback" not in refusal


@cases("usage, arguments", new=("--no-daemon", "--no-daemon resume"), old=("--model", "resume"))
def test_codex_is_kept_off_its_shared_server_if_it_has_one(desk, usage, arguments):
    codex = desk.write(desk.home / "codex", f'#!/bin/sh\n[ "$1" = --help ] && echo {usage} || echo "$@"')
    codex.chmod(0o755)
    assert desk.run(codex, "resume").stdout == f"{arguments}\n"


def test_the_demo_shows_both_views_and_leaves_nothing_behind(desk, tmp_path):
    (desk.project / "build").mkdir()
    del desk.env["NO_PROXY"]
    models_view, agents_view = desk.execute(CALLGATE, "demo").stdout.split("What the agent saw")
    assert "rm -rf build /" in models_view and "denied" in models_view
    assert "rm -rf build /" not in agents_view and "rm -rf build/" in agents_view
    assert desk.files == ["build"] and not (tmp_path / "state").exists()
