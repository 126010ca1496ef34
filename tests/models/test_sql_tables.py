"""A table can be a query."""

import json

import duckdb
import pytest

from prepline import Pipeline, user_sql
from prepline.commands.check import column_errors
from prepline.errors import UsageError
from prepline.spec.document import Document

pytestmark = pytest.mark.slow

QUERIES = [
    "SELECT * FROM orders WHERE status = 'paid';",
    "from Orders select day, sum(total) AS amount group by all -- by day",
    "WITH orders AS (SELECT * FROM orders WHERE total > 5) SELECT count(*) AS n FROM orders",
    "SELECT * FROM orders JOIN crm USING (customer_id)",
    "SELECT o.order_id, c.city FROM main.orders o LEFT JOIN crm AS c ON o.customer_id = c.customer_id",
    "SELECT customer_id FROM crm EXCEPT SELECT customer_id FROM orders WHERE status = 'open'",
    "SELECT DISTINCT * EXCLUDE (customer_id) FROM crm",
    "PIVOT orders ON customer_id USING sum(total) GROUP BY day",
    "SELECT * FROM orders WINDOW w AS (PARTITION BY customer_id ORDER BY day) QUALIFY row_number() OVER w = 1",
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4) FROM n JOIN orders ON i = order_id",
    "SELECT orders.order_id, e FROM orders, unnest([1, 2]) AS t(e) WHERE '{a};' <> status",
    "SELECT main.orders.total, '{{name}} $1' AS text FROM main.orders -- {{ ref('orders') }}",
    "SELECT column_name FROM (DESCRIBE crm)",
    "SELECT d FROM range(3) AS r(d)",
    "SELECT city FROM 'crm.csv' WHERE customer_id IN (SELECT customer_id FROM orders WHERE total > 6)",
    "SELECT order_id AS rowid, {'a': total} AS s FROM orders",
]


@pytest.mark.parametrize("query", QUERIES)
def test_a_query_gives_what_duckdb_gives(shop, query, monkeypatch):
    project = shop(f"sensitive: [status]\ntables: {{t: {{sql: {json.dumps(query)}}}, u: {{from: t}}}}")
    assert column_errors(project.pipeline) == []
    project.publish()
    monkeypatch.chdir(project.folder)
    with duckdb.connect() as plain:
        plain.execute("CREATE TABLE orders AS FROM 'orders.csv'; CREATE TABLE crm AS FROM 'crm.csv'")
        expected = sorted(plain.execute(query).fetchall(), key=repr)
    assert sorted(project.rows("FROM t"), key=repr) == expected
    assert sorted(project.rows("FROM u"), key=repr) == expected


def test_rows_keep_the_order_of_the_query_or_of_its_one_table(shop):
    project = shop("""
        tables:
          sorted: {sql: SELECT order_id FROM orders ORDER BY total DESC}
          last:
            sql: SELECT customer_id, -total AS loss FROM orders
            integrate: [dedupe: {by: [customer_id], keep: last}]
    """)
    project.publish()
    assert project.rows("FROM sorted") == [(4,), (3,), (2,), (1,)]
    assert project.rows("SELECT loss FROM last WHERE customer_id = 1") == [(-9,)]


def test_it_is_built_again_only_when_its_inputs_or_its_file_change(shop):
    project = shop(
        "tables: {t: {sql: t.sql}, cities: {from: crm}}", t_sql="SELECT sum(total) AS s FROM orders"
    )
    project.publish()
    project.write("crm.csv", "customer_id,city\n1,Rome")
    assert project.publish().tables["t"].details["unchanged"]
    project.write("t.sql", "SELECT max(total) AS s FROM orders")
    project.publish()
    assert project.rows("FROM t") == [(11,)]
    project.write("orders.csv", "order_id,total\n1,40")
    project.publish()
    assert project.rows("FROM t") == [(40,)]
    assert project.publish().status == "unchanged"


