import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from support import Fitted

from prepline.steps import Cyclic

SEASONS = {"summer": 1, "autumn": 4, "winter": 7, "spring": 10}
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


@pytest.mark.parametrize(
    ("fields", "values"),
    [
        ({"period": 12, "peaks": SEASONS}, [3, 4, 12]),
        ({"order": MONTHS, "peaks": SEASONS}, ["mar", "apr", "dec"]),
        ({"order": MONTHS, "peaks": dict(zip(SEASONS, MONTHS[::3], strict=True))}, ["mar", "apr", "dec"]),
    ],
)
def test_fuzzy_months_give_the_worked_shares(fields, values):
    fitted = Fitted(Cyclic(columns="x", method="fuzzy", **fields), {"x": values})
    assert list(fitted.rows) == [f"x_{season}" for season in SEASONS]
    shares = np.array(list(fitted.rows.values())).T
    assert shares * 3 == pytest.approx(np.array([[1, 2, 0, 0], [0, 3, 0, 0], [2, 0, 0, 1]]))
    assert fitted.undo() == {"x": values}


@given(st.lists(st.floats(-100, 100), min_size=1), st.sets(st.integers(0, 23), min_size=2, max_size=5))
def test_fuzzy_shares_sum_to_one(engine, values, peaks):
    step = Cyclic(columns="x", period=24, peaks={f"at{peak}": peak for peak in peaks})
    shares = np.array(list(Fitted(step, {"x": values}, engine).rows.values()))
    assert shares.min() >= 0
    assert shares.sum(axis=0) == pytest.approx(1)


@pytest.mark.parametrize(("period", "values"), [(24, range(24)), (12, range(1, 13)), (360, [-179.5, 0, 180])])
def test_sine_and_cosine_are_numpys_and_invert(period, values):
    fitted = Fitted(Cyclic(columns="x", period=period), {"x": list(values)})
    angles = np.array(values) * 2 * np.pi / period
    assert fitted.rows == {"x_sin": pytest.approx(np.sin(angles)), "x_cos": pytest.approx(np.cos(angles))}
    assert fitted.undo() == {"x": list(values)}


def test_a_value_outside_the_order_is_missing_and_counted():
    fitted = Fitted(Cyclic(columns="x", order=list("NESW")), {"x": ["N", "E", "up", None]})
    assert fitted.rows["x_sin"] == [0, 1, None, None]
    assert fitted.reports[0].counts["x"]["unseen"] == 1
    assert fitted.undo() == {"x": ["N", "E", None, None]}


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"period": 7, "order": ["a"]},
        {"period": 12, "method": "fuzzy"},
        {"period": 12, "peaks": {"a": 0, "b": 12}},
        {"order": MONTHS, "peaks": {"a": "jan", "b": "july"}},
    ],
)
def test_fields_that_do_not_fit_are_refused(fields):
    with pytest.raises(ValidationError):
        Cyclic(columns="x", **fields)
