"""What a SELECT may do besides reading: call functions, take locks, draw from sequences."""

import re
from fnmatch import translate
from functools import cache

from policy.actions import tables

# The statement comes without comments, and with stand-ins for its strings and quoted names.
_CALL = re.compile(r"(?<![\w$.])([\w$]++(?:\s*+\.\s*+[\w$]++)*+)\s*+\(|\.\s*+(\w++)\s*+\(")
_COLUMNS = r"\([\w\s,]*+\)"
# Names before a bracket that call nothing: `AS t(a)`, `) t(a)`, `WITH t(a) AS (`, `::numeric(4)`, `id(+)`.
_NO_CALL = re.compile(
    rf"\bas\s++\[[^\]]{{0,128}}+\]|(?:\b(?:as|tablesample)\s++|::\s*+)\w++\s*+(?=\()|\(\+\)"
    rf"|(?<=\))\s*+[a-z]\d?\s*+{_COLUMNS}"
    rf"|\b\w++\s*+{_COLUMNS}(?=\s*+as\s*+(?:(?:not\s++)?materialized\s*+)?\()",
    re.I,
)
_acts_by_syntax = re.compile(
    r"\bfor\s++(?:no\s++key\s++|key\s++)?(?:update|share)\b|\block\s++in\s++share\b"
    r"|\b(?:updlock|xlock|tablockx|holdlock)\b|\.\s*+nextval\b|\bnext\s++value\s++for\b|\bnextval\s++for\b"
    # SQL Server needs no semicolon before the next statement.
    r"|(?<![\w.@$])(?:(?:exec|execute|kill|alter|create|grant|revoke|deny|drop|dbcc|backup|restore|merge|insert"
    r"|update|delete|disable|writetext|updatetext)\s++(?!(?:from|as|is|in|and|or|desc|asc|like|not|on|where)\b)"
    r"[\w@#\['(]|(?:shutdown|reconfigure)\s*+(?:$|with\b))|\bexec(?:ute)?\s*+\(",
    re.I,
).search
_TRUSTED_SCHEMAS = ("pg_catalog.", "safe.")


@cache
def _names(section: str) -> tuple[frozenset[str], re.Pattern[str]]:
    words = " ".join(tables.load("sql.yaml")[section].values()).split()
    return frozenset(words), re.compile("|".join(translate(word) for word in words if "*" in word))


def _is_among(section: str, name: str) -> bool:
    names, globs = _names(section)
    return name in names or globs.match(name) is not None


def is_pure(function: str) -> bool:
    return _is_among("pure", function)


def _mentions_acting(statement: str) -> bool:
    """Spares a large INSERT the search for calls."""
    return any(name.rstrip("*") in statement for name in _names("acting")[0])


def has_side_effects(statement: str, *, is_read: bool) -> bool:
    """A read may call only what is known to be pure. A change may call all but what is known to do more."""
    if is_read and _acts_by_syntax(statement):
        return True
    if "(" not in statement or not (is_read or _mentions_acting(statement.lower())):
        return False
    called = {_name_of(found) for found in _CALL.finditer(_NO_CALL.sub(",", statement))}
    if is_read:
        return not all(name.isdigit() or is_pure(name) for name in called)
    return any(_is_among("acting", name) for name in called)


def _name_of(call: re.Match[str]) -> str:
    """A function of another schema keeps its prefix: `app.lower` can be anything."""
    name = "".join((call[1] or f".{call[2]}").lower().split())
    return name.partition(".")[2] if name.startswith(_TRUSTED_SCHEMAS) else name
