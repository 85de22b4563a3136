"""Agents: who has called, and each one's mode, blocked tools and suspension."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from heapq import nlargest
from typing import TypeVar

from aiohttp import web
from msgspec import Struct

from policy.types import Context, Mode
from proxy.active_policy import agent_controls
from proxy.active_policy.agent_controls import SetByOrganisation
from proxy.console.context import ConsoleRequest, Handler, Outcome, Refusal, Routes
from proxy.store import Filter
from proxy.store.controls import Controls, Entry
from proxy.store.fleet import ProxyStatus
from proxy.store.keys import Key, current_team
from proxy.store.logins import Role
from proxy.store.outcomes import CALLS
from proxy.store.stats import LastDecision
from proxy.store.usage import Spend

Row = TypeVar("Row", bound=LastDecision | Spend | ProxyStatus | Key)

MAX_SHOWN = 100
USAGE_SECONDS = 30 * 86_400

routes = Routes()


class Agent(Struct):
    name: str  # Empty for all callers without a key.
    team: str = ""  # The current team, whose admins manage the agent's controls.
    seen: float = 0
    last_mode: str = ""  # Of its last decision.
    tokens: int = 0
    without_usage: int = 0  # Requests whose tokens are unknown.
    keys: list[Key] = []
    proxies: list[ProxyStatus] = []


async def known_agents(ctx: ConsoleRequest, only: str | None = None) -> dict[str, Agent]:
    """All agents, or just `only`. Each is filled from the rows that the login may see."""
    console, agents = ctx.console, dict[str, Agent]()
    last_decisions = await console.store.stats.agents()
    spends = await console.usage.spent(time.time() - USAGE_SECONDS, by_agent=True)
    keys = await (console.keys.all() if only is None else console.keys.named(only))
    teams = _current_teams(last_decisions, spends, keys)

    def noted(rows: Iterable[Row]) -> Iterator[tuple[Agent, Row]]:
        for row in rows:
            if only in (None, name := row.agent):
                agent = agents.get(name) or agents.setdefault(name, Agent(name, teams.get(name, row.team)))
                if ctx.login.may(Role.viewer, row.team):
                    yield agent, row

    for agent, decision in noted(reversed(last_decisions)):
        agent.seen, agent.last_mode = decision.time, decision.mode
    for agent, spend in noted(spends):
        agent.seen = max(agent.seen, spend.last_seen)
        agent.tokens += spend.input_tokens + spend.output_tokens
        agent.without_usage += spend.without_usage
    for agent, proxy in noted(await console.fleet_api.proxies()):
        agent.seen = max(agent.seen, proxy.seen)
        agent.proxies.append(proxy)
    for agent, key in noted(keys):
        agent.keys.append(key)
    return agents


def _current_teams(
    last_decisions: list[LastDecision], spends: list[Spend], keys: list[Key]
) -> dict[str, str]:
    """Each agent's team: that of its keys or, for an agent with tokens, that of its last request."""
    requests = [(each.time, each.agent, each.team) for each in last_decisions]
    requests += [(each.last_seen, each.agent, each.team) for each in spends]
    by_agent: defaultdict[str, list[Key]] = defaultdict(list)
    for key in keys:
        by_agent[key.agent].append(key)
    last_seen_in = {agent: team for _, agent, team in sorted(requests)}
    return last_seen_in | {agent: current_team(own) for agent, own in by_agent.items()} | {"": ""}


def _mode_of(ctx: ConsoleRequest, agent: Agent) -> str:
    """The mode in which its next call would be judged, or "refused" if its team's file has never loaded."""
    policies = ctx.console.policies
    if policies.is_refused(agent.team):
        return "refused"
    return policies.of_caller(Context(agent=agent.name, team=agent.team))[1]


async def _agent(ctx: ConsoleRequest, role: Role) -> Agent:
    name = ctx.fields.get("name", "")
    agent = (await known_agents(ctx, name)).get(name)
    if agent is None or not ctx.login.may(Role.viewer, agent.team):
        raise Refusal(404, "there is no such agent. One appears with its first key or its first request")
    ctx.require(role, agent.team)
    return agent


@routes("GET", "/agents")
async def agents(ctx: ConsoleRequest) -> web.Response:
    console, word, sees_all = ctx.console, ctx.text("q").lower(), ctx.login.may(Role.viewer)
    matches = [
        agent
        for agent in (await known_agents(ctx)).values()
        if ctx.login.may(Role.viewer, agent.team) and word in f"{agent.name} {agent.team}".lower()
    ]
    shown = nlargest(MAX_SHOWN, matches, key=lambda agent: agent.seen)
    return await ctx.page(
        "agents",
        agents=shown,
        modes={agent.name: _mode_of(ctx, agent) for agent in shown},
        total=len(matches),
        controls=console.policies.controls,
        suspensions=await console.keys.suspensions(),
        unknown=await console.usage.unknown_callers() if sees_all else [],
    )


@routes("GET", "/agent")
async def agent(ctx: ConsoleRequest) -> web.Response:
    console, agent = ctx.console, await _agent(ctx, Role.viewer)
    suspensions = await console.keys.suspensions()
    return await ctx.page(
        "agent",
        agent=agent,
        mode=_mode_of(ctx, agent),
        controls=console.policies.controls.get(agent.name, Controls()),
        suspension=suspensions.get(("agent", agent.name)),
        team_suspension=suspensions.get(("team", agent.team)),
        latest=await console.store.search.page(
            Filter(outcome=CALLS, agent=agent.name, team=ctx.login.teams()), limit=8
        ),
        is_admin=ctx.login.may(Role.admin, agent.team),
    )


