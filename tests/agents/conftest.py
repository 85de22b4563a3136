"""Runs third-party agents with an empty home, dummy keys, telemetry off, and no way past loopback."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.agents.network import OutboundProxy, write_authority
from tests.support.need import need
from tests.support.program import CALLGATE, POLICY, clean_environment, write_yaml
from tests.support.provider import Provider

QUIET = [
    *["DO_NOT_TRACK", "MASTRA_TELEMETRY_DISABLED", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"],
    *[
        "DISABLE_TELEMETRY",
        "DISABLE_AUTOUPDATER",
        "DISABLE_ERROR_REPORTING",
    ],
    *["OPENCODE_DISABLE_AUTOUPDATE", "OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_LSP_DOWNLOAD"],
    "OPENCODE_DISABLE_DEFAULT_PLUGINS",
]


class Desk:
    """A user's home, project and environment."""

    def __init__(self, folder, dead_end):
        self.home, self.project = folder / "home", folder / "project"
        self.project.mkdir()
        self.policy = write_yaml(folder / "policy.yaml", POLICY)
        self.env = clean_environment(folder) | dict.fromkeys(QUIET, "1") | {"npm_config_offline": "true"}
        self.env |= {"OPENAI_API_KEY": "sk-dummy-openai", "ANTHROPIC_API_KEY": "sk-dummy-anthropic"}
        self.env |= {"HTTP_PROXY": dead_end, "HTTPS_PROXY": dead_end, "NO_PROXY": "127.0.0.1"}

    def write(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def command(self, *agent, options=()):
        return [CALLGATE, "run", "--policy", self.policy, *options, "--", *map(str, agent)]

    def run(self, *agent, options=(), status=0, **env):
        """`callgate run -- AGENT...`"""
        return self.execute(*self.command(*agent, options=options), status=status, **env)

    def execute(self, *command, status=0, **env):
        where = {"cwd": self.project, "env": self.env | env, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, capture_output=True, text=True, timeout=240, **where)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    @property
    def files(self):
        return sorted(path.name for path in self.project.iterdir() if not path.name.startswith("."))


@pytest.fixture
def desk(tmp_path):
    with socket.socket() as closed:  # As the outbound proxy, it refuses whatever is not for loopback.
        closed.bind(("127.0.0.1", 0))
        yield Desk(tmp_path, f"http://127.0.0.1:{closed.getsockname()[1]}")


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return write_authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def vendor(desk, authority):
    """A provider under the vendors' names and two of the company's, behind the user's own proxy and CA."""
    names = "api.openai.com", "api.anthropic.com", "chatgpt.com", "gateway.corp.test", "llm.corp.test"
    with Provider(authority[1]) as provider:
        ports = dict.fromkeys(names, int(provider.origin.rpartition(":")[2]))
        with OutboundProxy(ports) as proxy:
            desk.env |= {"HTTPS_PROXY": proxy.url, "SSL_CERT_FILE": authority[0]}
            provider.ports = ports
            yield provider
    assert not provider.refusals


@pytest.fixture
def npm(desk):
    """The folder that install.sh filled. Its programs are put on the desk's PATH."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("CALLGATE_TEST_AGENTS") or cache / "callgate-test-agents")
    installed, pins = folder / "installed.json", Path(__file__).with_name("package.json")
    need(installed.exists() and installed.read_text() == pins.read_text(), "run tests/agents/install.sh")
    desk.env["PATH"] = os.pathsep.join(
        [f"{folder}/node/bin", f"{folder}/node_modules/.bin", desk.env["PATH"]]
    )
    return folder
