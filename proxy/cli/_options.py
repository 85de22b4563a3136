"""The options that `serve`, `run` and their kin share, gathered into one `Settings`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from policy.schema.yamlfile import ConfigError
from policy.types import Mode
from proxy import settings
from proxy.cli._store import check_text
from proxy.common.errors import StartupError
from proxy.settings.fleet import check_console, check_public_key
from proxy.settings.host_patterns import check_model_host
from proxy.store import StoreUnavailable

_PORT = click.IntRange(0, 65535)
_PATH = click.Path(resolve_path=False)
_OPTIONS: dict[str, dict[str, Any]] = {
    "host": {"metavar": "ADDRESS", "help": "Where to listen.  [default: 127.0.0.1]"},
    "port": {"type": _PORT, "metavar": "PORT", "help": "0 picks a free one.  [default: 8787]"},
    "upstream": {
        "type": settings.check_url,
        "metavar": "URL",
        "help": "The base URL that the agent used before.  [default: each API's vendor]",
    },
    "model_host": {
        "type": check_model_host,
        "multiple": True,
        "metavar": "HOST",
        "help": "One more host that serves models, whose traffic is judged. May be a glob, or have a port.",
    },
    "policy": {
        "type": _PATH,
        "metavar": "FILE",
        "help": "[default: the state folder's, or the default packs]",
    },
    "config": {"type": click.Path(path_type=Path), "metavar": "FILE", "help": "All other settings."},
    "mode": {"type": click.Choice(Mode, case_sensitive=False), "help": "[default: enforce]"},
    "workspace": {"type": _PATH, "metavar": "DIR", "help": "The folder that the agent works in."},
    "workers": {"type": click.IntRange(1, 256), "metavar": "N", "help": "Processes.  [default: 1]"},
    "store": {"metavar": "URL", "help": "A SQLite file or postgresql://...  [default: in the state folder]"},
    "console_port": {"type": _PORT, "metavar": "PORT", "help": "[default: 8788, or a free one]"},
    "enrol": {
        "type": check_console,
        "metavar": "URL",
        "help": "A console to take policy from and report to, with CALLGATE_AGENT_KEY.",
    },
    "trust": {
        "type": check_public_key,
        "multiple": True,
        "metavar": "KEY",
        "help": "A public key that must have signed that policy.  [default: the console's, at first contact]",
    },
}
_SETTING_OF = {"enrol": "fleet.console", "trust": "fleet.public_keys", "model_host": "model_hosts"}


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the shared options. The command gets them as its first argument."""

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        options = {_SETTING_OF.get(name, name): given.pop(name) for name in _OPTIONS}
        try:
            command(settings.load(options.pop("config"), **options), **given)
        except (ConfigError, StartupError, StoreUnavailable) as error:
            raise click.ClickException(str(error)) from None

    decorated: Callable[..., None] = wrapper
    for name, details in reversed(_OPTIONS.items()):
        flag = f"--{name.replace('_', '-')}"
        variable = f"CALLGATE_{name.upper()}"
        option = click.option(flag, envvar=variable, show_envvar=True, callback=check_text, **details)
        decorated = option(decorated)
    return decorated
