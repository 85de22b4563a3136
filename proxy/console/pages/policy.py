"""The policy: its text, a call tried against it, and its revisions.

The organisation's text takes a role in every team, since an exception in it quotes some team's call.
"""

import asyncio
import difflib

from aiohttp import web

from policy import Call, ConfigError, Context, Policy, Subject
from policy.actions.json_values import parse_object
from policy.authoring.examples import SHELL, run_examples
from policy.authoring.lint import warnings
from proxy.active_policy.editor import DRAFT
from proxy.console.context import ConsoleRequest, Outcome, Refusal, Routes
from proxy.settings.paths import own_paths
from proxy.store.logins import Role
from proxy.store.revisions import Revision

MAX_REMARKS = 20
MAX_DIFF_LINES = 20_000  # Comparing takes quadratic time at worst. Past this, a revision is shown whole.
PAGE = 50

routes = Routes()


def draft_of(ctx: ConsoleRequest) -> str:
    ctx.require(Role.viewer)
    return ctx.fields.get("text", "").replace("\r\n", "\n")


@routes("GET", "/policy")
async def policy(ctx: ConsoleRequest) -> web.Response:
    console, login, team = ctx.console, ctx.login, ctx.text("team")
    teams = [name for name in console.policies.team_files if login.may(Role.viewer, name)]
    if not team and login.may(Role.viewer):
        source = await console.editor.read()
        return await ctx.page("policy", team="", teams=teams, source=source, policies=console.policies)
    own = login.teams() or []
    team = team or next(iter(own), "")
    ctx.require(Role.viewer, team)
    path = console.policies.team_files.get(team)
    text = console.policies.of_team(team).text if path and not console.policies.is_refused(team) else ""
    return await ctx.page("team_policy", team=team, teams=own or teams, path=path, text=text)


def _fault(ctx: ConsoleRequest, error: ConfigError, status: int) -> web.Response:
    is_in_draft = error.file in (DRAFT, str(ctx.console.policies.home.path))
    message, line = (error.message, error.line) if is_in_draft else (str(error), 0)
    return ctx.fragment("policy_status", fault=message, line=line).response(status)


@routes("POST", "/policy/check")
async def check(ctx: ConsoleRequest) -> web.Response | Outcome:
    try:
        draft = await ctx.console.editor.preview(draft_of(ctx))
    except ConfigError as error:
        return _fault(ctx, error, 200)
    remarks = await _team_warnings(ctx, draft) + await asyncio.to_thread(_remarks, draft)
    return ctx.fragment("policy_status", fault="", layer=draft.layers[-1], remarks=remarks[:MAX_REMARKS])


async def _team_warnings(ctx: ConsoleRequest, draft: Policy) -> list[str]:
    return [
        f"The file of the team {team} does not fit this text. Running proxies would drop its exceptions, "
        f"and new ones would refuse the team: {fault}"
        for team, fault in (await ctx.console.editor.teams_broken_by(draft)).items()
    ]


async def _warning(ctx: ConsoleRequest, text: str, action: str) -> web.Response | None:
    """The response to a save that would break a team's file, unless the admin has confirmed it."""
    if ctx.text("anyway"):
        return None
    harm = await _team_warnings(ctx, await ctx.console.editor.preview(text))
    return ctx.fragment("save_warning", harm=harm, action=action).response(409) if harm else None


def _remarks(draft: Policy) -> list[str]:
    layer = draft.layers[-1]
    failed = [each for each in run_examples(draft, layer.rules) if each.fault]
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
        if warning := await _warning(ctx, text, "Save"):
            return warning
        revision = await editor.save(text, ctx.text("base"), ctx.login.name, ctx.text("note"))
    except ConfigError as error:
        return _fault(ctx, error, 400)
    return Outcome(go="", notice=f"Revision {revision.number} is in force.")


@routes("POST", "/policy/try")
async def try_call(ctx: ConsoleRequest) -> Outcome:
    console, team, tool, given = ctx.console, ctx.text("team"), ctx.text("tool"), ctx.text("call")
    ctx.require(Role.viewer, team)
    if not (tool or given):
        raise Refusal(400, "give a shell command, or a tool and its arguments")
    try:
        call = Call(tool, parse_object(given)) if tool else Call(SHELL, {"command": given})
    except ValueError as error:
        raise Refusal(400, f"with a tool named, give its arguments as a JSON object: {error}") from None
    context = Context(
        workspace=ctx.text("workspace") or console.settings.workspace,
        agent=ctx.text("agent"),
        team=team,
        subject=Subject(ctx.text("subject"), tuple(ctx.text("groups").replace(",", " ").split())),
        own_paths=own_paths(console.settings),
    )
    if "text" in ctx.fields:
        policy = console.policies.with_fleet_policy(await console.editor.preview(draft_of(ctx), team))
    else:
        policy = console.policies.of_team(team)
    return ctx.fragment("tried", explanation=await asyncio.to_thread(policy.explain, call, context))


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
    if warning := await _warning(ctx, await ctx.console.editor.text_of(number) or "", "Roll back"):
        return warning
    await ctx.console.editor.roll_back(number, ctx.text("base"), ctx.login.name)
    return Outcome(go="/policy/revisions", notice=f"Rolled back to revision {number}.")
