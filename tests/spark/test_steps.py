"""Every step and method gives on Spark the rows, learned values and reports that it gives on DuckDB."""

import math

import pyarrow as pa
import pytest
from spark_support import differences
from step_cases import CASES, KEY, TARGET, Lent, orders, other_tables, step_of, title
from support import Fitted, relation

from prepline.sql import name
from prepline.stats.asks import answer
from prepline.stats.distributions import fetch_columns
from prepline.stats.sampling import bernoulli_sample, sample
from prepline.steps.lookup import lookup

pytestmark = pytest.mark.spark

ODD_AMOUNTS = [math.inf, -math.inf, math.nan]
ODD_CITIES = ["", " ", "O'Neil", "%_\\", "a\0b", "line\nbreak", "İß🙂", "${x}"]


def awkward(table):
    for column, odd, start in (("amount", ODD_AMOUNTS, 1), ("city", ODD_CITIES, 10)):
        cells = table[column].to_pylist()
        cells[start : start + len(odd)] = odd
        table = table.set_column(table.column_names.index(column), column, pa.array(cells))
    return table


ROWS = awkward(orders(200))


def outcome(case, table, engine):
    outside = Lent(lambda columns: relation(columns, engine), other_tables())
    fitted = Fitted(step_of(case), table, engine, key=KEY, target=TARGET, outside=outside)
    reports = [report.model_dump() for report in fitted.reports]
    return [fitted.rows, dict(fitted.data.rows.types), fitted.learned, reports, fitted.warnings]


@pytest.mark.parametrize("case", CASES, ids=title)
def test_a_step_agrees(case, spark, engine):
    assert not differences(outcome(case, ROWS, spark), outcome(case, ROWS, engine))


def cases_of(*titles):
    return pytest.mark.parametrize("case", [case for case in CASES if title(case) in titles], ids=title)


@cases_of("unnest", "dedupe", "impute-median", "discretize-depth")
def test_a_step_agrees_on_no_rows(case, spark, engine):
    assert not differences(outcome(case, ROWS[:0], spark), outcome(case, ROWS[:0], engine))


@cases_of("unpivot", "join", "impute-previous", "encode-onehot")
def test_awkward_names_pass_through(case, spark, engine):
    table = ROWS[:20]
    for column in ("a`b", 'c"d {x}', "e.f\\", "名前'; --", "select", "${g}"):
        table = table.append_column(column, table["hour"])
    assert not differences(outcome(case, table, spark), outcome(case, table, engine))


def test_a_thinned_sample_and_a_long_lookup_agree(spark, engine):
    def results(engine):
        rows = relation(ROWS, engine)
        drawn = answer(sample([rows.column("weight").finite], [name("state")], seed=1, size=10), rows)
        found = lookup([rows.column("id")], [(n, -n) for n in range(0, 200, 3)], "BIGINT")
        looked_up = rows.fetch("SELECT {found} FROM {rows} ORDER BY id", found=found)
        return [drawn.numbers.tolist(), drawn.categories, drawn.weights.tolist(), looked_up]

    assert not differences(results(spark), results(engine))


def test_a_bernoulli_sample_agrees(spark, engine):
    table = pa.table({"_order": range(3000), "x": [n / 7 for n in range(3000)], "t": ["a", "b", None] * 1000})
    on_spark, on_duckdb = (
        fetch_columns(bernoulli_sample(each.from_arrow(table), 300, 3000, seed=1), ["x", "t"])
        for each in (spark, engine)
    )
    assert on_spark["x"].values == on_duckdb["x"].values and 200 < on_spark["x"].rows < 400
    assert on_spark["t"].nulls == on_duckdb["t"].nulls
