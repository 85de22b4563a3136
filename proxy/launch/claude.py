"""Claude Code. Its settings files outrank the environment, and `--settings` outranks all but managed ones."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from policy.types import Json
from proxy.common.errors import StartupError
from proxy.launch.plan import Plan, merged, parse_settings, read_settings, table

BASE_URL = "ANTHROPIC_BASE_URL"
FOUNDRY_URL, FOUNDRY_RESOURCE = "ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_RESOURCE"
MANAGED = Path(
    {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}.get(
        sys.platform, "/etc/claude-code"
    )
)
_CLOUDS = ("BEDROCK", "VERTEX", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
_DETOURS = ("ANTHROPIC_UNIX_SOCKET", *(f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLOUDS))
_TRANSPORT = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "NODE_EXTRA_CA_CERTS")


class Layer(NamedTuple):
    source: str
    variables: Json
    from_project: bool = False


def prepare(plan: Plan) -> None:
    own = _take_settings_option(plan)
    state = read_settings(plan.folder("CLAUDE_CONFIG_DIR", "") / ".claude.json", json.loads)
    layers = [
        Layer("the environment", dict(plan.environ)),
        Layer(".claude.json", table(state, "env")),
        *_settings_files(plan),
        Layer("--settings", table(own, "env")),
        *_managed_files(),
    ]
    deciding = {name: layer for layer in layers for name in layer.variables}
    trusted = _trusts_project(plan, state)
    for name, layer in deciding.items():
        value = str(layer.variables[name])
        if name in _DETOURS and _is_on(value):
            raise StartupError(
                f"{layer.source} sets {name}, with which Claude Code would go around the proxy"
            )
        if name.upper() in _TRANSPORT and (trusted or not layer.from_project):
            plan.environ[name] = value  # It is now the proxy that has to reach the provider.
    values = {name: str(layer.variables[name]) for name, layer in deciding.items()}
    on_foundry = _is_on(values.get("CLAUDE_CODE_USE_FOUNDRY", ""))
    variable = FOUNDRY_URL if on_foundry else BASE_URL
    named_by, url = variable, values.get(variable)
    if on_foundry and not url:
        named_by, url = FOUNDRY_RESOURCE, _foundry_url(values.get(FOUNDRY_RESOURCE, ""))
    source, _, from_project = deciding.get(named_by, layers[0])
    if from_project and not (trusted or plan.upstream):
        raise StartupError(
            f"{source} sets {named_by}, and Claude Code does not trust this folder yet. "
            "If your key should go there, name it with --upstream"
        )
    routed = {variable: plan.route_main(url, f"{named_by} in {source}", "")}
    if on_foundry:
        routed[FOUNDRY_RESOURCE] = ""  # Claude Code refuses to have both.
    plan.variables |= routed
    path = plan.scratch / "settings.json"  # Not on the command line, since the user's own may hold keys.
    plan.files[path] = json.dumps(merged(own, {"env": routed | plan.no_proxy}))
    plan.arguments[:0] = "--settings", str(path)


def _is_on(value: str) -> bool:
    return value.lower() not in ("", "0", "false", "no", "off")


def _foundry_url(resource: str) -> str:
    if not resource:
        raise StartupError(f"Claude Code is set to Foundry, which needs {FOUNDRY_URL} or {FOUNDRY_RESOURCE}")
    return f"https://{resource}.services.ai.azure.com/anthropic"


def _settings_files(plan: Plan) -> list[Layer]:
    sources = (plan.values("--setting-sources") or ["user,project,local"])[-1]
    user, here = plan.folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json", Path.cwd()
    repository = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    files = [
        ("user", user),
        ("project", here / ".claude/settings.json"),
        ("local", here / ".claude/settings.local.json"),
        ("local", repository / ".claude/settings.local.json"),
    ]
    return [Layer(str(path), _variables_in(path), path != user) for name, path in files if name in sources]


def _managed_files() -> Iterator[Layer]:
    for path in MANAGED / "managed-settings.json", *sorted(MANAGED.glob("managed-settings.d/*.json")):
        variables = _variables_in(path)
        for name in filter(variables.get, (BASE_URL, FOUNDRY_URL, FOUNDRY_RESOURCE)):
            raise StartupError(f"{path} sets {name}, which nothing overrides. Point it at `callgate serve`")
        yield Layer(str(path), variables)


def _variables_in(path: Path) -> Json:
    return table(read_settings(path, json.loads), "env")


def _take_settings_option(plan: Plan) -> Json:
    """Only the last `--settings` counts, so the user's own must move into ours."""
    given = plan.values("--settings")
    while found := [at for at, word in enumerate(plan.options) if word.partition("=")[0] == "--settings"]:
        del plan.arguments[found[0] : found[0] + (1 if "=" in plan.arguments[found[0]] else 2)]
    if not given:
        return {}
    if given[-1].lstrip().startswith("{"):
        return parse_settings(given[-1], json.loads, "--settings")
    if not Path(given[-1]).exists():
        raise StartupError(f"--settings: there is no file {given[-1]}")
    return read_settings(Path(given[-1]), json.loads)


def _trusts_project(plan: Plan, state: Json) -> bool:
    """Whether Claude Code would obey the project's settings without asking first."""
    here = Path.cwd()
    accepted = (
        table(state, "projects", str(path)).get("hasTrustDialogAccepted") for path in (here, *here.parents)
    )
    return not {"-p", "--print"}.isdisjoint(plan.options) or any(accepted)
