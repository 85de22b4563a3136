"""Chooses between the local policy and that of the fleet which this proxy is enrolled in."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from proxy.active_policy.manager import PolicyManager
from proxy.common.background import running
from proxy.settings import Settings
from proxy.settings.fleet import AGENT_KEY
from proxy.store import Store

logger = logging.getLogger("callgate")


async def loaded(settings: Settings, store: Store, *, viewing: bool = False) -> PolicyManager:
    """The policies as the files and the store have them now, with no use of the network."""
    if settings.fleet.enrolled:
        from proxy.fleet.managed_policies import ManagedPolicies

        policies: PolicyManager = ManagedPolicies(settings, store)
    else:
        policies = PolicyManager(settings, store)
    await policies.load(viewing=viewing)
    return policies


@asynccontextmanager
async def in_force(
    settings: Settings, store: Store, *, viewing: bool = False
) -> AsyncIterator[PolicyManager]:
    """The policies, kept up to date. Raises ConfigError or StartupError if there is none to start with.

    A console is only `viewing`: it starts with a broken policy too, and leaves enrolment to the proxy.
    """
    async with AsyncExitStack() as stack:
        policies: PolicyManager
        if settings.fleet.enrolled:
            from proxy.fleet.enrolment import enrolment, read_only_enrolment

            enrol = read_only_enrolment if viewing else enrolment
            policies = await stack.enter_async_context(enrol(settings, store))
        else:
            policies = PolicyManager(settings, store)
            await policies.load(viewing=viewing)
        if settings.fleet.console and not (policies.enrolled or viewing):
            logger.warning("%s is not set, so local policy is enforced and nothing is reported", AGENT_KEY)
        await stack.enter_async_context(running(policies.watch()))
        yield policies
