"""The provider's side of an exchange: sends a round's request, and reads the response."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict

from proxy.common.errors import ProviderError, ProxyError, too_large, unreadable
from proxy.common.jsontext import dumps, loads, member, string
from proxy.common.memory import HOLDING
from proxy.dialects.openai_shared import without_failed_call
from proxy.transport.read_hook import ReadHook
from proxy.transport.upstream import Target, UpstreamResponse, end_to_end

T = TypeVar("T")

MAX_BODY_BYTES = 64 << 20  # Of a reply that is not streamed.
LARGE_READ = 64 << 10  # Bytes. Yield after a read this large: a compressed body may never block.
LINGER_SECONDS = 1  # For the end of a body after its end marker, which keeps the connection usable.

_DECODED_ENCODINGS = ("", "identity", "gzip", "deflate", "br", "zstd")  # By aiohttp.
_CONNECTION_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError)
_LOST_LEDGER = (
    " [callgate: if a call was denied earlier in this session, the ledger entry that these thinking blocks"
    " depend on is gone. Run callgate on the store that it had then, remove the thinking blocks from the"
    " history (compacting does), or start a new session.]"
)


class ProviderRefusal(Exception):
    """The provider answered with an error, which is the agent's to handle."""

    def __init__(self, status: int, headers: CIMultiDict[str], body: bytes) -> None:
        self.status, self._headers, self._body = status, headers, body
        self._error: object = body[:1000].decode(errors="replace") or f"status {status}"
        with suppress(ValueError):
            document = loads(body)
            self._error = member(document, "error") or document
            if (amended := _amended(self._error)) is not self._error:
                self._error, self._body = amended, dumps({**document, "error": amended})

    def mentions(self, word: bytes) -> bool:
        return word in self._body

    def response(self) -> web.Response:
        return web.Response(status=self.status, headers=self._headers, body=self._body)

    def failure(self) -> ProxyError:
        return ProviderError(self._error, self.status)


def _amended(error: object) -> object:
    # Agents choose their recovery by the provider's wording, so that stays, and ours follows it.
    if isinstance(error, dict) and "bound to a different conversation" in string(error.get("message")):
        return {**error, "message": error["message"] + _LOST_LEDGER}
    return without_failed_call(error) if isinstance(error, dict) else error


def refuse_upgrade(response: UpstreamResponse) -> None:
    if response.status < 200:
        response.close()
        raise unreadable(f"it switches protocols unasked (status {response.status})")


def headers_of(response: UpstreamResponse) -> CIMultiDict[str]:
    """The end-to-end headers, without any value that aiohttp would refuse to write."""
    headers = end_to_end(response.headers)
    if "".join(headers.values()).isprintable():
        return headers
    return CIMultiDict([pair for pair in headers.items() if pair[1].replace("\t", "").isprintable()])


@asynccontextmanager
async def idle_timeout(seconds: float) -> AsyncIterator[Callable[[bool], None]]:
    """For routes outside the denial loop, which has its own clock.

    Yields `set_waiting`: True restarts the timer, and False pauses it while the proxy waits for the agent.
    """

    def set_waiting(is_waiting: bool) -> None:
        if not timeout.expired():
            timeout.reschedule(asyncio.get_running_loop().time() + seconds if is_waiting else None)

    try:
        async with asyncio.timeout(seconds) as timeout:
            yield set_waiting
    except TimeoutError:
        raise _timed_out(seconds) from None


def _timed_out(seconds: float) -> ProxyError:
    message = f"the provider sent nothing for {seconds:.0f} s (the setting provider_timeout)"
    return ProxyError(504, "upstream_timeout", message)


