from itertools import combinations, pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import relation

from prepline.sql import name
from prepline.stats import binning
from prepline.stats.asks import answer
from prepline.stats.v_optimal import least_variance, least_variance_starts, slices

X = name("x")
PRICES = np.repeat([1, 5, 8, 10, 12, 14, 15, 18, 20, 21, 25, 28, 30], [2, 5, 2, 4, 1, 3, 6, 8, 7, 4, 5, 2, 3])


def learned(learning, values, engine):
    return answer(learning, relation({"x": pa.array(values, pa.float64())}, engine))


def sizes(values, cuts):
    return np.bincount(np.searchsorted(cuts, values, side="right")).tolist()


def test_equal_widths_hold_the_worked_counts(engine):
    assert sizes(PRICES, learned(binning.width_cuts(X, 3), PRICES, engine)) == [13, 25, 14]


def test_widths_are_cut_at_the_numbers_as_written():
    assert binning.even_cuts(0, 1, 10) == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
    assert binning.even_cuts(-1.7e308, 1.7e308, 2) == [0]


@pytest.mark.parametrize(
    ("values", "bins", "expected"),
    [
        ([4, 8, 9, 15, 21, 21, 24, 25, 26, 28, 29, 34], 3, [4, 4, 4]),
        ([0] * 4 + [1] * 6, 2, [4, 6]),
        ([0] * 9 + [1], 2, [9, 1]),
        ([0] * 4 + [1] * 6, 10, [4, 6]),
        ([0] + [1] * 8 + [2], 3, [1, 8, 1]),
        ([1, np.nextafter(1, 2)], 2, [1, 1]),
        ([7, 7], 4, [2]),
    ],
)
def test_depth_never_parts_equal_values(values, bins, expected, engine):
    assert sizes(values, learned(binning.depth_cuts(X, bins), values, engine)) == expected


@pytest.mark.parametrize("digits", [0, 3, 12])
def test_depth_of_many_rows_is_that_of_a_full_sort(digits, engine, monkeypatch):
    values = [*np.random.default_rng(1).lognormal(1, 2, 5000).round(digits), None]
    expected = learned(binning.depth_cuts(X, 40), values, engine)
    monkeypatch.setattr(binning, "SORTED_AT_ONCE", 0)
    assert learned(binning.depth_cuts(X, 40), values, engine) == expected


@given(st.dictionaries(st.integers(-50, 50), st.integers(1, 9), min_size=5, max_size=11), st.integers(1, 5))
def test_v_optimal_is_the_best_of_all_partitions(counts, parts):
    values, weights = np.array(sorted(counts.items()), float).T

    def error(starts):
        groups = [np.repeat(values[a:b], weights[a:b].astype(int)) for a, b in pairwise([0, *starts, None])]
        return sum(group.var() * len(group) for group in groups)

    best = min(error(starts) for starts in combinations(range(1, len(values)), parts - 1))
    assert error(least_variance_starts(values, weights, parts)) == pytest.approx(best)


def test_v_optimal_sees_groups_beside_huge_outliers(engine):
    values = [-999_999_999_999, 1, 1.1, 1.2, 2, 2.1, 5, 5.1, 999_999_999_999]
    assert sizes(values, least_variance(learned(slices(X), values, engine), 5)) == [1, 3, 2, 2, 1]


def test_slices_are_bounded_and_lose_no_row(engine):
    values = np.random.default_rng(2).lognormal(0, 3, 3000)
    found = learned(slices(X, most=64), values, engine)
    assert 32 <= len(found) <= 64
    assert found.counts.sum() == 3000
    assert (found.highs[:-1] < found.lows[1:]).all()
    assert found.means @ found.counts == pytest.approx(values.sum())


@pytest.mark.parametrize("count", [0, 1, 15, 16, 200])
def test_bin_numbers_are_numpys(count, engine):
    cuts, values = [float(cut) for cut in range(count)], np.arange(-1, count + 1, 0.5)
    rows = relation({"x": [*values, None]}, engine)
    found = rows.fetch("SELECT {bin} FROM {rows} ORDER BY _order", bin=binning.bin_number(X, cuts))
    assert [number for (number,) in found] == [*np.searchsorted(cuts, values, side="right"), None]
