"""Backslash escapes, as in `$'...'`, `printf` and the string literals of most languages."""

import re
import sys

_ESCAPE = re.compile(
    r"\\(?:x([0-9a-fA-F]{1,2})|u\{([0-9a-fA-F]{1,6})\}|u([0-9a-fA-F]{1,4})|U([0-9a-fA-F]{1,8})"
    r"|(?P<octal>0[0-7]{0,3}|[0-7]{1,3})|(?P<single>.))",
    re.S,
)
_SINGLE = {"n": "\n", "t": "\t", "r": "\r", "e": "\x1b", "\n": "", **{char: char for char in "\\'\"`$/"}}


def unescape(text: str) -> str:
    return _ESCAPE.sub(_character, text) if "\\" in text else text


def _character(escape: re.Match[str]) -> str:
    if escape["single"] is not None:
        return _SINGLE.get(escape["single"], escape[0])
    code = int(escape["octal"], 8) if escape["octal"] else int(escape[escape.lastindex or 0], 16)
    return chr(code) if code <= sys.maxunicode and not 0xD800 <= code <= 0xDFFF else "\ufffd"