class _Outdated(Exception):
    """The form was made against another state. The message says what has changed since."""

    def __init__(self, message: str, state: str) -> None:
        super().__init__(message)
        self.state = state


def _expect(ctx: ConsoleRequest, state: str, message: str) -> None:
    """A script that sends no `was` expects nothing."""
    if ctx.fields.get("was", state) != state:
        raise _Outdated(message, state)


def _change_route(path: str) -> Callable[[Handler], Handler]:
    def add(handler: Handler) -> Handler:
        async def guarded(ctx: ConsoleRequest) -> web.StreamResponse | Outcome:
            try:
                return await handler(ctx)
            except _Outdated as error:
                return ctx.fragment("control_conflict", message=str(error), state=error.state).response(409)

        return routes("POST", path)(guarded)

    return add


async def _change(ctx: ConsoleRequest, agent: Agent, change: Callable[..., Entry], value: object) -> Controls:
    """Returns the controls as they were before."""
    by_team = not ctx.login.may(Role.admin)
    try:
        before = await ctx.console.policies.change_controls(
            agent.name, lambda entry: change(entry, value, by_team=by_team), ctx.login.name, agent.team
        )
    except SetByOrganisation as error:
        raise Refusal(403, f"{error}, so undoing that takes the admin role in every team") from None
    except ValueError as error:
        raise Refusal(400, str(error)) from None
    return before.controls


@_change_route("/agent/mode")
async def set_mode(ctx: ConsoleRequest) -> Outcome:
    agent, mode = await _agent(ctx, Role.admin), ctx.text("mode")
    if mode not in ("", *Mode):
        raise Refusal(400, "the mode is enforce or observe")
    if mode == Mode.OBSERVE:
        ctx.require(Role.admin)  # It turns off the organisation's rules, which a team cannot lift.

    def with_mode(entry: Entry, wanted: Mode | None, *, by_team: bool) -> Entry:
        if (current := entry.controls.mode) is not wanted:
            _expect(
                ctx, current or "", f"Someone has set the mode to {current or 'follow the policy'} meanwhile."
            )
        return agent_controls.with_mode(entry, wanted, by_team=by_team)

    await _change(ctx, agent, with_mode, Mode(mode) if mode else None)
    return Outcome(go="", notice=f"Its calls are now judged in {_mode_of(ctx, agent)} mode.")


@routes("POST", "/agent/block")
async def block(ctx: ConsoleRequest) -> Outcome:
    agent = await _agent(ctx, Role.admin)
    try:
        globs = agent_controls.globs_to_block(ctx.text("tool"))
    except ValueError as error:
        raise Refusal(400, str(error)) from None
    before, names = await _change(ctx, agent, agent_controls.with_blocked, globs), ", ".join(globs)
    if _mode_of(ctx, agent) == Mode.OBSERVE:
        return Outcome(
            go="", notice=f"Listed {names}, but nothing is stopped while the agent is in observe mode."
        )
    is_new = not set(globs) <= set(before.blocked_tools)
    return Outcome(go="", notice=f"Blocked {names}." if is_new else f"Already blocked: {names}.")


@routes("POST", "/agent/unblock")
async def unblock(ctx: ConsoleRequest) -> Outcome:
    agent, tool = await _agent(ctx, Role.admin), ctx.text("tool")
    was_blocked = tool in (await _change(ctx, agent, agent_controls.with_unblocked, tool)).blocked_tools
    return Outcome(go="", notice=f"Unblocked {tool}." if was_blocked else f"Already unblocked: {tool}.")


async def _agent_to_suspend(ctx: ConsoleRequest) -> Agent:
    """The agent. A team's admin is refused if the organisation made the current suspension."""
    console, agent = ctx.console, await _agent(ctx, Role.admin)
    suspension = (await console.keys.suspensions()).get(("agent", agent.name))
    if suspension and not ctx.login.may(Role.admin):
        of_teams = {login.name for login in await console.logins.all() if not login.may(Role.admin)}
        if suspension.login not in of_teams:
            message = "the organisation has suspended this agent"
            raise Refusal(403, f"{message}, so changing that takes the admin role in every team")
    if suspension:
        reason = f': "{suspension.reason}"' if suspension.reason else ""
        _expect(ctx, str(suspension.time), f"{suspension.login} has suspended this agent meanwhile{reason}.")
    return agent


@_change_route("/agent/suspend")
async def suspend(ctx: ConsoleRequest) -> Outcome:
    agent = await _agent_to_suspend(ctx)
    await ctx.console.keys.suspend("agent", agent.name, ctx.login.name, ctx.text("reason"), team=agent.team)
    return Outcome(go="", notice="Suspended.")


@_change_route("/agent/resume")
async def resume(ctx: ConsoleRequest) -> Outcome:
    agent = await _agent_to_suspend(ctx)
    await ctx.console.keys.resume("agent", agent.name, ctx.login.name, team=agent.team)
    return Outcome(go="", notice="Resumed.")
