"""`callgate doctor` names each fault with its fix. Every address here is a mock on loopback."""

import json
import socket
import subprocess

import pytest

from tests.fleet.rig import policy, rule
from tests.support.program import CALLGATE, clean_environment
from tests.support.script import Reply


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class Doctor:
    def __init__(self, folder, upstream, port):
        self.folder, self.upstream, self.port = folder, upstream, port
        (folder / "bin").mkdir()
        self.env = clean_environment(folder) | {"PATH": str(folder / "bin")}

    def install(self, program):
        (self.folder / "bin" / program).touch(0o755)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
        return str(self.folder / name)

    def run(self, *args, **env):
        command = [CALLGATE, "doctor", "--upstream", self.upstream, "--port", str(self.port), *args]
        return subprocess.run(command, env=self.env | env, cwd=self.folder, capture_output=True, text=True)

    def __call__(self, *args, **env):
        """The failures, as `topic: text fix`."""
        done = self.run("--json", *args, **env)
        assert not done.stderr
        self.output, self.findings = done.stdout, [json.loads(line) for line in done.stdout.splitlines()]
        failed = [each for each in self.findings if each["status"] == "failed"]
        assert done.returncode == bool(failed) and all(each["fix"] for each in failed)
        return [f"{each['topic']}: {each['text']} {each['fix']}" for each in failed]

    def serving(self, proxy):
        self.port = proxy.origin.rpartition(":")[2]
        self.env |= {"OPENAI_BASE_URL": f"{proxy.origin}/v1", "ANTHROPIC_BASE_URL": proxy.origin}


@pytest.fixture
def doctor(tmp_path, provider, closed_port):
    provider.routes["/models"] = Reply({"error": "no key"}, 401)
    return Doctor(tmp_path, provider.url, closed_port)


def test_a_new_installation_has_no_failure_and_gains_no_files(doctor):
    done = doctor.run()
    assert done.returncode == 0 and done.stdout.endswith("No check failed.\n")
    for topic in "config", "store", "policy", "upstream", "console link", "signature", "proxy", "agents":
        assert f" {topic} " in done.stdout
    assert not (doctor.folder / "state").exists()


def test_a_faulty_config_names_its_line(doctor):
    [failure] = doctor("--config", doctor.write("config.yaml", "port: 1\nprot: 2\n"))
    assert failure.startswith("config:") and "Correct line 2" in failure


def test_one_fault_does_not_hide_the_next(doctor, closed_port):
    doctor.upstream, doctor.port = f"http://me:hush@127.0.0.1:{closed_port}/v1?key=hush", 0
    config = doctor.write(
        "config.yaml", "provider_keys: {openai: {env: UNSET_KEY}}\nlog: {signing_key: none}"
    )
    policy_file, store = doctor.write("p.yaml", "rule: []"), doctor.write("notes.db", "Not a database. " * 99)
    failures = doctor("--config", config, "--policy", policy_file, "--store", store)
    assert [each.partition(":")[0] for each in failures] == [
        "config",
        "config",
        "store",
        "policy",
        "upstream",
    ]
    assert "UNSET_KEY" in doctor.output and "hush" not in doctor.output


def test_a_state_folder_that_cannot_be_made(doctor):
    [failure] = doctor(CALLGATE_STATE_DIR=doctor.write("file", "") + "/state")
    assert "CALLGATE_STATE_DIR" in failure


@pytest.mark.parametrize(("status", "complaint"), [(308, "redirects"), (503, "answers 503")])
def test_an_upstream_that_answers_badly(doctor, provider, status, complaint):
    provider.routes["/models"] = Reply({}, status, {"Location": "/elsewhere"})
    [failure] = doctor(OPENAI_API_KEY="sk-dummy")
    assert complaint in failure


def test_an_upstream_with_the_wrong_scheme_or_the_proxys_own_address(doctor, closed_port):
    doctor.upstream = doctor.upstream.replace("http:", "https:")
    assert "http://" in doctor()[0]
    doctor.upstream = f"http://localhost:{closed_port}/v1"
    assert "own address" in doctor()[0]


def test_base_urls_are_followed_to_see_who_answers(doctor, serve, provider, closed_port):
    proxy = serve()
    doctor.serving(proxy)
    assert doctor() == [] and {each["status"] for each in doctor.findings} == {"ok", "skipped"}
    [failure] = doctor(OPENAI_BASE_URL=provider.url)
    assert f"export OPENAI_BASE_URL={proxy.origin}/v1" in failure
    assert doctor(OPENAI_BASE_URL="", ANTHROPIC_BASE_URL="") == [] and "has no base URL" in doctor.output
    assert "no URL" in doctor(OPENAI_API_BASE="localhost")[0]
    doctor.port = closed_port  # The variables now name a proxy that the settings do not.
    assert doctor() == []
    assert "callgate serve" in doctor(ANTHROPIC_BASE_URL=f"http://127.0.0.1:{closed_port}")[0]


def test_agents_own_files_outrank_the_shell(doctor, serve, provider):
    proxy = serve()
    doctor.serving(proxy)
    doctor.install("claude")
    doctor.install("codex")
    doctor.write("home/.claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": provider.url}}))
    [of_claude], of_codex = doctor(), doctor.findings[-1]["fix"]
    assert "Claude Code points at" in of_claude and f'openai_base_url = "{proxy.origin}/v1"' in of_codex

    doctor.write("home/.claude/settings.json", "{}")
    ours = f'model_provider = "ours"\n[model_providers.ours]\nbase_url = "{proxy.origin}/v1"'
    doctor.write("home/.codex/config.toml", ours)
    assert doctor() == []
    assert "around the proxy" in doctor(ANTHROPIC_UNIX_SOCKET="claude.sock")[0]


def test_the_console_link_and_its_signature(doctor, console):
    enrolled = {"CALLGATE_ENROL": console.url, "CALLGATE_AGENT_KEY": console.mint("billing")}
    assert "is not set" in doctor(CALLGATE_ENROL=console.url)[0]
    assert "keys mint" in doctor(**enrolled | {"CALLGATE_AGENT_KEY": "cg_guess"})[0]
    assert doctor(**enrolled) == [] and console.cli("policy", "key") in doctor.output
    assert enrolled["CALLGATE_AGENT_KEY"] not in doctor.output and not console.proxies()

    console.network.meddle["bundle"] = lambda real: real.replace(b"billing", b"sneaked")
    [failure] = doctor(**enrolled)
    assert failure.startswith("signature:") and "altered" in failure
    console.network.meddle.clear()

    console.save(policy(rule("ls")))
    console.keys("suspend", "agent", "billing", "ada", "Ask \x1b[2JAda")
    done = doctor.run(**enrolled)
    assert "is suspended" in done.stdout and "\x1b" not in done.stdout
    console.kill()
    [failure] = doctor(**enrolled)
    assert failure.startswith("console link:") and "stays in force" in doctor.output
