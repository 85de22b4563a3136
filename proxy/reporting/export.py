"""The log's records as JSON lines, and as CSV that a spreadsheet reads as text."""

import csv
import io
import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime

from proxy.common.hidden_characters import visible
from proxy.common.jsontext import to_json
from proxy.reporting.summaries import as_text, gist
from proxy.store import Record

COLUMNS = (
    *(
        "time",
        "id",
        "kind",
        "outcome",
        "verdict",
        "rule",
        "agent",
        "team",
        "subject",
        "login",
        "tool",
        "summary",
    ),
    *(
        "reason",
        "told",
        "arguments",
        "detail",
        "workspace",
        "run",
        "program",
        "conversation",
        "model",
        "mode",
        "revision",
    ),
    *("masked", "cut", "erased"),
)

# Where the locale's separator is a semicolon, a spreadsheet starts a new cell at one, even inside quotes.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def as_json(record: Record) -> bytes:
    """In ASCII, because JSON leaves some control characters unescaped."""
    line = to_json(record)
    return line if line.isascii() else json.dumps(json.loads(line), separators=(",", ":")).encode()


def json_lines(records: Iterable[Record]) -> bytes:
    return b"".join([as_json(record) + b"\n" for record in records])


def csv_header() -> bytes:
    return _csv([COLUMNS])


def csv_rows(records: Iterable[Record]) -> bytes:
    return _csv([_cell(record, column) for column in COLUMNS] for record in records)


def _cell(record: Record, column: str) -> str:
    if column == "time":
        return datetime.fromtimestamp(record.time, UTC).isoformat(timespec="milliseconds")
    value = gist(record) if column == "summary" else getattr(record, column)
    if not value:
        return ""
    return _FORMULA.sub(r"\1'", visible(as_text(value)).replace("\n", r"\n").replace("\t", r"\t"))


def _csv(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
