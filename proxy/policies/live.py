"""`Policies`: what governs each caller now. Requests read it from memory; a watcher keeps it up to date."""

import asyncio
import logging
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Protocol, TypeVar

from policy import ConfigError, Policy
from policy.types import Context, Decision, Mode
from proxy.caller import Caller
from proxy.policies.compose import Lineup, carried_over, compiled, text_of, under, without_tools
from proxy.policies.files import WatchedFile
from proxy.policies.source import DEFAULT, Text, home_of, read_file
from proxy.settings import Settings
from proxy.store import Record, Store, StoreUnavailable, Transaction, controls, revisions
from proxy.store.approvals import Answer
from proxy.store.controls import Controls
from proxy.store.revisions import Revision, Revisions

Who = TypeVar("Who", Caller, Context)

FILE_PAUSE = 0.2  # Seconds between looks.
STORE_PAUSE = 0.4
OUTSIDE_NOTE = "Written outside the console"
NO_CONTROLS = Controls()

logger = logging.getLogger("callgate")


class Desk(Protocol):
    """Where an `ask` is answered. See `proxy.store.approvals.Approvals`."""

    async def spend(self, call: str) -> Answer | None: ...
    async def request(self, ask: Record) -> str: ...
    async def wait(self, request: str, seconds: float) -> Answer | None: ...


