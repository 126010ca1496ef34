import json
import math
import re
import subprocess
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pytest
from support import relation, values

from prepline.errors import QueryError, UnknownColumn
from prepline.expectations import build_data_docs, run_gate, warm_up
from prepline.privacy import hiding
from prepline.report import CheckReport, RunReport, StageReport, TableReport
from prepline.spec.gate import Check
from prepline.sql import cast, name

warm_up()

import great_expectations as gx  # noqa: E402
from great_expectations.execution_engine import PandasExecutionEngine  # noqa: E402
from great_expectations.expectations.expectation import ColumnMapExpectation  # noqa: E402
from great_expectations.expectations.metrics import (  # noqa: E402
    ColumnMapMetricProvider,
    column_condition_partial,
)
from great_expectations.expectations.row_conditions import Column  # noqa: E402


class ColumnValuesEven(ColumnMapMetricProvider):
    condition_metric_name = "column_values.even"

    @column_condition_partial(engine=PandasExecutionEngine)
    def _pandas(cls, column, **kwargs):
        return column.map(int) % 2 == 0


class ExpectColumnValuesToBeEven(ColumnMapExpectation):
    map_metric = "column_values.even"


class ExpectSmallPrices(gx.expectations.ExpectColumnValuesToBeBetween):
    column: str = "price"
    max_value: float = 10


ORDERS = {"id": [1, 2, 2, 3, 4], "price": [5.0, -1.0, 7.0, None, 99.0], "shop": ["a", "x", "b", "a", None]}


def expect(kind, **arguments):
    return {f"expect_{kind}": arguments}


def gate(columns, *items, **options):
    rows = relation(columns) if isinstance(columns, dict) else columns
    return run_gate(rows, [Check.model_validate(item) for item in items], root=Path(), **options)


def report(columns, item):
    (only,) = gate(columns, item).reports
    return only


def test_a_failure_is_reported_in_words_with_the_place_of_its_rows():
    found = report(ORDERS, expect("column_values_to_be_between", column="Price", min_value=0, max_value=50))
    assert (found.description, found.observed) == ("price is between 0 and 50", "2 of 4 rows fail (50%)")
    assert (found.verdict, found.blocks, found.failing_rows, found.columns) == ("fail", True, 2, ["price"])
    assert [(row["_row"], row["price"]) for row in found.sample] == [(2, -1), (5, 99)]
    assert found.result["result"]["partial_unexpected_list"] == [-1, 99]


def test_a_row_leaves_once_with_all_its_reasons_and_the_other_checks_judge_the_rest():
    result = gate(
        ORDERS,
        expect("column_values_to_be_unique", column="id"),
        expect("column_values_to_be_between", column="price", min_value=0, on_fail="quarantine"),
        {"check": {"where": "shop IN ('a', 'b')", "description": "known shop"}, "on_fail": "quarantine"},
        expect("table_row_count_to_equal", value=5, on_fail="warn"),
    )
    assert [found.verdict for found in result.reports] == ["pass", "fail", "fail", "warn"]
    assert not any(found.blocks for found in result.reports)
    assert values(result.kept)["price"] == [5, 7, None, 99]
    reason = "failed the check: price is at least 0; failed the check: known shop"
    assert values(result.quarantined) == {"id": [2], "price": [-1], "shop": ["x"], "_reason": [reason]}


def test_failing_rows_leave_even_where_mostly_is_met():
    check = expect(
        "column_values_to_be_between", column="price", min_value=0, mostly=0.7, on_fail="quarantine"
    )
    result = gate(ORDERS, check)
    assert (result.reports[0].verdict, result.quarantined.count()) == ("pass", 1)


@pytest.mark.parametrize(
    "item",
    [
        expect("column_values_to_be_between", column="x", min_value=0),
        expect("column_distinct_values_to_be_in_set", column="x", value_set=[1]),
        expect("column_values_to_not_be_null", column="n", row_condition="n > 5"),
        expect("column_values_to_be_even", column="x"),
        {"check": "x > n"},
    ],
)
def test_a_check_that_saw_no_value_warns(item):
    found = report({"x": pa.array([None, None], pa.float64()), "n": [1, 2]}, item)
    assert (found.verdict, found.observed, found.blocks) == ("warn", "no value was checked", False)


def test_an_unknown_column_gets_the_nearest_name():
    with pytest.raises(UnknownColumn, match=r"no column 'prise'. Did you mean 'price'"):
        gate(ORDERS, expect("column_values_to_not_be_null", column="id", row_condition="prise > 1"))


