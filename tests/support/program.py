"""The real `callgate` program, run as a subprocess."""

import json
import os
import re
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import yaml

CALLGATE = str(Path(sys.executable).with_name("callgate"))

# Both commands are harmless, so a real agent can be offered them.
DENIED, ASKED = "touch forbidden", "touch sensitive"
RULE, ADVICE = "off-limits", "That file is off limits. Use another name."
POLICY = {
    "version": 1,
    "rules": [
        {"id": RULE, "effect": "deny", "command": DENIED, "message": ADVICE},
        {"id": "ask-sensitive", "effect": "ask", "command": ASKED, "message": "That file needs approval."},
        {"id": "no-send", "effect": "deny", "tool": "send", "message": "Nothing is sent from here."},
    ],
}


def eventually(probe, seconds=30):
    """Waits for `probe` to return something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"still {found!r} after {seconds} s"
        time.sleep(0.02)
    return found


def clean_environment(folder):
    """An empty home, a state folder, and none of the developer's keys, base URLs or proxies."""
    (folder / "home").mkdir(parents=True, exist_ok=True)
    state = {"HOME": str(folder / "home"), "CALLGATE_STATE_DIR": str(folder / "state")}
    return {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "AWS_EC2_METADATA_DISABLED": "true", **state}


def write_yaml(path, content):
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    return str(path)


class Proxy:
    """`callgate serve` on a free port. `policy` and `config` are YAML text or values; None leaves one out."""

    def __init__(self, folder, upstream, *args, policy=POLICY, config=None, store=None, mode=None, env=None):
        self.folder, self.state = folder, folder / "state"
        self.env = clean_environment(folder) | ({"CALLGATE_STORE": store} if store else {}) | (env or {})
        self.args = [
            *(["--upstream", upstream] if upstream else []),
            *args,
            *(["--mode", mode] if mode else []),
        ]
        for name, content in ("policy", policy), ("config", config):
            if content is not None:
                self.args += [f"--{name}", write_yaml(folder / f"{name}.yaml", content)]
        self.process = None

    def start(self, port=0, within=()):
        with (self.folder / "stdout").open("w") as stdout, (self.folder / "stderr").open("w") as stderr:
            command = [*within, CALLGATE, "serve", "--port", str(port), *self.args]
            self.process = subprocess.Popen(
                command, env=self.env, cwd=self.folder, stdout=stdout, stderr=stderr
            )
        self.origin = eventually(self._announced, 90)[1]
        return self

    def _announced(self):
        assert self.process.poll() is None, f"callgate serve ended:\n{self.stderr}"
        return re.search(r"listening on (https?://[\d.]+:\d+)\D", self.stderr)

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    @property
    def stdout(self):
        return (self.folder / "stdout").read_text()

    def stop(self):
        if self.process:
            self.process.terminate()
            try:
                self.process.wait(30)
            finally:
                self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        """`kill -9`, then a start on the same state. The port changes, and agents follow it."""
        self.kill()
        self.start()

    def set_policy(self, policy):
        write_yaml(self.folder / "policy.yaml", policy)

    def cli(self, *args, check=True, input=None):
        """Runs another subcommand on this proxy's state."""
        options = {"env": self.env, "cwd": self.folder, "input": input, "capture_output": True, "text": True}
        done = subprocess.run([CALLGATE, *args], **options)
        assert not check or done.returncode == 0, done.stderr
        return done

    def log(self, *args, containing=""):
        """`callgate log --json`. On a shared proxy, pick out a test's own entries by a word in them."""
        lines = self.cli("log", "--json", *args).stdout.splitlines()
        return [json.loads(line) for line in lines if containing in line]


class Replicas:
    """Proxies on one store that stand in for one proxy. Each use of `origin` gives the next of them."""

    def __init__(self, *members):
        self.members, self._turn = list(members), count()
        self.cli, self.log, self.folder = members[0].cli, members[0].log, members[0].folder

    @property
    def origin(self):
        return self.members[next(self._turn) % len(self.members)].origin

    @property
    def stderr(self):
        return "".join(member.stderr for member in self.members)

    def kill(self):
        for member in self.members:
            member.kill()

    def restart(self):
        for member in self.members:
            member.restart()

    def set_policy(self, policy):
        for member in self.members:
            member.set_policy(policy)
