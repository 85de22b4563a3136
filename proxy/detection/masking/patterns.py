"""Passwords in the URLs, SQL, code and settings of a call, and the signs that a line is worth parsing."""

import re

from proxy.detection import credentials
from proxy.detection.masking.names import STEMS, is_written_out, may_be_secret
from proxy.detection.masking.programs import ENTRIES, NO_PASSWORDS, Program
from proxy.detection.masking.words import VALUE_OPTIONS
from proxy.detection.scanner import Pattern

HINT = "hint"

_is_code = re.compile(
    r"(?i)[a-z_]*(pass|pw|secret|hash|val)[a-z_]*$|[a-z]*+([_.][a-z]++)++$|(bytes|int|bool|any|text|\w*str)$"
).match


_is_field_name = re.compile(
    r"(?i).*(pass|name|mail|user|login|host|port|token| ).*|[a-z]++(_[a-z]++)++"
).fullmatch


def _is_plain_value(value: str) -> bool:
    """Without quotes, the name of a variable or a type is code."""
    return may_be_secret(value) and not _is_code(value)


def _is_given_value(value: str) -> bool:
    """In `f("password", x)`, x is the password, unless it is the name of one more field."""
    return may_be_secret(value) and not _is_field_name(value)


def _is_token(user: str) -> bool:
    return credentials.is_random(user) or (is_written_out(user) and len(re.findall(r"\d++", user)) > 2)


_QUOTE = r"""\\?["']"""
_STRING = r"""(?:\\?"([^"\\\n]+)\\?"|'([^'\n]+)')"""
_ANY_STRING = r"""(?:\\?"[^"\n]*"|'[^'\n]*'|[\w.]+)"""
_SQL_STRING = r"""(?:N?'((?:[^'\n]|'')+)'|\\?"([^"\\\n]+)\\?")"""
_BARE = r"""[^\s"'`\\,;&|<>(){}\[\]]"""
_NAME = r"(?i:pass(?:word|wd|phrase)|(?:\b|_)(?:pass|pwd?|psk))"
_LOGS_IN = r"(?:(?i:\.login|auth|authenticate|credentials?|simple_bind\w*)\(|\bauth ?= ?\()"
_CONNECTS = r"(?i:connect(?:ion)?|create_?\w*user|\b(?:sequelize|pdo|mysqli|ftp))\("

_PASSWORDS = {
    is_written_out: (
        # SQL
        rf"(?i:\bidentified\s+(?:with\s+\S+\s+)?by\s+(?:password\s+)?)(?:{_SQL_STRING}|(\w[\w$#]*)\s*;)",
        rf"(?i:\b(?:alter|create)\s+(?:user|role|login)\b[^;]*?\bpassword\s*=?\s*){_SQL_STRING}",
        rf"(?i:\bset\s+password\b[^=;\n]*=\s*(?:password\s*\()?){_SQL_STRING}",
        # Code that logs in with a user and a password.
        rf"{_LOGS_IN}{_ANY_STRING}, *{_STRING}",
        rf"{_CONNECTS}{_ANY_STRING}, *{_ANY_STRING}, *{_STRING}",
        # Connection strings without a scheme, and a line of `.pgpass`.
        r"\w:([^\s:@]+)@(?:tcp|unix)\(|jdbc:oracle:\w+:\w+/([^\s@]+)@",
        rf"""(?m)(?:^|["'])[\w.*-]+:(?:\d{{4,5}}|\*):[\w*-]+:[A-Za-z*][\w*-]*:({_BARE}+)""",
        # The answer to a prompt, in a script for `expect`.
        r"""(?i:password)[^\n;]{0,12}[\s;{)]+(?:\w+\.)?send(?:line)?[ (](?:-- )?\\?["']([^"'\\\n]+)""",
        rf"(?i:(?:set_?|check_?|with_?)password)\({_STRING}",
    ),
    _is_given_value: (rf"""{_NAME}\]?{_QUOTE}(?:\)\.(?:fill|type|send_?[kK]eys)\(|, *){_STRING} *\)""",),
    may_be_secret: (
        rf'{_NAME}" +value={_STRING}',
        rf"{_NAME}(?:{_QUOTE}\]?)?[ \t]*(?::=|=>|[:=])[ \t]*{_QUOTE}(\w[^\"'\\\n]*){_QUOTE}",
    ),
    _is_plain_value: (
        rf"\bu=\w+,p=({_BARE}+)",
        rf"(?m)^[ \t+-]*[\w.-]*{_NAME}(?:: +| += +)({_BARE}+)[ \t\r]*$",
        rf"[?&]\w*{_NAME}=({_BARE}+)",
    ),
}

