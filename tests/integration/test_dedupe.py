import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from support import Fitted

from prepline.engines.duck import DuckEngine
from prepline.steps import Dedupe

ENGINE = DuckEngine()


def test_whole_rows_by_default_whatever_their_source():
    rows = {"a": [1, 1, None, None, 1], "b": [0.0, -0.0, float("nan"), None, 2.0], "_source": list("xyxyx")}
    done = Fitted(Dedupe(), rows, ENGINE)
    assert (done.rows["a"], done.reports[0].merged, done.warnings) == ([1, None, 1], 2, [])


def test_six_awkward_keys_stay_apart():
    rows = {"a": [None, "", "x", None, "1", "12"] * 2, "b": ["7", "7", None, "x", "23", "3"] * 2}
    done = Fitted(Dedupe(by=["a", "b"]), rows, ENGINE)
    assert done.rows == {column: values[:6] for column, values in rows.items()}
    assert list(done.data.unique) == ["a", "b"]


def test_rows_without_a_key_are_not_duplicates():
    done = Fitted(Dedupe(by=["email"]), {"email": [None, "a", None, "a"], "n": [1, 2, 3, 4]}, ENGINE)
    assert done.rows["n"] == [1, 2, 3]
    assert "2 rows have no email" in done.warnings[0]
    assert not done.data.unique


def test_a_gap_in_order_by_never_wins():
    rows = {"k": [1, 1, 1, 1], "at": [None, 5, 3, None]}
    assert Fitted(Dedupe(by=["k"], order_by=["at"]), rows, ENGINE).rows["at"] == [3]
    assert Fitted(Dedupe(by=["k"], order_by=["at"], keep="last"), rows, ENGINE).rows["at"] == [5]


def test_new_data_keeps_its_duplicates():
    assert Fitted(Dedupe(), {"a": [1, 1]}, ENGINE).apply({"a": [2, 2]})[0] == {"a": [2, 2]}


@given(
    st.lists(st.none() | st.integers(-3, 3) | st.integers(-40, 40), max_size=60),
    st.sampled_from([1, 2**57]),
    st.sampled_from(["first", "last"]),
)
def test_equals_a_plain_loop_for_dense_and_sparse_keys(numbers, stride, keep):
    keys = [number and number * stride for number in numbers]
    places = range(len(keys))
    winners = {keys[place]: place for place in (reversed(places) if keep == "first" else places)}
    expected = [place for place in places if keys[place] is None or winners[keys[place]] == place]
    rows = {"k": pa.array(keys, pa.int64()), "place": pa.array(places, pa.int64())}
    done = Fitted(Dedupe(by=["k"], keep=keep), rows, ENGINE)
    assert done.rows["place"] == expected
    assert done.reports[0].merged == len(keys) - len(expected)
