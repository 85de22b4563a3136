"""The notes that the person at the agent reads, and how they are kept from the model.

Notes and codes are known by their shape alone. So they are found wherever an agent has copied them, such as
into a request for a title or a subagent's result, and in a conversation that an earlier process served.
"""

import json
import math
import re
import secrets
from typing import Any

from proxy.common.hidden_characters import visible
from proxy.store import Record

MARK = "[callgate] "
MAX_CALL, MAX_REASON, MAX_NAME = 400, 300, 80  # Characters that a note quotes.
LEFT_OUT = "[callgate: a note to the user was left out here]"
MASK = "[a code]"

_DIGITS, _LETTERS = "23456789", "abcdefghjkmnpqrstuvwxyz"  # No look-alikes. There are 6.2 million codes.
_SHAPE = "cg[2-9][a-z][2-9][a-z][2-9][a-z]"
MISTYPED = "cg[0-9][a-z0-9]{2,8}"
# Never inside a word or base 64, though perhaps after an escape in nested JSON. A near miss gives much away.
_CODE = rf"(?:(?<![\w+/-])|(?<=\\[nrt])){_SHAPE}(?![\w+/-])|(?<=approve ){MISTYPED}"
CODE = re.compile(_CODE, re.IGNORECASE | re.ASCII)
_CODE_BYTES = re.compile(_CODE.encode(), re.IGNORECASE)
_SHAPE_TEXT = re.compile(_SHAPE)
# `MARK`, `_SHAPE` or "approve cg". Each has a g, and one search for that letter is twice as fast as three.
_ANY_SIGN = re.compile(rf"g(?:ate\] (?<=\[callgate\] )|(?<=cg){_SHAPE[2:]}|(?<=approve cg))".encode())

_BREAK = r"(?:\n\n|\\n\\n)?"
_NOTE = re.compile(
    rf"{_BREAK}\[callgate\] "
    r"(?:(?P<ask>Needs approval)|Waiting up to|Denied|Refused|Stopped|Allowed|Not approved)"
    rf"(?:(?!\[callgate)[^\n]){{0,3000}}?\[callgate(?: (?P<decision>[0-9a-z]{{16}}))?\]"
    rf"(?: To allow it, reply: approve {_SHAPE})?{_BREAK}"
)
_SHOWS_ALONE = {"command", "cmd", "input", "code"}
_INCIDENTAL = {"description", "timeout", "justification"}
_MARKUP = re.compile(r"[\[<`]")


def new_code() -> str:
    return "cg" + "".join(secrets.choice(_DIGITS) + secrets.choice(_LETTERS) for _ in range(3))


# Writing. `quotes` is False where a quotation would be read as a call.


def denied(record: Record, *, quotes: bool) -> str:
    return _note(f"Denied: {_call(record, quotes)}.", record)


def refused(record: Record, login: str, *, quotes: bool) -> str:
    return _note(f"Refused by {_plain(login, MAX_NAME)}: {_call(record, quotes)}.", record)


def asked(record: Record, code: str, *, quotes: bool) -> str:
    """Without a code, the reader is not the one to approve it."""
    reason = f" {_plain(record.reason, MAX_REASON)}" if quotes and record.reason else ""
    if is_for_staff(record):
        return _note(f"Stopped for staff to approve: {_call(record, quotes)}.", record)
    note = _note(f"Needs approval: {_call(record, quotes)}.{reason}", record)
    return f"{note} To allow it, reply: approve {code}" if code else note


def waiting(record: Record, seconds: float, *, quotes: bool) -> str:
    by_staff = is_for_staff(record)
    how = (
        "Staff answer it in the console." if by_staff else "Answer with `callgate allow` in another terminal."
    )
    return _note(f"Waiting up to {math.ceil(seconds)} s for approval: {_call(record, quotes)}. {how}", record)


def more_stopped(count: int) -> str:
    return _note(f"Stopped {count} more. `callgate log` lists them, and `callgate allow` those that wait.")


