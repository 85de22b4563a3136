"""`callgate ca`."""

import json
import os
from datetime import timedelta
from pathlib import Path

import click

from proxy.cli._store import BadInput, printable
from proxy.settings.host_patterns import HostPattern, host_pattern


@click.command(short_help="Create a CA, with which `serve` intercepts model hosts.")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), metavar="DIR")
@click.option("--days", type=click.IntRange(1, 36500), default=1825, show_default=True, help="Its lifetime.")
@click.option(
    "--only",
    type=host_pattern,
    multiple=True,
    metavar="HOST",
    help="Make clients trust it only for this domain. Repeat for more.  [default: any host]",
)
def command(folder: Path, days: int, only: tuple[HostPattern, ...]) -> None:
    """Write a new CA to DIR/ca.crt and DIR/ca.key.

    Agents get the certificate. The key is for the proxy alone: it lets its holder pose as any host to them.
    """
    from proxy.intercept.authority import Authority, key_pem

    certificate, key = (folder.expanduser().absolute() / name for name in ("ca.crt", "ca.key"))
    for path in filter(os.path.lexists, (certificate, key)):
        raise BadInput(printable(f"{path} exists, and agents may trust it. Name another folder"))
    authority = Authority.create(timedelta(days=days), [pattern.glob for pattern in only])
    if only and not authority.is_constrained:
        raise BadInput("--only takes a host with a fixed domain, such as *.example.com")
    key.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(key, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(key_pem(authority.key))
    certificate.write_text(authority.pem)
    click.echo("Created a CA. Give agents ca.crt to trust, and add this to the proxy's config:", err=True)
    click.echo(f"ca:\n  certificate: {json.dumps(str(certificate))}\n  key: {json.dumps(str(key))}")
