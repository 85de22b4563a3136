"""Where the policy in force comes from, and how a change reaches every process.

`source` says whether a file or the store holds the policy, `live` follows it, and `editor` changes it.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from proxy.policies.live import Desk, Policies
from proxy.settings import Settings
from proxy.store import Store
from proxy.store.controls import Controls

__all__ = ["Controls", "Desk", "Policies", "in_force"]


@asynccontextmanager
async def in_force(settings: Settings, store: Store) -> AsyncIterator[Policies]:
    """The policies, kept up to date. Raises ConfigError if there is none to start with."""
    policies = Policies(settings, store)
    await policies.load()
    watching = asyncio.create_task(policies.watch())
    try:
        yield policies
    finally:
        watching.cancel()
        await asyncio.wait([watching])
