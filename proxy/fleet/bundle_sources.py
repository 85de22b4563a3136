"""Where bundles come from: a file, a URL or a console. `pull` passes the next to `ManagedPolicies`."""

import asyncio
import logging
import random
import secrets
import socket
from abc import ABC, abstractmethod
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import msgspec

from proxy.active_policy.manager import FILE_PAUSE
from proxy.active_policy.watched_file import WatchedFile
from proxy.fleet.client import FetchError, FleetClient
from proxy.fleet.managed_policies import ManagedPolicies
from proxy.fleet.messages import (
    BUNDLE_PATH,
    HOLD_SECONDS,
    MAX_BUNDLE_BYTES,
    MAX_NAME,
    MAX_PROBLEM,
    Poll,
    digest,
)
from proxy.fleet.signing import Refused
from proxy.settings import Settings
from proxy.store import Store, StoreUnavailable
from proxy.store.database import storable
from proxy.store.fleet import Cursor

ANSWER_SECONDS = 10
URL_PAUSE = 5

logger = logging.getLogger("callgate")


class BundleSource(ABC):
    def __init__(self, policies: ManagedPolicies) -> None:
        self._policies = policies

    @abstractmethod
    async def pull(self) -> None:
        """Raises FetchError or Refused."""

    @abstractmethod
    async def wait_until_due(self) -> None:
        """Returns when another pull is due."""

    async def attempt(self) -> None:
        """Pulls, and leaves what went wrong in the policies' `fetch_fault`."""
        policies, fault = self._policies, ""
        try:
            await self.pull()
        except Refused as refusal:
            fault = f"a bundle was refused, because {refusal}"
        except FetchError as error:
            fault = str(error)
        if fault != policies.fetch_fault and policies.active:
            if fault:
                logger.warning("policy %s stays in force: %s", policies.current.revision, fault)
            else:
                logger.info("bundles arrive again")
        policies.fetch_fault = fault


class FileSource(BundleSource):
    def __init__(self, policies: ManagedPolicies, path: Path) -> None:
        super().__init__(policies)
        self._file = WatchedFile(path)

    async def pull(self) -> None:
        try:
            with self._file.path.open("rb") as file:
                data = file.read(MAX_BUNDLE_BYTES + 1)
        except OSError as error:
            raise FetchError(f"{self._file.path} cannot be read: {error.strerror}") from None
        if len(data) > MAX_BUNDLE_BYTES:
            raise Refused(f"it is over {MAX_BUNDLE_BYTES >> 20} MiB")
        await self._policies.accept(data)

    async def wait_until_due(self) -> None:
        while not self._file.has_changed():
            await asyncio.sleep(FILE_PAUSE)


class UrlSource(BundleSource):
    def __init__(self, policies: ManagedPolicies, client: FleetClient) -> None:
        super().__init__(policies)
        self._client, self._etag = client, ""

    async def pull(self) -> None:
        received = await self._client.get(self._etag, ANSWER_SECONDS)
        if received.body is not None:
            await self._policies.accept(received.body)
        self._etag = received.etag

    async def wait_until_due(self) -> None:
        await asyncio.sleep(URL_PAUSE)


class ConsoleSource(BundleSource):
    """Long-polls the console. With `listed=False`, as for `doctor`, it is not shown as a proxy."""

    def __init__(self, policies: ManagedPolicies, client: FleetClient, store: Store, *, listed: bool) -> None:
        super().__init__(policies)
        self._client, self._store = client, store
        self._host = storable(socket.gethostname())[:MAX_NAME]
        self._instance = digest(self._host, str(policies.trust.folder)) if listed else ""
        self._version = version("callgate")
        self._is_synced = False

    async def pull(self) -> None:
        # A poll without a tag is answered at once, which shows that the connection works.
        was_synced, self._is_synced = self._is_synced, False
        poll = await self._poll(was_synced)
        seconds = ANSWER_SECONDS + (HOLD_SECONDS if was_synced else 0)
        data = await self._client.post(BUNDLE_PATH, msgspec.json.encode(poll), seconds)
        if data is not None or not was_synced:
            await self._policies.accept(data or b"", poll.nonce)
        self._is_synced = True

    async def wait_until_due(self) -> None:
        # Jitter, so that a restarted console is not hit by the whole fleet at once.
        await asyncio.sleep(0.05 if self._is_synced else random.uniform(0.3, 0.9))

    async def _poll(self, with_tag: bool) -> Poll:
        policies, newest, backlog = self._policies, self._policies.trust.newest, 0
        if newest and with_tag:
            # A store that is down must not hold up a suspension.
            with suppress(StoreUnavailable, TimeoutError):
                async with asyncio.timeout(0.2):  # Python 3.11's `wait_for` can swallow the proxy's stop.
                    backlog = await Cursor(self._store.db, newest.agent).backlog()
        return Poll(
            nonce=secrets.token_hex(16),
            serial=newest.serial if newest else 0,
            tag=newest.tag if newest and with_tag else "",
            instance=self._instance,
            host=self._host,
            version=self._version,
            revision=policies.active.policy.revision if policies.active else "",
            problem=storable("; ".join(policies.problems))[:MAX_PROBLEM],
            backlog=backlog,
        )


def source_for(
    settings: Settings, policies: ManagedPolicies, client: FleetClient, store: Store, *, listed: bool = True
) -> BundleSource:
    if settings.fleet.console:
        return ConsoleSource(policies, client, store, listed=listed)
    origin = settings.fleet.origin
    return UrlSource(policies, client) if "://" in origin else FileSource(policies, Path(origin))
