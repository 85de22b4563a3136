"""The log's lists, of decisions and of admin actions, and their export."""

import time
from collections.abc import Sequence
from datetime import date, timedelta

from aiohttp import web
from msgspec.structs import replace

from proxy.console.context import ConsoleRequest, Refusal, Routes
from proxy.console.periods import PERIODS, start_of
from proxy.reporting import export
from proxy.store import Filter, StoreUnavailable
from proxy.store.logins import Role
from proxy.store.outcomes import CALLS, NAMED
from proxy.store.stats import facet_for

AUDITED = ("admin", "refusal")
NAME_FILTERS = ("rule", "agent", "team", "subject", "tool", "run")
UNNAMED = "(unnamed)"  # In a filter, the agents that have no name.
MAX_SEARCH = 1000  # Characters.
MAX_SIMILAR = 20

_FIELDS = ("q", "outcome", "verdict", "since", "from", "to", *NAME_FILTERS)
_MATCHED_IN_PART = ("rule", "agent", "tool")
_BYTE_ORDER_MARK = "\ufeff".encode()  # Without it, Excel does not read a file as UTF-8.

routes = Routes()


@routes("GET", "/decisions")
async def decisions(ctx: ConsoleRequest) -> web.StreamResponse:
    if (outcome := ctx.text("outcome")) and outcome not in NAMED:
        raise Refusal(400, f"the outcome must be one of {', '.join(NAMED)}")
    return await _listing(ctx, "decisions", Filter(outcome=NAMED.get(outcome, CALLS)))


@routes("GET", "/audit")
async def audit(ctx: ConsoleRequest) -> web.StreamResponse:
    return await _listing(ctx, "audit", Filter(kind=AUDITED))


async def _listing(ctx: ConsoleRequest, template: str, base: Filter) -> web.StreamResponse:
    store, teams = ctx.console.store, ctx.login.teams()
    given = {name: text for name in _FIELDS if (text := ctx.text(name))}
    if len(given.get("q", "")) > MAX_SEARCH:
        raise Refusal(400, f"a search has at most {MAX_SEARCH:,} characters")
    known = await store.stats.names(teams)
    known["agent"] = [name or UNNAMED for name in known["agent"]]
    meant = {name: _meant(name, given[name], known.get(name, ())) for name in NAME_FILTERS if name in given}
    for team in meant.get("team", ()):
        ctx.require(Role.viewer, team)
    verdict, (since, until) = given.get("verdict"), _period(ctx)
    wanted = replace(
        replace(base, team=teams),
        verdict=("deny", "ask") if verdict == "stopped" else verdict,
        since=since,
        until=until,
        text=given.get("q", ""),
        **{name: ["" if one == UNNAMED else one for one in names] for name, names in meant.items()},
    )
    if ctx.text("export"):
        return await exported(ctx, wanted, template)
    # `upto` is for Back, which shows the rows that the reader left.
    before, ctx.seq = ctx.number("before"), min(ctx.seq, ctx.number("upto") or ctx.seq)
    return await ctx.page(
        template,
        found=await store.search.page(wanted, ctx.seq + 1 if before is None else before),
        total=None if facet_for(wanted) is None else (await store.stats.total(wanted)).total(),
        since=since,
        given=given,
        before=before,
        periods=PERIODS,
        suggestions={name: known.get(name, ()) for name in NAME_FILTERS},
        similar={name: names for name, names in meant.items() if names != [given[name]]},
    )


def _meant(column: str, typed: str, known: Sequence[str]) -> list[str]:
    """The names that a filter stands for: itself, or else the known names that are like it."""
    if typed in known:
        return [typed]
    similar = [name for name in known if name.casefold() == typed.casefold()]
    if not similar and column in _MATCHED_IN_PART:
        similar = [name for name in known if typed.casefold() in name.casefold()]
    # Only the recent tools and subjects are known, so the typed name may be an older one.
    older = [typed] if column in ("tool", "subject") else []
    return [*older, *similar[:MAX_SIMILAR]] or [typed]


def _period(ctx: ConsoleRequest) -> tuple[float | None, float | None]:
    """Dates, both of which are included, take the place of a named period."""
    first, last = _date(ctx, "from"), _date(ctx, "to")
    if first and last and first > last:
        raise Refusal(400, f"the period ends on {last}, before it starts on {first}")
    if not (first or last) and (period := PERIODS.get(ctx.text("since"))):
        edges = period.edges(time.time(), ctx.zone)
        return edges[0], edges[-1]
    since = start_of(first, ctx.zone) if first else None
    return since, start_of(last + timedelta(1), ctx.zone) if last and last < date.max else None


def _date(ctx: ConsoleRequest, name: str) -> date | None:
    try:
        return date.fromisoformat(text) if (text := ctx.text(name)) else None
    except ValueError:
        raise Refusal(400, f'"{name}" must be a date such as 2027-01-31') from None


async def exported(ctx: ConsoleRequest, wanted: Filter, name: str) -> web.StreamResponse:
    """Every match, oldest first, in the format that the field `export` names."""
    if (ending := ctx.text("export")) not in ("csv", "jsonl"):
        raise Refusal(400, "an export is csv or jsonl")
    is_csv = ending == "csv"
    response = web.StreamResponse()
    response.content_type, response.charset = "text/csv" if is_csv else "application/x-ndjson", "utf-8"
    response.headers["Content-Disposition"] = f'attachment; filename="callgate-{name}.{ending}"'
    await response.prepare(ctx.request)
    if is_csv:
        await response.write(_BYTE_ORDER_MARK + export.csv_header())
    try:
        async for records in ctx.console.store.search.stream(wanted):
            await response.write((export.csv_rows if is_csv else export.json_lines)(records))
    except StoreUnavailable:
        if transport := ctx.request.transport:
            transport.abort()  # So that a part of the list does not pass for all of it.
    return response
