"""Codex. It ignores OPENAI_BASE_URL, and `-c` outranks its config files."""

import json
import re
import subprocess
import tomllib
from pathlib import Path
from typing import Any

from policy.types import Json
from proxy.common.errors import StartupError
from proxy.launch import discovery
from proxy.launch.plan import Plan, merged, read_settings, table

SYSTEM = Path("/etc/codex")
HELP_SECONDS = 120  # A launcher may first download it.


def prepare(plan: Plan) -> None:
    home = plan.folder("CODEX_HOME", ".codex")
    config = effective_config(plan, home)
    for name in table(config, "model_providers"):
        url = table(config, "model_providers", name).get("base_url", "")
        discovery.add(plan, str(url), f"Codex's provider {name}")
    discovery.add(plan, str(config.get("openai_base_url", "")), "Codex's openai_base_url")
    # A key that was exported with a gateway's URL is the gateway's. A ChatGPT login is for its own backend.
    follows_variable = not (config.get("openai_base_url") or _may_use_chatgpt(plan, home, config))
    if (routed := plan.variables.get("OPENAI_BASE_URL")) and (follows_variable or plan.settings.upstream):
        # Last, since a `-c` after a subcommand replaces those before it.
        flags = [at for at, word in enumerate(plan.options) if re.match(r"-c|--config(=|$)", word)]
        at = flags[-1] + (2 if plan.arguments[flags[-1]] in ("-c", "--config") else 1) if flags else 0
        plan.arguments[at:at] = "-c", f'openai_base_url="{routed}"'


def stay_off_daemon(plan: Plan) -> None:
    """Its terminal interface would use a shared server, which has none of our variables."""
    if plan.options[:1] in (["exec"], ["e"], ["review"]) or "--no-daemon" in plan.options:
        return
    try:  # Older versions have no such server, and refuse the option.
        usage = subprocess.run(
            [*plan.program, "--help"],
            env=plan.environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=HELP_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise StartupError("`codex --help` did not end, so its use of a shared server is unknown") from None
    if b"--no-daemon" in usage.stdout:
        plan.arguments.insert(0, "--no-daemon")


def effective_config(plan: Plan, home: Path) -> Json:
    """A project's own config cannot name a provider, so it is not read."""
    files = [
        SYSTEM / "config.toml",
        *([] if "--ignore-user-config" in plan.options else [home / "config.toml"]),
    ]
    files += [home / f"{profile}.config.toml" for profile in plan.values("-p", "--profile")[-1:]]
    layers = [read_settings(path, tomllib.loads) for path in files]
    managed = read_settings(SYSTEM / "managed_config.toml", tomllib.loads)
    return merged(*layers, *map(_override, plan.values("-c", "--config")), managed)


def _override(assignment: str) -> Json:
    key, _, text = assignment.partition("=")
    value: Any
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        value = text.strip().strip("\"'")
    first, *inner = key.strip().split(".")
    for name in reversed(inner):
        value = {name: value}
    return {first: value}


def _may_use_chatgpt(plan: Plan, home: Path, config: Json) -> bool:
    headless = not {"exec", "e"}.isdisjoint(plan.options)
    if headless and plan.environ.get("CODEX_API_KEY"):
        return False
    if plan.environ.get("CODEX_ACCESS_TOKEN") or config.get("cli_auth_credentials_store", "file") != "file":
        return True
    login = read_settings(home / "auth.json", json.loads)
    return bool(login.get("tokens")) or not (headless or login.get("OPENAI_API_KEY"))  # It may yet log in.
