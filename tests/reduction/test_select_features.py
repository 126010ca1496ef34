from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from support import Fitted, public_data
from threadpoolctl import threadpool_limits

from prepline.errors import UsageError
from prepline.steps import SelectFeatures

METHODS = ["forward", "backward", "stepwise", "tree"]
each_method = pytest.mark.parametrize("method", METHODS)
ROWS = 1500


def kept(columns, method="forward", target="y", **options):
    return set(Fitted(SelectFeatures(method=method, **options), columns, target=target).rows) - {target}


def noise(random, rows=ROWS):
    return {
        "n1": random.normal(size=rows),
        "n2": random.integers(0, 2, rows),
        "n3": random.choice(list("abcdef"), rows),
        "n4": random.integers(0, rows // 6, rows).astype(str),
        "constant": [1] * rows,
        "gaps": [None] * rows,
    }


@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.parametrize("days", [range(1, 15), [f"D{day}" for day in range(1, 15)]])
def test_the_tree_for_playing_tennis(days, copies):
    letters = {
        "outlook": "ssorrrossrsoor",
        "temperature": "hhhmcccmcmmmhm",
        "humidity": "hhhhnnnhnnnhnh",
        "wind": "wswwwsswwwssws",
        "y": "nnyyynynyyyyyn",
    }
    columns = {column: list(text) * copies for column, text in letters.items()}
    ids = {"day": list(days)} if copies == 1 else {}
    assert kept(ids | columns, "tree") == {"outlook", "humidity", "wind"}


@each_method
@pytest.mark.parametrize("classify", [True, False])
def test_signal_stays_and_noise_and_copies_go(method, classify):
    random = np.random.default_rng(0)
    x, curve, group = random.normal(size=ROWS), random.uniform(-2, 2, ROWS), random.choice(list("abc"), ROWS)
    y = x + curve**2 + 2 * (group == "b") + random.normal(0, 0.5, ROWS)
    columns = {
        **noise(random),
        "x": x,
        "copy": 2 * x + 1,
        "curve": curve,
        "group": group,
        "label": np.char.upper(group),
    }
    assert kept(columns | {"y": y > 2 if classify else y}, method) == {"x", "curve", "group"}


@each_method
@pytest.mark.parametrize("inputs", ["ab", "abc"])
def test_columns_that_matter_only_together_are_found(method, inputs):
    random = np.random.default_rng(1)
    bits = {column: random.integers(0, 2, ROWS) for column in inputs}
    assert kept(noise(random) | bits | {"y": sum(bits.values()) % 2}, method) == set(inputs)


@each_method
def test_ids_do_not_fool_it_even_where_rows_are_sorted_by_class(method):
    iris = load_iris()
    ids = {
        "line": range(150),
        "ticket": np.arange(150) * 10.0 + 5000,
        "code": [f"F{number:03}" for number in range(150)],
        "plant_id": np.sort(np.random.default_rng(2).choice(10**9, 150, replace=False)),
    }
    measured = dict(zip(["sl", "sw", "pl", "pw"], iris.data.T, strict=True))
    fitted = Fitted(SelectFeatures(method=method), ids | measured | {"y": iris.target}, target="y")
    assert fitted.learned[0]["ids"] == list(ids)
    assert {"pl", "pw"} & set(fitted.rows)
    assert "line, ticket, code, plant_id" in fitted.warnings[0]


@each_method
def test_distinct_amounts_dates_gaps_and_many_categories_are_features(method):
    random = np.random.default_rng(3)
    days, shops = random.permutation(ROWS), random.integers(0, 60, ROWS)
    signals = {
        "cents": (cents := random.choice(10**8, ROWS, replace=False), cents / 1e8),
        "day": ([date(2020, 1, 1) + timedelta(int(day)) for day in days], days / ROWS),
        "gappy": (gappy := np.where(days % 2, np.nan, 1.0), np.isnan(gappy)),
        "shop_id": (shops, random.random(60)[shops]),
    }
    for column, (cells, effect) in signals.items():
        columns = {"n": random.normal(size=ROWS), column: cells, "y": effect + random.normal(0, 0.1, ROWS)}
        assert kept(columns, method) == {column}


@pytest.mark.parametrize("method", METHODS[:3])
def test_a_small_effect_counts_beside_a_large_one(method):
    random = np.random.default_rng(4)
    a, b = random.normal(size=(2, ROWS))
    columns = noise(random) | {"a": a, "b": b, "y": 10 * a + b + random.normal(0, 0.1, ROWS)}
    assert kept(columns, method) == {"a", "b"}
    assert kept(columns, method, min_gain=0.05) == kept(columns, method, max_features=1) == {"a"}


def test_only_forward_keeps_an_early_choice_that_became_needless():
    random = np.random.default_rng(5)
    a, b, blur, error = random.normal(size=(4, ROWS))
    columns = {"a": a, "b": b, "both": a + b + 0.7 * blur, "y": a + b + 0.1 * error}
    assert [kept(columns, method) for method in METHODS[:3]] == [{"a", "b", "both"}, {"a", "b"}, {"a", "b"}]


@pytest.mark.parametrize("method", METHODS[:3])
def test_more_columns_than_rows(method):
    data = np.random.default_rng(6).normal(size=(120, 80))
    columns = {f"x{index}": column for index, column in enumerate(data)}
    assert kept(columns | {"y": data[7] - data[99] + 0.1 * data.mean(axis=0)}, method) == {"x7", "x99"}


def test_test_rows_do_not_choose_and_other_columns_stay():
    random = np.random.default_rng(7)
    y, trains = random.integers(0, 2, ROWS), np.arange(ROWS) < 300
    columns = {
        "id": range(ROWS),
        "note": ["x"] * ROWS,
        "x_early": np.where(trains, y, 0),
        "x_late": np.where(trains, 0, y),
        "y": y,
        "_split": np.where(trains, "train", "test"),
    }
    fitted = Fitted(SelectFeatures(columns=["x_*", "id"]), columns, key=["id"], target="y")
    assert list(fitted.rows) == ["id", "note", "x_early", "y", "_split"]
    assert fitted.reports[0].details["size"]["saved"] == 0.5
    assert (
        fitted.apply({"x_early": [1], "x_late": [1]})[0]
        == fitted.apply({"x_early": [1]})[0]
        == {"x_early": [1]}
    )


@each_method
def test_row_order_changes_nothing(method):
    random = np.random.default_rng(8)
    columns = noise(random, 300)
    table = pa.table(columns | {"y": columns["n1"] + columns["n2"] + random.normal(size=300)})
    first, second = (
        Fitted(SelectFeatures(method=method), rows, target="y").learned
        for rows in (table, table.take(random.permutation(300)))
    )
    assert first == second


@each_method
def test_without_anything_to_learn_it_warns(method):
    random = np.random.default_rng(9)
    fitted = Fitted(
        SelectFeatures(method=method), noise(random) | {"y": random.normal(size=ROWS)}, target="y"
    )
    assert len(fitted.rows) == 2
    assert "no column says more" in fitted.warnings[0]
    for y in ([], [1], [None, None], ["a", "a"], [0.5, 0.5]):
        fitted = Fitted(
            SelectFeatures(method=method), {"x": pa.array(range(len(y)), pa.int64()), "y": y}, target="y"
        )
        assert list(fitted.rows) == ["x", "y"]
        assert "fewer than two values" in fitted.warnings[0]
    assert kept({"x": [1, 2], "y": ["a", "b"]}, method) == {"x"}
    assert kept({"y": ["a", "b"]}, method) == set()


def test_it_needs_a_target():
    with pytest.raises(UsageError, match="needs a target"):
        Fitted(SelectFeatures(), {"x": [1]})


def ames():
    return pd.read_csv(public_data("ames/housing.csv")), "SalePrice", HistGradientBoostingRegressor


def adult():
    frame = pd.read_csv(public_data("adult/adult.data"), header=None, skipinitialspace=True, na_values="?")
    return frame.add_prefix("c"), "c14", HistGradientBoostingClassifier


@pytest.mark.slow
@pytest.mark.parametrize("data", [ames, adult])
def test_half_the_features_score_within_two_percent(data):
    frame, target, model = data()
    trains = np.random.default_rng(0).random(len(frame)) < 0.7
    features = frame.drop(columns=target).apply(lambda c: c if c.dtype.kind in "if" else c.astype("category"))

    def score(columns):
        x, y = features[sorted(columns)], frame[target]
        with threadpool_limits(1):
            return model(random_state=0).fit(x[trains], y[trains]).score(x[~trains], y[~trains])

    whole = score(features)
    for method in METHODS:
        chosen = kept(pa.Table.from_pandas(frame[trains], preserve_index=False), method, target)
        assert len(chosen) <= features.shape[1] / 2
        assert score(chosen) >= 0.98 * whole
