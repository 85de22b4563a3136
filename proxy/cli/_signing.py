"""`callgate policy sign`, `keygen` and `key`."""

import time
from pathlib import Path

import click

from policy import ConfigError
from proxy.cli._policy import settings_of
from proxy.cli._store import BadInput, exiting_on, printable, store_option, with_store

_FILE = click.Path(path_type=Path)


@click.command()
@click.argument("file", type=_FILE)
@click.option(
    "--key",
    "key_file",
    type=_FILE,
    required=True,
    metavar="FILE",
    envvar="CALLGATE_SIGNING_KEY_FILE",
    show_envvar=True,
    help="The private key, from `callgate policy keygen`.",
)
@click.option("-o", "--output", type=_FILE, metavar="FILE", help="[default: standard output]")
@click.option(
    "--serial",
    type=click.IntRange(0, 2**62),
    metavar="N",
    help="A proxy refuses a bundle unless this has grown.  [default: the time, in milliseconds]",
)
def sign(file: Path, key_file: Path, output: Path | None, serial: int | None) -> None:
    """Check a policy and sign it, for proxies that name the result as `fleet.bundle`."""
    from policy.authoring.atomic_write import replace_file
    from proxy.active_policy.compose import compiled
    from proxy.active_policy.source import read_file
    from proxy.fleet.messages import Bundle
    from proxy.fleet.signing import public_text, sign
    from proxy.store import StoreUnavailable
    from proxy.store.signing import read_private_key

    with exiting_on(ConfigError, StoreUnavailable, kind=BadInput):
        policy, key = compiled(read_file(file), vouched_by=()), read_private_key(key_file)
    bundle = Bundle(serial=round(time.time() * 1000) if serial is None else serial, policy=policy.text)
    data = sign(bundle, key) + b"\n"
    if output is None:
        click.echo(data, nl=False)
    elif output.exists() and (output.samefile(file) or output.samefile(key_file)):
        raise BadInput(printable(f"{output} is the policy or the key; write the bundle to another file"))
    else:
        try:
            replace_file(output, data, mode=0o644)
        except OSError as error:
            raise BadInput(printable(f"{output} cannot be written: {error.strerror}")) from None
    click.echo(f"Signed policy {policy.revision} as serial {bundle.serial} with {public_text(key)}", err=True)


@click.command()
@click.argument("file", type=_FILE)
def keygen(file: Path) -> None:
    """Write a new signing key to FILE, and print its public half for --trust."""
    from proxy.fleet.signing import public_text
    from proxy.store import StoreUnavailable
    from proxy.store.signing import create_key, read_private_key

    if file.exists():
        raise BadInput(printable(f"{file} exists already"))
    with exiting_on(ConfigError, StoreUnavailable, kind=BadInput):
        create_key(file)
        click.echo(public_text(read_private_key(file)))


@click.command()
@click.argument("file", type=_FILE, required=False)
@store_option
def key(file: Path | None, store_url: str | None) -> None:
    """Print the public key for --trust: that of a key file, or else the console's."""
    from proxy.fleet.api import signing_key_of
    from proxy.fleet.signing import public_text
    from proxy.store import StoreUnavailable
    from proxy.store.signing import read_private_key

    with exiting_on(ConfigError, StoreUnavailable, kind=BadInput):
        if file:
            private = read_private_key(file)
        else:
            settings = settings_of(None, store_url)
            private = with_store(store_url, lambda store: signing_key_of(settings, store))
    click.echo(public_text(private))
