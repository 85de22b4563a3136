"""`python -m bench`, or `make bench ARGS=...`."""

import resource
import signal
import time
from contextlib import suppress
from pathlib import Path

import click
import uvloop

from bench import BenchError
from bench.groups import GROUPS, USUAL_GROUPS
from bench.lab import Options, opened
from bench.report import Table, machine

OPEN_FILES = 16_384  # A proxy has two sockets for each of 5,000 streams.


@click.command(epilog=f"Groups: {', '.join(GROUPS)}, or all.")
@click.argument("groups", nargs=-1, type=click.Choice([*GROUPS, "all"]), metavar="[GROUP]...")
@click.option("--only", default="", metavar="TEXT", help="Only the rows with this in their name.")
@click.option(
    "--effort",
    type=click.FloatRange(0, 20, min_open=True),
    default=1.0,
    metavar="FACTOR",
    help="Multiplies durations and counts. 0.2 gives a quick look, and 3 steadier figures.",
)
@click.option(
    "--peers",
    type=click.Path(path_type=Path),
    default="~/.cache/callgate-peers",
    show_default=True,
    help="A folder with the virtual environments litellm, prismor and tensorzero.",
)
@click.option("--markdown", is_flag=True, help="Print the tables of docs/performance.md.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each table.")
def main(
    groups: tuple[str, ...], only: str, effort: float, peers: Path, markdown: bool, as_json: bool
) -> None:
    """Time callgate beside a bare relay, on loopback. With no group named, all but `fleet` run."""
    render = Table.as_json if as_json else Table.as_markdown if markdown else Table.as_text
    options, failed = Options(effort, only, peers.expanduser().absolute()), []
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its servers are stopped too.
    _allow_open_files()
    click.echo(render(machine(effort)))
    for name in GROUPS if "all" in groups else groups or USUAL_GROUPS:
        start = time.monotonic()
        try:
            click.echo(render(uvloop.run(_measure(name, options))))
        except BenchError as error:
            failed.append(name)
            click.echo(f"{name}: {error}", err=True)
        click.echo(f"({name} took {time.monotonic() - start:.0f} s)\n", err=True)
    if failed:
        raise click.ClickException(f"these groups failed: {', '.join(failed)}")


async def _measure(group: str, options: Options) -> Table:
    async with opened(options) as lab:
        return await GROUPS[group](lab)


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # Only the group `streams` needs it, and says so.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, OPEN_FILES), hard))


if __name__ == "__main__":
    main()