def allowed(how: str) -> str:
    return _note(f"Allowed {_plain(how, 1000)}.")


def not_approved(why: str) -> str:
    return _note(f"Not approved: {_plain(why, 1000)}.")


def is_for_staff(record: Record) -> bool:
    return (record.detail or {}).get("approver") == "staff"


def _note(text: str, record: Record | None = None) -> str:
    return f"{MARK}{text} [callgate{f' {record.id}' if record else ''}]"


def _call(record: Record, quotes: bool) -> str:
    """The call and its rule. Nothing is left out without saying so, since a person approves what they see."""
    tool, rule = _plain(record.tool, MAX_NAME), _plain(record.rule, MAX_NAME)
    whole = f"`callgate log {record.id}` shows"
    if not quotes:
        return f"a {tool} call, by the rule {rule} ({whole} it)"
    shown: Any = record.arguments or {}
    main = shown.keys() & _SHOWS_ALONE
    if len(main) == 1 and shown.keys() - main <= _INCIDENTAL:
        shown = shown[main.pop()]
    text = shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
    quoted = _one_line(text[: MAX_CALL + 1]).replace("[callgate", "[ callgate")
    cut = f" (cut short: {whole} it all)" if len(quoted) > MAX_CALL else ""
    return f"{tool} {_as_code(quoted[:MAX_CALL])}{cut}, by the rule {rule}"


def _as_code(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"{fence}{text}{fence}"


def _plain(text: str, limit: int) -> str:
    """Text that an agent's Markdown shows as it is, with no link, picture or hidden part."""
    line = _MARKUP.sub(
        lambda found: {"[": "(", "<": "\u2039", "`": "'"}[found[0]], _one_line(text[: limit + 1])
    )
    return line.replace("]", ")") if len(line) <= limit else f"{line[:limit].replace(']', ')')}\u2026"


def _one_line(text: str) -> str:
    return visible(text).strip().replace("\n", " \u23ce ").replace("\t", " ")


# Reading.


def may_be_in(body: bytes) -> bool:
    """A quick look for a note or a code."""
    return bool(_ANY_SIGN.search(body.lower()))


def may_have_code(text: str) -> bool:
    """Many times faster than `CODE`."""
    lowered = text.lower()
    return "approve cg" in lowered or bool(_SHAPE_TEXT.search(lowered))


def asks_in(text: str) -> list[str]:
    """The ids of the decisions that the notes in a text put up for approval."""
    return [found["decision"] for found in _NOTE.finditer(text) if found["ask"] and found["decision"]]


def without_notes(text: str) -> str:
    return _NOTE.sub("", text) if MARK in text else text


def without_codes(body: bytes) -> bytes:
    """For JSON of no known shape. Its length stays the same."""
    return _CODE_BYTES.sub(lambda found: b"x" * len(found[0]), body) if may_be_in(body) else body


def scrubbed(value: Any, is_models: bool = False) -> Any:
    """JSON without notes and codes. The model's own turns are as if no note had been added to them."""
    if isinstance(value, str):
        if MARK in value:
            value = _NOTE.sub("" if is_models else f" {LEFT_OUT} ", value)
        return CODE.sub(MASK, value) if may_have_code(value) else value
    if isinstance(value, list):
        pairs = ((each, scrubbed(each, is_models)) for each in value)
        return [after for before, after in pairs if not _was_only_a_note(before, after)]
    if isinstance(value, dict):
        is_models = is_models or value.get("role") in ("assistant", "model")
        return {key: scrubbed(member, is_models) for key, member in value.items()}
    return value


def _was_only_a_note(before: Any, after: Any) -> bool:
    """Providers refuse an empty block or message."""
    if not isinstance(before, dict) or any(
        map(before.get, ("tool_calls", "function_call", "thoughtSignature"))
    ):
        return False
    return any(
        _has_content(before.get(key)) and not _has_content(after[key]) for key in ("text", "content", "parts")
    )


def _has_content(value: Any) -> bool:
    return bool(value) and not (isinstance(value, str) and value.isspace())
