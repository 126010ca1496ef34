import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler
from support import Fitted

from prepline.steps import Scale

METHODS = ["minmax", "zscore", "decimal", "robust"]


@pytest.mark.parametrize(
    ("method", "train", "value", "expected"),
    [
        ("minmax", [4.3, 7.9], 6.3, 0.5556),
        ("minmax", [12_000, 98_000], 73_600, 0.7163),
        ("zscore", [38_000, 70_000], 73_600, 1.225),
        ("decimal", [-986, 917], -986, -0.986),
        ("decimal", [-986, 917], 917, 0.917),
        ("decimal", [1, 1000], 1000, 0.1),
        ("zscore", [0.1, 0.1, 0.1], 0.1, 0),
        ("zscore", [1e-12, 2e-12, 3e-12], 3e-12, 1.2247),
    ],
)
def test_worked_answers(method, train, value, expected):
    rows, _ = Fitted(Scale(columns="x", method=method), {"x": train}).apply({"x": [value]})
    assert rows["x"] == [pytest.approx(expected, abs=5e-5)]


@pytest.mark.parametrize(
    ("fields", "peer"),
    [
        ({"range": [-1, 1]}, MinMaxScaler((-1, 1))),
        ({"clip": True}, MinMaxScaler(clip=True)),
        ({"method": "zscore"}, StandardScaler()),
        ({"method": "robust"}, RobustScaler()),
    ],
)
def test_agrees_with_scikit_learn(fields, peer):
    train, new = np.random.default_rng(0).lognormal(size=(2, 200, 1)) * [[[1]], [[3]]]
    train[::9] = np.nan
    rows, [report] = Fitted(Scale(columns="x", **fields), {"x": train.ravel()}).apply({"x": new.ravel()})
    assert rows["x"] == pytest.approx(peer.fit(train).transform(new).ravel())
    assert report.counts["x"]["out_of_range"] == ((new < np.nanmin(train)) | (new > np.nanmax(train))).sum()


@given(
    st.lists(st.floats(-1e9, 1e9, width=32), min_size=1),
    st.sampled_from(METHODS),
    st.sampled_from(["", "_s"]),
)
def test_the_inverse_gives_the_values_back(engine, values, method, suffix):
    fitted = Fitted(Scale(columns="x", method=method, suffix=suffix), {"x": values}, engine)
    assert fitted.undo() == {"x": pytest.approx(values, abs=1e-12 * max(map(abs, values)))}


@pytest.mark.parametrize("method", METHODS)
def test_the_largest_doubles_scale_to_finite_numbers_and_back(method):
    values = [-1.7e308, -1.6e308, -1.5e308, 1.6e308, 1.7e308]
    fitted = Fitted(Scale(columns="x", method=method), {"x": values})
    assert np.isfinite(fitted.rows["x"]).all()
    assert fitted.undo()["x"] == pytest.approx(values)


def test_the_inverse_finds_a_column_in_the_spelling_of_a_file():
    assert Fitted(Scale(columns="Mass (g)"), {"Mass (g)": [0, 10]}).undo({"mass_g": [0.5]}) == {
        "Mass (g)": [5]
    }
