import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from sklearn.datasets import load_iris
from sklearn.preprocessing import KBinsDiscretizer
from support import Fitted, public_data

from prepline.errors import DataError, UsageError
from prepline.steps import Discretize
from prepline.steps.transformation import cut_points
from prepline.steps.transformation.cut_points import natural_edges

IRIS = load_iris(as_frame=True).frame


def entropy_cuts(frame, **fields):
    step = Discretize(columns="numeric", method="entropy", **fields)
    [learned] = Fitted(step, frame.to_dict("list"), target=frame.columns[-1]).learned
    return [values["cuts"] for values in learned.values()]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("method", "strategy"), [("width", "uniform"), ("depth", "quantile"), ("cluster", "kmeans")]
)
def test_agrees_with_scikit_learn(method, strategy, seed):
    train, new = np.random.default_rng(seed).gamma(1 + seed, size=(2, 997, 1))
    peer = KBinsDiscretizer(7, encode="ordinal", strategy=strategy, quantile_method="linear").fit(train)
    fitted = Fitted(Discretize(columns="x", method=method, bins=7), {"x": train.ravel()})
    assert fitted.learned[0]["x"]["cuts"] == pytest.approx(peer.bin_edges_[0][1:-1])
    assert fitted.apply({"x": new.ravel()})[0]["x"] == peer.transform(new).ravel().tolist()


def test_depth_puts_ties_where_scikit_learn_does():
    features = IRIS.drop(columns="target")
    peer = KBinsDiscretizer(4, encode="ordinal", quantile_method="linear").fit_transform(features)
    fitted = Fitted(Discretize(columns="numeric", method="depth", bins=4), features.to_dict("list"))
    assert list(fitted.rows.values()) == peer.T.tolist()


@pytest.mark.parametrize("seed", range(2))
def test_entropy_gives_wekas_cuts_on_shuffled_iris(seed):
    cuts = entropy_cuts(IRIS.sample(frac=1, random_state=seed))
    assert cuts == [[5.55, 6.15], [2.95, 3.35], [2.45, 4.75], [0.8, 1.75]]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("data", ["diabetes", "glass"])
def test_entropy_gives_wekas_cuts_in_any_row_order(data, seed):
    expected = json.loads(public_data("weka_mdlp/cut_points.json").read_text())[data]
    frame = pd.read_csv(public_data(f"weka_mdlp/{data}.csv"))
    assert entropy_cuts(frame.sample(frac=1, random_state=seed)) == list(expected.values())


def test_entropy_stops_where_it_is_told():
    petals = IRIS[["petal length (cm)", "target"]]
    assert entropy_cuts(petals, bins=2) == entropy_cuts(petals, min_gain=0.8) == [[2.45]]
    assert len(entropy_cuts(petals, min_gain=0.01)[0]) > 2


def test_entropy_finds_the_boundary_among_more_values_than_it_holds(monkeypatch):
    monkeypatch.setattr(cut_points, "_MOST_CELLS", 400)
    x = np.random.default_rng(0).random(5000)
    assert entropy_cuts(pd.DataFrame({"x": x, "y": x > 0.3})) == [[pytest.approx(0.3, abs=0.01)]]


def test_entropy_does_not_cut_a_constant():
    fitted = Fitted(Discretize(columns="x", method="entropy"), {"x": [1] * 40, "y": [0, 1] * 20}, target="y")
    assert fitted.learned[0]["x"]["cuts"] == []
    assert "no cut" in fitted.warnings[0]


def test_entropy_needs_a_target_of_classes():
    step, rows = Discretize(columns="x", method="entropy"), {"x": range(50), "y": np.arange(50) / 7}
    with pytest.raises(UsageError, match="needs a target"):
        Fitted(step, rows)
    with pytest.raises(DataError, match="'y' has 50 different values"):
        Fitted(step, rows, target="y")


