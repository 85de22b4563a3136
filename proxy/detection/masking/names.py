"""Which names of options, variables and fields announce a secret, and which values can be one."""

import re
from functools import lru_cache

from proxy.detection import credentials

# Every name that `names_secret` accepts holds one of these.
STEMS = (
    "pass|pw|psk|secret|token|cred|auth|cookie|pin|otp|cv[vc]"
    "|(?:api|access|secret|private|signing|encryption|master|account)[_.-]?key"
)

_is_password_name = re.compile(
    r"(pass(word|wd|phrase|code)?|pwd?|psk)s?(_?\d|_(confirm(ation)?|again|repeat|value|plain|new|old))?$"
).search
_is_other_name = re.compile(
    r"(by|com|sur|over|under|tres|ask|get|low|high|band|multi|one|two|first|second|render|proxy)_?pass$"
    r"|^(no|ask|use|with|without|skip|has|is|show|prompt|need|needs|generate|random|allow|check)_"
    r"|^(oldpwd|passes)$"
).search
_is_path = re.compile(r"[~.]*+/[\w./-]*+$|[A-Za-z]:\\|@[\w./-]++$|\w++://|(env|file|fd):|stdin$").match
_is_setting = re.compile(r"(?i)(yes|no|on|off|\d{1,2}|-{1,2}[a-z][a-z-]*+(=.*)?)$").match


def _words_of(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name[-64:]).lower().strip("_")


@lru_cache(4096)
def names_password(name: str) -> bool:
    """As `--admin-password`, `PGPASS`, `-storepass` and `rootpw` do, but not `--ask-pass`."""
    words = _words_of(name)
    return bool(_is_password_name(words)) and not _is_other_name(words)


@lru_cache(4096)
def names_secret(name: str) -> bool:
    words = _words_of(name)
    return names_password(name) or (credentials.is_secret_name(words) and not _is_other_name(words))


def is_written_out(value: str) -> bool:
    """Not a variable, a command or a stand-in from a manual."""
    return bool(value.strip()) and "`" not in value and credentials.is_literal(value)


def may_be_secret(value: str) -> bool:
    """For a value that only a name points to, which may as well be a switch or say where the secret is."""
    is_path = _is_path(value) and not credentials.is_random(value)
    return len(value) > 2 and is_written_out(value) and not (is_path or _is_setting(value))
