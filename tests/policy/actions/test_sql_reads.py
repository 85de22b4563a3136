import pytest

from policy import Context, load
from tests.policy.actions.support import as_call, gathered, rule_for

READS = [
    "select count(*), max(o.total) from orders o where o.id in (1, 2) and not (o.paid)",
    "select date_trunc('day', at), sum(n) filter (where n > 0) over (partition by k) from t",
    "with recursive n(i) as (values (1) union all select i + 1 from n) select i::numeric(4, 2) from n",
    "select cast(a as varchar(9)) from (values (1)) v(a), unnest(b) as u(c)",
    "select pg_catalog.pg_size_pretty(pg_total_relation_size('orders'))",
    "select top (5) isnull(a, 0) as [Total (USD)] from t with (nolock)",
    "select nvl(a.x, 0) from a, b where a.id = b.id(+)",
    "select group_concat(`name`) from t use index (by_name)",
    "select strftime('%Y', at), json_extract(doc, '$.a') from t",
    "select * from read_parquet('a.parquet') qualify row_number() over (order by a) = 1",
    "select 'setval(1) for update', backup, t.update from t -- lo_unlink(1)",
    "begin transaction read only; select 1; commit;",
    "explain select setval('s', 1)",
    "explain (analyze, buffers) select 1",
    "show create table orders",
    "\\d orders\nselect 1;",
]
MORE_THAN_READS = [
    "select setval('orders_id_seq', 1)",
    "select lo_unlink(1)",
    "SELECT PG_TERMINATE_BACKEND (pid) FROM pg_stat_activity",
    "select * from t where exists (select pg_catalog . \"setval\"/**/('s', 1))",
    "select * from archive_old_orders()",
    "select app.lower(name) from t",
    "select distinct on (a) purge(a) from t",
    "select E'\\'', nextval('s') --'",
    "values (set_config('role', 'admin', false))",
    "with a as (select 1) select wipe(a) as b from a",
    "explain analyse select setval('s', 1)",
    "explain analyze create table b as select 1",
    "select * from t for update",
    "select * from t for no key update skip locked",
    "select * from t lock in share mode",
    "select * from t with (updlock)",
    "select * into backup from t",
    "select a from t into outfile '/tmp/a'",
    "with gone as (delete from t where id = 1 returning *) select * from gone",
    "with a as (update only t x set n = 1 where id = 2 returning 1) select 1",
    "select get_lock('a', 1)",
    "select load_extension('a'), writefile('a', 'b')",
    "select next value for s",
    "select s.nextval from dual",
    "select dbms_pipe.purge('p') from dual",
    "select * from query('from t')",
    "select 1 exec sp_configure 'a', 1",
    "select 1 delete t",
    "select 1 shutdown",
    "select 1; begin purge_orders; end;",
    "select 1; {call purge()}",
    "select 1;\n\\copy t from a.csv",
    "select 1;\n.import a.csv t",
]


@pytest.fixture(scope="module", params=["pack", "allow-list"])
def allows(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("policy") / "policy.yaml"
    rules = "default: deny\nrules: [{id: reads, effect: allow, sql: select}]"
    path.write_text("packs: [read-only]" if request.param == "pack" else rules)
    policy = load(path)
    return lambda call: policy.judge(as_call(call), Context()).verdict == "allow"


@pytest.mark.parametrize("text", READS)
def test_a_read_is_allowed(allows, text):
    assert allows(("run_sql", {"sql": text}))


@pytest.mark.parametrize("text", MORE_THAN_READS)
def test_a_select_that_does_more_is_no_read(allows, text):
    assert not allows(("run_sql", {"sql": text}))
    assert not allows(("shell", {"command": ["psql", "-c", text]}))


@pytest.mark.parametrize(
    ("text", "operations"),
    [
        ("insert into t(a, b) values (nextval('s'), slug('x'))", {"insert"}),
        ("insert into t select pg_terminate_backend(1)", {"insert", "other"}),
        ("select notify_all('flushall')", {"select", "other"}),
    ],
)
def test_a_function_adds_no_more_than_other(text, operations):
    assert set(gathered(("run_sql", {"sql": text}), "sql")) == operations
    assert rule_for(("run_sql", {"sql": text})) == ""
