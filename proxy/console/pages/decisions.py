"""The log: its lists of decisions and of admin actions, and the page of one entry."""

import asyncio
import time
from typing import get_args

from aiohttp import web

from policy.explanation import Explanation
from proxy.console.context import ConsoleRequest, Outcome, Refusal, Routes
from proxy.judging.denial_text import UNJUDGEABLE
from proxy.replay import OWN_RULES, situation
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
async def decisions(visit: ConsoleRequest) -> web.Response:
    return await _listing(visit, "decisions", JUDGED)


@routes("GET", "/audit")
async def audit(visit: ConsoleRequest) -> web.Response:
    return await _listing(visit, "audit", AUDITED)


async def _listing(visit: ConsoleRequest, template: str, kinds: tuple[str, ...]) -> web.Response:
    given = {name: text for name in ("q", "verdict", "since", *EXACT_FILTERS) if (text := visit.text(name))}
    if len(given.get("q", "")) > MAX_SEARCH:
        raise Refusal(400, f"a search has at most {MAX_SEARCH:,} characters")
    if "team" in given:
        visit.require(Role.viewer, given["team"])
    age, verdict = AGES.get(given.get("since", "")), given.get("verdict")
    wanted = Filter(
        kind=kinds,
        verdict=("deny", "ask") if verdict == "stopped" else verdict,
        rule=given.get("rule"),
        agent=given.get("agent"),
        team=given.get("team", visit.login.teams()),
        subject=given.get("subject"),
        tool=given.get("tool"),
        run=given.get("run"),
        since=age and time.time() - age,
        text=given.get("q", ""),
    )
    before = visit.number("before")
    found = await visit.site.store.search.page(wanted, before)
    return await visit.page(template, found=found, given=given, before=before, exact_filters=EXACT_FILTERS)


async def record_of(visit: ConsoleRequest) -> Record:
    """The record that the path names. Another team's record gives a 404."""
    record = await visit.site.store.search.get(visit.request.match_info["id"].lower())
    if record is None or not visit.login.may(Role.viewer, record.team):
        raise Refusal(404, "there is no such decision. It may have been pruned, or belong to another team")
    return record


@routes("GET", "/decisions/{id}")
async def decision(visit: ConsoleRequest) -> web.Response:
    site, record = visit.site, await record_of(visit)
    later = await _later(visit, record)
    return await visit.page(
        "decision",
        record=record,
        explanation=await _explained(visit, record),
        state=await site.store.approvals.state(record.id) if record.verdict == "ask" else None,
        refuser=await site.store.approvals.refuser(record.id),
        scope=site.editor.exception_scope(record),
        answers=[each for each in later if each.kind == "admin" and _decision_of(each) == record.id],
        following=[each for each in later if each.kind in JUDGED][:MAX_FOLLOWING],
        is_by_rule=_is_stopped_by_rule(record),
        source=site.policies.home.kind,
    )


def _decision_of(action: Record) -> object:
    return (action.detail or {}).get("decision")


def _is_stopped_by_rule(record: Record) -> bool:
    """Whether a policy rule stopped the call. The `callgate.*` rules cannot be lifted with a click."""
    is_call = record.kind in ("call", "hosted")
    return is_call and record.verdict in ("deny", "ask") and not record.rule.startswith(OWN_RULES)


async def _later(visit: ConsoleRequest, record: Record) -> list[Record]:
    """The rest of a call's response with people's answers to it, and its conversation's next calls."""
    if not record.response or record.kind == "admin":
        return []
    search = visit.site.store.search
    found = await search.following(Filter(response=record.response), record.seq, MAX_LATER, within=visit.seq)
    if record.conversation:
        nearby = await search.following(Filter(text=record.conversation), record.seq, MAX_FOLLOWING)
        found += [each for each in nearby if each.conversation == record.conversation]
    # An enrolled proxy chooses its response ids, and must not inject records into another agent's page.
    own = {each.seq: each for each in found if (each.team, each.agent) == (record.team, record.agent)}
    return [own[seq] for seq in sorted(own)]


async def _explained(visit: ConsoleRequest, record: Record) -> Explanation | None:
    """The log keeps no actions, so they are read again from the call, under the policy of today."""
    if record.kind != "call" or record.arguments is None or record.rule == UNJUDGEABLE:
        return None
    if visit.site.policies.is_refused(record.team):
        return None
    call, context = situation(record, own_paths(visit.site.settings))
    policy, _ = visit.site.policies.of_caller(context)
    return await asyncio.to_thread(policy.explain, call, context)


@routes("POST", "/decisions/{id}/exception")
async def add_exception(visit: ConsoleRequest) -> Outcome:
    record = await record_of(visit)
    visit.require(Role.admin)
    if not _is_stopped_by_rule(record):
        raise Refusal(409, "no rule stopped this call, so an exception would change nothing")
    revision = await visit.site.editor.add_exception(record, visit.login.name)
    return Outcome(go=f"/policy/revisions/{revision.number}", notice="The exception is in force.")