class Policies:
    enrolled = False  # Whether a console or a signed bundle stands above this machine's policy.

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self.home = home_of(settings.policy, settings.store)
        self.history = Revisions(store.db, self.home.history)
        self.team_files = settings.team_files
        self.controls: dict[str, Controls] = {}
        self.changes = 0  # Grows whenever what `of_caller` answers may have changed.
        self.faults: list[ConfigError] = []
        self._files = [WatchedFile(path) for path in {self.home.path, *self.team_files.values()}]
        self._texts: dict[Path, Text] = {}  # Each as it was when it last came to rest.
        self._lineup: Lineup
        self._controls_change = 0
        self._stored: Revision | None = None
        self._stored_text = self._tried_text = DEFAULT
        self._loading = asyncio.Lock()
        self._blocking = lru_cache(maxsize=1024)(without_tools)

    @property
    def own(self) -> Policy:
        """That of `home`."""
        return self._lineup.organisation

    @property
    def current(self) -> Policy:
        """What judges a caller of no team."""
        return self.of_team("")

    @property
    def problems(self) -> list[str]:
        """Why the newest texts are not in force."""
        return [str(fault) for fault in self.faults]

    def of_team(self, name: str) -> Policy:
        return self._lineup.teams.get(name, self._lineup.organisation)

    def can_issue(self, team: str) -> bool:
        """Whether `of_team` is a policy to hand to enrolled proxies, and no stand-in for a broken one."""
        lineup = self._lineup
        is_missing = team in self.team_files and team not in lineup.teams
        return not (self.enrolled or lineup.stands_in or is_missing)

    def of_caller(self, context: Context) -> tuple[Policy, Mode]:
        policy, set_here = self.of_team(context.team), self.controls.get(context.agent, NO_CONTROLS)
        if set_here.blocked_tools:
            policy = self._blocking(policy, set_here.blocked_tools)
        return policy, set_here.mode or policy.profile(context).mode or self._settings.mode

    def under_orders(self, local: Policy) -> Policy:
        """What would judge calls if `local` were this machine's policy."""
        return local

    def named(self, caller: Who) -> Who:
        """The caller as the policy's owner knows it."""
        return caller

    def admit(self, caller: Caller) -> Caller:
        """`named`, but raises Failure if the policy's owner has suspended the caller."""
        return caller

    def desk(self, decision: Decision) -> Desk:
        return self._store.approvals

    async def set_controls(self, agent: str, new: Controls, login: str, team: str = "") -> None:
        detail = {"mode": new.mode, "blocked_tools": new.blocked_tools}
        action = Record(
            kind="admin", tool="agent.controls", login=login, agent=agent, team=team, detail=detail
        )
        await self._store.log.commit_with([action], lambda transaction: controls.put(transaction, agent, new))
        await self._fetch_controls()

    async def load(self, *, viewing: bool = False) -> None:
        """Raises ConfigError if a text is faulty, unless `viewing`: the console is where one mends it."""
        await self._store.db.migrate(controls.SCHEMA, revisions.SCHEMA)
        await self._fetch_controls()
        start = None
        if self.home.kind == "store":
            await self._fetch_stored_text()
            start = await self._newest_that_loads()
        if start is None and not viewing:
            start = self._compiled(self._source())
        lineup, faults = self._recompiled(Lineup(start or compiled(DEFAULT), stands_in=start is None))
        if not viewing and len(lineup.teams) < len(self.team_files):
            raise faults[-1]
        self._install(lineup, faults)

    async def watch(self) -> None:
        # Apart, so that a store which is down does not hold up a change to a file.
        await asyncio.gather(self._watch_files(), self._watch_store())

    async def refresh(self) -> None:
        """Takes up a change without waiting for the watcher."""
        if self.home.kind != "store":
            await self._reload([self.home.path])
            return
        await self._fetch_stored_text()
        if (text := self._stored_text) is not self._tried_text:
            await self._reload([])
            self._tried_text = text  # Only now, as a console request can be cancelled at any point.

    async def _reload(self, changed: list[Path]) -> None:
        """Puts in force what can be, and notes why the rest cannot."""
        async with self._loading:
            before = self._lineup
            self._texts = {path: text for path, text in self._texts.items() if path not in changed}
            self._install(*await asyncio.to_thread(self._recompiled, before))
            _announce(before, self._lineup)

    def _install(self, lineup: Lineup, faults: list[ConfigError]) -> None:
        known, self.faults = set(map(str, self.faults)), faults
        self._lineup = lineup
        self._blocking.cache_clear()
        self.changes += 1
        for problem in map(str, faults):
            if problem not in known:
                say_broken(lineup.organisation, problem)

    def _source(self) -> Text:
        return self._stored_text if self.home.kind == "store" else self._text(self.home.path)

    def _text(self, path: Path) -> Text:
        """A change to one file must not make us read another, which may be half written."""
        if path not in self._texts:
            self._texts[path] = self.home.read() if path == self.home.path else read_file(path)
        return self._texts[path]

    def _compiled(self, source: Text) -> Policy:
        return compiled(source, vouched_by=() if self.home.kind == "store" else None)

    def _recompiled(self, before: Lineup) -> tuple[Lineup, list[ConfigError]]:
        organisation, stands_in, teams, faults = before.organisation, before.stands_in, {}, []
        try:
            if (source := self._source()) != text_of(organisation):
                organisation = self._compiled(source)
            stands_in = False
        except ConfigError as error:
            faults.append(error)
        for name, path in self.team_files.items():
            last_good = before.teams.get(name)
            try:
                teams[name] = under(organisation, self._text(path), last_good)
            except ConfigError as error:
                faults.append(error)
                if last_good:
                    teams[name] = carried_over(last_good, organisation)
        return Lineup(organisation, teams, stands_in), faults

    async def _watch_files(self) -> None:
        while True:
            await asyncio.sleep(FILE_PAUSE)
            changed = [file.path for file in self._files if file.has_changed()]
            if self.home.path in changed and self.home.kind == "store":
                logger.warning(
                    "the policy is kept in the store; %s takes over at the next start", self.home.path
                )
            if changed:
                await self._reload(changed)
            if self.home.path in changed and self.home.kind == "shared":
                with suppress(StoreUnavailable, ConfigError):  # The next save notes it.
                    await self._store.db.write(self._note_edit)

    async def _watch_store(self) -> None:
        while True:
            await asyncio.sleep(STORE_PAUSE)
            with suppress(StoreUnavailable):  # What was last read holds.
                await self._fetch_controls()
                if self.home.kind == "store":
                    await self.refresh()

    async def _note_edit(self, transaction: Transaction) -> None:
        """Keeps a text that was written by hand, so that the console can roll back to it."""
        text = self._lineup.organisation.text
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
        """A stored policy may have been saved by another version. Running replicas keep an older one too."""
        for revision in await self.history.page():
            with suppress(ConfigError):
                if (text := await self.history.text(revision.number)) is not None:
                    return self._compiled(Text(text, f"revision {revision.number}"))
        return None


def say_broken(in_force: Policy, problem: str) -> None:
    logger.error("policy %s stays in force, as the new one is broken: %s", in_force.revision, problem)


def _announce(before: Lineup, after: Lineup) -> None:
    if after.organisation.revision != before.organisation.revision:
        logger.info("policy %s is now in force", after.organisation.revision)
    for name, policy in after.teams.items():
        if name not in before.teams or policy.text != before.teams[name].text:
            logger.info("policy %s is now in force for the team %s", policy.revision, name)
