"""The tables that a step's SQL reads and writes. What cannot be told counts as the table `UNTOLD`."""

import re
from collections.abc import Callable, Iterator
from functools import cache

from policy.actions import sql, unknowns
from policy.actions.step import Step
from policy.actions.unknowns import UNTOLD

Use = tuple[str, bool]  # A table's dotted name in lower case, and whether it is written.

MAX_PARSED = 100_000  # Characters of one step's distinct statements, without their literals.
MAX_STATEMENT = 20_000
_ANYTHING = [(UNTOLD, False), (UNTOLD, True)]

_SHARED = r"/\*.*?(?:\*/|\Z)|`[^`]*+`|\[[^\]\[]{0,128}+\]"
_REMARK = (
    r"--(?i:(?!from|join|into|table|union)[\w ])++(?![^\n])"  # No comment to MySQL, but it names no table.
)
# Databases disagree on where strings and comments end, so the text is read both ways.
_LEXERS = (
    re.compile(
        rf"""{_SHARED}|--[^\n\r]*+|(?:'[^']*+')++|(?:"[^"]*+")++|(?<![\w$])\$(\w{{0,30}}+)\$.*?(?:\$\1\$|\Z)|(?P<open>['"].*+)""",
        re.S,
    ),
    re.compile(
        rf"""{_SHARED}|(?:--\s|#)[^\n]*+|{_REMARK}|-{{3,}}+(?=\s*+\n)|(?:'(?:[^'\\]++|\\.)*+')++|(?:"(?:[^"\\]++|\\.)*+")++|(?P<open>['"].*+)""",
        re.S,
    ),
)
_BROKEN = "\0"  # Stands for a quote that is never closed.
_HIDDEN = " ; ? ; "  # Stands for a token that some database reads in yet another way. It parses in none.
_has_own_quoting = re.compile(
    r"""(?<![\w'"])(?:u&['"]|n?q'[\[({<!|]|e'[^']*\\')|'''\w|\"\"\"\w""", re.I
).search
_opens_something = re.compile(r"""['";#]|--|/\*""").search
_is_name = re.compile(r"[a-z_][\w./-]{0,200}", re.I).fullmatch
_LITERAL = r"(?:'[^']*+'|[-+]?\d[\d.]*+|null|true|false|default|\?)"
_ROW = rf"\(\s*+{_LITERAL}(?:\s*+,\s*+{_LITERAL})*+\s*+\)"
_MORE_ROWS = re.compile(rf"(?<=\))(?:\s*+,\s*+{_ROW})++", re.I)
_ONE_ROW = re.compile(rf"\bvalues\s*+{_ROW}", re.I)
_DASHES_FIRST = re.compile(r"(^|;)\s*+--")
_COMPARED = re.compile(rf"(=\s*+){_LITERAL}(?!\w)|(\bin\s*+)(?={_ROW})\([^)]*+\)", re.I)
_PARAMETER = re.compile(r"%(?:\(\w++\))?s\b")
_STATEMENT_END = re.compile(r";|^[ \t]*+go[ \t\r]*+$", re.I | re.M)
# Commands of psql and sqlite3 that only set the output's form or list names.
_CLIENT_SETTING = re.compile(
    r"^[ \t]*+(?:\\(?:d[a-z]{0,2}\+?|l\+?|x|timing|pset|q)|\.(?:tables|schema|mode|headers?|width|quit|exit))"
    r"(?:[ \t]++[\w.*]++)*+[ \t\r]*+(?:;|$)",
    re.M,
)
_PLAN = re.compile(r"\s*+explain\s++(?:\([\w\s,]*+\)|analy[sz]e\b|verbose\b|query\s++plan\b|\s++)*+", re.I)
_TABLE_QUERY = re.compile(r"(^|\(|\b(?:union|all|except|intersect)\b)\s*+table\s++(?=[\w\"])", re.I)
_REPLACE = re.compile(r"^\s*+(?:replace|upsert)\s++into\b", re.I)
_chooses_schema = re.compile(
    r"\s*+(?:use\s++(?:schema\s++|database\s++)?|set\s++(?:local\s++|session\s++)?(?:search_path|schema)"
    r"\s*+(?:to\b|=)?)([\w\s,.'\"]++)",
    re.I,
).fullmatch
_names_no_table = re.compile(
    r"\s*+(?:vacuum|show\s++(?:full\s++)?\w++|(?:savepoint|release|rollback\s++to)(?:\s++\w++){1,2}"
    r"|set\s++(?:local\s++|session\s++)?(?:names|time\s++zone|timezone|\w*timeout|nocount)\b[\w\s=']*+)\s*+",
    re.I,
).fullmatch
_describes = re.compile(
    r"\s*+(?:show\s++(?:create\s++table|(?:full\s++)?(?:columns|index(?:es)?|keys)\s++(?:from|in))\s++"
    r"|pragma\s++(?:table_x?info|index_list|foreign_key_list)\s*+\()([\w.'\" ]++)\)?\s*+",
    re.I,
).fullmatch
_DUMPERS = frozenset({"pg_dump", "pg_dumpall", "mysqldump", "mariadb-dump", "mysqlpump"})
_LOADERS = frozenset({"pg_restore", "mysqlimport", "dropdb", "bcp"})
_uses_database = re.compile(
    r"\b(?:sqlite3?|psycopg2?|asyncpg|pymysql|MySQLdb|mysql2?|mariadb|sqlalchemy|duckdb|pyodbc|pymssql|oracledb"
    r"|snowflake|bigquery|knex|prisma|sequelize|django\.db|read_sql\w*+|to_sql)\b|\.cursor\(|['\"](?:pg|postgres)['\"]"
).search
_skips_sql = re.compile(r"\.(?:read_sql\w*+|to_sql|executemany|copy_\w++|iterdump|prepare|objects)\b").search
_is_call = re.compile(r"\s*+call\s++[\w.]++\s*+\(", re.I).match


