"""Makes each agent's bundle at the console, and holds a poll until that bundle changes."""

import asyncio
import time
from contextlib import suppress

from msgspec.structs import replace

from policy import Policy
from proxy.active_policy.manager import NO_CONTROLS, PolicyManager
from proxy.fleet.messages import HOLD_SECONDS, Bundle, Poll, digest
from proxy.settings import Settings
from proxy.store.keys import Key, Keys, Scope, Suspension, unlisted

SETTLE_SECONDS = 0.8  # Within this time, every console replica has seen a change.


class BundleBuilder:
    def __init__(self, policies: PolicyManager, keys: Keys, settings: Settings) -> None:
        self._policies, self._keys = policies, keys
        self._mode, self._teams = settings.mode, settings.teams
        self._keys_revision: str | None = None
        self._policy_changes = policies.changes
        self._known_keys: dict[str, Key] = {}
        self._suspensions: dict[tuple[Scope, str], Suspension] = {}
        self._subjects: frozenset[str] = frozenset()
        self._subjects_tag = ""
        self._changed = asyncio.Event()
        self._released = False

    async def refresh(self) -> None:
        """Wakes the waiting polls if a policy, key or suspension has changed."""
        if self._policies.changes != self._policy_changes:
            self._policy_changes = self._policies.changes
            self._wake()
        if (revision := await self._keys.revision()) != self._keys_revision:
            self._known_keys = {key.id: key for key in await self._keys.all()}
            self._suspensions = await self._keys.suspensions()
            self._subjects = frozenset(
                digest(name) for scope, name in self._suspensions if scope == "subject"
            )
            self._subjects_tag = digest(sorted(self._subjects))
            self._keys_revision = revision
            self._wake()

    def release(self) -> None:
        self._released = True
        self._wake()

    async def next_bundle(self, key: Key, poll: Poll) -> Bundle | None:
        """None if the proxy's bundle is still the present one when the poll's time is up."""
        deadline = time.monotonic() + HOLD_SECONDS
        # Wait for this replica to catch up, or it could send older content under a higher serial.
        await asyncio.sleep(min(SETTLE_SECONDS, poll.serial / 1000 + SETTLE_SECONDS - time.time()))
        while (bundle := self._bundle(key)).tag == poll.tag:
            left = deadline - time.monotonic()
            if self._released or left <= 0:
                return None
            if key.expires is not None and not bundle.key_fault:
                left = min(left, key.expires - time.time())
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._changed.wait()
            key = self._known_keys.get(key.id, key) if key.state == "active" else key
        # The time needs no shared counter. `poll.serial + 1` covers a clock that went back.
        return replace(bundle, serial=max(round(time.time() * 1000), poll.serial + 1), nonce=poll.nonce)

    async def newest_tag(self, key: Key) -> str:
        """The tag of the key's bundle, after catching up with changes made at any replica."""
        await self._policies.catch_up()
        await self.refresh()
        return self._bundle(key).tag

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _bundle(self, key: Key) -> Bundle:
        if (state := key.state) != "active":
            return Bundle(serial=0, tag=state, agent=key.agent, team=key.team, key_fault=state)
        policy = self._policies.of_team(key.team) if self._policies.can_issue(key.team) else None
        text, team_text, read_under = _texts(policy) if policy else (None, None, None)
        controls = self._policies.controls.get(key.agent, NO_CONTROLS)
        suspension = self._suspension("agent", key.agent) or self._suspension("team", key.team)
        if unlisted(key.team, self._teams):
            suspension = f'the team "{key.team}" is not under `teams` in the console\'s config'
        return Bundle(
            serial=0,
            tag=digest(policy and policy.revision, self._mode, controls, suspension, self._subjects_tag),
            policy=text,
            mode=self._mode,
            agent=key.agent,
            team=key.team,
            team_policy=team_text,
            team_read_under=read_under,
            controls=controls,
            suspension=suspension,
            suspended_subjects=self._subjects,
        )

    def _suspension(self, scope: Scope, name: str) -> str:
        if (found := self._suspensions.get((scope, name))) is None:
            return ""
        return f'the {scope} "{name}" is suspended' + (f": {found.reason}" if found.reason else "")


def _texts(policy: Policy) -> tuple[str, str | None, str | None]:
    organisation, *of_team = policy.layers
    if not of_team:
        return policy.text, None, None
    [above] = of_team[0].above
    return organisation.document.text, policy.text, None if above is organisation else above.document.text
