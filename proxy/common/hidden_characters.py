"""Spells out the characters that hide or reorder text, so that a call looks like what it is."""

import re

_MAYBE_HIDDEN = re.compile(r"[^ -~\n\t]")
# Python counts these as printable, but they show as nothing: fillers and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u2800\u3164\uffa0\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def visible(text: str) -> str:
    """`text` with its hidden characters as escapes. Line breaks and tabs stay."""
    return text if _is_visible(text) else _MAYBE_HIDDEN.sub(_escaped, text)


def _is_visible(text: str) -> bool:
    return text.isprintable() and (text.isascii() or not _BLANK.search(text))


def _escaped(found: re.Match[str]) -> str:
    return found[0] if _is_visible(found[0]) else ascii(found[0])[1:-1]
