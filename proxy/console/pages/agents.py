"""Agents: who has called, and each one's mode, blocked tools and suspension."""

import time
from collections.abc import Iterable, Iterator
from heapq import nlargest
from typing import TypeVar

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from policy.types import Mode
from proxy.console.pages.decisions import JUDGED
from proxy.console.visit import Outcome, Refusal, Routes, Visit
from proxy.policies import Controls
from proxy.store import Filter
from proxy.store.fleet import Enrolled
from proxy.store.keys import Key
from proxy.store.logins import Role
from proxy.store.rollups import Sighting
from proxy.store.usage import Spend

Row = TypeVar("Row", bound=Sighting | Spend | Enrolled | Key)

MAX_SHOWN = 100
USAGE_SECONDS = 30 * 86_400

routes = Routes()


class Agent(Struct):
    name: str  # Empty for all callers without a key.
    teams: set[str] = set()  # All that it is known in. Its controls go by its name alone.
    seen: float = 0
    mode: str = ""  # Of its last decision.
    tokens: int = 0
    keys: list[Key] = []
    proxies: list[Enrolled] = []

    @property
    def team(self) -> str:
        return max(self.teams, default="")


async def known_agents(visit: Visit, only: str | None = None) -> dict[str, Agent]:
    """Those of all teams, or only the one of that name."""
    site, agents = visit.site, dict[str, Agent]()

    def noted(rows: Iterable[Row]) -> Iterator[tuple[Agent, Row]]:
        for row in rows:
            if only in (None, row.agent):
                agent = agents.get(row.agent) or agents.setdefault(row.agent, Agent(row.agent))
                agent.teams.add(row.team)
                yield agent, row

    for agent, sighting in noted(reversed(await site.store.stats.agents())):
        agent.seen, agent.mode = sighting.time, sighting.mode
    for agent, spend in noted(await site.usage.spent(time.time() - USAGE_SECONDS, by_agent=True)):
        agent.seen = max(agent.seen, spend.last_seen)
        agent.tokens += spend.input_tokens + spend.output_tokens
    for agent, proxy in noted(await site.hub.proxies()):
        agent.seen = max(agent.seen, proxy.seen)
        agent.proxies.append(proxy)
    for agent, key in noted(await (site.keys.all() if only is None else site.keys.named(only))):
        agent.keys.append(key)
    return agents


def _may(visit: Visit, role: Role, agent: Agent) -> bool:
    return all(visit.login.may(role, team) for team in agent.teams)


async def _agent(visit: Visit, role: Role) -> Agent:
    name = visit.fields.get("name", "")
    agent = (await known_agents(visit, name)).get(name)
    if agent is None or not _may(visit, Role.viewer, agent):
        raise Refusal(404, "there is no such agent. One appears with its first key or its first request")
    for team in agent.teams:
        visit.require(role, team)
    return agent


def _controls(visit: Visit, agent: Agent) -> Controls:
    return visit.site.policies.controls.get(agent.name, Controls())


@routes("GET", "/agents")
async def agents(visit: Visit) -> web.Response:
    site, word, sees_all = visit.site, visit.text("q").lower(), visit.login.may(Role.viewer)
    matches = [
        agent
        for agent in (await known_agents(visit)).values()
        if (sees_all or _may(visit, Role.viewer, agent)) and word in f"{agent.name} {agent.team}".lower()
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
async def agent(visit: Visit) -> web.Response:
    site, agent = visit.site, await _agent(visit, Role.viewer)
    suspensions = await site.keys.suspensions()
    return await visit.page(
        "agent",
        agent=agent,
        controls=_controls(visit, agent),
        suspension=suspensions.get(("agent", agent.name)),
        team_suspension=suspensions.get(("team", agent.team)),
        latest=await site.store.search.page(Filter(kind=JUDGED, agent=agent.name), limit=8),
        is_admin=_may(visit, Role.admin, agent),
    )


async def _change(visit: Visit, agent: Agent, notice: str, **changes: object) -> Outcome:
    try:
        controls = replace(_controls(visit, agent), **changes)
    except ValueError as error:
        raise Refusal(400, str(error)) from None
    await visit.site.policies.set_controls(agent.name, controls, visit.login.name, agent.team)
    return Outcome(go="", notice=notice)


@routes("POST", "/agent/mode")
async def set_mode(visit: Visit) -> Outcome:
    agent, mode = await _agent(visit, Role.admin), visit.text("mode")
    if mode not in ("", *Mode):
        raise Refusal(400, "the mode is enforce or observe")
    if mode == Mode.OBSERVE:
        visit.require(Role.admin)  # It turns off the organisation's rules, which a team cannot lift.
    return await _change(visit, agent, "The mode is set.", mode=Mode(mode) if mode else None)


@routes("POST", "/agent/block")
async def block(visit: Visit) -> Outcome:
    agent, tool = await _agent(visit, Role.admin), visit.text("tool")
    tools = tuple(dict.fromkeys((*_controls(visit, agent).blocked_tools, tool)))
    return await _change(visit, agent, f"Blocked {tool}.", blocked_tools=tools)


@routes("POST", "/agent/unblock")
async def unblock(visit: Visit) -> Outcome:
    agent, tool = await _agent(visit, Role.admin), visit.text("tool")
    tools = tuple(blocked for blocked in _controls(visit, agent).blocked_tools if blocked != tool)
    return await _change(visit, agent, f"Unblocked {tool}.", blocked_tools=tools)


@routes("POST", "/agent/suspend")
async def suspend(visit: Visit) -> Outcome:
    agent = await _agent(visit, Role.admin)
    await visit.site.keys.suspend(
        "agent", agent.name, visit.login.name, visit.text("reason"), team=agent.team
    )
    return Outcome(go="", notice="Suspended.")


@routes("POST", "/agent/resume")
async def resume(visit: Visit) -> Outcome:
    agent = await _agent(visit, Role.admin)
    await visit.site.keys.resume("agent", agent.name, visit.login.name, team=agent.team)
    return Outcome(go="", notice="Resumed.")
