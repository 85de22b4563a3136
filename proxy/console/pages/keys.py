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
async def keys(visit: ConsoleRequest) -> web.Response:
    word, every_key, teams = visit.text("q").lower(), await visit.site.keys.all(), visit.login.teams()
    matches = [
        key
        for key in every_key
        if (teams is None or key.team in teams) and word in f"{key.agent} {key.team} {key.id}".lower()
    ]
    matches.sort(key=lambda key: (key.revoked is not None, -key.created))
    return await visit.page("keys", keys=matches[:MAX_SHOWN], total=len(matches), is_first=not every_key)


@routes("POST", "/keys")
async def mint(visit: ConsoleRequest) -> Outcome:
    site, name, team, days = visit.site, visit.text("agent"), visit.text("team"), visit.number("days")
    visit.require(Role.admin, team)
    await site.keys.check_team(team, site.settings.teams)
    known = (await known_agents(visit, name)).get(name)
    if known and not visit.login.may(Role.admin, known.team):
        raise Refusal(403, f'the name "{name}" belongs to an agent of another team')
    # Observing lifts the organisation's rules, and the first key shuts out every caller that has none.
    if visit.text("may_observe") or not await site.keys.any():
        visit.require(Role.admin)
    if not (known or visit.login.may(Role.admin)) and _name_loosens(site.policies.own, name, team):
        raise Refusal(
            403, f'the organisation\'s policy eases its rules for the name "{name}". Choose another'
        )
    if days is not None and not 0 < days <= MAX_DAYS:
        raise Refusal(400, f"a key lasts from 1 to {MAX_DAYS:,} days, or has no end")
    key, secret = await site.keys.mint(
        name,
        visit.login.name,
        team=team,
        expires=days and time.time() + days * 86_400,
        names_subjects=bool(visit.text("names_subjects")),
        may_observe=bool(visit.text("may_observe")),
    )
    outcome = visit.fragment("minted", key=key, secret=secret, origin=origin_of(visit.request))
    outcome.refresh = True
    return outcome


def _name_loosens(policy: Policy, name: str, team: str) -> bool:
    """Whether a profile gives this name observe mode or a workspace, which the team's others do not get."""
    named, other = (policy.profile(Context(agent=agent, team=team)) for agent in (name, ""))
    return named.workspace != other.workspace or (named.mode is Mode.OBSERVE and other.mode is not named.mode)


@routes("POST", "/keys/{id}/revoke")
async def revoke(visit: ConsoleRequest) -> Outcome:
    wanted = visit.request.match_info["id"]
    key = next((key for key in await visit.site.keys.named(wanted) if key.id == wanted), None)
    if key is None or not visit.login.may(Role.viewer, key.team):
        raise Refusal(404, "there is no such key")
    visit.require(Role.admin, key.team)
    await visit.site.keys.revoke(key, visit.login.name)
    return Outcome(notice=f"Revoked the key of {key.agent}.", refresh=True)
