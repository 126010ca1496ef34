import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression
from support import Fitted, public_data, values

from prepline.errors import DataError
from prepline.steps import Outliers, Scale, Smooth

PRICES = [4, 8, 9, 15, 21, 21, 24, 25, 26, 28, 29, 34]
METHODS = ["iqr", "zscore", "mad", "cluster", "regression"]


@pytest.fixture
def flagged(engine):
    def rows_flagged(table, column="x", **fields):
        rows = Fitted(Outliers(**{"columns": [column], **fields}), table, engine).rows
        return np.flatnonzero(rows[f"{column}_outlier"]).tolist()

    return rows_flagged


@pytest.fixture
def smooth(engine):
    return lambda x, **fields: Fitted(Smooth(columns=["x"], **fields), {"x": x}, engine).rows["x"]


def test_fences_agree_with_numpy_and_scipy(flagged):
    x = np.random.default_rng(0).standard_t(2, size=500)
    first, third = np.percentile(x, [25, 75])
    expected = {
        "iqr": np.abs(x - (first + third) / 2) > 2 * (third - first),
        "zscore": np.abs(stats.zscore(x)) > 3,
        "mad": np.abs(x - np.median(x)) > 3 * stats.median_abs_deviation(x, scale="normal"),
    }
    for method, outside in expected.items():
        assert flagged({"x": x}, method=method) == np.flatnonzero(outside).tolist() != []


def test_titanic_fares(flagged):
    assert len(flagged({"x": pd.read_csv(next(public_data("titanic").glob("*.csv")))["Fare"]})) == 116


def test_regression_finds_what_is_far_from_the_line(flagged):
    random = np.random.default_rng(1)
    a = random.uniform(0, 100, 300)
    x = 2 * a + random.standard_t(3, size=300)
    residuals = x - LinearRegression().fit(a[:, None], x).predict(a[:, None])
    expected = np.flatnonzero(np.abs(residuals) > 3 * residuals.std()).tolist()
    assert flagged({"a": [*a, None], "x": [*x, 1e6]}, method="regression") == expected != []


@pytest.mark.parametrize("clusters", [None, 2])
def test_clusters_find_what_lies_between_and_beyond_them(flagged, clusters):
    crowd = np.random.default_rng(2).uniform(-1, 1, size=(200, 2)) + np.repeat(
        [[0, 0], [20, 20]], 100, axis=0
    )
    a, x = np.vstack([crowd, [[0, 10], [20, 900], [20, 901]]]).T
    assert flagged({"x": x}, method="cluster", clusters=clusters) == [200, 201, 202]
    # Each of its two values is common, but not together.
    table = {"a": [*a, 0], "x": [*x, 19]}
    assert flagged(table, method="cluster", clusters=clusters, columns=["a", "x"]) == [200, 201, 202, 203]


def test_one_crowd_is_not_cut_into_clusters(flagged):
    x = np.random.default_rng(3).normal(size=1000)
    assert flagged({"x": x}, method="cluster") == flagged({"x": x}, method="zscore")


def test_each_action(engine):
    def run(action, **fields):
        table = {"x": [10, 11, 12, 14, 90, None, -50]}
        return Fitted(Outliers(columns=["x"], action=action, **fields), table, engine)

    assert run("flag").rows["x_outlier"] == [False, False, False, False, True, False, True]
    assert run("clip").rows["x"] == [10, 11, 12, 14, 18.375, None, 5.375]
    assert run("blank", suffix="_ok").rows["x_ok"] == [10, 11, 12, 14, None, None, None]
    assert run("clip").reports[0].counts == {"x": {"outliers": 2, "changed": 2}}
    held = run("quarantine")
    assert held.rows["x"] == [10, 11, 12, 14, None]
    assert values(held.execution.quarantined[0]) == {
        "x": [90, -50],
        "_reason": ["x is an outlier by iqr"] * 2,
    }
    assert held.apply({"x": [1000]})[0] == {"x": [1000]}


def test_infinity_is_an_outlier_and_nan_is_a_gap(engine):
    fitted = Fitted(Outliers(columns=["x"], action="clip"), {"x": [1, 2, 3, np.inf, -np.inf, np.nan]}, engine)
    assert fitted.rows["x"] == [1, 2, 3, 4, 0, None]


def test_later_steps_learn_without_the_quarantined_rows(engine):
    steps = [Outliers(columns=["x"], action="quarantine"), Scale(columns=["a"])]
    assert Fitted(steps, {"x": [1, 2, 3, 4, 99], "a": [0, 1, 2, 4, 99]}, engine).rows["a"] == [
        0,
        0.25,
        0.5,
        1,
    ]


