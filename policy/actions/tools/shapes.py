"""The policy's `tools:` section, which says what the arguments of a tool are."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from msgspec import Struct

from policy.actions.globs import has_wildcard

Names = str | list[str] | None


class ToolShape(Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """Each key names the argument that holds such a thing; `a.b` is `b` inside `a`. `{}` is plain data."""

    command: Names = None
    powershell: Names = None
    python: Names = None
    javascript: Names = None
    sql: Names = None
    url: Names = None
    reads: Names = None
    sends: Names = None
    writes: Names = None
    deletes: Names = None
    content: Names = None
    patch: Names = None
    workdir: Names = None

    def roles(self) -> list[tuple[str, str]]:
        """Pairs of a role and the name of an argument that has it."""
        given = ((role, getattr(self, role) or []) for role in ToolShape.__struct_fields__)
        return [
            (role, name) for role, names in given for name in ([names] if isinstance(names, str) else names)
        ]


class Tools:
    """Shapes by tool name or glob. A name also stands for that tool behind a server's prefix."""

    def __init__(self, shapes: Mapping[str, ToolShape]) -> None:
        self._exact = {name.lower(): shape for name, shape in shapes.items()}
        self._globs = [(name, shape) for name, shape in self._exact.items() if has_wildcard(name)]

    def shape_of(self, tool: str) -> ToolShape | None:
        if not self._exact:
            return None
        names = (tool.lower(), tool.lower().rpartition("__")[2])
        for name in names:
            if name in self._exact:
                return self._exact[name]
        return next((shape for glob, shape in self._globs for name in names if fnmatchcase(name, glob)), None)
