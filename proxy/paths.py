"""Where callgate keeps its files."""

import os
from pathlib import Path

import platformdirs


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
