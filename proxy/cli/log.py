"""`callgate log`: shows decisions."""

import asyncio
import time
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any, get_args

import click
from msgspec.structs import replace

from policy.schema.durations import seconds_in
from policy.types import Verdict
from proxy.cli._records import as_block, as_line, as_step
from proxy.cli._store import printable, store_option, with_store
from proxy.reporting import export
from proxy.store import Filter, Record, Store, StoreUnavailable, conversations, words
from proxy.store.outcomes import CALLS, NAMED
from proxy.store.records import Kind

DEFAULT_LIMIT = 50


def moment(text: str) -> float:
    if (age := seconds_in(text)) is not None:
        return time.time() - age
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not an age such as 15m or 7d, or a time such as 2027-01-31T09:00"
        ) from None


def last_moment(text: str) -> float:
    """A date alone includes all of its day."""
    with suppress(ValueError, OverflowError):
        text = str(date.fromisoformat(text.strip()) + timedelta(1))
    return moment(text)


@click.command()
@click.argument("decision_id", required=False)
@click.option(
    "--outcome", "outcomes", multiple=True, type=click.Choice([*map(str, NAMED)], case_sensitive=False)
)
@click.option("--verdict", multiple=True, type=click.Choice([*map(str, Verdict)], case_sensitive=False))
@click.option("--kind", multiple=True, type=click.Choice(get_args(Kind), case_sensitive=False))
@click.option("--rule", multiple=True, metavar="ID")
@click.option("--tool", multiple=True, metavar="NAME")
@click.option("--agent", multiple=True, metavar="NAME")
@click.option("--team", multiple=True, metavar="NAME")
@click.option("--subject", multiple=True, metavar="ID")
@click.option("--run", multiple=True, metavar="ID", help="One `callgate run`.")
@click.option("--conversation", metavar="ID", help="The conversation of a decision, or one by its own id.")
@click.option(
    "--since", "--from", type=moment, metavar="WHEN", help="An age (15m, 2h, 7d), a date, or an ISO time."
)
@click.option("--until", type=moment, metavar="WHEN", help="Before this.")
@click.option("--to", type=last_moment, metavar="DATE", help="Up to the end of this day.")
@click.option(
    "--search", "text", default="", metavar="WORDS", help="Words in the arguments, names or reasons."
)
@click.option("-n", "--limit", type=click.IntRange(0, 10**9), metavar="N", help="Only the latest N matches.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new matches, and what becomes of them.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line, and every match.")
@click.option("--csv", "as_csv", is_flag=True, help="CSV for a spreadsheet, and every match.")
@store_option
def command(
    decision_id: str | None,
    conversation: str | None,
    limit: int | None,
    follow: bool,
    as_json: bool,
    as_csv: bool,
    store_url: str | None,
    **filters: Any,
) -> None:
    """Show the latest 50 decisions, or one in full.

    A filter that is given twice matches either value.
    """
    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    is_export = as_json or as_csv
    asked = _filter_of(**filters)
    if limit is None and not (is_export or conversation):
        limit = DEFAULT_LIMIT

    def show(records: list[Record]) -> None:
        if is_export:
            click.echo((export.csv_rows if as_csv else export.json_lines)(records), nl=False)
        else:
            click.echo("\n".join(map(as_step if conversation else as_line, records)))

    async def show_one(store: Store, id_: str) -> None:
        record = await store.search.get(id_)
        if record is None:
            raise click.ClickException(printable(f"there is no decision {id_} in the store {store.db.name}"))
        if is_export:
            click.echo(export.csv_header() if as_csv else b"", nl=False)
            show([record])
        else:
            click.echo("\n".join([as_block(record), *map(as_line, await store.search.history(record.id))]))

    async def show_matches(store: Store) -> None:
        if asked.text:
            with suppress(StoreUnavailable):  # An auditor may have the right to read only.
                await words.catch_up(store.db)
        wanted = _listed(asked, is_whole=as_json, follow=follow)
        if conversation:
            wanted = await _in_conversation(store, wanted, conversation.strip().lower(), follow)
        after = start = 0 if limit is None else await _before_latest(store, wanted, limit)
        click.echo(export.csv_header() if as_csv else b"", nl=False)
        while True:
            try:
                async for records in store.search.stream(wanted, after, follow):
                    show(records)
                    after = records[-1].seq
                break
            except StoreUnavailable as error:
                if not follow:
                    raise
                click.echo(f"Waiting: {error}", err=True)
                await asyncio.sleep(2)
        if not is_export and not after:
            is_filtered = conversation or asked != Filter()
            click.echo("No decisions match." if is_filtered else "No decisions yet.", err=True)
        elif not is_export and start:
            click.echo(f"These are the latest {limit} matches. -n shows more, and --json all.", err=True)

    if decision_id:
        with_store(store_url, lambda store: show_one(store, decision_id.strip().lower()))
    elif follow:
        with suppress(KeyboardInterrupt):
            with_store(store_url, show_matches)
    else:
        with_store(store_url, show_matches)


def _filter_of(outcomes: tuple[str, ...], to: float | None, **filters: Any) -> Filter:
    filters["outcome"] = tuple(outcome for name in outcomes for outcome in NAMED[name])
    filters["until"] = min((end for end in (filters["until"], to) if end is not None), default=None)
    return Filter(**{name: value for name, value in filters.items() if value != ()})


def _listed(asked: Filter, *, is_whole: bool, follow: bool) -> Filter:
    """Leaves out the entries that only add to a decision, unless they are asked for."""
    if asked.kind:
        return asked
    hidden = {"spend": not is_whole, "outcome": not follow}
    kinds = [kind for kind in get_args(Kind) if not hidden.get(kind)]
    return replace(asked, kind=kinds, outcome=asked.outcome or (None if is_whole else ("", *CALLS)))


async def _in_conversation(store: Store, wanted: Filter, id_: str, follow: bool) -> Filter:
    if (decision := await store.search.get(id_)) is None:
        return replace(wanted, conversation=id_)
    chat = await conversations.filter_for(store.search, decision)
    ends = [end for end in (wanted.until, None if follow else chat.until) if end is not None]
    return replace(
        chat,
        **{column: options for column, options in wanted.options().items() if column != "outcome"},
        outcome=wanted.outcome or chat.outcome,
        text=wanted.text,
        since=max(wanted.since or 0, chat.since or 0),
        until=min(ends, default=None),
    )


async def _before_latest(store: Store, wanted: Filter, count: int) -> int:
    """The `seq` of the match before the latest `count` matches, or 0."""
    before = None
    while True:
        page = await store.search.page(wanted, before, min(count + 1, 1000))
        if len(page.records) > count:
            return page.records[count].seq
        if page.before is None:
            return 0
        count, before = count - len(page.records), page.before
