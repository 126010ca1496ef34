import json
from datetime import UTC, date, datetime, timedelta
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy.spatial.distance import pdist
from scipy.stats import chi2_contingency
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression, PoissonRegressor

from prepline.engines.duck import DuckEngine
from prepline.errors import DataError
from prepline.outputs.summaries import summarize
from prepline.spec.summary import Summary
from prepline.sql import name, sql
from prepline.steps import Scope

PRICES = np.repeat([1, 5, 8, 10, 12, 14, 15, 18, 20, 21, 25, 28, 30], [2, 5, 2, 4, 1, 3, 6, 8, 7, 4, 5, 2, 3])
CUT_METHODS = ["width", "depth", "v_optimal", "maxdiff"]


class Summarized:
    def __init__(self, columns, key=(), threads=None, **kind):
        self.warnings = []
        with DuckEngine(threads=threads) as engine:
            rows = engine.from_arrow(pa.table(columns))
            scope = Scope(rows.types, key, warn=self.warnings.append)
            output = summarize("s", Summary(from_="t", **kind), rows, scope)
            for table, content in output.tables.items():
                engine.execute(sql("CREATE TABLE {t} AS FROM {rows}", t=name(table), rows=content.sql))
            queries = {table: sql("FROM {t}", t=name(table)) for table in output.tables} | output.views
            self.frames = {table: engine.arrow(query).to_pandas() for table, query in queries.items()}
        assert list(self.frames) == ["s", *(f"s_{part}" for part in Summary(from_="t", **kind).publishes())]
        self.table, self.details = self.frames["s"], json.loads(json.dumps(output.details, allow_nan=False))
        self.error = self.details["error"]["value"]


def histogram(values, **options):
    return Summarized({"x": values}, histogram={"column": "x", **options})


def test_the_worked_histograms():
    singles = histogram(PRICES, method="singleton")
    assert len(singles.table) == 13
    assert np.repeat(singles.table["low"], singles.table["count"]).tolist() == PRICES.tolist()
    assert singles.details["size"] == {"unit": "values", "before": 52, "after": 39, "saved": 0.25}
    assert histogram(PRICES, buckets=3).table["count"].tolist() == [13, 25, 14]


def test_equal_widths_agree_with_numpy_and_keep_empty_buckets():
    values = np.append(np.random.default_rng(0).normal(size=500), 30)
    found = histogram([*values, None, float("nan"), float("inf")], buckets=20)
    counts, edges = np.histogram(values, 20)
    assert found.table["count"].tolist() == counts.tolist()
    assert [*found.table["low"], 30] == pytest.approx(edges)
    assert found.details["left_out"] == 3


def test_equal_depths_and_widest_gaps():
    assert histogram(np.arange(100) ** 2, method="depth", buckets=4).table["count"].tolist() == [25] * 4
    found = histogram([1, 2, 2, 10, 11, 30, 33], method="maxdiff", buckets=3).table
    assert found[["low", "high", "count"]].to_numpy().tolist() == [[1, 6, 3], [6, 20.5, 2], [20.5, 33, 2]]


@given(st.lists(st.integers(-20, 20), min_size=1, max_size=12), st.integers(1, 4))
def test_v_optimal_equals_brute_force(values, buckets):
    ordered = np.sort(values)
    starts = np.flatnonzero(np.diff(ordered)) + 1
    least = min(
        sum(part.var() * len(part) for part in np.split(ordered, list(cuts)))
        for cuts in combinations(starts, min(buckets - 1, len(starts)))
    )
    assert histogram(values, method="v_optimal", buckets=buckets).error ** 2 == pytest.approx(
        least / len(values)
    )


@pytest.mark.parametrize("method", CUT_METHODS)
def test_each_node_of_a_tree_holds_its_rows_and_its_children(method):
    values = np.random.default_rng(1).lognormal(size=400).round(1)
    tree = histogram(values, method=method, buckets=3, levels=3).table
    for node in tree.to_dict("records"):
        inside = values[(values >= node["low"]) & ((values < node["high"]) | (node["high"] == values.max()))]
        children = tree[(tree["level"] == node["level"] + 1) & (tree["parent"] == node["bucket"])]
        assert node["count"] == len(inside)
        assert node["level"] == 3 or (children["count"].sum() == len(inside) and len(children) <= 3)
        if len(inside):
            expected = [inside.min(), inside.max(), inside.sum(), inside.mean()]
            assert [node[column] for column in ("min", "max", "sum", "mean")] == pytest.approx(expected)
    assert tree.groupby("level")["count"].sum().tolist() == [400] * 3


