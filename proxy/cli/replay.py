"""`callgate replay`: what a new policy would have done differently."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from policy import ConfigError, Policy
from proxy.active_policy.dry_run import Effect
from proxy.active_policy.manager import PolicyManager
from proxy.active_policy.source import DEFAULT
from proxy.cli._policy import above_option, load_policy, settings_of
from proxy.cli._store import COLOURS, BadInput, check_text, exiting_on, printable, store_option, with_store
from proxy.cli.log import moment
from proxy.policy_loader import loaded
from proxy.replay import Comparison, Replay, Report
from proxy.store import Filter, Record, Store

STEPS = 1000  # Of the progress bar.
LINE_EVERY = 0.1  # Of the job, where there is no terminal to draw a bar on.


@click.command(short_help="Show what a new policy would change for the logged calls.")
@click.option("--policy", "new", required=True, callback=check_text, metavar="FILE", help="The new policy.")
@click.option(
    "--against",
    envvar="CALLGATE_POLICY",
    callback=check_text,
    metavar="FILE",
    help="The policy in force, if the proxy was given one with --policy.",
)
@above_option
@click.option("--since", type=moment, metavar="WHEN", help="An age (15m, 2h, 7d) or an ISO date and time.")
@click.option("--until", type=moment, metavar="WHEN")
@click.option("--agent", multiple=True, metavar="NAME")
@click.option("--team", multiple=True, metavar="NAME")
@click.option(
    "--json", "as_json", is_flag=True, help="A line for each changed or unknown call, then the totals."
)
@store_option
def command(
    new: str, against: str | None, above: Path | None, as_json: bool, store_url: str | None, **filters: Any
) -> None:
    """Show which logged calls a new policy would judge differently, and by which rule. Nothing is run."""
    if above and not filters["team"]:
        raise click.UsageError("With --above, the policy is a team's: name that team with --team.")
    wanted = Filter(**{name: value for name, value in filters.items() if value != ()})
    draft, settings = load_policy(new, above), settings_of(against, store_url)
    if against:
        load_policy(against, None)  # A faulty one must not give way to the default.

    async def run(store: Store) -> Report:
        policies = await loaded(settings, store, viewing=True)
        teams = dict.fromkeys(filters["team"], draft) if above else {}
        drafted = policies.with_draft(Policy(draft.layers[:1]), teams)
        is_known = await _is_in_force(policies, store, None if above else draft)
        baseline = policies.own.layers[0].document.name if is_known else "the logged verdicts (see --against)"
        click.echo(printable(f"Comparing with {baseline}."), err=True)
        replay = Replay(drafted, policies if is_known else None, settings)
        if as_json:
            replay.listeners.append(_print_call)
        return await _with_progress(replay, store, wanted)

    with exiting_on(ConfigError, kind=BadInput):
        report = with_store(store_url, run)
    totals = {"calls": report.calls, "same": report.same, "changed": report.changed}
    totals["unknown"] = report.unknown
    click.echo(json.dumps(totals) if as_json else "\n".join(_lines(report)))


async def _is_in_force(policies: PolicyManager, store: Store, draft: Policy | None) -> bool:
    """False if the proxy seems to have a policy that is not known here, or if the draft is that very file."""
    document = policies.own.layers[0].document
    if document.name != DEFAULT.name:
        return not (draft and Path(draft.layers[0].document.name).resolve() == Path(document.name).resolve())
    return any(
        not policies.is_refused(last.team)
        and policies.of_caller(last.as_context())[0].revision == last.revision
        for last in (await store.search.page(Filter(kind="call"), limit=1, whole=True)).records
    )


async def _with_progress(replay: Replay, store: Store, wanted: Filter) -> Report:
    on_terminal, told = sys.stderr.isatty(), 0.0
    with click.progressbar(length=STEPS, label="Replaying", file=sys.stderr, hidden=not on_terminal) as bar:
        async for report in replay.run(store, wanted):
            bar.update(int(report.progress * STEPS) - bar.pos)
            if not on_terminal and told + LINE_EVERY <= report.progress < 1:
                told = report.progress
                click.echo(f"Replaying: {report.progress:.0%}, {report.calls:,} calls", err=True)
    return report


def _print_call(record: Record, found: Comparison) -> None:
    call = {name: getattr(record, name) for name in ("id", "time", "agent", "team", "tool", "arguments")}
    call |= {"was": found.was.name, "was_rule": found.was.rule}
    print(json.dumps(call | {"now": found.now.name, "now_rule": found.now.rule, "reason": found.reason}))


def _lines(report: Report) -> Iterator[str]:
    if not report.calls:
        yield "The log has no calls to replay."
        return
    totals = f"{report.changed:,} changed, {report.same:,} same, {report.unknown:,} unknown"
    yield f"Replayed {_calls(report.calls)}: {totals}."
    for change in report.changes:
        was, now = _effect(change.kind.was), _effect(change.kind.now)
        yield f"\n{was} -> {now}: {_calls(change.calls)}"
        for each in change.examples:
            yield printable("  " + "  ".join(filter(None, (each.id, each.agent, each.tool, each.gist))))
        if more := change.calls - len(change.examples):
            yield f"  and {more:,} more, which --json lists"
    for group in report.unknowns:
        yield f"\nunknown: {_calls(group.calls)}, as {group.kind.reason}"


def _effect(effect: Effect) -> str:
    rule = printable(f" [{effect.rule}]" if effect.rule else "")
    return click.style(effect.name, fg=COLOURS.get(effect.name)) + rule


def _calls(count: int) -> str:
    return f"{count:,} call{'' if count == 1 else 's'}"
