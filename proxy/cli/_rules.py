"""`callgate policy rules`: every built-in and own rule, with its state and how often it stopped a call."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from policy import ConfigError, Context
from policy.authoring.switches import STATES, ListedRule, find_rule, listed_rules
from proxy.cli._policy import above_option, load_policy, policy_option, policy_served
from proxy.cli._store import COLOURS, BadInput, exiting_on, printable, store_option, with_store
from proxy.settings.paths import state_dir

if TYPE_CHECKING:
    from proxy.store import Store

RECENT_DAYS = 7


@click.command()
@click.argument("rule_id", metavar="[RULE]", required=False)
@click.option("--state", type=click.Choice(STATES), help="Only the rules in this state.")
@click.option("--team", default="", metavar="NAME", help="Add this team's file, and count only its stops.")
@click.option("--json", "as_json", is_flag=True, help="A line of JSON for each rule.")
@policy_option
@above_option
@store_option
def rules(
    rule_id: str | None,
    state: str | None,
    team: str,
    as_json: bool,
    policy_path: str | None,
    above: Path | None,
    store_url: str | None,
) -> None:
    """List the built-in and own rules, or show one with its examples."""
    policy = (
        load_policy(policy_path, above)
        if above
        else policy_served(policy_path, store_url, Context(team=team))[0]
    )
    with exiting_on(ConfigError, kind=BadInput):
        found = [find_rule(policy, rule_id)] if rule_id else listed_rules(policy)
    found = [rule for rule in found if state in (None, rule.state)]
    has_log = store_url or (state_dir() / "callgate.db").exists()
    stops = with_store(store_url, lambda store: _recent_stops(store, team)) if has_log else {}
    width = max((len(rule.spec.id) for rule in found), default=4)
    if not (as_json or rule_id):
        click.echo(f"{'RULE':{width}}  STATE    EFFECT  {f'STOPS/{RECENT_DAYS}d':>8}  MESSAGE")
    for rule in found:
        count, spec = stops.get(rule.spec.id, 0), rule.spec
        if as_json:
            facts = {
                "id": spec.id,
                "state": rule.state,
                "effect": spec.effect,
                "message": spec.message.strip(),
            }
            examples = [{"verdict": verdict, "call": call} for verdict, call in rule.examples]
            click.echo(json.dumps(facts | {"source": rule.source, "stops": count, "examples": examples}))
        elif rule_id:
            click.echo(_in_full(rule, count))
        else:
            effect = click.style(f"{spec.effect:6}", fg=COLOURS[spec.effect])
            message = printable(" ".join(spec.message.split()))
            click.echo(f"{spec.id:{width}}  {rule.state:7}  {effect}  {count:8,}  {message}".rstrip())


async def _recent_stops(store: "Store", team: str) -> dict[str, int]:
    from proxy.store import Filter
    from proxy.store.outcomes import STOPPED

    wanted = Filter(outcome=STOPPED, since=time.time() - RECENT_DAYS * 86_400, team=team or None)
    return {rule: counts.total() for rule, counts in (await store.stats.count(wanted, by="rule")).items()}


def _in_full(rule: ListedRule, stops: int) -> str:
    facts = {
        "Rule": rule.spec.id,
        "Effect": rule.spec.effect,
        "State": rule.state + (", for the callers of some profiles" if rule.by_profile else ""),
        "From": rule.source,
        "Message": " ".join(rule.spec.message.split()),
        "Stops": f"{stops:,} in the last {RECENT_DAYS} days",
    }
    lines = [f"{name:8} {value}" for name, value in facts.items() if value]
    lines += ["", "Examples:"] if rule.examples else []
    lines += [f"  {verdict:5}  {call}" for verdict, call in rule.examples]
    return "\n".join(map(printable, lines))
