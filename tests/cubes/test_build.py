import sqlite3
from datetime import date
from decimal import Decimal
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from cube_support import Released, alike
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from support import Fitted, public_data, relation

from prepline.errors import PreplineError
from prepline.outputs.cubes.build import bind_cube, build_cube, check_totals, update_cube
from prepline.spec.cube import Cube
from prepline.sql import name, sql
from prepline.steps import Discretize

COUNT = {"n": "count(*)"}
PLACES = {
    "street": list("abcdefgh"),
    "city": ["Urbana", "Urbana", "Chicago", "Austin", "Austin", "Toronto", "Toronto", "Chicago"],
    "state": ["IL", "IL", "IL", "TX", "TX", "ON", "ON", "IL"],
    "country": ["US", "US", "US", "US", "US", "CA", "CA", "US"],
}


def test_a_small_lattice_is_stored_whole_from_one_scan():
    cube = Released(
        {"d": [date(2024, 1, 1), date(2024, 5, 1)], "kind": ["a", "a"], "v": [1, 2]},
        dimensions={"time": {"date": "d", "levels": ["quarter", "year"]}, "kind": "kind"},
        measures={"total": "sum(v)"},
    )
    assert cube.query("SELECT * FROM c.catalogue ORDER BY 1") == [
        ("by_kind", "kind", 1),
        ("by_quarter", "quarter, year", 2),
        ("by_quarter_kind", "quarter, year, kind", 2),
        ("by_year", "year", 1),
        ("by_year_kind", "year, kind", 1),
        ("total", "", 1),
    ]
    assert cube.query("SELECT year, total FROM c.by_year") == [(2024, 3)]
    assert (cube.built.details["scans"], cube.built.details["whole"]) == (1, True)


@pytest.mark.parametrize("order", list(permutations(PLACES))[::7])
def test_auto_orders_a_hierarchy(order):
    cube = Released(PLACES, dimensions={"place": {"auto": list(order)}}, measures=COUNT)
    assert (cube.built.details["hierarchies"], cube.warnings) == ({"place": [list(PLACES)]}, [])


def test_weekday_and_month_do_not_pass_for_a_hierarchy():
    days = pd.date_range("2023-01-01", "2024-12-31")
    columns = {"weekday": days.day_of_week, "month": days.month, "quarter": days.quarter}
    cube = Released(columns, dimensions={"time": {"auto": list(columns)}}, measures=COUNT)
    assert cube.built.details["hierarchies"] == {"time": [["month", "quarter"], ["weekday"]]}
    assert "do not form one hierarchy" in cube.warnings[0]
    assert cube.route("weekday").rows == 7


@pytest.mark.parametrize(("dimensions", "values"), [(12, 5), (40, 3), (3, 500)])
def test_a_large_lattice_is_cut_to_the_budget(dimensions, values):
    random = np.random.default_rng(0)
    columns = {f"d{i}": random.integers(values, size=5000) for i in range(dimensions)}
    cube = Released(
        columns, dimensions={d: d for d in columns}, measures=COUNT, max_rows=2000, max_cuboids=30
    )
    [(cuboids, rows)] = cube.query("SELECT count(*), sum(rows) FROM c.catalogue")
    assert cuboids <= 30
    assert rows <= 2000
    assert not cube.built.details["whole"]
    assert all(cube.route(level).cuboid.startswith("c.") for level in columns)
    assert cube.ask("d0", "d2") == cube.query("SELECT d0, d2, count(*) FROM facts GROUP BY ALL ORDER BY ALL")


def test_the_least_budget_stores_the_total_alone():
    cube = Released(PLACES, dimensions={"place": list(PLACES)}, measures=COUNT, max_rows=1)
    assert cube.built.details["cuboids"] == {"total": 1}
    assert cube.ask("country") == [("CA", 2), ("US", 6)]


def test_the_levels_of_discretize_form_a_hierarchy():
    binned = Fitted(
        Discretize(columns=["x"], method="natural", levels=2), {"x": list(range(0, 3000, 10))}
    ).rows
    cube = Released(binned, dimensions={"x": {"auto": ["x_l1", "x_l2"]}}, measures=COUNT)
    assert (cube.built.details["hierarchies"], cube.warnings) == ({"x": [["x_l2", "x_l1"]]}, [])


def test_a_star_schema_is_answered_from_the_release_alone():
    with sqlite3.connect(
        f"file:{public_data('chinook/Chinook_Sqlite.sqlite')}?mode=ro", uri=True
    ) as database:
        lines, invoices, customers = (
            pa.Table.from_pandas(pd.read_sql(f"SELECT * FROM {table}", database))
            for table in ("InvoiceLine", "Invoice", "Customer")
        )
    cube = Released(
        lines,
        {"invoices": invoices, "customers": customers},
        joins=[{"with": "invoices", "using": "InvoiceId"}, {"with": "customers", "using": "CustomerId"}],
        dimensions={"place": ["City", "State", "Country"]},
        measures={"revenue": "round(sum(UnitPrice * Quantity), 2)", "inflated": "sum(Total)"},
    )
    cube.others = None
    assert cube.ask(measures=["revenue"]) == [(2328.60,)]
    for where in ("country IN ('USA', 'Canada')", "billingcountry IN ('USA', 'Canada')"):
        assert cube.ask("country", where=where, measures=["revenue"]) == [("Canada", 303.96), ("USA", 523.06)]
    [warning] = cube.warnings
    assert "'inflated' sums Total, which the join with 'invoices' repeated" in warning


