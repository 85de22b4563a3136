"""The `callgate` command. Start at `main`, which imports only the subcommand that runs.

A subcommand is the click `command` in the module of its name. Modules that start with `_` hold shared parts.
"""

import io
import os
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from proxy.cli._store import BadInput, check_home, printable


class LazyGroup(click.Group):
    """Imports only the subcommand that runs, so that `check` does not wait for the server's libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:  # click suggests only from commands that are loaded.
            names = self.list_commands(ctx)
            raise click.NoSuchCommand(error.command_name, possibilities=names, ctx=ctx) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects.
        except OSError as error:  # Such as a state folder that cannot be entered, or a full disk.
            raise BadInput(printable(str(error))) from None


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="callgate")
def main() -> None:
    """Judge an AI agent's tool calls between the agent and its model.

    Start with `callgate demo`, and then `callgate run -- AGENT`.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot take every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    check_home(os.environ.get("CALLGATE_STATE_DIR", ""))
