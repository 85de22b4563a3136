"""The proxy's end of a fleet: gets a first bundle, then keeps pulling and reporting."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from yarl import URL

from policy.types import Mode
from proxy.active_policy.manager import FILE_PAUSE
from proxy.active_policy.watched_file import WatchedFile
from proxy.common.addresses import is_loopback
from proxy.common.background import running
from proxy.common.errors import StartupError
from proxy.fleet.approvals import ApprovalRouter
from proxy.fleet.bundle_sources import BundleSource, source_for
from proxy.fleet.client import FleetClient
from proxy.fleet.managed_policies import ManagedPolicies
from proxy.fleet.messages import Bundle
from proxy.fleet.report_sender import Reporter
from proxy.judging.workspace import usable_workspace
from proxy.settings import Settings
from proxy.settings.fleet import AGENT_KEY
from proxy.store import Store
from proxy.store.fleet import Cursor

FRESH_SECONDS = 1.5  # With a bundle on disk, the start waits this long for a newer one.

logger = logging.getLogger("callgate")


def check_settings(settings: Settings) -> None:
    """Raises StartupError for settings under which a bundle could be forged or bypassed."""
    fleet = settings.fleet
    if fleet.console and fleet.bundle:
        raise StartupError("both a console and fleet.bundle are named; take the policy from one of them")
    if fleet.console and not re.fullmatch(r"[!-~]{1,256}", fleet.agent_key):
        raise StartupError(f"{AGENT_KEY} is not an agent key; set it to what `callgate keys mint` printed")
    if fleet.bundle and not fleet.public_keys:
        raise StartupError("a bundle needs the public key of its signer; give it with --trust")
    if fleet.console and _is_in_the_clear(fleet.console) and not (fleet.plain_http and fleet.public_keys):
        raise StartupError(
            "over http the agent key and the reports could be read on the way; use an https address, or, "
            "on a network that encrypts by itself, set fleet.plain_http and give its key with --trust"
        )
    if settings.pass_routes:
        raise StartupError("pass_routes would let calls past the organisation's policy; remove it")
    if settings.workspace and not usable_workspace(os.path.realpath(os.path.expanduser(settings.workspace))):
        raise StartupError(
            f"the workspace {settings.workspace} would make a home or a system folder the agent's own; "
            "name a project's folder with --workspace"
        )


def _is_in_the_clear(address: str) -> bool:
    url = URL(address)
    return url.scheme != "https" and not is_loopback(url.host)


def _usable_bundle(policies: ManagedPolicies) -> Bundle:
    """Raises StartupError if the proxy would have nothing to enforce."""
    newest = policies.trust.newest
    if newest and newest.key_fault:
        raise StartupError(f"the key in {AGENT_KEY} is {newest.key_fault}; ask for a new one")
    if not policies.active:
        raise StartupError(f"there is no policy from the organisation yet: {'; '.join(policies.problems)}")
    return policies.active.bundle


async def _follow(source: BundleSource, first: asyncio.Event) -> None:
    while True:
        try:
            await source.attempt()
        finally:
            first.set()
        await source.wait_until_due()


@asynccontextmanager
async def enrolment(settings: Settings, store: Store) -> AsyncIterator[ManagedPolicies]:
    check_settings(settings)
    policies = ManagedPolicies(settings, store)
    await policies.load()
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(aclosing(FleetClient(settings)))
        pulled = asyncio.Event()
        await stack.enter_async_context(
            running(_follow(source_for(settings, policies, client, store), pulled))
        )
        if policies.active:
            asyncio.get_running_loop().call_later(FRESH_SECONDS, pulled.set)
        await pulled.wait()
        bundle = _usable_bundle(policies)
        if settings.fleet.console:
            if not await Cursor(store.db, bundle.agent).claim(settings.fleet.origin, policies.trust.signer):
                raise StartupError(
                    f'this store reports as "{bundle.agent}" to another console; use another --store'
                )
            reporter = Reporter(store, client, bundle.agent, settings.log)
            policies.approval_router = ApprovalRouter(store, client, policies, reporter)
            stack.push_async_callback(reporter.finish)
            await stack.enter_async_context(running(reporter.run()))
            logger.info(
                "enrolled at %s as %s (signed by %s)", client.name, bundle.agent, policies.trust.signer
            )
        if settings.mode is Mode.OBSERVE:
            logger.warning("the mode observe is ignored: the organisation sets the mode here")
        yield policies


@asynccontextmanager
async def read_only_enrolment(settings: Settings, store: Store) -> AsyncIterator[ManagedPolicies]:
    """For this machine's own console, which follows the bundle that its proxy keeps on disk."""
    policies = ManagedPolicies(settings, store)
    files = [WatchedFile(path) for path in policies.trust.files]
    await policies.load(viewing=True)
    if not policies.active:
        raise StartupError("there is no policy from the organisation yet; start the proxy first")

    async def follow() -> None:
        while True:
            await asyncio.sleep(FILE_PAUSE)
            if [file for file in files if file.has_changed()]:
                policies.recall()

    async with running(follow()):
        yield policies
