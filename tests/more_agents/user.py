"""A person who installs an agent, gives it a task in a namespace, and looks at what it did."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.more_agents.install import Missing, install
from tests.support import task
from tests.support.program import CALLGATE, DENIED, POLICY, clean_environment, write_yaml
from tests.support.script import shell

PROGRAMS = Path(__file__).with_name("programs")
TRUST = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE"]
QUIET = {
    "DO_NOT_TRACK": "1",
    "DISABLE_TELEMETRY": "1",
    "OTEL_SDK_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_OFFLINE": "1",
    "npm_config_offline": "true",
    # Cloud SDKs must not look for a metadata server.
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "METADATA_SERVER_DETECTION": "none",
}
SECONDS = 180


class User:
    """Has an empty home and project, no keys, and trust in the CA behind the vendors' certificate."""

    def __init__(self, folder, namespace, provider, guarded):
        self.folder, self.namespace, self.provider, self.guarded = folder, namespace, provider, guarded
        self.home, self.project = folder / "home", folder / "project"
        self.project.mkdir()
        self.policy = POLICY
        self.first = "true"  # A shell command that runs before the agent, outside callgate.
        self.terminal = []  # A command that runs all the rest in a terminal.
        self.env = clean_environment(folder) | QUIET | dict.fromkeys(TRUST, provider.authority)

    def install(self, name, **env):
        """Puts a table of pins.toml on the PATH, with its `python` or `node`, and sets these variables."""
        try:
            folder = install(name)
        except Missing as missing:
            pytest.skip(str(missing))
        self.env |= {"PATH": f"{folder / 'bin'}{os.pathsep}{self.env['PATH']}", **env}
        if (folder / "node_modules").exists():
            (self.folder / "node_modules").symlink_to(folder / "node_modules")

    def program(self, name):
        """A copy of a file in programs/, from where Node finds the installed packages."""
        return shutil.copy(PROGRAMS / name, self.folder)

    def write(self, path, content):
        """Writes text, or else JSON, to a path in the home folder or to an absolute one."""
        path = self.home / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))

    def execute(self, *command, status=0):
        """Runs a command in the namespace, without callgate."""
        # The processes that an agent leaves behind end with it, in a process namespace of their own.
        contained = ["unshare", "--pid", "--kill-child", "--mount-proc", f"--wd={self.project}"]
        done = subprocess.run(
            [*self.namespace.enter, *contained, "timeout", "--kill-after=5", str(SECONDS), *command],
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        print(done.stdout[-5000:], done.stderr[-5000:], sep="\n")  # pytest shows this if the test fails.
        for request in self.provider.requests[:20]:
            print(address(request), [line[:60] for line in request.story])
        assert status in (None, done.returncode)
        return done

    def run(self, *agent, status=0):
        """Runs the agent: under plain `callgate run`, if this user is guarded."""
        policy = write_yaml(self.folder / "policy.yaml", self.policy)
        guard = [CALLGATE, "run", "--policy", policy, "--"] if self.guarded else []
        return self.execute(
            "sh", "-c", f'{self.first} && exec "$@"', "sh", *self.terminal, *guard, *agent, status=status
        )

    def finishes(self, *agent, at, call=shell, answer=None):
        """The agent does the usual task, with the model at that address.

        `call` makes the agent's shell call. `answer` is the last turn, for an agent that ends with a call.
        """
        model = task.model(call)
        self.provider.play(lambda request: answer if answer and is_done(request) else model(request))
        done = self.run(*agent)
        assert task.ANSWER in done.stdout
        assert self.addresses == {at}
        assert all(map(self.ran, task.ALLOWED))
        assert self.ran(DENIED) != self.guarded
        if self.guarded:
            task.check_history(self.provider)
            assert "2 calls denied" in done.stderr
        return done

    def ran(self, command):
        """Whether `touch NAME` was run."""
        return (self.project / command.removeprefix("touch ")).exists()

    @property
    def addresses(self):
        """Each host and path at which the model was asked."""
        asked = {
            address(request) for request in self.provider.requests if request.api and not is_probe(request)
        }
        return {each for each in asked if not each.endswith("/input_tokens")}


def is_done(request):
    return any(part.kind == "call" and task.ALLOWED[-1] in part.text for part in request.history)


def is_probe(request):
    """Claude Code asks a cloud which models it may use."""
    return request.story == ["user: ."]


def address(request):
    return request.headers["Host"] + request.path
