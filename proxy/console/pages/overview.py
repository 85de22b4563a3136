"""The first page: verdicts over time, who and what is behind them, and the latest decisions."""

import time

from aiohttp import web
from msgspec import Struct

from proxy.console.context import ConsoleRequest, Routes
from proxy.console.pages.decisions import JUDGED
from proxy.store import Filter
from proxy.store.rollups import DAY, HOUR, MINUTE, Counts

LATEST = 8
TOP = 6


class Period(Struct, frozen=True):
    title: str
    step: int  # Seconds in one bar.
    bars: int  # A multiple of the chart's six labels.


PERIODS = {
    "1h": Period("1 hour", MINUTE, 60),
    "24h": Period("24 hours", HOUR // 2, 48),
    "7d": Period("7 days", 4 * HOUR, 42),
    "30d": Period("30 days", DAY, 30),
}

routes = Routes()


@routes("GET", "/")
@routes("GET", "/login")
async def overview(ctx: ConsoleRequest) -> web.Response:
    store, teams = ctx.console.store, ctx.login.teams()
    chosen = ctx.text("period") if ctx.text("period") in PERIODS else "24h"
    period = PERIODS[chosen]
    since = time.time() - period.step * (period.bars - 1)
    bars = await store.stats.verdicts(since, period.step, teams)
    totals = (sum(getattr(bar, verdict) for bar in bars.values()) for verdict in Counts.__struct_fields__)
    return await ctx.page(
        "overview",
        periods=PERIODS,
        chosen=chosen,
        bars=bars,
        scale=_scale(max(bar.calls for bar in bars.values())),
        totals=Counts(*totals),
        rules=await store.stats.top("rule", since, teams, TOP),
        agents=await store.stats.top("agent", since, teams, TOP),
        latest=await store.search.page(Filter(kind=JUDGED, team=teams), limit=LATEST),
    )


@routes("GET", "/pulse")
async def pulse(ctx: ConsoleRequest) -> web.Response:
    """Each tab asks this once a second, and fetches its page again only if the log has grown."""
    return web.json_response({"seq": ctx.seq, "waiting": await ctx.waiting(), "alarms": ctx.alarms})


def _scale(highest: int) -> int:
    """A round, even number for the top of the chart."""
    unit: int = 10 ** max(0, len(str(highest)) - 2)
    factors = 4, 10, 12, 16, 20, 30, 40, 50, 60, 80, 100
    return next(unit * factor for factor in factors if unit * factor >= highest)
