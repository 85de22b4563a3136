"""Policy files that change while the proxy runs."""

from pathlib import Path

Stamp = tuple[int, int, int, int] | None


class WatchedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._seen = self._reported = self._stamp()

    def has_changed(self) -> bool:
        """True once per change, when the file is at rest: half of a policy may be a valid, weaker one."""
        previous, self._seen = self._seen, self._stamp()
        if previous != self._seen or self._seen == self._reported:
            return False
        self._reported = self._seen
        return True

    def _stamp(self) -> Stamp:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
