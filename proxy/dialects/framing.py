"""How a stream is cut into events, and put together again. Server-sent events are the default."""

import re
from typing import Protocol

from proxy.common.errors import too_large, unreadable

MAX_EVENT_BYTES = 64 << 20  # A closing event repeats the whole reply, images included.
MAX_LINES = 4_000_000  # Over a million streamed tokens. Each costs time, however short it is.
MAX_BYTES = 1 << 30  # Some servers repeat all of a call's arguments with every token.
# The data of each event in the usual form. Whatever else comes ends the list with an empty entry.
_usual_events = re.compile(rb"(?:event: (?!error)[\w.]*+\n)?+data: (.++)\n\n|(?s:.++)").findall
_bare_error = re.compile(rb'\s*+\{\s*+"error"').match
_CR, _LF = b"\r\n"  # `in` finds a number several times faster than a string.


class Reader(Protocol):
    """Reads one round. Both methods return the payload of each event that is now whole."""

    def feed(self, chunk: bytes) -> list[bytes]: ...
    def close(self) -> list[bytes]: ...


class Framing:
    """Server-sent events. Another framing overrides all of this. Each response has an instance."""

    content_type = "text/event-stream"

    @staticmethod
    def is_document(first_bytes: bytes) -> bool:
        """Whether the provider sends one JSON document. What it sent counts, not what was asked for."""
        return first_bytes.lstrip().startswith(b"{")

    def reader(self) -> Reader:
        return EventReader()

    def frame(self, payload: bytes, name: str = "") -> bytes:
        if not name:
            return b"data: %b\n\n" % payload
        if not name.isprintable():
            raise unreadable("an event's type has control characters")
        return b"event: %b\ndata: %b\n\n" % (name.encode(), payload)

    def ending(self) -> bytes:
        """What follows the last frame."""
        return b""


class EventReader:
    """Yields each event's data as one line, and each comment with its colon."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._after_cr = False
        self._lines = self._bytes = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        self._bytes += len(chunk)
        if self._after_cr or _CR in chunk:
            chunk = self._with_plain_newlines(chunk)
        self._lines += chunk.count(_LF)
        if self._lines > MAX_LINES or self._bytes > MAX_BYTES:
            raise too_large(f"{MAX_LINES:,} lines" if self._bytes <= MAX_BYTES else f"{MAX_BYTES >> 30} GiB")
        if self._unfinished or not chunk.endswith(b"\n\n"):
            chunk = self._whole_events(chunk)
        payloads: list[bytes] = _usual_events(chunk)
        if not payloads or payloads[-1]:
            return payloads
        return [payload for event in chunk.split(b"\n\n") if event and (payload := _payload(event))]

    def close(self) -> list[bytes]:
        """The last event of a server that leaves out the final blank line."""
        return self.feed(b"\n\n\n")

    def _with_plain_newlines(self, chunk: bytes) -> bytes:
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _whole_events(self, chunk: bytes) -> bytes:
        searched = max(len(self._unfinished) - 1, 0)
        self._unfinished += chunk
        end = self._unfinished.rfind(b"\n\n", searched)
        if end < 0:
            if len(self._unfinished) > MAX_EVENT_BYTES:
                raise too_large(f"{MAX_EVENT_BYTES >> 20} MiB for one event")
            return b""
        whole = bytes(self._unfinished[: end + 2])
        del self._unfinished[: end + 2]
        return whole


def _payload(event: bytes) -> bytes:
    if event.startswith(b"data: ") and _LF not in event:
        return event[6:]
    lines = event.split(b"\n")
    if _bare_error(event):  # Google sends an error in mid-stream with no field name.
        return b" ".join(lines)
    # A space joins the lines as well as a newline does, since the data is JSON.
    data = b" ".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))
    if data and b'"error"' not in data and any(line.replace(b" ", b"") == b"event:error" for line in lines):
        return b'{"type":"error","error":%b}' % data
    return data or next((line for line in lines if line.startswith(b":")), b"")
