"""Exceptions: adding one for a stopped call, the list with who, when, why and for whom, and removing one."""

import asyncio
import re

from aiohttp import web
from msgspec import Struct

from policy import ConfigError
from policy.authoring.exceptions import ListedException, Origin, exceptions_in, scope_in_words
from proxy.active_policy.editor import Editor
from proxy.console.context import ConsoleRequest, Outcome, Refusal, Routes
from proxy.console.rendering import sentence
from proxy.replay import OWN_RULES
from proxy.store import Record
from proxy.store.logins import Role
from proxy.store.revisions import KEPT, Revision

MAX_SHOWN = 50

routes = Routes()


class Offer(Struct, frozen=True):
    """What a stopped call's page says about an exception."""

    scope: str
    obstacle: str  # Why there can be none, if so.


class Row(Struct, frozen=True):
    exception: ListedException
    scope: str  # Empty for a rule that was written by hand.
    origin: Origin | None
    team_file: str  # The team whose file has it, if one does.


def _is_stopped_by_rule(record: Record) -> bool:
    """Whether a policy rule stopped the call. The `callgate.*` rules cannot be lifted with a click."""
    is_call = record.kind in ("call", "hosted")
    return is_call and record.verdict in ("deny", "ask") and not record.rule.startswith(OWN_RULES)


async def offer_for(ctx: ConsoleRequest, record: Record) -> Offer | None:
    if not (_is_stopped_by_rule(record) and ctx.login.may(Role.admin)):
        return None
    editor = ctx.console.editor
    try:
        await asyncio.to_thread(editor.check_exception, record)
    except ConfigError as error:
        return Offer("", sentence(str(error)))
    return Offer(editor.exception_scope(record), "")


async def add(ctx: ConsoleRequest, record: Record) -> Outcome:
    ctx.require(Role.admin)
    if not _is_stopped_by_rule(record):
        raise Refusal(409, "no rule stopped this call, so an exception would change nothing")
    revision = await ctx.console.editor.add_exception(record, ctx.login.name, ctx.text("reason"))
    return Outcome(go="/exceptions", notice=f"The exception is in force, as revision {revision.number}.")


class _History:
    """Finds the revision that brought a rule which has no comment on its origin."""

    def __init__(self, editor: Editor, revisions: list[Revision]) -> None:
        self._editor, self._revisions = editor, revisions  # The newest first.
        self._ids: dict[int, set[str]] = {}

    async def origin_of(self, rule_id: str) -> Origin | None:
        low, high = 0, len(self._revisions)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if rule_id in await self._ids_in(middle) else (low, middle)
        if not 0 < low < len(self._revisions):  # Not yet in the history, or there since before it began.
            return None
        first = self._revisions[low - 1]
        return Origin(first.login, first.time, first.note)

    async def _ids_in(self, at: int) -> set[str]:
        if at not in self._ids:
            text = await self._editor.text_of(self._revisions[at].number) or ""
            self._ids[at] = set(re.findall(r"""(?m)^[^#\n]*?\bid["']?: *["']?([\w.:/-]+)""", text))
        return self._ids[at]


@routes("GET", "/exceptions")
async def exceptions(ctx: ConsoleRequest) -> web.Response:
    console, login, words = ctx.console, ctx.login, ctx.text("q").lower().split()
    policies = console.policies
    found = [
        (each, "")
        for each in reversed(exceptions_in(policies.own.layers[0]))
        if login.may(Role.viewer, each.caller.team if each.caller else "")
    ]
    for team in policies.team_files:
        if login.may(Role.viewer, team) and not policies.is_refused(team):
            found += [(each, team) for each in reversed(exceptions_in(policies.of_team(team).layers[-1]))]
    found = [(each, team) for each, team in found if all(word in each.source.lower() for word in words)]
    history, rows = _History(console.editor, await console.editor.revisions(limit=KEPT)), []
    for each, team in found[:MAX_SHOWN]:
        origin = each.origin
        if not (origin or team) and login.may(Role.viewer):
            origin = await history.origin_of(each.spec.id)
        rows.append(Row(each, scope_in_words(each.caller) if each.caller else "", origin, team))
    may_remove = login.may(Role.admin) and console.editor.may_write
    return await ctx.page("exceptions", rows=rows, total=len(found), may_remove=may_remove)


@routes("POST", "/exceptions/remove")
async def remove(ctx: ConsoleRequest) -> Outcome:
    ctx.require(Role.admin)
    rule_id = ctx.text("id")
    revision = await ctx.console.editor.remove_exception(rule_id, ctx.text("was") or None, ctx.login.name)
    return Outcome(notice=f"Removed {rule_id}, as revision {revision.number}.", refresh=True)
