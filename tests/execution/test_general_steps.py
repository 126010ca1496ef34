from datetime import date, datetime
from decimal import Decimal

import pytest
from support import Fitted

from prepline.errors import DataError, NameClash, UnknownColumn
from prepline.steps import Aggregate, Cast, Derive, Filter, Impute, Rename, Scale, Select, TidyText


@pytest.mark.parametrize(
    ("kind", "kept", "altered"),
    [
        ("integer", {" 2 ": 2, "3.0": 3, "1e3": 1000}, ["1.6", "0x1F", "1_000", "many", "3000000000"]),
        ("integer", {2.0: 2}, [2.6, 1e30, float("inf")]),
        ("double", {"0.1": 0.1}, ["9007199254740993", "1,5", "1_0"]),
        ("double", {5: 5.0}, [2**53 + 1]),
        ("decimal(5,2)", {"1.5": Decimal("1.5")}, ["1.005", "1000"]),
        ("decimal(5,2)", {0.1: Decimal("0.1")}, [0.125]),
        ("boolean", {0: False, 1: True}, [2]),
        ("date", {"2024-05-01": date(2024, 5, 1)}, ["2024-05-01 17:45:00", "01/02/24", "2024-02-30"]),
        ("date", {datetime(2024, 5, 1): date(2024, 5, 1)}, [datetime(2024, 5, 1, 17)]),
        ("timestamp", {"2024-10-27T02:30:00+02:00": datetime(2024, 10, 27, 0, 30)}, ["soon"]),
    ],
)
def test_cast_quarantines_what_it_would_alter(kind, kept, altered):
    fitted = Fitted(Cast(x=kind), {"x": [*kept, None, *altered]})
    assert fitted.rows["x"] == [*kept.values(), None]
    assert [
        x for (x,) in fitted.execution.quarantined[0].fetch("SELECT x FROM {rows} ORDER BY _order")
    ] == altered


def test_derive_takes_the_files_spelling_and_earlier_results():
    step = Derive({"kg": '"Body Mass (g)" / 1000 -- heavy', "twice": "KG * 2"})
    assert Fitted(step, {"body_mass_g": [1500]}).rows == {"body_mass_g": [1500], "kg": [1.5], "twice": [3.0]}


def test_an_unknown_column_gets_the_nearest_name():
    with pytest.raises(UnknownColumn, match=r"step filter: there is no column 'prise'. Did you mean 'price'"):
        Fitted(Filter(where="prise > 0"), {"price": [1]})


def test_a_wrong_type_names_the_step_the_column_and_values():
    with pytest.raises(DataError, match=r"step scale: 'price' is VARCHAR.*'free'"):
        Fitted(Scale(columns=["price"]), {"price": ["1", "free"]})


def test_key_and_target_follow_a_rename_and_are_spared_by_globs_and_select():
    steps = [Rename(id="code", y="label"), Scale(columns="numeric"), Select(columns=["x"])]
    fitted = Fitted(steps, {"id": [1, 2], "y": [5, 7], "x": [3, 4], "z": [0, 0]}, key=["id"], target="y")
    assert fitted.rows == {"code": [1, 2], "label": [5, 7], "x": [0, 1]}


def test_rename_can_swap_but_not_overwrite():
    assert Fitted(Rename(a="b", b="a"), {"a": [1], "b": [2]}).rows == {"b": [1], "a": [2]}
    with pytest.raises(NameClash):
        Fitted(Rename(a="B"), {"a": [1], "b": [2]})


def test_aggregate_thins_a_series_and_counts_merged_rows():
    step = Aggregate(by={"day": "seen::DATE"}, measures={"top": "max(v)"})
    fitted = Fitted(
        step, {"seen": [datetime(2024, 1, d, h) for d, h in ((1, 3), (1, 9), (2, 1))], "v": [1, 5, 2]}
    )
    assert fitted.rows == {"day": [date(2024, 1, 1), date(2024, 1, 2)], "top": [5, 2]}
    assert fitted.reports[0].merged == 1


def test_a_step_learns_from_what_the_step_before_left():
    fitted = Fitted(
        [Impute(columns="x", method="constant", value=10), Scale(columns="x")], {"x": [0, 5, None]}
    )
    assert fitted.rows["x"] == [0, 0.5, 1]


@pytest.mark.parametrize("values", [3, 5000])
def test_slow_text_steps_give_the_same_on_large_tables_with_few_or_many_values(values):
    texts = [None, " ", *(f"A {'  ' * (n % 2)}{n % values}" for n in range(60_000))]
    fitted = Fitted(TidyText(columns="x", case="lower"), {"x": texts})
    assert fitted.rows == {"x": [" ".join((text or "").lower().split()) or None for text in texts]}
    assert fitted.reports[0].counts == {"x": {"changed": len(texts) - 1}}


def test_a_large_column_of_blank_text_stays_text():
    fitted = Fitted(TidyText(columns="x"), {"x": [" ", "", None] * 20_000})
    assert (set(fitted.rows["x"]), fitted.data.rows.types["x"]) == ({None}, "VARCHAR")
    assert fitted.reports[0].counts == {"x": {"changed": 40_000}}
