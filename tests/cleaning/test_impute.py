from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import Fitted, public_data

from prepline.errors import DataError
from prepline.steps import Impute
from prepline.steps.cleaning.impute_models import LIMITS

METHODS = ["median", "mean", "mode", "min", "max", "nearest", "regression", "tree", "bayes"]
SERIES = ["previous", "interpolate"]


@pytest.fixture
def fill(engine):
    def filled(columns, column="x", target=None, **fields):
        return Fitted(Impute(columns=[column], **fields), columns, engine, target=target).rows[column]

    return filled


@pytest.fixture
def points():
    """Two predictors, and the first 30 of the rows as the ones with gaps."""
    random = np.random.default_rng(3)
    return random.normal(size=(230, 2)) * [1, 100], random.normal(size=230)


def gapped(xs, values):
    return {"a": xs[:, 0], "b": xs[:, 1], "x": [None] * 30 + list(values[30:])}


@given(
    x=st.lists(st.none() | st.integers(-5, 5), min_size=1).filter(any), method=st.sampled_from(METHODS[:3])
)
def test_statistics_agree_with_scikit_learn(fill, x, method):
    imputer = SimpleImputer(strategy="most_frequent" if method == "mode" else method)
    expected = imputer.fit_transform(np.array(x, dtype=float)[:, None]).ravel()
    assert fill({"x": x}, method=method) == pytest.approx(expected)


@pytest.mark.parametrize("method", METHODS[:5])
@pytest.mark.parametrize("groups", [3, 80])
def test_groups_agree_with_pandas(fill, method, groups):
    random = np.random.default_rng(groups)
    frame = pd.DataFrame({"g": random.integers(groups, size=400), "x": random.integers(6, size=400)})
    frame["x"] = frame["x"].mask(random.random(400) < 0.3)
    statistic = (lambda x: x.mode().min()) if method == "mode" else method
    own = frame.groupby("g")["x"].transform(statistic)
    overall = frame["x"].mode().min() if method == "mode" else frame["x"].agg(method)
    expected = frame["x"].fillna(own).fillna(overall)
    assert fill(dict(frame), method=method, by=["g"]) == pytest.approx(list(expected))


def test_titanic_ages(engine):
    ages = {"age": pd.read_csv(next(public_data("titanic").glob("*.csv")))["Age"]}
    for method, value in [("median", 28), ("mean", 29.699118)]:
        fitted = Fitted(Impute(columns=["age"], method=method), ages, engine)
        assert fitted.learned[0]["age"]["value"] == pytest.approx(value)
        assert fitted.reports[0].counts["age"]["changed"] == 177


def test_nothing_is_truncated(fill):
    assert fill({"x": [1, 2, None]}) == fill({"x": [1, 2, None]}, method="mean") == [1, 2, 1.5]
    assert fill({"x": [1, None]}, value=0.25) == [1, 0.25]
    assert fill({"x": pa.array([1, None], pa.uint8())}, value=-1) == [1, -1]
    assert fill({"x": [Decimal("1.01"), Decimal("1.02"), None]})[2] == pytest.approx(1.015)
    assert fill({"x": [2**60 + 1, 1, 2, None]}, method="mean")[0] == 2**60 + 1
    assert fill({"x": [1e308, 1.5e308, None]}, method="mean")[2] == 1.25e308


def test_a_column_keeps_its_type_where_the_value_fits(fill):
    assert type(fill({"x": [1, 2, 9, None]})[3]) is int
    assert fill({"x": [date(2024, 1, 1), date(2024, 1, 5), None]})[2] == date(2024, 1, 3)
    assert fill({"x": [datetime(2024, 1, 1), datetime(2024, 1, 2), None]})[2] == datetime(2024, 1, 1, 12)
    assert fill({"x": [True, True, False, None]})[3] is True
    assert fill({"x": ["b", "a", None]}) == ["b", "a", "a"]
    assert fill({"x": [date(2024, 1, 1), None]}, value=date(2000, 1, 1))[1] == date(2000, 1, 1)


