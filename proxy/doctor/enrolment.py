"""Checks the link to the console and the signature of its bundle, by fetching one as the proxy does."""

import os
from contextlib import aclosing

from msgspec.structs import replace

from proxy.common.errors import StartupError
from proxy.doctor.findings import Finding, Topic
from proxy.fleet.bundle_sources import source_for
from proxy.fleet.client import FetchError, FleetClient
from proxy.fleet.enrolment import check_settings
from proxy.fleet.managed_policies import ManagedPolicies
from proxy.fleet.signing import Refused
from proxy.fleet.trust import Stale
from proxy.settings import Settings
from proxy.settings.fleet import AGENT_KEY
from proxy.store import Store
from proxy.store.fleet import Cursor

LINK, SIGNATURE = Topic("console link"), Topic("signature")
NEW_KEY = (
    f"Have a key minted on the console's Keys page or with `callgate keys mint`, and put it in {AGENT_KEY}."
)


async def check(settings: Settings, store: Store) -> list[Finding]:
    if not settings.fleet.enrolled:
        return [_not_enrolled(settings), SIGNATURE.skipped("no bundle is in use")]
    try:
        check_settings(settings)
    except StartupError as error:
        problem, _, fix = str(error).partition("; ")
        return [
            LINK.failed(problem, f"{fix[:1].upper()}{fix[1:]}."),
            SIGNATURE.skipped("no bundle was fetched"),
        ]
    policies = ManagedPolicies(replace(settings, teams={}), store)
    await policies.load(viewing=True)
    async with aclosing(FleetClient(settings)) as link:
        try:
            await source_for(settings, policies, link, store, listed=False).pull()
        except FetchError as error:
            return [LINK.failed(error, _fix_for(error, settings)), _kept_bundle(policies)]
        except Refused as refusal:
            return [LINK.ok("a bundle arrives"), _refused(refusal)]
    return [*await _standing(settings, policies, store), _signed(settings, policies)]


def _not_enrolled(settings: Settings) -> Finding:
    if settings.fleet.console:
        return LINK.failed(
            f"{AGENT_KEY} is not set, so local policy is enforced and nothing is reported", NEW_KEY
        )
    if os.environ.get(AGENT_KEY):
        return LINK.warning(
            f"{AGENT_KEY} is set, but no console is", "Name it with --enrol or CALLGATE_ENROL."
        )
    return LINK.skipped("not enrolled")


def _fix_for(error: FetchError, settings: Settings) -> str:
    if not settings.fleet.console:
        return "Correct fleet.bundle, or publish the output of `callgate policy sign` there."
    if error.status == 401:
        return NEW_KEY
    if error.status == 429 or error.status >= 500:
        return "Try again shortly. If it lasts, see the console's log."
    if error.status:
        return "Give --enrol the console's port, not the proxy's, and put no login gate before /fleet/."
    return "Check --enrol, and that the console runs. For a private certificate authority, set ca_bundle."


def _kept_bundle(policies: ManagedPolicies) -> Finding:
    if policies.active:
        return SIGNATURE.ok(f"the bundle on disk is signed by {policies.trust.signer}, and stays in force")
    return SIGNATURE.failed("no bundle is on disk, so the proxy cannot start", "Mend the link first.")


def _refused(refusal: Refused) -> Finding:
    fix = (
        "Sign the policy again, with a higher --serial."
        if isinstance(refusal, Stale)
        else "Ask the policy's owner what `callgate policy key` prints. If that has changed, give it with "
        "--trust. If not, something on the way is changing the bundle."
    )
    return SIGNATURE.failed(f"the bundle is refused, because {refusal}", fix)


async def _standing(settings: Settings, policies: ManagedPolicies, store: Store) -> list[Finding]:
    bundle = policies.trust.newest
    assert bundle  # One was just accepted.
    if bundle.key_fault:
        return [LINK.failed(f"the agent key is {bundle.key_fault}, so every request is refused", NEW_KEY)]
    findings = [LINK.ok(f"enrolled as {bundle.agent}" if bundle.agent else "the bundle can be read")]
    if bundle.suspension:
        findings.append(LINK.failed(bundle.suspension, "Ask an admin of the console to resume it."))
    if policies.bundle_fault:
        fix = "Upgrade callgate here, or have the policy's owner correct it."
        findings.append(LINK.failed(f"the newest policy is not in force: {policies.bundle_fault}", fix))
    cursor = Cursor(store.db, bundle.agent)
    if settings.fleet.console and await cursor.console() and (backlog := await cursor.backlog()):
        findings.append(
            LINK.warning(f"{backlog} decisions wait to be reported", "They go out while the proxy runs.")
        )
    return findings


def _signed(settings: Settings, policies: ManagedPolicies) -> Finding:
    how = "as named" if settings.fleet.public_keys else "trusted since first contact"
    return SIGNATURE.ok(f"the bundle is signed by {policies.trust.signer}, {how}")
