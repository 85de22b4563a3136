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


def draft_of(visit: ConsoleRequest) -> str:
    visit.require(Role.viewer)
    return visit.fields.get("text", "").replace("\r\n", "\n")


@routes("GET", "/policy")
async def policy(visit: ConsoleRequest) -> web.Response:
    site, login, team = visit.site, visit.login, visit.text("team")
    teams = [name for name in site.policies.team_files if login.may(Role.viewer, name)]
    if not team and login.may(Role.viewer):
        source = await site.editor.read()
        return await visit.page("policy", team="", teams=teams, source=source, policies=site.policies)
    own = login.teams() or []
    team = team or next(iter(own), "")
    visit.require(Role.viewer, team)
    path = site.policies.team_files.get(team)
    text = site.policies.of_team(team).text if path and not site.policies.is_refused(team) else ""
    return await visit.page("team_policy", team=team, teams=own or teams, path=path, text=text)


def _fault(visit: ConsoleRequest, error: ConfigError, status: int) -> web.Response:
    is_in_draft = error.file in (DRAFT, str(visit.site.policies.home.path))
    message, line = (error.message, error.line) if is_in_draft else (str(error), 0)
    return visit.fragment("policy_status", fault=message, line=line).response(status)


@routes("POST", "/policy/check")
async def check(visit: ConsoleRequest) -> web.Response | Outcome:
    try:
        draft = await visit.site.editor.preview(draft_of(visit))
    except ConfigError as error:
        return _fault(visit, error, 200)
    remarks = await _harm_to_teams(visit, draft) + await asyncio.to_thread(_remarks, draft)
    return visit.fragment("policy_status", fault="", layer=draft.layers[-1], remarks=remarks[:MAX_REMARKS])


async def _harm_to_teams(visit: ConsoleRequest, draft: Policy) -> list[str]:
    return [
        f"The file of the team {team} does not fit this text. Running proxies would drop its exceptions, "
        f"and new ones would refuse the team: {fault}"
        for team, fault in (await visit.site.editor.teams_broken_by(draft)).items()
    ]


async def _warning(visit: ConsoleRequest, text: str, action: str) -> web.Response | None:
    """The response to a save that would break a team's file, unless the admin has confirmed it."""
    if visit.text("anyway"):
        return None
    harm = await _harm_to_teams(visit, await visit.site.editor.preview(text))
    return visit.fragment("save_warning", harm=harm, action=action).response(409) if harm else None


def _remarks(draft: Policy) -> list[str]:
    layer = draft.layers[-1]
    failed = [each for each in run_examples(draft, layer.rules) if each.fault]
    remarks = [
        *warnings(layer),
        *(f'{each.source}: an example of "{each.rule}": {each.fault}' for each in failed),
    ]
    return [remark.replace(f"{layer.document.name}:", "Line ", 1) for remark in remarks]


@routes("POST", "/policy")
async def save(visit: ConsoleRequest) -> web.Response | Outcome:
    visit.require(Role.admin)
    editor, text = visit.site.editor, draft_of(visit)
    if "\r\n" in (await editor.read()).text:
        text = text.replace("\n", "\r\n")
    try:
        if warning := await _warning(visit, text, "Save"):
            return warning
        revision = await editor.save(text, visit.text("base"), visit.login.name, visit.text("note"))
    except ConfigError as error:
        return _fault(visit, error, 400)
    return Outcome(go="", notice=f"Revision {revision.number} is in force.")


@routes("POST", "/policy/try")
async def try_call(visit: ConsoleRequest) -> Outcome:
    site, team, tool, given = visit.site, visit.text("team"), visit.text("tool"), visit.text("call")
    visit.require(Role.viewer, team)
    if not (tool or given):
        raise Refusal(400, "give a shell command, or a tool and its arguments")
    try:
        call = Call(tool, parse_object(given)) if tool else Call(SHELL, {"command": given})
    except ValueError as error:
        raise Refusal(400, f"with a tool named, give its arguments as a JSON object: {error}") from None
    context = Context(
        workspace=visit.text("workspace") or site.settings.workspace,
        agent=visit.text("agent"),
        team=team,
        subject=Subject(visit.text("subject"), tuple(visit.text("groups").replace(",", " ").split())),
        own_paths=own_paths(site.settings),
    )
    if "text" in visit.fields:
        policy = site.policies.under_orders(await site.editor.preview(draft_of(visit), team))
    else:
        policy = site.policies.of_team(team)
    return visit.fragment("tried", explanation=await asyncio.to_thread(policy.explain, call, context))


@routes("GET", "/policy/revisions")
async def revisions(visit: ConsoleRequest) -> web.Response:
    visit.require(Role.viewer)
    editor = visit.site.editor
    found = await editor.revisions(visit.number("before"), PAGE)
    newest = await editor.revisions(limit=1)
    return await visit.page(
        "revisions", revisions=found, has_more=len(found) == PAGE, newest=newest, source=await editor.read()
    )


async def _revision(visit: ConsoleRequest) -> list[Revision]:
    """The revision that the path names, and the one before it, if any."""
    number = int(visit.request.match_info["number"])
    found = await visit.site.editor.revisions(number + 1, 2)
    if not found or found[0].number != number:
        raise Refusal(404, f"there is no revision {number}")
    return found


@routes("GET", "/policy/revisions/{number:[0-9]{1,15}}")
async def revision(visit: ConsoleRequest) -> web.Response:
    visit.require(Role.viewer)
    editor, (this, *earlier) = visit.site.editor, await _revision(visit)
    source, text = await editor.read(), await editor.text_of(this.number) or ""
    before = await editor.text_of(earlier[0].number) if earlier else None
    return await visit.page(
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
async def roll_back(visit: ConsoleRequest) -> web.Response | Outcome:
    visit.require(Role.admin)
    number = (await _revision(visit))[0].number
    if warning := await _warning(visit, await visit.site.editor.text_of(number) or "", "Roll back"):
        return warning
    await visit.site.editor.roll_back(number, visit.text("base"), visit.login.name)
    return Outcome(go="/policy/revisions", notice=f"Rolled back to revision {number}.")
