"""The commands that use a release, on queries, unpublished tables, histories and variables."""

import duckdb
import pandas as pd
import pytest

from prepline.errors import DataError, UsageError

TABLES = """
    tables:
      sales:
        from: orders
        key: [order_id]
        transform: [derive: {total: total * 2}]
        publish: false
      customers: {from: crm, key: [customer_id], load: history}
      wide:
        sql: |
          SELECT order_id AS id, customer_id, city AS "City Name", total, lpad(order_id::TEXT, 3, '0') AS code
          FROM sales JOIN customers USING (customer_id) WHERE status = 'paid'
        key: [id]
        transform: [scale: {columns: [total], method: minmax}]
      doubled: {from: wide, transform: [derive: {twice: total * 2}]}
      days: {sql: "SELECT day, sum(total) AS amount FROM orders GROUP BY day", key: [day]}
      joined:
        sql: SELECT s.order_id, s.customer_id AS buyer FROM sales s JOIN customers c ON s.customer_id = c.customer_id
      shifted: {sql: SELECT order_id + 1 AS order_id FROM sales, key: [order_id]}
      versions: {from: customers_history, transform: [derive: {loud: upper(city)}]}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, shop_in):
    project = shop_in(tmp_path_factory.mktemp("shop"), TABLES)
    project.publish()
    return project


def test_explain_follows_keys_through_a_query(project):
    explain = project.pipeline.explain
    [wide] = explain("doubled", "id=4").upstream
    assert str(wide.rows[0].origin) == "its query"
    assert {found.table: [row.origin.row for row in found.rows] for found in wide.upstream} == {
        "sales": [5],
        "customers": [4],
    }
    assert [found.rows[0].origin.row for found in explain("joined", "order_id=4").upstream] == [5, 4]
    unpaid = explain("wide", 3)
    assert (unpaid.rows, unpaid.upstream[0].rows[0].read["status"]) == ([], "open")
    assert explain("days", "2024-01-01").notes[0].endswith("this day: orders.csv, row 2; orders.csv, row 3.")


def test_explain_says_where_it_stops(project):
    shifted = project.pipeline.explain("shifted", 2)
    assert (shifted.upstream, shifted.notes[0][:39]) == ([], "The trace stops at the query of shifted")
    assert "stops at customers_history" in project.pipeline.explain("versions", "customer_id=1").notes[0]


def test_new_rows_stand_for_the_result_of_a_query(project):
    warnings, apply = [], project.pipeline.apply
    file = project.write("new.csv", "id,customer_id,City Name,total,code\n9,1,Bonn,16,731")
    assert apply("doubled", file, warn=warnings.append).to_dict("records") == [
        {"id": 9, "customer_id": 1, "City Name": "Bonn", "total": 0.5, "code": "731", "twice": 1}
    ]
    assert "stand for the result of the query of wide" in warnings[0]
    with pytest.raises(DataError, match="they lack amount"):
        apply("days", project.folder / "orders.csv")
    with pytest.raises(UsageError, match="Omit `--source`"):
        apply("wide", file, source="orders")
    history = project.pipeline.table("customers_history")
    pd.testing.assert_series_equal(
        apply("versions", history, warn=warnings.append)["loud"],
        history["city"].str.upper(),
        check_names=False,
    )


@pytest.mark.parametrize("table", ["wide", "doubled", "days", "versions"])
def test_the_printed_query_gives_the_table(project, table):
    query = project.pipeline.sql(table)
    with duckdb.connect(project.warehouse, read_only=True) as connection:
        found, stored = (connection.sql(text).df() for text in (query, f"FROM {table}"))
    pd.testing.assert_frame_equal(*(f.sort_values(f.columns[0], ignore_index=True) for f in (found, stored)))


def test_an_unpublished_table_is_refused_with_the_cause(project):
    for read in (project.pipeline.table, lambda name: project.pipeline.query(f"FROM {name}")):
        with pytest.raises(UsageError, match="publish: false"):
            read("sales")
    assert project.pipeline.learned("sales")["from"] == ["orders"]


@pytest.mark.slow
def test_commands_take_variables_and_list_partial_runs(shop):
    project = shop("""
        vars: {env: , least: }
        warehouse: ${env}.duckdb
        tables:
          t: {sql: "SELECT * FROM orders WHERE total > ${least}", key: [order_id]}
          bad: {from: orders, key: [customer_id]}
    """)
    given = ["--var", "env=dev", "--var", "least=6"]
    assert project.command("run", "--direct", "--keep-going", *given).returncode == 1
    assert "--var env=" in project.command("query", "FROM t").stderr
    assert len(project.records("query", "FROM t", *given[:2])) == 3
    assert [(run["status"], run["kept"]) for run in project.records("runs", *given)] == [("partial", 3)]
    for call in (
        ["show", "t", "--sql"],
        ["explain", "t", "2"],
        ["export", "t", "--out", "t.csv"],
        ["dashboard", "--out", "d.html"],
    ):
        result = project.command(*call, *given)
        assert result.returncode == 0, result.stderr
