"""The default of `max_open_megabytes`, from the memory limit of the container that the proxy runs in."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

WITHOUT_LIMIT = 2048  # MiB.
PROCESS_MEGABYTES = 192  # For a process itself, its caches and its part of the console.
SMALLEST = 32
_UNLIMITED = 1 << 60  # cgroup v1 writes a huge number where v2 writes "max".


def default_megabytes(workers: int, root: Path = Path("/")) -> int:
    """A quarter of what remains is left for brief copies, and for what the allocator keeps."""
    limit = min(_limits(root), default=_UNLIMITED)
    if limit >= _UNLIMITED:
        return WITHOUT_LIMIT
    return max(SMALLEST, ((limit >> 20) // workers - PROCESS_MEGABYTES) * 3 // 4)


def _limits(root: Path) -> Iterator[int]:
    """Those of this process's group and of each group above it. A container may see only the top one."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):
                yield int((root / "sys/fs/cgroup" / mount / folder / name).read_text())
