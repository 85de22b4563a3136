"""Puts the parts of identity together, and keeps them up to date while the proxy runs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from yarl import URL

from proxy.addresses import is_loopback
from proxy.caller import CREDENTIAL_PARAMETERS
from proxy.errors import StartupError
from proxy.identity.access import Access
from proxy.identity.door import Door
from proxy.identity.provider_keys import ProviderKeys
from proxy.identity.roster import Roster
from proxy.services import Services
from proxy.store import StoreUnavailable
from proxy.store.keys import Keys
from proxy.store.owners import Owners
from proxy.store.usage import Usage

FLUSH_SECONDS = 1.0


class Identity(NamedTuple):
    door: Door
    access: Access
    usage: Usage


@asynccontextmanager
async def identifying(services: Services, *, is_private: bool) -> AsyncIterator[Identity]:
    settings, store = services.settings, services.store
    provider_keys, issuers = ProviderKeys(settings), None
    if settings.identity.issuers:
        from proxy.identity.tokens import Issuers

        issuers = Issuers(settings, services.upstreams)
        services.in_background(issuers.watch())
    roster, usage = Roster(await Keys.open(store)), await Usage.open(store)
    door = Door(settings.identity, roster, issuers, usage, is_private=is_private)
    await roster.refresh()
    urls = map(URL, settings.upstream_urls)
    is_in_a_url = any(url.password or url.query.keys() & CREDENTIAL_PARAMETERS for url in urls)
    if (provider_keys.any or is_in_a_url) and not (door.is_guarded or is_loopback(settings.host)):
        raise StartupError(
            f"this proxy holds a provider key, which anyone who reaches {settings.host} could use. "
            "First mint an agent key (`callgate keys mint NAME`), name an issuer, or set identity.required"
        )
    owners = await Owners.open(store)
    access = Access(settings.teams, provider_keys, owners, services.upstreams, services.in_background)
    for chore in roster.watch(), provider_keys.watch(), _keep_flushing(usage):
        services.in_background(chore)
    yield Identity(door, access, usage)
    if not roster.is_stale:
        with suppress(StoreUnavailable):
            await usage.flush()


async def _keep_flushing(usage: Usage) -> None:
    while True:
        await asyncio.sleep(FLUSH_SECONDS)
        with suppress(StoreUnavailable):
            await usage.flush()
