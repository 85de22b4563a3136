"""What the commands that use the store have in common."""

import getpass
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

if TYPE_CHECKING:
    from proxy.store import Store

T = TypeVar("T")

store_option = click.option(
    "--store",
    "store_url",
    metavar="URL",
    envvar="CALLGATE_STORE",
    help="A SQLite file or a postgresql:// URL.  [default: callgate.db in the state folder]",
)


def with_store(url: str | None, job: Callable[["Store"], Awaitable[T]], *, create: bool = False) -> T:
    """Runs a command's work on the store. Without `create`, a mistyped file name is an error."""
    import asyncio

    from proxy.store import Store, StoreUnavailable

    async def run() -> T:
        store = await Store.visit(url, create=create)
        try:
            return await job(store)
        finally:
            await store.close()

    try:
        return asyncio.run(run())
    except StoreUnavailable as error:
        raise click.ClickException(str(error)) from None


def local_login() -> str:
    """The name under which a command's action is logged."""
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return "cli"


def printable(text: str) -> str:
    """Spells out control and invisible characters, so that a model's text cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
