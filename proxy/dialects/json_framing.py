"""Streams of bare JSON objects: one to a line, or as the elements of one array."""

import re

from proxy.common.errors import too_large, unreadable
from proxy.dialects.framing import MAX_BYTES, MAX_EVENT_BYTES, MAX_LINES, Framing, Reader

# Some clients end a line at these too, and JSON allows them in a string.
_LINE_BREAKS = {letter.encode(): b"\\u%04x" % ord(letter) for letter in "\x85\u2028\u2029"}
_to_quote = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL).match
_to_brace = re.compile(rb'(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+', re.DOTALL).match
_to_token = re.compile(rb"[ \t\r\n]*+").match
_QUOTE, _OPEN = b'"{'
# Between the elements of an array: the state that each character leads to, from each state.
_NEXT = {
    ("start", b"["): "first",
    ("first", b"{"): "after",
    ("first", b"]"): "end",
    ("after", b","): "next",
    ("after", b"]"): "end",
    ("next", b"{"): "after",
}


class JsonLines(Framing):
    content_type = "application/x-ndjson"

    @staticmethod
    def is_document(first_bytes: bytes) -> bool:
        return False  # A document on one line reads as a short stream.

    def reader(self) -> Reader:
        return LineReader()

    def frame(self, payload: bytes, name: str = "") -> bytes:
        for raw, escaped in () if payload.isascii() else _LINE_BREAKS.items():
            payload = payload.replace(raw, escaped)
        return payload + b"\n"


class JsonArray(Framing):
    content_type = "application/json"
    _has_opened = False

    def reader(self) -> Reader:
        return ArrayReader()

    def frame(self, payload: bytes, name: str = "") -> bytes:
        before, self._has_opened = b",\r\n" if self._has_opened else b"[", True
        return before + payload

    def ending(self) -> bytes:
        return b"]"


class _BoundedReader:
    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._parts = self._bytes = 0

    def _count(self, parts: int, size: int) -> None:
        self._parts += parts
        self._bytes += size
        if self._parts > MAX_LINES or self._bytes > MAX_BYTES:
            raise too_large(f"{MAX_LINES:,} lines" if self._bytes <= MAX_BYTES else f"{MAX_BYTES >> 30} GiB")
        if len(self._unfinished) > MAX_EVENT_BYTES:
            raise too_large(f"{MAX_EVENT_BYTES >> 20} MiB for one event")


class LineReader(_BoundedReader):
    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished + lines[0])
            self._unfinished.clear()
        self._unfinished += rest
        self._count(len(lines), len(chunk))
        payloads = []
        for line in lines:
            if line := line.strip():
                if line[0] != _OPEN:
                    raise unreadable("a line is not a JSON object")
                payloads.append(line)
        return payloads

    def close(self) -> list[bytes]:
        return self.feed(b"\n")


class ArrayReader(_BoundedReader):
    """Finds where each element ends by its braces. Whether it is JSON shows when it is parsed."""

    def __init__(self) -> None:
        super().__init__()
        self._state, self._depth, self._is_in_string = "start", 0, False
        self._scanned = 0  # Of `_unfinished`, which starts with the element that is still open.

    def feed(self, chunk: bytes) -> list[bytes]:
        data, payloads, start, at = self._unfinished, [], 0, self._scanned
        data += chunk
        while at < len(data):
            skip = _to_quote if self._is_in_string else _to_brace if self._depth else _to_token
            at = skip(data, at).end()  # type: ignore[union-attr]  # Each matches the empty string.
            if at == len(data) or (self._is_in_string and data[at] != _QUOTE):  # Or half of an escape.
                break
            if not self._depth:
                if not (state := _NEXT.get((self._state, bytes(data[at : at + 1])))):
                    raise unreadable("the stream is not a JSON array of objects")
                self._state, self._depth, start = state, int(data[at] == _OPEN), at
            elif data[at] == _QUOTE:  # Of a string that one read did not hold whole.
                self._is_in_string = not self._is_in_string
            else:
                self._depth += 1 if data[at] == _OPEN else -1
                if not self._depth:
                    payloads.append(bytes(data[start : at + 1]))
            at += 1
        done = start if self._depth else at
        del data[:done]
        self._scanned = at - done
        self._count(chunk.count(b"{"), len(chunk))
        return payloads

    def close(self) -> list[bytes]:
        if self._state != "end":
            raise unreadable("the stream ended before its JSON array did")
        return []
