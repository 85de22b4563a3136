"""Where callgate keeps its files."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

if TYPE_CHECKING:
    from proxy.settings import Settings


def state_dir() -> Path:
    folder = os.environ.get("CALLGATE_STATE_DIR") or platformdirs.user_data_dir("callgate", appauthor=False)
    return Path(folder).expanduser().absolute()


def default_policy_file() -> Path:
    """Outside any workspace, so that a checked-out project cannot bring its own policy."""
    return state_dir() / "policy.yaml"


def policy_file(given: Path | str | None) -> Path | None:
    """The policy in force: the one named, else the state folder's. None means the default packs."""
    if given:
        return Path(given)
    default = default_policy_file()
    return default if default.exists() else None


def own_paths(settings: "Settings") -> tuple[str, ...]:
    """The files through which an agent could change or impersonate this proxy. Policy keeps it from them."""
    from proxy.settings.key_sources import key_sources

    store = (settings.store or "").removeprefix("sqlite://")
    named = [
        *(str(state_dir()), settings.policy, settings.config, settings.log.signing_key, _log_file()),
        *(store + ending for ending in ("", "-wal", "-shm", ".key", ".journal") if store),
        *(settings.fleet.signing_key, settings.fleet.bundle, settings.tls and settings.tls.key),
        *(
            settings.ca and settings.ca.key,
            settings.console.oidc and settings.console.oidc.client_secret_file,
        ),
        settings.teams_file,
        *(team.policy for team in settings.teams.values()),
        *(issuer.jwks_file for issuer in settings.identity.issuers),
        *(source.file for source in key_sources(settings).values()),
    ]
    return tuple(str(Path(path).expanduser().absolute()) for path in named if path and "://" not in path)


def _log_file() -> str | None:
    """The file that takes this process's messages, among them the console's login link."""
    path = os.path.realpath("/dev/stderr")
    return path if os.path.isfile(path) and not path.startswith("/dev/") else None
