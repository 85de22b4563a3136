"""The policies of an enrolled proxy: a signed bundle, which local settings can only tighten."""

import asyncio
import logging
from collections.abc import Callable
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from policy import ConfigError, Policy
from policy.types import Context, Decision, Mode
from proxy.active_policy.announcements import announce_broken
from proxy.active_policy.compose import compiled, without_tools
from proxy.active_policy.manager import NO_CONTROLS, PolicyManager, Who
from proxy.active_policy.source import DEFAULT, Text
from proxy.common.caller import Caller
from proxy.common.errors import ProxyError
from proxy.fleet.messages import Bundle, digest
from proxy.fleet.trust import Trust
from proxy.judging.protocols import ApprovalBackend
from proxy.settings import Settings
from proxy.store import Store

ORGANISATION, TEAM = "the organisation's policy", "the team's policy"

logger = logging.getLogger("callgate")


class ActiveBundle(Struct, frozen=True):
    """The newest bundle, with the newest policy that loaded."""

    bundle: Bundle
    policy: Policy
    texts: tuple[str | None, ...]  # What `policy` was made from.


class ManagedPolicies(PolicyManager):
    enrolled = True

    def __init__(self, settings: Settings, store: Store) -> None:
        super().__init__(settings, store)
        self.trust = Trust(settings.fleet)
        self.active: ActiveBundle | None = None
        self.bundle_fault = ""  # Why the newest bundle's policy is not in force.
        self.fetch_fault = ""  # Why no bundle arrives, or the last was refused.
        self.approval_router: Callable[[Decision], ApprovalBackend] = super().approvals_for
        self._always_enforces = settings.mode_is_given and settings.mode is Mode.ENFORCE
        self._combined = lru_cache(maxsize=1024)(_combined)

    @property
    def problems(self) -> list[str]:
        return [*filter(None, (self.bundle_fault, self.fetch_fault)), *super().problems]

    def of_team(self, name: str) -> Policy:
        return self._combined(self._require_active().policy, super().of_team(name), ())

    def of_caller(self, context: Context) -> tuple[Policy, Mode]:
        active, local = self._require_active(), super().of_team(context.team)
        set_above, set_here = active.bundle.controls, self.controls.get(context.agent, NO_CONTROLS)
        policy = self._combined(active.policy, local, set_above.blocked_tools + set_here.blocked_tools)
        mode = set_above.mode or active.policy.profile(context).mode or active.bundle.mode
        if self._always_enforces or Mode.ENFORCE in (mode, set_here.mode):
            return policy, Mode.ENFORCE
        return policy, Mode.ENFORCE if local.profile(context).mode is Mode.ENFORCE else mode

    def named(self, caller: Who) -> Who:
        bundle = self._require_active().bundle
        return replace(caller, agent=bundle.agent, team=bundle.team) if bundle.agent else caller

    def admit(self, caller: Caller) -> Caller:
        bundle = self._require_active().bundle
        if bundle.key_fault:
            raise ProxyError(
                403, "enrolment_ended", f"the key that this proxy is enrolled with is {bundle.key_fault}"
            )
        if bundle.suspension:
            raise ProxyError(403, "suspended", bundle.suspension)
        if bundle.suspended_subjects and digest(caller.subject.id) in bundle.suspended_subjects:
            raise ProxyError(403, "suspended", f'the subject "{caller.subject.id}" is suspended')
        return super().admit(caller)

    def approvals_for(self, decision: Decision) -> ApprovalBackend:
        return self.approval_router(decision)

    async def load(self, *, viewing: bool = False) -> None:
        await super().load(viewing=viewing)
        self.recall()

    def recall(self) -> None:
        """Activates the bundle that is saved on disk, if there is one."""
        for bundle in self.trust.recall():
            self._activate(bundle, self._compile(bundle))

    async def accept(self, data: bytes, nonce: str | None = None) -> None:
        """Verifies, compiles, saves and only then activates a bundle. Raises Refused."""
        before, known = self.active, self.trust.newest
        bundle = self.trust.adopt(data, nonce)
        if bundle == known:
            return
        policy = await asyncio.to_thread(self._compile, bundle)
        await asyncio.to_thread(self.trust.keep, data, is_good=policy is not None)
        self._activate(bundle, policy)
        if before and self.active:
            self._announce_change(before, self.active)

    def _require_active(self) -> ActiveBundle:
        if self.active is None:
            raise ConfigError("this proxy has not had a bundle yet; start it, or run `callgate doctor`")
        return self.active

    def _compile(self, bundle: Bundle) -> Policy | None:
        self.bundle_fault = ""
        if bundle.policy is None:
            self.bundle_fault = "" if bundle.key_fault else "the console has no policy that loads"
            return None
        if self.active and self.active.texts == _texts(bundle):
            return self.active.policy
        try:
            organisation = compiled(Text(bundle.policy, ORGANISATION), vouched_by=())
            if bundle.team_policy is None:
                return organisation
            above = organisation
            if bundle.team_read_under is not None:
                above = compiled(Text(bundle.team_read_under, ORGANISATION), vouched_by=())
            team = compiled(Text(bundle.team_policy, TEAM), above, vouched_by=())
            return team if above is organisation else Policy((*organisation.layers, team.layers[-1]))
        except ConfigError as error:
            self.bundle_fault = str(error)
            return None

    def _activate(self, bundle: Bundle, policy: Policy | None) -> None:
        """If the bundle's policy did not compile, its suspension and blocked tools still take effect."""
        if policy:
            self.active = ActiveBundle(bundle, policy, _texts(bundle))
        elif self.active:
            self.active = replace(self.active, bundle=bundle)
        self._combined.cache_clear()
        self.changes += 1

    def _announce_change(self, before: ActiveBundle, after: ActiveBundle) -> None:
        if self.bundle_fault:
            announce_broken(self.current, self.bundle_fault)
        elif after.policy.revision != before.policy.revision:
            logger.info("policy %s is now in force", self.current.revision)
        if (stop := _refusal_reason(after.bundle)) != _refusal_reason(before.bundle):
            logger.warning("%s", f"every request is refused: {stop}" if stop else "requests are served again")


def _texts(bundle: Bundle) -> tuple[str | None, ...]:
    return bundle.policy, bundle.team_policy, bundle.team_read_under


def _refusal_reason(bundle: Bundle) -> str:
    return f"the agent key is {bundle.key_fault}" if bundle.key_fault else ascii(bundle.suspension)[1:-1]


def _combined(above: Policy, local: Policy, blocked_tools: tuple[str, ...]) -> Policy:
    # Leave out the local default policy: its packs would undo the organisation's exceptions.
    layers = [layer for layer in local.layers if layer.document.name != DEFAULT.name]
    return without_tools(Policy((*above.layers, *layers)) if layers else above, blocked_tools)
