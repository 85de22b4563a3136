"""Codex. It ignores OPENAI_BASE_URL, and `-c` outranks its config files."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from policy.types import Json
from proxy.common.errors import StartupError
from proxy.launch.plan import Plan, merged, read_settings, table

SYSTEM = Path("/etc/codex")
_LOCAL_PORTS = {"ollama": 11434, "lmstudio": 1234}


def prepare(plan: Plan) -> None:
    for flag in "--remote", "--cloud":
        if any(word.partition("=")[0] == flag for word in plan.options):
            raise StartupError(f"with {flag}, Codex talks to its model from elsewhere, around the proxy")
    managed = read_settings(SYSTEM / "managed_config.toml", tomllib.loads)
    if managed.keys() & {"openai_base_url", "model_provider", "model_providers"}:
        raise StartupError(f"{SYSTEM}/managed_config.toml sets a provider. Point it at `callgate serve`")
    home = plan.folder("CODEX_HOME", ".codex")
    config = effective_config(plan, home)
    url = config.get("openai_base_url")
    if not url and not _may_use_chatgpt(plan, home, config):  # That login is for its own backend alone.
        url = plan.environ.get("OPENAI_BASE_URL")
    urls = {"openai_base_url": plan.route_main(url, "Codex's openai_base_url")}
    # A resumed session keeps the provider that it began with, so every one is routed.
    for name in table(config, "model_providers"):
        if name.startswith("amazon-bedrock"):
            continue
        if not re.fullmatch(r"[^.=]+", name):
            raise StartupError(f'Codex cannot be given a base URL for the provider "{name}". Rename it')
        url = table(config, "model_providers", name).get("base_url")
        urls[f"model_providers.{name}.base_url"] = plan.route(url, f"Codex's provider {name}")
    _route_built_in_provider(plan, config)
    # Last, since a `-c` after a subcommand replaces those before it.
    flags = [at for at, word in enumerate(plan.options) if re.match(r"-c|--config(=|$)", word)]
    at = flags[-1] + (2 if plan.arguments[flags[-1]] in ("-c", "--config") else 1) if flags else 0
    plan.arguments[at:at] = [word for key, url in urls.items() for word in ("-c", f'{key}="{url}"')]


def effective_config(plan: Plan, home: Path) -> Json:
    """A project's own config cannot name a provider, so it is not read."""
    files = [
        SYSTEM / "config.toml",
        *([] if "--ignore-user-config" in plan.options else [home / "config.toml"]),
    ]
    files += [home / f"{profile}.config.toml" for profile in plan.values("-p", "--profile")[-1:]]
    layers = [read_settings(path, tomllib.loads) for path in files]
    return merged(*layers, *map(_override, plan.values("-c", "--config")))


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


def _route_built_in_provider(plan: Plan, config: Json) -> None:
    chosen = str(config.get("model_provider"))
    if "--oss" in plan.options:
        chosen = (plan.values("--local-provider") or [config.get("oss_provider", "")])[-1]
        if not chosen:
            raise StartupError("name Codex's local provider, with --local-provider ollama or lmstudio")
    if chosen.startswith("amazon-bedrock"):
        raise StartupError("Codex signs its requests to Bedrock, and so would go around the proxy")
    if chosen in _LOCAL_PORTS:
        port = plan.environ.get("CODEX_OSS_PORT") or _LOCAL_PORTS[chosen]
        url = plan.environ.get("CODEX_OSS_BASE_URL") or f"http://localhost:{port}/v1"
        plan.variables["CODEX_OSS_BASE_URL"] = plan.route_main(url, "CODEX_OSS_BASE_URL")
