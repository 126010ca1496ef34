"""A load, `apply`, a `Recipe` and the exported SQL give the same rows."""

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from step_cases import CASES, KEY, TARGET, orders, step_of

from prepline import Pipeline, Recipe


def cases_of(*names):
    return st.sampled_from([case for case in CASES if next(iter(case)) in names])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=12, phases=[Phase.generate])
@given(
    cases_of("impute"),
    cases_of("smooth", "fix_spelling", "repair"),
    cases_of("scale", "cyclic", "discretize", "pca"),
    cases_of("encode", "generalize"),
    st.integers(0, 99),
)
def test_four_routes_agree_on_the_test_rows(tmp_path_factory, first, second, third, fourth, seed):
    folder, rows = tmp_path_factory.mktemp("routes"), orders(300, seed).drop_columns("tags")
    cases = [first, second, third, fourth]
    pq.write_table(rows, folder / "orders.parquet")
    table = {
        "from": "orders",
        "key": KEY,
        "target": TARGET,
        "split": {"test_where": "id >= 220"},
        "clean": cases,
    }
    pipeline = Pipeline(
        warehouse=str(folder / "w.duckdb"),
        sources={"orders": str(folder / "orders.parquet")},
        tables={"t": table},
    )
    pipeline.run(direct=True)

    train, test = rows[:220].to_pandas(), rows[220:].to_pandas()
    expected = Recipe(list(map(step_of, cases)), key=KEY, target=TARGET).fit(train).transform(test)
    with duckdb.connect() as connection:
        exported = connection.sql(pipeline.sql("t")).df().query("id >= 220")
    for found in (pipeline.table("t", split="test"), pipeline.apply("t", test), exported):
        found = found.sort_values("id", ignore_index=True)[expected.columns]
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-9)
