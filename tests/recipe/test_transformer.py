import json
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from prepline.errors import DataError, UnknownColumn, UsageError
from prepline.recipe import Recipe, RecipeWarning
from prepline.steps import Aggregate, Derive, Discretize, Encode, Impute, Scale

X, Y = load_iris(return_X_y=True, as_frame=True)
PEOPLE = pd.DataFrame({"age": [20, np.nan, 30, 70], "city": ["Oslo", "Rome", "Oslo", "Bern"]})
NEW = pd.DataFrame({"age": [np.nan, 90], "city": ["Rome", "Lima"]}, index=[7, 5])


@pytest.fixture
def recipe():
    return Recipe([Impute(columns="age"), Scale(columns="age", method="zscore"), Encode(columns="city")])


def test_agrees_with_scikit_learns_pipeline(recipe):
    peer = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["age"]),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["city"]),
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    expected = peer.fit(PEOPLE).transform(NEW)
    pd.testing.assert_frame_equal(recipe.fit(PEOPLE).transform(NEW), expected, check_dtype=False)
    assert recipe.get_feature_names_out().tolist() == peer.get_feature_names_out().tolist()
    assert (recipe.n_features_in_, recipe.feature_names_in_.tolist()) == (2, ["age", "city"])


def test_small_frames_work_in_threads_and_after_a_fork(recipe):
    expected = recipe.fit(PEOPLE).transform(NEW)
    with ThreadPoolExecutor(3) as threads:
        assert all(map(expected.equals, threads.map(recipe.transform, [NEW] * 6)))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as processes:
        assert expected.equals(processes.submit(recipe.transform, NEW).result(timeout=60))


def test_a_large_frame_gives_what_its_small_parts_give(recipe):
    large = PEOPLE.sample(40_000, replace=True, random_state=0)
    pd.testing.assert_frame_equal(recipe.fit_transform(large)[:50], recipe.transform(large[:50]))


def test_pickled_saved_and_cloned_recipes_give_the_same(recipe, tmp_path):
    expected = recipe.fit(PEOPLE).transform(NEW)
    recipe.save(tmp_path / "recipe.json")
    loaded = Recipe.load(tmp_path / "recipe.json")
    for copy in (pickle.loads(pickle.dumps(recipe)), loaded, clone(loaded).fit(PEOPLE)):
        pd.testing.assert_frame_equal(copy.transform(NEW), expected)
    with pytest.raises(NotFittedError):
        clone(recipe).transform(NEW)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda saved: saved | {"format": 99}, "Upgrade prepline"),
        (lambda saved: {"format": 1, "steps": []}, "it lacks 'recipe'"),
        (lambda saved: saved | {"steps": [{"step": "scale", "settings": {}}]}, "`columns` is required"),
        (lambda saved: saved | {"recipe": saved["recipe"] | {"inputs": 3}}, "inputs: "),
        (lambda saved: [1], "no format number"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(recipe, edit, message):
    with pytest.raises(DataError, match=message):
        Recipe.from_json(json.dumps(edit(json.loads(recipe.fit(PEOPLE).to_json()))))


def test_the_inverse_takes_a_frame_an_array_or_some_columns(recipe):
    result, filled = recipe.fit_transform(PEOPLE), PEOPLE.fillna(30)
    pd.testing.assert_frame_equal(recipe.inverse_transform(result), filled)
    pd.testing.assert_frame_equal(recipe.inverse_transform(result.drop(columns="age")), filled[["city"]])
    assert recipe.inverse_transform(result.to_numpy())[:, 1].tolist() == filled["city"].tolist()
    with pytest.raises(UnknownColumn, match="city_Rome"):
        recipe.inverse_transform(result.drop(columns="city_Rome"))


def test_the_report_counts_what_drifted(recipe):
    imputed, scaled, encoded = (report.counts for report in recipe.fit(PEOPLE).report(NEW))
    assert (imputed["age"]["changed"], scaled["age"]["out_of_range"], encoded["city"]["unseen"]) == (1, 1, 1)


@pytest.mark.parametrize("y", [Y, Y.to_numpy(), Y.astype(str).tolist(), Y.to_frame()])
def test_y_is_the_target_and_no_feature(y):
    recipe = Recipe([Discretize(columns="numeric", method="entropy")])
    assert list(recipe.fit_transform(X, y)) == list(X)
    assert recipe.learned_[0]["petal width (cm)"]["cuts"] == [0.8, 1.75]


def test_a_target_in_the_frame_is_spared_and_may_be_absent_later():
    frame = X.assign(target=Y)
    for recipe, y in [
        (Recipe([Scale(columns="numeric")], target="target"), None),
        (Recipe([Scale(columns="numeric")]), Y),
    ]:
        assert recipe.fit_transform(frame, y)["target"].max() == 2
        assert list(recipe.transform(X)) == list(X)


def test_only_training_rows_get_their_class_mean():
    frame = pd.DataFrame({"x": [1, np.nan, 9, np.nan], "kind": list("aabb")})
    recipe = Recipe([Impute(columns="x", method="mean", by="kind")], target="kind")
    assert recipe.fit_transform(frame[["x"]], frame["kind"].to_numpy())["x"].tolist() == [1, 1, 9, 9]
    assert recipe.transform(frame)["x"].tolist() == [1, 5, 9, 5]


def test_a_feature_made_from_y_is_refused():
    with pytest.raises(UnknownColumn, match="target"):
        Recipe([Derive({"leak": "target * 2"})]).fit_transform(X, Y)


def test_cross_validation_scores_as_with_scikit_learns_scaler():
    ours = make_pipeline(Recipe([Scale(columns="numeric", method="zscore")]), LogisticRegression())
    theirs = make_pipeline(StandardScaler(), LogisticRegression())
    assert cross_val_score(ours, X, Y, cv=3).tolist() == cross_val_score(theirs, X, Y, cv=3).tolist()


def test_a_search_reaches_the_fields_of_steps():
    model = make_pipeline(Recipe([Discretize(columns="numeric")]), LogisticRegression())
    search = GridSearchCV(model, {"recipe__discretize__bins": [2, 8]}, cv=2).fit(X, Y)
    assert search.best_estimator_[0].steps == [Discretize(columns="numeric", bins=8)]
    assert model[0].set_params(**model[0].get_params()).steps == [Discretize(columns="numeric")]
    with pytest.raises(ValueError, match="discretize__bens"):
        model[0].set_params(discretize__bens=3)


def test_a_step_warns_once_through_python():
    with pytest.warns(RecipeWarning, match="'x' has no spread") as caught:
        Recipe([Scale(columns="x")]).fit_transform(pd.DataFrame({"x": [1, 1]}))
    assert len(caught) == 1


def test_a_fault_comes_back_whole_from_a_worker_process():
    with pytest.raises(DataError) as caught:
        Recipe([Scale(columns="city")]).fit(PEOPLE)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_wrong_calls_are_refused():
    with pytest.raises(UsageError, match="list of steps"):
        Recipe([StandardScaler()]).fit(X)
    with pytest.raises(UsageError, match="reshapes rows"):
        Recipe([Aggregate(by=["city"], measures={"n": "count(*)"})]).fit(PEOPLE)
    with pytest.raises(DataError, match="`X` has 150 rows, but `y` has 2"):
        Recipe([]).fit(X, [0, 1])


@pytest.mark.slow
def test_neither_prefect_nor_great_expectations_is_imported():
    program = """
import sys, pandas
from prepline import Recipe
from prepline.steps import Scale
Recipe([Scale(columns="x")]).fit_transform(pandas.DataFrame({"x": [1, 2]}))
print(sorted({"prefect", "great_expectations"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
