"""Budgets: how much of each has been used, and by whom."""

from aiohttp import web

from proxy.active_policy.budget_use import standings
from proxy.console.context import ConsoleRequest, Routes

MAX_SHOWN = 100

routes = Routes()


@routes("GET", "/budgets")
async def budgets(ctx: ConsoleRequest) -> web.Response:
    console, word = ctx.console, ctx.text("q").lower()
    matches = [
        each
        for each in await standings(console.policies, console.store, ctx.login.teams())
        if word in " ".join(filter(None, (each.budget.spec.id, each.team, each.agent, each.subject))).lower()
    ]
    return await ctx.page("budgets", standings=matches[:MAX_SHOWN], total=len(matches))
