"""This process's view of keys and suspensions, which is never much older than the store's."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

from proxy.common.caller import Caller
from proxy.common.errors import ProxyError
from proxy.identity.principal import CallerRefused, Principal, identified, unauthorized
from proxy.store import StoreUnavailable
from proxy.store.database import TIMEOUT_SECONDS
from proxy.store.keys import Keys, Scope, Suspension

POLL_SECONDS = 0.25
MAX_AGE = 1.5  # Seconds. An older view could miss a revocation, so no key is admitted on it.


class KeyCache:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._revision: str | None = None
        self._suspensions: dict[tuple[Scope, str], Suspension] = {}
        self._checked = 0.0
        self._next_check = asyncio.Event()
        self.has_keys = False
        self.listeners: list[Callable[[], None]] = []  # Called after each change.

    async def refresh(self) -> None:
        started = time.monotonic()
        if (revision := await self._keys.revision()) != self._revision:
            self.has_keys = self.has_keys or await self._keys.any()
            self._suspensions = await self._keys.suspensions()
            self._revision = revision
            for listener in self.listeners:
                listener()
        self._checked = started
        self._next_check.set()
        self._next_check.clear()

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(StoreUnavailable):
                await self.refresh()

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self._checked > MAX_AGE

    async def catch_up(self) -> None:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                while self.is_stale:
                    await self._next_check.wait()
        except TimeoutError:
            message = "the store does not answer, so revocations and suspensions cannot be checked"
            raise ProxyError(503, "store_unavailable", message) from None

    async def principal(self, secret: str) -> Principal:
        key = await self._keys.find(secret)
        if key is None:
            raise unauthorized("this agent key is not known here")
        caller = identified(key.agent, key.team)
        if key.state != "active":
            raise CallerRefused(401, "invalid_api_key", f"the agent key {key.id} is {key.state}", caller)
        return Principal(
            caller,
            expires=math.inf if key.expires is None else key.expires,
            names_subjects=bool(key.names_subjects),
            may_observe=bool(key.may_observe),
        )

    async def check_afresh(self, caller: Caller) -> None:
        """Rereads suspensions before an approved call is released, as one may have just been added."""
        await self.refresh()
        self.refuse_if_suspended(caller)

    def refuse_if_suspended(self, caller: Caller) -> None:
        if suspensions := self._suspensions:
            for entry in ("agent", caller.agent), ("team", caller.team), ("subject", caller.subject.id):
                if found := suspensions.get(entry):
                    message = f'the {found.scope} "{found.name}" is suspended. {found.reason}'
                    raise CallerRefused(403, "suspended", message.strip(), caller)