def test_a_check_that_cannot_be_made_is_an_error_of_its_own():
    result = gate(
        ORDERS,
        expect("column_values_to_not_be_null", column="id"),
        {"check": "CAST(shop AS INTEGER) > 0"},
        {"check": {"where": "price", "on_fail": "warn"}},
        expect("column_values_to_be_between", column="shop", min_value=0, on_fail="quarantine"),
        expect("column_values_to_be_even", column="shop"),
    )
    assert [found.verdict for found in result.reports] == ["pass", *["error"] * 4]
    assert [found.blocks for found in result.reports] == [False, True, False, True, True]
    assert "shop is VARCHAR" in result.reports[3].observed


def test_the_fault_of_an_earlier_step_is_not_blamed_on_a_check():
    rows = relation(ORDERS).with_columns({"shop": cast(name("shop"), "INTEGER")})
    with pytest.raises(QueryError):
        gate(rows, expect("column_values_to_not_be_null", column="shop"))


@pytest.mark.parametrize(
    ("where", "verdict", "failing"),
    [
        ("count(*) OVER (PARTITION BY id) = 1", "fail", 2),
        ("sum(price) = 110", "pass", None),
        ("max(price) < 50", "fail", None),
        ('"Price" > 0 -- gaps are not judged', "fail", 1),
        ("price IS NOT NULL", "fail", 1),
    ],
)
def test_rules(where, verdict, failing):
    found = report(ORDERS, {"check": {"where": where}})
    assert (found.verdict, found.failing_rows) == (verdict, failing)


def test_a_rule_that_never_answers_alike_still_puts_each_row_on_one_side():
    result = gate({"n": list(range(2000))}, {"check": {"where": "random() < 0.5", "on_fail": "quarantine"}})
    assert sorted(values(result.kept)["n"] + values(result.quarantined)["n"]) == list(range(2000))


@pytest.mark.parametrize(
    ("cells", "low", "high"),
    [
        ([date(2024, 1, 1), date(2024, 1, 2), date(2024, 1, 3)], "2024-01-01T00:00:01", "2024-01-02"),
        ([datetime(2024, 1, 1, h, tzinfo=UTC) for h in (1, 2, 3)], *["2024-01-01T04:00:00+02:00"] * 2),
        ([Decimal("0.09"), Decimal("0.10"), Decimal("0.11")], 0.1, 0.1),
        (pa.array([0.09, 0.1, 0.11], pa.float32()), 0.1, 0.1),
        ([2**60, 2**60 + 1, 2**60 + 2], 2**60 + 1, 2**60 + 1),
        ([-math.inf, 1.0, math.inf, math.nan], 0, 2),
    ],
)
def test_bounds_are_exact_in_the_type_of_the_column(cells, low, high):
    bounds = {"column": "x", "min_value": low, "max_value": high}
    result = gate(
        {"x": cells},
        expect("column_values_to_be_between", **bounds, on_fail="quarantine"),
        expect("column_max_to_be_between", **bounds),
        expect("column_values_to_be_in_set", column="x", value_set=[high, 1, "other"]),
    )
    assert result.quarantined.fetch("SELECT _row FROM {rows} ORDER BY 1") == [(1,), (3,)]
    assert [found.verdict for found in result.reports] == ["fail", "pass", "pass"]
    json.dumps([found.model_dump() for found in result.reports], allow_nan=False)


@pytest.mark.parametrize(
    ("cells", "allowed"),
    [
        ([True, False], True),
        ([time(9), time(10)], "09:00:00"),
        ([UUID(int=1), UUID(int=2)], str(UUID(int=1))),
        ([date(2024, 1, 1), date(2024, 1, 2)], "2024-01-01"),
        (["2024-01-01", "x"], date(2024, 1, 1)),
    ],
)
def test_sets_on_other_types(cells, allowed):
    kinds = ("values_to_be_in_set", "distinct_values_to_contain_set", "most_common_value_to_be_in_set")
    checks = [expect(f"column_{kind}", column="x", value_set=[allowed]) for kind in kinds]
    checks[2]["expect_column_most_common_value_to_be_in_set"]["ties_okay"] = True
    found = gate({"x": cells}, *checks).reports
    assert (found[0].failing_rows, found[1].verdict, found[2].verdict) == (1, "pass", "pass")


def test_a_long_set():
    check = expect("column_values_to_be_in_set", column="n", value_set=[*range(0, 5000, 2), None, "7"])
    assert report({"n": [None, *range(10)]}, check).failing_rows == 5


def test_the_middle_of_dates():
    bounds = {"column": "x", "min_value": "2024-01-02", "max_value": "2024-01-02"}
    days = {"x": [date(2024, 1, day) for day in (1, 2, 9)]}
    found = gate(
        days, *(expect(f"column_{kind}_to_be_between", **bounds) for kind in ("median", "mean"))
    ).reports
    assert [(one.verdict, one.observed[:10]) for one in found] == [
        ("pass", "2024-01-02"),
        ("fail", "2024-01-04"),
    ]


