"""Builds authentication, provider access and usage counting, and refreshes them while the proxy runs."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from yarl import URL

from proxy.common.addresses import is_loopback
from proxy.common.caller import CREDENTIAL_PARAMETERS
from proxy.common.errors import StartupError
from proxy.exchange.services import Services
from proxy.identity.authenticator import Authenticator
from proxy.identity.key_cache import KeyCache
from proxy.settings import Settings
from proxy.store import StoreUnavailable
from proxy.store.keys import Keys, unlisted
from proxy.store.owners import Owners
from proxy.store.usage import Usage
from proxy.tenancy.access import Access
from proxy.tenancy.provider_keys import ProviderKeys

FLUSH_SECONDS = 1.0

logger = logging.getLogger("callgate")


class Identity(NamedTuple):
    authenticator: Authenticator
    access: Access
    usage: Usage


@asynccontextmanager
async def identifying(services: Services, *, is_private: bool) -> AsyncIterator[Identity]:
    settings, store = services.settings, services.store
    provider_keys = ProviderKeys(settings)
    issuers = None
    if settings.identity.issuers:
        from proxy.identity.oidc import Issuers

        issuers = Issuers(settings, services.upstreams)
        services.in_background(issuers.watch())
    keys = await Keys.open(store)
    key_cache, usage = KeyCache(keys), await Usage.open(store)
    if not is_private:
        await keys.list_teams(settings.teams)
    if settings.teams:
        services.in_background(_report_unlisted_teams(settings, keys))
    services.policies.team_listeners.append(
        lambda: services.in_background(_report_unlisted_teams(settings, keys))
    )
    services.gate.before_release.append(key_cache.check_afresh)
    teams = settings.teams
    authenticator = Authenticator(settings.identity, teams, key_cache, issuers, usage, is_private=is_private)
    await key_cache.refresh()
    urls = map(URL, settings.upstream_urls)
    has_key_in_url = any(url.password or url.query.keys() & CREDENTIAL_PARAMETERS for url in urls)
    if (provider_keys.any or has_key_in_url) and not (authenticator.is_guarded or is_loopback(settings.host)):
        raise StartupError(
            f"this proxy holds a provider key, which anyone who reaches {settings.host} could use. "
            "First mint an agent key (`callgate keys mint NAME`), name an issuer, or set identity.required"
        )
    owners = await Owners.open(store)
    access = Access(
        teams, provider_keys, owners, services.upstreams, services.in_background, is_private=is_private
    )
    services.policies.team_listeners += provider_keys.follow_teams, authenticator.invalidate
    services.metrics.readings["config_problems"] = lambda: (
        provider_keys.problems + bool(services.policies.teams_fault)
    )
    for task in key_cache.watch(), provider_keys.watch(), _keep_flushing(usage):
        services.in_background(task)
    yield Identity(authenticator, access, usage)
    if not key_cache.is_stale:
        with suppress(StoreUnavailable):
            await usage.flush()


async def _report_unlisted_teams(settings: Settings, keys: Keys) -> None:
    named = {issuer.team for issuer in settings.identity.issuers}
    with suppress(StoreUnavailable):
        named |= {key.team for key in await keys.all() if key.state == "active"}
    for team in sorted(named):
        if problem := unlisted(team, settings.teams):
            logger.error("some keys or tokens are refused, because %s", problem)


async def _keep_flushing(usage: Usage) -> None:
    while True:
        await asyncio.sleep(FLUSH_SECONDS)
        with suppress(StoreUnavailable):
            await usage.flush()
