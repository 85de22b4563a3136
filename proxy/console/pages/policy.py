"""The policy: its text, its check and its revisions.

The organisation's text takes a role in every team, since an exception in it quotes some team's call.
"""

import asyncio
import difflib
from typing import Any

from aiohttp import web

from policy import ConfigError, Policy
from policy.authoring.examples import run_examples
from policy.authoring.lint import warnings
from policy.authoring.merge import merge
from proxy.active_policy.dry_run import workspace_for
from proxy.active_policy.editor import DRAFT, Conflict
from proxy.active_policy.manager import PolicyManager
from proxy.console.context import ConsoleRequest, Outcome, Refusal, Routes
from proxy.console.rendering import sentence
from proxy.store.logins import Role
from proxy.store.revisions import Revision

MAX_REMARKS = 20
MAX_DIFF_LINES = 20_000  # Comparing takes quadratic time at worst. Past this, a revision is shown whole.
PAGE = 50
EXAMPLE_WORKSPACE = "/home/dev/project"  # Where a call is tried, unless another is given.

routes = Routes()


def draft_of(ctx: ConsoleRequest) -> str:
    ctx.require(Role.viewer)
    return ctx.fields.get("text", "").replace("\r\n", "\n")


def teams_listed(ctx: ConsoleRequest) -> list[str]:
    return list(ctx.login.teams() or ctx.console.policies.team_files)


def team_shown(ctx: ConsoleRequest) -> str:
    """The team that was asked for, or the login's first. Empty is the organisation."""
    team = ctx.text("team") or next(iter(ctx.login.teams() or ()), "")
    ctx.require(Role.viewer, team)
    return team


@routes("GET", "/policy")
async def policy(ctx: ConsoleRequest) -> web.Response:
    console, policies, team = ctx.console, ctx.console.policies, team_shown(ctx)
    shared: dict[str, Any] = {"team": team, "teams": teams_listed(ctx), "policies": policies}
    shared["workspace"] = workspace_for(console.settings, EXAMPLE_WORKSPACE)
    if not team:
        return await ctx.page("policy", source=await console.editor.read(), **shared)
    path = policies.team_files.get(team)
    text = policies.of_team(team).text if path and not policies.is_refused(team) else ""
    return await ctx.page("team_policy", path=path, text=text, fault=policies.fault_of(team), **shared)


def _fault(ctx: ConsoleRequest, error: ConfigError, status: int) -> web.Response:
    is_in_draft = error.file in (DRAFT, str(ctx.console.policies.home.path))
    message, line = (error.message, error.line) if is_in_draft else (str(error), 0)
    return ctx.fragment("policy_status", fault=message, line=line).response(status)


async def _without_slips(ctx: ConsoleRequest, text: str) -> PolicyManager:
    """In text that someone is editing, a line that is indented too far is an error, not only a warning."""
    draft = await ctx.console.editor.preview(text)
    for slip in draft.own.layers[-1].document.slips.values():
        raise slip
    return draft


@routes("POST", "/policy/check")
async def check(ctx: ConsoleRequest) -> web.Response | Outcome:
    try:
        draft = await _without_slips(ctx, draft_of(ctx))
    except ConfigError as error:
        return _fault(ctx, error, 200)
    remarks = await _team_warnings(ctx, draft.own) + await asyncio.to_thread(_remarks, draft)
    return ctx.fragment("policy_status", fault="", layer=draft.own.layers[-1], remarks=remarks[:MAX_REMARKS])


async def _team_warnings(ctx: ConsoleRequest, draft: Policy) -> list[str]:
    return [
        f"The file of the team {team} does not fit this text. Running proxies would drop its exceptions, "
        f"and new ones would refuse the team: {fault}"
        for team, fault in (await ctx.console.editor.teams_broken_by(draft)).items()
    ]


async def _warning(ctx: ConsoleRequest, draft: PolicyManager, action: str) -> web.Response | None:
    """The response to a save that would break a team's file, unless the admin has confirmed it."""
    if ctx.text("anyway"):
        return None
    harm = await _team_warnings(ctx, draft.own)
    return ctx.fragment("save_warning", harm=harm, action=action).response(409) if harm else None


