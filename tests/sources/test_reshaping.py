import pandas as pd
import pytest
from support import Fitted

from prepline.errors import DataError
from prepline.steps.general.reshaping import Unnest, Unpivot


def test_unpivot_agrees_with_pandas():
    table = {"shop": ["b", "a"], "q1": [1, None], "q2": [2.5, 3.0], "q3": [4, 5]}
    fitted = Fitted(Unpivot(columns=["q*"]), table, key=["shop"])
    expected = pd.DataFrame(table).melt("shop", var_name="name", ignore_index=False).sort_index(kind="stable")
    pd.testing.assert_frame_equal(pd.DataFrame(fitted.rows), expected.reset_index(drop=True))
    assert (fitted.reports[0].added, list(fitted.data.key)) == (4, ["shop", "name"])


def test_unpivot_changes_no_value():
    fitted = Fitted(Unpivot(columns=["a", "b"]), {"a": [2**53 + 1], "b": [0.5]})
    assert fitted.rows["value"] == ["9007199254740993", "0.5"] and fitted.warnings


def test_unnest_spreads_objects_and_keeps_rows_without_elements():
    items = [[{"SKU": "a", "box": {"kg": 2}}, {"SKU": "b", "box": None}], [], None]
    fitted = Fitted(Unnest(column="items", index_to="line"), {"items": items, "id": [1, 2, 3]}, key=["id"])
    assert fitted.rows == {
        "items_sku": ["a", "b", None, None],
        "items_box_kg": [2, None, None, None],
        "line": [1, 2, 1, 1],
        "id": [1, 1, 2, 3],
    }
    assert (fitted.reports[0].added, list(fitted.data.key)) == (1, ["id", "line"])


@pytest.mark.parametrize(
    ("step", "message"),
    [(Unnest(column="name"), "not a list.*string_split"), (Unpivot(columns=["x"]), "'name' would replace")],
)
def test_refusals(step, message):
    with pytest.raises(DataError, match=message):
        Fitted(step, {"name": ["a,b"], "x": [1]})
