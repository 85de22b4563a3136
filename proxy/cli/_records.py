"""Shows the log's records on a terminal."""

from datetime import datetime
from pathlib import PurePath

import click
import msgspec

from proxy.cli._store import printable
from proxy.reporting.summaries import as_text, gist, origin
from proxy.store import Outcome, Record

SUMMARY_CHARACTERS = 160

_COLOURS: dict[str, str] = {
    **dict.fromkeys((Outcome.RELEASED, Outcome.APPROVED), "green"),
    **dict.fromkeys((Outcome.OBSERVED, Outcome.WAITING), "yellow"),
    **dict.fromkeys((Outcome.WITHHELD, Outcome.REFUSED, Outcome.EXPIRED), "red"),
}


def as_line(record: Record) -> str:
    """An `outcome` entry has the id of its decision, which is the one to look up."""
    is_later = record.kind == "outcome"
    word = record.outcome or record.verdict or record.kind
    notes = [
        f"({record.kind})" if word != record.kind != "call" else "",
        f"[{record.rule}]" if record.rule else "",
        record.login or _caller(record),
        record.tool,
        gist(record, SUMMARY_CHARACTERS),
    ]
    outcome, id_ = (
        click.style(f"{printable(word):8}", fg=_COLOURS.get(word)),
        record.response if is_later else record.id,
    )
    return f"{_clock(record.time)}  {printable(id_)}  {outcome}  {printable('  '.join(filter(None, notes)))}"


def as_step(record: Record) -> str:
    """A line of a conversation, and under it where a suspect value came from."""
    return f"{as_line(record)}\n    {printable(source)}" if (source := origin(record)) else as_line(record)


def _caller(record: Record) -> str:
    agent = " for ".join(filter(None, (record.agent or record.program, record.subject)))
    project = PurePath(record.workspace).name
    return f"{agent} in {project}".strip() if project else agent


def as_block(record: Record, fields: tuple[str, ...] = Record.__struct_fields__) -> str:
    """The fields that are set, each in full."""
    values = msgspec.structs.asdict(record) | {"time": _clock(record.time)}
    rows: list[str] = []
    for name in filter(values.get, fields):
        first, *more = as_text(values[name], indent=2).split("\n")
        rows += f"{name:13}{printable(first)}", *(f"{'':13}{printable(line)}" for line in more)
    return "\n".join(rows)


def _clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