def test_nan_is_a_gap_and_infinity_teaches_nothing(fill):
    assert fill({"x": [1.0, 3.0, np.inf, np.nan]}, method="mean") == [1, 3, np.inf, 2]


def test_an_unseen_group_gets_the_overall_value_and_is_counted(engine):
    step = Impute(columns=["x"], by=["g"], indicator=True, suffix="_full")
    fitted = Fitted(step, {"g": ["a", "a", "b"], "x": [1, 3, 10]}, engine)
    rows, [report] = fitted.apply({"g": ["a", "new", None], "x": [None, None, None]})
    assert (rows["x_full"], rows["x_missing"]) == ([2, 3, 3], [True] * 3)
    assert report.counts["x"]["unseen"] == 1
    assert step.filled_columns(fitted.learned[0]) == ["x_full"]


@pytest.mark.parametrize("method", [*METHODS, *SERIES])
def test_a_column_of_gaps_stays_with_a_warning(engine, method):
    step = Impute(columns=["x"], method=method)
    fitted = Fitted(step, {"a": [1, 2], "x": [None, None]}, engine)
    assert fitted.rows["x"] == [None, None] and "no value to learn from" in fitted.warnings[0]
    assert step.filled_columns(fitted.learned[0]) == []


@pytest.mark.parametrize("method", [*METHODS, *SERIES])
def test_a_new_row_that_is_all_gaps_is_filled(engine, method):
    rows = {"a": [1, 2, 3, 4], "c": ["u", "v", "u", "v"], "x": [5.0, 5.0, None, 5.0]}
    fitted = Fitted(Impute(columns=["x"], method=method), rows, engine)
    gap = pa.nulls(1, pa.string())
    assert fitted.apply({"a": gap, "c": [None], "x": gap})[0]["x"] == [5]


def test_only_training_rows_get_the_value_of_their_class(engine):
    rows = {"y": list("aabba"), "x": [1, None, 5, None, None]}
    step = Impute(columns=["x"], method="mean", by=["y"])
    fitted = Fitted(step, rows | {"_split": ["train"] * 4 + ["test"]}, engine, target="y")
    assert fitted.rows["x"] == [1, 1, 5, 5, 3]
    assert fitted.apply({"x": [None]})[0]["x"] == fitted.apply({"y": ["b"], "x": [None]})[0]["x"] == [3]
    assert Fitted(step, rows | {"_fold": [1, 2, 1, 2, 1]}, engine, target="y").rows["x"] == [1, 3, 5, 3, 3]


@pytest.mark.parametrize(
    "fields",
    [
        *({"method": method, "by": ["g", "y"]} for method in ["median", "mode", *SERIES]),
        *({"method": method, "using": using} for method in METHODS[5:] for using in ([], ["a", "y"])),
    ],
    ids=str,
)
def test_test_rows_and_their_targets_shape_nothing(engine, fields):
    random = np.random.default_rng(4)
    test = np.arange(60) % 3 == 1
    x = np.where(random.random(60) < 0.4, np.nan, random.normal(size=60))
    rows = {"a": random.normal(size=60), "g": random.integers(2, size=60), "y": random.integers(2, size=60)}
    rows |= {"x": x, "_split": np.where(test, "test", "train")}
    first, relabelled, altered = (
        Fitted(Impute(columns=["x"], **fields), rows | edits, engine, target="y")
        for edits in ({}, {"y": rows["y"] ^ test}, {"x": np.where(test, 99, x), "a": rows["a"] + test})
    )
    assert first.learned == relabelled.learned == altered.learned
    assert first.rows["x"] == relabelled.rows["x"] and None not in first.rows["x"]
    assert list(np.array(first.rows["x"])[~test]) == list(np.array(altered.rows["x"])[~test])


def test_regression_agrees_with_scikit_learn(fill, points):
    xs, noise = points
    y = xs @ [2, 0.03] + noise
    expected = LinearRegression().fit(xs[30:], y[30:]).predict(xs[:30])
    assert fill(gapped(xs, y), method="regression")[:30] == pytest.approx(expected)


