"""An issuer's public keys: fetched, kept, and fetched again when they may have changed."""

import asyncio
import logging
import re
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
import jwt
from yarl import URL

from proxy.common.errors import ProxyError, StartupError
from proxy.common.jsontext import loads, member, objects, string
from proxy.settings.identity import IssuerSettings, check_key_source
from proxy.transport.upstream import Upstreams

FETCH_SECONDS = 5
MIN_PAUSE = 1.0  # Seconds between fetches, however many tokens name a key that is not known.
MAX_STALE = 24 * 3600  # Seconds for which keys hold while the issuer is out of reach.
MAX_BYTES = 1 << 20
FETCH_ERRORS = (aiohttp.ClientError, OSError, ValueError)
_OAUTH_ERROR = re.compile(rb'"error" *: *"(\w{1,64})"')

logger = logging.getLogger("callgate")


class KeySet:
    def __init__(self, issuer: IssuerSettings, upstreams: Upstreams, on_change: Callable[[], None]) -> None:
        self._issuer, self._upstreams, self._on_change = issuer, upstreams, on_change
        self._published: list[dict[str, Any]] = []
        self._keys: list[jwt.PyJWK] = []
        self._fetched = 0.0
        self._failing = self._is_fetching = False
        self._wanted = asyncio.Event()
        self._has_fetched = asyncio.Event()
        try:
            self._tls = ssl.create_default_context(cafile=issuer.ca_bundle) if issuer.ca_bundle else True
        except OSError as error:
            raise StartupError(f"the CA bundle {issuer.ca_bundle} cannot be read: {error}") from None

    async def find(self, key_id: str | None) -> list[jwt.PyJWK]:
        """The keys that may have signed a token. An id that is not known may mean a rotation."""
        fetches = 2 if self._is_fetching else 1  # A fetch in progress may predate the rotation.
        for _ in range(fetches):
            if self._matching(key_id):
                break
            if not self._is_fetching:
                self._wanted.set()
            await self._has_fetched.wait()
            if self._failing:
                message = f"the keys of the issuer {self._issuer.name} cannot be fetched"
                raise ProxyError(503, "issuer_unavailable", message)
        return self._matching(key_id)

    def _matching(self, key_id: str | None) -> list[jwt.PyJWK]:
        return [key for key in self._keys if key_id in (None, key.key_id)]

    async def watch(self) -> None:
        while True:
            self._wanted.clear()
            self._is_fetching = True
            await self._refresh()
            self._is_fetching = False
            self._has_fetched.set()
            self._has_fetched.clear()
            await asyncio.sleep(min(MIN_PAUSE, self._issuer.refresh_seconds))
            with suppress(TimeoutError):
                async with asyncio.timeout(self._issuer.refresh_seconds - MIN_PAUSE):
                    await self._wanted.wait()

    async def _refresh(self) -> None:
        try:
            published = member(await self._read(), "keys")
            if not isinstance(published, list):
                raise ValueError("it is not a JSON Web Key Set")
        except FETCH_ERRORS as error:
            if not self._failing:
                logger.error("the keys of the issuer %s cannot be fetched: %r", self._issuer.name, error)
            self._failing = True
            if time.time() - self._fetched > MAX_STALE:
                self._install([])
        else:
            self._failing, self._fetched = False, time.time()
            self._install(objects(published))

    def _install(self, published: list[dict[str, Any]]) -> None:
        if published != self._published:
            self._published, self._keys = published, []
            for entry in published:
                # A published secret ("oct") would let anyone sign.
                if entry.get("kty") in ("RSA", "EC", "OKP") and entry.get("use", "sig") == "sig":
                    with suppress(Exception):  # Skip an unreadable key, and keep the others.
                        self._keys.append(jwt.PyJWK(entry))
            self._on_change()

    async def _read(self) -> Any:
        issuer = self._issuer
        if issuer.jwks_file:
            return loads(Path(issuer.jwks_file).read_text("utf-8-sig"))
        if not (url := issuer.jwks_url):
            url = check_key_source(string(member(await self.discover(), "jwks_uri")))
        token = Path(issuer.token_file).read_text().strip() if issuer.token_file else ""
        return await self.fetch_json(url, {"Authorization": f"Bearer {token}"} if token else {})

    async def discover(self) -> Any:
        return await self.fetch_json(f"{self._issuer.url.rstrip('/')}/.well-known/openid-configuration", {})

    async def fetch_json(self, url: str, headers: dict[str, str], form: dict[str, str] | None = None) -> Any:
        """From one of the issuer's endpoints. A `form` is posted. Raises one of FETCH_ERRORS."""
        async with self._upstreams.session.request(
            "POST" if form else "GET",
            url,
            data=form,
            headers={"Accept": "application/json, */*", "User-Agent": "callgate", **headers},
            proxy=self._upstreams.proxy_for(URL(url)),
            ssl=self._tls,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=FETCH_SECONDS),
        ) as response:
            body = b""
            async for chunk in response.content.iter_any():
                if len(body := body + chunk) > MAX_BYTES:
                    raise ValueError(f"{url} answers with over {MAX_BYTES} bytes")
        if response.status != 200:
            code = f" ({found[1].decode()})" if (found := _OAUTH_ERROR.search(body)) else ""
            raise ValueError(f"{url} answers with status {response.status}{code}")
        return loads(body)
