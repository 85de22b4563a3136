"""`callgate init`: writes a first policy."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from policy import Verdict
from policy.authoring.draft import Draft, template
from proxy.cli._store import printable, store_option, with_store
from proxy.settings.paths import default_policy_file

if TYPE_CHECKING:
    from proxy.store import Store


@click.command()
@click.argument(
    "file", required=False, envvar="CALLGATE_POLICY", type=click.Path(path_type=Path, allow_dash=True)
)
@click.option("--from-log", is_flag=True, help="Draft an allow-list from the tools in the decision log.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@store_option
def command(file: Path | None, from_log: bool, force: bool, store_url: str | None) -> None:
    """Write a commented policy to FILE, or with - to standard output.

    By default it goes to the state folder, where every command finds it.
    """
    text = with_store(store_url, _draft) if from_log else template()
    if str(file) == "-":
        click.echo(text, nl=False)
        return
    path = file or default_policy_file()
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with path.open("w" if force else "x", encoding="utf-8") as output:
            output.write(text)
    except OSError as error:
        problem = f"cannot be written: {error.strerror}"
        if isinstance(error, FileExistsError) and path.is_file():
            problem = "exists; name another file, or pass --force"
        raise click.ClickException(printable(f"{path} {problem}")) from None
    usage = (
        f"Use it with --policy {shlex.quote(str(path))}"
        if file
        else "Every command uses it unless given --policy"
    )
    click.echo(printable(f"Wrote {path}") + f"\n{printable(usage)}")


async def _draft(store: "Store") -> str:
    from proxy.store import Filter

    draft = Draft()
    async for records in store.search.stream(Filter(kind=["call", "hosted"])):
        for record in records:
            draft.see(record.as_call(), allowed=record.verdict == Verdict.ALLOW)
    if not draft.calls:
        raise click.ClickException("the log holds no calls yet; run an agent through callgate first")
    return draft.text()
