"""The first page: outcomes over time, who and what is behind them, and the latest decisions."""

import time

from aiohttp import web
from yarl import URL

from proxy.console.context import ConsoleRequest, Routes
from proxy.console.pages.listing import UNNAMED
from proxy.console.periods import PERIODS
from proxy.store import Filter
from proxy.store.outcomes import CALLS, STOPPED
from proxy.store.stats import Counts

LATEST = 8
TOP = 6

routes = Routes()


@routes("GET", "/")
@routes("GET", "/login")
async def overview(ctx: ConsoleRequest) -> web.Response:
    store, teams = ctx.console.store, ctx.login.teams()
    chosen = ctx.text("period") if ctx.text("period") in PERIODS else "24h"
    edges = PERIODS[chosen].edges(time.time(), ctx.zone)
    wanted = Filter(outcome=CALLS, team=teams, since=edges[0], until=edges[-1])
    bars = await store.stats.over_time(wanted, edges)
    return await ctx.page(
        "overview",
        proxy_origin=_proxy_origin(ctx),
        periods=PERIODS,
        chosen=chosen,
        bars=list(zip(edges, bars, strict=False)),
        scale=_scale(max(bar.total() for bar in bars)),
        totals=sum(bars, Counts()),
        rules=_ranked(await store.stats.count(wanted, "rule")),
        agents=_ranked(await store.stats.count(wanted, "agent")),
        latest=await store.search.page(Filter(outcome=CALLS, team=teams), limit=LATEST),
    )


@routes("GET", "/pulse")
async def pulse(ctx: ConsoleRequest) -> web.Response:
    """Each tab asks this once a second, and fetches its page again only if the log has grown."""
    return web.json_response({"seq": ctx.seq, "waiting": await ctx.waiting(), "alarms": ctx.alarms})


def _proxy_origin(ctx: ConsoleRequest) -> str:
    """A proxy that listens on every interface is reached by the name that reached the console."""
    origin = URL(ctx.console.proxy_origin)
    is_anywhere = origin.host in ("0.0.0.0", "::")
    return str(origin.with_host(ctx.request.url.host or "localhost") if is_anywhere else origin)


def _ranked(by_name: dict[str, Counts]) -> list[tuple[str, int, Counts]]:
    """Each name with its stopped calls and its counts. The most stopped first, then the most observed."""
    rows = [
        (name or UNNAMED, sum(counts[each] for each in STOPPED), counts) for name, counts in by_name.items()
    ]
    return sorted(rows, key=lambda row: (-row[1], -row[2]["observed"], -row[2].total(), row[0]))[:TOP]


def _scale(highest: int) -> int:
    """A round, even number for the top of the chart."""
    unit: int = 10 ** max(0, len(str(highest)) - 2)
    factors = 4, 10, 12, 16, 20, 30, 40, 50, 60, 80, 100
    return next(unit * factor for factor in factors if unit * factor >= highest)
