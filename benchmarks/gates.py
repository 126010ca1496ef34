"""A gate of 20 checks against Great Expectations on pandas; and one of three checks for each of many columns.

python benchmarks/gates.py [--rows 5000000] [--columns 500]

Each side has its rows in memory and its libraries imported before the clock starts. Each runs once untimed,
and the better of two more tries counts.
"""

import argparse
import math
from pathlib import Path

from harness import best_of, print_table

from prepline.engines.duck import DuckEngine
from prepline.expectations import run_gate, warm_up
from prepline.spec.gate import Check

TRIES = 2
ORDERS = """SELECT i + 1 AS order_id, 1 + hash(i, 1) % 200000 AS customer_id,
    CAST('2023-01-01' AS TIMESTAMP_NS) + to_days(CAST(hash(i, 2) % 730 AS INTEGER)) AS ordered_at,
    ['toys', 'books', 'garden', 'food', 'tools', 'music'][CAST(1 + hash(i, 3) % 6 AS INTEGER)] AS category,
    CASE WHEN hash(i, 4) % 50 > 0
        THEN ['web', 'store', 'phone'][CAST(1 + hash(i, 5) % 3 AS INTEGER)] END AS channel,
    'SKU-' || (10000 + hash(i, 6) % 5000) AS sku,
    CASE WHEN hash(i, 7) % 25 > 0 THEN 5 + hash(i, 8) % 20000 / 100 END AS price,
    hash(i, 9) % 400 / 100 AS cost, CAST(1 + hash(i, 10) % 9 AS BIGINT) AS quantity, i AS _order
FROM range({count}) AS numbers(i)"""

CHECKS = [
    ("table_row_count_to_be_between", {"min_value": 1}),
    ("column_to_exist", {"column": "price"}),
    ("column_values_to_not_be_null", {"column": "order_id"}),
    ("column_values_to_not_be_null", {"column": "customer_id"}),
    ("column_values_to_not_be_null", {"column": "price", "mostly": 0.9}),
    ("column_values_to_be_unique", {"column": "order_id"}),
    ("column_values_to_be_between", {"column": "price", "min_value": 0, "max_value": 1000}),
    ("column_values_to_be_between", {"column": "quantity", "min_value": 1, "max_value": 8, "mostly": 0.8}),
    ("column_values_to_be_between", {"column": "ordered_at", "min_value": "2023-01-01 00:00:00"}),
    ("column_values_to_be_in_set", {"column": "channel", "value_set": ["web", "store", "phone"]}),
    ("column_values_to_not_be_in_set", {"column": "category", "value_set": ["unknown", "test"]}),
    ("column_values_to_match_regex", {"column": "sku", "regex": r"^SKU-\d{5}$"}),
    ("column_value_lengths_to_be_between", {"column": "category", "min_value": 3, "max_value": 12}),
    ("column_pair_values_a_to_be_greater_than_b", {"column_A": "price", "column_B": "cost", "mostly": 0.9}),
    ("column_mean_to_be_between", {"column": "price", "min_value": 90, "max_value": 120}),
    ("column_stdev_to_be_between", {"column": "price", "min_value": 10, "max_value": 100}),
    ("column_median_to_be_between", {"column": "quantity", "min_value": 4, "max_value": 6}),
    ("column_max_to_be_between", {"column": "cost", "max_value": 4}),
    ("column_sum_to_be_between", {"column": "quantity", "min_value": 1}),
    ("column_unique_value_count_to_be_between", {"column": "category", "min_value": 6, "max_value": 6}),
]


def wide_table(engine, count, columns):
    values = ", ".join(f"CAST(hash(i, {n}) % 1000 / 10 AS DOUBLE) AS c{n}" for n in range(columns))
    rows = engine.query(f"SELECT {values}, i AS _order FROM range({count}) AS numbers(i)").store()
    kinds = [
        ("column_values_to_not_be_null", {}),
        ("column_values_to_be_between", {"min_value": 0, "max_value": 100}),
        ("column_mean_to_be_between", {"min_value": 40, "max_value": 60}),
    ]
    return rows, [(kind, {"column": f"c{n}", **given}) for n in range(columns) for kind, given in kinds]


def on_pandas(rows, checks):
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig
    from great_expectations.expectations.registry import get_expectation_impl

    frame = rows.select(rows.data_columns).arrow().to_pandas()
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("frames").add_dataframe_asset("rows")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    expectations = [
        get_expectation_impl(f"expect_{kind}")(**given, meta={"number": number})
        for number, (kind, given) in enumerate(checks)
    ]
    suite = gx.ExpectationSuite("gate", expectations)
    results = batch.validate(suite, result_format="BASIC").results
    seconds = best_of(TRIES, lambda: batch.validate(suite, result_format="BASIC"))
    return seconds, sorted(results, key=lambda result: result.expectation_config.meta["number"])


def compare(label, rows, checks):
    gate = [Check.model_validate({f"expect_{kind}": given}) for kind, given in checks]
    reports = run_gate(rows, gate, root=Path()).reports
    ours = best_of(TRIES, lambda: run_gate(rows, gate, root=Path()))
    theirs, results = on_pandas(rows, checks)
    for report, result in zip(reports, results, strict=True):
        assert report.result["success"] == result.success, report.description
        for key in ("unexpected_count", "missing_count", "observed_value"):
            found, wanted = report.result["result"].get(key) or 0, result.result.get(key) or 0
            assert math.isclose(found, wanted), (report.description, key, found, wanted)
    return [label, len(checks), ours, theirs, f"{theirs / ours:.1f}×"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument(
        "--columns", type=int, default=500, help="of the wide table, which has a hundredth of the rows"
    )
    options = parser.parse_args()
    warm_up()
    with DuckEngine() as engine:
        orders = engine.query(ORDERS, count=options.rows).store()
        lines = [compare(f"{options.rows:,} orders", orders, CHECKS)]
        if options.columns:
            count = options.rows // 100
            wide = wide_table(engine, count, options.columns)
            lines.append(compare(f"{count:,} rows of {options.columns} columns", *wide))
    print_table(["Table", "Checks", "prepline, s", "GX on pandas, s", "Ratio"], lines)


if __name__ == "__main__":
    main()