def test_natural_gives_the_worked_hierarchy():
    values = [-351, *np.linspace(-159, 1838, 19), 4700]
    fitted = Fitted(Discretize(columns="x", method="natural", levels=2), {"x": values})
    learned = fitted.learned[0]["x"]
    top = [learned["min"], *learned["coarser"][0], learned["max"]]
    assert top == [-400, 0, 1000, 2000, 5000]
    parts = [
        np.linspace(a, b, n, endpoint=False) for (a, b), n in zip(pairwise(top), [4, 5, 5, 3], strict=True)
    ]
    assert learned["cuts"] == np.concatenate(parts)[1:].tolist()
    assert (fitted.rows["x_l1"][-1], fitted.rows["x_l2"][-1]) == (3, 16)


@pytest.mark.parametrize(
    ("low", "high", "edges"),
    [
        (0, 70, [0, 20, 50, 70]),
        (0, 0.8, [0, 0.2, 0.4, 0.6, 0.8]),
        (0, 9, [0, 3, 6, 9]),
        (-5, 5, [-5, -3, -1, 1, 3, 5]),
        (-9, 9, [-9, -5, 0, 5, 9]),
    ],
)
def test_natural_follows_the_3_4_5_rule(low, high, edges):
    assert natural_edges(low, low, high, high, 1) == [edges]


@pytest.mark.parametrize("method", ["width", "depth", "entropy", "cluster", "v_optimal", "natural"])
def test_each_fine_bin_lies_in_one_coarse_bin(method):
    fields = {} if method in ("natural", "entropy") else {"bins": 3}
    step = Discretize(columns="sepal length (cm)", method=method, levels=2, **fields)
    rows = Fitted(step, IRIS.to_dict("list"), target="target").rows
    coarse, fine = rows["sepal length (cm)_l1"], rows["sepal length (cm)_l2"]
    assert 1 < len(set(coarse)) < len(set(fine)) == len(set(zip(coarse, fine, strict=True)))


@given(st.lists(st.floats(allow_nan=False) | st.sampled_from([0.0, 1.0]), min_size=1, max_size=20))
def test_any_doubles_give_ascending_cuts_and_the_bins_that_they_mark(engine, values):
    methods = ["width", "depth", "entropy", "cluster", "v_optimal", "natural"]
    steps = [Discretize(columns="x", method=method, suffix=f"_{method}") for method in methods]
    fitted = Fitted(steps, {"x": values, "y": [value > 0.5 for value in values]}, engine, target="y")
    for method, learned in zip(methods, fitted.learned, strict=True):
        cuts = learned["x"]["cuts"]
        assert cuts == sorted(set(cuts))
        assert fitted.rows[f"x_{method}"] == np.searchsorted(cuts, values, side="right").tolist()


def test_values_past_the_edges_take_the_outer_bins_and_are_counted():
    step = Discretize(
        columns="age", method="edges", edges=[0, 18, 65, 120], labels=["child", "adult", "senior"]
    )
    fitted = Fitted(step, {"age": [-5, 18, 120, 130, None, float("nan")]})
    assert fitted.rows["age"] == ["child", "adult", "senior", "senior", None, None]
    assert fitted.reports[0].counts["age"]["out_of_range"] == 2


def test_too_few_bins_keep_the_outer_labels():
    step = Discretize(columns="x", method="depth", labels=["low", "middle", "high"])
    fitted = Fitted(step, {"x": [0, 0, 1, 1]})
    assert fitted.rows["x"] == ["low", "low", "high", "high"]
    assert "only 2 of the 3 bins" in fitted.warnings[0]


@pytest.mark.parametrize(
    "fields",
    [
        {"method": "edges"},
        {"method": "width", "edges": [0, 1]},
        {"edges": [1, 1]},
        {"edges": [0, 1, 2], "labels": ["one"]},
        {"method": "natural", "bins": 3},
        {"min_gain": 0.1},
        {"bins": 1000, "levels": 2},
        {"levels": 2, "labels": ["a", "b"]},
    ],
)
def test_fields_that_do_not_fit_are_refused(fields):
    with pytest.raises(ValidationError):
        Discretize(columns="x", **fields)
