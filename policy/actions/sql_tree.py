"""Asks a real SQL parser the one thing that keywords cannot tell: does a change reach every row?"""

import logging
from operator import eq, ge, gt, le, lt, ne

import sqlglot
from sqlglot import exp

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # It would quote statements that it cannot read.

_NARROWING = (exp.Where, exp.Limit, exp.Offset, exp.Group)
_COMPARISONS = {"eq": eq, "neq": ne, "gt": gt, "gte": ge, "lt": lt, "lte": le}


def row_changes(statement: str) -> list[str] | None:
    """The operations of a statement that change rows, or None if it does not parse."""
    try:
        tree = sqlglot.parse_one(statement, read="postgres")
        changes = [_operation(node) for node in tree.find_all(exp.Delete, exp.Update, exp.Insert, exp.Into)]
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    return None if isinstance(tree, exp.Command) else changes


def _operation(node: exp.Expression) -> str:
    if isinstance(node, exp.Insert | exp.Into):
        return "insert"
    kind = "delete" if isinstance(node, exp.Delete) else "update"
    where = node.args.get("where")
    is_narrowed = node.args.get("limit") or node.find(exp.Join) or (where and not _always_holds(where.this))
    return kind if is_narrowed else f"{kind}-all"


def _always_holds(condition: exp.Expression) -> bool:
    match condition:
        case exp.Paren():
            return _always_holds(condition.this)
        case exp.Or() | exp.And():
            either_or_both = any if isinstance(condition, exp.Or) else all
            return either_or_both(map(_always_holds, (condition.this, condition.expression)))
        case exp.Boolean() | exp.Literal():
            return condition.this not in (False, "0")
        case exp.In(this=exp.Column(name=name), args={"query": exp.Subquery(this=exp.Select() as select)}):
            return select.named_selects == [name] and _selects_all_of_target(select)
        case exp.Like():
            return bool(condition.expression.name == "%")
        case exp.Not(this=exp.Is(this=column, expression=exp.Null())):
            return _is_id(column)
        case exp.Is(this=column, expression=exp.Null()):
            return bool(condition.args.get("negate")) and _is_id(column)
    if (compare := _COMPARISONS.get(condition.key)) is None:
        return False
    left, right = condition.this, condition.expression
    if isinstance(left, exp.Literal) and isinstance(right, exp.Literal):
        return bool(compare(left.name, right.name))
    if _is_id(left) and right.sql() in ("0", "-1"):
        return compare in (gt, ge, ne)
    return left == right and compare in (eq, ge, le)


def _selects_all_of_target(select: exp.Select) -> bool:
    change = select.find_ancestor(exp.Delete, exp.Update)
    if change is None:
        return False
    targets = [change.this] if change.this else change.args.get("tables") or []  # T-SQL leaves out FROM.
    names = [table.name for table in select.find_all(exp.Table)]
    return names == [target.name for target in targets] and not select.find(*_NARROWING)


def _is_id(column: exp.Expression) -> bool:
    return isinstance(column, exp.Column) and column.name.lower() == "id"
