"""`callgate log`: shows decisions."""

import asyncio
import time
from contextlib import suppress
from datetime import datetime
from typing import Any, get_args

import click

from policy.schema.durations import seconds_in
from policy.types import Verdict
from proxy.cli._records import as_block, as_json, as_line
from proxy.cli._store import printable, store_option, with_store
from proxy.store import Filter, Record, Store, StoreUnavailable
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


@click.command()
@click.argument("decision_id", required=False)
@click.option("--verdict", multiple=True, type=click.Choice([*map(str, Verdict)], case_sensitive=False))
@click.option("--kind", multiple=True, type=click.Choice(get_args(Kind), case_sensitive=False))
@click.option("--rule", multiple=True, metavar="ID")
@click.option("--tool", multiple=True, metavar="NAME")
@click.option("--agent", multiple=True, metavar="NAME")
@click.option("--team", multiple=True, metavar="NAME")
@click.option("--subject", multiple=True, metavar="ID")
@click.option("--run", multiple=True, metavar="ID", help="One `callgate run`.")
@click.option("--since", type=moment, metavar="WHEN", help="An age (15m, 2h, 7d) or an ISO date and time.")
@click.option("--until", type=moment, metavar="WHEN")
@click.option("--search", "text", default="", metavar="TEXT", help="Text in the arguments, names or reasons.")
@click.option("-n", "--limit", type=click.IntRange(0, 10**9), metavar="N", help="Only the latest N matches.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new matches.")
@click.option("--json", "json_lines", is_flag=True, help="One JSON object a line, and every match.")
@store_option
def command(
    decision_id: str | None,
    limit: int | None,
    follow: bool,
    json_lines: bool,
    store_url: str | None,
    **filters: Any,
) -> None:
    """Show the latest 50 decisions, or one in full.

    A filter that is given twice matches either value.
    """
    wanted = Filter(**{name: value for name, value in filters.items() if value != ()})
    if limit is None and not json_lines:
        limit = DEFAULT_LIMIT

    def show(records: list[Record]) -> None:
        click.echo(b"\n".join(map(as_json, records)) if json_lines else "\n".join(map(as_line, records)))

    async def show_one(store: Store, id_: str) -> None:
        record = await store.search.get(id_)
        if record is None:
            raise click.ClickException(printable(f"there is no decision {id_} in the store {store.db.name}"))
        click.echo(as_json(record) if json_lines else as_block(record))

    async def show_matches(store: Store) -> None:
        after = start = 0 if limit is None else await _before_latest(store, wanted, limit)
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
        if not json_lines and not after:
            click.echo("No decisions match." if wanted != Filter() else "No decisions yet.", err=True)
        elif not json_lines and start:
            click.echo(f"These are the latest {limit} matches. -n shows more, and --json all.", err=True)

    if decision_id:
        with_store(store_url, lambda store: show_one(store, decision_id.strip().lower()))
    elif follow:
        with suppress(KeyboardInterrupt):
            with_store(store_url, show_matches)
    else:
        with_store(store_url, show_matches)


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
