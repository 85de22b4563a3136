"""What the commands that read a policy have in common."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from policy import ConfigError, Context, Policy, load
from proxy.cli._store import BadInput, check_text, exiting_on, with_store
from proxy.settings.paths import policy_file, state_dir

if TYPE_CHECKING:
    from proxy.settings import Settings
    from proxy.store import Store

policy_option = click.option(
    "--policy",
    "policy_path",
    metavar="FILE",
    envvar="CALLGATE_POLICY",
    callback=check_text,
    show_envvar=True,
    help="[default: policy.yaml in the state folder, or else the built-in packs]",
)
above_option = click.option(
    "--above",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The organisation's policy, when the other is a team's.",
)


def load_policy(given: str | None, above: Path | None) -> Policy:
    with exiting_on(ConfigError, kind=BadInput):
        return load(policy_file(given), load(above) if above else None)


def settings_of(policy_path: str | None, store_url: str | None) -> "Settings":
    """What `serve` would have in this shell, for a command with `store_option`."""
    from proxy import settings

    options = {
        "policy": policy_path,
        "store": store_url,
        "fleet.console": os.environ.get("CALLGATE_ENROL") or None,
        "fleet.public_keys": tuple(os.environ.get("CALLGATE_TRUST", "").split()),
    }
    with exiting_on(ConfigError, ValueError, kind=BadInput):
        return settings.load(click.get_current_context().meta.get("config"), **options)


def configured_teams() -> list[str]:
    """The teams in the config file, if a command with `store_option` was given one."""
    from proxy import settings

    return list(settings.load(click.get_current_context().meta.get("config")).teams)


def policy_served(policy_path: str | None, store_url: str | None, context: Context) -> tuple[Policy, Context]:
    """What `serve` would judge this caller by, and the caller as it would name them."""
    is_set_up = store_url or "config" in click.get_current_context().meta or os.environ.get("CALLGATE_ENROL")
    if not (is_set_up or (state_dir() / "callgate.db").exists()):  # Spares the imports, and makes no store.
        return load_policy(policy_path, None), context
    from proxy.policy_loader import loaded

    settings = settings_of(policy_path, store_url)

    async def find(store: "Store") -> tuple[Policy, Context]:
        policies = await loaded(settings, store)
        named = policies.named(context)
        return policies.of_caller(named)[0], named

    with exiting_on(ConfigError, click.ClickException, kind=BadInput):
        return with_store(store_url, find, create=bool(settings.policy))
