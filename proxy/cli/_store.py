"""What the commands that use the store have in common."""

import getpass
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from proxy.common.hidden_characters import visible

if TYPE_CHECKING:
    from proxy.store import Store

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}


class BadInput(click.ClickException):
    """Exits with 2, as a usage error does, so that 1 always means a denial or a failed example."""

    exit_code = 2


@contextmanager
def exiting_on(
    *errors: type[Exception], kind: type[click.ClickException] = click.ClickException
) -> Iterator[None]:
    """Turns `errors` into a message and the exit code of `kind`."""
    try:
        yield
    except errors as error:
        raise kind(printable(str(error))) from None


def check_text(context: click.Context, option: click.Parameter, value: T) -> T:
    """`--policy "$UNSET"` must not quietly mean the default policy, nor `--host ""` every address."""
    if value == "":
        raise click.BadParameter("it is empty")
    if isinstance(value, str):
        check_home(value)
    return value


def check_home(path: str) -> None:
    if os.path.expanduser(path).startswith("~"):
        raise click.UsageError(printable(f"{path} starts in an unknown home folder. Yours is written ~/"))


def _read_config(context: click.Context, option: click.Parameter, file: Path | None) -> None:
    if file:
        from policy import ConfigError
        from proxy.settings import load

        with exiting_on(ConfigError):
            settings = load(file)
        context.meta["config"] = file
        context.default_map = {"store_url": settings.store, "policy_path": settings.policy}


def store_option(command: F) -> F:
    """Adds `--store`, as the parameter `store_url`, and `--config`, which gives its default."""
    store = click.option(
        "--store",
        "store_url",
        metavar="URL",
        envvar="CALLGATE_STORE",
        callback=check_text,
        show_envvar=True,
        help="A SQLite file or postgresql://...  [default: in the state folder]",
    )
    config = click.option(
        "--config",
        type=click.Path(path_type=Path),
        metavar="FILE",
        envvar="CALLGATE_CONFIG",
        show_envvar=True,
        is_eager=True,
        expose_value=False,
        callback=_read_config,
        help="The proxy's config file, to use the store that it names.",
    )
    return store(config(command))


def with_store(url: str | None, job: Callable[["Store"], Awaitable[T]], *, create: bool = False) -> T:
    """Runs a command's work on the store. Without `create`, a mistyped file name is an error."""
    import asyncio

    from proxy.store import Store, StoreUnavailable

    async def run() -> T:
        store = await Store.connect(url, create=create)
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
    return visible(text).replace("\n", r"\n").replace("\t", r"\t")
