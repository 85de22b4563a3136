"""`callgate replay`: what a new policy would have done differently."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from policy import ConfigError, Decision
from proxy import settings
from proxy.cli._policy import above_option, load_policy
from proxy.cli._store import COLOURS, BadInput, check_text, exiting_on, printable, store_option, with_store
from proxy.cli.log import moment
from proxy.replay import Replay, Report, logged_verdict
from proxy.store import Filter, Record, Store

STEPS = 1000  # Of the progress bar.
LINE_EVERY = 0.1  # Of the job, where there is no terminal to draw a bar on.


@click.command(short_help="Show what a new policy would change for the logged calls.")
@click.option("--policy", "new", required=True, callback=check_text, metavar="FILE", help="The new policy.")
@above_option
@click.option("--since", type=moment, metavar="WHEN", help="An age (15m, 2h, 7d) or an ISO date and time.")
@click.option("--until", type=moment, metavar="WHEN")
@click.option("--agent", multiple=True, metavar="NAME")
@click.option("--team", multiple=True, metavar="NAME")
@click.option(
    "--json", "as_json", is_flag=True, help="A line for each changed or unknown call, then the totals."
)
@store_option
def command(new: str, above: Path | None, as_json: bool, store_url: str | None, **filters: Any) -> None:
    """Show which logged calls a new policy would judge differently, and by which rule. Nothing is run."""
    if above and not filters["team"]:
        raise click.UsageError("With --above, the policy is a team's: name that team with --team.")
    wanted = Filter(**{name: value for name, value in filters.items() if value != ()})
    config = settings.load(click.get_current_context().meta.get("config"), store=store_url)
    with exiting_on(ConfigError, kind=BadInput):
        replay = Replay(load_policy(new, above), config)
        if as_json:
            replay.listeners.append(_print_call)
        report = with_store(store_url, lambda store: _with_progress(replay, store, wanted))
    totals = {"calls": report.calls, "same": report.same, "changed": report.changed}
    totals["unknown"] = sum(report.unknown.values())
    click.echo(json.dumps(totals) if as_json else "\n".join(_lines(report)))


async def _with_progress(replay: Replay, store: Store, wanted: Filter) -> Report:
    on_terminal, told = sys.stderr.isatty(), 0.0
    with click.progressbar(length=STEPS, label="Replaying", file=sys.stderr, hidden=not on_terminal) as bar:
        async for report in replay.run(store, wanted):
            bar.update(int(report.progress * STEPS) - bar.pos)
            if not on_terminal and told + LINE_EVERY <= report.progress < 1:
                told = report.progress
                click.echo(f"Replaying: {report.progress:.0%}, {report.calls:,} calls", err=True)
    return report


def _print_call(record: Record, outcome: Decision | str) -> None:
    call = {name: getattr(record, name) for name in ("id", "time", "agent", "team", "tool", "arguments")}
    call |= {"was": logged_verdict(record), "was_rule": record.rule}
    if isinstance(outcome, str):
        print(json.dumps(call | {"now": "unknown", "now_rule": "", "reason": outcome}))
    else:
        print(json.dumps(call | {"now": outcome.verdict, "now_rule": outcome.rule, "reason": outcome.reason}))


def _lines(report: Report) -> Iterator[str]:
    if not report.calls:
        yield "The log has no calls to replay."
        return
    totals = f"{report.changed:,} changed, {report.same:,} same, {sum(report.unknown.values()):,} unknown"
    yield f"Replayed {_calls(report.calls)}: {totals}."
    for change in report.changes:
        was, now = _verdict(change.was, change.was_rule), _verdict(change.now, change.now_rule)
        yield f"\n{was} -> {now}: {_calls(change.calls)}"
        for each in change.examples:
            yield printable("  " + "  ".join(filter(None, (each.id, each.agent, each.tool, each.gist))))
        if more := change.calls - len(change.examples):
            yield f"  and {more:,} more, which --json lists"
    for cause, count in report.unknown.items():
        yield f"\nunknown: {_calls(count)}, as {cause}"


def _verdict(verdict: str, rule: str) -> str:
    return click.style(verdict, fg=COLOURS[verdict]) + printable(f" [{rule}]" if rule else "")


def _calls(count: int) -> str:
    return f"{count:,} call{'' if count == 1 else 's'}"