def test_steps_gates_splits_and_cubes_go_on_from_the_result(shop):
    project = shop("""
        tables:
          t:
            sql: SELECT order_id, city, total FROM orders JOIN crm USING (customer_id)
            key: [order_id]
            max_quarantined: 0.5
            split: {test_where: order_id = 4}
            transform: [scale: {columns: [total], method: minmax}]
            expect: {extract: [check: {where: total <> 7, on_fail: quarantine}]}
        cubes:
          c: {from: t, dimensions: {city: [city]}, measures: {n: count(*)}}
    """)
    project.publish()
    assert project.rows("SELECT order_id, total, _split FROM t") == [
        (1, 0, "train"),
        (3, 1, "train"),
        (4, 1.5, "test"),
    ]
    assert project.rows("SELECT order_id FROM quarantine.t") == [(2,)]
    assert project.pipeline.cube("c", by="city").to_numpy().tolist() == [["Bonn", 3]]


@pytest.mark.parametrize(
    ("load", "rows"),
    [("merge", [(1, 6), (2, 7), (3, 11), (4, 1)]), ("history", [(1, 6), (2, 7), (3, 11), (4, 1)])],
)
def test_its_result_can_be_merged(shop, load, rows):
    query = "SELECT customer_id, sum(total)::INT AS spent FROM orders GROUP BY ALL"
    project = shop(f"tables: {{t: {{sql: '{query}', key: customer_id, load: {load}}}}}")
    project.publish()
    project.write("orders.csv", "customer_id,total\n1,6\n4,1")
    project.publish()
    assert project.rows("FROM t ORDER BY 1") == rows
    assert project.publish().status == "unchanged"


def test_each_run_can_append_the_day_that_a_variable_names(shop):
    project = shop("""
        vars: {day: 2024-01-01}
        tables:
          t: {sql: "SELECT order_id FROM orders WHERE day = ${day}", key: order_id, load: append}
    """)
    for day in ("2024-01-01", "2024-01-03", "2024-01-01"):
        project.pipeline.run(direct=True, vars={"day": day})
    assert project.rows("FROM t ORDER BY 1") == [(1,), (2,), (4,)]


def test_an_unpublished_table_is_read_by_others_and_found_by_no_reader(shop):
    project = shop("""
        tables:
          paid: {sql: SELECT * FROM orders WHERE status = 'paid', publish: false}
          total: {sql: SELECT sum(total) AS s FROM paid}
          named: {from: crm, integrate: [join: {with: paid, using: customer_id, columns: total}]}
    """)
    listed = "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'main' ORDER BY 1"
    project.publish()
    assert project.rows(listed) == [("named",), ("total",)]
    assert project.rows("FROM total") == [(23,)]
    project.edit(", publish: false", "")
    project.publish()
    assert project.rows(listed) == [("named",), ("paid",), ("total",)]
    project.edit("'paid'}", "'paid', publish: false}")
    project.publish()
    assert project.rows(listed) == [("named",), ("total",)]


def test_descriptions_are_comments_and_follow_edits_and_rollbacks(shop):
    project = shop("""tables: {t: {from: orders, description: "It's; all", columns: {Total: In euros}}}""")
    query = """SELECT t.comment, c.comment FROM duckdb_tables() t JOIN duckdb_columns() c USING (table_oid)
        WHERE t.schema_name = 'main' AND column_name = 'total'"""
    project.publish()
    assert project.rows(query) == [("It's; all", "In euros")]
    project.edit(", columns: {Total: In euros}", "")
    assert project.publish().tables["t"].details["unchanged"]
    assert project.rows(query) == [("It's; all", None)]
    project.pipeline.rollback()
    assert project.rows(query) == [("It's; all", "In euros")]


def errors_of(project):
    try:
        return Document.read(project.file).error(column_errors(project.pipeline)).faults
    except UsageError as error:
        return error.faults


