"""The policy and mode for each caller. Requests read them from memory, and `watch` keeps them fresh."""

import asyncio
import copy
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Self, TypeVar

from msgspec.structs import replace

from policy import ConfigError, Policy
from policy.types import Context, Decision, Mode
from proxy.active_policy.announcements import announce_changes, announce_faults
from proxy.active_policy.compose import (
    PolicySet,
    carried_over,
    compiled,
    non_empty,
    team_policy,
    text_of,
    without_tools,
)
from proxy.active_policy.source import DEFAULT, Text, home_of
from proxy.active_policy.watched_file import PolicyFiles
from proxy.common.caller import Caller
from proxy.common.errors import ProxyError
from proxy.judging.protocols import ApprovalBackend
from proxy.settings import Settings
from proxy.store import Record, Store, StoreUnavailable, Transaction, controls, revisions
from proxy.store.controls import Controls
from proxy.store.revisions import Revision, Revisions

Who = TypeVar("Who", Caller, Context)

FILE_PAUSE = 0.2  # Seconds between checks of the files.
STORE_PAUSE = 0.4
MAX_FILE_PAUSES = 10  # How many pauses `catch_up` waits for a file to stop changing.
OUTSIDE_NOTE = "Written outside the console"
NO_CONTROLS = Controls()

logger = logging.getLogger("callgate")


