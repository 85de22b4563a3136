"""A proxy's HTTP client for its console, or for the address of a signed bundle."""

import json
from collections.abc import Mapping

import aiohttp
from msgspec import Struct
from yarl import URL

from proxy.common.addresses import is_loopback
from proxy.fleet.messages import MAX_BUNDLE_BYTES
from proxy.settings import Settings
from proxy.transport.upstream import Upstreams

CONNECT_SECONDS = 3


class FetchError(Exception):
    """No usable answer came. The message names the cause, and never the key."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Received(Struct, frozen=True):
    body: bytes | None  # None if nothing has changed.
    etag: str


class FleetClient:
    def __init__(self, settings: Settings) -> None:
        self._client = Upstreams(settings)  # For its trust in certificates, and its outbound proxy.
        self._origin, self._key = settings.fleet.origin, settings.fleet.agent_key

    @property
    def name(self) -> str:
        """Without the path and query, which may hold a token."""
        return str(URL(self._origin).origin())

    async def aclose(self) -> None:
        await self._client.session.close()

    async def post(self, path: str, body: bytes, seconds: float) -> bytes | None:
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
        return (await self._request("POST", URL(self._origin + path), headers, body, seconds)).body

    async def get(self, etag: str, seconds: float) -> Received:
        headers = {"If-None-Match": etag} if etag else {}
        return await self._request("GET", URL(self._origin), headers, None, seconds)

    async def _request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, seconds: float
    ) -> Received:
        try:
            async with self._client.session.request(
                method,
                url,
                data=body,
                headers=headers,
                proxy=None if is_loopback(url.host) else self._client.proxy_for(url),
                allow_redirects=method == "GET",  # The key goes to the console alone.
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS),
            ) as response:
                content = bytearray()
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > MAX_BUNDLE_BYTES:
                        raise FetchError(f"{self.name} sent over {MAX_BUNDLE_BYTES >> 20} MiB")
        except (aiohttp.ClientError, TimeoutError) as error:
            # aiohttp's own messages can quote the URL.
            cause = getattr(error, "certificate_error", None) or getattr(error, "os_error", None)
            raise FetchError(f"{self.name} cannot be reached: {cause or type(error).__name__}") from None
        if response.status in (204, 304):
            return Received(None, headers.get("If-None-Match", ""))
        if response.status != 200:
            raise FetchError(
                f"{self.name} answered {response.status}{_error_suffix(content)}", response.status
            )
        return Received(bytes(content), response.headers.get("ETag", ""))


def _error_suffix(content: bytearray) -> str:
    try:
        match json.loads(content):
            case {"error": str(error)}:
                return f": {ascii(error[:200])[1:-1]}"
    except (ValueError, RecursionError):
        pass
    return ""
