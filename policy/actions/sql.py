"""The operations in SQL text, and their counterparts in MongoDB, Cypher and ORM code."""

import re
from collections.abc import Callable, Iterator
from functools import cache

from policy.actions import unknowns
from policy.actions.budget import Budget
from policy.actions.sql_effects import has_side_effects

# Each general operation, and the particular ones that it includes.
_FAMILIES = {
    "select": (),
    "insert": (),
    "update": ("update-all",),
    "delete": ("delete-all",),
    "truncate": (),
    "create": (),
    "alter": ("drop-column",),
    "drop": ("drop-database", "drop-schema", "drop-table"),
    "grant": (),
    "other": (),
}
OPERATIONS = frozenset(_FAMILIES).union(*_FAMILIES.values())
_FIRST_WORDS = {
    **{
        word: word for word in ("select", "insert", "update", "delete", "truncate", "create", "alter", "drop")
    },
    **dict.fromkeys(("with", "show", "describe", "desc", "explain", "values", "table"), "select"),
    **dict.fromkeys(("replace", "upsert", "merge", "copy", "load"), "insert"),
    **dict.fromkeys(("grant", "revoke"), "grant"),
}
_NEUTRAL_WORDS = frozenset({"", "begin", "start", "commit", "rollback", "end", "use", "go"})
_SIDE_EFFECT = "side-effect"  # Becomes `other`. Unlike an unknown first word, it counts under either quoting.
# Only the start or end of a transaction. Oracle's `BEGIN purge(); END` runs code.
does_nothing = re.compile(
    r"[\s()]*+(?:use\s++\S++|(?:begin|start|commit|rollback|end|go|transaction|tran|work|deferred|immediate"
    r"|exclusive|isolation|level|read|only|write|committed|uncommitted|repeatable|serializable|deferrable|not"
    r"|with|consistent|snapshot|and|no|chain|\d++|,|\s++)*+)\s*+",
    re.I,
).fullmatch
# Commands of psql and sqlite3 that write, or run something.
_has_acting_command = re.compile(
    r"(?:\\(?:copy|gexec|ir?|include\w*+|lo_(?!list)\w++|o|out|w|write|password)"
    r"|^[ \t]*+\.(?:import|restore|read|save|backup|clone|output|once|load))(?!\S)",
    re.I | re.M,
).search

