"""The tables that one SQL statement reads and writes, by a real parser. Imported only for `tables:` rules."""

import logging
from collections.abc import Iterator
from functools import lru_cache

import sqlglot
from sqlglot import exp

from policy.actions.sql_effects import is_pure
from policy.actions.unknowns import UNTOLD

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # It would quote statements that it cannot read.

Use = tuple[str, bool]  # A table's dotted name in lower case, and whether it is written.
ANYTHING: tuple[Use, ...] = ((UNTOLD, False), (UNTOLD, True))

_DIALECTS = ("postgres", "tsql", "sqlite", "mysql", "snowflake")
_ROW_CHANGES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
_DEFINITIONS = (exp.Create, exp.Drop, exp.Alter, exp.TruncateTable, exp.Grant, exp.Revoke, exp.Comment)
_UNDERSTOOD = (exp.Query, exp.Values, exp.Describe, exp.Copy, exp.Analyze, *_ROW_CHANGES, *_DEFINITIONS)
_KINDS_WITH_TABLES = ("", "TABLE", "VIEW", "INDEX", "COLUMN")  # Not a function, a trigger or a whole schema.
# The parser takes these for names where a database would start a query or another statement.
_KEYWORDS = frozenset({"table", "delete", "update", "insert", "merge", "truncate", "drop", "exec", "execute"})


@lru_cache(maxsize=256)
def uses_in(statement: str) -> tuple[Use, ...]:
    """The statement comes without comments, and with all quoted names in double quotes."""
    for dialect in _DIALECTS:
        try:
            tree = sqlglot.parse_one(statement, read=dialect)
            if isinstance(tree, _UNDERSTOOD):
                return tuple(dict.fromkeys(_uses(tree)))
        except Exception:  # noqa: BLE001 - on odd text the parser also raises errors that are not its own
            continue
    return ANYTHING


def _uses(tree: exp.Expr) -> Iterator[Use]:
    if _hides_tables(tree):
        yield from ANYTHING
    tables = [table for table in tree.find_all(exp.Table) if not isinstance(table.this, exp.Func)]
    real = {id(table): table for table in tables if not _is_common_table(table)}
    written: list[exp.Table] = []
    for change in tree.find_all(exp.Into, exp.Copy, *_ROW_CHANGES, *_DEFINITIONS):
        for target in _targets(change):
            behind = _behind(target, change, real)
            written += behind or [target]
            if behind or not _reads_its_target(change):
                real.pop(id(target), None)
    yield from ((_name(table), False) for table in real.values())
    yield from ((_name(table), True) for table in written)
    for test in tree.find_all(exp.In):  # SQLite's `x IN users`.
        if isinstance(field := test.args.get("field"), exp.Column):
            yield ".".join(part.name for part in field.parts).lower(), False
        elif isinstance(field, exp.Literal):
            yield field.name.lower(), False


def _hides_tables(tree: exp.Expr) -> bool:
    """Whether the statement runs code, or reaches tables that it does not name."""
    if isinstance(tree, _DEFINITIONS) and tree.text("kind").upper() not in _KINDS_WITH_TABLES:
        return True
    if isinstance(tree, exp.TruncateTable) and (
        tree.args.get("is_database") or str(tree.args.get("option")).upper() == "CASCADE"
    ):
        return True
    return any(map(_is_opaque, tree.walk()))


def _is_opaque(node: exp.Expr) -> bool:
    if isinstance(node, exp.Anonymous):
        if node.name.lower() == "table":  # Snowflake's `TABLE('name')`.
            return True
        schema = node.parent.this.name if isinstance(node.parent, exp.Dot) else ""
        schema = node.parent.db if isinstance(node.parent, exp.Table) else schema
        return schema.lower() not in ("", "pg_catalog") or not is_pure(node.name.lower())
    if isinstance(node, exp.Identifier):
        return not node.quoted and node.name.lower() in _KEYWORDS
    if isinstance(node, exp.Returning):  # SQL Server's `OUTPUT ... INTO t`.
        return bool(node.args.get("into"))
    if isinstance(node, exp.Lateral):
        return isinstance(node.this, exp.Identifier | exp.Column)
    return isinstance(node, exp.Command | exp.TableFromRows)


def _name(table: exp.Table) -> str:
    parts = table.parts
    name = ".".join(part.name for part in parts).lower().partition("@")[0]  # Oracle's `t@link`.
    is_plain = all(isinstance(part, exp.Identifier) for part in parts) and "*" not in name
    return name if name and is_plain else UNTOLD


def _is_common_table(table: exp.Table) -> bool:
    """Whether a WITH that is in scope defines the name. Databases differ on case, so it must be the same."""
    if table.db or not isinstance(table.this, exp.Identifier):
        return False
    spelling = table.name, table.this.quoted
    node: exp.Expr = table
    while parent := node.parent:
        if isinstance(parent, exp.With):
            visible = parent.expressions[: (node.index or 0) + bool(parent.args.get("recursive"))]
        else:
            clause = parent.args.get("with_")
            visible = clause.expressions if clause and clause is not node else []
        if any((each.alias, each.args["alias"].this.args.get("quoted")) == spelling for each in visible):
            return True
        node = parent
    return False


def _targets(change: exp.Expr) -> list[exp.Table]:
    if isinstance(change, exp.Copy) and not change.args.get("kind"):  # COPY ... TO
        return []
    if isinstance(change, _DEFINITIONS):  # All but the tables that it copies from or refers to.
        sources = (exp.Query, exp.Reference, exp.LikeProperty, exp.Clone)
        return [table for table in change.find_all(exp.Table) if not table.find_ancestor(*sources)]
    named = change.args.get("tables") or [change.this]
    heads = [each.this if isinstance(each, exp.Schema) else each for each in named if each]
    # MySQL's `UPDATE a JOIN b` may change either, and Oracle's `UPDATE (SELECT ...)` what it selects.
    return [table for head in heads for table in head.find_all(exp.Table)]


def _behind(target: exp.Table, change: exp.Expr, real: dict[int, exp.Table]) -> list[exp.Table]:
    """What a change through an alias or a WITH may reach, as in `DELETE u FROM users u`."""
    if _is_common_table(target):
        return [target, *real.values()]
    if target.db or not isinstance(change, exp.Update | exp.Delete):
        return []
    own = (table for table in real.values() if table.find_ancestor(exp.Query, *_ROW_CHANGES) is change)
    return [table for table in own if table is not target and table.alias.lower() == target.name.lower()]


def _reads_its_target(change: exp.Expr) -> bool:
    """An UPDATE or DELETE tells what it matched, and a table that is renamed can be read by its new name."""
    if isinstance(change, exp.Insert):
        return bool(change.args.get("returning") or change.args.get("conflict"))
    return isinstance(change, exp.Update | exp.Delete | exp.Merge | exp.Alter | exp.Grant)
