"""The files that a patch changes, in Codex's format or as a unified diff."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from policy.actions.shell.interpreter import Shell

_HEADER = re.compile(
    r"^(?:[ \t]*+\*\*\* (?P<verb>Add File|Update File|Delete File|Move to): *+(?P<path>[^\r\n]++)"
    r"|--- (?:a/)?(?P<old>[^\t\r\n]++)[^\n]*+\n\+\+\+ (?:b/)?(?P<new>[^\t\r\n]++))",
    re.M,
)
_ADDED_LINE = re.compile(r"^\+([^\n]*+\n?)", re.M)


def apply_patch(shell: "Shell", patch: str) -> None:
    headers = list(_HEADER.finditer(patch))
    ends = [header.start() for header in headers[1:]] + [len(patch)]
    previous = ""
    for header, end in zip(headers, ends, strict=False):
        step = shell.trace.step("", "local")
        path = (header["path"] or header["new"]).strip()
        if header["verb"] == "Delete File" or path == "/dev/null":
            shell.trace.delete(step, shell.path(header["old"] or path))
            continue
        if header["verb"] == "Move to" and previous:
            shell.trace.delete(step, shell.path(previous))
        added = "".join(_ADDED_LINE.findall(patch, header.end(), end))
        shell.write(step, path, added, partly=header["verb"] != "Add File" and header["old"] != "/dev/null")
        previous = path
