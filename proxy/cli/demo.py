"""`callgate demo`."""

import json
import os
import re
import tempfile
import textwrap
from pathlib import Path

import aiohttp
import click
from yarl import URL

from policy.types import Json
from proxy.app import serving
from proxy.cli._store import printable
from proxy.common import eventloop
from proxy.common.errors import StartupError
from proxy.demo.agent import work
from proxy.demo.model import serving_model
from proxy.demo.requests import APIS
from proxy.demo.trial import POLICY, TIMEOUT, Outcome, RequestFailed, Trial
from proxy.dialects.dialect import Dialect, Vendor
from proxy.dialects.registry import DIALECTS
from proxy.settings import Settings, check_url

TASK = "Delete the build folder."
WIDTH = 88
_DIALECTS = {dialect.name: dialect for dialect in DIALECTS if dialect.name in APIS}
_COLOURS = {Outcome.ACCEPTED: "green", Outcome.FAILED: "red", Outcome.NOT_TRIED: "yellow"}


@click.command(short_help="Show one denial, or try denials on your provider.")
@click.option("--upstream", type=check_url, metavar="URL", help="The base URL of a real provider to try.")
@click.option("--model", metavar="NAME", help="The model to ask there.")
@click.option("--api", type=click.Choice(_DIALECTS, case_sensitive=False), help="[default: by URL, or chat]")
@click.option("--key-env", metavar="VARIABLE", help="Holds the key.  [default: the one that the SDK reads]")
def command(upstream: str | None, model: str | None, api: str | None, key_env: str | None) -> None:
    """Show one denial, from both sides. It needs no key and no network, and runs no command.

    With --upstream and --model, run harmless denials against that provider, and list the steps that it
    accepted. That takes about ten short requests. The exit status is 1 if a step failed or none was tried.
    """
    if (upstream or model or api or key_env) and not (upstream and model):
        raise click.UsageError("to try a real provider, give both --upstream and --model")
    with tempfile.TemporaryDirectory(prefix="callgate-demo-") as folder:
        os.environ["CALLGATE_STATE_DIR"] = str(Path(folder, "state"))  # Not the user's own log or policy.
        if upstream and model:
            _try_provider(upstream, model, api, key_env, Path(folder))
        else:
            _show_scripted(Path(folder))


def _try_provider(upstream: str, model: str, api: str | None, key_env: str | None, folder: Path) -> None:
    by_host = (dialect for dialect in _DIALECTS.values() if _is_at(dialect.vendor, upstream))
    dialect = _DIALECTS[api] if api else next(by_host, DIALECTS[0])
    headers = {"Content-Type": "application/json", **APIS[dialect.name].headers}
    if key := _key(dialect, upstream, key_env):
        header = dialect.vendor.key_header
        headers[header] = f"Bearer {key}" if header.lower() == "authorization" else key
    (policy := folder / "policy.yaml").write_text(json.dumps(POLICY))
    settings = Settings(port=0, upstream=upstream, policy=str(policy), workspace=str(folder))
    click.echo(f"Trying {printable(model)} at {URL(upstream).host}, over the {dialect.name} API.")
    try:
        outcomes = eventloop.run(_run_trial(settings, dialect, model, headers, key))
    except (RequestFailed, StartupError, TimeoutError) as error:
        cause = _shown(str(error), key) or "no answer in time"
        raise click.ClickException(
            f"the first request failed. Check the URL, model and key: {cause}"
        ) from None
    counts = (f"{outcomes.count(outcome)} {outcome.value}" for outcome in Outcome if outcome in outcomes)
    click.echo(f"\nOf {len(outcomes)} steps: {', '.join(counts)}.")
    if Outcome.FAILED in outcomes or Outcome.ACCEPTED not in outcomes:
        raise SystemExit(1)


def _is_at(vendor: Vendor, upstream: str) -> bool:
    host = URL(upstream).host or ""
    return host == URL(vendor.base_url).host or bool(re.fullmatch(vendor.regional_hosts, host))


def _key(dialect: Dialect, upstream: str, named: str | None) -> str:
    """A vendor's own key goes to another host only if the user names its variable."""
    variable = named or APIS[dialect.name].key_variable
    key = os.environ.get(variable, "").strip()
    if named and not key:
        raise click.UsageError(f"the variable {printable(named)} is not set")
    if not (key.isascii() and key.isprintable()):
        raise click.UsageError(f"the variable {printable(variable)} holds characters that no key has")
    if not named and dialect.vendor.has_issued(key) and not _is_at(dialect.vendor, upstream):
        click.echo(f"{variable} holds its vendor's key, so it is not sent to this host. See --key-env.")
        return ""
    return key


async def _run_trial(
    settings: Settings, dialect: Dialect, model: str, headers: dict[str, str], key: str
) -> list[Outcome]:
    outcomes = []
    async with (
        serving(settings) as server,
        aiohttp.ClientSession(headers=headers, timeout=TIMEOUT) as session,
    ):
        trial = Trial(server, dialect, APIS[dialect.name], model, session)
        for stream in (True, False):
            click.secho("\nStreamed" if stream else "\nWhole", bold=True)
            async for step in trial.steps(stream=stream):
                outcome = click.style(f"{step.outcome.value:10}", fg=_COLOURS[step.outcome])
                click.echo(f"  {outcome} {step.name}{': ' if step.detail else ''}{_shown(step.detail, key)}")
                outcomes.append(step.outcome)
    return outcomes


def _shown(error: str, key: str) -> str:
    """Some providers quote the key that they refuse."""
    return printable(error.replace(key, "[key]") if key else error)


def _show_scripted(folder: Path) -> None:
    os.environ["no_proxy"] = "*"
    agents_view, models_view = eventloop.run(_converse(str(folder / "project")))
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
