"""The ways that only wide tables take give the answers that narrow ones get."""

import numpy as np
import pytest
from support import Fitted, relation

from prepline.execution import changes
from prepline.outputs.samples import draw_sample
from prepline.spec.summary import Sample
from prepline.stats.distributions import sample_distance
from prepline.stats.v_optimal import least_variance_partitions, least_variance_starts
from prepline.steps import Impute, Outliers, SelectFeatures
from prepline.steps.scope import Scope


def noise(columns, rows):
    random = np.random.default_rng(0)
    return {f"c{i}": random.normal(size=rows).tolist() for i in range(columns)}


@pytest.mark.parametrize("method", ["tree", "bayes"])
def test_many_models_fill_as_one_does(method, engine):
    data = noise(10, 60)
    rows = {"w": data["c0"]} | {c: [None if x > 1 else round(x) for x in xs] for c, xs in data.items()}
    many, one = (
        Fitted(Impute(columns=columns, method=method, using=["w"]), rows, engine) for columns in ("c*", "c3")
    )
    assert many.rows["c3"] == one.rows["c3"]
    assert many.reports[0].counts["c3"] == one.reports[0].counts["c3"]
    assert many.rows.keys() == one.rows.keys()


@pytest.mark.parametrize("method", ["previous", "nearest"])
def test_slow_columns_that_are_stored_apart_stay_in_their_rows(method, engine, monkeypatch):
    data = noise(6, 60)
    rows = {"w": data["c0"]} | {c: [None if x > 1 else x for x in xs] for c, xs in data.items()}
    step = Impute(columns="c*", method=method, **{"using" if method == "nearest" else "order_by": ["w"]})
    at_once = Fitted(step, rows, engine)
    monkeypatch.setattr(changes, "_SLOW_AT_ONCE", 2)
    apart = Fitted(step, rows, engine)
    assert apart.rows == at_once.rows
    assert apart.data.rows.types == at_once.data.rows.types
    assert apart.reports[0].counts == at_once.reports[0].counts


def test_backward_selection_among_many_columns(engine):
    rows = noise(90, 500)
    rows["y"] = (np.array(rows["c7"]) - rows["c80"]).tolist()
    assert Fitted(SelectFeatures(method="backward"), rows, engine, target="y").rows.keys() == {
        "c7",
        "c80",
        "y",
    }


def test_a_wide_sample_reports_each_column(engine):
    rows = relation(noise(104, 30), engine).published()
    output = draw_sample("s", Sample.model_validate({"from": "t", "size": 9}), rows, Scope(rows.types))
    distances = output.details["distances"]
    assert list(distances) == rows.data_columns
    assert distances["c103"] == sample_distance(output.tables["s"], rows, "c103")


def test_one_search_gives_the_partitions_of_every_size():
    values, weights = np.sort(noise(1, 40)["c0"]), np.arange(1.0, 41)
    expected = [least_variance_starts(values, weights, parts) for parts in range(2, 7)]
    assert least_variance_partitions(values, weights, 6) == expected


def test_a_value_between_two_crowds_is_an_outlier(engine):
    values = [*np.linspace(0, 1, 100), *np.linspace(20, 21, 100), 10.0]
    flags = Fitted(Outliers(columns=["x"], method="cluster"), {"x": values}, engine).rows["x_outlier"]
    assert flags == [False] * 200 + [True]
