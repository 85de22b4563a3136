"""Agents: who has called, and each one's mode, blocked tools and suspension."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from heapq import nlargest
from typing import TypeVar

from aiohttp import web
from msgspec import Struct

from policy.types import Mode
from proxy.active_policy import agent_controls
from proxy.active_policy.agent_controls import NotTheTeams
from proxy.console.context import ConsoleRequest, Outcome, Refusal, Routes
from proxy.console.pages.decisions import JUDGED
from proxy.store import Filter
from proxy.store.controls import Controls, Entry
from proxy.store.fleet import Enrolled
from proxy.store.keys import Key, current_team
from proxy.store.logins import Role
from proxy.store.rollups import Sighting
from proxy.store.usage import Spend

Row = TypeVar("Row", bound=Sighting | Spend | Enrolled | Key)

MAX_SHOWN = 100
USAGE_SECONDS = 30 * 86_400

routes = Routes()


class Agent(Struct):
    name: str  # Empty for all callers without a key.
    team: str = ""  # The current team, whose admins manage the agent's controls.
    seen: float = 0
    mode: str = ""  # Of its last decision.
    tokens: int = 0
    without_usage: int = 0  # Requests whose tokens are unknown.
    keys: list[Key] = []
    proxies: list[Enrolled] = []


async def known_agents(visit: ConsoleRequest, only: str | None = None) -> dict[str, Agent]:
    """All agents, or just `only`. Each is filled from the rows that the login may see."""
    site, agents = visit.site, dict[str, Agent]()
    sightings = await site.store.stats.agents()
    spends = await site.usage.spent(time.time() - USAGE_SECONDS, by_agent=True)
    keys = await (site.keys.all() if only is None else site.keys.named(only))
    teams = _current_teams(sightings, spends, keys)

    def noted(rows: Iterable[Row]) -> Iterator[tuple[Agent, Row]]:
        for row in rows:
            if only in (None, name := row.agent):
                agent = agents.get(name) or agents.setdefault(name, Agent(name, teams.get(name, row.team)))
                if visit.login.may(Role.viewer, row.team):
                    yield agent, row

    for agent, sighting in noted(reversed(sightings)):
        agent.seen, agent.mode = sighting.time, sighting.mode
    for agent, spend in noted(spends):
        agent.seen = max(agent.seen, spend.last_seen)
        agent.tokens += spend.input_tokens + spend.output_tokens
        agent.without_usage += spend.without_usage
    for agent, proxy in noted(await site.hub.proxies()):
        agent.seen = max(agent.seen, proxy.seen)
        agent.proxies.append(proxy)
    for agent, key in noted(keys):
        agent.keys.append(key)
    return agents


def _current_teams(sightings: list[Sighting], spends: list[Spend], keys: list[Key]) -> dict[str, str]:
    """Each agent's team: that of its keys or, for an agent with tokens, that of its last request."""
    requests = [(each.time, each.agent, each.team) for each in sightings]
    requests += [(each.last_seen, each.agent, each.team) for each in spends]
    by_agent: defaultdict[str, list[Key]] = defaultdict(list)
    for key in keys:
        by_agent[key.agent].append(key)
    last_seen_in = {agent: team for _, agent, team in sorted(requests)}
    return last_seen_in | {agent: current_team(own) for agent, own in by_agent.items()} | {"": ""}


async def _agent(visit: ConsoleRequest, role: Role) -> Agent:
    name = visit.fields.get("name", "")
    agent = (await known_agents(visit, name)).get(name)
    if agent is None or not visit.login.may(Role.viewer, agent.team):
        raise Refusal(404, "there is no such agent. One appears with its first key or its first request")
    visit.require(role, agent.team)
    return agent


@routes("GET", "/agents")
async def agents(visit: ConsoleRequest) -> web.Response:
    site, word, sees_all = visit.site, visit.text("q").lower(), visit.login.may(Role.viewer)
    matches = [
        agent
        for agent in (await known_agents(visit)).values()
        if visit.login.may(Role.viewer, agent.team) and word in f"{agent.name} {agent.team}".lower()
    ]
    return await visit.page(
        "agents",
        agents=nlargest(MAX_SHOWN, matches, key=lambda agent: agent.seen),
        total=len(matches),
        controls=site.policies.controls,
        suspensions=await site.keys.suspensions(),
        unknown=await site.usage.unknown_callers() if sees_all else [],
    )


