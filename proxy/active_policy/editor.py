"""Changes the policy for the console and `callgate allow --always`: checked, audited, and never lost."""

import asyncio

from msgspec import Struct

from policy import ConfigError, Policy
from policy.authoring.amend import add_exception, scope_of
from policy.authoring.atomic_write import replace_file
from policy.schema.yamlfile import MAX_BYTES
from proxy.active_policy.compose import compiled, non_empty, team_policy, text_of
from proxy.active_policy.manager import OUTSIDE_NOTE, PolicyManager
from proxy.active_policy.source import DEFAULT, Kind, Text
from proxy.active_policy.watched_file import is_cut_short
from proxy.store import Record, Store, Transaction
from proxy.store.approvals import action_on
from proxy.store.revisions import Revision, digest_of

DRAFT = "the policy"
MAX_NOTE = 500


class Conflict(Exception):
    """Someone else changed the policy after it was read."""


class Source(Struct, frozen=True):
    kind: Kind
    where: str
    editable: bool
    text: str  # The newest, which is not in force if it is broken.
    base: str  # The digest of `text`. Pass it to `save`, which detects concurrent edits with it.


class Editor:
    def __init__(self, policies: PolicyManager, store: Store) -> None:
        self._policies, self._store = policies, store
        self._home, self._history = policies.home, policies.history

    async def read(self) -> Source:
        home = self._home
        if home.kind == "store":
            newest = await self._history.page(limit=1)
            text = await self._history.text(newest[0].number) if newest else None
            text = DEFAULT.text if text is None else text
            return Source(home.kind, self._store.db.name, True, text, digest_of(text))
        text = self._file_text()
        return Source(home.kind, str(home.path.absolute()), home.kind != "file", text, digest_of(text))

    async def revisions(self, before: int | None = None, limit: int = 50) -> list[Revision]:
        return [] if self._home.kind == "file" else await self._history.page(before, limit)

    async def text_of(self, number: int) -> str | None:
        return None if self._home.kind == "file" else await self._history.text(number)

    async def preview(self, text: str, team: str = "") -> Policy:
        """What would judge a team's calls if `text` were saved. Raises the ConfigError that saving would."""
        return await asyncio.to_thread(self._checked, text, team)

    async def teams_broken_by(self, draft: Policy) -> dict[str, ConfigError]:
        """The teams whose file fits the policy in force and would not fit this one, each with the fault."""
        policies, broken = self._policies, {}
        for team in filter(policies.can_issue, policies.team_files):
            source = text_of(policies.of_team(team))
            fault = await asyncio.to_thread(_compile_error, source, draft)
            if fault and not await asyncio.to_thread(_compile_error, source, policies.own):
                broken[team] = fault
        return broken

    async def save(self, text: str, base: str, login: str, note: str = "") -> Revision:
        """Raises Conflict unless the policy is still as `base` was read, and ConfigError if it is refused."""
        action = Record(kind="admin", tool="policy.save", login=login, reason=note)
        return await self._save(text, base, action)

    async def roll_back(self, number: int, base: str, login: str) -> Revision:
        """Saves an earlier revision's text as the newest, so that a roll-back can be undone too."""
        text = await self.text_of(number)
        if text is None:
            raise ConfigError(f"there is no revision {number}")
        note = f"Rolled back to revision {number}"
        action = Record(kind="admin", tool="policy.rollback", login=login, reason=note)
        return await self._save(text, base, action)

    def exception_scope(self, stopped: Record) -> str:
        """Whom and where `add_exception` would cover, in words."""
        return scope_of(self._policies.own, stopped.as_context())

    async def add_exception(self, stopped: Record, login: str, note: str = "") -> Revision:
        """Lets exactly this call through from now on, within `exception_scope`."""
        if not stopped.exact:
            raise ConfigError("an exception needs the exact arguments, and the log masked or cut these")
        call, context = stopped.as_call(), stopped.as_context()
        source = await self.read()
        await self.preview(source.text)  # A rule added to an emptied file would make it a valid, weaker one.
        text = await asyncio.to_thread(add_exception, source.text, DRAFT, call, context, [stopped.rule])
        outcome = (await self.preview(text, stopped.team)).judge(call, context)
        if outcome.verdict != "allow":
            raise ConfigError(
                f'"{outcome.rule}" is not a rule of this policy, so no exception here can lift it'
            )
        action = action_on(stopped, "policy.exception", login, note or f"Exception for decision {stopped.id}")
        revision = await self._save(text, source.base, action)
        await self._store.approvals.close(stopped.id)
        return revision

    async def _save(self, text: str, base: str, action: Record) -> Revision:
        if self._home.kind == "file":
            raise ConfigError("is the source of policy, so edit that file", str(self._home.path))
        text = (await self.preview(text)).text
        if self._home.kind == "shared" and is_cut_short(text, self._policies.own.text):
            text += "\n"  # Otherwise proxies would take the file for a truncated write.
        action.reason = action.reason[:MAX_NOTE]
        action.detail = {**(action.detail or {}), "before": base, "after": digest_of(text)}

        async def work(transaction: Transaction) -> Revision:
            newest = await self._history.lock(transaction)
            if self._home.kind == "shared" and (newest or self._unless_lost() != DEFAULT.text):
                newest = await self._history.append(transaction, self._unless_lost(), "", OUTSIDE_NOTE)
            newest = newest or await self._history.append(transaction, DEFAULT.text, "", "The default")
            if newest.digest != base:
                who = f"by {newest.login}" if newest.login else "outside the console"
                raise Conflict(f"the policy was changed {who} in the meantime; make your change to that text")
            revision = await self._history.append(transaction, text, action.login, action.reason)
            if self._home.kind == "shared":
                self._write_file(text)
            return revision

        revision = await self._store.log.commit_with([action], work)
        await self._policies.refresh()
        return revision

    def _organisation(self, text: str) -> Policy:
        if len(text.encode(errors="replace")) > MAX_BYTES:
            raise ConfigError(f"is larger than {MAX_BYTES >> 20} MiB", DRAFT)
        # Only processors already in the file may stay: a console login must not be a way to run code.
        if self._home.kind == "store":
            return compiled(Text(text, DRAFT), vouched_by=())
        return non_empty(compiled(Text(text, str(self._home.path)), vouched_by=[self._policies.own]))

    def _checked(self, text: str, team: str) -> Policy:
        organisation = self._organisation(text)
        path = self._policies.team_files.get(team) if team else None
        return team_policy(organisation, self._policies.files.text(path), None) if path else organisation

    def _unless_lost(self) -> str:
        """The file's text, or the last good one if it is deleted or cut off. Raises ConfigError."""
        source, whole = self._home.read(), self._policies.files.last_good.get(self._home.path)
        return whole if whole and (source is DEFAULT or is_cut_short(source.text, whole)) else source.text

    def _file_text(self) -> str:
        try:
            return self._unless_lost()
        except ConfigError:  # The file is missing or unreadable, which `PolicyManager.problems` reports.
            return self._policies.own.text

    def _write_file(self, text: str) -> None:
        try:
            replace_file(self._home.path, text.encode())
        except OSError as error:
            raise ConfigError(f"cannot be written: {error.strerror}", str(self._home.path)) from None


def _compile_error(team: Text, organisation: Policy) -> ConfigError | None:
    try:
        compiled(team, organisation)
    except ConfigError as error:
        return error
    return None