_COMMENT = r"--[^\n]*+|/\*(?!!).*?(?:\*/|\Z)"
# Databases disagree on backslashes, `#` and quoting, so text with any of them is read both ways.
_STANDARD = re.compile(rf"""{_COMMENT}|'[^']*+'|"[^"]*+"|\$(\w{{0,30}}+)\$.*?(?:\$\1\$|\Z)""", re.S)
_MYSQL = re.compile(
    r"""(?:--\s|#)[^\n]*+|/\*(?!!).*?(?:\*/|\Z)|'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?|`[^`]*+`""", re.S
)
_is_ambiguous = re.compile(r"[\\#`]|--\S").search
_STATEMENT_END = re.compile(r";|^[ \t]*+(?:go[ \t\r]*+$|[\\.][a-z][^\n;]*+)|/\*!\d*+|\*/", re.I | re.M)
_first_word = re.compile(r"[\s(]*+(\w*+)").match
_runs_its_strings = re.compile(r"(?:^|;)\s*+(?:do|exec(?:ute)?|prepare)\b|\b(?:sp_exec|dblink)", re.I).search
_builds_statements = re.compile(r"'(?:drop|truncate) [\w \"`]{0,30}+(?:' ?\|\||', |%I)", re.I).search
_CHANGE = re.compile(
    r"\b(?:drop\s++(?:(?:foreign|external)\s++)?(?P<dropped>database|keyspace|schema|owned|table)\b"
    r"|(?P<truncate>truncate\s++(?!\())|(?P<delete>delete\s++(?:\w++\s++)?from\b)"
    r"|(?P<update>update\s++[\w.]++\s++set\b)|(?P<insert>insert\s++into\b|\binto\s++(?!@)))",
    re.I,
)
_TABLE_NAMED = re.compile(
    r"\s*+(?:create\s++(?:temp\w*+\s++)?table|drop\s++table|truncate(?:\s++table)?|delete\s++from)"
    r"\s++(?!if\b)([\w.]++)\s*+(?:\(|as\b|$)",
    re.I,
)
_may_change = re.compile(r"\b(?:delete|update|into)\b", re.I).search
_changes_rows = re.compile(r"\b(?:insert\s++into|delete\s++from|update\s++[\w.]++\s++set)\b", re.I).search
_is_analyzed = re.compile(r"\banaly[sz]e\b", re.I).search
_has_filter = re.compile(r"(?<![.:$@])\b(?:where|limit)\b", re.I).search
_DROPPED = {"database": "drop-database", "keyspace": "drop-database", "table": "drop-table"}
_loses_columns = re.compile(
    r"\s*+(?:alter\b.*?\bdrop\s++"
    r"(?!(?:constraint|index|key|primary|foreign|default|not|check|identity|expression)\b)"
    r"|drop\s++(?:type|domain|extension)\b.*\bcascade\b)",
    re.I | re.S,
).match
# A change with no condition, or with tests of columns against values, joined by AND. These need no parser.
_VALUE = r"(?:'\d*+'|[1-9][\d.]*+|now\(\)|\?|[$:]\w++|%s)"
_TEST = rf"(?!true\b|not\b)[a-z_][\w.]*+\s*+[=<>]\s*+{_VALUE}"
_is_plain_change = re.compile(
    r"\s*+(?:delete\s++from\s++[\w.]++|update\s++[\w.]++\s++set\b(?:\s*+\w++\s*+=\s*+"
    rf"(?:{_VALUE}|\w++)\s*+,?)++)\s*+(?:\bwhere\s++{_TEST}(?:\s++and\s++{_TEST})*+\s*+)?",
    re.I,
).fullmatch
_MAX_PREAMBLE = 2000  # Characters in which the first word is looked for, past any comments.
_MAX_PARSED = 4096  # Characters of one statement. The parser takes about 2.5 µs for each.
_MAX_PARSES = 50
_NOT_SQL = {
    "drop-database": re.compile(r"\b(?:drop_?database|flush(?:all|db))\b", re.I),
    "drop-table": re.compile(
        r"\.drop\(\s*+\)|\b(?:drop_?collection|drop_all|drop_?table)\b|\.sync\(\s*+\{\s*+force: ?true", re.I
    ),
    "update-all": re.compile(r"\.(?:update_many|updateMany)\(\s*+\{\s*+\}\s*+,"),
    "delete-all": re.compile(
        r"\.(?:delete_many|deleteMany|remove)\(\s*+\{\s*+\}\s*+[,)]|\.deleteMany\(\s*+\)|\.objects\.all\(\)\.delete\("
        r"|\b[A-Z]\w*+(?:\.all|\.unscoped)?\.(?:delete|destroy)_all\b|::truncate\(|->truncate\(\)"
        r"|\.query(?:\(\w++\))?\.delete\(|(?i:match\s*+\(\w++(?::\w++)?\)\s*+(?:detach\s++)?delete\b)"
    ),
}


def covered_by(operation: str, is_strict: bool) -> tuple[str, ...]:
    """Denying `delete` denies `delete-all` too, but allowing `delete` does not allow `delete-all`."""
    return (operation,) if is_strict else (operation, *_FAMILIES.get(operation, ()))


def starts_like_sql(text: str) -> bool:
    word = _word_at_start(_STANDARD.sub(" ", text[:_MAX_PREAMBLE]))
    return word in _FIRST_WORDS or word in ("begin", "start", "use", "do", "set", "exec", "execute")


def operations(text: str, budget: Budget) -> tuple[str, ...]:
    text = unknowns.ANY.sub("unknown", text)
    found = dict.fromkeys(_statement_operations(text, _STANDARD, budget))
    if _is_ambiguous(text):
        found |= dict.fromkeys(op for op in _statement_operations(text, _MYSQL, budget) if op != "other")
    if "other" in found:
        found |= dict.fromkeys(code_operations(text))
    return tuple(dict.fromkeys("other" if each == _SIDE_EFFECT else each for each in found))


