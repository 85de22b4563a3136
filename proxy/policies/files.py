"""Policy files that change while the proxy runs."""

import os
import tempfile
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


def replace_file(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Writes in one step, through a symbolic link and keeping any mode that it has. Raises OSError."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        draft = Path(folder, path.name)
        draft.touch(mode)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
