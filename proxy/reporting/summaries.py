"""Turns a model's text into what an approver reads, on a page or in a chat message."""

import json
from typing import Any

from proxy.store import Outcome, Record

_MAIN_ARGUMENTS = ("command", "cmd", "file_path", "filePath", "path", "url", "query", "input")

MEANINGS = {
    Outcome.RELEASED: "The agent got the call.",
    Outcome.APPROVED: "A person approved the call.",
    Outcome.OBSERVED: "A rule matched and was not enforced, so the call went through.",
    Outcome.WAITING: "The call was stopped, and waits for a person's answer.",
    Outcome.WITHHELD: "The agent never got the call.",
    Outcome.REFUSED: "A person refused the call, and the agent never got it.",
    Outcome.EXPIRED: "Nobody answered in time, and the agent never got the call.",
    Outcome.NOTED: "A processor rewrote or warned, and stopped nothing.",
    Outcome.SUPERSEDED: "The call was judged again. A later decision says what became of it.",
}


def as_text(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def gist(record: Record, limit: int = 200) -> str:
    """A one-line summary of a record, for lists."""
    if record.erased:
        return "(erased)"
    is_decision = record.kind in ("call", "processor", "refusal")  # Its `detail` is about the verdict.
    fields = record.arguments or (None if is_decision else record.detail) or {}
    main = next((fields[name] for name in _MAIN_ARGUMENTS if isinstance(fields.get(name), str)), None)
    pairs = (f"{name}: {as_text(value)[:limit]}" for name, value in fields.items() if value not in (None, ""))
    return shortened(main or ", ".join(pairs) or record.reason, limit).replace("\n", " ⏎ ")


def origin(record: Record) -> str:
    """Where a suspect value of the call came from, if a rule traced one."""
    match record.detail:
        case {"value": str(value), "source": str(source)} if record.kind == "call":
            suspect = value or "A value of this call"
            return f"{suspect} came from {source}." if source else f"{suspect} did not come from the user."
    return ""


def who(record: Record) -> str:
    agent = record.agent or "An unnamed agent"
    team = f" of {record.team}" if record.team else ""
    return agent + team + (f", for {record.subject}," if record.subject else "")
