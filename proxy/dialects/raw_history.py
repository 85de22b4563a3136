"""Splits a request's body into its members and the items of its history, all unparsed."""

import os

import msgspec
from msgspec import Raw, Struct

from policy.pacing import checkpoint
from policy.types import Json

RAW_MEMBERS = msgspec.json.Decoder(dict[str, Raw])
_RAW_ITEMS = msgspec.json.Decoder(list[Raw])
_STAND_IN = Raw(b'"%s"' % os.urandom(16).hex().encode())  # No request can hold it.


def split(body: bytes, history_key: str) -> Json | None:
    """None if the body has lone surrogates, or a history that is no list."""
    try:
        members: Json = RAW_MEMBERS.decode(body)
        checkpoint()
        return members | {history_key: _RAW_ITEMS.decode(members.get(history_key, b"null"))}
    except (msgspec.DecodeError, RecursionError):
        return None


class BodyStart(Struct, frozen=True):
    """A body up to the end of an item of its history, and where each item so far stands."""

    body: memoryview
    places: list[slice]

    @classmethod
    def of(cls, body: bytes, items: list[Raw], known: "BodyStart | None") -> "BodyStart | None":
        """`items` are the first of the body's history, and `known` is another start of the same body."""
        places = known.places[: len(items)] if known else []
        end = places[-1].stop if places else body.find(items[0])
        for item in items[len(places) :]:
            start = body.find(b"{", end)
            if not body.startswith(item, start) or body[end:start].strip() != (b"," if places else b""):
                return None  # The first item's bytes stand in another place, too.
            places.append(slice(start, end := start + len(item)))
        return cls(memoryview(body)[:end], places)

    def split(self, body: bytes, history_key: str) -> Json | None:
        """Like `split`, without reading the known items again. None if `body` starts differently."""
        if not body.startswith(self.body):
            return None
        view = memoryview(body)
        rest = b"".join((view[: self.places[0].start], _STAND_IN, view[len(self.body) :]))
        members = split(rest, history_key)
        if not members or members[history_key][:1] != [_STAND_IN]:
            return None  # Those items are not the history, as when its key comes twice.
        members[history_key][:1] = map(Raw, map(view.__getitem__, self.places))
        return members
