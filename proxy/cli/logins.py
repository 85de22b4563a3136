"""`callgate logins`: who may use the console."""

from collections.abc import Awaitable, Callable, Sequence

import click

from proxy.cli._policy import configured_teams
from proxy.cli._store import T, check_text, exiting_on, local_login, printable, store_option, with_store
from proxy.store import Record, Store
from proxy.store.keys import Keys, KeysError
from proxy.store.logins import EVERY_TEAM, LINK_SECONDS, LoginError, Logins, Role


def _teams(context: click.Context, option: click.Parameter, given: Sequence[str]) -> list[str]:
    """An empty name would give the role over all that has no team, such as the logins' own entries."""
    return [check_text(context, option, team.strip()) for team in given] or [EVERY_TEAM]


name_argument = click.argument("name", type=lambda name: name.strip().lower())
role_option = click.option("--role", type=click.Choice(Role, case_sensitive=False), required=True)
teams_option = click.option(
    "--team",
    "teams",
    multiple=True,
    metavar="NAME",
    callback=_teams,
    help="Repeat it for several.  [default: every team]",
)


@click.group()
def command() -> None:
    """Manage who may use the console.

    A viewer reads, an approver also answers held calls, and an admin also changes agents, keys and policy.
    """


def _with_logins(
    url: str | None,
    job: Callable[[Logins], Awaitable[T]],
    create: bool = False,
    granted_in: Sequence[str] = (),
) -> T:
    async def run(store: Store) -> T:
        for team in sorted(set(granted_in) - {EVERY_TEAM}):
            await (await Keys.open(store)).check_team(team, configured_teams())
        return await job(await Logins.open(store))

    with exiting_on(LoginError, KeysError):
        return with_store(url, run, create=create)


def _show_password(name: str, password: str) -> None:
    click.echo(f"The password of {name}. It is not stored, and is shown only now:", err=True)
    click.echo(password)


@command.command()
@name_argument
@role_option
@teams_option
@store_option
def add(name: str, role: Role, teams: list[str], store_url: str | None) -> None:
    """Add a login, and print its password. Start-up links then stop working."""
    roles = dict.fromkeys(teams, role)
    password = _with_logins(
        store_url, lambda logins: logins.add(name, roles, local_login()), create=True, granted_in=teams
    )
    _show_password(name, password)


@command.command("list")
@store_option
def list_logins(store_url: str | None) -> None:
    """Show the logins and their roles."""
    lines = [printable(f"{login.name}  {login.describe()}") for login in _with_logins(store_url, Logins.all)]
    click.echo("\n".join(lines) or "There are no named logins. `callgate logins link` signs a browser in.")


@command.command()
@name_argument
@role_option
@teams_option
@store_option
def grant(name: str, role: Role, teams: list[str], store_url: str | None) -> None:
    """Set a login's role in some teams. It applies at once."""
    login = _with_logins(
        store_url, lambda logins: logins.set_role(name, teams, role, local_login()), granted_in=teams
    )
    click.echo(printable(f"{name}  {login.describe()}"))


@command.command()
@name_argument
@teams_option
@store_option
def revoke(name: str, teams: list[str], store_url: str | None) -> None:
    """Take away a role that `add` or `grant` gave."""
    login = _with_logins(store_url, lambda logins: logins.set_role(name, teams, None, local_login()))
    click.echo(printable(f"{name}  {login.describe()}"))


@command.command()
@name_argument
@store_option
def reset(name: str, store_url: str | None) -> None:
    """Print a new password, and end the login's sessions."""
    _show_password(name, _with_logins(store_url, lambda logins: logins.reset(name, local_login())))


@command.command()
@name_argument
@store_option
def remove(name: str, store_url: str | None) -> None:
    """Remove a login, and end its sessions."""
    _with_logins(store_url, lambda logins: logins.remove(name, local_login()))
    click.echo(f"Removed {name}.")


@command.command()
@click.option("--console", default="http://127.0.0.1:8788", metavar="URL", show_default=True)
@store_option
def link(console: str, store_url: str | None) -> None:
    """Print a new link that signs one browser in, where there are no named logins."""

    async def mint(store: Store) -> str:
        logins = await Logins.open(store)
        if await logins.any_named():
            raise click.ClickException(
                "this console has named logins. `callgate logins reset NAME` renews one"
            )
        await store.log.commit([Record(kind="admin", tool="logins.link", login=local_login())])
        return await logins.new_link()

    click.echo(f"{console.rstrip('/')}/login#{with_store(store_url, mint)}")
    click.echo(f"It signs in once, within {LINK_SECONDS // 60} minutes.", err=True)
