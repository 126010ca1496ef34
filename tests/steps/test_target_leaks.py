"""Columns that are made from the target give it away, so no step takes them for features."""

import numpy as np
import pandas as pd
import pytest
from support import relation

from prepline import Recipe
from prepline.errors import PreplineError
from prepline.execution import Dataset, Executor
from prepline.sql import Sql
from prepline.steps import (
    Derive,
    Discretize,
    DropMissing,
    Encode,
    Impute,
    Match,
    Pca,
    Rename,
    Scale,
    Select,
    SelectFeatures,
)
from prepline.steps.base import Change, RowStep

COPIES = {
    "onehot": [Encode(columns=["y"])],
    "suffix": [Encode(columns=["y"], method="ordinal", suffix="_n")],
    "derived": [Derive(y_n="CAST(y = 'a' AS INTEGER)")],
    "renamed": [Derive(n="CAST(y = 'a' AS INTEGER)"), Rename(n="y_n"), Derive(y_m="y_n * 2")],
}


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"y": random.choice(["a", "b"], 200), "noise": random.normal(size=200)})
    frame["x"] = (frame.y == "a") * 3 + random.normal(size=200)
    frame["gappy"] = frame.x.mask(random.random(200) < 0.3) + random.normal(size=200)
    return frame


def features(frame):
    return frame[[column for column in frame if not column.startswith("y")]]


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_no_label_shapes_a_feature_and_new_data_needs_none(rows, copy):
    steps = [*copy, Impute(columns=["gappy"], method="regression"), Pca(columns="numeric", components=2)]
    recipe = Recipe.from_json(Recipe(steps, target="y").fit(rows).to_json())
    expected = Recipe(steps[-2:], target="y").fit(rows).transform(rows)
    for data in (rows, rows.assign(y="a"), rows.drop(columns="y")):
        pd.testing.assert_frame_equal(features(recipe.transform(data)), features(expected))


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_supervised_steps_still_know_the_target(rows, copy):
    steps = [Discretize(columns=["x"], method="entropy"), SelectFeatures(columns=["x", "noise"])]
    found = Recipe([*copy, *steps], target="y").fit(rows).transform(rows)
    expected = Recipe(steps, target="y").fit(rows).transform(rows)
    assert "noise" not in found
    pd.testing.assert_frame_equal(features(found), features(expected))


def test_a_copy_is_not_selected_in_place_of_the_features(rows):
    assert "x" in Recipe([*COPIES["suffix"], SelectFeatures()], target="y").fit_transform(rows)


def test_numeric_leaves_the_codes_alone_unless_the_step_only_picks(rows):
    steps = [Encode(columns=["y"], range=(0.1, 0.9)), Scale(columns="numeric"), Select(columns="numeric")]
    assert set(Recipe(steps, target="y").fit_transform(rows).y_a) == {0.1, 0.9}


def test_a_copy_is_refused_as_a_component(rows):
    with pytest.raises(PreplineError, match="'y_a' is the table's target"):
        Recipe([*COPIES["onehot"], Pca(columns=["x", "y_a"])], target="y").fit(rows)


class Pooled(RowStep):
    """A project's own step that reads other rows."""

    over: str

    @property
    def row_wise(self):
        return False

    def change(self, scope, learned):
        return Change({"m": Sql(f"avg(x) OVER ({self.over})")})


@pytest.mark.parametrize(
    ("step", "warns"),
    [
        (Pooled(over=""), True),
        (Pooled(over='PARTITION BY "_split"'), False),
        (Derive(m="x + 1"), False),
        (Match(columns=["name"]), True),
    ],
)
def test_looking_across_the_sides_warns(step, warns):
    warnings = []
    sides = relation({"x": [1, 2], "name": ["Ana Ruiz", "Tom Berg"], "_split": ["train", "test"]})
    Executor(warn=warnings.append).run_one(Dataset.of(sides), step)
    assert any("leak" in warning for warning in warnings) == warns


def test_a_second_match_is_refused():
    with pytest.raises(PreplineError, match="only one"):
        Executor().execute(
            Dataset.of(relation({"name": ["Ana Ruiz", "Tom Berg"]})), [Match(columns=["name"])] * 2
        )


def test_drop_missing_reads_all_columns_by_default():
    data = Dataset.of(relation({"a": [1, None, 3], "b": ["x", "y", None]}))
    assert Executor().run_one(data, DropMissing()).report.filtered == 2