def test_a_multiplying_join_warns_of_the_tables_own_sums():
    cube = Released(
        {"k": [1, 2], "freight": [5, 7]},
        {"lines": {"k": [1, 1], "qty": [2, 3], "item": ["a", "b"]}},
        joins=[{"with": "lines", "using": "k", "many": True, "how": "inner"}],
        dimensions={"item": "item"},
        measures={"freight": "sum(freight)", "qty": "sum(qty)"},
    )
    assert cube.ask() == cube.ask(where="k > 0") == [(10, 5)]
    assert [w.split()[1] for w in cube.warnings if "repeated" in w] == ["'freight'"]


def test_the_check_notices_a_wrong_cell_but_not_rounding():
    values = [1e16, 1.0, -1e16, 1.0, 0.1] * 20
    cube = Released({"k": list(range(5)) * 20, "v": values}, dimensions={"k": "k"}, measures={"v": "sum(v)"})
    measures = bind_cube("c", cube.cube, cube.rows, cube.scope).measures
    wrong = {"by_k": cube.built.tables["by_k"].where(sql("k > 0"))}
    assert [check.verdict for check in check_totals(cube.rows, wrong, measures)] == ["fail", "fail"]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"dimensions": {"d": "cty"}}, "dimension d: .*Did you mean 'city'"),
        ({"dimensions": {"d": {"date": "city"}}}, "not a date"),
        ({"dimensions": {"d": "city", "e": "City!"}}, "used twice"),
        ({"measures": {"m": "sum(vv)"}}, "measure m: .*no column 'vv'"),
        ({"measures": {"m": "v + sum(v)"}}, "outside an aggregate"),
        ({"measures": {"m": "sum(v) / sum(sum(v)) OVER ()"}}, "window"),
        ({"measures": {"m": "1 + 1"}}, "no aggregate"),
        ({"measures": {"m": "first(v)"}}, "ORDER BY"),
        ({"measures": {"m": "sum(city)"}}, "measure m: .*sum"),
    ],
)
def test_faults_name_their_place(declared, message):
    with pytest.raises(PreplineError, match=message):
        Released({"city": ["a"], "v": [1]}, **{"dimensions": {"d": "city"}, "measures": COUNT} | declared)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"dimensions": {"d": ["a", "n"]}}, "used twice"),
        ({"dimensions": {"d": {"date": "a", "timezone": "Europe/Berln"}}}, "Europe/Berlin"),
        ({"dimensions": {"d": {"date": "a", "levels": []}}}, "at least 1"),
        ({"joins": [{"with": "x", "using": "k", "unmatched": "quarantine"}]}, "no quarantine"),
    ],
)
def test_faulty_declarations(declared, message):
    with pytest.raises(ValidationError, match=message):
        Cube.model_validate({"from": "t", "dimensions": {"d": "a"}, "measures": COUNT} | declared)


ROW = st.tuples(st.sampled_from(["a", "b", None]), st.sampled_from([None, Decimal("0.1"), Decimal("7")]))


@pytest.mark.parametrize(
    ("measure", "follows_additions", "follows_removals"),
    [("sum(v) + avg(v)", True, True), ("max(v) + stddev_pop(v)", True, False), ("median(v)", False, False)],
)
@settings(max_examples=10)
@given(kept=st.lists(ROW, max_size=4), came=st.lists(ROW, max_size=4), went=st.lists(ROW, max_size=3))
def test_an_update_equals_a_new_build(measure, follows_additions, follows_removals, kept, came, went):
    def table(rows):
        return pa.table(
            list(zip(*rows, strict=True)) or [[], []], pa.schema({"k": pa.string(), "v": pa.decimal128(4, 1)})
        )

    cube = Released(table(kept + went), dimensions={"k": "k"}, measures={"m": measure, "total": "sum(v)"})
    added, removed, rows = (relation(table(part), cube.engine) for part in (came, went, kept + came))

    def stored(cuboid):
        return cube.engine.table(name("c", cuboid))

    updated = update_cube("c", cube.cube, cube.definition, stored, added, removed, rows, cube.scope)
    anew = build_cube("c", cube.cube, rows, cube.scope)
    assert updated.details.get("updated", False) == (follows_removals if went else follows_additions)
    for cuboid, cells in anew.tables.items():
        assert updated.tables[cuboid].types == cells.types
        assert alike(*(one.fetch("FROM {rows} ORDER BY 1") for one in (updated.tables[cuboid], cells)))


def test_an_edited_cube_or_a_wrong_difference_is_built_anew():
    cube = Released({"k": [1, 2], "v": [1, 2]}, dimensions={"k": "k"}, measures={"v": "sum(v)"})
    stored, nothing = cube.built.tables.get, cube.rows.where(sql("FALSE"))
    edited = cube.cube.model_copy(update={"measures": {"v": "max(v)"}})
    for declared, added, total in ((edited, nothing, 2), (cube.cube, cube.rows, 3)):
        built = update_cube("c", declared, cube.definition, stored, added, None, cube.rows, cube.scope)
        assert built.tables["total"].fetch("SELECT v FROM {rows}") == [(total,)]
