"""Tells a search for one plain setting, such as `LOG_LEVEL`, from one that may print a secret."""

import re
from collections.abc import Sequence

from policy.actions.verbs import kinds_of

_NAME = re.compile(r"\^?([A-Z][A-Z0-9]*+(?:_[A-Z0-9]++)*+)(=?)")
_GROUP = re.compile(r"\^?\(([\w|]++)\)(=?)")
_MAX_PATTERN = 500


def are_plain_settings(patterns: Sequence[str]) -> bool:
    return bool(patterns) and all(
        len(pattern) <= _MAX_PATTERN and all(map(_is_plain, _alternatives(pattern))) for pattern in patterns
    )


def _alternatives(pattern: str) -> list[str]:
    if group := _GROUP.fullmatch(pattern):
        return [name + group[2] for name in group[1].split("|")]
    return re.split(r"\\?\|", pattern)


def _is_plain(pattern: str) -> bool:
    """A lone word needs its `=`, because `PORT` also finds `SUPPORT_TOKEN`."""
    if not (name := _NAME.fullmatch(pattern)):
        return False
    words = name[1].lower().split("_")
    is_whole = len(words) > 1 or bool(name[2])
    return is_whole and "setting" in kinds_of(words[-1]) and "secret" not in kinds_of(*words)
