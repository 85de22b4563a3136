"""Converse's events in their frames, and the type of those that make up nearly all of a stream."""

import msgspec
from msgspec import Struct, field

from proxy.dialects.event_stream import EventStream, event_frame

PAYLOAD = slice(len(b'{"contentBlockDelta":'), -1)  # Of a delta that has been unwrapped.


class ConverseStream(EventStream):
    """Each event is read as an object whose one key is its type, as AWS's SDKs show it."""

    @staticmethod
    def unwrap(event_type: bytes, payload: bytes) -> bytes:
        return b'{"%b":%b}' % (event_type, payload)

    def frame(self, payload: bytes, name: str = "") -> bytes:
        return event_frame(name, payload)


class _Arguments(Struct, gc=False, forbid_unknown_fields=True):
    input: str


class _Reasoning(Struct, gc=False, forbid_unknown_fields=True):
    text: str


class _Delta(Struct, gc=False, forbid_unknown_fields=True):
    text: str | None = None
    call: _Arguments | None = field(name="toolUse", default=None)
    reasoning: _Reasoning | None = field(name="reasoningContent", default=None)


class _Event(Struct, gc=False):
    index: int = field(name="contentBlockIndex")
    delta: _Delta


class PlainDelta(Struct, gc=False, forbid_unknown_fields=True):
    event: _Event = field(name="contentBlockDelta")


plain_delta = msgspec.json.Decoder(PlainDelta).decode