@pytest.mark.parametrize(
    ("query", "line", "words"),
    [
        ("SELECT 1\nFROM ordrs", 2, "no source or table 'ordrs'. Did you mean 'orders'?"),
        ("SELECT day,\n  totl\nFROM orders", 2, "no column 'totl'. Did you mean 'total'?"),
        (
            "SELECT 1 FROM orders o\nJOIN crm c\nON c.customer = 1",
            3,
            "no column 'customer'. Did you mean 'customer_id'?",
        ),
        ("SELECT 1 FROM orders\nJOIN crm USING (citty)", 2, "no column 'citty'. Did you mean 'city'?"),
        ("SELECT 1\nFROM raw.orders", 2, "Name it without a schema. Did you mean 'orders'?"),
        ("SELECT day,\n\n nofunction(total) FROM orders", 3, "nofunction"),
        ("-- old\nDELETE FROM orders", 2, "no SELECT"),
        ("SELECT 1 AS a;\nDROP TABLE orders", 2, "2 statements"),
        ("SELECT 1\nFROM orders WHERE (", 2, "not valid SQL"),
        ("SELECT *\nFROM {{ ref('orders') }}", 2, "Jinja"),
        ("FROM orders\nWHERE status = '{{ var(\"status\") }}'", 2, "Jinja"),
        ("FROM orders\n{% if is_incremental() %}", 2, "Jinja"),
        ("FROM orders\nWHERE day > $since", 2, "Write a variable as"),
        ("FROM orders\nWHERE day > ${since}", 2, "since is not set"),
        ('FROM orders\nWHERE status = "paid"', 2, "single quotes"),
        ("SELECT *\nFROM query_table('orders')", 2, "the name itself"),
        ("SELECT 1\nFROM orders\nWHERE status = 'paid", 3, "never closed"),
        ("FROM 'none.csv'", 1, "No files found"),
        ("SELECT *\nFROM t", 2, "reads itself"),
        ("SELECT\n'train' AS _split", 2, "prepline's own"),
    ],
)
def test_check_names_the_file_the_line_and_the_nearest_name(shop, query, line, words):
    [in_file] = errors_of(shop("tables: {t: {sql: t.sql}}", t_sql=query))
    assert f"t.sql:{line}: tables.t.sql: " in in_file
    assert words in in_file
    indented = query.replace("\n", "\n      ")
    [inline] = errors_of(shop(f"tables:\n  t:\n    sql: |\n      {indented}"))
    assert f"pipeline.yaml:{line + 4}: " in inline


def test_a_cycle_and_a_missing_file_are_refused(shop):
    [error] = errors_of(shop("tables: {a: {sql: FROM b}, b: {sql: FROM a}}"))
    assert "a → b → a" in error
    [error] = errors_of(shop("tables: {a: {sql: none.sql}}"))
    assert "none.sql cannot be read" in error


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tables: {t: {sql: models/t.sq}}", "ends in `.sql`"),
        ("include: ['*.sql']\ntables: {t: {from: crm}}", "t.sql is no YAML file"),
        ("vars: {since: 1}\ntables: {t: {sql: 'SELECT ${sinse}'}}", "Did you mean 'since'?"),
        ("tables:\n t:\n  sql: >\n   FROM orders -- all\n   WHERE total > 5\n", "Write `sql: |`"),
        ("tables:\n t:\n  sql: FROM orders -- all\n   WHERE total > 5\n", ".yaml:4: YAML joins these lines"),
        (
            "tables: {p: {sql: PIVOT orders ON status}, q: {sql: SELECT late FROM p}, t: {sql: SELECT x FROM crm}}",
            "tables.t.sql: there is no column 'x'",
        ),
    ],
)
def test_a_slip_in_the_pipeline_file_is_named(shop, text, words):
    [error] = errors_of(shop(text, t_sql="FROM orders"))
    assert words in error


def test_an_empty_included_file_and_a_last_comment_in_folded_text_are_valid(shop):
    text = "include: [later.yaml]\ntables:\n t:\n  sql: >\n   SELECT '--' AS a\n   FROM orders -- all\n"
    assert errors_of(shop(text, later_yaml="# Nothing yet")) == []


def test_a_variable_may_hold_what_looks_like_jinja(shop):
    assert errors_of(shop("""vars: {v: "{{ var('x') }}"}\ntables: {t: {sql: "SELECT ${v} AS a"}}""")) == []


