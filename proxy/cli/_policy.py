"""What the commands that read a policy have in common."""

from pathlib import Path

import click

from policy import ConfigError, Policy, load
from proxy.cli._store import printable
from proxy.paths import policy_file

policy_option = click.option(
    "--policy",
    "policy_path",
    metavar="FILE",
    envvar="CALLGATE_POLICY",
    show_envvar=True,
    help="[default: policy.yaml in the state folder, or else the built-in packs]",
)
above_option = click.option(
    "--above",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The organisation's policy, when the other is a team's.",
)


class BadInput(click.ClickException):
    """Exits with 2, as a usage error does, so that 1 always means a denial or a failed example."""

    exit_code = 2


def load_policy(given: str | None, above: Path | None) -> Policy:
    try:
        return load(policy_file(given), load(above) if above else None)
    except ConfigError as error:
        raise BadInput(printable(str(error))) from None