def test_regression_takes_categories_and_predictors_with_gaps(fill):
    rows = {"a": [1, 2, 1, 2, 3, None], "c": list("uuvvvu"), "x": [2, 4, 12, 14, None, None]}
    assert fill(rows, method="regression", using=["a", "c"])[4:] == pytest.approx([16, 2 * 1.8])


@pytest.mark.parametrize("joins", [0, 1])
def test_nearest_agrees_with_scikit_learn_on_z_scores(fill, points, monkeypatch, joins):
    monkeypatch.setattr("prepline.steps.cleaning.impute_models._MOST_JOINS", joins)
    xs, y = points
    xs[::7, 0] = np.nan
    scores = xs / np.nanstd(xs[30:], axis=0)
    gaps = np.column_stack([scores, np.where(np.arange(230) < 30, np.nan, y)])
    expected = KNNImputer(n_neighbors=1).fit_transform(gaps)[:, 2]
    assert fill(gapped(xs, y), method="nearest") == pytest.approx(expected)


def test_nearest_compares_categories_and_breaks_ties_by_value(fill):
    rows = {"c": ["u", "u", "v", "u", "v"], "x": ["z", "b", "a", None, None]}
    assert fill(rows, method="nearest")[3:] == ["b", "a"]


def test_trees_agree_with_scikit_learn(fill, points):
    xs, noise = points
    a = xs[:, :1]
    y, labels = np.sin(a[:, 0]) + noise / 9, np.where(a[:, 0] + noise / 3 > 0, "high", "low")
    regressor = DecisionTreeRegressor(**LIMITS).fit(a[30:], y[30:])
    assert fill(gapped(xs, y), method="tree", using=["a"])[:30] == pytest.approx(regressor.predict(a[:30]))
    classifier = DecisionTreeClassifier(criterion="entropy", **LIMITS).fit(a[30:], labels[30:])
    assert fill(gapped(xs, labels), method="tree", using=["a"])[:30] == list(classifier.predict(a[:30]))


def test_a_tree_splits_on_categories_gaps_and_large_numbers(fill):
    big = 10**12
    rows = {"t": [big, big + 1, None, big] * 2, "c": list("uuuv") * 2, "x": [*"abcd", *[None] * 4]}
    assert fill(rows, method="tree")[4:] == list("abcd")


def test_bayes_agrees_with_scikit_learn(fill, points):
    xs, noise = points
    labels = np.array(["low", "mid", "top"])[np.digitize(xs @ [1, 0.01] + noise, [-1, 1])]
    expected = GaussianNB().fit(xs[30:], labels[30:]).predict(xs[:30])
    assert fill(gapped(xs, labels), method="bayes")[:30] == list(expected)
    codes = np.digitize(xs / [1, 100], [-1, 0, 1])
    expected = CategoricalNB().fit(codes[30:], labels[30:]).predict(codes[:30])
    assert fill(gapped(codes.astype(str), labels), method="bayes")[:30] == list(expected)


@pytest.mark.parametrize("method", METHODS[5:])
def test_default_predictors_are_the_related_features(engine, method):
    random = np.random.default_rng(5)
    rows = {f"noise_{index}": random.normal(size=200) for index in range(25)}
    truth = random.normal(size=200)
    rows |= {"name": [f"n{i}" for i in range(200)], "id": truth, "y": truth, "good": truth * 2}
    rows["x"] = np.where(np.arange(200) < 20, np.nan, truth)
    fitted = Fitted(Impute(columns=["x"], method=method), rows, engine, key=["id"], target="y")
    using = {name for name, _ in fitted.learned[0]["x"]["rule"]["using"]}
    assert len(using) == 20 and "good" in using and not using & {"name", "id", "y"}
    assert np.corrcoef(fitted.rows["x"][:20], truth[:20])[0, 1] > (0.3 if method == "nearest" else 0.9)


