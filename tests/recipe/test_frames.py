"""Whatever no step touches comes back exactly as it went in."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from prepline.errors import DataError, UsageError
from prepline.recipe import Recipe
from prepline.steps import Derive, Encode, Filter, Impute, Rename, Scale

ODD_COLUMNS = {
    "mixed": [1, "a", None],
    "objects": [object(), {}, [1]],
    "dicts": [{}, {}, None],
    "huge": [10**30, 1, 2],
    "surrogate": pd.Series(["\ud800", "a", None], dtype=object),
    "none": [None] * 3,
    "id": pd.array([2**62 + 1, None, 3], "Int64"),
    "half": np.ones(3, "float16"),
    "complex": [1j, 2, 3],
    "decimal": [Decimal("1.10"), None, Decimal(2)],
    "category": pd.Categorical(["b", "a", "b"], ["b", "a", "unused"], ordered=True),
    "binned": pd.cut([1, 2, 3], 2),
    "period": pd.period_range("2024-01", periods=3, freq="M"),
    "zoned": pd.date_range("2024-01-01", periods=3, tz="Asia/Tokyo", unit="ns"),
    "lapse": pd.to_timedelta([1, 2, 3], "ns"),
    "sparse": pd.arrays.SparseArray([0, 0, 1]),
}


def test_index_and_untouched_columns_are_kept():
    frame = pd.DataFrame({"x": [2, 4, 6], **ODD_COLUMNS}).rename_axis(columns="features")
    frame.index = pd.MultiIndex.from_tuples([("b", 1), ("a", 1), ("a", 1)], names=["p", "q"])
    result = Recipe([Scale(columns="x")]).fit_transform(frame)
    pd.testing.assert_frame_equal(result, frame.assign(x=[0, 0.5, 1]))


def test_untouched_columns_are_shared_until_written():
    frame = pd.DataFrame({"x": [1.0, 2.0], "y": [3.0, 4.0], "z": [5.0, 6.0]})
    result = Recipe([Scale(columns="x"), Rename({"z": "w"})]).fit(frame).transform(frame)
    # Before version 3 pandas has no copy-on-write, so the columns are copied at once.
    shared = not pd.__version__.startswith("2.")
    assert np.shares_memory(result["y"].to_numpy(), frame["y"].to_numpy()) == shared
    assert np.shares_memory(result["w"].to_numpy(), frame["z"].to_numpy()) == shared
    result.iloc[0] = -1
    assert frame.iloc[0].tolist() == [1, 3, 5]


@pytest.mark.parametrize("kind", [pa.table, pa.record_batch])
def test_arrow_comes_back_as_arrow_and_shares_its_buffers(kind):
    data = kind({"x": [1, 3], "y": pa.array([1, 2], pa.uint8()), "gaps": [None, None]})
    result = Recipe([Scale(columns="x")]).fit_transform(data)
    assert result.equals(data.set_column(0, "x", pa.array([0.0, 1.0])))
    addresses = {pa.table(each)["y"].chunk(0).buffers()[1].address for each in (data, result)}
    assert len(addresses) == 1


@pytest.mark.parametrize(
    "label", ["A", "a", "a b", "a_b", "", 'q"', "_order", "_split", "_source", 0, "x\0", "{x}", "s.t", "日本"]
)
def test_any_label_can_be_named_and_is_kept(label):
    labels = ["A", "a", "a b", "a_b", "", 'q"', "_order", "_split", "_source", 0, "x\0", "{x}", "s.t", "日本"]
    frame = pd.DataFrame(np.arange(28.0).reshape(2, 14), columns=labels)
    recipe = Recipe([Scale(columns=[label])])
    expected = frame.copy()
    expected[label] = [0.0, 1.0]
    pd.testing.assert_frame_equal(recipe.fit_transform(frame), expected)
    pd.testing.assert_frame_equal(Recipe.from_json(recipe.to_json()).inverse_transform(expected), frame)


def test_labels_that_differ_in_case_stay_apart_in_new_columns_and_sql():
    frame = pd.DataFrame({"A": ["x", "y"], "a": ["y", "x"]})
    recipe = Recipe([Derive({"both": '"A" || "a"'}), Encode(columns=["A", "a"])])
    result = recipe.fit_transform(frame)
    assert result.iloc[0].to_dict() == {"A_x": 1, "A_y": 0, "a_x": 0, "a_y": 1, "both": "xy"}
    pd.testing.assert_frame_equal(recipe.inverse_transform(result)[["A", "a"]], frame)
    with pytest.raises(DataError, match="no column 'A'"):
        recipe.transform(frame[["a"]])


def test_new_values_keep_long_ids_and_time_zones():
    frame = pd.DataFrame({name: ODD_COLUMNS[name] for name in ("id", "zoned")})
    result = Recipe([Derive({"next": "id + 2", "zoned": "zoned + INTERVAL 1 DAY"})]).fit_transform(frame)
    pd.testing.assert_series_equal(result["next"], frame["id"] + 2, check_names=False)
    assert str(result["zoned"][0]) == "2024-01-02 00:00:00+09:00"


def test_rows_keep_their_order_through_joins_and_windows():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"code": generator.integers(500, size=5000), "t": generator.permutation(5000)})
    frame["x"] = frame["t"].where(frame["t"] % 2 == 0)
    steps = [Encode(columns="code", method="ordinal"), Impute(columns="x", method="previous", order_by="t")]
    result = Recipe(steps).fit_transform(frame)
    assert (result["code"] == frame["code"].rank(method="dense") - 1).all()
    assert (result["x"] == frame["t"] // 2 * 2).all()


def test_a_filter_shapes_learning_but_removes_no_row():
    frame = pd.DataFrame({"x": [0, 10, 1000]})
    result = Recipe([Filter(where="x < 100"), Scale(columns="x")]).fit_transform(frame)
    assert result["x"].tolist() == [0, 1, 100]


def test_columns_come_in_the_order_of_fitting():
    frame = pd.DataFrame({"x": [0, 1], "y": [1, 2], "z": [3, 4]})
    recipe = Recipe([Scale(columns="x")]).fit(frame)
    assert list(recipe.transform(frame.assign(new=1)[["new", "z", "x"]])) == ["x", "z", "new"]
    assert recipe.transform(frame[:0]).shape == (0, 3)
    with pytest.raises(DataError, match="step scale: there is no column 'x'"):
        recipe.transform(frame[["y"]])


def test_one_new_row_of_gaps_is_filled():
    recipe = Recipe([Impute(columns=["x", "c"]), Encode(columns="c")])
    recipe.fit(pd.DataFrame({"x": [1.5, 2.5, 2.5], "c": pd.Categorical(["a", "b", "b"])}))
    for gap in (None, np.nan):
        result = recipe.transform(pd.DataFrame({"x": [gap], "c": [gap]}))
        assert result.iloc[0].to_dict() == {"x": 2.5, "c_a": 0, "c_b": 1}


def test_arrays_have_scikit_learns_names():
    recipe = Recipe([Scale(columns="x1", suffix="_s")])
    assert recipe.fit_transform(np.array([[5, 0], [6, 4]])).tolist() == [[5, 0, 0], [6, 4, 1]]
    assert recipe.get_feature_names_out(["p", "q"]).tolist() == ["p", "q", "q_s"]
    with pytest.raises(DataError, match="has 3 columns, but the recipe expects 2"):
        recipe.transform(np.zeros((1, 3)))


def test_other_input_is_refused():
    with pytest.raises(UsageError, match="not dict"):
        Recipe([]).fit({"x": [1]})
    with pytest.raises(DataError, match="more than one column is named 'x'"):
        Recipe([]).fit(pd.DataFrame([[1, 2]], columns=["x", "x"]))
