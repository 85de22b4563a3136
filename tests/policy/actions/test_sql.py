from itertools import product

import pytest

from policy.actions import sql
from policy.actions.budget import Budget
from policy.actions.sql_tree import row_changes
from policy.types import DeadlineExceeded

FAR_OFF = float("inf")


def test_the_parser_agrees_on_every_statement_that_is_judged_without_it():
    changes = [
        "delete from a.t",
        "update t set a = 1",
        "UPDATE t SET a=b, limits = '0'",
        "update t set a = :limit",
    ]
    tests = ["id = 7", "id > 0", "id > 1", "id <> 0", "1 = 1", "a = a", "true", "not a = '0'", "a < now()"]
    joined = [" ".join(parts) for parts in product(tests, ["and", "or"], tests)]
    conditions = ["", *(f" where {condition}" for condition in tests + joined)]
    plain = [text for text in map("".join, product(changes, conditions)) if not sql._needs_parser(text)]
    assert len(plain) > 30
    for statement in plain:
        assert set(sql.operations(statement, Budget(0))) - {"update", "delete"} == (
            set(row_changes(statement)) - {"update", "delete"}
        ), statement


def test_loading_the_parser_waits_for_a_caller_with_no_deadline():
    sql._parser.cache_clear()
    assert "delete" in sql.operations("delete from t where id = 7", Budget(FAR_OFF))
    with pytest.raises(DeadlineExceeded):
        sql.operations("delete from t where 1 = 1", Budget(FAR_OFF))
    for deadline in (0, FAR_OFF):
        assert sql.operations("delete from t where 1 = 1", Budget(deadline)) == ("delete-all",)


@pytest.mark.parametrize(("source", "operation"), [("users", "delete-all"), ("leavers", "delete")])
def test_a_delete_may_leave_out_from(source, operation):
    assert row_changes(f"DELETE users WHERE id IN (SELECT id FROM {source})") == [operation]
