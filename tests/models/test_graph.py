"""`prepline graph`."""

import re

import pytest

from prepline import Pipeline
from prepline.errors import UsageError

TABLES = """
    tables:
      customers: {from: crm, key: [customer_id], load: history}
      paid: {sql: SELECT * FROM orders WHERE status = 'paid', publish: false}
      sales:
        from: paid
        integrate: [join: {with: customers, using: [customer_id], columns: [city]}]
        transform: [derive: {gross: total * 1.2}]
        expect: {integrate: [references: {column: customer_id, to: customers.customer_id}]}
      revenue:
        sql: SELECT p.day, sum(gross) AS amount, max(o.total) AS top
          FROM sales p JOIN orders o USING (order_id) GROUP BY 1
      places: {sql: SELECT city FROM orders JOIN crm USING (customer_id)}
      moves: {sql: "SELECT city AS town, _valid_from AS since FROM customers_history"}
    cubes:
      c: {from: sales, dimensions: {city: [city]}, measures: {n: count(*)}}
"""


def edges(found):
    return {f"{e.upstream.partition(':')[2]} {e.kind} {e.downstream.partition(':')[2]}" for e in found.edges}


def test_tables(shop):
    project = shop(TABLES)
    assert edges(project.pipeline.graph("sales")) == {
        "orders reads paid",
        "crm reads customers",
        "paid reads sales",
        "customers reads sales",
        "customers references sales",
        "sales reads revenue",
        "sales reads c",
    }
    project.edit("crm: crm.csv", 'crm: {url: "${NO_SUCH_URL}", table: crm}')
    lines = [" ".join(line.split()) for line in project.command("graph").stdout.splitlines()]
    assert len(lines) == 9
    assert "table sales ← paid, customers; refers to customers" in lines
    assert "table moves ← customers (customers_history)" in lines


def test_a_column_is_followed_up_and_down_through_each_table(shop):
    project = shop(TABLES)
    graph = project.pipeline.graph
    assert edges(graph("sales.Gross")) == {
        "orders.total copies paid.total",
        "paid.total computes sales.gross",
        "sales.gross computes revenue.amount",
    }
    assert edges(graph("revenue.top")) == {"orders.total computes revenue.top"}
    assert edges(graph("moves.town")) == {
        "crm.city copies customers.city",
        "customers.city copies customers_history.city",
        "customers_history.city copies moves.town",
    }
    assert edges(graph("places.city")) == {"orders.city copies places.city", "crm.city copies places.city"}
    assert edges(graph("moves.since")) == {"customers_history._valid_from copies moves.since"}
    assert "No release" in graph("places.city").notes[0]
    project.publish()
    (project.folder / "crm.csv").unlink()
    assert edges(graph("places.city")) == {"crm.city copies places.city"}
    assert not graph("places.city").notes
    for wrong, nearest in (("sales.gros", "gross"), ("sale.gross", "sales"), ("crm.cty", "city")):
        with pytest.raises(UsageError, match=f"Did you mean '{nearest}'"):
            graph(wrong)


def test_names_stay_text_in_mermaid(tmp_path):
    names = ['a"] --> x["<b>', "end", "ä _`b` #1;_", "v1.2 %% x"]
    pipeline = Pipeline(root=tmp_path, sources={"s": "s.csv"}, tables={name: {"from": "s"} for name in names})
    labels = re.findall(r'(?m)^  n\d\["((?:[\w. ]|#\d+;)*)"\]$', pipeline.graph().mermaid())
    assert [re.sub(r"#(\d+);", lambda found: chr(int(found[1])), label) for label in labels] == names
    assert [node.name for node in pipeline.graph("v1.2 %% x").nodes] == ["s", "v1.2 %% x"]


def test_its_length_follows_the_tables_and_not_the_paths(tmp_path):
    tables = {"t0": {"from": "s"}, "t1": {"from": "s"}}
    tables |= {f"t{n}": {"sql": f"SELECT a.x + b.x AS x FROM t{n - 1} a, t{n - 2} b"} for n in range(2, 60)}
    pipeline = Pipeline(root=tmp_path, sources={"s": "s.csv"}, tables=tables)
    assert len(pipeline.graph("t59.x").text().splitlines()) == len(pipeline.graph().text().splitlines()) == 61
