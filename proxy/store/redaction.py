"""Makes the copy of a record that may be kept: secrets masked, the operator's rules applied, size capped."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from math import isfinite
from typing import Any

from msgspec.structs import replace

from proxy.detection import credentials, masking, scanner
from proxy.detection.masking import fields
from proxy.settings.log import ArgumentRule, Destination
from proxy.store.records import Record

# Characters kept of one string. All arguments together get four times as many.
ALLOWED_TEXT = 4096  # Holds nearly every command.
STOPPED_TEXT = 65_536  # An approver must be able to read what they approve.
NOTE_TEXT = 8192  # For `reason`, `told` and `detail`.
SHORT_TEXT = 256  # Kept even when `room` is used up, so that a path survives beside a large file's text.
LOOKAHEAD = 512  # Read past a cut, to recognise a secret that straddles it.
MAX_DEPTH = 32
MAX_WORDS = 256  # Of a list that is read as an argument vector.
MAX_QUOTED = 32  # Secrets of the arguments that are also looked for in the notes.

# Arguments that hold a file's text. One that is too long to keep whole is worth only a short preview.
FILE_TEXT = {"content", "contents", "file_text", "new_string", "old_string", "newString", "oldString"}

MASKED = "[masked]"
CUT = "[cut]"


class _Copier:
    """One walk over JSON data, whose cost is bounded by what it keeps."""

    __slots__ = ("cut", "finder", "found", "limit", "masked", "names", "room")

    def __init__(self, limit: int, names: Sequence[str] = ()) -> None:
        self.limit, self.names = limit, names
        self.room = 4 * limit
        self.masked = self.cut = False
        self.finder = masking.Finder()
        self.found: list[str] = []  # The secrets, which the notes may quote without their surroundings.

    def text(self, text: str, limit: int) -> str:
        kept = text[:limit]
        spans = self.finder.find(text[: limit + LOOKAHEAD])
        if spans and (spans := [span for span in spans if span.start < limit]):
            kept = self.without(kept, spans)
        self.room -= len(kept)
        if len(text) > limit:
            self.cut = True
            return f"{kept}[cut: {len(text) - limit} more characters]"
        return kept

    def without(self, text: str, spans: Sequence[scanner.Span]) -> str:
        self.masked = True
        self.found += [text[span.start : span.end] for span in spans]
        return scanner.replace(text, spans, credentials.marker)

    def hidden(self, value: Any) -> str:
        self.masked = True
        if isinstance(value, str):
            self.found.append(value)
        return MASKED

    def value(self, value: Any, depth: int = 0) -> Any:
        self.room -= 8
        if isinstance(value, str):
            return self.text(value, self.limit if self.room > self.limit else SHORT_TEXT)
        if isinstance(value, dict):
            return self.mapping(value, depth + 1)
        if isinstance(value, list | tuple):
            return self.sequence(value, depth + 1)
        if value is None or (isinstance(value, float) and isfinite(value)):
            return value
        if isinstance(value, int) and value.bit_length() < 8192:  # Python refuses to print much larger ones.
            self.room -= value.bit_length() // 3
            return value
        self.cut = True
        return CUT

    def mapping(self, mapping: dict[str, Any], depth: int) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for name, value in mapping.items():
            if self.is_full(depth):
                return kept | {CUT: len(mapping) - len(kept)}
            if len(name) < 20:  # Too short for a key or a token.
                self.room -= len(name) + 8
            else:
                name = self.text(name, SHORT_TEXT)
            if self.hides(name, value, mapping):
                kept[name] = self.hidden(value)
            elif isinstance(value, list):
                kept[name] = self.sequence(value, depth + 1, _program_beside(mapping))
            elif name in FILE_TEXT and isinstance(value, str) and len(value) > self.limit:
                kept[name] = self.text(value, self.limit // 16)
            else:
                kept[name] = self.value(value, depth)
        return kept

    def sequence(self, items: Sequence[Any], depth: int, program: Sequence[str] = ()) -> list[Any]:
        self.room -= 8
        kept: list[Any] = []
        previous = None
        in_words = {} if self.is_full(depth) else _secrets_in_vector(program, items)
        for at, item in enumerate(items):
            if self.is_full(depth):
                return [*kept, CUT]
            # The value of an option in an argument vector, such as `--password`.
            if isinstance(previous, str) and previous[:2] == "--" and self.hides(previous[2:64], item, {}):
                item = self.hidden(item)
            elif spans := in_words.get(len(program) + at):
                item = self.without(item, spans)
            kept.append(self.value(item, depth))
            previous = item
        return kept

    def hides(self, name: str, value: Any, neighbours: dict[str, Any]) -> bool:
        if fields.is_suspect(name) and fields.holds_secret(name, value, neighbours):
            return True
        return bool(self.names) and any(fnmatchcase(name.lower(), glob) for glob in self.names)

    def is_full(self, depth: int) -> bool:
        # The top level has a reserve, so that the arguments after a large one are not lost.
        full = depth > MAX_DEPTH or self.room < (0 if depth > 1 else -self.limit)
        self.cut |= full
        return full


def _program_beside(mapping: dict[str, Any]) -> list[str]:
    """The words that come before a list, as in `{"command": "mysql", "args": [...]}`."""
    given = (mapping.get(name) for name in fields.PROGRAM_FIELDS)
    return next((text[:SHORT_TEXT].split() for text in given if isinstance(text, str)), [])


def _secrets_in_vector(program: Sequence[str], items: Sequence[Any]) -> dict[int, list[scanner.Span]]:
    if not (items and isinstance(items[0], str)):
        return {}
    words = [item[:SHORT_TEXT] if isinstance(item, str) else "" for item in items[:MAX_WORDS]]
    return masking.find_in_words([*program, *words])


def _without_quotes_of(found: Sequence[str], note: Any) -> Any:
    """Masks the secrets in `found` in a note, as a schema's or a condition's error may quote them."""
    if isinstance(note, dict):
        return {name: _without_quotes_of(found, value) for name, value in note.items()}
    if isinstance(note, str):
        for secret in found:
            if len(secret) > 3 and secret in note:
                note = re.sub(rf"(?<![\w.:-]){re.escape(secret)}(?!\w)", MASKED, note)
    return note


def redact(record: Record, rules: Sequence[ArgumentRule], destination: Destination) -> Record:
    kept = replace(record)
    names: list[str] = []
    found: list[str] = []
    for rule in rules:
        applies = not rule.to or destination in rule.to
        if applies and record.kind not in ("admin", "refusal") and _names_tool(rule, record.tool):
            names += [glob.lower() for glob in rule.mask]
            observed = (record.detail or {}).get("observed")  # Only ids of rules.
            kept.told, kept.detail = "", observed and {"observed": observed}  # Both may quote the arguments.
            if rule.omit:
                kept.arguments, kept.masked = None, True
    if kept.arguments:
        limit = ALLOWED_TEXT if record.verdict == "allow" else STOPPED_TEXT
        # A record from an enrolled proxy is already cut. Leave room for its "[cut: ...]" suffix.
        copier = _Copier(limit + SHORT_TEXT if record.cut else limit, names)
        kept.arguments = copier.mapping(kept.arguments, 1)
        kept.masked |= copier.masked
        kept.cut |= copier.cut
        found = copier.found[:MAX_QUOTED]
    if kept.reason or kept.told or kept.detail:
        copier = _Copier(NOTE_TEXT)
        notes = map(copier.value, (kept.reason, kept.told, kept.detail))
        kept.reason, kept.told, kept.detail = (_without_quotes_of(found, note) for note in notes)
    if record.kind == "outcome":
        kept.arguments, kept.masked, kept.cut = None, False, False  # Its decision has them.
    return kept


def _names_tool(rule: ArgumentRule, tool: str) -> bool:
    names = tool.lower(), tool.lower().rpartition("__")[2]  # With and without an MCP server's prefix.
    return any(fnmatchcase(name, glob.lower()) for glob in rule.tool for name in names)