@pytest.mark.parametrize(
    "start", [date(1969, 12, 25), datetime(2024, 3, 1, 9), datetime(2024, 3, 1, tzinfo=UTC)]
)
def test_times_keep_their_type(start):
    found = histogram([start + timedelta(days) for days in range(21)], buckets=2).table
    assert found["low"].tolist() == [start, start + timedelta(10)]
    assert found["count"].tolist() == [10, 11]


@pytest.mark.parametrize("method", CUT_METHODS)
@pytest.mark.parametrize("values", [[7, 7], [None, None], [-1.7e308, 0, 1.7e308, 1.7e308], [1e-300, 2e-300]])
def test_odd_columns_give_a_defined_histogram(method, values):
    found = histogram(values, method=method, buckets=2)
    assert found.table["count"].sum() == sum(value is not None for value in values)
    assert np.isfinite(found.table.to_numpy(float)).all()
    assert bool(found.warnings) == (len(set(values)) == 1)


def test_regression_agrees_with_scikit_learn_and_keeps_outliers():
    random = np.random.default_rng(2)
    offset = np.array([1e9, 0])
    x = random.normal(size=(300, 2)) + offset
    y = (x - offset) @ [2, -3] + random.uniform(-1, 1, 300)
    y[[5, 77]] += 40
    columns = {"id": range(301), "a": [*x[:, 0], None], "b": [*x[:, 1], 0], "y": [*y, 0]}
    found = Summarized(columns, ["id"], regression={"y": "y", "x": "numeric"})
    peer = LinearRegression().fit(x, y)
    residuals = y - peer.predict(x)
    assert found.table["term"].tolist() == ["intercept", "a", "b"]
    assert found.table["coefficient"].tolist() == pytest.approx([peer.intercept_, *peer.coef_])
    assert found.frames["s_outliers"].set_index("id")["residual"].to_dict() == pytest.approx(
        {5: residuals[5], 77: residuals[77]}
    )
    assert found.error == pytest.approx(residuals.std())
    residuals[[5, 77]] = 0
    assert found.details["rmse_with_outliers_kept"] == pytest.approx(np.sqrt(np.mean(residuals**2)), 1e-4)
    assert found.details["left_out"] == 1


def test_a_perfect_fit_has_no_outliers():
    found = Summarized({"x": np.arange(99) / 7, "y": np.arange(99) / 3}, regression={"y": "y", "x": "x"})
    assert (found.error, len(found.frames["s_outliers"])) == (0, 0)


def test_independent_margins_give_the_expected_counts():
    counts = np.array([[250, 200], [50, 1000]])
    columns = {
        "count": np.repeat([1, 1, 2, 2], counts.ravel()),
        "b": np.repeat(["x", None, "x", None], counts.ravel()),
    }
    found = Summarized(columns, loglinear={"margins": [["count"], ["b"]]})
    peer = chi2_contingency(counts, correction=False, lambda_="log-likelihood")
    assert found.frames["s_cells"].sort_values(["count", "b"])["estimate"].tolist() == pytest.approx(
        peer.expected_freq.ravel()
    )
    assert found.details["g_squared"] == pytest.approx(peer.statistic)
    assert found.error == pytest.approx(np.abs(counts - peer.expected_freq).sum() / 3000)


