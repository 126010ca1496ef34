from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression
from support import relation, values

from prepline.plain import plain
from prepline.sql import name
from prepline.stats import kmeans
from prepline.stats.asks import answer
from prepline.stats.regression import least_squares, prediction
from prepline.stats.sampling import sample
from prepline.steps.lookup import is_among, lookup

X, Y, Z = name("x"), name("y"), name("z")


def test_a_small_table_is_sampled_exactly(engine):
    rows = relation({"x": [2.0, 1.0, 2.0, None], "y": ["b", "a", "b", None]}, engine)
    drawn = answer(sample([X], [Y], seed=0), rows)
    assert drawn.exact
    np.testing.assert_array_equal(drawn.numbers, [[1], [2], [np.nan]])
    assert (drawn.categories, drawn.weights.tolist()) == ([["a", "b", None]], [1, 2, 1])


def test_a_sample_weighs_repeated_rows_and_ignores_row_order(engine):
    x = np.concatenate([np.zeros(30_000), np.arange(1.0, 20_001)])
    shuffled = np.random.default_rng(0).permutation(x)
    first, second, reseeded = (
        answer(sample([X], seed=seed, size=2000), relation({"x": data}, engine))
        for data, seed in [(x, 1), (shuffled, 1), (x, 2)]
    )
    assert len(first) == 2000 and not first.exact
    np.testing.assert_array_equal(first.numbers, second.numbers)
    assert len(np.intersect1d(first.numbers, reseeded.numbers)) < 300
    assert first.weights[0] == 30_000
    assert first.weights.sum() == pytest.approx(len(x), rel=0.03)
    assert np.average(first.numbers[:, 0], weights=first.weights) == pytest.approx(x.mean(), rel=0.06)


@pytest.mark.parametrize("values", [2, 700, 10**9])
def test_a_thinned_sample_is_fair_to_categories_however_the_numbers_repeat(engine, values):
    random = np.random.default_rng(4)
    x = random.integers(values, size=20_000).astype(float)
    y = np.where(random.random(len(x)) < 0.3, "common", random.integers(5000, size=len(x)).astype(str))
    first, second = (
        answer(sample([X], [Y], seed=3, size=300), relation({"x": x[::way], "y": y[::way]}, engine))
        for way in (1, -1)
    )
    assert len(first) == 300 and not first.exact
    assert first.categories == second.categories and (first.weights == second.weights).all()
    assert first.weights.sum() == pytest.approx(len(x), rel=0.15)
    common = np.array(first.categories[0]) == "common"
    assert np.average(common, weights=first.weights) == pytest.approx(0.3, abs=0.08)


def test_a_large_table_of_few_distinct_rows_is_sampled_exactly(engine):
    rows = relation({"x": np.arange(3000.0) % 3, "y": ["a", "b"] * 1500}, engine)
    drawn = answer(sample([X], [Y], seed=0, size=6), rows)
    assert drawn.exact and drawn.weights.tolist() == [500] * 6


def test_least_squares_agrees_with_scikit_learn_far_from_zero(engine):
    random = np.random.default_rng(1)
    xs = random.normal(size=(200, 2)) * [1e-3, 50] + [0, 1e9]
    y = xs @ [4000, -0.1] + random.normal(size=200)
    rows = relation({"x": [*xs[:, 0], None], "z": [*xs[:, 1], 1.0], "y": [*y, 5.0]}, engine)
    line = answer(least_squares(Y, [X, Z]), rows)
    model = LinearRegression(tol=1e-12).fit(xs, y)
    assert line["coefficients"] == pytest.approx(model.coef_)
    assert (line["count"], line["r_squared"]) == (200, pytest.approx(model.score(xs, y)))
    assert line["deviation"] == pytest.approx(np.std(y - model.predict(xs)))
    predicted = values(rows.with_columns({"p": prediction(line, [X, Z])}))["p"]
    assert predicted[:-1] == pytest.approx(model.predict(xs), abs=1e-4) and predicted[-1] is None


def test_least_squares_copes_with_repeated_and_constant_predictors(engine):
    rows = relation({"x": [1.0, 2, 3], "z": [0.1] * 3, "y": [3.0, 5, 7]}, engine)
    line = answer(least_squares(Y, [X, X, Z]), rows)
    assert [line["intercept"], *line["coefficients"]] == pytest.approx([1, 1, 1, 0])
    assert line["deviation"] == 0
    assert answer(least_squares(Y, []), rows)["intercept"] == 5


def test_the_nearest_centroid_in_sql_is_the_fitted_one(engine):
    points = np.random.default_rng(2).normal(size=(90, 2)) + np.repeat([[0, 0], [9, 0], [4, 9]], 30, axis=0)
    centroids, labels = kmeans.fit(points, np.ones(90), 3, seed=0)
    assert labels.tolist() == [0] * 30 + [2] * 30 + [1] * 30
    rows = relation({"x": points[:, 0], "y": points[:, 1]}, engine)
    assert values(rows.with_columns({"n": kmeans.nearest([X, Y], centroids.tolist())}))["n"] == list(labels)


awkward = st.none() | st.text("|;~^#='\\{}\0a ", max_size=3)


@given(mapping=st.dictionaries(awkward, awkward, max_size=8), padding=st.sampled_from([0, 300, 2100]))
def test_a_lookup_of_any_size_is_the_mapping(engine, mapping, padding):
    mapping |= {f"key {index}": str(index) for index in range(padding)}
    asked = [*mapping, "absent", None]
    rows = relation({"x": asked}, engine)
    keys = [rows.column("x")]
    found = {
        "plain": lookup(keys, mapping.items(), "VARCHAR"),
        "kept": lookup(keys, mapping.items(), "VARCHAR", X),
        "among": is_among(keys, [[key] for key in mapping]),
    }
    assert values(rows.with_columns(found)) == {
        "x": asked,
        "plain": [mapping.get(key) for key in asked],
        "kept": [mapping.get(key, key) for key in asked],
        "among": [key in mapping for key in asked],
    }


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_lookup_on_several_typed_keys_is_exact(engine, size):
    rows = relation({"x": [2**60 + 1, 2**60 + 2, 7], "y": [True, True, None]}, engine)
    entries = [[2**60 + index, index % 2 == 1, 0.1 + index] for index in range(size)]
    found = lookup([rows.column("x"), rows.column("y")], entries, "DOUBLE")
    assert values(rows.with_columns({"z": found}))["z"] == [1.1, None, None]


@pytest.mark.parametrize("keys", [["user"], ["Current_Date"], ["x", "user"], ["Current_Date", "user"]])
@pytest.mark.parametrize("size", [60, 2500])
def test_a_lookup_reads_columns_named_like_sql_functions(engine, keys, size):
    numbers = range(size + 3)
    columns = {
        "user": [f"u{n}" if n % 900 else None for n in numbers],
        "Current_Date": [date(2020, 1, 1) + timedelta(n) for n in numbers],
        "x": [n % 3 or None for n in numbers],
    }
    asked = list(zip(*(plain(columns[key]) for key in keys), strict=True))
    mapping = dict(zip(asked[:size], numbers, strict=False))
    rows = relation(columns, engine)
    found = lookup(list(map(rows.column, keys)), [(*key, n) for key, n in mapping.items()], "BIGINT")
    assert values(rows.with_columns({"z": found}))["z"] == [mapping.get(key) for key in asked]
