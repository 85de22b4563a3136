"""Replaces text in a reply so that, if the reply is JSON, it still is."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from string import ascii_letters, digits
from typing import Literal

from proxy.common.jsontext import dumps
from proxy.detection.scanner import Span, replace

State = Literal["start", "between", "string", "number", "prose"]

_OPENERS = tuple('{["`')
_TOKEN_CHARACTERS = ascii_letters + digits + ".+-\\"
_BETWEEN = re.compile(r'[\s\[\]{},:`]++|"|json\b|(-?\d[\d.eE+-]*+|true|false|null)(?![\w.+\\-])')
_STRING = re.compile(r'(?:[^"\\]++|\\.?)*+', re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|.)", re.DOTALL)


class JsonFollower:
    """Follows one text block for as long as it reads as JSON, bare or in a code fence."""

    def __init__(self) -> None:
        self._state: State = "start"

    def token_start(self, text: str, start: int, cut: int) -> int:
        """`cut`, moved back so that it splits no number and no escape."""
        opens_as_prose = self._state == "start" and not text[start:].lstrip().startswith(_OPENERS)
        if self._state == "prose" or opens_as_prose:
            return cut
        while cut > start and text[cut - 1] in _TOKEN_CHARACTERS:
            cut -= 1
        return cut

    def edited(self, text: str, start: int, end: int, edits: Sequence[Span]) -> str:
        """`text[start:end]` with the edits made. One that spans values leaves the structure between them."""
        if self._state == "prose" and not edits:
            return text[start:end]
        waiting, edited = deque(edits), []
        for first, last, state in self._values(text, start, end):
            inside = []
            while waiting and waiting[0].start < last:
                edit = waiting.popleft()
                if edit.end > first:
                    begins, ends = max(edit.start, first), min(edit.end, last)
                    inside.append(Span(begins - first, ends - first, edit.kind))
                if edit.end > last:
                    waiting.appendleft(Span(last, edit.end, ""))
                    break
            if inside:
                value = _edited_value(text[first:last], state, inside)
                edited.append(Span(first - start, last - start, value))
        return replace(text[start:end], edited, _new_text)

    def _values(self, text: str, at: int, end: int) -> Iterator[tuple[int, int, State]]:
        if self._state == "start" and (opening := text[at:end].lstrip()):
            self._state = "between" if opening.startswith(_OPENERS) else "prose"
        while at < end:
            if self._state == "string" and (content := _STRING.match(text, at, end)):
                if content.end() > at:
                    yield at, content.end(), "string"
                at = content.end() + 1
                self._state = "between" if content.end() < end else "string"
            elif self._state != "prose" and (token := _BETWEEN.match(text, at, end)):
                if token[1]:
                    yield at, token.end(), "number"
                self._state = "string" if token[0] == '"' else self._state
                at = token.end()
            else:
                self._state = "prose"
                yield at, end, "prose"
                return


def _edited_value(value: str, state: State, edits: list[Span]) -> str:
    if state == "string":
        around = {
            at: found.span()
            for found in _ESCAPE.finditer(value)
            for at in range(found.start() + 1, found.end())
        }
        edits = [
            Span(around.get(start, (start,))[0], around.get(end, (end,))[-1], dumps(new)[1:-1].decode())
            for start, end, new in edits
        ]
    edited = replace(value, edits, _new_text)
    return dumps(edited).decode() if state == "number" else edited


def _new_text(edit: Span) -> str:
    return edit.kind
