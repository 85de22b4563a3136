"""Wraps the response to a request made with a held provider key. Masks that key, and records new ids."""

from multidict import CIMultiDict

from proxy.common.background import Spawn
from proxy.store import StoreUnavailable
from proxy.tenancy.ownership import OwnershipRecorder
from proxy.transport.upstream import UpstreamResponse

# A shorter key is a placeholder such as "EMPTY", which may well stand in a model's text.
MIN_SECRET_LENGTH = 16


class KeyMaskingResponse:
    """Implements both `UpstreamResponse` and its `Body`."""

    def __init__(
        self,
        response: UpstreamResponse,
        key: str,
        ownership: OwnershipRecorder | None,
        in_background: Spawn,
    ) -> None:
        self._response, self._body, self._ownership = response, response.content, ownership
        self._in_background = in_background
        self.status, self.content_length = response.status, response.content_length
        is_secret = len(key) >= (MIN_SECRET_LENGTH if response.status < 400 else MIN_SECRET_LENGTH // 2)
        self.headers = CIMultiDict(response.headers)
        if is_secret and key in "".join(self.headers.values()):
            self.headers = CIMultiDict([pair for pair in self.headers.items() if key not in pair[1]])
        if self.headers.popall("Content-Encoding", None):  # It is decoded here, so that the key can be seen.
            self.content_length = None
        self._key = key.encode() if is_secret else b""
        self._partial_key = b""  # The end of the last chunk, held back if the key starts that way.
        self._unclaimed: bytes | None = None  # A chunk held back until its new ids have an owner.
        self._has_ended = self._is_claiming = False

    @property
    def content(self) -> "KeyMaskingResponse":
        return self

    async def readany(self) -> bytes:
        if self._is_claiming:
            raise StoreUnavailable("the owner of this response could not be noted")
        chunk = b""
        while not (chunk or self.at_eof()):
            if self._unclaimed is None:
                chunk = self._process(await self._body.readany())
            else:
                assert self._ownership
                self._is_claiming = True  # Stays True if `claim` raises, so that later reads fail too.
                await self._ownership.claim()
                chunk, self._unclaimed, self._is_claiming = self._unclaimed, None, False
        return chunk

    def read_nowait(self) -> bytes:
        chunk = self._body.read_nowait() if self._unclaimed is None else b""
        chunk = chunk and self._process(chunk)
        if self._unclaimed is not None:
            raise BlockingIOError
        return chunk

    def _process(self, chunk: bytes) -> bytes:
        """Returns the part of `chunk` that the agent may have now, with the key masked."""
        self._has_ended = not chunk or self._body.at_eof()
        must_claim = self._ownership and self._ownership.feed(chunk, self._has_ended)
        if self._key and (self._partial_key or self._key in chunk or not chunk.endswith(b"\n")):
            chunk = self._masked(self._partial_key + chunk)
        if must_claim:
            self._unclaimed, chunk = chunk, b""
        return chunk

    def _masked(self, chunk: bytes) -> bytes:
        key, self._partial_key = self._key, b""
        chunk = chunk.replace(key, b"*" * len(key))  # Of the same length, so that Content-Length holds.
        if not (self._has_ended or chunk.endswith(b"\n")):
            at = chunk.find(key[0], max(len(chunk) - len(key) + 1, 0))
            while at >= 0 and not key.startswith(chunk[at:]):
                at = chunk.find(key[0], at + 1)
            if at >= 0:
                chunk, self._partial_key = chunk[:at], chunk[at:]
        return chunk

    def at_eof(self) -> bool:
        return self._has_ended and self._unclaimed is None

    def is_eof(self) -> bool:
        return self._body.is_eof()

    def close(self) -> None:
        self._response.close()
        if self._ownership and self._ownership.has_unclaimed:
            self._in_background(self._ownership.claim_rest())
            self._ownership = None