class UpstreamReader:
    def __init__(self, target: Target, body: bytes, *, method: str = "POST") -> None:
        self._target, self._body, self._method = target, body, method
        self._response: UpstreamResponse | None = None
        self._task: asyncio.Task[object] | None = None  # Reads the round, and is cancelled on a timeout.
        self._is_waiting = False  # For the provider, rather than for a processor or the agent.
        self._idle_seconds = 0.0  # Seconds spent waiting since the provider was last heard.
        self._timed_out = False
        self._read_available: Callable[[], None] | None = None  # The `ReadHook` listener, while one is set.
        self.broke = False  # The response cannot be read to its end.

    @property
    def address(self) -> str:
        return self._target.host + self._target.url.raw_path

    async def send(self, body: bytes | None = None, *, redirects_pass: bool = False) -> bytes:
        """Sends `body`, or else the agent's own bytes. Returns the response's first non-blank chunk."""
        if self._response:
            self.close()
        if body is None:
            body = self._body
        else:
            self._target.headers.popall("Content-Encoding", None)
        self._task, self._is_waiting, self._idle_seconds = asyncio.current_task(), True, 0.0
        try:
            self._response = response = await self._target.send(self._method, body)
        except asyncio.CancelledError:
            self._raise_if_timed_out()
            raise
        refuse_upgrade(response)
        if 300 <= response.status < 400 and not redirects_pass:
            where = response.headers.get("Location", "").partition("?")[0]
            message = f"the provider redirects to {where}, where calls would go unjudged"
            raise ProxyError(502, "upstream_redirect", f"{message}. Make that the upstream", retry=False)
        if (encoding := response.headers.get(hdrs.CONTENT_ENCODING, "")).lower() not in _DECODED_ENCODINGS:
            raise unreadable(f"its Content-Encoding is {encoding!r}")
        if response.status >= 300:
            raise ProviderRefusal(response.status, self.headers(), await self.read_rest(b""))
        chunk, blanks = await self.read(), 0
        while chunk.isspace() and (more := await self.read()):
            chunk = chunk[-1024:] + more  # Some servers send blanks to keep a slow request alive.
            self._check_size(blanks := blanks + len(more))
        return chunk.removeprefix(b"\xef\xbb\xbf")

    def headers(self) -> CIMultiDict[str]:
        assert self._response
        headers = headers_of(self._response)
        headers.popall(hdrs.CONTENT_ENCODING, None)  # The body has been decoded.
        return headers

    async def read(self) -> bytes:
        """The next chunk of the response, or empty bytes at its end."""
        assert self._response
        self._is_waiting = True
        if len(self._target.unread) > 1:
            self._target.join_unread()
        try:
            chunk = await self._response.content.readany()
        except _CONNECTION_ERRORS as error:
            self.broke = True
            message = f"the provider's reply broke off: {type(error).__name__}"
            raise ProxyError(502, "upstream_broke", message) from None
        except asyncio.CancelledError:
            self._raise_if_timed_out()
            raise
        finally:
            self._is_waiting = False
        self._idle_seconds = 0.0
        if len(chunk) >= LARGE_READ:
            await asyncio.sleep(0)
        return chunk

    async def follow(self, on_read: Callable[[bytes], T | None]) -> T:
        """Calls `on_read` with each chunk (empty at the end). Returns its first result that is not None."""
        while True:
            read_hook = None if self._target.unread else self._target.read_hook()
            if read_hook and (result := await self._follow_with_hook(read_hook, on_read)) is not None:
                return result
            if (result := on_read(await self.read())) is not None:
                return result

    async def _follow_with_hook(self, read_hook: ReadHook, on_read: Callable[[bytes], T | None]) -> T | None:
        """Reads in the connection's callback. Returns None if `read` must take over, as at EOF."""
        assert self._response
        body, target = self._response.content, self._target
        outcome: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()

        def read_available() -> None:
            if outcome.done():
                return
            chunk = result = None
            if len(target.unread) > 1:
                target.join_unread()
            try:
                if chunk := body.read_nowait():
                    self._idle_seconds = 0.0
                    result = on_read(chunk)
            except Exception as error:  # noqa: BLE001 - the task raises it
                is_left_to_read = chunk is None and isinstance(error, (*_CONNECTION_ERRORS, BlockingIOError))
                if not is_left_to_read:
                    outcome.set_exception(error)
                    return
            if chunk is None or result is not None or target.unread or body.is_eof():
                outcome.set_result(result)

        read_hook.listener = self._read_available = read_available
        self._is_waiting = True
        try:
            read_available()
            return await outcome
        except asyncio.CancelledError:
            self._raise_if_timed_out()
            raise
        finally:
            self._read_available, self._is_waiting = None, False
            if read_hook.listener is read_available:  # Else the connection already serves another request.
                read_hook.listener = None

    def pause(self, seconds: float) -> None:
        """Reads nothing for up to `seconds`, unless the provider writes much or hangs up."""
        # With nothing unread only new bytes can end the response, and those end the pause first.
        if not self._target.unread and (read_hook := self._target.read_hook()):
            read_hook.pause(seconds)

    async def read_rest(self, start: bytes) -> bytes:
        assert self._response
        chunks, size = [start], len(start)
        while not self._response.content.at_eof() and (chunk := await self.read()):
            chunks.append(chunk)
            self._check_size(size := size + len(chunk))
            HOLDING.get().reserve("reply", size)
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        if size > MAX_BODY_BYTES:
            self.broke = True
            raise too_large(f"{MAX_BODY_BYTES >> 20} MiB")

    def tick(self, seconds: float, timeout: float) -> None:
        """Called every `seconds`. aiohttp's own read timeout would set a timer on every read."""
        if not self._is_waiting:
            return
        if self._idle_seconds:
            self._target.notice_broken_framing()
            if self._read_available:
                self._read_available()
        self._idle_seconds += seconds
        if self._idle_seconds > timeout and self._task and not self._timed_out:
            self._timed_out = True
            self._task.cancel()

    def _raise_if_timed_out(self) -> None:
        if self._timed_out and self._task and not self._task.uncancel():
            self.broke = True
            self._target.health.failed(self._target.host, f"it sent nothing for {self._idle_seconds:.0f} s")
            raise _timed_out(self._idle_seconds) from None

    def done(self) -> None:
        """Call at a round's end marker. Lets the body finish, so that the connection can be reused."""
        response, self._response, self._task = self._response, None, None
        if response and not response.content.is_eof():
            asyncio.get_running_loop().call_later(LINGER_SECONDS, response.close)

    def close(self) -> None:
        """Hangs up on a round that is still running, which cancels it."""
        if self._response:
            self._response.close()
        self._response = self._task = None
