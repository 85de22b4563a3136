"""Records the team as owner of the new file and response ids in a reply, before the agent sees them."""

from contextlib import suppress

from proxy.common.jsontext import loads
from proxy.dialects.created_ids import LAST_EVENT, RESOURCE_SCAN, CreatedIds, IdScan
from proxy.dialects.dialect import RouteKind
from proxy.dialects.framing import EventReader
from proxy.dialects.referenced_ids import ReferencedIds
from proxy.store import StoreUnavailable
from proxy.tenancy.tenant import COLLECTION, Tenant
from proxy.transport.routes import Route

MAX_DOCUMENT_BYTES = 64 << 20


class OwnershipRecorder:
    def __init__(self, tenant: Tenant, scan: IdScan) -> None:
        self._tenant, self._readers, self._may_hold_ids = tenant, scan.readers, scan.prefilter.search
        self._created = CreatedIds()
        self._events: EventReader | None = None
        self._is_between_events = True
        self._has_ended = False
        self._document = bytearray()

    @property
    def has_unclaimed(self) -> bool:
        return bool(self._created.lasting or self._created.transient)

    def feed(self, chunk: bytes, is_last: bool) -> bool:
        """Scans `chunk` for new ids. Returns True if `claim` must finish before the agent gets `chunk`."""
        if not (self._events or self._document) and (start := chunk.lstrip(b" \t\r\n\xef\xbb\xbf")):
            chunk = start
            self._events = None if start.startswith(b"{") else EventReader()
        if self._events:
            self._scan_events(self._events, chunk, is_last)
            return self.has_unclaimed and (is_last or self._has_ended)
        if len(self._document) < MAX_DOCUMENT_BYTES and (self._document or not chunk.isspace()):
            self._document += chunk
        if is_last and self._may_hold_ids(self._document):
            self._scan_json(bytes(self._document))
            self._document.clear()
        return is_last and self.has_unclaimed

    def _scan_events(self, events: EventReader, chunk: bytes, is_last: bool) -> None:
        was_between = self._is_between_events
        self._is_between_events = chunk.endswith(b"\n\n")
        if not (was_between and self._is_between_events) or self._may_hold_ids(chunk):
            payloads = events.feed(chunk) + (events.close() if is_last else [])
            for payload in filter(self._may_hold_ids, payloads):
                self._scan_json(payload)
                self._has_ended = self._has_ended or bool(LAST_EVENT.search(payload))

    def _scan_json(self, data: bytes) -> None:
        with suppress(ValueError, RecursionError):  # The denial loop reports a malformed reply.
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
    if route.kind in (RouteKind.JUDGED, RouteKind.HISTORY):
        scan = route.dialect.created_ids(referenced)
        return OwnershipRecorder(tenant, scan) if scan else None
    found = COLLECTION.fullmatch(route.name)
    if not found or found["name"] == "responses":
        return None
    creates = method == "POST" and (not found["id"] or found["below"] in ("/complete", "/remix"))
    is_job = found["name"] == "fine_tuning/jobs" and found["id"] and not found["below"]
    return OwnershipRecorder(tenant, RESOURCE_SCAN) if creates or is_job else None
