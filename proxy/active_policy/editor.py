"""Changes the policy for the console and `callgate allow --always`: checked, audited, and never lost."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from policy import ConfigError, Policy, Verdict, parse
from policy.authoring import exceptions, switches
from policy.authoring.amend import add_exception, scope_of
from policy.authoring.atomic_write import replace_file
from policy.schema.yamlfile import MAX_BYTES
from proxy.active_policy.compose import compiled, non_empty, text_of
from proxy.active_policy.manager import OUTSIDE_NOTE, PolicyManager
from proxy.active_policy.source import DEFAULT, Kind, Text
from proxy.active_policy.watched_file import is_cut_short
from proxy.store import Record, Store, Transaction
from proxy.store.approvals import action_on
from proxy.store.revisions import KEPT, Revision, digest_of

DRAFT = "the policy"
MAX_NOTE = 500
MAX_ATTEMPTS = 20  # Of a change that is made anew whenever someone else saves first.
REMEMBERED_TEXTS = 8  # A text written by hand may be in no revision, yet be what an open editor started from.


class Conflict(Exception):
    """Someone else changed the policy after it was read."""


class NoChange(ConfigError):
    """The policy is already as it was asked to be."""


class Source(Struct, frozen=True):
    kind: Kind
    where: str
    editable: bool
    text: str  # The newest, which is not in force if it is broken.
    base: str  # The digest of `text`. Pass it to `save`, which detects concurrent edits with it.


class Editor:
    """With `local`, it acts for the owner of the files, and so may also write one named with `--policy`."""

    def __init__(self, policies: PolicyManager, store: Store, *, local: bool = False) -> None:
        self._policies, self._store, self._local = policies, store, local
        self._home, self._history = policies.home, policies.history
        self._recently_read: dict[str, str] = {}

    @property
    def may_write(self) -> bool:
        return self._local or self._home.kind != "file"

    async def read(self) -> Source:
        source = await self._read()
        others = [each for each in self._recently_read.items() if each[0] != source.base]
        self._recently_read = dict([*others[1 - REMEMBERED_TEXTS :], (source.base, source.text)])
        return source

    async def text_with(self, digest: str) -> str | None:
        """The text that had this `Source.base`, if it is still known."""
        if digest in self._recently_read:
            return self._recently_read[digest]
        found = [each for each in await self.revisions(limit=KEPT) if each.digest == digest]
        return await self.text_of(found[0].number) if found else None

    async def _read(self) -> Source:
        home = self._home
        if home.kind == "store":
            newest = await self._history.page(limit=1)
            text = await self._history.text(newest[0].number) if newest else None
            text = DEFAULT.text if text is None else text
            return Source(home.kind, self._store.db.name, True, text, digest_of(text))
        text = self._file_text()
        return Source(home.kind, str(home.path.absolute()), self.may_write, text, digest_of(text))

    async def revisions(self, before: int | None = None, limit: int = 50) -> list[Revision]:
        return [] if self._home.kind == "file" else await self._history.page(before, limit)

    async def text_of(self, number: int) -> str | None:
        return None if self._home.kind == "file" else await self._history.text(number)

    async def preview(self, text: str) -> PolicyManager:
        """The policies as they would be if `text` were saved. Raises the ConfigError that saving would."""
        return await asyncio.to_thread(lambda: self._policies.with_draft(self._organisation(text)))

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

    async def switch(self, rule: str, state: switches.State, was: str | None, login: str) -> Revision:
        """Raises Conflict if the rule is no longer as it `was`, whatever else has changed."""

        def edit(text: str) -> str:
            found = switches.find_rule(parse(text, DRAFT), rule).state
            if found == state:
                raise NoChange(f"{rule} is already set to {state}")
            if was not in (None, found):
                raise Conflict(f"someone set {rule} to {found} in the meantime; choose again to replace that")
            return switches.switch(text, DRAFT, rule, state)

        note = f"Set {rule} to {state}"
        return await self._change(edit, Record(kind="admin", tool="policy.switch", login=login, reason=note))

    def exception_scope(self, stopped: Record) -> str:
        """Whom and where `add_exception` would cover, in words."""
        return scope_of(self._policies.own, stopped.as_context())

    def check_exception(self, stopped: Record) -> None:
        """Raises ConfigError if `add_exception` cannot work, or NoChange if there is no need."""
        if not stopped.exact:
            raise ConfigError("an exception needs the exact arguments, and the log masked or cut these")
        if not self.may_write:
            raise ConfigError(f"the policy comes from a file, so edit that file: {self._home.path}")
        context, own = stopped.as_context(), self._policies.own.layers[0]
        policy, _ = self._policies.of_caller(context)
        findings = policy.findings(stopped.as_call(), context)
        stops = {
            f.rule for f in findings if f.effect is not Verdict.ALLOW and not (f.lifted_by or f.observed)
        }
        if not stops and (lifts := [f.rule for f in findings if f.entry and stopped.rule in f.entry.lifts]):
            raise NoChange(f"the exception {lifts[0]} already allows this call")
        enforced = [each for each in switches.listed_rules(policy) if each.state == "enforce"]
        if not stops and stopped.rule in own.stopping_ids - {each.spec.id for each in enforced}:
            raise NoChange(f'"{stopped.rule}" is no longer enforced, so this call needs no exception')
        for rule in sorted(stops or {stopped.rule}):
            layers = {each.layer for each in enforced if each.spec.id == rule}
            if self._policies.enrolled and layers - {own}:
                raise ConfigError(f'only the organisation can make an exception to "{rule}"')
            if layers - {own}:
                raise ConfigError(f'"{rule}" is set in the team\'s own file, so make the exception there')
            if not layers:
                raise ConfigError(f'no exception can lift "{rule}", which is not a rule of this policy')

    async def add_exception(self, stopped: Record, login: str, note: str = "") -> Revision:
        """Lets exactly this call through from now on, within `exception_scope`."""
        await self._policies.refresh()
        await asyncio.to_thread(self.check_exception, stopped)
        call, context = stopped.as_call(), stopped.as_context()
        action = action_on(stopped, "policy.exception", login, note or f"Exception for decision {stopped.id}")
        origin = exceptions.Origin(login, action.time, note, stopped.id)

        def edit(text: str) -> str:
            amended = add_exception(text, DRAFT, call, context, [stopped.rule], origin)
            if amended == text:
                raise NoChange("an exception already allows this call")
            policy, _ = self._policies.with_draft(self._organisation(amended)).of_caller(context)
            if (decision := policy.judge(call, context)).verdict is not Verdict.ALLOW:
                raise ConfigError(
                    f'"{decision.rule}" is not a rule of this policy, so no exception can lift it'
                )
            return amended

        revision = await self._change(edit, action)
        await self._store.approvals.close_by_exception(stopped, login, note)
        return revision

    async def remove_exception(self, rule: str, digest: str | None, login: str) -> Revision:
        """Raises Conflict if the exception no longer has this `ListedException.digest`."""

        def edit(text: str) -> str:
            found = [
                each
                for each in exceptions.exceptions_in(parse(text, DRAFT).layers[0])
                if each.spec.id == rule
            ]
            if not found:
                raise NoChange(f"the policy has no exception {rule[:100]}; it may have been removed already")
            if digest not in (None, found[0].digest):
                raise Conflict(f"someone edited {rule} in the meantime; read it again before you remove it")
            return exceptions.remove_exception(text, DRAFT, rule)

        action = Record(kind="admin", tool="policy.remove-exception", login=login, reason=f"Removed {rule}")
        return await self._change(edit, action)

    async def _change(self, edit: Callable[[str], str], action: Record) -> Revision:
        """Applies `edit` to the newest text, again if someone else saves first."""
        for _ in range(MAX_ATTEMPTS):
            source = await self._read()
            await self.preview(
                source.text
            )  # A rule added to an emptied file would make it a valid, weaker one.
            text = await asyncio.to_thread(edit, source.text)
            with suppress(Conflict):
                return await self._save(text, source.base, replace(action))
        raise Conflict("the policy keeps changing; try again")

    async def _save(self, text: str, base: str, action: Record) -> Revision:
        if not self.may_write:
            raise ConfigError("is the source of policy, so edit that file", str(self._home.path))
        text = (await asyncio.to_thread(self._organisation, text)).text
        if self._home.kind != "store" and is_cut_short(text, self._policies.own.text):
            text += "\n"  # Otherwise proxies would take the file for a truncated write.
        action.reason = action.reason[:MAX_NOTE]
        action.detail = {**(action.detail or {}), "before": base, "after": digest_of(text)}

        async def work(transaction: Transaction) -> Revision:
            newest = await self._history.lock(transaction)
            if self._home.kind == "file":  # Its history is in version control.
                if digest_of(self._unless_lost()) != base:
                    raise Conflict("the policy file was changed in the meantime")
                self._write_file(text)
                return Revision(0, action.time, action.login, action.reason, digest_of(text))
            if self._home.kind == "shared" and (newest or self._unless_lost() != DEFAULT.text):
                newest = await self._history.append(transaction, self._unless_lost(), "", OUTSIDE_NOTE)
            newest = newest or await self._history.append(transaction, DEFAULT.text, "", "The default")
            if newest.digest != base:
                who = f"by {newest.login}" if newest.login else "outside the console"
                raise Conflict(f"the policy was changed {who} in the meantime")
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
            replace_file(self._home.path.resolve(), text.encode())
        except OSError as error:
            raise ConfigError(f"cannot be written: {error.strerror}", str(self._home.path)) from None


def _compile_error(team: Text, organisation: Policy) -> ConfigError | None:
    try:
        compiled(team, organisation)
    except ConfigError as error:
        return error
    return None
