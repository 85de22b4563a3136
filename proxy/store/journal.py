"""The log entries that a process has accepted and not yet stored, in a file that outlives `kill -9`.

Each process appends to a file of its own, and holds a lock on it. A file that nobody has locked belongs to
a process that has died. Entries are masked already, so a journal holds nothing that the store will not.
"""

import logging
import os
import sys
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from glob import glob
from io import FileIO
from pathlib import Path

from msgspec import msgpack

from proxy.store.chain import Entry

if sys.platform != "win32":  # Windows needs no lock, as it refuses to delete a file that is open.
    import fcntl

SUFFIX = ".v1"  # Frames of a length, then that many bytes of MessagePack: [time, labels, body].
_LENGTH_BYTES = 4

_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(tuple[int, tuple[str, ...], bytes]).decode

logger = logging.getLogger("callgate")


class Journal:
    """Nothing is synced: the kernel keeps what a killed process wrote, though not through a power cut."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.is_complete = True  # Whether the file has every entry that waits for the store.
        self._file: FileIO | None = None
        self._has_warned = False

    def append(self, entry: Entry) -> None:
        if self.is_complete:
            self._write(_frame(entry))

    def reset(self, waiting: Sequence[Entry]) -> None:
        """Leaves only `waiting` in the journal."""
        if self._file and self.is_whole() and not waiting:
            with suppress(OSError):
                self._file.seek(0)
                self._file.truncate()
                return
        old, self._file, self.is_complete = self._file, None, True
        if waiting:
            self._write(b"".join(map(_frame, waiting)))
        if self.is_complete:
            _remove(old)
        else:
            _remove(self._file)
            self._file = old

    def is_whole(self) -> bool:
        """Like `is_complete`, but also notices that the file has been deleted since the last append."""
        return self.is_complete and (self._file is None or _is_linked(self._file))

    def close(self, *, keep: bool) -> None:
        file, self._file, self.is_complete = self._file, None, False
        if file and keep:
            file.close()
        else:
            _remove(file)

    def _write(self, data: bytes) -> None:
        try:
            file = self._file = self._file or _create(self.folder)
            self.is_complete = _is_linked(file) and file.write(data) == len(data)
        except OSError as error:
            self.is_complete = False
            if not self._has_warned:
                self._has_warned = True
                message = "the journal in %s cannot be written (%s), so each call waits for the store"
                logger.warning(message, self.folder, error.strerror)


def abandoned(folder: Path) -> Generator[list[Entry], None, None]:
    """Yields each dead process's entries. A file is deleted only when the generator is resumed."""
    for name in sorted(glob(f"*{SUFFIX}", root_dir=folder)):
        path = folder / name
        with suppress(OSError), FileIO(str(path), "r+") as file:  # Skips a file that is locked or gone.
            if sys.platform != "win32":
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield list(_entries(file.readall(), path))
            _remove(file)


def _frame(entry: Entry) -> bytes:
    data = _encode((entry.time, entry.labels, entry.body))
    return len(data).to_bytes(_LENGTH_BYTES) + data


def _entries(data: bytes, path: Path) -> Iterator[Entry]:
    end = 0
    while end < len(data):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(data[end:start])
        try:
            yield Entry(*_decode(data[start:end]))
        except ValueError:
            logger.warning("the journal %s breaks off, as after a power cut or with a full disk", path)
            return


def _create(folder: Path) -> FileIO:
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    while True:
        descriptor, name = tempfile.mkstemp(SUFFIX, f"{os.getpid()}-", folder)
        file = FileIO(descriptor, "w")
        file.name = name
        if sys.platform != "win32":
            fcntl.flock(file, fcntl.LOCK_EX)
        if _is_linked(file):
            return file
        file.close()  # Another process deleted the file as abandoned before we locked it.


def _is_linked(file: FileIO) -> bool:
    return os.fstat(file.fileno()).st_nlink > 0


def _remove(file: FileIO | None) -> None:
    if file is None:
        return
    if sys.platform == "win32":
        file.close()
    with suppress(OSError):
        os.unlink(file.name)
    file.close()
