"""Finds the workspace in the agent's own environment block, never in tool results or the model's text."""

import re
from functools import lru_cache

from policy.types import Role

MAX_PATH = 4096  # Linux refuses longer paths.

_STATED = re.compile(r"^[ \t-]*(?:Primary w|Current w|W)orking directory: *(\S[^\n]{0,4095})", re.MULTILINE)
_CODEX_CWD = re.compile(r"<cwd>([^<\n]{1,4096})</cwd>")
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
            found = found or _stated(text)
        elif text.lstrip().startswith("<environment_context>") and (match := _CODEX_CWD.search(text)):
            found = match[1]  # Codex sends a block of its own, and another whenever the folder changes.
    return usable_workspace(found.strip()) if found else None


def _stated(system_text: str) -> str | None:
    at = system_text.find("orking directory:")  # On a long prompt, far quicker than `_STATED` alone.
    match = _STATED.search(system_text, system_text.rfind("\n", 0, at) + 1) if at >= 0 else None
    return match[1] if match else None


@lru_cache(maxsize=1024)
def usable_workspace(path: str) -> str | None:
    """None for the root, a home or a system folder: all of those would count as the agent's to delete."""
    if len(path) > MAX_PATH:
        return None
    plain = re.sub(r"[\\/]+", "/", path).rstrip("/")
    is_absolute = re.match(r"/|[A-Za-z]:/", plain)
    if not is_absolute or {".", ".."} & set(plain.split("/")) or _NO_WORKSPACE.fullmatch(plain):
        return None
    return path