def _remarks(draft: PolicyManager) -> list[str]:
    layer = draft.own.layers[-1]
    outcomes = run_examples(lambda context: draft.of_caller(context)[0], layer.rules)
    failed = [each for each in outcomes if each.fault]
    remarks = [
        *warnings(layer),
        *(f'{each.source}: an example of "{each.rule}": {each.fault}' for each in failed),
    ]
    return [remark.replace(f"{layer.document.name}:", "Line ", 1) for remark in remarks]


@routes("POST", "/policy")
async def save(ctx: ConsoleRequest) -> web.Response | Outcome:
    ctx.require(Role.admin)
    editor, text = ctx.console.editor, draft_of(ctx)
    if "\r\n" in (await editor.read()).text:
        text = text.replace("\n", "\r\n")
    try:
        if warning := await _warning(ctx, await _without_slips(ctx, text), "Save"):
            return warning
        revision = await editor.save(text, ctx.text("base"), ctx.login.name, ctx.text("note"))
    except ConfigError as error:
        return _fault(ctx, error, 400)
    except Conflict:
        return await _merged(ctx)
    outcome = ctx.fragment("policy_saved", revision=revision)
    outcome.notice = f"Revision {revision.number} is in force."
    return outcome


async def _merged(ctx: ConsoleRequest) -> web.Response:
    """Shows the other change, and gives the editor a text with both. It is read before it is saved."""
    editor = ctx.console.editor
    base = await editor.text_with(ctx.text("base"))
    source, newest = await editor.read(), await editor.revisions(limit=1)
    return ctx.fragment(
        "policy_conflict",
        source=source,
        login=next((each.login for each in newest if each.digest == source.base), ""),
        changes=await asyncio.to_thread(_diff, draft_of(ctx) if base is None else base, source.text),
        merged=await asyncio.to_thread(merge, base, draft_of(ctx), source.text),
    ).response(409)


@routes("GET", "/policy/revisions")
async def revisions(ctx: ConsoleRequest) -> web.Response:
    ctx.require(Role.viewer)
    editor = ctx.console.editor
    found = await editor.revisions(ctx.number("before"), PAGE)
    newest = await editor.revisions(limit=1)
    return await ctx.page(
        "revisions", revisions=found, has_more=len(found) == PAGE, newest=newest, source=await editor.read()
    )


async def _revision(ctx: ConsoleRequest) -> list[Revision]:
    """The revision that the path names, and the one before it, if any."""
    number = int(ctx.request.match_info["number"])
    found = await ctx.console.editor.revisions(number + 1, 2)
    if not found or found[0].number != number:
        raise Refusal(404, f"there is no revision {number}")
    return found


@routes("GET", "/policy/revisions/{number:[0-9]{1,15}}")
async def revision(ctx: ConsoleRequest) -> web.Response:
    ctx.require(Role.viewer)
    editor, (this, *earlier) = ctx.console.editor, await _revision(ctx)
    source, text = await editor.read(), await editor.text_of(this.number) or ""
    before = await editor.text_of(earlier[0].number) if earlier else None
    return await ctx.page(
        "revision",
        revision=this,
        text=text.replace("\r\n", "\n"),
        source=source,
        changes=None if before is None else await asyncio.to_thread(_diff, before, text),
        undoing=await asyncio.to_thread(_diff, source.text, text),
    )


def _diff(old: str, new: str) -> list[str] | None:
    before, after = (text.replace("\r\n", "\n").removesuffix("\n").split("\n") for text in (old, new))
    if max(len(before), len(after)) > MAX_DIFF_LINES:
        return None
    return list(difflib.unified_diff(before, after, lineterm=""))[2:]


@routes("POST", "/policy/revisions/{number:[0-9]{1,15}}/restore")
async def roll_back(ctx: ConsoleRequest) -> web.Response | Outcome:
    ctx.require(Role.admin)
    number = (await _revision(ctx))[0].number
    draft = await ctx.console.editor.preview(await ctx.console.editor.text_of(number) or "")
    if warning := await _warning(ctx, draft, "Roll back"):
        return warning
    try:
        await ctx.console.editor.roll_back(number, ctx.text("base"), ctx.login.name)
    except Conflict as conflict:
        source, before = await ctx.console.editor.read(), await ctx.console.editor.text_with(ctx.text("base"))
        changes = None if before is None else await asyncio.to_thread(_diff, before, source.text)
        message = sentence(str(conflict))
        return ctx.fragment("rollback_conflict", message=message, changes=changes, source=source).response(
            409
        )
    return Outcome(go="/policy/revisions", notice=f"Rolled back to revision {number}.")
