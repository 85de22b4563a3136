"""Reads along in a provider's answer, and gives what it has made an owner before the agent sees it."""

from collections.abc import Callable
from contextlib import suppress

from policy.types import Json
from proxy.dialects.sse import EventReader
from proxy.identity.references import Made, Mentions
from proxy.identity.tenant import COLLECTION, Tenant
from proxy.jsontext import loads
from proxy.routes import Kind, Route
from proxy.store import StoreUnavailable

MAX_DOCUMENT_BYTES = 64 << 20
_FILE_MARKS = (b'"file_id"', b'"video_id"', b'"container')
_LAST_EVENTS = (b'"response.completed"', b'"response.incomplete"', b'"response.failed"', b'"message_stop"')

Reader = Callable[[Made, Json], None]


class Harvest:
    def __init__(self, tenant: Tenant, readers: list[Reader], marks: tuple[bytes, ...]) -> None:
        """Only a document or event with one of the `marks` in it is parsed."""
        self._tenant, self._readers, self._marks = tenant, readers, marks
        self._made = Made()
        self._events: EventReader | None = None
        self._is_between_events = True
        self._has_ended = False
        self._document = bytearray()

    @property
    def has_unclaimed(self) -> bool:
        return bool(self._made.lasting or self._made.transient)

    def feed(self, chunk: bytes, is_last: bool) -> bool:
        """Whether it is time to `claim`."""
        if not (self._events or self._document) and (start := chunk.lstrip(b" \t\r\n\xef\xbb\xbf")):
            chunk, self._events = start, None if start.startswith(b"{") else EventReader()
        if self._events:
            self._events_of(self._events, chunk, is_last)
            return self.has_unclaimed and (is_last or self._has_ended)
        if len(self._document) < MAX_DOCUMENT_BYTES and (self._document or not chunk.isspace()):
            self._document += chunk
        if is_last:
            self._read(bytes(self._document))
            self._document.clear()
        return is_last and self.has_unclaimed

    def _events_of(self, events: EventReader, chunk: bytes, is_last: bool) -> None:
        was_between, self._is_between_events = self._is_between_events, chunk.endswith(b"\n\n")
        if was_between and self._is_between_events and not (self.has_unclaimed or self._is_marked(chunk)):
            return
        for payload in events.feed(chunk) + (events.close() if is_last else []):
            self._read(payload)
            self._has_ended = self._has_ended or any(mark in payload for mark in _LAST_EVENTS)

    def _is_marked(self, data: bytes) -> bool:
        return any(map(data.__contains__, self._marks))

    def _read(self, data: bytes) -> None:
        if self._is_marked(data):
            with suppress(ValueError, RecursionError):  # The loop says what is wrong with such a reply.
                if isinstance(document := loads(data), dict):
                    for reader in self._readers:
                        reader(self._made, document)

    async def claim(self) -> None:
        await self._tenant.claim(self._made)
        self._made = Made()

    async def claim_rest(self) -> None:
        """For a stream that was cut. The agent may have kept ids from its start."""
        with suppress(StoreUnavailable):
            await self.claim()


def harvest_for(method: str, route: Route, mentions: Mentions, tenant: Tenant) -> Harvest | None:
    if route.kind is Kind.JUDGED:
        if mentions.has_thread or (route.api == "responses" and mentions.is_stored):
            return Harvest(tenant, [Made.add_files, Made.add_response], (b'"id"', *_FILE_MARKS))
        return Harvest(tenant, [Made.add_files], _FILE_MARKS if route.api != "chat" else (b'"audio"',))
    found = COLLECTION.fullmatch(route.name)
    if not found or found["name"] == "responses":
        return None
    makes = method == "POST" and (not found["id"] or found["below"] in ("/complete", "/remix"))
    is_job = found["name"] == "fine_tuning/jobs" and found["id"] and not found["below"]
    return Harvest(tenant, [Made.add_resource], (b"{",)) if makes or is_job else None
