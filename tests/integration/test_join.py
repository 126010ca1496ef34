from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from support import Fitted, relation

from prepline.engines.duck import DuckEngine
from prepline.errors import Blocked, DataError
from prepline.privacy import hiding
from prepline.steps import Join
from prepline.steps.scope import Catalog

ENGINE = DuckEngine()


class Other(Catalog):
    def __init__(self, columns):
        self.rows = relation(columns, ENGINE)

    def rows_of(self, name):
        return self.rows


def join(left, right, **fields):
    keys = {} if "on" in fields else {"using": ["k"]}
    return Fitted(Join(with_="other", **keys | fields), left, ENGINE, outside=Other(right))


def test_missing_keys_never_match():
    done = join({"k": ["a", None, None], "n": [10, 20, 30]}, {"k": ["a", None, None], "v": ["x", "y", "z"]})
    assert done.rows == {"k": ["a", None, None], "n": [10, 20, 30], "v": ["x", None, None]}
    assert "2 rows found no match" in done.warnings[0]


def test_nan_is_a_missing_key():
    nan = float("nan")
    assert join({"k": [nan, 1.0]}, {"k": [nan, nan, 1.0], "v": [1, 2, 3]}).rows["v"] == [None, 3]


def test_on_columns_and_prefix():
    right = {"Id": [1], "city": ["x"], "zip": [5], "_entity": [9]}
    done = join({"k": [1], "city": ["y"]}, right, on={"k": "id"}, columns=["c*", "_entity"], prefix="c_")
    assert done.rows == {"k": [1], "city": ["y"], "c_city": ["x"], "c_entity": [9]}


def test_own_columns_of_the_other_side_stay_there():
    done = join({"k": [1], "_split": ["test"]}, {"k": [1], "v": [2], "_split": ["train"], "_entity": [3]})
    assert done.rows == {"k": [1], "_split": ["test"], "v": [2]}
    assert join({"k": [1]}, {"k": [1], "_entity": [3]}, columns=["_entity"]).rows["_entity"] == [3]
    with pytest.raises(DataError, match="prefix"):
        join({"k": [1]}, {"k": [1], "_split": ["train"]}, columns=["_split"])


def test_a_clash_of_names_is_an_error():
    with pytest.raises(DataError, match=r"'V'.*prefix"):
        join({"k": [1], "v": [1]}, {"k": [1], "V": [2]})


def test_a_multiplying_join_blocks_and_names_the_keys():
    right = {"k": ["a", "b", "b"], "v": [1, 2, 3]}
    assert join({"k": ["a"]}, right).rows["v"] == [1]
    with pytest.raises(Blocked, match=r"k: 'b'.*many: true"):
        join({"k": ["a", "b"]}, right)
    with hiding(["k"]), pytest.raises(Blocked, match="hidden"):
        join({"k": ["b"]}, right)


def test_unmatched_rows_are_quarantined_or_block():
    left, right = {"k": [1, 2, None]}, {"k": [1], "v": [5]}
    done = join(left, right, unmatched="quarantine")
    assert (done.rows["k"], done.reports[0].quarantined, done.reports[0].filtered) == ([1], 2, 0)
    with pytest.raises(Blocked, match="2 rows found no match"):
        join(left, right, unmatched="block")


def test_a_key_may_have_the_name_of_an_sql_function():
    done = join({"user": ["a", "b"]}, {"user": ["a"], "v": [5]}, using=["user"], unmatched="quarantine")
    assert (done.rows["user"], done.reports[0].quarantined) == (["a"], 1)


@pytest.mark.parametrize("fields", [{"how": "inner"}, {"unmatched": "block"}, {"unmatched": "quarantine"}])
def test_new_data_keeps_every_row(fields):
    rows, _ = join({"k": [1]}, {"k": [1], "v": [5]}, **fields).apply({"k": [2, 1]})
    assert rows == {"k": [2, 1], "v": [None, 5]}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([7, 2], ["007", "1.6"]),
        ([7, 31], ["7.0", "0x1F"]),
        ([2**53, 2**53 + 1], [float(2**53), 0.5]),
        ([1, 2], [1.0, 1.6]),
        ([Decimal("1.50"), Decimal("1.23")], ["1.5", "1.234"]),
        ([Decimal("0.10"), Decimal("1.23")], [0.1, 1.234]),
        (pa.array([0.1, 0.2], pa.float32()), [0.1, 0.3]),
        ([date(2024, 1, 1), date(2024, 1, 2)], ["2024-01-01", "2024-01-02 10:00:00"]),
        ([date(2024, 1, 1), date(2024, 1, 2)], [datetime(2024, 1, 1), datetime(2024, 1, 2, 10)]),
    ],
)
def test_keys_of_different_types_match_by_exact_value(one, other):
    for left, right in ((one, other), (other, one)):
        assert join({"k": left}, {"k": right, "v": ["hit", "miss"]}).rows["v"] == ["hit", None]


def test_keys_that_cannot_be_compared_are_refused_unless_one_is_all_gaps():
    right = {"k": [date(2024, 1, 1)], "v": [1]}
    with pytest.raises(DataError, match=r"BIGINT.*DATE"):
        join({"k": [20240101]}, right)
    assert join({"k": pa.nulls(1, pa.int64())}, right).rows["v"] == [None]


def test_keys_must_be_named_once():
    for fields in ({}, {"using": ["a"], "on": {"a": "b"}}):
        with pytest.raises(ValidationError, match="either"):
            Join.model_validate({"with": "x", **fields})


@pytest.mark.parametrize(
    ("left", "right", "unmatched"),
    [
        ([1, 3], [1, 2, 3], 0),
        ([0, 3], [1, 2, 3], 1),
        ([1, 4], [1, 2, 3], 1),
        ([1, None], [1, 2], 1),
        ([2], [1, 3], 1),
    ],
)
def test_serial_keys_hide_no_unmatched_row(left, right, unmatched):
    done = join({"k": left}, {"k": right, "v": right})
    assert (done.rows["k"], done.reports[0].details["unmatched"]) == (left, unmatched)


KEYS = st.lists(st.sampled_from([None, 1, 2, 3]), max_size=6)


@given(KEYS, KEYS, st.sampled_from(["left", "inner"]))
def test_many_equals_a_nested_loop_and_balances_the_ledger(left, right, how):
    done = join(
        {"k": pa.array(left, pa.int64())},
        {"k": pa.array(right, pa.int64()), "v": pa.array(range(len(right)), pa.int64())},
        many=True,
        how=how,
    )
    lone = [None] if how == "left" else []
    expected = [(k, v) for k in left for v in [i for i, r in enumerate(right) if k and r == k] or lone]
    assert list(zip(done.rows["k"], done.rows["v"], strict=True)) == expected
    assert len(left) + done.reports[0].added - done.reports[0].filtered == len(expected)
    assert done.data.rows.fetch("SELECT count(DISTINCT _order) FROM {rows}") == [(len(expected),)]
