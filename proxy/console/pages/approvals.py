"""The calls that wait for a person, and the answers to them."""

from aiohttp import web

from proxy.console.context import ConsoleRequest, Outcome, Refusal, Routes
from proxy.console.pages.decisions import record_of
from proxy.store.approvals import MAX_WORDS, RefusedBefore
from proxy.store.logins import Role

MAX_SHOWN = 50
MAX_CHARACTERS = 4000  # A longer call is answered on its own page.

routes = Routes()


@routes("GET", "/approvals")
async def approvals(ctx: ConsoleRequest) -> web.Response:
    store, teams = ctx.console.store, ctx.login.teams()
    pending = await store.approvals.waiting(teams, MAX_SHOWN)
    pending.sort(key=lambda request: (not request.seconds_held, request.seconds_held, request.ask.seq))
    return await ctx.page(
        "approvals",
        pending=pending,
        answered=await store.approvals.answered(teams, MAX_SHOWN),
        most_characters=MAX_CHARACTERS,
    )


@routes("POST", "/decisions/{id}/{answer:approve|refuse}")
async def answer(ctx: ConsoleRequest) -> Outcome:
    ask, approves = await record_of(ctx), ctx.request.match_info["answer"] == "approve"
    ctx.require(Role.approver, ask.team)
    if len(words := ctx.text("words")) > MAX_WORDS:
        raise Refusal(400, f"keep your words within {MAX_WORDS:,} characters")
    try:
        await ctx.console.store.approvals.answer(
            ask.id, approves, ctx.login.name, words, despite=ctx.text("despite"), via="console"
        )
    except RefusedBefore as refusal:
        advice = "Nothing was approved. To overrule that, use the call's own page"
        raise Refusal(409, f"meanwhile, {str(refusal).rstrip('.')}. {advice}") from None
    return Outcome(notice="Approved for one use." if approves else "Refused.", refresh=True)
