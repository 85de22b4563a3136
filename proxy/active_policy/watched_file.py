"""Policy files that change while the proxy runs."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from policy import ConfigError
from proxy.active_policy.source import DEFAULT, PolicyLocation, Text, read_file
from proxy.store import Database, revisions

Stamp = tuple[int, int, int, int] | None


class WatchedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._seen = self._reported = self._stamp()

    def has_changed(self) -> bool:
        """True once per change, after the file stops changing: half a policy may be valid, and weaker."""
        previous, self._seen = self._seen, self._stamp()
        if previous != self._seen or self._seen == self._reported:
            return False
        self._reported = self._seen
        return True

    @property
    def is_changing(self) -> bool:
        """Whether `has_changed` has something yet to report."""
        return self._stamp() != self._reported

    def _stamp(self) -> Stamp:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size


def is_cut_short(text: str, whole: str) -> bool:
    """Whether `text` is what a write of `whole` leaves if it fails in the middle of a line."""
    rest = whole[len(text) :]
    if not (whole.startswith(text) and rest.strip()) or text.endswith("\n"):
        return False
    return whole.endswith("\n") or (rest[0] not in "\r\n" and "\n" in rest)


def refuse_if_cut_short(text: str, whole: str, name: str) -> None:
    if text and is_cut_short(text, whole):
        message = "looks cut off; if it is meant to be shorter, end it with a line break"
        raise ConfigError(message, name, text.count("\n") + 1)


class PolicyFiles:
    """The texts of the organisation's file and the teams', and what each held when it was last good.

    While a file is broken, its last good text is also kept in the store. Otherwise a process that starts
    later, such as the console, would accept a deleted or truncated file.
    """

    def __init__(self, home: PolicyLocation, team_files: Iterable[Path], db: Database) -> None:
        self._home, self._db = home, db
        self._watched = [WatchedFile(path) for path in {home.path, *team_files}]
        self._texts: dict[Path, Text] = {}  # Each file as read when it last stopped changing.
        self._kept: dict[Path, str] = {}  # As in the store.
        self._to_keep: dict[Path, str] = {}
        self.last_good: dict[Path, str] = {}

    async def recall(self) -> None:
        kept = await revisions.kept_texts(self._db)
        names = {file.path: str(file.path.absolute()) for file in self._watched}
        self._kept = {path: kept[name] for path, name in names.items() if name in kept}
        self.last_good = dict(self._kept)

    def watch(self, team_files: Iterable[Path]) -> None:
        """From now on these are the teams' files."""
        known, paths = {file.path: file for file in self._watched}, {self._home.path, *team_files}
        self._watched = [known.get(path) or WatchedFile(path) for path in paths]
        self.forget(paths - known.keys())

    def changed(self) -> list[Path]:
        return [file.path for file in self._watched if file.has_changed()]

    @property
    def are_changing(self) -> bool:
        return any(file.is_changing for file in self._watched)

    def forget(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._texts.pop(path, None)

    def text(self, path: Path) -> Text:
        """Cached, so that a change to one file does not reread a half-written other. Raises ConfigError."""
        if path not in self._texts:
            self._texts[path] = self._home.read() if path == self._home.path else read_file(path)
        source, whole = self._texts[path], self.last_good.get(path)
        if whole and source is DEFAULT:
            raise ConfigError('has been deleted; for the default packs, write "version: 1" there', str(path))
        refuse_if_cut_short(source.text, whole or "", str(path))
        return source

    def note(self, in_force: Mapping[Path, str], at_fault: Iterable[Path]) -> None:
        self.last_good |= in_force
        self._to_keep = {path: self.last_good[path] for path in at_fault if path in self.last_good}

    async def keep(self) -> None:
        """Brings the store in line with the last `note`. Raises StoreUnavailable."""
        wanted = self._to_keep
        for path in wanted.keys() | self._kept.keys():
            if wanted.get(path) != self._kept.get(path):
                await revisions.keep_text(self._db, str(path.absolute()), wanted.get(path))
        self._kept = wanted
