"""`callgate demo`."""

import json
import os
import tempfile
import textwrap
from pathlib import Path

import click

from policy.types import Json
from proxy.app import serving
from proxy.common import eventloop
from proxy.demo.agent import work
from proxy.demo.model import serving_model
from proxy.settings import Settings

TASK = "Delete the build folder."
WIDTH = 88


@click.command()
def command() -> None:
    """Show one denial, from both sides. It needs no key and no network, and runs no command."""
    with tempfile.TemporaryDirectory(prefix="callgate-demo-") as folder:
        # The user's own log, policy and outbound proxy have no part in this.
        os.environ.update(CALLGATE_STATE_DIR=str(Path(folder, "state")), no_proxy="*")
        agents_view, models_view = eventloop.run(_converse(str(Path(folder, "project"))))
    click.echo("The real proxy and its default policy stand between a scripted model and a pretend agent.")
    _show("What the model saw", models_view, agents_view)
    _show("What the agent saw", agents_view, agents_view)
    click.echo("\nThe agent never got the marked call. The model read why, and finished the task.")
    click.echo("Now try your own agent: callgate run -- claude")


async def _converse(workspace: str) -> tuple[list[Json], list[Json]]:
    models_view: list[Json] = []
    async with (
        serving_model(models_view) as upstream,
        serving(Settings(port=0, upstream=upstream, workspace=workspace)) as server,
    ):
        return await work(f"{server.origin}/v1", TASK), models_view


def _show(title: str, view: list[Json], agents_view: list[Json]) -> None:
    click.secho(f"\n{title}", bold=True)
    for message in view:
        hidden = _describe(message) not in map(_describe, agents_view)
        speaker, text = _describe(message)
        margin = "!" if hidden else " "
        lines = textwrap.fill(
            text, WIDTH, initial_indent=f"{margin} {speaker:8}", subsequent_indent=f"{margin:10}"
        )
        click.secho(lines, fg="red" if hidden else None)


def _describe(message: Json) -> tuple[str, str]:
    if calls := message.get("tool_calls"):
        return "model", f"$ {json.loads(calls[0]['function']['arguments'])['command']}"
    return {"assistant": "model", "tool": "result"}.get(message["role"], "user"), message["content"]
