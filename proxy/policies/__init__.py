"""Where the policy in force comes from, and how a change reaches every process.

`source` says whether a file or the store holds the policy, `live` follows it, and `editor` changes it.
An enrolled proxy puts its organisation's above all that: see `proxy.fleet`.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from proxy.background import running
from proxy.fleet.settings import AGENT_KEY
from proxy.policies.live import Desk, Policies
from proxy.settings import Settings
from proxy.store import Store
from proxy.store.controls import Controls

__all__ = ["Controls", "Desk", "Policies", "in_force", "loaded"]

logger = logging.getLogger("callgate")


async def loaded(settings: Settings, store: Store) -> Policies:
    """The policies as the files and the store have them now, with no use of the network."""
    if settings.fleet.enrolled:
        from proxy.fleet.steered import SteeredPolicies

        policies: Policies = SteeredPolicies(settings, store)
    else:
        policies = Policies(settings, store)
    await policies.load()
    return policies


@asynccontextmanager
async def in_force(settings: Settings, store: Store, *, viewing: bool = False) -> AsyncIterator[Policies]:
    """The policies, kept up to date. Raises ConfigError or StartupError if there is none to start with.

    A console is only `viewing`: it starts with a broken policy too, and leaves enrolment to the proxy.
    """
    async with AsyncExitStack() as stack:
        policies: Policies
        if settings.fleet.enrolled:
            from proxy.fleet.member import membership, onlooking

            policies = await stack.enter_async_context(
                (onlooking if viewing else membership)(settings, store)
            )
        else:
            policies = Policies(settings, store)
            await policies.load(viewing=viewing)
        if settings.fleet.console and not (policies.enrolled or viewing):
            logger.warning("%s is not set, so local policy is enforced and nothing is reported", AGENT_KEY)
        await stack.enter_async_context(running(policies.watch()))
        yield policies