@pytest.mark.parametrize("action", ["clip", "blank", "quarantine"])
def test_zero_spread_changes_nothing(engine, action):
    x = [4, 4, 4, 4, 4, 5, 3]
    fitted = Fitted(Outliers(columns=["x"], action=action), {"x": x}, engine)
    assert fitted.rows["x"] == x and "zero spread" in fitted.warnings[0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("x", [[], [None], [0.1], [0.1] * 3], ids=str)
def test_degenerate_columns_have_no_outliers(engine, method, x):
    table = {"a": pa.array(range(len(x)), pa.int64()), "x": pa.array(x, pa.float64())}
    fitted = Fitted(Outliers(columns=["x"], method=method, action="clip"), table, engine)
    assert fitted.rows["x"] == x and fitted.warnings


@pytest.mark.parametrize("step", [Outliers, Smooth])
@pytest.mark.parametrize("method", ["regression", "cluster"])
def test_the_target_is_no_predictor(engine, step, method):
    table = {"a": [1, 2, 4], "x": [1, 5, 2], "y": [0, 1, 0]}
    with pytest.raises(DataError, match="would leak into 'x'"):
        Fitted(step(columns=["x"], method=method, using=["y"]), table, engine, target="y")
    fitted = Fitted(step(columns=["x"], method=method), table, engine, target="y")
    assert fitted.apply({"a": [1], "x": [1]})[0]["x"] == fitted.rows["x"][:1]


def test_the_worked_bins(smooth):
    assert smooth(PRICES, bins=3) == [9] * 4 + [22.75] * 4 + [29.25] * 4
    assert smooth(PRICES, bins=3, method="bin_medians") == [8.5] * 4 + [22.5] * 4 + [28.5] * 4
    assert smooth(PRICES, bins=3, method="bin_boundaries") == [4, 4, 4, 15, 21, 21, 25, 25, 26, 26, 26, 34]
    assert smooth(PRICES, bins=3, binning="width") == pytest.approx([7] * 3 + [19] * 3 + [166 / 6] * 6)
    assert smooth([1, 2, 3, None], bins=1, method="bin_boundaries") == [1, 1, 3, None]


@given(x=st.lists(st.floats(-1e6, 1e6), min_size=1), bins=st.integers(1, 20), width=st.booleans())
def test_bin_means_keep_the_order_and_the_sum(smooth, x, bins, width):
    smoothed = smooth(sorted(x), bins=bins, binning="width" if width else "depth")
    assert smoothed == sorted(smoothed) and len(set(smoothed)) <= bins
    assert sum(smoothed) == pytest.approx(sum(x), abs=1e-6)


def test_new_values_take_the_nearest_bin_that_has_any(engine):
    fitted = Fitted(Smooth(columns=["x"], bins=5, binning="width"), {"x": [0, 1, 9, 10]}, engine)
    rows, [report] = fitted.apply({"x": [-5, 4, 6, 130]})
    assert (rows["x"], report.counts["x"]["out_of_range"]) == ([0.5, 0.5, 9.5, 9.5], 2)


def test_smoothing_by_models_agrees_with_scikit_learn(engine):
    random = np.random.default_rng(4)
    a = np.repeat([0, 10, 30], 20) + random.normal(size=60)
    x = a / 2 + random.normal(size=60) / 4
    table = {"a": [*a, 1.0], "x": [*x, None]}
    line = Fitted(Smooth(columns=["x"], method="regression"), table, engine).rows["x"]
    assert line == pytest.approx([*LinearRegression().fit(a[:, None], x).predict(a[:, None]), None])
    model = KMeans(3, n_init=10, random_state=0).fit(x[:, None])
    for using in ([], ["a"]):
        centroids = Fitted(Smooth(columns=["x"], method="cluster", bins=3, using=using), table, engine).rows[
            "x"
        ]
        assert centroids == pytest.approx([*model.cluster_centers_[model.labels_, 0], None])


@pytest.mark.parametrize(
    ("step", "fields"),
    [
        (Outliers, {"using": ["a"]}),
        (Outliers, {"clusters": 2}),
        (Outliers, {"suffix": "_z"}),
        (Outliers, {"path": "a.csv"}),
        (Outliers, {"threshold": 0}),
        (Smooth, {"using": ["a"]}),
        (Smooth, {"method": "regression", "bins": 3}),
        (Smooth, {"method": "cluster", "binning": "width"}),
    ],
)
def test_fields_that_would_be_ignored_are_refused(step, fields):
    with pytest.raises(ValidationError):
        step(columns=["x"], **fields)
