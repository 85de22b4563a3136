"""`callgate audit`: checks the log's chain, and erases a subject from it."""

import re
from pathlib import Path

import click

from proxy.cli._store import local_login, printable, store_option, with_store
from proxy.store import Store, StoreUnavailable, retention, signing
from proxy.store.maintenance import own_key_file
from proxy.store.verify import Report, verify

FILE = click.Path(dir_okay=False, path_type=Path)


def witness(text: str) -> tuple[int, bytes]:
    if match := re.fullmatch(r"(\d{1,18}):([0-9a-fA-F]{64})", text.strip()):
        return int(match[1]), bytes.fromhex(match[2])
    raise ValueError("give SEQ:HASH, as `callgate audit verify` prints it")


@click.group()
def command() -> None:
    """Check that the log is whole, or erase a person from it."""


@command.command("verify")
@click.option(
    "--key",
    "key_files",
    multiple=True,
    type=FILE,
    help="A PEM key that may have signed the log.  [default: the key beside a SQLite store]",
)
@click.option(
    "--expect",
    multiple=True,
    type=witness,
    metavar="SEQ:HASH",
    help="An earlier end of the log, kept elsewhere. The log must still hold it.",
)
@store_option
def verify_command(
    key_files: tuple[Path, ...], expect: tuple[tuple[int, bytes], ...], store_url: str | None
) -> None:
    """Find entries that were edited, removed or reordered. Exits with 1 if there are any."""

    async def check(store: Store) -> tuple[Report, bool]:
        own = own_key_file(store.db)
        files = key_files or ((own,) if own and own.exists() else ())
        trusted = [signing.read_public_key(file).public_bytes_raw() for file in files]
        return await verify(store.db, trusted, dict(expect)), bool(trusted)

    report, has_key = with_store(store_url, check)
    if report.faults:
        click.echo("\n".join(["The log has been altered:", *(f"  {printable(f)}" for f in report.faults)]))
        raise click.exceptions.Exit(1)
    click.echo("\n".join(_describe(report, has_key)))
    for seq in dict(expect):
        if seq <= report.pruned:
            click.echo(f"Entry {seq} has been pruned, so --expect could not be checked for it.")


def _describe(report: Report, has_key: bool) -> list[str]:
    if not report.entries:
        return ["The log is empty."]
    lines = [f"The chain is intact: entries {report.last - report.entries + 1} to {report.last}."]
    if report.pruned:
        lines.append(f"Entries up to {report.pruned} were pruned by retention.")
    if report.erased:
        lines.append(f"Entries whose personal part was erased: {report.erased}.")
    if report.signed:
        doubt = "" if has_key else ", but by whom was not checked: name the key with --key"
        lines.append(f"It is signed up to entry {report.signed}{doubt}.")
    if report.signed < report.last:
        first = max(report.signed, report.pruned) + 1
        lines.append(f"The tail is unsigned: no checkpoint covers the entries from {first} on.")
    return [*lines, f"To hold the log to this state later: --expect {report.last}:{report.hash.hex()}"]


@command.command()
@click.argument("subject")
@store_option
def erase(subject: str, store_url: str | None) -> None:
    """Erase one subject's name, arguments and notes from the log, for good."""
    count = with_store(store_url, lambda store: retention.erase(store.db, subject, local_login()))
    if not count:
        raise click.ClickException(printable(f'the log has no entry for the subject "{subject}"'))
    click.echo(f"Entries erased: {count}.")


@command.command()
@click.argument("file", type=FILE)
def keygen(file: Path) -> None:
    """Write a new signing key to FILE, and print its public half for auditors."""
    if file.exists():
        raise click.ClickException(f"{file} exists already")
    try:
        signing.create_key(file)
        click.echo(signing.public_pem(signing.read_public_key(file)), nl=False)
    except StoreUnavailable as error:
        raise click.ClickException(str(error)) from None