def test_sensitive_values_do_not_become_the_names_of_columns(shop):
    project = shop("sensitive: city\ntables: {t: {sql: 'PIVOT (SELECT city AS town FROM crm) ON town'}}")
    assert "'town', which is sensitive" in errors_of(project)[0]
    assert "'town', which is sensitive" in project.run().error
    project.edit("ON town", "ON town IN (Bonn)")
    project.publish()
    assert project.rows("FROM t") == [(2,)]


@pytest.mark.parametrize(
    ("query", "keeps"),
    [
        ("WITH a AS (FROM (FROM orders) WHERE total > 1) FROM a", True),
        ("WITH a AS (FROM orders WHERE customer_id IN (SELECT customer_id FROM crm)) FROM a", False),
    ],
)
def test_a_subquery_in_a_condition_may_reorder_rows_also_within_a_cte(query, keeps):
    assert user_sql.keeps_order(user_sql.parse_query(query)) is keeps


def test_a_sensitive_column_need_not_come_through_the_query(shop):
    assert shop("sensitive: [city]\ntables: {t: {sql: SELECT customer_id FROM crm}}").publish().warnings == []


def test_a_unit_test_needs_no_rows_of_a_source_that_is_only_referred_to(shop):
    project = shop("""
        tables:
          t:
            sql: SELECT customer_id FROM orders
            expect: {extract: [references: {column: customer_id, to: crm.customer_id}]}
            tests: [{given: {orders: [{customer_id: 9}]}, gives: [{customer_id: 9}]}]
    """)
    assert project.pipeline.test().ok


def test_python_takes_queries_and_their_files(shop):
    project = shop("tables: {}", t_sql="SELECT count(*) AS n FROM orders")
    tables = {"t": {"sql": "t.sql"}, "u": {"sql": "SELECT n + 1 AS m FROM t"}}
    pipeline = Pipeline(root=project.folder, sources={"orders": "orders.csv"}, tables=tables)
    pipeline.run(direct=True)
    assert pipeline.query("FROM u")["m"].tolist() == [5]


def test_a_query_inherits_the_split_and_the_target_that_it_selects(shop):
    project = shop(
        """
        tables:
          split: {from: orders, key: order_id, target: y, split: {test_where: order_id > 2}}
          t: {sql: FROM split, key: order_id, transform: [scale: {columns: [numeric], method: minmax}]}
        """,
        orders_csv="order_id,x,y\n1,0,5.5\n2,10,7.5\n3,30,9.5",
    )
    project.publish()
    assert project.rows("SELECT x, y FROM t") == [(0, 5.5), (1, 7.5), (3, 9.5)]


def test_a_fold_is_held_out_through_a_query(shop):
    project = shop("""
        tables:
          scaled: {from: orders, key: order_id, split: {folds: 4}, transform: [scale: {columns: total, method: minmax}]}
          t: {sql: "SELECT order_id, total, _fold FROM scaled"}
    """)
    project.publish()
    [(fold,)] = project.rows("SELECT _fold FROM t WHERE order_id = 4")
    held = project.pipeline.table("t", fold=fold).set_index("order_id")
    assert (held["total"][4], held["_split"][4]) == (1.5, "test")


@pytest.mark.parametrize(
    ("columns", "matched"), [("*", 0), ("* EXCLUDE (_split)", 4), ("customer_id, day", 4)]
)
def test_a_query_that_leaves_the_split_out_may_join_versions_from_after_its_time(shop, columns, matched):
    project = shop(f"""
        tables:
          customers: {{from: crm, key: customer_id, load: history}}
          split: {{from: orders, split: {{test_where: order_id = 4}}}}
          t:
            sql: SELECT {columns} FROM split
            integrate: [join: {{with: customers_history, using: customer_id, as_of: day, columns: city}}]
    """)
    project.publish()
    assert project.rows("SELECT count(city) FROM t") == [(matched,)]


def test_a_null_key_in_the_result_blocks(shop):
    report = shop('tables: {t: {sql: "SELECT nullif(order_id, 1) AS k FROM orders", key: [k]}}').run()
    assert report.status == "blocked"
    assert "it is missing in 1 row." in report.error
