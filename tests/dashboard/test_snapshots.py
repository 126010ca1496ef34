"""The distributions that a load records."""

import random
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from prepline.columns import Column
from prepline.stats import distributions

FINITE = st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(FINITE, min_size=1, max_size=60), st.lists(FINITE | st.integers(-5, 5), max_size=60))
def test_any_numbers_are_each_counted_once_in_a_few_bins(first, second):
    samples = [sorted(first), sorted(second)]
    bins = distributions.number_bins(samples)
    for sample in samples:
        counts = distributions.counts_in(bins, sample)
        assert sum(counts) == len(sample) and len(counts) <= 23
        if "cuts" in bins:
            places = np.searchsorted(bins["cuts"], sample, side="right")
            assert counts == np.bincount(places, minlength=len(counts)).tolist()


@given(*[st.lists(st.integers(-5, 5) | st.floats(-1e9, 1e9), min_size=1, max_size=40).map(sorted)] * 2)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_drift_over_the_finest_bins_is_the_kolmogorov_smirnov_statistic(first, second):
    old, new = (distributions.SampledColumn(Column("x", "DOUBLE"), len(x), x) for x in (first, second))
    bins = old.finest_bins()
    expected = stats.ks_2samp(first, second, method="asymp").statistic
    assert new.drift_from(bins, old.counts(bins)) == pytest.approx(expected, abs=1e-4)


def test_an_outlier_does_not_squeeze_the_bins():
    assert distributions.number_bins([[*range(1000), 10**9]]) == {"cuts": list(range(50, 1000, 50))}


def test_a_small_table_is_described_exactly_before_and_after(shop):
    prices = [None if n % 10 == 0 else n for n in range(100)]
    days = [date(2025, 1, 1) + timedelta(n) for n in range(100)]
    shop.rows(
        "orders.csv", {"price": prices, "kind": ["A", "a", "b", "b"] * 25, "day": days, "old": range(100)}
    )
    clean = [
        {"impute": {"columns": ["price"], "method": "min"}},
        {"tidy_text": {"columns": ["kind"], "case": "lower"}},
    ]
    shop.declare(
        {
            "clean": clean,
            "transform": [{"scale": {"columns": ["old"], "suffix": "_z"}}, {"drop": {"columns": ["old"]}}],
        }
    )
    shop.run()
    price, kind, day, new, old = map(shop.columns().get, ["price", "kind", "day", "old_z", "old"])
    assert (price["before"]["gaps"], price["after"]["gaps"]) == (10, 0)
    assert price["before"]["range"] == [1, np.median([p for p in prices if p]), 99]
    edges = [-np.inf, *price["after"]["bins"]["cuts"], np.inf]
    assert price["before"]["bins"] == price["after"]["bins"]
    assert price["after"]["counts"] == np.histogram([p or 1 for p in prices], edges)[0].tolist()
    assert dict(zip(kind["after"]["bins"]["values"], kind["after"]["counts"], strict=False)) == {
        "a": 50,
        "b": 50,
        "A": 0,
    }
    assert day["after"]["form"] == "day" and day["after"]["range"][0] == 1_735_689_600
    assert "before" not in new and "after" not in old


def test_a_large_table_is_sampled_fairly_and_repeatably(shop):
    count = 200_000
    pq.write_table(
        pa.table({"n": np.arange(count), "turn": np.arange(count) % 8}), shop.folder / "big.parquet"
    )
    shop.declare({"clean": [{"filter": {"where": "n > 0"}}]}, sources={"web": "big.parquet"})
    shop.run()
    first = shop.columns()
    for side in ("before", "after"):
        assert 4000 < first["n"][side]["rows"] < 6000
        assert first["n"][side]["range"][1] == pytest.approx(count / 2, rel=0.05)
        assert first["turn"][side]["counts"][:8] == pytest.approx(
            [first["n"][side]["rows"] / 8] * 8, rel=0.15
        )
    shop.run("--refit")
    assert [column["after"] for column in shop.columns().values()] == [c["after"] for c in first.values()]


def test_odd_columns_do_not_stop_a_load(shop):
    columns = {
        "rowid": ["a", "b", "c"],
        "wild": [float("inf"), float("nan"), -1.7e308],
        "none": pa.nulls(3, pa.float64()),
        "items": [[1], [], None],
        "bytes": [b"\xff", b"", None],
        "huge": pa.array([2**64 - 1, 0, 1], pa.uint64()),
    }
    pq.write_table(pa.table(columns), shop.folder / "odd.parquet")
    shop.declare(
        sources={"web": "odd.parquet"},
        tables={"none": {"from": ["web"], "clean": [{"filter": {"where": "false"}}]}},
    )
    shop.run()
    emptied, whole = (table["columns"] for table in shop.data()["release"]["tables"])
    assert [column["after"]["gaps"] for column in whole] == [0, 2, 3, 1, 1, 0]
    assert {column["after"]["rows"] for column in emptied} == {0}


def test_drift_is_measured_on_the_rows_as_read(shop):
    def load(seed, unit):
        chance = random.Random(seed)
        shop.rows(
            "orders.csv",
            {
                "steady": [chance.gauss(0, 1) for _ in range(500)],
                "price": [unit * chance.uniform(1, 2) for _ in range(500)],
            },
        )
        shop.run()
        return shop.columns()

    shop.declare({"transform": [{"scale": {"columns": ["price"]}}]})
    assert load(1, unit=1)["price"]["moved"] is None
    later = load(2, unit=100)
    assert later["steady"]["moved"]["distance"] < 0.1 < 0.8 < later["price"]["moved"]["distance"]
    assert later["price"]["drifted"] and not later["steady"]["drifted"]


def test_an_incremental_load_describes_the_rows_that_it_transformed(shop):
    shop.declare({"load": "append", "clean": [{"impute": {"columns": ["price"]}}]})
    shop.rows("orders.csv", {"id": range(50), "price": range(50)})
    shop.run()
    shop.rows("orders.csv", {"id": range(53), "price": [*range(50), 7, None, 9]})
    shop.run()
    [table] = shop.data()["release"]["tables"]
    assert (table["whole"], table["columns"][0]["after"]["rows"], table["kept"]) == (False, 3, 53)
    assert (table["columns"][1]["before"]["gaps"], table["columns"][1]["after"]["gaps"]) == (1, 0)
