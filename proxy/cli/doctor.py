"""`callgate doctor`."""

import functools
import json
import logging
import sys
from collections.abc import Callable, Iterable
from typing import Any

import click
import msgspec

from policy import ConfigError
from proxy.cli._options import with_settings
from proxy.cli._store import printable
from proxy.common import eventloop
from proxy.doctor import examine
from proxy.doctor.findings import Finding
from proxy.doctor.local import CONFIG
from proxy.settings import Settings

COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}


def _reporting_bad_config(run: Callable[..., None]) -> Callable[..., None]:
    """For other commands a faulty config is an error. Here it is the first finding."""

    @functools.wraps(run)
    def wrapper(**given: Any) -> None:
        try:
            run(**given)
        except click.ClickException as error:
            if not isinstance(fault := error.__context__, ConfigError):
                raise
            fix = (
                f"Correct line {fault.line} of the file." if fault.line else "Give --config a readable file."
            )
            finding = CONFIG.failed(fault, f"{fix} The other checks need it.")
            _show(finding, given["as_json"])
            _finish([finding], given["as_json"])

    return wrapper


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("agent", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--json", "as_json", is_flag=True, help="Print each finding as a line of JSON.")
@_reporting_bad_config
@with_settings
def command(settings: Settings, as_json: bool, agent: tuple[str, ...]) -> None:
    """Check the set-up, and say how to mend it. Give it the options that `serve` has.

    With a command, say what `callgate run` would guard, without starting it. Exits with 1 if a check failed.
    """
    logging.disable()  # The findings say the same.

    async def run() -> list[Finding]:
        return [_show(finding, as_json) async for finding in examine(settings, agent)]

    _finish(eventloop.run(run()), as_json)


def _show(finding: Finding, as_json: bool) -> Finding:
    if as_json:
        click.echo(json.dumps(msgspec.structs.asdict(finding)))
        return finding
    status = click.style(f"{finding.status:8}", fg=COLOURS[finding.status])
    click.echo(f"{status} {finding.topic:13} {printable(finding.text)}")
    if finding.fix:
        click.echo(f"{'':22} Fix: {printable(finding.fix)}")
    return finding


def _finish(findings: Iterable[Finding], as_json: bool) -> None:
    failed = sum(finding.status == "failed" for finding in findings)
    if not as_json:
        click.echo(
            f"\n{failed} {'check' if failed == 1 else 'checks'} failed." if failed else "\nNo check failed."
        )
    sys.exit(1 if failed else 0)
