"""The rules: each with its message, examples and recent stops, and a switch that edits the policy."""

import time
from collections import Counter, defaultdict
from typing import Any

from aiohttp import web

from policy import Policy
from policy.authoring.exceptions import is_exception
from policy.authoring.switches import STATES, ListedRule, State, listed_rules
from policy.authoring.yaml_edits import source_of
from policy.rules.layer import pack
from proxy.console.context import ConsoleRequest, Outcome, Refusal, Routes
from proxy.console.pages.policy import team_shown, teams_listed
from proxy.console.periods import AGES
from proxy.store import Filter
from proxy.store.logins import Role
from proxy.store.outcomes import STOPPED
from proxy.store.outcomes import Outcome as CallOutcome

PERIOD = "7d"
MAX_OWN_RULES = 300
LATEST = 8

routes = Routes()


def _readable(ctx: ConsoleRequest, team: str) -> list[ListedRule]:
    """The organisation's own rules take a role in every team, as its text does."""
    policies = ctx.console.policies
    policy = policies.of_team("" if policies.is_refused(team) else team)
    rules = [rule for rule in listed_rules(policy) if rule.pack or not is_exception(rule.spec)]
    return [rule for rule in rules if rule.pack or rule.layer.above or ctx.login.may(Role.viewer)]


def _switchable(ctx: ConsoleRequest, team: str) -> Policy | None:
    """The policy whose rules this login can switch on this page."""
    console = ctx.console
    can_edit = console.editor.may_write and ctx.login.may(Role.admin) and not console.policies.fault_of("")
    return console.policies.own if can_edit and not team else None


def _recent(team: str, *outcomes: str, rule: str | None = None) -> Filter:
    return Filter(outcome=outcomes, rule=rule, team=team or None, since=time.time() - AGES[PERIOD])


async def _page(ctx: ConsoleRequest, template: str, team: str, **values: Any) -> web.Response:
    counts = await ctx.console.store.stats.count(_recent(team, *STOPPED, CallOutcome.OBSERVED), by="rule")
    own = _switchable(ctx, team)
    return await ctx.page(
        template,
        team=team,
        period=PERIOD,
        stops=Counter({rule: sum(each[outcome] for outcome in STOPPED) for rule, each in counts.items()}),
        observed=Counter({rule: each[CallOutcome.OBSERVED] for rule, each in counts.items()}),
        editable_layer=own and own.layers[0],
        **values,
    )


@routes("GET", "/rules")
async def rules(ctx: ConsoleRequest) -> web.Response:
    team, words, state = team_shown(ctx), ctx.text("q").lower().split(), ctx.text("state")
    by_pack: defaultdict[str, list[ListedRule]] = defaultdict(list)
    for rule in _readable(ctx, team):
        text = " ".join((rule.spec.id, rule.spec.message, *(call for _, call in rule.examples))).lower()
        if state in ("", rule.state) and all(word in text for word in words):
            by_pack[rule.pack].append(rule)
    descriptions = {name: pack(name).file.description for name in by_pack if name}
    return await _page(
        ctx,
        "rules",
        team,
        by_pack=by_pack,
        descriptions=descriptions,
        most=MAX_OWN_RULES,
        teams=teams_listed(ctx),
    )


@routes("GET", "/rule")
async def rule(ctx: ConsoleRequest) -> web.Response:
    team, rule_id = team_shown(ctx), ctx.text("id")
    found = next((rule for rule in _readable(ctx, team) if rule.spec.id == rule_id), None)
    if found is None:
        raise Refusal(404, "there is no such rule, or it is in a policy that you cannot read")
    entries = {entry.spec.id: entry for entry in pack(found.pack).rules} if found.pack else {}
    document, place = (
        (entries[rule_id].document, entries[rule_id].place)
        if entries
        else (found.layer.document, found.place)
    )
    latest = await ctx.console.store.search.page(_recent(team, *STOPPED, rule=rule_id), limit=LATEST)
    written = source_of(document, document.node(place)) if len(place) > 1 else "default: deny"
    return await _page(ctx, "rule", team, rule=found, latest=latest.records, written=written)


def _state(ctx: ConsoleRequest, name: str) -> State:
    for state in STATES:
        if state == ctx.text(name):
            return state
    raise Refusal(400, f'"{name}" is enforce, observe or off')


@routes("POST", "/rule/switch")
async def switch(ctx: ConsoleRequest) -> web.Response | Outcome:
    ctx.require(Role.admin)
    rule_id, state, was = (
        ctx.text("id"),
        _state(ctx, "state"),
        _state(ctx, "was") if ctx.text("was") else None,
    )
    revision = await ctx.console.editor.switch(rule_id, state, was, ctx.login.name)
    return Outcome(notice=f"Set {rule_id} to {state}, as revision {revision.number}.", refresh=True)