def tables(step: Step) -> tuple[str, ...]:
    return tuple(dict.fromkeys(tables_read(step) + tables_written(step)))


def tables_read(step: Step) -> tuple[str, ...]:
    return _found(step, "reads tables")


def tables_written(step: Step) -> tuple[str, ...]:
    return _found(step, "writes tables")


@cache
def parser() -> Callable[[str], tuple[Use, ...]]:
    """A policy with `tables:` calls this as it loads, since sqlglot takes 0.2 s to import."""
    from policy.actions.sql_names import uses_in

    return uses_in


def _found(step: Step, fact: str) -> tuple[str, ...]:
    if step.found is None or fact not in step.found:
        uses = dict.fromkeys(_uses_of(step))
        step.note("reads tables", tuple(name for name, is_written in uses if not is_written))
        step.note("writes tables", tuple(name for name, is_written in uses if is_written))
    return step.found[fact] if step.found else ()


def _uses_of(step: Step) -> Iterator[Use]:
    queries = step.queries
    if step.program in _DUMPERS:
        yield UNTOLD, False
    elif step.program in _LOADERS or (step.sql and not queries):  # The latter is an ORM's or MongoDB's.
        yield from _ANYTHING
    elif step.code and not _uses_database(step.code):
        queries = tuple(filter(sql.starts_like_sql, queries))  # `pattern.exec(line)` is no query.
    elif step.code and (not queries or _skips_sql(step.code)):
        yield from _ANYTHING
    elif not (queries or step.program):
        given = (step.call.arguments.get(name) for name in ("sql", "query", "statement"))
        queries = tuple(text for text in given if isinstance(text, str) and _is_call(text))
    statements = dict.fromkeys(statement for text in queries for statement in _statements(text))
    room = MAX_PARSED
    for statement in statements:
        room -= len(statement)
        if room < 0 or len(statement) > MAX_STATEMENT:
            yield from _ANYTHING
            return
        yield from (uses := _uses_in(statement))
        if statement != "?" and (UNTOLD, True) in uses:  # No other table could change a verdict now.
            return


def _statements(text: str) -> Iterator[str]:
    """The statements of each reading. One that a database would refuse counts only if no reading is whole."""
    if unknowns.ANY.search(text) or _has_own_quoting(text):
        yield "?"
        text = unknowns.ANY.sub("unknown", text)
    text = _CLIENT_SETTING.sub(";", text)
    is_any_whole = False
    for reading in dict.fromkeys(lexer.sub(_plain_token, text) for lexer in _LEXERS):
        if "//" in reading:  # A comment in Snowflake.
            yield "?"
        reading = _ONE_ROW.sub("VALUES (1)", _MORE_ROWS.sub("", _PARAMETER.sub("1", reading)))
        reading = _DASHES_FIRST.sub(rf"\1{_BROKEN}", reading).replace("--", "- - ")  # To MySQL, `--1` is 1.
        reading = _COMPARED.sub(
            lambda found: "= 1" if found[1] else "IN (1)", reading
        )  # So repeats are equal.
        pieces = [piece for piece in _STATEMENT_END.split(reading) if piece.strip()]
        whole = [piece for piece in pieces if _BROKEN not in piece and piece.count("(") == piece.count(")")]
        is_any_whole |= len(whole) == len(pieces)
        yield from whole
    if not is_any_whole:
        yield "?"


def _plain_token(found: re.Match[str]) -> str:
    """A comment, string or quoted name, in a form that every dialect reads alike."""
    token = found[0]
    first, inner = token[0], token[1:-1]
    if found["open"]:
        return _BROKEN
    if first == "/":  # MySQL runs `/*! ... */`, and PostgreSQL nests comments.
        return _HIDDEN if token.startswith(("/*!", "/*M!")) or "/*" in token[2:-1] else " "
    if first in "-#":
        return " "
    if first in "'$":  # SQLite takes a string for a table's name.
        return token if first == "'" and _is_name(inner) else "''"
    if first == "[":  # A name in SQL Server and SQLite, and an array or an index elsewhere.
        if inner.count("'") % 2 or inner.count('"') % 2 or _opens_something(re.sub("['\"]", "", inner)):
            return _HIDDEN
        before = found.string[max(found.start() - 6, 0) : found.start()].lower()
        is_index = re.search(r"(?:array\s?|(?<!from)(?<!join)(?<!into)[\w)\]\"])$", before)
        return token if is_index or not re.fullmatch(r"[\w .-]+", inner) else f'"{inner}"'
    if first == "`" and _opens_something(inner):
        return _HIDDEN
    return '"' + (re.sub(r"[^\w .*$-]", "_", inner) or "_") + '"'


def _uses_in(statement: str) -> list[Use] | tuple[Use, ...]:
    if statement.strip() == "?":
        return _ANYTHING
    if chosen := _chooses_schema(statement):  # `hr.` stands for the schema itself.
        return [(f"{name}.", False) for name in re.findall(r"[\w.]++", chosen[1].lower())]
    if sql.does_nothing(statement) or _names_no_table(statement):
        return ()
    if described := _describes(statement):
        statement = f"SELECT * FROM {described[1]}"
    if plan := _PLAN.match(statement):
        statement = statement[plan.end() :]
    return parser()(_REPLACE.sub("INSERT INTO", _TABLE_QUERY.sub(r"\1 SELECT * FROM ", statement)))