def code_operations(code: str) -> tuple[str, ...]:
    return tuple(operation for operation, pattern in _NOT_SQL.items() if pattern.search(code))


def _statement_operations(text: str, quoting: re.Pattern[str], budget: Budget) -> Iterator[str]:
    strings: dict[str, int] = {}

    def blank(found: re.Match[str]) -> str:
        """Equal strings get equal stand-ins, so that `'a' = 'a'` is still seen to hold."""
        if found[0][0] in "-/#":
            return " "
        number = strings.setdefault(found[0], len(strings))
        if found[0][0] in '"`':
            return f" name{number} "
        return "'%'" if found[0] == "'%'" else f"'{number}'"  # `LIKE '%'` holds for every row.

    bare = quoting.sub(blank, text)
    if _has_acting_command(bare):
        yield _SIDE_EFFECT
    parses = 0
    created: set[str] = set()
    for statement in _STATEMENT_END.split(bare):
        budget.spend(1)
        word = _word_at_start(statement)
        if _does_more(statement, word):
            yield _SIDE_EFFECT
        if table := _TABLE_NAMED.match(statement):
            if word == "create":
                created.add(table[1].lower())
            elif table[1].lower() in created:  # Made a moment ago, so it holds nothing of value.
                yield "delete" if word == "truncate" else _FIRST_WORDS[word]
                continue
        if word in ("delete", "update", "with") and parses < _MAX_PARSES and _needs_parser(statement):
            parses += 1
            budget.spend(len(statement) // 2)
            if not _parser.cache_info().currsize:  # The parser is yet to be imported.
                budget.expect_a_wait()
            if (changes := _parser()(statement)) is not None:
                yield from changes or ["select"]
                continue
        yield from _by_keywords(statement, word)
    if _runs_its_strings(bare) or (strings and "select" in bare.lower() and _builds_statements(text)):
        with budget:
            for string in strings:
                yield from _statement_operations(_unquoted(string), quoting, budget)


def _does_more(statement: str, word: str) -> bool:
    """Whether a statement may do more than its first word says."""
    if word in _NEUTRAL_WORDS:
        return not does_nothing(statement)
    if word in ("show", "describe", "desc") and "(" not in statement:
        return False
    kind = _FIRST_WORDS.get(word)
    is_run = kind in ("select", "insert", "update", "delete") and not _is_plan(statement, word)
    return is_run and has_side_effects(statement, is_read=kind == "select" and not _changes_rows(statement))


def _is_plan(statement: str, word: str) -> bool:
    return word == "explain" and not _is_analyzed(statement)


def _unquoted(string: str) -> str:
    """`x` for `'x'` and for `$tag$x$tag$`."""
    return string.split("$", 2)[-1].rsplit("$", 2)[0] if string[0] == "$" else string[1:-1]


def _needs_parser(statement: str) -> bool:
    return len(statement) <= _MAX_PARSED and bool(_may_change(statement)) and not _is_plain_change(statement)


@cache
def _parser() -> Callable[[str], list[str] | None]:
    from policy.actions.sql_tree import row_changes  # sqlglot takes 0.2 s to import.

    return row_changes


def _by_keywords(statement: str, word: str) -> Iterator[str]:
    """For statements that keywords alone classify, and for those that the parser cannot read."""
    if word not in _NEUTRAL_WORDS and word != "drop":
        yield _FIRST_WORDS.get(word, "other")
    if _loses_columns(statement):
        yield "drop-column"
    if _is_plan(statement, word) or word in ("create", "grant", "revoke", "show"):
        return
    is_filtered = _has_filter(statement) is not None
    changes = [_change(found, is_filtered) for found in _CHANGE.finditer(statement)]
    yield from changes or (["drop"] if word == "drop" else [])


def _change(found: re.Match[str], is_filtered: bool) -> str:
    kind = found.lastgroup or ""
    if kind == "dropped":
        return _DROPPED.get(found[kind].lower(), "drop-schema")
    return f"{kind}-all" if kind in ("delete", "update") and not is_filtered else kind


def _word_at_start(text: str) -> str:
    found = _first_word(text)
    return found[1].lower() if found else ""
