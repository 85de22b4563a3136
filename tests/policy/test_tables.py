"""`tables`, `reads_tables` and `writes_tables`. The SQL is only ever judged."""

import pytest

from policy import ConfigError
from tests.policy.judging import call, context, policy, sh, verdict


def rules(matcher, effect="deny"):
    default = "deny" if effect == "allow" else "allow"
    return policy(f"disable: [default]\ndefault: {default}\nrules: [{{id: r, effect: {effect}, {matcher}}}]")


def query(text):
    return call("execute_sql", sql=text)


SECRET = rules("tables: salaries")
LISTED = rules("tables: [orders, items, 'report_*']", "allow")

NAMED = [
    "select * from salaries",
    'SELECT * FROM "Salaries"',
    "select * from `hr`.`salaries`",
    "select * from `project.hr.salaries`",
    "select top 5 * from [hr].[dbo].[SALARIES] with (nolock)",
    "select * from[salaries]",
    "select * from 'salaries'",
    "select * from/**/hr . salaries orders",
    "select * from only salaries",
    "select * from orders o, salaries s",
    "select * from orders o left join salaries s on s.id = o.id",
    "select * from (orders join salaries using (id))",
    "select (select max(x) from salaries) from orders",
    "select * from orders where exists (select 1 from salaries)",
    "select * from orders, lateral (select * from salaries) s",
    "select * from orders where id in salaries",
    "select id from orders union all table salaries",
    "select * from orders where id in 'salaries'",
    "table salaries",
    "select array(select x from salaries) from orders",
    "select array[(select x from salaries)] from orders",
    "with orders as (select * from salaries) select * from orders",
    "with salaries as (select * from salaries) select * from salaries",
    'with "Salaries" as (select 1) select * from salaries',
    "with a as (select * from salaries), salaries as (select 1) select * from a",
    "select * from (with salaries as (select 1) select * from salaries) a, salaries",
    "with salaries as (select 1) delete from salaries",
    "select 1 from orders; select 2 from salaries;",
    "select 1 from orders\nGO\nselect 2 from salaries",
    "insert into orders select * from salaries",
    "explain analyze select * from salaries",
    "describe salaries",
    "show columns from salaries",
    "select * from salaries@link",
    "copy salaries to stdout",
    "copy (select * from salaries) to stdout",
    "create view orders as select * from salaries",
    "create table orders (like salaries)",
    "alter table salaries rename to orders",
    "grant select on salaries to intern",
    "drop table orders, salaries",
    "select 'a\\', x from salaries -- ' from orders",
    "select 'a\\'', x from salaries -- ' from orders",
    "select 1 --1 from salaries",
    "select * from orders -- x\r, salaries",
    "select * from orders # '\n, salaries -- '",
]
UNTOLD = [
    "select * from orders /*!, salaries */",
    "select * from orders /* /* */ ' */, salaries -- '",
    "select 1 as [a'], x from salaries --'] from orders",
    'select * from U&"s\\0061laries"',
    "select query_to_xml('select * from sal' || 'aries', true, true, '') from orders",
    "select * from orders, dblink('x', 'select 1') as t(a int)",
    "select * from orders, pay_of(7)",
    "select hr.lower(x) from orders",
    "select hr.sum(x) from orders",
    "select * from identifier('salaries')",
    "select * from table('salaries')",
    "select * from `hr.sal*`",
    "select * from :name",
    "select 1 from orders delete from salaries",
    "select 1 from orders; call pay(1)",
    "do $$ begin execute 'select 1'; end $$",
    "exec('select * from ' + @t)",
    "create function f() returns int as 'select 1' language sql",
    "truncate orders cascade",
    "delete orders output deleted.* into salaries",
    "select * from orders cross apply salaries",
    "drop schema hr cascade",
    "select * from orders where (",
    "select * from orders where a = 'open",
    "select * from orders where " + "(" * 3000 + "1" + ")" * 3000,
]
ONLY_LISTED = [
    "select salaries from orders as salaries where note = 'from salaries' -- join salaries",
    "SELECT count(*), date_trunc('day', at), extract(year from at) FROM Public.ORDERS group by 2",
    "with salaries as (select * from orders) select * from salaries join items using (id)",
    "with recursive t(n) as (select 1 from orders union select n + 1 from t) select * from t",
    "begin; set local statement_timeout = 5; update orders set a = 'it''s' where id = $1; commit;",
    "select `a b` from `orders` where b = 'it\\'s' limit 1, 2",
    "select top 3 [a b] from [dbo].[orders]",
    "select data #>> '{a}', tags[1], array['x'], a::text from orders where b like 'C:\\'",
    "select * from report_2026, generate_series(1, 3), unnest(tags) where url = 'https://x' for update",
    "insert into orders (a, b) values (%s, %(b)s) on conflict (a) do update set b = excluded.b",
    "insert into orders (a) values (1) on duplicate key update a = 2",
    "insert or replace into orders values (?, ?)",
    "replace into orders values (1)",
    "pragma table_info('orders'); show create table `items`",
    "--the latest\nselect * from orders --all of them",
    "update o set a = 1 from orders o where id = 2",
    "insert into orders (a, b) values " + ", ".join(f"({n}, 'n{n}')" for n in range(20_000)),
]


def short(value):
    return str(value)[:60]


@pytest.mark.parametrize("text", NAMED + UNTOLD, ids=short)
def test_a_table_that_is_or_may_be_used_meets_a_deny_and_no_allow(text):
    assert verdict(SECRET, query(text)) == "deny r"
    assert verdict(LISTED, query(text)) == "deny default.deny"


