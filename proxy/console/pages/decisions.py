"""The log: its lists of decisions and of admin actions, and the page of one entry."""

import asyncio
import time
from typing import get_args

from aiohttp import web

from policy.explanation import Explanation
from proxy.console.context import ConsoleRequest, Outcome, Refusal, Routes
from proxy.judging.denial_text import UNJUDGEABLE
from proxy.replay import OWN_RULES
from proxy.settings.paths import own_paths
from proxy.store import Filter, Record
from proxy.store.logins import Role
from proxy.store.records import Kind

AUDITED = ("admin", "refusal")
JUDGED = tuple(kind for kind in get_args(Kind) if kind not in (*AUDITED, "spend"))
AGES = {"1h": 3600, "24h": 86_400, "7d": 7 * 86_400, "30d": 30 * 86_400}
EXACT_FILTERS = ("rule", "agent", "team", "subject", "tool", "run")
MAX_SEARCH = 1000  # Characters.
MAX_LATER = 40
MAX_FOLLOWING = 6

routes = Routes()


@routes("GET", "/decisions")
async def decisions(ctx: ConsoleRequest) -> web.Response:
    return await _listing(ctx, "decisions", JUDGED)


@routes("GET", "/audit")
async def audit(ctx: ConsoleRequest) -> web.Response:
    return await _listing(ctx, "audit", AUDITED)


async def _listing(ctx: ConsoleRequest, template: str, kinds: tuple[str, ...]) -> web.Response:
    given = {name: text for name in ("q", "verdict", "since", *EXACT_FILTERS) if (text := ctx.text(name))}
    if len(given.get("q", "")) > MAX_SEARCH:
        raise Refusal(400, f"a search has at most {MAX_SEARCH:,} characters")
    if "team" in given:
        ctx.require(Role.viewer, given["team"])
    age, verdict = AGES.get(given.get("since", "")), given.get("verdict")
    wanted = Filter(
        kind=kinds,
        verdict=("deny", "ask") if verdict == "stopped" else verdict,
        rule=given.get("rule"),
        agent=given.get("agent"),
        team=given.get("team", ctx.login.teams()),
        subject=given.get("subject"),
        tool=given.get("tool"),
        run=given.get("run"),
        since=age and time.time() - age,
        text=given.get("q", ""),
    )
    before = ctx.number("before")
    found = await ctx.console.store.search.page(wanted, before)
    return await ctx.page(template, found=found, given=given, before=before, exact_filters=EXACT_FILTERS)


async def record_of(ctx: ConsoleRequest) -> Record:
    """The record that the path names. Another team's record gives a 404."""
    record = await ctx.console.store.search.get(ctx.request.match_info["id"].lower())
    if record is None or not ctx.login.may(Role.viewer, record.team):
        raise Refusal(404, "there is no such decision. It may have been pruned, or belong to another team")
    return record


@routes("GET", "/decisions/{id}")
async def decision(ctx: ConsoleRequest) -> web.Response:
    console, record = ctx.console, await record_of(ctx)
    later = await _later(ctx, record)
    return await ctx.page(
        "decision",
        record=record,
        explanation=await _explained(ctx, record),
        state=await console.store.approvals.state(record.id) if record.verdict == "ask" else None,
        refuser=await console.store.approvals.refuser(record.id),
        scope=console.editor.exception_scope(record),
        answers=[each for each in later if each.kind == "admin" and _decision_of(each) == record.id],
        following=[each for each in later if each.kind in JUDGED][:MAX_FOLLOWING],
        is_by_rule=_is_stopped_by_rule(record),
        source=console.policies.home.kind,
    )


def _decision_of(action: Record) -> object:
    return (action.detail or {}).get("decision")


def _is_stopped_by_rule(record: Record) -> bool:
    """Whether a policy rule stopped the call. The `callgate.*` rules cannot be lifted with a click."""
    is_call = record.kind in ("call", "hosted")
    return is_call and record.verdict in ("deny", "ask") and not record.rule.startswith(OWN_RULES)


async def _later(ctx: ConsoleRequest, record: Record) -> list[Record]:
    """The rest of a call's response with people's answers to it, and its conversation's next calls."""
    if not record.response or record.kind == "admin":
        return []
    search = ctx.console.store.search
    found = await search.following(Filter(response=record.response), record.seq, MAX_LATER, within=ctx.seq)
    if record.conversation:
        nearby = await search.following(Filter(text=record.conversation), record.seq, MAX_FOLLOWING)
        found += [each for each in nearby if each.conversation == record.conversation]
    # An enrolled proxy chooses its response ids, and must not inject records into another agent's page.
    own = {each.seq: each for each in found if (each.team, each.agent) == (record.team, record.agent)}
    return [own[seq] for seq in sorted(own)]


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
    record = await record_of(ctx)
    ctx.require(Role.admin)
    if not _is_stopped_by_rule(record):
        raise Refusal(409, "no rule stopped this call, so an exception would change nothing")
    revision = await ctx.console.editor.add_exception(record, ctx.login.name)
    return Outcome(go=f"/policy/revisions/{revision.number}", notice="The exception is in force.")
