"""Reads along in a provider's answer, and gives what it has made an owner before the agent sees it."""

import re
from collections.abc import Callable
from contextlib import suppress

from policy.types import Json
from proxy.common.jsontext import loads
from proxy.dialects.sse import EventReader
from proxy.store import StoreUnavailable
from proxy.tenancy.created_ids import CreatedIds
from proxy.tenancy.referenced_ids import ReferencedIds
from proxy.tenancy.tenant import COLLECTION, Tenant
from proxy.transport.routes import Kind, Route

MAX_DOCUMENT_BYTES = 64 << 20
_LAST_EVENT = re.compile(rb'"(?:response\.(?:completed|incomplete|failed)|message_stop)"')
_FILE_MARKS = re.compile(rb'"(?:file_id"|video_id"|audio"|container)|' + _LAST_EVENT.pattern)
_MARKS = re.compile(rb'"(?:id"|file_id"|message_stop")')
_ANYTHING = re.compile(b"")

Reader = Callable[[CreatedIds, Json], None]


class OwnershipRecorder:
    def __init__(self, tenant: Tenant, readers: list[Reader], marks: re.Pattern[bytes]) -> None:
        """Only a document or event with one of the `marks` in it is parsed."""
        self._tenant, self._readers, self._is_marked = tenant, readers, marks.search
        self._created = CreatedIds()
        self._events: EventReader | None = None
        self._is_between_events = True
        self._has_ended = False
        self._document = bytearray()

    @property
    def has_unclaimed(self) -> bool:
        return bool(self._created.lasting or self._created.transient)

    def feed(self, chunk: bytes, is_last: bool) -> bool:
        """Whether it is time to `claim`."""
        if not (self._events or self._document) and (start := chunk.lstrip(b" \t\r\n\xef\xbb\xbf")):
            chunk, self._events = start, None if start.startswith(b"{") else EventReader()
        if self._events:
            self._events_of(self._events, chunk, is_last)
            return self.has_unclaimed and (is_last or self._has_ended)
        if len(self._document) < MAX_DOCUMENT_BYTES and (self._document or not chunk.isspace()):
            self._document += chunk
        if is_last and self._is_marked(self._document):
            self._read(bytes(self._document))
            self._document.clear()
        return is_last and self.has_unclaimed

    def _events_of(self, events: EventReader, chunk: bytes, is_last: bool) -> None:
        was_between, self._is_between_events = self._is_between_events, chunk.endswith(b"\n\n")
        if not (was_between and self._is_between_events) or self._is_marked(chunk):
            for payload in filter(self._is_marked, events.feed(chunk) + (events.close() if is_last else [])):
                self._read(payload)
                self._has_ended = self._has_ended or bool(_LAST_EVENT.search(payload))

    def _read(self, data: bytes) -> None:
        with suppress(ValueError, RecursionError):  # The loop says what is wrong with such a reply.
            if isinstance(document := loads(data), dict):
                for reader in self._readers:
                    reader(self._created, document)

    async def claim(self) -> None:
        await self._tenant.claim(self._created)
        self._created = CreatedIds()

    async def claim_rest(self) -> None:
        """For a stream that was cut. The agent may have kept ids from its start."""
        with suppress(StoreUnavailable):
            await self.claim()


def recorder_for(
    method: str, route: Route, referenced: ReferencedIds, tenant: Tenant
) -> OwnershipRecorder | None:
    if route.kind is Kind.JUDGED:
        is_kept = referenced.has_thread or (route.api == "responses" and referenced.is_stored)
        readers: list[Reader] = [CreatedIds.add_response] * is_kept + [
            CreatedIds.add_files
        ] * referenced.may_make_files
        return OwnershipRecorder(tenant, readers, _MARKS if is_kept else _FILE_MARKS) if readers else None
    found = COLLECTION.fullmatch(route.name)
    if not found or found["name"] == "responses":
        return None
    makes = method == "POST" and (not found["id"] or found["below"] in ("/complete", "/remix"))
    is_job = found["name"] == "fine_tuning/jobs" and found["id"] and not found["below"]
    return OwnershipRecorder(tenant, [CreatedIds.add_resource], _ANYTHING) if makes or is_job else None
