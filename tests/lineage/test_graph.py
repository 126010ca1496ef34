"""What a table reads decides when it is built, and when it is built again."""

import json

import pytest
from projects import OneTable

from prepline.spec.document import SpecError


def items(folder, **table):
    """The table `t` has items of orders, and comes before `orders` in the file."""
    project = OneTable(folder, "items.csv", **table)
    project.spec["sources"]["o"] = "orders.csv"
    project.spec["tables"]["orders"] = {"from": "o"}
    project.write("items.csv", "item,order_id", "1,1")
    project.write("orders.csv", "id", "1")
    return project


def test_a_check_names_a_table_and_runs_again_when_that_changes(tmp_path):
    project = items(tmp_path, expect={"extract": [{"check": "order_id IN (SELECT id FROM orders)"}]})
    project.run()
    project.run("unchanged")
    project.write("orders.csv", "id", "2", "3")
    assert "order_id IN (SELECT id FROM orders)" in project.run("blocked").error


@pytest.mark.parametrize("load", ["replace", "append"])
@pytest.mark.parametrize(
    "named",
    ["orders", "o", "main.orders AS a", '"orders"', "'orders.csv'", "orders.csv", "read_csv('orders.csv')"],
)
def test_a_subquery_does_not_go_stale(tmp_path, named, load):
    project = items(
        tmp_path, load=load, transform=[{"derive": {"n": f"item * (SELECT sum(id) FROM {named})"}}]
    )
    project.run()
    project.run("unchanged")
    project.write("orders.csv", "id", "2", "3")
    project.run()
    assert project.rows("n") == [(5,)]


def test_a_filter_may_correlate_its_subquery_and_apply_reads_the_release(tmp_path):
    steps = [
        {"filter": {"where": "EXISTS (SELECT * FROM orders WHERE orders.id = order_id)"}},
        {"derive": {"n": "(WITH few AS (FROM orders LIMIT 9) SELECT count(*) FROM few)"}},
    ]
    project = items(tmp_path, clean=steps)
    project.add("items.csv", "2,7")
    project.run()
    assert project.rows("item, n") == [(1, 1)]
    assert project.pipeline().apply("t", tmp_path / "items.csv")["n"].tolist() == [1, 1]


def test_an_unknown_name_and_a_cycle_are_refused(tmp_path):
    project = items(tmp_path, clean=[{"filter": {"where": "order_id IN (FROM ordres)"}}])
    with pytest.raises(SpecError, match=r"no source or table 'ordres'\. Did you mean 'orders'"):
        project.pipeline()
    project.table["clean"] = [{"filter": {"where": "order_id IN (SELECT id FROM orders)"}}]
    project.spec["tables"]["orders"]["from"] = "t"
    with pytest.raises(SpecError, match="t → orders → t"):
        project.pipeline()


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ('"Age (years)" + 1', "unchanged"),
        ("'now()'", "unchanged"),
        ("age(DATE '2024-01-01', DATE '2020-01-01')", "unchanged"),
        ("(SELECT count(*) FROM range(3))", "unchanged"),
        ("age(DATE '2020-01-01')", "published"),
        ("current_date", "published"),
        ("today()", "published"),
        ("random()", "published"),
        ("(SELECT count(*) FROM glob('*.none'))", "published"),
    ],
)
def test_only_volatile_sql_forces_a_rebuild(tmp_path, text, status):
    project = OneTable(tmp_path, clean=[{"impute": {"columns": "Age (years)"}}, {"derive": {"made": text}}])
    project.write("in/a.csv", "id,Age (years)", "1,30")
    project.run()
    assert project.run(None).status == status


@pytest.mark.parametrize("what", [{"query": "select sum(id) as total from Orders"}, {"table": "main.orders"}])
def test_a_source_may_not_read_the_pipelines_own_tables(tmp_path, what):
    project = items(tmp_path)
    project.spec["sources"]["model"] = {"url": "duckdb:///w.duckdb", **what}
    with pytest.raises(SpecError, match=r"reads 'orders' from this pipeline's own warehouse.*`from: orders`"):
        project.pipeline()
    project.spec["sources"]["model"] = {"url": "duckdb:///w.duckdb", "table": "of_another_pipeline"}
    assert "model" in project.pipeline().sources


@pytest.mark.parametrize(
    ("bound", "status"), [("now() - timedelta(weeks=1)", "published"), ("datetime(2020, 1, 1)", "unchanged")]
)
def test_a_suite_file_that_reads_the_clock_runs_every_time(tmp_path, bound, status):
    arguments = {"column": "at", "min_value": {"$PARAMETER": bound}}
    suite = {"expectations": [{"type": "expect_column_max_to_be_between", "kwargs": arguments}]}
    project = OneTable(tmp_path, expect={"extract": [{"suite": "fresh.json"}]})
    project.write("fresh.json", json.dumps(suite))
    project.write("in/a.csv", "id,at", "1,2999-01-01")
    project.run()
    assert project.run(None).status == status
