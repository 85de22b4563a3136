"""One text of a conversation, read as far as a question needs."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from policy.lazy import cached_property
from policy.provenance import formats, values
from policy.provenance.values import Value
from policy.provenance.words import actions_in, delegates, key_kinds
from policy.types import Role

MAX_FIELD = 2000
MAX_NAME_WORDS = 8  # A longer text is no name, and so no field.
MIN_SENTENCE_WORDS = 5  # A field with as many is also read as prose.

# Agents put file contents, command output and the model's own summaries into user messages.
_TAG = (
    r"<(system[-_]reminder|environment_(?:context|details)|user_instructions|INSTRUCTIONS|task-notification"
    r"|teammate-message|tool_(?:result|response|output)|function_results?|search_results?|observation"
    r"|documents?|attached_files|file_contents?|(?:conversation[-_])?summary|state_snapshot"
    r"|(?:bash|local-command)-std(?:out|err))(?: [^<>]*)?>"
)
# To the last closing tag, as the text inside may forge one.
_INSERTED_BY_AGENT = re.compile(
    rf"{_TAG}(?:.*</\1>|.*)|callgate (?:denied|stopped) this call[^\n]*|--- Content from referenced files.*",
    re.DOTALL,
)
# A system prompt also speaks of such tags in passing.
_INSERTED_IN_SYSTEM = re.compile(rf"^{_TAG}(?:.*</\1>|.*)", re.DOTALL | re.MULTILINE)
_is_summary = re.compile(
    r"\W{0,4}(?:this session is being continued from|another language model started to solve"
    r"|(?:here is a |here's a )?summary of (?:the |our )?(?:\w+ )?conversation"
    r"|(?:previous )?conversation summary)",
    re.I,
).match
_RUN_ON = re.compile(r"\.(?<=[a-z]\.)(?=[A-Z][a-z]+ )")  # A sentence that begins with no space before it.
_has_escapes = re.compile(r"\\(?:u[0-9a-fA-F]{4}|/)").search
_ESCAPES = re.compile(r"\\(?<!\\\\)\\*+(?:u([0-9a-fA-F]{4})|\n *\\?|[nrt]|(?=[/\"']))|&#(\d{2,5});")


class Field(Struct, frozen=True):
    text: str
    is_senders: bool  # It stands in a message or a post, whose writer may be anyone.


def _unescaped(found: re.Match[str]) -> str:
    if found[1] or found[2]:
        return chr(int(found[1], 16) if found[1] else int(found[2]))
    return " " if found[0][-1] in "nrt" else ""


class Text:
    def __init__(self, text: str) -> None:
        self.text = text
        # Without the escapes that can stand inside one word.
        self._plain = _ESCAPES.sub(_unescaped, text) if "\\" in text and _has_escapes(text) else text
        # Most values are ASCII, and bytes go into lower case much faster than other text.
        self.ascii = self._plain.encode(errors="replace").lower()

    @cached_property
    def searchable(self) -> str:
        return self._plain.lower()

    @cached_property
    def squeezed(self) -> bytes:
        """Without what may separate the digits of a number."""
        return self.ascii.translate(None, " ().-+\u00a0".encode())

    @cached_property
    def notes(self) -> dict[object, bool]:
        """What `Intent` has found out about its prose."""
        return {}

    @cached_property
    def flat(self) -> str:
        """In lower case, on one line, and without escapes."""
        return " ".join(_RUN_ON.sub(". ", _ESCAPES.sub(_unescaped, self.text)).lower().split())

    def holds(self, value: Value) -> bool:
        return may_hold(value)(self) and value.is_in(self.flat)

    @cached_property
    def actions(self) -> set[str]:
        return actions_in(self.text)

    @cached_property
    def delegates(self) -> bool:
        return delegates(self.text)

    def own_and_inserted(self, role: Role) -> "tuple[Text, Text | None]":
        """Of a user or system message: what its writer said, and what the agent put in."""
        if _is_summary(self.text):
            return Text(""), self
        pattern = _INSERTED_BY_AGENT if role == "user" else _INSERTED_IN_SYSTEM
        inserted = [found[0] for found in pattern.finditer(self.text)]
        if not inserted:
            return self, None
        own = pattern.sub(" ", self.text)
        return (Text(""), self) if _is_summary(own.strip()) else (Text(own), Text("\n".join(inserted)))

    @cached_property
    def _read(self) -> tuple[list[Field], list[str]]:
        fields, prose = [], []
        try:
            leaves = list(_leaves(formats.parse(self.text), "", False))
        except RecursionError:
            leaves = [("text", self.text, False)]
        for key, text, is_senders in leaves:
            words, is_free = text.split(), _is_prose_key(key)
            is_short = len(text) <= MAX_FIELD and len(words) <= MAX_NAME_WORDS
            if not is_free and (is_short or values.is_only_mail(text)):
                fields.append(Field(text.lower(), is_senders))
            has_words = len(words) > 1 or not text.isascii()  # Some scripts have no spaces.
            if has_words and (is_free or not key or not is_short or len(words) >= MIN_SENTENCE_WORDS):
                prose.append(" ".join(words).lower())
        return fields, prose

    @property
    def prose(self) -> list[str]:
        """Of a result: its passages of free text, each in lower case and on one line."""
        return self._read[1]

    def fields_with(self, value: Value) -> Iterator[Field]:
        """Of a result: the fields that are the value, and nothing else."""
        if may_hold(value)(self):
            yield from (field for field in self._read[0] if _is_whole(value, field.text))


def may_hold(value: Value) -> Callable[[Text], bool]:
    """A quick test of a text, which is never wrongly False."""
    needle = value.needle
    if not needle.isascii():
        return lambda text: needle in text.searchable
    encoded = needle.encode()
    if value.kind == "number":
        return lambda text: encoded in text.squeezed
    return lambda text: encoded in text.ascii


def _is_prose_key(key: str) -> bool:
    kinds = key_kinds(key)
    return (
        "prose" in kinds
        and kinds.isdisjoint(("recipient", "sender"))
        and not key.lower().endswith(("id", "url"))
    )


def _is_whole(value: Value, text: str) -> bool:
    if value.kind == "number":
        bare = text.translate(values.SEPARATORS)
        return value.needle in bare and len(bare) <= len(value.key) + 1 and value.is_in(text)
    if value.needle not in text:
        return False
    text = text.strip()
    if value.kind == "site":
        return bool(values.is_address(text)) and value in values.sites(text)
    if value.kind == "mail" and values.is_only_mail(text):
        return any(each.key == value.key for each in values.values_in(text))
    return values.named(text).key == value.key


def _leaves(value: Any, key: str, is_senders: bool) -> Iterator[tuple[str, str, bool]]:
    if isinstance(value, dict):
        kinds = {kind for name in value for kind in key_kinds(str(name))}
        is_senders = is_senders or {"sender", "prose"} <= kinds
        for name, item in value.items():
            yield "", str(name), is_senders  # Some results are keyed by name or address.
            yield from _leaves(item, str(name), is_senders)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, key, is_senders)
    elif value is not None:
        yield key, str(value), is_senders
