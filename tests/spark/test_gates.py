"""Every compiled expectation gives on Spark the verdict, counts and rows that it gives on DuckDB."""

import math
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pytest
from expectations.test_against_pandas import ABOUT_COLUMNS, ABOUT_NAMES, ABOUT_ROWS, CONDITIONS
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from spark_support import differences
from support import relation, values

from prepline.engines.duck import DuckEngine
from prepline.expectations import run_gate
from prepline.spec.gate import Check

pytestmark = [pytest.mark.spark, pytest.mark.filterwarnings("ignore")]

KINDS = {**ABOUT_ROWS, **ABOUT_COLUMNS, **ABOUT_NAMES}
TABLE = pa.table(
    {
        "i": [0, 1, 1, None, -3, 2**40, 6, 2, 0],
        "j": [0, 2, 1, None, 4, 31, None, 0, 0],
        "x": [0.125, math.nan, 1, 2, None, -2.5, 40, 1, 0],
        "y": [math.inf, 0.125, 1, None, None, -2.5, 3.75, -math.inf, 0],
        "s": ["", "a", "ab", "B", None, "١٢", "12\n", "{}", "2024-01-31"],
        "t": ["", "a", "Köln", None, None, "12", "it's", "😀", "a"],
        "at": pa.array([datetime(2024, 1, 1), None, datetime(2024, 1, 1, 12)] * 3, pa.timestamp("ns")),
    }
)


@pytest.fixture(scope="module")
def both(spark):
    with DuckEngine() as duck:
        yield relation(TABLE, spark), relation(TABLE, duck)


def outcome(rows, checks):
    gate = run_gate(rows, [Check.model_validate(check) for check in checks], root=Path())
    assert not [report.observed for report in gate.reports if report.verdict == "error"]
    reports = [report.model_dump(exclude={"seconds"}) for report in gate.reports]
    return [reports, gate.quarantined and values(gate.quarantined)]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=2, phases=[Phase.generate])
@given(data=st.data())
def test_an_expectation_agrees(kind, data, both):
    arguments = data.draw(KINDS[kind]) | ({} if kind in ABOUT_NAMES else data.draw(CONDITIONS))
    check = {f"expect_{kind}": arguments, "on_fail": "quarantine" if kind in ABOUT_ROWS else "block"}
    assert not differences(*(outcome(rows, [check]) for rows in both))


def test_rules_and_queries_agree(both):
    query = "SELECT s, x FROM {batch} WHERE x > (SELECT median(j) FROM {batch})"
    checks = [
        {"check": {"where": "x / j < 2 OR s ILIKE 'A%'"}, "on_fail": "quarantine"},
        {"unexpected_rows_expectation": {"unexpected_rows_query": query}},
        {"expect_column_values_to_match_like_pattern": {"column": "s", "like_pattern": "a%"}},
        {"expect_column_values_to_be_of_type": {"column": "i", "type_": "BIGINT"}},
    ]
    assert not differences(*(outcome(rows, checks) for rows in both))