_GAP = r"""[\s"',\[]"""
_LINE = r"(?:[^\n]|[\\`^|,\[] *\r?\n)*?"
_SECRET_NAME = rf"(?i:(?:{STEMS})(?:word|wd|phrase|code|d|entials?|orization)?s?(?:[_-]?\d|[_-][a-z]+)?)"
_PASSWORD_NAME = r"(?i:pass(?:word|wd|phrase|code)?|pwd?|psk)"
_READS_ONE = rf"(?:login|secrets?|(?:set|put|add|create) \S*{_PASSWORD_NAME})"
_NAMES_ONE = rf"(?:secret|SecureString|{_PASSWORD_NAME})"
_VALUE_OPTION = rf"(?:{VALUE_OPTIONS.replace(' ', '|')})\b"
_USER = rf"{_GAP}(?:[-/][uU]|--?user(?:name)?|(?:--)?login){_GAP}"
_P = rf"[-/][pP]{_GAP}"


def _use_of(names: str, program: Program) -> str:
    """The program's name, and later in the line a word that may lead to its password."""
    either = "|".join(map(re.escape, names.split()))
    name = rf"""(?:^|[\s"'/\\;&|(`])(?i:(?:{either})(?:\.exe)?)"""
    words = " ".join(
        (program.options, program.joined, program.logins, program.stdin, *program.operands)
    ).split()
    if "*" in words or program.connect_string:
        return rf"""{name}(?:[\s"';)]|$)"""
    spelt = (
        f"-[A-Za-z]*{word[1]}" if re.fullmatch("-.", word) else f"(?i:{re.escape(word)})" for word in words
    )
    return rf"{name}(?:{_GAP}{_LINE})?{_GAP}(?:{'|'.join(spelt)})"


_HINTS = (
    rf"""(?:^|{_GAP})--?[\w.-]*{_SECRET_NAME}(?:-stdin)?(?:{_GAP}|$)""",
    rf"{_SECRET_NAME}\]?=[^=\s]|(?i:(?:\bpass|[/-]\w*pass\w*):)\S",
    rf"(?i:\b(?:set|setx|setenv|config|env|modify)) [^\n(]*{_SECRET_NAME}{_GAP}",
    rf"{_USER}(?:{_LINE}{_GAP})?{_P}|{_GAP}{_P}{_LINE}{_USER}| /[pP]:",
    rf"(?m)^[ \t]*[\w.-]*{_PASSWORD_NAME} +\S+[ \r]*$|-{_PASSWORD_NAME} |{_PASSWORD_NAME} +[^\s=(]*\d",
    rf"{_NAMES_ONE}{_LINE}{_VALUE_OPTION}|{_VALUE_OPTION}{_LINE}{_NAMES_ONE}",
    r":\S+ *\| *base64",
    rf"{_GAP}(?:-u|--[a-z-]*(?:user|auth|creds|credentials?))(?:=|{_GAP}+)[^\s:%,]*[:%,]",
    rf"\|{_LINE} {_READS_ONE}\b|\b{_READS_ONE} {_LINE}<<",
    *(_use_of(names, program) for names, program in ENTRIES.items() if program != NO_PASSWORDS),
)

PATTERNS = (
    *credentials.PATTERNS,
    Pattern("url-password", r"://([\w.~%-]{12,})(?::(?:x-oauth-basic)?)?@[\w\[]", _is_token),
    *(Pattern("password", regex, check) for check, regexes in _PASSWORDS.items() for regex in regexes),
    *(Pattern(HINT, regex) for regex in _HINTS),
)
