import numpy as np
import pyarrow as pa
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler
from support import Fitted

from prepline.errors import DataError, UsageError
from prepline.steps import Pca, Wavelet


def table(matrix):
    return {f"x{index}": column for index, column in enumerate(np.asarray(matrix, float).T)}


def matrix(rows):
    return np.array(list(rows.values()), float).T


def undone(fitted):
    return fitted.undo()


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    "data", [load_iris().data, np.random.default_rng(0).normal(size=(90, 70)).cumsum(axis=1)]
)
def test_pca_agrees_with_scikit_learn(data, standardize):
    fitted = Fitted(Pca(columns=["x*"], components=3, standardize=standardize), table(data))
    scaler = StandardScaler(with_std=standardize).fit(data)
    peer = PCA(3, svd_solver="full").fit(scaler.transform(data))
    scores = peer.transform(scaler.transform(data))
    details = fitted.reports[0].details
    assert list(fitted.rows) == ["pc1", "pc2", "pc3"]
    assert matrix(fitted.rows) == pytest.approx(scores, abs=1e-8)
    assert details["error"]["value"] == pytest.approx(1 - peer.explained_variance_ratio_.sum())
    restored = matrix(undone(fitted))
    assert restored == pytest.approx(scaler.inverse_transform(peer.inverse_transform(scores)))
    assert list(details["rmse"].values()) == pytest.approx(np.sqrt(((restored - data) ** 2).mean(axis=0)))


@pytest.mark.parametrize(("variance", "count"), [(0.7, 1), (None, 2), (0.99, 3), (1, 4)])
def test_pca_keeps_the_fewest_components_that_hold_the_variance(variance, count):
    assert len(Fitted(Pca(columns=["numeric"], variance=variance), table(load_iris().data)).rows) == count


def test_pca_learns_from_complete_training_rows_and_leaves_gaps():
    columns = {
        "a": [0, 6, 1000, None],
        "note": list("wxyz"),
        "b": [0, 8, -5, 1],
        "_split": ["train", "train", "test", "train"],
    }
    fitted = Fitted(Pca(columns=["a", "b"], components=1, standardize=False), columns)
    assert list(fitted.rows) == ["pc1", "note", "_split"]
    assert fitted.rows["pc1"] == pytest.approx([-5, 5, 591, None])
    assert fitted.reports[0].counts == {"pc1": {"incomplete": 1}}
    assert fitted.apply({"b": [12], "a": [9]})[0] == {"pc1": [pytest.approx(10)]}


@pytest.mark.parametrize("step", [Pca(columns=["a", "b"]), Wavelet(columns=["a", "b"], keep=1)])
@pytest.mark.parametrize("column", [[0, 0], [0], [None], pa.array([], pa.int64()), [float("inf")]])
def test_too_little_data_gives_a_warning_and_no_nan(step, column):
    fitted = Fitted(step, {"a": column, "b": column})
    [found] = fitted.rows.values()
    assert fitted.warnings
    assert set(found) <= {0, None}


@pytest.mark.parametrize("size", [1e-200, 1e200])
@pytest.mark.parametrize(
    "step", [Pca(columns=["x*"], components=2, standardize=False), Wavelet(columns=["x*"], keep=2)]
)
def test_the_magnitude_does_not_matter(step, size):
    data = load_iris().data
    assert matrix(Fitted(step, table(data * size)).rows) / size == pytest.approx(
        matrix(Fitted(step, table(data)).rows)
    )


def test_wrong_requests_say_why():
    columns = {"a": [1, 2], "b": [2, 5], "pc1": ["x", "y"]}
    with pytest.raises(UsageError, match="2 columns cannot give 3 components"):
        Fitted(Pca(columns=["a", "b"], components=3), columns)
    with pytest.raises(DataError, match="'pc1' would replace"):
        Fitted(Pca(columns=["a", "b"]), columns)
    with pytest.raises(UsageError, match="'b' is the table's target"):
        Fitted(Wavelet(columns=["a", "b"]), columns, target="b")


def test_the_worked_haar_transform():
    signal = table([[2, 2, 0, 2, 3, 5, 4, 4]])
    fitted = Fitted(Wavelet(columns=["x*"], basis="averages"), signal)
    assert matrix(fitted.rows).tolist() == [[2.75, -1.25, 0.5, 0, 0, -1, -1, 0]]
    assert matrix(undone(fitted)) == pytest.approx(matrix(signal))


@pytest.mark.parametrize("keep", [1, 5, 16])
def test_wavelets_agree_with_pywavelets(keep):
    data = np.random.default_rng(1).normal(size=(30, 16)).cumsum(axis=1)
    peer = np.hstack(pywt.wavedec(data, "haar", axis=1))
    strongest = np.sort(np.argsort(-(peer**2).sum(axis=0))[:keep])
    fitted = Fitted(Wavelet(columns=["numeric"], keep=keep), table(data))
    assert list(fitted.rows) == [f"w{index + 1}" for index in strongest]
    assert matrix(fitted.rows) == pytest.approx(peer[:, strongest])
    thinned = np.where(np.isin(range(16), strongest), peer, 0)
    assert matrix(undone(fitted)) == pytest.approx(
        pywt.waverec(np.split(thinned, [1, 2, 4, 8], axis=1), "haar", axis=1)
    )


@given(st.integers(1, 13), st.integers(1, 14), st.sampled_from(["orthonormal", "averages"]))
def test_a_signal_of_any_length_comes_back_with_the_reported_error(length, keep, basis):
    data = np.random.default_rng(length).normal(size=(4, length))
    fitted = Fitted(Wavelet(columns=["x*"], keep=keep, basis=basis), table(data))
    error = fitted.reports[0].details["error"]["value"]
    assert len(fitted.rows) == min(keep, length)
    assert np.sqrt(((matrix(undone(fitted)) - data) ** 2).mean()) == pytest.approx(error, abs=1e-12)
    assert (error == 0) == (keep >= length)


def test_a_gap_blanks_only_the_coefficients_that_cover_it():
    fitted = Fitted(Wavelet(columns=["x*"], basis="averages"), table([[np.nan, 1, 5, 3]]))
    assert fitted.rows == {"w1": [None], "w2": [None], "w3": [None], "w4": [1]}
