"""`callgate keys`: agent keys, suspensions, who has been calling, and use against budget."""

import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

import click
from msgspec.structs import asdict

from policy import ConfigError
from policy.schema.durations import seconds_in
from proxy.cli._policy import configured_teams, policy_option, settings_of
from proxy.cli._store import BadInput, exiting_on, local_login, printable, store_option, with_store
from proxy.common.jsontext import to_json
from proxy.store import Store
from proxy.store.clock import DAY
from proxy.store.keys import PREFIX, Key, Keys, KeysError, Scope, current_team
from proxy.store.usage import Usage

T = TypeVar("T")
MAX_SPAN = 2000 * 365 * DAY  # Dates end with the year 9999.
json_option = click.option("--json", "as_json", is_flag=True, help="One JSON object on each line.")
scope_option = click.option(
    "--scope",
    type=click.Choice(["agent", "team", "subject"]),
    default="agent",
    show_default=True,
    help="What NAME names.",
)


def moment(text: str) -> float:
    if (span := seconds_in(text)) is not None and span <= MAX_SPAN:
        return time.time() + span
    try:
        given = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(
            "give a time from now, such as 90m, 12h or 30d, or a date such as 2030-01-31"
        ) from None
    return (given if given.tzinfo else given.replace(tzinfo=UTC)).timestamp()


@click.group()
def command() -> None:
    """Manage agent keys and suspensions, and see who calls and how much."""


@command.command()
@click.argument("name")
@click.option("--team", default="", help="The team that the agent belongs to.")
@click.option(
    "--expires", type=moment, metavar="WHEN", help="Such as 30d, or a date in UTC.  [default: never]"
)
@click.option("--names-subjects", is_flag=True, help="It may say for which end user it acts.")
@click.option("--may-observe", is_flag=True, help="It may ask /v1/evaluate for observe mode.")
@store_option
def mint(name: str, store_url: str | None, **terms: Any) -> None:
    """Print a new key for the agent NAME. It is shown only this once."""
    if terms["expires"] is not None and terms["expires"] <= time.time():
        raise click.BadParameter("that time has passed", param_hint="--expires")

    async def work(keys: Keys) -> tuple[bool, Key, str]:
        await keys.check_team(terms["team"], configured_teams())
        return await keys.any(), *await keys.mint(name, local_login(), **terms)

    had_keys, key, secret = _with_keys(store_url, work, create=True)
    click.echo(secret)
    notice = "" if had_keys else " From now on, proxies on this store refuse callers without a key."
    click.echo(f"This is the key {key.id} of {key.agent}. It cannot be shown again.{notice}", err=True)


@command.command("list")
@json_option
@store_option
def list_keys(as_json: bool, store_url: str | None) -> None:
    """List keys and suspensions."""

    async def work(keys: Keys) -> tuple[list[dict[str, Any]], ...]:
        listed = [{**asdict(key), "state": key.state} for key in await keys.all()]
        for entry in listed:
            entry |= {flag: bool(entry[flag]) for flag in ("names_subjects", "may_observe")}
        return listed, [asdict(each) for each in (await keys.suspensions()).values()]

    listed, suspended = _with_keys(store_url, work)
    columns = ("id", "agent", "team", "state", "created", "expires", "names_subjects", "may_observe")
    _show(listed, columns, as_json, "There are no keys. `callgate keys mint NAME` makes one.")
    if suspended:
        click.echo("" if as_json else "\nSuspended:\n", nl=False)
        _show(suspended, ("scope", "name", "time", "login", "reason"), as_json, "")


@command.command()
@click.argument("name")
@click.option(
    "--at", type=moment, default="0s", metavar="WHEN", help="Such as 1h, or a date in UTC.  [default: now]"
)
@store_option
def expire(name: str, at: float, store_url: str | None) -> None:
    """Bring forward the end of a key, or of all of an agent's. NAME is a key's id or an agent."""

    async def work(keys: Keys) -> None:
        for key in await _named(keys, name):
            await keys.expire(key, local_login(), at)
            click.echo(f"The key {key.id} of {key.agent} expires at {_when(min(at, key.expires or at))}.")

    _with_keys(store_url, work)


@command.command()
@click.argument("name")
@store_option
def revoke(name: str, store_url: str | None) -> None:
    """Revoke a key, or all of an agent's, for good. NAME is a key, its id or an agent."""

    async def work(keys: Keys) -> None:
        for key in await _named(keys, name):
            await keys.revoke(key, local_login())
            click.echo(f"The key {key.id} of {key.agent} is revoked.")

    _with_keys(store_url, work)


