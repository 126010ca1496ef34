from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from support import Fitted

from prepline.errors import DataError
from prepline.steps import Encode, Generalize

SPECIES = {"species": ["virginica", "setosa", "versicolor"]}


def test_ordinal_codes_spread_over_the_range():
    fitted = Fitted(Encode(columns="species", method="ordinal", range=[0.1, 0.9]), SPECIES)
    assert fitted.rows == {"species": [0.9, 0.1, 0.5]}


def test_one_hot_takes_low_and_high_and_the_columns_place():
    fitted = Fitted(Encode(columns="species", range=[0.1, 0.9]), SPECIES | {"z": [1, 2, 3]})
    assert list(fitted.rows.items()) == [
        ("species_setosa", [0.1, 0.9, 0.1]),
        ("species_versicolor", [0.1, 0.1, 0.9]),
        ("species_virginica", [0.9, 0.1, 0.1]),
        ("z", [1, 2, 3]),
    ]


def test_an_unseen_value_is_all_low_and_counted():
    rows, [report] = Fitted(Encode(columns="by"), {"by": ["bus", "car", "tram"]}).apply(
        {"by": ["ferry", "car", None]}
    )
    assert rows == {"by_bus": [0, 0, 0], "by_car": [0, 1, 0], "by_tram": [0, 0, 0]}
    assert report.counts["by"]["unseen"] == 2


@pytest.mark.parametrize(
    "codes", [{"summer": [1, 1], "autumn": [1, 0]}, {"March": [0.36, 0.64, 0, 0], "April": [0, 1, 0, 0]}]
)
def test_map_writes_exactly_the_codes(codes):
    fitted = Fitted(Encode(columns="x", method="map", codes=codes), {"x": list(codes)})
    assert fitted.rows == {
        f"x_{i}": list(part) for i, part in enumerate(zip(*codes.values(), strict=True), 1)
    }
    assert fitted.undo() == {"x": list(codes)}


def test_listed_values_match_the_columns_type_exactly():
    step = Encode(columns="x", codes={1.5: 7, 2: 8, "word": 9, 1e300: 6})
    for values in (pa.array([2, 1], pa.int8()), [2.0, 1.0], [Decimal("2.0"), Decimal("1.4")], ["2", "1"]):
        fitted = Fitted(step, {"x": values})
        assert fitted.rows == {"x": [8, None]}
        assert "that `codes` lacks" in fitted.warnings[0]


@given(st.lists(st.text("aB'\"é {", max_size=3), min_size=1) | st.lists(st.integers(-9, 20), min_size=1))
def test_agrees_with_scikit_learn_and_inverts(engine, values):
    matrix = np.array(values, dtype=object).reshape(-1, 1)
    for method, peer in [("onehot", OneHotEncoder(sparse_output=False)), ("ordinal", OrdinalEncoder())]:
        fitted = Fitted(Encode(columns="x", method=method), {"x": values}, engine)
        assert np.array_equal(np.array(list(fitted.rows.values())).T, peer.fit_transform(matrix))
        assert fitted.undo() == {"x": values}


@pytest.mark.parametrize("method", ["onehot", "ordinal"])
@pytest.mark.parametrize(
    "values",
    [
        [True, False, None],
        [date(2024, 2, 29), date(1999, 1, 1), None],
        [0.1, float("inf"), 1e-300, None],
        pa.array([0.1, 0.2], pa.float32()),
        [Decimal("0.10"), Decimal("12345678901234567890.01"), Decimal("12345678901234567890.02")],
        pa.array([2**64 - 1, 2**64 - 2], pa.uint64()),
        ["a\0b", "x" * 500, "x" * 501, "", None],
    ],
)
def test_every_kind_of_category_comes_back(method, values):
    fitted = Fitted(Encode(columns="x", method=method), {"x": values})
    assert fitted.reports[0].counts["x"]["unseen"] == 0
    assert fitted.undo() == pa.table({"x": values}).to_pydict()


