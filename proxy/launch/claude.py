"""Claude Code. Its settings files outrank the environment, and `--settings` outranks all but managed ones."""

import json
import sys
from pathlib import Path

from proxy.errors import StartupError
from proxy.launch.plan import Json, Plan, merged, parse_settings, read_settings, table

BASE_URL = "ANTHROPIC_BASE_URL"
MANAGED = Path(
    {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}.get(
        sys.platform, "/etc/claude-code"
    )
)
_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
_DETOURS = ("ANTHROPIC_UNIX_SOCKET", *(f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLOUDS))


def prepare(plan: Plan) -> None:
    own = _take_settings_option(plan)
    state = read_settings(plan.folder("CLAUDE_CONFIG_DIR", "") / ".claude.json", json.loads)
    sources = (plan.values("--setting-sources") or ["user,project,local"])[-1]
    files = {
        "user": plan.folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json",
        "project": Path(".claude/settings.json").absolute(),
        "local": Path(".claude/settings.local.json").absolute(),
    }
    layers = {"the environment": plan.environ, ".claude.json": table(state, "env")}
    layers |= {str(path): _variables_in(path) for name, path in files.items() if name in sources}
    layers["--settings"] = table(own, "env")
    for path in MANAGED / "managed-settings.json", *sorted(MANAGED.glob("managed-settings.d/*.json")):
        layers[str(path)] = _variables_in(path)
        if layers[str(path)].get(BASE_URL):
            raise StartupError(
                f"{path} sets {BASE_URL}, which nothing overrides. Point it at `callgate serve`"
            )

    def find(name: str) -> tuple[str, str]:
        return next(((s, str(env[name])) for s, env in reversed(layers.items()) if name in env), ("", ""))

    for name in _DETOURS:
        source, value = find(name)
        if value.lower() not in ("", "0", "false", "no", "off"):
            raise StartupError(f"{source} sets {name}, with which Claude Code would go around the proxy")
    source, url = find(BASE_URL)
    from_project = source in (str(files["project"]), str(files["local"])) and source != str(files["user"])
    if from_project and not plan.upstream and not _trusts_project(plan, state):
        raise StartupError(
            f"{source} sets {BASE_URL}, and Claude Code does not trust this folder yet. "
            "If your key should go there, name it with --upstream"
        )
    plan.variables[BASE_URL] = plan.route_main(url.strip(), f"{BASE_URL} in {source}", "")
    ours = {
        name: plan.variables[name] for name in (BASE_URL, "NO_PROXY", "no_proxy") if name in plan.variables
    }
    path = plan.scratch / "settings.json"  # Not on the command line, since the user's own may hold keys.
    plan.files[path] = json.dumps(merged(own, {"env": ours}))
    plan.arguments[:0] = "--settings", str(path)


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
