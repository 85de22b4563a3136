"""Finds the workspace in the agent's own environment block, never in tool results or the model's text."""

import re

from policy.types import Role

_STATED = re.compile(r"^[ \t-]*(?:Primary w|Current w|W)orking directory: *(\S[^\n]*)", re.MULTILINE)
_CODEX_CWD = re.compile(r"<cwd>([^<\n]+)</cwd>")
_NO_WORKSPACE = re.compile(
    r"""(?:[a-z]:|/mnt/[a-z])?/?
      | (?:[a-z]:|/mnt/[a-z])?/(?:home|users)(?:/[^/]+)?
      | /(?:root|usr|var|opt|srv|mnt|media|volumes|private|tmp|usr/local|var/lib|var/log|var/root)
      | /(?:etc|bin|sbin|lib\w*|boot|dev|proc|sys|run|system|private/etc|usr/(?:s?bin|lib\w*))(?:/.*)?
      | [a-z]:/(?:windows|program\ ?(?:files|data))[^/]*(?:/.*)?""",
    re.IGNORECASE | re.VERBOSE,
)


def stated_workspace(preamble: list[tuple[Role, str]]) -> str | None:
    found = None
    for role, text in preamble:
        if role == "system":
            if not found and "orking directory:" in text and (match := _STATED.search(text)):
                found = match[1]
        elif text.lstrip().startswith("<environment_context>") and (match := _CODEX_CWD.search(text)):
            found = match[1]  # Codex sends a block of its own, and another whenever the folder changes.
    return usable_workspace(found.strip()) if found else None


def usable_workspace(path: str) -> str | None:
    """None for the root, a home or a system folder: all of those would count as the agent's to delete."""
    plain = re.sub(r"[\\/]+", "/", path).rstrip("/")
    is_absolute = re.match(r"/|[A-Za-z]:/", plain)
    if not is_absolute or {".", ".."} & set(plain.split("/")) or _NO_WORKSPACE.fullmatch(plain):
        return None
    return path
