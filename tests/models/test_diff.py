"""`prepline diff`."""

import json
import math
from collections import Counter
from dataclasses import asdict

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import new_engine

from prepline.commands.diff import table_diff
from prepline.errors import PreplineError

TABLES = """
    tables:
      sales: {from: orders, key: [order_id]}
      days: {sql: "SELECT day, sum(total) AS amount FROM sales GROUP BY day"}
      customers: {from: crm, key: [customer_id], load: history}
      hidden: {from: crm, publish: false}
"""
EDITED = """
    order_id,customer_id,day,total,status
    1,1,2024-01-01,6,paid
    2,2,2024-01-01,7,
    3,1,2024-01-02,9,open
    5,3,2024-01-04,1,paid
    6,3,2024-01-04,1,paid
"""
ENGINE = new_engine()
ROWS = st.dictionaries(
    st.sampled_from([None, 1, 2, 3, 4, 5]),
    st.tuples(st.sampled_from([None, math.nan, 0.0, 1.5]), st.sampled_from([None, "", "a", "A"])),
)


def counts(found):
    return {name: (table.added, table.changed, table.removed) for name, table in found.tables.items()}


def rows(query):
    return ENGINE.query(query.replace("{", "{{").replace("}", "}}"))


@given(ROWS, ROWS)
def test_counts_equal_those_of_python(old, new):
    import pyarrow as pa

    # The names are those that the comparison uses itself.
    schema = pa.schema({"present": pa.int64(), "side": pa.float64(), "change": pa.string()})
    tables = [
        ENGINE.from_arrow(
            pa.Table.from_pylist(
                [dict(zip(schema.names, (k, *v), strict=True)) for k, v in t.items()], schema
            )
        )
        for t in (old, new)
    ]
    both = old.keys() & new.keys()
    keyed = table_diff(*tables, ["present"])
    assert (keyed.added, keyed.removed) == (len(new) - len(both), len(old) - len(both))
    assert keyed.changed == sum(repr(old[k]) != repr(new[k]) for k in both)
    by_column = Counter(
        c for k in both for n, c in enumerate(["side", "change"]) if repr(old[k][n]) != repr(new[k][n])
    )
    assert {column: found.changed for column, found in keyed.columns.items()} == by_column
    whole = table_diff(*(table.drop(["present"]) for table in tables), [])
    before, after = (Counter(map(repr, table.values())) for table in (old, new))
    assert (whole.added, whole.removed) == ((after - before).total(), (before - after).total())


def test_columns_are_new_dropped_or_retyped_and_compared_by_value():
    old = rows("FROM (VALUES (1, 5, 7, 0, [1]), (2, 6, 8, 0, [2])) t(k, x, code, gone, l)")
    new = rows("FROM (VALUES (1::BIGINT, 5.00, '7', 1, [1]), (2, 6.25, '08', 1, [2])) t(k, x, code, come, l)")
    found = table_diff(old, new, ["k"])
    assert (found.added, found.changed, found.removed) == (0, 1, 0)
    assert {name: (column.status, column.changed) for name, column in found.columns.items()} == {
        "k": ("retyped", 0),
        "x": ("retyped", 1),
        "code": ("retyped", 1),
        "come": ("new", 0),
        "gone": ("dropped", 0),
    }
    repeated = table_diff(rows("FROM (VALUES (1), (1)) t(k)"), rows("SELECT 1 AS k"), ["k"])
    assert (repeated.removed, repeated.key) == (1, ())


@pytest.mark.slow
def test_it_foretells_a_run_and_changes_nothing(shop, monkeypatch):
    project = shop(TABLES)
    assert counts(project.pipeline.diff())["sales"] == (4, 0, 0)
    assert not project.warehouse.exists()
    first = project.publish().run_id
    project.write("orders.csv", EDITED)
    project.write("crm.csv", "customer_id,city\n1,Rome\n2,Lyon\n3,Bonn")
    published = project.warehouse.read_bytes()
    expected = {"sales": (2, 2, 1), "days": (2, 0, 2), "customers": (0, 1, 0), "customers_history": (1, 1, 0)}
    assert counts(project.pipeline.diff()) == expected
    assert counts(project.pipeline.diff(select="sales"))["days"] == (0, 0, 0)
    assert project.warehouse.read_bytes() == published
    second = project.publish().run_id
    assert counts(project.pipeline.diff(first)) == expected
    assert counts(project.pipeline.diff(first, select="days")) == {"days": (2, 0, 2)}
    with pytest.raises(PreplineError, match=f"not kept.*{first}"):
        project.pipeline.diff("yesterday")
    with monkeypatch.context() as patch:
        patch.setattr("prepline.commands.diff.table_diff", None)
        assert set(counts(project.pipeline.diff()).values()) == {(0, 0, 0)}
        assert set(counts(project.pipeline.diff(second)).values()) == {(0, 0, 0)}
    project.edit("days: {", "nights: {")
    statuses = {name: table.status for name, table in project.pipeline.diff().tables.items()}
    assert (statuses["days"], statuses["nights"], statuses["sales"]) == ("dropped", "new", "unchanged")
    project.publish()
    with duckdb.connect(project.warehouse) as connection:
        connection.execute("DELETE FROM sales WHERE order_id = 1")
    assert counts(project.pipeline.diff(second))["sales"] == (0, 0, 1)


def test_sensitive_values_stay_hidden(shop):
    project = shop("""
        tables:
          customers: {from: crm, key: [customer_id]}
          loud: {sql: SELECT upper(city) AS place FROM customers}
    """)
    first = project.publish().run_id
    project.write("crm.csv", "customer_id,city\n1,Rome\n2,Lyon\n3,Bonn")
    assert "ROME" in str(asdict(project.pipeline.diff()))
    project.edit("tables:", "sensitive: [city]\ntables:")
    ahead = project.pipeline.diff()
    project.publish()
    for found in (ahead, project.pipeline.diff(first)):
        assert counts(found) == {"customers": (0, 1, 0), "loud": (1, 0, 1)}
        assert not any(city in str(asdict(found)).lower() for city in ("rome", "bonn"))


@pytest.mark.slow
def test_the_command(shop):
    project = shop(TABLES)
    project.publish()
    project.write("orders.csv", EDITED)
    text = project.command("diff").stdout
    assert "sales: 2 added, 2 changed, 1 removed (by order_id)" in text
    assert "~ order_id = 1: total 5 → 6" in text
    assert text.endswith("A run would change 2 of 4 tables.\n")
    assert project.records("diff")["tables"]["sales"]["columns"]["status"]["changed"] == 1
    project.write("orders.csv", EDITED + "    6,3,2024-01-04,2,paid")
    blocked = project.command("diff", "--json")
    assert (blocked.returncode, json.loads(blocked.stdout)["status"]) == (1, "blocked")
    assert blocked.stderr.startswith("A run would be blocked: table sales")