class PolicyManager:
    enrolled = False  # Whether a fleet bundle applies on top of the local policy.

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self.home = home_of(settings.policy, settings.store)
        self.history = Revisions(store.db, self.home.history)
        self.team_files = settings.team_files
        self.controls: dict[str, Controls] = {}
        self.changes = 0  # Grows whenever what `of_caller` answers may have changed.
        self.files = PolicyFiles(self.home, self.team_files.values(), store.db)
        self.team_listeners: list[Callable[[], object]] = []  # Called when `settings.teams` has changed.
        self.teams_fault: ConfigError | None = None  # Why the newest `teams` are not in force.
        self._removed: dict[str, Policy] = {}  # The last policies of teams that are no longer listed.
        self._policy_set: PolicySet
        self._controls_change = 0
        self._stored: Revision | None = None
        self._stored_text = self._tried_text = DEFAULT
        self._loading, self._changing_controls = asyncio.Lock(), asyncio.Lock()
        self._blocking = lru_cache(maxsize=1024)(without_tools)

    @property
    def own(self) -> Policy:
        """The organisation's policy as this machine has it, without any fleet bundle."""
        return self._policy_set.organisation

    @property
    def current(self) -> Policy:
        """What judges a caller of no team."""
        return self.of_team("")

    @property
    def faults(self) -> list[ConfigError]:
        return list(self._policy_set.faults.values())

    @property
    def problems(self) -> list[str]:
        """Why the newest texts are not in force."""
        return [str(fault) for fault in self.faults]

    def fault_of(self, team: str) -> ConfigError | None:
        """Why the team's policy file does not load, if it does not. "" is the organisation."""
        return self._policy_set.faults.get(team)

    def is_refused(self, team: str) -> bool:
        """Whether the team's file has never loaded. The organisation's policy alone would be weaker."""
        return team in self.team_files and team not in self._policy_set.teams

    def of_team(self, name: str) -> Policy:
        """Raises ConfigError for a team that `is_refused`."""
        if self.is_refused(name):
            raise self._policy_set.faults[name].with_traceback(None)
        return self._policy_set.teams.get(name) or self._removed.get(name, self._policy_set.organisation)

    def can_issue(self, team: str) -> bool:
        """Whether `of_team` may be sent to enrolled proxies. A fallback for a broken policy may not."""
        return not (self.enrolled or self._policy_set.is_fallback or self.is_refused(team))

    def of_caller(self, context: Context) -> tuple[Policy, Mode]:
        policy, set_here = self.of_team(context.team), self.controls.get(context.agent, NO_CONTROLS)
        if set_here.blocked_tools:
            policy = self._blocking(policy, set_here.blocked_tools)
        return policy, set_here.mode or policy.profile(context).mode or self._settings.mode

    def with_draft(self, organisation: Policy, teams: Mapping[str, Policy] = {}) -> Self:
        """A copy that answers as this would once the draft was in force. `teams` replace their files."""
        draft = copy.copy(self)
        policy_set = self._with_teams(PolicySet(organisation), self._policy_set, self.team_files)
        draft._policy_set = replace(policy_set, teams={**policy_set.teams, **teams})
        draft._blocking = lru_cache(maxsize=1024)(without_tools)
        return draft

    def named(self, caller: Who) -> Who:
        """The caller with the agent and team that the fleet bundle assigns, if there is a bundle."""
        return caller

    def admit(self, caller: Caller) -> Caller:
        """Like `named`, but raises ProxyError if the fleet suspends the caller or its team has no policy."""
        caller = self.named(caller)
        if caller.team in self._removed and not self.enrolled:  # It was still listed when it authenticated.
            raise ProxyError(403, "unknown_team", f'the team "{caller.team}" is no longer under `teams`')
        if self.is_refused(caller.team):
            message = f'the policy file of the team "{caller.team}" is faulty. The console says where'
            raise ProxyError(503, "team_policy_faulty", message)
        return caller

    def approvals_for(self, decision: Decision) -> ApprovalBackend:
        return self._store.approvals

    async def change_controls(
        self, agent: str, change: Callable[[controls.Entry], controls.Entry], login: str, team: str = ""
    ) -> controls.Entry:
        """Applies `change` to what the store has now, so that simultaneous changes all count.

        Returns the entry as it was before.
        """
        async with self._changing_controls:  # Only another process can then cause a retry.
            while True:
                old = await controls.get(self._store.db, agent)
                if (new := change(old)) == old:
                    break
                detail = {"mode": new.controls.mode, "blocked_tools": new.controls.blocked_tools}
                action = Record(
                    kind="admin", tool="agent.controls", login=login, agent=agent, team=team, detail=detail
                )
                with suppress(controls.ConcurrentChange):
                    await self._store.log.commit_with([action], partial(controls.put, agent=agent, entry=new))
                    break
        await self._fetch_controls()
        return old

    async def load(self, *, viewing: bool = False) -> None:
        """Raises ConfigError for a faulty policy, unless `viewing`: the console must start, to fix it."""
        await self._store.db.migrate(controls.SCHEMA, revisions.SCHEMA, revisions.KEPT_SCHEMA)
        await self._fetch_controls()
        await self.files.recall()
        start = None
        if self.home.kind == "store":
            await self._fetch_stored_text()
            start = await self._newest_that_loads()
        elif viewing or (self.home.kind == "shared" and not self.home.path.exists()):
            start = self._last_good(self.home.path)
        if start is None and not viewing:
            start = self._compiled(self._source())
        policy_set = PolicySet(start or compiled(DEFAULT), is_fallback=start is None)
        policy_set = self._recompiled(policy_set, self.team_files)
        if viewing and self.files.last_good:  # To show, and hand out, what running proxies still enforce.
            kept = {
                name: policy
                for name, path in self.team_files.items()
                if (policy := self._last_good(path, policy_set.organisation))
            }
            policy_set = replace(policy_set, teams=kept | dict(policy_set.teams))
        self._install(policy_set)
        announce_faults({}, policy_set)
        await self.files.keep()

    async def watch(self) -> None:
        # Separate loops, so that a store outage does not delay a file's reload.
        await asyncio.gather(self._watch_files(), self._watch_store())

    async def refresh(self) -> None:
        """Reloads the policy now, without waiting for `watch`."""
        if self.home.kind != "store":
            await self._reload([self.home.path])
            return
        await self._fetch_stored_text()
        if (text := self._stored_text) is not self._tried_text:
            await self._reload([])
            self._tried_text = text  # Only now, as a console request can be cancelled at any point.

    async def change_teams(
        self, files: dict[str, Path], removed: Collection[str], listed: Collection[str]
    ) -> None:
        """A team whose new file does not load keeps its last policy, or is refused if it had none."""
        async with self._loading:
            before = self._policy_set
            self.files.watch(files.values())
            after = await asyncio.to_thread(self._recompiled, before, files)
            # A call that waits for approval is judged again, and must not meet a weaker policy then.
            last = self._removed | {name: before.teams.get(name, before.organisation) for name in removed}
            self._removed = {name: policy for name, policy in last.items() if name not in listed}
            self.team_files = files
            self._install(after)
            announce_faults(
                {team: before.faults[team] for team in before.faults.keys() & {"", *files}}, after
            )
            announce_changes(before, after)

    async def catch_up(self) -> None:
        """Returns when every change that was made before is in force. Raises StoreUnavailable."""
        await self._fetch_controls()
        if self.home.kind == "store":
            await self.refresh()
        for _ in range(MAX_FILE_PAUSES):
            if not (self.files.are_changing or self._loading.locked()):
                break
            await asyncio.sleep(FILE_PAUSE)

    async def _reload(self, changed: list[Path]) -> None:
        """Activates the texts that compile, and records the faults of the others."""
        async with self._loading:
            before = self._policy_set
            self.files.forget(changed)
            self._install(await asyncio.to_thread(self._recompiled, before, self.team_files))
            announce_faults(before.faults, self._policy_set)
            announce_changes(before, self._policy_set)

    def _install(self, policy_set: PolicySet) -> None:
        self._policy_set = policy_set
        self._blocking.cache_clear()
        self.changes += 1
        paths = self.team_files | ({} if self.home.kind == "store" else {"": self.home.path})
        policies = {**policy_set.teams, "": policy_set.organisation}
        texts = {name: text_of(policy) for name, policy in policies.items()}
        self.files.note(
            {path: texts[name].text for name, path in paths.items() if texts.get(name, DEFAULT) != DEFAULT},
            at_fault=[path for name, path in paths.items() if name in policy_set.faults],
        )

    def _source(self) -> Text:
        return self._stored_text if self.home.kind == "store" else self.files.text(self.home.path)

    def _compiled(self, source: Text) -> Policy:
        return compiled(source, vouched_by=()) if self.home.kind == "store" else non_empty(compiled(source))

    def _last_good(self, path: Path, above: Policy | None = None) -> Policy | None:
        with suppress(KeyError, ConfigError):
            return compiled(Text(self.files.last_good[path], str(path)), above)
        return None

    def _recompiled(self, before: PolicySet, team_files: Mapping[str, Path]) -> PolicySet:
        organisation, is_fallback, faults = before.organisation, before.is_fallback, {}
        try:
            if (source := self._source()) != text_of(organisation):
                organisation = self._compiled(source)
            is_fallback = False
        except ConfigError as error:
            faults[""] = error
        return self._with_teams(PolicySet(organisation, {}, is_fallback, faults), before, team_files)

    def _with_teams(self, alone: PolicySet, before: PolicySet, team_files: Mapping[str, Path]) -> PolicySet:
        organisation, teams, faults = alone.organisation, {}, dict(alone.faults)
        for name, path in team_files.items():
            last_good = before.teams.get(name)
            try:
                teams[name] = team_policy(organisation, self.files.text(path), last_good)
            except ConfigError as error:
                faults[name] = error
                if last_good:
                    teams[name] = carried_over(last_good, organisation)
        return replace(alone, teams=teams, faults=faults)

    async def _watch_files(self) -> None:
        while True:
            await asyncio.sleep(FILE_PAUSE)
            if not (changed := self.files.changed()):
                continue
            if self.home.path in changed and self.home.kind == "store":
                logger.warning(
                    "the policy is kept in the store; %s takes over at the next start", self.home.path
                )
            await self._reload(changed)
            if self.home.path in changed and self.home.kind == "shared":
                with suppress(StoreUnavailable, ConfigError):  # The next save records the revision.
                    await self.files.keep()
                    await self._store.db.write(self._note_edit)

    async def _watch_store(self) -> None:
        while True:
            await asyncio.sleep(STORE_PAUSE)
            with suppress(StoreUnavailable):  # The last values read stay in force.
                await self._fetch_controls()
                if self.home.kind == "store":
                    await self.refresh()
                await self.files.keep()

    async def _note_edit(self, transaction: Transaction) -> None:
        """Keeps a text that was written by hand, so that the console can roll back to it."""
        text = self._policy_set.organisation.text
        if self.home.read().text == text:
            await self.history.append(transaction, text, "", OUTSIDE_NOTE)

    async def _fetch_controls(self) -> None:
        change, changed = await controls.changed_since(self._store.db, self._controls_change)
        if change > self._controls_change:
            self._controls_change = change
            merged = self.controls | changed
            self.controls = {agent: each for agent, each in merged.items() if each != NO_CONTROLS}
            self.changes += 1

    async def _fetch_stored_text(self) -> None:
        for newest in await self.history.page(limit=1):
            if newest != self._stored and (text := await self.history.text(newest.number)) is not None:
                self._stored, self._stored_text = newest, Text(text, f"revision {newest.number}")

    async def _newest_that_loads(self) -> Policy | None:
        """The newest revision that compiles. Another version of callgate may have saved a later one."""
        for revision in await self.history.page():
            with suppress(ConfigError):
                if (text := await self.history.text(revision.number)) is not None:
                    return self._compiled(Text(text, f"revision {revision.number}"))
        return None