@pytest.mark.parametrize("method", METHODS[5:])
def test_models_ignore_row_order(engine, points, method):
    table = pa.table(gapped(points[0].round(), points[1].round()))
    first, second = (
        Fitted(Impute(columns=["x"], method=method), rows, engine).rows["x"] for rows in (table, table[::-1])
    )
    assert first == pytest.approx(second[::-1])


def test_series_agree_with_pandas_and_numpy(fill):
    random = np.random.default_rng(6)
    frame = pd.DataFrame({"t": random.permutation(500)[:60], "g": random.integers(3, size=60)})
    frame["x"] = np.where(random.random(60) < 0.4, np.nan, random.normal(size=60))
    groups = frame.sort_values("t").groupby("g")["x"]
    carried = groups.ffill().fillna(groups.transform(lambda x: x.quantile(0.5, interpolation="lower")))
    assert fill(dict(frame), method="previous", order_by=["t"], by=["g"]) == list(carried.sort_index())
    known = frame.dropna().sort_values("t")
    expected = np.interp(frame["t"], known["t"], known["x"])
    assert fill(dict(frame), method="interpolate", order_by=["t"]) == pytest.approx(expected)


def test_series_follow_dates_or_the_source(fill):
    days = [date(2024, 1, day) for day in (5, 1, 2)]
    assert fill({"t": days, "x": [9, 0, None]}, method="interpolate", order_by=["t"]) == [9, 0, 2.25]
    assert fill({"x": [1, None, 2]}, method="interpolate") == [1, 1.5, 2]
    assert fill({"x": ["b", None, "a", None]}, method="previous") == ["b", "b", "a", "a"]


def test_rows_that_tie_in_a_series_are_taken_by_value(fill):
    for x in ([None, 3, 7, None], [7, 3, None, None]):
        assert sorted(fill({"t": [1, 1, 1, 2], "x": x}, method="previous", order_by=["t"])) == [3, 7, 7, 7]


@pytest.mark.parametrize("method", SERIES)
@given(
    cells=st.lists(
        st.tuples(
            *(st.none() | st.integers(0, most) for most in (4, 9, 1)), st.sampled_from(["train", "test"])
        ),
        min_size=10,
        max_size=30,
    )
)
@settings(max_examples=8)
def test_a_series_is_filled_alike_alone_and_beside_others(engine, method, cells):
    rows = dict(
        zip(["t", "x", "g", "_split"], map(list, zip((2, 5, 0, "train"), *cells, strict=True)), strict=True)
    )
    alone, beside = (
        Fitted(
            Impute(columns=columns, method=method, order_by=["t"], by=["g"]), rows | {"y": rows["x"]}, engine
        )
        for columns in (["x"], ["x", "y"])
    )
    assert alone.rows["x"] == beside.rows["x"] == beside.rows["y"]


def test_a_wrong_type_is_named(fill):
    with pytest.raises(DataError, match=r"step impute: 'x' is VARCHAR.*'tall'"):
        fill({"x": ["tall", None]}, method="mean")
    with pytest.raises(DataError, match="'x' is BIGINT, which cannot hold the value 'none'"):
        fill({"x": [1, None]}, value="none")
    with pytest.raises(DataError, match="needs single values"):
        fill({"x": [{"a": 1}, None]})
    assert fill({"x": [None]}, value="none") == ["none"]


@pytest.mark.parametrize(
    "fields",
    [
        {"method": "constant"},
        {"method": "mean", "value": 1},
        {"method": "tree", "by": ["g"]},
        {"using": ["a"]},
        {"order_by": ["t"]},
        {"method": "interpolate", "order_by": ["a", "b"]},
    ],
)
def test_fields_that_would_be_ignored_are_refused(fields):
    with pytest.raises(ValidationError):
        Impute(columns=["x"], **fields)


def test_the_nearest_row_is_found_by_a_column_named_user(fill):
    rows = {"user": ["a", "b", "c", "b"], "x": [1, 5, 2, None]}
    assert fill(rows, method="nearest", using=["user"])[-1] == 5