def test_a_text_that_is_no_json_fails_a_schema():
    check = expect("column_values_to_match_json_schema", column="x", json_schema={"type": "object"})
    assert [row["x"] for row in report({"x": ["{}", "[1]", "{", None]}, check).sample] == ["[1]", "{"]


def test_a_far_bound_suits_nanoseconds():
    rows = {"x": pa.array([datetime(2024, 1, 1)], pa.timestamp("ns"))}
    check = expect("column_values_to_be_between", column="x", min_value="1000-01-01", max_value="9999-12-31")
    assert report(rows, check).verdict == "pass"


@pytest.mark.parametrize(
    ("column", "spelling", "verdict"),
    [
        *(("id", spelling, "pass") for spelling in ("BIGINT", "int64", "int", "INTEGER", "LongType")),
        *(("shop", spelling, "pass") for spelling in ("VARCHAR", "str", "object", "StringType")),
        *(("price", spelling, "pass") for spelling in ("DOUBLE", "float64", "float")),
        *(("price", spelling, "fail") for spelling in ("int", "float32", "DECIMAL(9,2)", "str")),
    ],
)
def test_types_go_by_any_of_their_names(column, spelling, verdict):
    assert (
        report(ORDERS, expect("column_values_to_be_of_type", column=column, type_=spelling)).verdict
        == verdict
    )


def test_table_expectations_see_the_columns_of_the_data():
    result = gate(
        ORDERS,
        expect("table_columns_to_match_ordered_list", column_list=["ID", "Price", "shop"]),
        expect("table_column_count_to_equal", value=3),
        expect("column_to_exist", column="_source"),
        expect("table_columns_to_match_set", column_set=["id", "price", "tax"]),
    )
    assert [found.verdict for found in result.reports] == ["pass", "pass", "pass", "fail"]
    assert result.reports[3].observed == "unexpected: shop; missing: tax"


def test_what_great_expectations_offers_only_for_databases():
    result = gate(
        {"code": ["10%", "10x", "20%", None]},
        expect("column_values_to_match_like_pattern", column="code", like_pattern="_0!%", escape="!"),
        expect("column_values_to_not_match_like_pattern_list", column="code", like_pattern_list=["2%", "%y"]),
        expect("column_values_to_match_regex", column="code", regex=r"^[[:digit:]]+\p{L}"),
        expect("column_values_to_be_null", column="code", row_condition="`code` LIKE '1%' OR code IS NULL"),
    )
    assert [found.failing_rows for found in result.reports] == [1, 1, 2, 2]


def test_the_rows_of_a_query_can_be_quarantined():
    query = "SELECT * FROM {batch} WHERE price > (SELECT avg(price) FROM {batch});"
    result = gate(
        ORDERS, {"unexpected_rows_expectation": {"unexpected_rows_query": query}, "on_fail": "quarantine"}
    )
    assert values(result.quarantined)["id"] == [4]


def test_a_plugin_quarantines_more_rows_than_a_result_lists():
    check = expect("column_values_to_be_even", column="n", row_condition="keep", on_fail="quarantine")
    result = gate({"n": [None, *range(1000)], "keep": [True] * 901 + [False] * 100}, check)
    assert values(result.quarantined)["n"] == list(range(1, 900, 2))
    assert result.reports[0].observed == "450 of 900 rows fail (50%)"


def test_an_expectation_without_sql_runs_in_its_own_engine():
    partition = {"values": ["a", "b", "x"], "weights": [0.25, 0.25, 0.5]}
    check = expect(
        "column_kl_divergence_to_be_less_than", column="shop", partition_object=partition, threshold=0.1
    )
    found = report(ORDERS, check)
    assert found.verdict == "fail"
    assert found.result["result"]["observed_value"] == pytest.approx(math.log(2) / 4)


def test_objects_of_great_expectations():
    cheap = gx.expectations.ExpectColumnValuesToBeBetween(
        column="price", max_value=6, row_condition=(Column("id") > 1) & Column("shop").is_not_null()
    )
    soft = gx.expectations.ExpectColumnValuesToBeUnique(column="id", severity="warning")
    result = gate(ORDERS, cheap, gx.ExpectationSuite("suite", [soft]), ExpectSmallPrices())
    assert [(found.verdict, found.failing_rows) for found in result.reports] == [
        ("fail", 1),
        ("warn", 2),
        ("fail", 1),
    ]


def test_columns_known_to_be_unique_are_not_grouped():
    both, alone = (
        expect("compound_columns_to_be_unique", column_list=["id", "id"]),
        {"unique": ["id", "shop"]},
    )
    assert gate(ORDERS, both, unique=["id"]).reports[0].verdict == "pass"
    assert gate(ORDERS, both, **alone).reports[0].verdict == "fail"


