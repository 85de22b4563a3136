"""opencode. It has many config files and a catalogue of providers, so it is asked what they come to."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

from policy.types import Json
from proxy.common.errors import StartupError
from proxy.launch.plan import Plan, merged, parse_settings, table

OVERRIDES = "OPENCODE_CONFIG_CONTENT"  # Outranks the user's and the project's files.
_READS_A_VARIABLE = {"@ai-sdk/openai": "OPENAI_BASE_URL", "@ai-sdk/anthropic": "ANTHROPIC_BASE_URL"}
_HIDDEN = "***"  # How opencode shows a URL that holds a credential.
_ANSWER_SECONDS = 120


def prepare(plan: Plan) -> None:
    if plan.values("--attach") or plan.options[:1] == ["attach"]:
        raise StartupError(
            "an attached opencode uses its server's model. Run `opencode serve` under callgate"
        )
    # One after the other, since on a first start both would create opencode's database.
    config, catalogue = _ask(plan, "debug config"), _ask(plan, "models --verbose")
    configured = table(parse_settings(config, json.loads, "opencode's config"), "provider")
    routed = {}
    for name, models in _models_by_provider(catalogue).items():
        if route := _route(plan, name, table(configured, name, "options").get("baseURL"), models):
            routed[name] = route
        else:
            plan.notes.append(
                f"opencode's provider {name} is off: it needs a baseURL, with no credential in it."
            )
    own = parse_settings(plan.environ.get(OVERRIDES, ""), json.loads, OVERRIDES)
    # A provider that is connected later would not be routed, so only these are enabled.
    plan.variables[OVERRIDES] = json.dumps(
        merged(own, {"provider": routed, "enabled_providers": list(routed)})
    )


def _ask(plan: Plan, words: str) -> str:
    folders = [*plan.values("--dir"), *plan.options[:1]]
    project = next((folder for folder in folders if folder != "run" and Path(folder).is_dir()), None)
    answer = plan.scratch / words  # A pipe would lose the end of a long answer.
    try:
        with answer.open("wb") as output:
            subprocess.run(
                [*plan.program, *words.split()],
                env=plan.environ,
                cwd=project,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                timeout=_ANSWER_SECONDS,
                check=True,
            )
    except subprocess.SubprocessError as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()
        raise StartupError(
            f"`opencode {words}` failed, so its providers are unknown: {said or error}"
        ) from None
    return answer.read_text(encoding="utf-8", errors="replace")


def _models_by_provider(catalogue: str) -> dict[str, dict[str, Json]]:
    """Each entry is a line `provider/model`, then that model as indented JSON."""
    providers: dict[str, dict[str, Json]] = defaultdict(dict)
    entries = re.findall(r"^([^\s/]+)/(.+)\n(\{\n(?: .*\n)*\})", catalogue, re.MULTILINE)
    for provider, model, details in entries:
        providers[provider][model] = table(parse_settings(details, json.loads, "opencode's models"), "api")
    return providers


def _route(plan: Plan, name: str, base_url: object, models: dict[str, Json]) -> Json | None:
    """A provider's config that sends its models through the proxy. None if their address is not known."""
    source, urls = f"opencode's provider {name}", {}
    for model, api in models.items():
        if url := base_url or api.get("url"):
            url = re.sub(r"\$\{(\w+)\}", lambda found: plan.environ.get(found[1], found[0]), str(url))
            if "${" in url or url == _HIDDEN:
                return None
            urls[model] = plan.route(url, source)
        elif variable := _READS_A_VARIABLE.get(api.get("npm", "")):
            urls[model] = plan.variables[variable].removesuffix("/v1") + "/v1"
        else:
            return None
    if len(set(urls.values())) == 1:
        return {"options": {"baseURL": urls.popitem()[1]}}
    return {"models": {model: {"provider": {"api": url}} for model, url in urls.items()}}
