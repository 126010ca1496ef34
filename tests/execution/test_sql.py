import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import relation

from prepline.engines.duck import DuckEngine
from prepline.engines.stacking import stack
from prepline.names import distinct_names, normalise
from prepline.sql import Sql, name, sql
from prepline.stats import quantiles as module
from prepline.stats.asks import answer
from prepline.stats.moments import mean_and_deviation
from prepline.stats.random import key_text

ENGINE = DuckEngine()
FINITE = st.floats(allow_nan=False, allow_infinity=False)


@given(
    st.none()
    | st.booleans()
    | st.text()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False)
    | st.dates()
)
def test_a_literal_gives_its_value_back(value):
    assert ENGINE.fetch(sql("SELECT {value}", value=value)) == [(value,)]


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), min_size=1))
def test_a_name_stays_a_name(column):
    assert list(ENGINE.describe(sql("SELECT 1 AS {x}", x=name(column)))) == [column]


@given(st.lists(st.text("aA_12", min_size=1, max_size=3)))
def test_names_are_made_distinct_without_taking_anothers(wanted):
    chosen = distinct_names(wanted)
    lowered = [one.lower() for one in wanted]
    assert len({one.lower() for one in chosen}) == len(wanted)
    assert all(chosen[lowered.index(one)].lower() == one for one in lowered)


def test_names_are_normalised():
    assert [normalise(one) for one in ("Body Mass (g)", " Größe ", "नाम")] == ["body_mass_g", "größe", "नाम"]


def test_keys_that_look_alike_as_text_stay_apart():
    keys = {"a": [None, "", "x", None, "1", "12"], "b": ["7", "7", None, "x", "23", "3"]}
    distinct = sql("count(DISTINCT {key})", key=key_text([name("a"), name("b")]))
    assert relation(keys, ENGINE).aggregate([distinct]) == [6]


@given(st.lists(st.floats(-1e300, 1e300) | st.sampled_from([0.0, 1.0, 5e-324]), min_size=1, max_size=60))
def test_quantiles_found_by_narrowing_are_numpys(numbers):
    rows, shares = relation({"x": [*numbers, None, math.inf, math.nan]}, ENGINE), [0, 0.25, 0.5, 0.9, 1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "SORTED_AT_ONCE", 0)
        found = answer(module.quantiles(rows.column("x").finite, shares), rows)
    assert found == pytest.approx(np.quantile(numbers, shares), abs=max(map(abs, numbers)) * 1e-12 + 1e-320)


@pytest.mark.parametrize("unit", [1e-200, 1e-100, 1e-12, 1, 4e99, 1e200])
def test_the_deviation_holds_at_any_magnitude(unit):
    rows = relation({"x": [1.0 * unit, 2.0 * unit, 3.0 * unit]}, ENGINE)
    found = answer(mean_and_deviation(rows.column("x").finite), rows)
    assert [value / unit for value in found] == pytest.approx([2, math.sqrt(2 / 3)])


@pytest.mark.parametrize(
    ("upper", "lower", "stacked"),
    [
        ([1], [2.5], [1.0, 2.5]),
        ([2**53 + 1], [2.5], ["9007199254740993", "2.5"]),
        (["007"], [7], ["007", "7"]),
        ([7], [None], [7, None]),
    ],
)
def test_stacking_alters_no_value(upper, lower, stacked):
    rows = stack([relation({"x": upper}, ENGINE), relation({"x": lower}, ENGINE)])
    assert [value for (value,) in rows.fetch("SELECT x FROM {rows}")] == stacked


def test_a_scratch_table_lasts_as_long_as_something_reads_it(engine):
    derived = engine.query("SELECT 1 AS x").store().where(sql("x = 1"))
    engine.query("SELECT 2 AS x").store()
    last = engine.query("SELECT 3 AS x").store()
    assert (derived.fetch(), last.fetch()) == ([(1,)], [(3,)])
    assert engine.fetch(sql("SELECT count(*) FROM duckdb_tables()")) == [(2,)]


@pytest.mark.parametrize(
    "text",
    [
        '"c 1" + c2',
        'C2 -- it\'s\n + "c 1"',
        'length(\'"\') + "c 1" + c2 - 1',
        "list_sum([*COLUMNS('^c( 1|2)$')])",
    ],
)
def test_a_wide_relation_keeps_the_columns_that_a_query_needs(text):
    wide = relation({"c 1": [1, 5], **{f"c{n}": [n, n] for n in range(2, 100)}}, ENGINE)
    rows = (
        wide.drop(["c3"])
        .with_columns({"both": Sql(text), "c50": sql("c4 + c6")})
        .where(sql('"c 1" < c50 / 2'))
    )
    assert rows.aggregate([sql('sum("both")'), sql("count(*)")]) == [3, 1]
    assert len(rows.fetch()[0]) == len(rows.types)
