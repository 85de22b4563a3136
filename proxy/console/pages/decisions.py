"""The page of one entry of the log, and of its conversation."""

import asyncio

from aiohttp import web

from policy.explanation import Explanation
from proxy.console.context import ConsoleRequest, Outcome, Refusal, Routes
from proxy.console.pages import exceptions
from proxy.console.pages.listing import exported
from proxy.judging.denial_text import UNJUDGEABLE
from proxy.settings.paths import own_paths
from proxy.store import Record, conversations
from proxy.store.logins import Role

MAX_FOLLOWING = 6
NEARBY = 40  # Decisions on each side, among which the next ones are looked for.
CONVERSATION_REACH = 200  # Decisions that a conversation's page shows on each side.

routes = Routes()


async def record_of(ctx: ConsoleRequest) -> Record:
    """The record that the path names. Another team's record gives a 404."""
    record = await ctx.console.store.search.get(ctx.request.match_info["id"].lower())
    if record is None or not ctx.login.may(Role.viewer, record.team):
        raise Refusal(404, "there is no such decision. It may have been pruned, or belong to another team")
    return record


@routes("GET", "/decisions/{id}")
async def decision(ctx: ConsoleRequest) -> web.Response:
    console, record = ctx.console, await record_of(ctx)
    search = console.store.search
    nearby = await conversations.around(search, record, NEARBY) if record.outcome else None
    return await ctx.page(
        "decision",
        record=record,
        explanation=await _explained(ctx, record),
        state=await console.store.approvals.state(record.id) if record.verdict == "ask" else None,
        refuser=await console.store.approvals.refuser(record.id),
        history=await search.history(record.id),
        following=nearby.after(record)[:MAX_FOLLOWING] if nearby else [],
        offer=await exceptions.offer_for(ctx, record),
    )


@routes("GET", "/decisions/{id}/conversation")
async def conversation(ctx: ConsoleRequest) -> web.StreamResponse:
    search, record = ctx.console.store.search, await record_of(ctx)
    if not record.outcome:
        raise Refusal(404, "this entry is not a decision, and so belongs to no conversation")
    if ctx.text("export"):
        return await exported(ctx, await conversations.filter_for(search, record), "conversation")
    found = await conversations.around(search, record, CONVERSATION_REACH)
    return await ctx.page("conversation", record=record, conversation=found)


async def _explained(ctx: ConsoleRequest, record: Record) -> Explanation | None:
    """The log keeps no actions, so they are read again from the call, under the policy of today."""
    if record.kind != "call" or record.arguments is None or record.rule == UNJUDGEABLE:
        return None
    if ctx.console.policies.is_refused(record.team):
        return None
    context = record.as_context(own_paths=own_paths(ctx.console.settings), conversation=record.conversation)
    policy, _ = ctx.console.policies.of_caller(context)
    return await asyncio.to_thread(policy.explain, record.as_call(), context)


@routes("POST", "/decisions/{id}/exception")
async def add_exception(ctx: ConsoleRequest) -> Outcome:
    return await exceptions.add(ctx, await record_of(ctx))