@command.command()
@click.argument("name")
@scope_option
@click.option("--reason", default="", help="The agent is told this.")
@store_option
def suspend(name: str, scope: Scope, reason: str, store_url: str | None) -> None:
    """Refuse every request of an agent, team or subject, in every mode, and end its open streams."""

    async def work(keys: Keys) -> None:
        if scope == "team":
            await keys.check_team(name, configured_teams())
        named = await keys.named(name) if scope == "agent" else []
        agent = named[-1].agent if named else name
        team = await _team_of(keys, scope, agent)
        await keys.suspend(scope, agent, local_login(), reason, team=team)
        is_unknown = scope == "agent" and not named and ":" not in name  # Agents with tokens have a ":".
        doubt = " No key has that name: check its spelling." if is_unknown else ""
        click.echo(printable(f'The {scope} "{agent}" is suspended.{doubt}'))

    _with_keys(store_url, work)


@command.command()
@click.argument("name")
@scope_option
@store_option
def resume(name: str, scope: Scope, store_url: str | None) -> None:
    """End a suspension."""

    async def work(keys: Keys) -> None:
        await keys.resume(scope, name, local_login(), team=await _team_of(keys, scope, name))

    _with_keys(store_url, work)
    click.echo(printable(f'The {scope} "{name}" is no longer suspended.'))


@command.command()
@json_option
@store_option
def unknown(as_json: bool, store_url: str | None) -> None:
    """List the callers that identity.admit_unknown let in during the last 30 days."""

    async def work(store: Store) -> list[dict[str, Any]]:
        return [asdict(each) for each in await (await Usage.open(store)).unknown_callers()]

    columns = ("caller", "address", "requests", "last_seen", "client")
    _show(with_store(store_url, work), columns, as_json, "No unknown caller has been admitted.")


@command.command()
@click.option(
    "--days", type=click.IntRange(1, 36500), default=30, show_default=True, help="UTC days, today included."
)
@click.option("--agents", is_flag=True, help="A line for each agent, rather than each team.")
@json_option
@store_option
def usage(days: int, agents: bool, as_json: bool, store_url: str | None) -> None:
    """Count each team's requests and tokens."""

    async def work(store: Store) -> list[dict[str, Any]]:
        spent = await (await Usage.open(store)).spent(time.time() - (days - 1) * DAY, by_agent=agents)
        return [asdict(each) for each in spent]

    names = ("team", "agent") if agents else ("team",)
    columns = (*names, "requests", "input_tokens", "output_tokens", "without_usage", "last_seen")
    _show(with_store(store_url, work), columns, as_json, "No agent with a key or token has called.")


@command.command()
@click.argument("name", required=False)
@policy_option
@json_option
@store_option
def budgets(name: str | None, policy_path: str | None, as_json: bool, store_url: str | None) -> None:
    """Show use against each budget, the fullest first. NAME picks a budget, team, agent or subject.

    Give the --config or --policy that the proxy has.
    """
    from proxy.active_policy.budget_use import standings
    from proxy.policy_loader import loaded

    settings = settings_of(policy_path, store_url)

    async def work(store: Store) -> list[dict[str, Any]]:
        policies = await loaded(settings, store)
        return [
            {
                "budget": (spec := each.budget.spec).id,
                "team": each.team,
                "agent": each.agent,
                "subject": each.subject,
                "used": each.used,
                "max": int(spec.max),
                "percent": int(100 * each.share),
                "count": spec.count,
                "per": spec.per,
                "window": spec.window,
                "mode": each.mode.value,
            }
            for each in await standings(policies, store)
        ]

    with exiting_on(ConfigError, kind=BadInput):
        listed = with_store(store_url, work)
    names = ("budget", "team", "agent", "subject")
    chosen = [entry for entry in listed if name is None or name in map(entry.get, names)]
    if_none = "This policy has no budgets. If the proxy has another, give its --config or --policy."
    columns = (*names, "used", "max", "percent", "count", "per", "window", "mode")
    _show(
        chosen, columns, as_json, printable(f'No budget has any use under "{name}".') if listed else if_none
    )


def _with_keys(url: str | None, job: Callable[[Keys], Awaitable[T]], *, create: bool = False) -> T:
    async def work(store: Store) -> T:
        return await job(await Keys.open(store))

    with exiting_on(KeysError):
        return with_store(url, work, create=create)


async def _team_of(keys: Keys, scope: Scope, name: str) -> str:
    """The team under which an action on an agent is logged."""
    own = [key for key in await keys.named(name) if key.agent == name]
    return current_team(own) if own and scope == "agent" else ""


async def _named(keys: Keys, name: str) -> list[Key]:
    if key := await keys.find(name):
        return [key]
    if found := await keys.named(name):
        return found
    raise KeysError(
        "there is no such key" if name.startswith(PREFIX) else f'no key has the id or agent "{name}"'
    )


def _show(entries: list[dict[str, Any]], columns: Sequence[str], as_json: bool, if_none: str) -> None:
    if as_json:
        click.echo(b"".join(to_json(entry) + b"\n" for entry in entries), nl=False)
    elif not entries:
        click.echo(if_none)
    else:
        rows = [
            [name.upper() for name in columns],
            *([_cell(entry[name]) for name in columns] for entry in entries),
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return _when(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value in (None, "") else printable(str(value))


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
