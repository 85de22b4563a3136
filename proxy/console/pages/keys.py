"""Agent keys: listing, minting and revoking them."""

import time

from aiohttp import web

from policy import Context, Mode, Policy
from proxy.console.context import ConsoleRequest, Outcome, Refusal, Routes, origin_of
from proxy.console.pages.agents import MAX_SHOWN, known_agents
from proxy.store.logins import Role

MAX_DAYS = 3650

routes = Routes()


@routes("GET", "/keys")
async def keys(ctx: ConsoleRequest) -> web.Response:
    word, every_key, teams = ctx.text("q").lower(), await ctx.console.keys.all(), ctx.login.teams()
    matches = [
        key
        for key in every_key
        if (teams is None or key.team in teams) and word in f"{key.agent} {key.team} {key.id}".lower()
    ]
    matches.sort(key=lambda key: (key.revoked is not None, -key.created))
    return await ctx.page("keys", keys=matches[:MAX_SHOWN], total=len(matches), is_first=not every_key)


@routes("POST", "/keys")
async def mint(ctx: ConsoleRequest) -> Outcome:
    console, name, team, days = ctx.console, ctx.text("agent"), ctx.text("team"), ctx.number("days")
    ctx.require(Role.admin, team)
    await console.keys.check_team(team, console.settings.teams)
    known = (await known_agents(ctx, name)).get(name)
    if known and not ctx.login.may(Role.admin, known.team):
        raise Refusal(403, f'the name "{name}" belongs to an agent of another team')
    # Observing lifts the organisation's rules, and the first key shuts out every caller that has none.
    if ctx.text("may_observe") or not await console.keys.any():
        ctx.require(Role.admin)
    if not (known or ctx.login.may(Role.admin)) and _name_loosens(console.policies.own, name, team):
        raise Refusal(
            403, f'the organisation\'s policy eases its rules for the name "{name}". Choose another'
        )
    if days is not None and not 0 < days <= MAX_DAYS:
        raise Refusal(400, f"a key lasts from 1 to {MAX_DAYS:,} days, or has no end")
    key, secret = await console.keys.mint(
        name,
        ctx.login.name,
        team=team,
        expires=days and time.time() + days * 86_400,
        names_subjects=bool(ctx.text("names_subjects")),
        may_observe=bool(ctx.text("may_observe")),
    )
    outcome = ctx.fragment("minted", key=key, secret=secret, origin=origin_of(ctx.request))
    outcome.refresh = True
    return outcome


def _name_loosens(policy: Policy, name: str, team: str) -> bool:
    """Whether a profile gives this name observe mode or a workspace, which the team's others do not get."""
    named, other = (policy.profile(Context(agent=agent, team=team)) for agent in (name, ""))
    return named.workspace != other.workspace or (named.mode is Mode.OBSERVE and other.mode is not named.mode)


@routes("POST", "/keys/{id}/revoke")
async def revoke(ctx: ConsoleRequest) -> Outcome:
    wanted = ctx.request.match_info["id"]
    key = next((key for key in await ctx.console.keys.named(wanted) if key.id == wanted), None)
    if key is None or not ctx.login.may(Role.viewer, key.team):
        raise Refusal(404, "there is no such key")
    ctx.require(Role.admin, key.team)
    await ctx.console.keys.revoke(key, ctx.login.name)
    return Outcome(notice=f"Revoked the key of {key.agent}.", refresh=True)
