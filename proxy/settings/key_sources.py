"""Where each provider key that the proxy holds is read from."""

import os

from proxy.common.errors import StartupError
from proxy.dialects.registry import VENDORS
from proxy.settings import Settings
from proxy.settings.identity import ProviderKeySettings

SHARED = "default"  # Names the upstream that serves every API, such as --upstream.
_VARIABLES = {SHARED: "CALLGATE_PROVIDER_KEY"} | {name: f"CALLGATE_{name.upper()}_KEY" for name in VENDORS}


def key_sources(settings: Settings) -> dict[tuple[str, str], ProviderKeySettings]:
    """Keyed by team and upstream name. The organisation's own keys have the team "" (empty)."""
    sources = {("", name): source for name, source in settings.provider_keys.items()}
    for name, variable in _VARIABLES.items():
        if file := os.environ.get(f"{variable}_FILE"):
            sources["", name] = ProviderKeySettings(file=os.path.abspath(file))
        elif os.environ.get(variable):
            sources["", name] = ProviderKeySettings(env=variable)
    for team, own in settings.teams.items():
        sources |= {(team, name): source for name, source in own.provider_keys.items()}
    return {(team, upstream_name(name)): source for (team, name), source in sources.items()}


def check_upstream_names(settings: Settings) -> None:
    """Raises StartupError for a key that no upstream would get."""
    upstreams = {*VENDORS, *([SHARED] if settings.upstream else [])}
    for entry in settings.upstreams:
        upstreams.add(upstream_name(f"/{entry.prefix}") if entry.prefix else entry.api or SHARED)
    for _, name in key_sources(settings):
        if name not in upstreams:
            known = ", ".join(sorted(upstreams))
            raise StartupError(
                f'a provider key is given for the upstream "{name}", but there are only {known}'
            )


def upstream_name(name: str) -> str:
    return f"/{name.strip('/')}" if name.startswith("/") else name
