"""Takes up a change of `teams` while the proxy runs. Every other setting takes a restart."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec.structs import replace

from policy import ConfigError
from policy.schema.yamlfile import read_text
from proxy.active_policy.manager import FILE_PAUSE, PolicyManager
from proxy.active_policy.watched_file import WatchedFile, refuse_if_cut_short
from proxy.common.errors import StartupError
from proxy.settings import Settings, load
from proxy.settings.identity import TeamSettings
from proxy.settings.key_sources import check_upstream_names
from proxy.store import Record, Store, StoreUnavailable, Transaction, chain
from proxy.store.keys import Keys

ACTION = "teams.reload"

Teams = dict[str, TeamSettings]

logger = logging.getLogger("callgate")


class TeamReloader:
    def __init__(self, settings: Settings, *, viewing: bool = False) -> None:
        """Brings `settings.teams` up to date, as a worker or a console may start long after they were read.

        Raises ConfigError if that fails, unless it is for a console, which is only `viewing`.
        """
        self._settings, self._viewing = settings, viewing
        self._watched: dict[Path, WatchedFile] = {}
        self._texts: dict[Path, str] = {}  # As they last loaded.
        self._at_start: Settings | None = None  # Without the command line's options.
        self._fault: ConfigError | None = None
        self._unlogged: list[tuple[Teams, Teams]] = []
        self.needs_restart: list[str] = []  # Settings.
        config = Path(settings.config or "")
        if not settings.config or (config.exists() and not config.is_file()):  # A pipe can be read only once.
            return
        self._config = config
        self._watch(settings.config, settings.teams_file)
        try:
            self._at_start, self._texts = self._read()
        except ConfigError as error:
            if not viewing:
                raise
            self._fault = error
        else:
            _refill(settings.teams, self._at_start.teams)

    async def watch(self, policies: PolicyManager) -> None:
        policies.teams_fault = self._fault
        while self._watched:
            await asyncio.sleep(FILE_PAUSE)
            if [file for file in self._watched.values() if file.has_changed()]:
                await self._reload(policies)

    def _watch(self, *files: str | None) -> None:
        for path in {Path(file) for file in files if file} - self._watched.keys():
            self._watched[path] = WatchedFile(path)

    def _read(self) -> tuple[Settings, dict[Path, str]]:
        found = load(self._config)
        texts = {Path(file): read_text(Path(file)) for file in (found.config, found.teams_file) if file}
        for path, text in texts.items():
            refuse_if_cut_short(text, self._texts.get(path, ""), str(path))
        name = found.teams_file or str(self._config)
        if self._settings.teams and not found.teams:
            raise ConfigError("lists no team any more, which admits every team and so takes a restart", name)
        try:
            check_upstream_names(replace(self._settings, teams=found.teams))
        except StartupError as error:
            raise ConfigError(str(error), name) from None
        return found, texts

    async def _reload(self, policies: PolicyManager) -> None:
        try:
            found, texts = await asyncio.to_thread(self._read)
        except ConfigError as error:
            self._watch(error.file)  # A new `teams_file` may come after the setting that names it.
            if str(error) != str(policies.teams_fault):
                self._say(logging.ERROR, f"the teams stay as they were, as the new text is broken: {error}")
            policies.teams_fault = error
            return
        if any(file.is_changing for file in self._watched.values()):
            return  # What was read may be half a file. `has_changed` reports the rest.
        self._watch(found.teams_file)
        if policies.teams_fault:
            self._say(logging.INFO, f"{policies.teams_fault.file} is mended")
        policies.teams_fault, self._texts = None, texts
        self._note_other_settings(found)
        before, after = dict(self._settings.teams), found.teams
        if list(before.items()) != list(after.items()):  # The order decides which team gets a namespace.
            await policies.change_teams(found.team_files, removed=before.keys() - after.keys(), listed=after)
            _refill(self._settings.teams, after)  # With no pause since, so no request sees half a change.
            for listener in policies.team_listeners:
                listener()
            self._say(logging.INFO, f"the teams are reloaded: {_described(before, after)}")
            self._unlogged.append((before, after))

    async def keep_logging(self, store: Store) -> None:
        """Apart from `watch`, so that a store that is down holds up no change."""
        while self._watched:
            await asyncio.sleep(FILE_PAUSE)
            with suppress(StoreUnavailable):
                while self._unlogged:
                    before, after = self._unlogged[0]
                    await Keys(store).list_teams(after)
                    await store.db.write(partial(_log_once, before=before, after=after), idempotent=True)
                    del self._unlogged[0]

    def _note_other_settings(self, found: Settings) -> None:
        at_start = self._at_start = self._at_start or found
        names = [
            name
            for name in Settings.__struct_fields__
            if name not in ("teams", "teams_file", "mode_is_given")
        ]
        changed = [name for name in names if getattr(found, name) != getattr(at_start, name)]
        if changed and changed != self.needs_restart:
            self._say(logging.WARNING, f"restart the proxy to take up the change of {', '.join(changed)}")
        self.needs_restart = changed

    def _say(self, level: int, message: str) -> None:
        if not self._viewing:  # The proxy beside a console says it.
            logger.log(level, "%s", message)


def _refill(teams: Teams, new: Teams) -> None:
    teams.clear()
    teams.update(new)


def _changes(before: Teams, after: Teams) -> dict[str, list[str]]:
    changes = {
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
        "changed": [name for name in after if before.get(name, after[name]) != after[name]],
    }
    return {kind: names for kind, names in changes.items() if names}


def _described(before: Teams, after: Teams) -> str:
    parts = [f"{kind} {', '.join(names)}" for kind, names in _changes(before, after).items()]
    return "; ".join(parts) or "their order changed"


async def _log_once(transaction: Transaction, before: Teams, after: Teams) -> None:
    """Every replica sees the same change. The first to come logs it."""
    revision = sha256(msgspec.json.encode([before, after])).hexdigest()[:12]
    await transaction.lock("log")
    latest = (
        "SELECT revision FROM log WHERE tool <> '' AND tool = $1 AND kind = 'admin' ORDER BY seq DESC LIMIT 1"
    )
    if [row[0] for row in await transaction.fetch(latest, ACTION)] != [revision]:
        reason, detail = _described(before, after), _changes(before, after)
        record = Record(kind="admin", tool=ACTION, revision=revision, reason=reason, detail=detail)
        await chain.append(transaction, [chain.to_entry(record)])