@pytest.mark.parametrize("margins", ["ab ac bcd", "ab bc cd", "ba cb ac d", "abcd", "ab bc cd da", "ab a cd"])
def test_loglinear_estimates_are_those_of_poisson_regression(margins):
    random = np.random.default_rng(3)
    frame = pd.DataFrame(
        (random.integers(0, 3, (3000, 4)) + random.integers(0, 2, (3000, 1))) % [3, 2, 3, 2],
        columns=list("abcd"),
    )
    found = Summarized(frame, loglinear={"margins": [list(margin) for margin in margins.split()]})
    cells = found.frames["s_cells"].merge(frame.value_counts().reset_index())
    design = np.hstack([pd.get_dummies(cells.groupby(list(m)).ngroup()) for m in margins.split()]).astype(
        float
    )
    peer = PoissonRegressor(alpha=0, tol=1e-10, max_iter=2000).fit(design, cells["count"])
    assert len(cells) == 36
    assert cells["estimate"].tolist() == pytest.approx(peer.predict(design), 1e-4)


def test_margins_without_a_cycle_need_no_full_table():
    columns = {column: np.random.default_rng(ord(column)).integers(0, 400, 1000) for column in "abc"}
    assert Summarized(columns, loglinear={"margins": [["a", "b"], ["b", "c"]]}).details["rounds"] == 0
    with pytest.raises(DataError, match=r"cycle over a \(3.. values\)"):
        Summarized(columns, loglinear={"margins": [["a", "b"], ["b", "c"], ["a", "c"]]})


def test_clusters_agree_with_scikit_learn_at_any_thread_count_and_order():
    points = load_iris().data
    found, again = (
        Summarized(dict(zip("abcd", rows.T, strict=True)), threads=threads, clusters={"columns": "*", "k": 3})
        for threads, rows in ((1, points), (2, points[::-1]))
    )
    peer = KMeans(3, n_init=10, random_state=0).fit(points)
    members = [points[peer.labels_ == label] for label in np.argsort(peer.cluster_centers_[:, 0])]
    expected = [[*part.mean(axis=0), len(part), pdist(part).max()] for part in members]
    assert found.table[[*"abcd", "count", "diameter"]].to_numpy() == pytest.approx(np.array(expected))
    assert found.error**2 == pytest.approx(peer.inertia_ / 150)
    assert found.table.to_numpy() == pytest.approx(again.table.to_numpy())


def test_a_cluster_tree_splits_each_cluster():
    values = [0, 1, 10, 11, 1000, 1001, 1010, 1011, None]
    tree = Summarized({"x": values}, clusters={"columns": "x", "k": 2, "levels": 2}).table
    assert tree["x"].tolist() == pytest.approx([5.5, 1005.5, 0.5, 10.5, 1000.5, 1010.5])
    assert tree["parent"].tolist()[2:] == [0, 0, 1, 1]
    assert tree["diameter"].tolist() == pytest.approx([11, 11, 1, 1, 1, 1])


def test_a_large_lopsided_cluster_has_its_full_diameter():
    values = np.random.default_rng(4).exponential(size=60_000)
    [found] = Summarized({"x": values}, clusters={"columns": "x", "k": 1}).table.to_dict("records")
    assert (found["count"], found["x"], found["diameter"]) == pytest.approx(
        (60_000, values.mean(), np.ptp(values))
    )


@pytest.mark.parametrize("values", [pa.array([], pa.int64()), pa.array([None], pa.string()), [3]])
@pytest.mark.parametrize(
    "kind", [{"regression": {"y": "y", "x": "x"}}, {"clusters": {"columns": ["x", "y"]}}]
)
def test_too_little_data_warns(kind, values):
    assert Summarized({"x": values, "y": values}, **kind).warnings


@pytest.mark.parametrize(
    "kind",
    [{"histogram": {"column": "x"}}, {"regression": {"y": "y", "x": "x"}}, {"clusters": {"columns": "x"}}],
)
def test_text_is_refused_by_name(kind):
    with pytest.raises(DataError, match="'x' is VARCHAR, not a number"):
        Summarized({"x": ["a"], "y": [1]}, **kind)


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"histogram": {"column": "x"}, "clusters": {"columns": "x"}},
        {"histogram": {"column": "x", "method": "singleton", "buckets": 3}},
        {"histogram": {"column": "x", "buckets": 100, "levels": 3}},
        {"loglinear": {"margins": [["a", "b"], ["B", "a"]]}},
        {"clusters": {"columns": "x", "k": 5000}},
    ],
)
def test_fields_that_do_not_fit_are_refused(kind):
    with pytest.raises(ValidationError):
        Summary(from_="t", **kind)
