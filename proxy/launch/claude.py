"""Claude Code. Its settings files outrank the environment, and `--settings` outranks all but managed ones."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from policy.types import Json
from proxy.common.errors import StartupError
from proxy.launch import discovery
from proxy.launch.environment import CA_VARIABLES
from proxy.launch.plan import PROXY_VARIABLES, Plan, Unguardable, merged, parse_settings, read_settings, table

BASE_URL = "ANTHROPIC_BASE_URL"
MANAGED = Path(
    {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}.get(
        sys.platform, "/etc/claude-code"
    )
)
_ENVIRONMENT = "the environment"
_OVERRIDDEN = (*PROXY_VARIABLES, *CA_VARIABLES, "NODE_OPTIONS")


class Layer(NamedTuple):
    source: str
    variables: Json
    from_project: bool = False
    is_managed: bool = False


def prepare(plan: Plan) -> None:
    """Where its settings would replace our variables, `--settings` puts them back."""
    own = _settings_option(plan)
    deciding, needs_settings = deciding_layers(plan), False
    for name, layer in deciding.items():
        value = str(layer.variables[name])
        if name == "ANTHROPIC_UNIX_SOCKET" and value:
            raise Unguardable(f"{layer.source} sets {name}", "Remove that setting")
        if name.startswith("AWS_") and (not layer.from_project or _trusts_project(plan)):
            plan.environ[name] = value  # The proxy has to sign as Claude Code does.
        for _, url in discovery.in_variables({name: value}):
            discovery.add(plan, url, f"{name} in {layer.source}")
        is_ours = name.upper() in _OVERRIDDEN or (name == BASE_URL and plan.settings.upstream)
        if layer.source == _ENVIRONMENT or not is_ours:
            continue
        if layer.is_managed:
            if name.upper() in (*PROXY_VARIABLES, BASE_URL):
                raise Unguardable(f"{layer.source} sets {name}", "Point it at `callgate serve`")
            continue
        needs_settings = True
        if not layer.from_project or _trusts_project(plan):
            plan.environ[name] = value  # It is now the proxy that has to reach the provider.
        elif name.upper() == "ALL_PROXY":
            plan.environ.setdefault(name, "")  # So that ours replaces it.
    if needs_settings:
        _remove_settings_option(plan)
        path = plan.scratch / "settings.json"  # Not on the command line, since the user's own may hold keys.
        kept = {BASE_URL} if not plan.settings.upstream else set()
        plan.files[path] = lambda ours: json.dumps(
            merged(own, {"env": {name: ours[name] for name in ours.keys() - kept}})
        )
        plan.arguments[:0] = "--settings", str(path)


def deciding_layers(plan: Plan) -> dict[str, Layer]:
    """For each variable, the place whose value Claude Code takes."""
    managed = MANAGED / "managed-settings.json", *sorted(MANAGED.glob("managed-settings.d/*.json"))
    layers = [
        Layer(_ENVIRONMENT, dict(plan.environ)),
        Layer(".claude.json", table(_state(plan), "env")),
        *_settings_files(plan),
        Layer("--settings", table(_settings_option(plan), "env")),
        *(Layer(str(path), _variables_in(path), is_managed=True) for path in managed),
    ]
    return {name: layer for layer in layers for name in layer.variables}


def _state(plan: Plan) -> Json:
    return read_settings(plan.folder("CLAUDE_CONFIG_DIR", "") / ".claude.json", json.loads)


def _settings_files(plan: Plan) -> list[Layer]:
    sources = (plan.values("--setting-sources") or ["user,project,local"])[-1]
    user, here = plan.folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json", Path.cwd()
    files = [
        ("user", user),
        ("project", here / ".claude/settings.json"),
        ("local", here / ".claude/settings.local.json"),
        ("local", plan.repository / ".claude/settings.local.json"),
    ]
    return [Layer(str(path), _variables_in(path), path != user) for name, path in files if name in sources]


def _variables_in(path: Path) -> Json:
    return table(read_settings(path, json.loads), "env")


def _remove_settings_option(plan: Plan) -> None:
    """Only the last `--settings` counts, so the user's own must move into ours."""
    while found := [at for at, word in enumerate(plan.options) if word.partition("=")[0] == "--settings"]:
        del plan.arguments[found[0] : found[0] + (1 if "=" in plan.arguments[found[0]] else 2)]


def _settings_option(plan: Plan) -> Json:
    if not (given := plan.values("--settings")):
        return {}
    if given[-1].lstrip().startswith("{"):
        return parse_settings(given[-1], json.loads, "--settings")
    if not Path(given[-1]).exists():
        raise StartupError(f"--settings: there is no file {given[-1]}")
    return read_settings(Path(given[-1]), json.loads)


def _trusts_project(plan: Plan) -> bool:
    """Whether Claude Code would obey the project's settings without asking first."""
    here, state = Path.cwd(), _state(plan)
    accepted = (
        table(state, "projects", str(path)).get("hasTrustDialogAccepted") for path in (here, *here.parents)
    )
    return not {"-p", "--print"}.isdisjoint(plan.options) or any(accepted)
