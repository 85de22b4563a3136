"""Installs the agents in pins.toml outside the checkout: python -m tests.more_agents.install [NAME...]"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

PINS = tomllib.loads(Path(__file__).with_name("pins.toml").read_text())
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
ROOT = Path(os.environ.get("CALLGATE_TEST_AGENTS") or CACHE / "callgate-test-agents") / "more"
UV = Path(sys.executable).with_name("uv")
RECENT_NODE = 22


class Missing(Exception):
    """The machine lacks something that an agent needs."""


def install(name):
    """Installs the agent unless its pins are there already. Returns its folder, whose `bin` goes on PATH."""
    pins, folder = PINS[name], ROOT / name
    ROOT.mkdir(parents=True, exist_ok=True)
    with (ROOT / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        record = folder / "installed.json"
        if not record.exists() or json.loads(record.read_text()) != pins:
            shutil.rmtree(folder, ignore_errors=True)
            (_with_npm if "npm" in pins else _with_uv)(folder, pins)
            record.write_text(json.dumps(pins))
    return folder


def _with_uv(folder, pins):
    subprocess.run([UV, "venv", "-q", "--python", pins.get("python", sys.executable), folder], check=True)
    subprocess.run([UV, "pip", "install", "-q", "--python", folder, *pins["pip"]], check=True)


def _with_npm(folder, pins):
    node = _node(pins.get("node"))
    folder.mkdir()
    (folder / "package.json").write_text('{"private": true}')
    quiet = ["--no-package-lock", "--no-audit", "--no-fund", "--loglevel=error"]
    env = os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["npm", "install", *quiet, *pins["npm"]], cwd=folder, env=env, check=True)
    (folder / "node_modules/.bin").mkdir(exist_ok=True)
    (folder / "bin").symlink_to("node_modules/.bin")
    (folder / "bin/node").symlink_to(node)


def _node(major):
    """A Node of that major version, or a recent one: the machine's own, or else one from conda-forge."""
    prefix = ROOT.parent / f"node{major or ''}"
    for node in filter(None, [shutil.which("node"), shutil.which(prefix / "bin/node")]):
        found = int(subprocess.check_output([node, "-p", "parseInt(process.versions.node)"]))
        if found == major or (not major and found >= RECENT_NODE):
            return Path(node)
    wanted = f"nodejs={major}" if major else f"nodejs>={RECENT_NODE}"
    if not shutil.which("micromamba"):
        raise Missing(f"this agent needs {wanted}: install it, or micromamba")
    subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", wanted], check=True)
    return prefix / "bin/node"


if __name__ == "__main__":
    for name in sys.argv[1:] or PINS:
        print(f"{name}: {install(name)}", flush=True)