@routes("GET", "/agent")
async def agent(visit: ConsoleRequest) -> web.Response:
    site, agent = visit.site, await _agent(visit, Role.viewer)
    suspensions = await site.keys.suspensions()
    return await visit.page(
        "agent",
        agent=agent,
        controls=site.policies.controls.get(agent.name, Controls()),
        suspension=suspensions.get(("agent", agent.name)),
        team_suspension=suspensions.get(("team", agent.team)),
        latest=await site.store.search.page(
            Filter(kind=JUDGED, agent=agent.name, team=visit.login.teams()), limit=8
        ),
        is_admin=visit.login.may(Role.admin, agent.team),
    )


async def _change(visit: ConsoleRequest, agent: Agent, change: Callable[..., Entry], value: object) -> None:
    by_team = not visit.login.may(Role.admin)
    try:
        await visit.site.policies.change_controls(
            agent.name, lambda entry: change(entry, value, by_team=by_team), visit.login.name, agent.team
        )
    except NotTheTeams as error:
        raise Refusal(403, f"{error}, so undoing that takes the admin role in every team") from None
    except ValueError as error:
        raise Refusal(400, str(error)) from None


@routes("POST", "/agent/mode")
async def set_mode(visit: ConsoleRequest) -> Outcome:
    agent, mode = await _agent(visit, Role.admin), visit.text("mode")
    if mode not in ("", *Mode):
        raise Refusal(400, "the mode is enforce or observe")
    if mode == Mode.OBSERVE:
        visit.require(Role.admin)  # It turns off the organisation's rules, which a team cannot lift.
    await _change(visit, agent, agent_controls.with_mode, Mode(mode) if mode else None)
    return Outcome(go="", notice="The mode is set.")


@routes("POST", "/agent/block")
async def block(visit: ConsoleRequest) -> Outcome:
    agent = await _agent(visit, Role.admin)
    try:
        globs = agent_controls.globs_to_block(visit.text("tool"))
    except ValueError as error:
        raise Refusal(400, str(error)) from None
    await _change(visit, agent, agent_controls.with_blocked, globs)
    return Outcome(go="", notice=f"Blocked {', '.join(globs)}.")


@routes("POST", "/agent/unblock")
async def unblock(visit: ConsoleRequest) -> Outcome:
    agent, tool = await _agent(visit, Role.admin), visit.text("tool")
    await _change(visit, agent, agent_controls.with_unblocked, tool)
    return Outcome(go="", notice=f"Unblocked {tool}.")


async def _agent_to_suspend(visit: ConsoleRequest) -> Agent:
    """The agent. A team's admin is refused if the organisation made the current suspension."""
    site, agent = visit.site, await _agent(visit, Role.admin)
    suspension = (await site.keys.suspensions()).get(("agent", agent.name))
    if suspension and not visit.login.may(Role.admin):
        of_teams = {login.name for login in await site.logins.all() if not login.may(Role.admin)}
        if suspension.login not in of_teams:
            message = "the organisation has suspended this agent"
            raise Refusal(403, f"{message}, so changing that takes the admin role in every team")
    return agent


@routes("POST", "/agent/suspend")
async def suspend(visit: ConsoleRequest) -> Outcome:
    agent = await _agent_to_suspend(visit)
    await visit.site.keys.suspend(
        "agent", agent.name, visit.login.name, visit.text("reason"), team=agent.team
    )
    return Outcome(go="", notice="Suspended.")


@routes("POST", "/agent/resume")
async def resume(visit: ConsoleRequest) -> Outcome:
    agent = await _agent_to_suspend(visit)
    await visit.site.keys.resume("agent", agent.name, visit.login.name, team=agent.team)
    return Outcome(go="", notice="Resumed.")
