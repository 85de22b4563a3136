"""Turns a model's text into what an approver reads, on a page or in a chat message."""

import json
from typing import Any

from proxy.store import Record

_MAIN_ARGUMENTS = ("command", "cmd", "file_path", "filePath", "path", "url", "query", "input")


def as_text(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def gist(record: Record, limit: int = 200) -> str:
    """A one-line summary of a record, for lists."""
    if record.erased:
        return "(erased)"
    fields = record.arguments or record.detail or {}
    main = next((fields[name] for name in _MAIN_ARGUMENTS if isinstance(fields.get(name), str)), None)
    pairs = (f"{name}: {as_text(value)[:limit]}" for name, value in fields.items() if value not in (None, ""))
    return shortened(main or ", ".join(pairs) or record.reason, limit).replace("\n", " ⏎ ")


def who(record: Record) -> str:
    agent = record.agent or "An unnamed agent"
    team = f" of {record.team}" if record.team else ""
    return agent + team + (f", for {record.subject}," if record.subject else "")