def test_names_that_clash_get_a_number():
    columns = {"a": ["b_c", "missing", None, "B_C"], "a_b": ["c"] * 4, "a_missing": [1, 2, 3, 4]}
    fitted = Fitted(Encode(columns=["a", "a_b"]), columns)
    assert len({name.lower() for name in fitted.rows}) == 6
    assert fitted.undo() == columns


def test_predictions_are_inverted_to_the_nearest_category():
    one_hot = Fitted(Encode(columns="pay", range=[0.1, 0.9]), {"pay": ["<=50K", ">50K"]})
    as_read_from_a_file = {"pay_50k": [0.3, 0.45, 0.1], "pay_50k_2": [0.4, 0.2, 0.1]}
    assert one_hot.undo(as_read_from_a_file) == {"pay": [">50K", "<=50K", None]}
    ordinal = Fitted(Encode(columns="species", method="ordinal", range=[0.1, 0.9]), SPECIES)
    assert ordinal.undo({"species": [-3, 0.42, 7, None]})["species"] == [
        "setosa",
        "versicolor",
        "virginica",
        None,
    ]


def test_too_many_categories_are_refused_or_grouped():
    with pytest.raises(DataError, match=r"'x' has more than 100 categories\. Raise `max_categories`"):
        Fitted(Encode(columns="x"), {"x": range(101)})
    fitted = Fitted(Encode(columns="x", max_categories=2, rare="group"), {"x": [*"zzzcbad", None]})
    assert {name: sum(flags) for name, flags in fitted.rows.items()} == {
        "x_a": 1,
        "x_z": 3,
        "x_other": 3,
        "x_missing": 1,
    }


def test_ordinal_takes_thousands_of_categories():
    values = [f"{n:04}" for n in reversed(range(3000))]
    fitted = Fitted(Encode(columns="x", method="ordinal"), {"x": values})
    assert fitted.rows == {"x": list(reversed(range(3000)))}
    rows, [report] = fitted.apply({"x": ["0007", "new", None]})
    assert (rows["x"], report.counts["x"]["unseen"]) == ([7, None, None], 1)


def test_text_is_refused_where_numbers_were_learned():
    with pytest.raises(DataError, match=r"step encode: 'x' is VARCHAR.*'one'"):
        Fitted(Encode(columns="x"), {"x": [1.0, 2.0]}).apply({"x": ["1", "one"]})


@pytest.mark.parametrize(
    "fields",
    [
        {"method": "map"},
        {"method": "onehot", "codes": {"a": [1]}},
        {"codes": {"a": [1], "b": [1, 2]}},
        {"order": ["a", "a"]},
        {"order": ["a"], "max_categories": 5},
        {"range": [1, 0]},
        {"method": "ordinal", "rare": "group"},
        {"max_categories": 10_000},
    ],
)
def test_fields_that_do_not_fit_are_refused(fields):
    with pytest.raises(ValidationError):
        Encode(columns="x", **fields)


def test_generalize_keeps_other_values_unless_told():
    groups = {"Illinois": ["Urbana", "Champaign", "Chicago"]}
    fitted = Fitted(Generalize(columns="x", groups=groups, suffix="_state"), {"x": ["Urbana", "Paris", None]})
    assert fitted.rows["x_state"] == ["Illinois", "Paris", None]
    assert fitted.reports[0].counts["x"] == {"ungrouped": 1}


def test_generalize_groups_numbers():
    step = Generalize(columns="x", groups={"low": list(range(100)), "top": 100}, other="rest")
    assert Fitted(step, {"x": [5.0, 100, 5.5, float("nan")]}).rows == {"x": ["low", "top", "rest", None]}


def test_generalize_refuses_a_value_in_two_groups():
    with pytest.raises(ValidationError, match="'x' is listed more than once"):
        Generalize(columns="c", groups={"a": ["x"], "b": ["x"]})