@pytest.mark.parametrize("text", NAMED, ids=short)
def test_a_named_table_is_told(text):
    assert "salaries" in SECRET.explain(query(text), context()).actions[0].description.partition("tables")[2]


@pytest.mark.parametrize("text", ONLY_LISTED, ids=short)
def test_other_names_are_no_tables(text):
    assert (verdict(SECRET, query(text)), verdict(LISTED, query(text))) == ("allow", "allow")


def test_the_model_is_told_when_tables_cannot_be_told():
    assert "plain SQL" in SECRET.judge(query("call pay(1)"), context()).reason
    assert "plain SQL" not in SECRET.judge(query("table salaries"), context()).reason


@pytest.mark.parametrize(
    ("text", "is_read", "is_written"),
    [
        ("select * from t", True, False),
        ("insert into t values (1)", False, True),
        ("insert into t (a) values (1) returning *", True, True),
        ("insert into u select * from t", True, False),
        ("select * into t from u", False, True),
        ("update u set a = t.a from t where t.id = u.id", True, False),
        ("update x set a = 1 from t x", True, True),
        ("update u join t on u.id = t.id set t.a = 1", True, True),
        ("delete x from t x join u on u.id = x.id", True, True),
        ("delete from u using t where u.id = t.id", True, False),
        ("delete from u where id in (select id from t)", True, False),
        ("with d as (delete from t returning *) select * from d", True, True),
        ("with c as (select * from t) delete from c", True, True),
        ("merge into t using u on t.id = u.id when matched then update set a = 1", True, True),
        ("merge into u using t on t.id = u.id when matched then delete", True, False),
        ("create table u as select * from t", True, False),
        ("create index i on t (a)", False, True),
        ("truncate u, t", False, True),
        ("drop table if exists t", False, True),
        ("copy t from stdin", False, True),
        ("copy t (a) to stdout", True, False),
    ],
)
def test_reads_and_writes(text, is_read, is_written):
    found = [verdict(rules(f"{key}_tables: t"), query(text)) != "allow" for key in ("reads", "writes")]
    assert found == [is_read, is_written]


@pytest.mark.parametrize(
    ("pattern", "text", "may", "surely"),
    [
        ("hr.pay", "table hr.pay", True, True),
        ("hr.pay", "table pay", True, False),
        ("hr.pay", "table db.hr.pay", True, False),
        ("hr.pay", "table shop.pay", False, False),
        ("pay", "table hr.pay", True, False),
        ("public.*", "table pay", True, True),
        ("hr.*", "table HR.pay", True, True),
        ("hr.*", "table pay", False, False),
        ("hr.*", "use hr; table pay", True, False),
        ("hr.*", "set search_path to shop, hr", True, False),
        ("pay", "set search_path = hr; table pay", True, False),
        ("*", "table a.b.c", True, True),
        ("*", "call f()", True, False),
    ],
)
def test_schemas(pattern, text, may, surely):
    assert (verdict(rules(f"tables: '{pattern}'"), query(text)) != "allow") == may
    assert (verdict(rules(f"tables: '{pattern}'", "allow"), query(text)) == "allow") == surely


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("psql -c 'select * from salaries'", "deny r"),
        ("docker exec db mysql -e 'select * from salaries'", "deny r"),
        ("sqlite3 app.db <<EOF\n.mode csv\nselect * from salaries;\nEOF", "deny r"),
        ("sqlite3 app.db <<EOF\n.mode csv\nselect * from orders;\nEOF", "allow"),
        ("echo 'table salaries' > q.sql; psql -f q.sql", "deny r"),
        ("echo 'table orders' > q.sql; psql -f q.sql", "allow"),
        ("psql -f unseen.sql", "deny r"),
        ('psql -c "select * from $TABLE"', "deny r"),
        ('T=orders; psql -c "select * from $T"', "allow"),
        ("psql -c '\\copy salaries to out.csv'", "deny r"),
        ("psql -c '\\dt'", "allow"),
        ("sqlite3 app.db .dump", "deny r"),
        ("pg_dump app", "deny r"),
        ("grep salaries schema.sql", "allow"),
        ("""python -c "import sqlite3; sqlite3.connect('a').execute('select * from salaries')" """, "deny r"),
        ("""python -c "import sqlite3; sqlite3.connect('a').execute('select * from orders')" """, "allow"),
        ("""python -c "import sqlite3; sqlite3.connect('a').execute(input())" """, "deny r"),
        ("""python -c "import pandas; pandas.read_sql('salaries', url)" """, "deny r"),
        ("""node -e "require('pg').pool.query('select * from ' + name)" """, "deny r"),
        ("""node -e "/a/.exec(line)" """, "allow"),
    ],
)
def test_clients_and_code(command, expected):
    assert verdict(SECRET, sh(command)) == expected


def test_unless_lists_the_tables_that_pass():
    only = rules("tables: '*', unless: {tables: orders}")
    answers = [verdict(only, query(text)) for text in ("table orders", "select * from orders, x", "call f()")]
    assert answers == ["allow", "deny r", "deny r"]


@pytest.mark.parametrize(
    ("matcher", "error"), [("tables: 'a,b'", "is not a table"), ("reads_tables: a", "would allow any change")]
)
def test_faults(matcher, error):
    with pytest.raises(ConfigError, match=error):
        rules(matcher, "allow")