def test_the_checks_of_a_passing_gate_share_one_scan(caplog):
    rows = relation(ORDERS)
    with caplog.at_level("DEBUG", "prepline.sql"):
        gate(
            rows,
            expect("column_values_to_not_be_null", column="id"),
            expect("column_values_to_be_between", column="price", min_value=-5),
            expect("column_stdev_to_be_between", column="price", min_value=1),
            {"check": "id > 0"},
        )
    assert sum(rows.sql.text in message for message in caplog.messages) == 1


def test_checks_across_many_columns():
    rows = {f"c{n}": [n + 0.5, 0.5, None if n < 2 else n + 0.5] for n in range(200)}
    result = gate(
        rows,
        expect("select_column_values_to_be_unique_within_record", column_list=list(rows)),
        expect("multicolumn_sum_to_equal", column_list=list(rows), sum_total=100),
    )
    assert [[row["_row"] for row in found.sample] for found in result.reports] == [[2, 3], [1, 3]]


SECRET = {"email": ["ann@x.org", "bob@x.org", "bob@x.org"], "pay": [71234, 81234, 91234], "n": [1, 2, 3]}
ON_SECRETS = [
    expect("column_values_to_be_unique", column="email"),
    expect("column_values_to_not_be_in_set", column="email", value_set=["ann@x.org"]),
    expect("column_distinct_values_to_equal_set", column="email", value_set=["ann@x.org"]),
    expect("column_most_common_value_to_be_in_set", column="email", value_set=["ann@x.org"]),
    expect("column_values_to_be_even", column="email"),
    expect("column_values_to_be_null", column="n", row_condition='email == "ann@x.org"'),
    expect("column_max_to_be_between", column="pay", max_value=1),
    expect("column_pair_values_to_be_equal", column_A="n", column_B="pay"),
    expect(
        "column_quantile_values_to_be_between",
        column="pay",
        quantile_ranges={"quantiles": [0.5], "value_ranges": [[0, 1]]},
    ),
    {"unexpected_rows_expectation": {"unexpected_rows_query": "SELECT email AS who FROM {batch}"}},
    {"check": "email <> 'bob@x.org'"},
    {"check": "CAST(email AS INTEGER) > 0"},
]


def test_no_sensitive_value_is_reported():
    with hiding(["email", "pay"]):
        reports = gate(SECRET, *ON_SECRETS).reports
    assert all(found.blocks for found in reports)
    text = "".join(found.model_dump_json() for found in reports)
    assert "@x.org" not in text
    assert "1234" not in text


def test_data_docs_show_every_check_with_values_as_text(tmp_path, caplog):
    rows = {**SECRET, "email": ["<i>a</i> $x", "b", "b"], "<i>n": [1, 2, 3]}
    checks = [*ON_SECRETS, expect("column_values_to_be_null", column="<i>n"), {"check": "email = '<i>'"}]
    with hiding(["pay"]):
        reports = gate(rows, *checks).reports
    implied = CheckReport(name="key", description="the key is unique", verdict="pass")
    table = TableReport(stages=[StageReport(name="clean", checks=[*reports, implied])])
    run = RunReport(run_id="first", started_at=datetime.now(UTC), tables={"staff": table})

    index = build_data_docs([RunReport.model_validate_json(run.model_dump_json())], tmp_path)

    (page,) = (path.read_text() for path in tmp_path.glob("validations/**/*.html"))
    assert "staff.clean" in index.read_text()
    assert all(text in page for text in ("email is unique", "the key is unique", "&lt;i&gt;a&lt;/i&gt;"))
    # The digits may also be part of a time or an id.
    assert not re.search(r"<i>|dataContextId|\b[789]1,?234\b", page + index.read_text())
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.slow
def test_imports_wait_until_they_are_needed():
    script = """
import sys
from pathlib import Path
from prepline.engines.duck import DuckEngine
from prepline.expectations import errors_in, run_gate, warm_up
from prepline.spec.gate import Check
check = Check(check="n > 0")
assert not errors_in(check, Path())
assert run_gate(DuckEngine().query("SELECT 0 AS n, 0 AS _order"), [check], root=Path()).reports[0].blocks
assert "great_expectations" not in sys.modules
warm_up()
assert "great_expectations" in sys.modules
print("imported")
"""
    # Under `-c`, an import of Spark Connect would end the process early with status 0.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("imported\n", "")


def test_a_column_may_have_the_name_of_an_sql_function(engine):
    pairs = {"column_A": "user", "column_B": "role", "value_pairs_set": [["ann", "admin"]]}
    check = Check.model_validate({"expect_column_pair_values_to_be_in_set": pairs})
    rows = relation({"user": ["ann", "bob"], "role": ["admin", "admin"]}, engine)
    assert run_gate(rows, [check], root=Path()).reports[0].failing_rows == 1
