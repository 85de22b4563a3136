"""`callgate policy`: tools for the author of a policy."""

import json
import sys
from pathlib import Path

import click

from policy import ConfigError
from policy.authoring.examples import run_examples
from policy.authoring.lint import warnings
from policy.reference import json_schema
from proxy.cli._policy import above_option, load_policy, policy_option
from proxy.cli._rules import rules
from proxy.cli._signing import key, keygen, sign
from proxy.cli._store import BadInput, exiting_on, printable
from proxy.processors.loading import built_in_classes, processors_of
from proxy.settings.paths import policy_file


@click.group(commands=[rules, sign, keygen, key])
def command() -> None:
    """List the rules, and check, test, sign and describe policy files."""


@command.command()
@click.argument("file", required=False)
@policy_option
@above_option
def validate(file: str | None, policy_path: str | None, above: Path | None) -> None:
    """Load a policy as the proxy would. Exits with 2 and names the line if it is faulty."""
    policy = load_policy(file or policy_path, above)
    with exiting_on(ConfigError, kind=BadInput):
        processors_of(policy)
    layer = policy.layers[-1]
    for warning in warnings(layer):
        click.echo(printable(f"Warning: {warning}"), err=True)
    own = len(layer.rules)
    counts = f"{own} rule{'' if own == 1 else 's'} of its own, {len(layer.pack_rules)} from packs"
    click.echo(printable(f"{layer.document.name} is valid: {counts}, revision {policy.revision}."))


@command.command()
@click.argument("file", required=False)
@policy_option
@above_option
def test(file: str | None, policy_path: str | None, above: Path | None) -> None:
    """Judge the examples in a policy's rules. Exits with 1 if one gets another verdict.

    With no policy file, runs the examples of the default packs.
    """
    policy = load_policy(file or policy_path, above)
    layer = policy.layers[-1]
    entries = layer.rules if policy_file(file or policy_path) else layer.pack_rules
    outcomes = list(run_examples(lambda _: policy, entries))
    failed = [outcome for outcome in outcomes if outcome.fault]
    for outcome in failed:
        click.echo(printable(f"{outcome.source}: {outcome.rule}: {outcome.fault}"))
        click.echo(printable(f"    {outcome.call.tool} {json.dumps(outcome.call.arguments)}"))
    summary = f"{len(outcomes) - len(failed)} examples passed, {len(failed)} failed."
    click.echo(summary if outcomes else 'No rule has "examples", so nothing was tested.')
    sys.exit(1 if failed else 0)


@command.command()
def schema() -> None:
    """Print the policy file's JSON Schema, for editors."""
    click.echo(json.dumps(json_schema(built_in_classes()), indent=2))
