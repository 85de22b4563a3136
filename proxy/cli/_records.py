"""Shows the log's records on a terminal."""

import json
from datetime import datetime

import click
import msgspec

from proxy.cli._store import COLOURS, printable
from proxy.common.jsontext import to_json
from proxy.reporting.summaries import as_text
from proxy.store import Record

SUMMARY_CHARACTERS = 160


def as_json(record: Record) -> bytes:
    """In ASCII, because JSON leaves some control characters unescaped."""
    line = to_json(record)
    return line if line.isascii() else json.dumps(json.loads(line), separators=(",", ":")).encode()


def as_line(record: Record) -> str:
    outcome = click.style(f"{printable(record.verdict or record.kind):5}", fg=COLOURS.get(record.verdict))
    notes = [
        "(observed)" if record.mode == "observe" and record.verdict in ("ask", "deny") else "",
        f"({record.kind})" if record.verdict and record.kind != "call" else "",
        f"[{record.rule}]" if record.rule else "",
        record.login or " for ".join(filter(None, (record.agent, record.subject))),
        record.tool,
        _summary(record),
    ]
    rest = printable("  ".join(filter(None, notes)))
    return f"{_clock(record.time)}  {printable(record.id)}  {outcome}  {rest}"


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


def _summary(record: Record) -> str:
    if record.erased:
        return "(erased)"
    shown = record.arguments or record.detail or record.reason
    if isinstance(shown, dict) and isinstance(command := shown.get("command", shown.get("cmd")), str):
        shown = command
    text = as_text(shown)
    return text if len(text) <= SUMMARY_CHARACTERS else f"{text[:SUMMARY_CHARACTERS]}..."
