"""AWS's binary event stream. A frame is two lengths and their CRC, headers, a payload, and a last CRC."""

import struct
from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from zlib import crc32

from proxy.common.errors import ProxyError, too_large, unreadable
from proxy.common.jsontext import dumps, loads, member, string
from proxy.dialects.framing import MAX_BYTES, MAX_LINES, Framing, Reader

MAX_FRAME_BYTES = 25 << 20  # AWS's clients stop at 24 MiB.
MAX_HEADER_BYTES = 128 << 10
_PRELUDE, _LENGTHS, _CRC = struct.Struct("!III"), struct.Struct("!II"), struct.Struct("!I")
_OVERHEAD = _PRELUDE.size + _CRC.size
_STRING = 7
_VALUE_SIZES = (0, 0, 1, 2, 4, 8, None, None, 8, 16)  # By a header's type. None has its length before it.


class EventStream(Framing):
    """An exception in the stream is read as `{"type": "error", "error": {"type": ..., "message": ...}}`."""

    content_type = "application/vnd.amazon.eventstream"

    def reader(self) -> Reader:
        return FrameReader(self.unwrap)

    @staticmethod
    @abstractmethod
    def unwrap(event_type: bytes, payload: bytes) -> bytes:
        """The JSON object that the dialect reads, or no bytes to skip the event."""


def event_frame(event_type: str, payload: bytes) -> bytes:
    return _frame(_headers("event", event_type), payload)


def exception_frame(exception_type: str, payload: bytes) -> bytes:
    return _frame(_headers("exception", exception_type), payload)


def _frame(headers: bytes, payload: bytes) -> bytes:
    lengths = _LENGTHS.pack(len(headers) + len(payload) + _OVERHEAD, len(headers))
    start = b"".join((lengths, _CRC.pack(crc32(lengths)), headers, payload))
    return start + _CRC.pack(crc32(start))


@lru_cache(maxsize=64)
def _headers(message_type: str, name: str) -> bytes:
    pairs = {
        f":{message_type}-type": name,
        ":content-type": "application/json",
        ":message-type": message_type,
    }
    return b"".join(
        struct.pack(f"!{len(key) + 1}pBH", key.encode(), _STRING, len(value)) + value.encode("ascii")
        for key, value in pairs.items()
    )


class FrameReader:
    def __init__(self, unwrap: Callable[[bytes, bytes], bytes]) -> None:
        self._unwrap = unwrap
        self._unfinished = bytearray()
        self._needed = 0  # The length of the frame that `_unfinished` starts.
        self._frames = self._bytes = 0
        self._failure: ProxyError | None = None
        self._headers = self._event_type = b""  # Of the latest event. Most repeat the one before.

    def feed(self, chunk: bytes) -> list[bytes]:
        """The frames before a broken one still count, wherever the network has cut the stream."""
        payloads: list[bytes] = []
        try:
            if not self._failure:
                self._read_frames(chunk, payloads)
        except ProxyError as failure:
            self._failure = failure
        if self._failure and not payloads:
            raise self._failure
        return payloads

    def _read_frames(self, chunk: bytes, payloads: list[bytes]) -> None:
        self._bytes += len(chunk)
        if self._frames > MAX_LINES or self._bytes > MAX_BYTES:
            raise too_large(f"{MAX_LINES:,} frames" if self._bytes <= MAX_BYTES else f"{MAX_BYTES >> 30} GiB")
        if self._unfinished:
            self._unfinished += chunk
            if len(self._unfinished) < self._needed:
                return
            chunk = bytes(self._unfinished)
            self._unfinished.clear()
        at, size, self._needed = 0, len(chunk), 0
        while size - at >= _PRELUDE.size:
            length, header_length, checksum = _PRELUDE.unpack_from(chunk, at)
            if crc32(chunk[at : at + _LENGTHS.size]) != checksum:
                raise unreadable("it is not an AWS event stream, or a frame's lengths fail their checksum")
            if length > MAX_FRAME_BYTES:
                raise too_large(f"{MAX_FRAME_BYTES >> 20} MiB for one frame")
            if header_length > MAX_HEADER_BYTES or header_length + _OVERHEAD > length:
                raise unreadable("a frame's headers are too long for it")
            if at + length > size:
                self._needed = length
                break
            start, end = at + _PRELUDE.size + header_length, at + length - _CRC.size
            if crc32(chunk[at:end]) != _CRC.unpack_from(chunk, end)[0]:
                raise unreadable("a frame fails its checksum")
            if payload := self._read(chunk[at + _PRELUDE.size : start], chunk[start:end]):
                payloads.append(payload)
            at += length
            self._frames += 1
        if at < size:
            self._unfinished += chunk[at:]

    def close(self) -> list[bytes]:
        if self._failure or self._unfinished:
            raise self._failure or unreadable("the stream ended inside a frame")
        return []

    def _read(self, raw_headers: bytes, payload: bytes) -> bytes:
        if raw_headers != self._headers or not raw_headers:
            headers = _parsed_headers(raw_headers)
            if headers.get(b":message-type") != b"event":
                return _failure(headers, payload)
            event_type = headers.get(b":event-type", b"")
            if not (len(event_type) < 100 and event_type.replace(b"-", b"").isalnum()):
                raise unreadable("a frame names no type of event")
            self._headers, self._event_type = raw_headers, event_type
        return self._unwrap(self._event_type, payload)


def _parsed_headers(raw: bytes) -> dict[bytes, bytes]:
    headers, at = {}, 0
    try:
        while at < len(raw):
            name_end = at + 1 + raw[at]
            name, size, start = raw[at + 1 : name_end], _VALUE_SIZES[raw[name_end]], name_end + 1
            if size is None:
                size, start = raw[start] << 8 | raw[start + 1], start + 2
            headers[name], at = raw[start : start + size], start + size
    except IndexError:
        at = -1
    if at != len(raw):
        raise unreadable("a frame's headers are malformed")
    return headers


def _failure(headers: dict[bytes, bytes], payload: bytes) -> bytes:
    if headers.get(b":message-type") not in (b"exception", b"error"):
        raise unreadable("a frame is neither an event nor an error")
    name = (headers.get(b":exception-type") or headers.get(b":error-code", b"")).decode(errors="replace")
    try:
        fields = loads(payload)
    except ValueError:
        fields = None
    message = string(member(fields, "message") or member(fields, "Message"))
    message = message or headers.get(b":error-message", b"").decode(errors="replace") or name
    return dumps({"type": "error", "error": {"type": name, "message": message}})
