"""Try a call: the verdict that an agent's real call would get, under the editor's draft if there is one."""

import asyncio
import re

from policy import Call, Context, Subject
from policy.actions.json_values import parse_object
from policy.authoring.examples import SHELL
from proxy.active_policy.dry_run import dry_run, workspace_for
from proxy.console.context import ConsoleRequest, Outcome, Refusal, Routes
from proxy.console.pages.agents import known_agents
from proxy.console.pages.policy import EXAMPLE_WORKSPACE, draft_of
from proxy.settings.paths import own_paths
from proxy.store.logins import Role

_JSON_OBJECT = re.compile(r'\{\s*["}]')  # A shell's `{ ls; }` is no JSON.

routes = Routes()


def _call(tool: str, given: str) -> Call:
    if not (tool or given):
        raise Refusal(400, "give a shell command, or a tool and its arguments")
    if not _JSON_OBJECT.match(given) and tool.lower() in ("", SHELL):
        return Call(tool or SHELL, {"command": given})
    try:
        arguments = parse_object(given)
        inner = arguments.get("arguments", arguments.get("input"))
        name = arguments.get("tool", arguments.get("name"))
        if not tool and isinstance(name, str) and isinstance(inner, str | dict):  # A whole call, as pasted.
            return Call(name, parse_object(inner) if isinstance(inner, str) else inner)
    except ValueError as error:
        raise Refusal(400, f"give the tool's arguments as a JSON object: {error}") from None
    if not tool:
        raise Refusal(400, "these are a tool's arguments, so name the tool in the field Tool")
    return Call(tool, arguments)


async def _team(ctx: ConsoleRequest, name: str) -> str:
    """An agent's key fixes its team. Another team's agent is not tried, as its blocks would show."""
    team, agent = ctx.text("team"), (await known_agents(ctx, name)).get(name) if name else None
    if agent:
        if not ctx.login.may(Role.viewer, agent.team):
            raise Refusal(403, f'the name "{name}" belongs to an agent of another team')
        if team and team != agent.team and agent.keys:
            place = f"the team {agent.team}" if agent.team else "no team"
            raise Refusal(400, f"the agent {name} is in {place}; leave Team empty")
        team = team or agent.team
    ctx.require(Role.viewer, team)
    await ctx.console.keys.check_team(team, ctx.console.settings.teams)
    return team


@routes("POST", "/policy/try")
async def try_call(ctx: ConsoleRequest) -> Outcome:
    console, agent, subject = ctx.console, ctx.text("agent"), ctx.text("subject")
    team, call = await _team(ctx, agent), _call(ctx.text("tool"), ctx.text("call"))
    context = Context(
        workspace=workspace_for(console.settings, ctx.text("workspace") or EXAMPLE_WORKSPACE),
        agent=agent,
        team=team,
        subject=Subject(subject, tuple(ctx.text("groups").replace(",", " ").split())),
        own_paths=own_paths(console.settings),
    )
    policies = await console.editor.preview(draft_of(ctx)) if "text" in ctx.fields else console.policies
    if policies.is_refused(team):
        raise Refusal(409, f"every request of the team {team} is refused: {policies.fault_of(team)}")
    suspensions = await console.keys.suspensions()
    callers = ("agent", agent), ("team", team), ("subject", subject)
    return ctx.fragment(
        "tried",
        call=call,
        run=await asyncio.to_thread(dry_run, policies, call, context),
        suspension=next((each for key, each in suspensions.items() if key in callers), None),
    )
