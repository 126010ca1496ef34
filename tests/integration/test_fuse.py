from collections import Counter

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from support import Fitted, public_data

from prepline.engines.duck import DuckEngine
from prepline.errors import DataError
from prepline.privacy import hiding
from prepline.steps import Fuse

ENGINE = DuckEngine(threads=1)
ROWS = {
    "_source": ["crm", "shop", "shop", "shop"],
    "_entity": [1, 1, 1, 2],
    "id": [10, 20, 21, 22],
    "name": ["Jo", "Joanna", "Jo", "Al"],
    "city": ["Bonn", "Köln", None, None],
    "seen": [1, 2, 3, None],
}


def fuse(rows=ROWS, key=("id",), **fields):
    return Fitted(Fuse(**fields), rows, ENGINE, key=key)


def members(done):
    return done.execution.beside["members"].published().arrow("FROM {rows} ORDER BY ALL").to_pydict()


@pytest.mark.parametrize(
    ("fields", "name", "city"),
    [
        ({}, "Jo", "Bonn"),
        ({"priority": ["shop"]}, "Jo", "Köln"),
        ({"rules": {"name": "longest"}}, "Joanna", "Bonn"),
        ({"rules": "latest", "order_by": ["seen"]}, "Jo", "Köln"),
        ({"rules": {"name": "longest", "*": "priority"}, "priority": ["shop", "crm"]}, "Joanna", "Köln"),
    ],
)
def test_rules(fields, name, city):
    done = fuse(**fields)
    assert (done.rows["name"], done.rows["city"]) == ([name, "Al"], [city, None])
    assert done.reports[0].merged == 2


def test_old_ids_stay_joinable():
    done = fuse(priority=["shop"])
    assert members(done) == {column: ROWS[column] for column in ("id", "_source", "_entity")}
    assert (done.rows["id"], list(done.data.key)) == ([20, 22], ["id"])


def test_without_a_key_the_members_keep_all_but_sensitive_columns():
    with hiding(["name"]):
        assert list(members(fuse(key=()))) == ["id", "city", "seen", "_source", "_entity"]


def test_the_entity_becomes_the_key_where_sources_reuse_ids():
    assert fuse(ROWS | {"id": [1, 2, 3, 1]}).data.key == ["_entity"]


def test_conflicts_are_reported_without_sensitive_values():
    with hiding(["name"]):
        conflicts = fuse().reports[0].details["conflicts"]
    assert conflicts["city"]["examples"] == [{"entity": "1", "values": "'Bonn', 'Köln'", "chosen": "'Bonn'"}]
    assert conflicts["name"]["entities"] == 1
    assert "Jo" not in str(conflicts)


def test_rows_without_an_identity_stay_apart():
    done = fuse({"email": [None, None, "a", "a"], "n": [1, 2, 3, 3]}, key=(), by=["email"])
    assert done.rows["n"] == [1, 2, 3]
    assert "2 rows without email" in done.warnings[0]


def test_refusals_name_the_remedy():
    with pytest.raises(DataError, match="`match` before"):
        fuse({"id": [1]})
    with pytest.raises(DataError, match="before the split"):
        fuse(ROWS | {"_split": ["train", "test", "test", "test"]})
    for rule, field in (("latest", "order_by"), ("priority", "sources")):
        with pytest.raises(ValidationError, match=field):
            Fuse(rules={"name": rule})
    assert "Did you mean 'shop'" in fuse(priority=["shpo"]).warnings[0]


def test_many_disputed_columns():
    done = fuse({"_entity": [1, 1, 1], **{f"c{i}": [i, i + 1, i + 1] for i in range(40)}}, key=())
    assert [done.rows[f"c{i}"] for i in range(40)] == [[i + 1] for i in range(40)]


@given(
    st.lists(st.tuples(st.integers(1, 3), st.sampled_from([None, float("nan"), 1.0, 2.0, 3.0])), max_size=14)
)
def test_most_common_equals_counting_in_any_order(rows):
    entities, numbers = [row[0] for row in rows], [row[1] for row in rows]
    done = fuse({"_entity": pa.array(entities, pa.int64()), "x": pa.array(numbers, pa.float64())}, key=())
    assert sorted(done.rows["_entity"]) == sorted(set(entities))
    for entity, found in zip(done.rows["_entity"], done.rows["x"], strict=True):
        votes = Counter(x for e, x in rows if e == entity and x in (1, 2, 3))
        assert (found if found in (1, 2, 3) else None) == min(
            votes, key=lambda x: (-votes[x], x), default=None
        )


def test_flights_fuse_to_more_truth_than_the_sources_hold():
    dirty, clean = (pd.read_csv(public_data(f"raha_flights/{one}.csv")) for one in ("dirty", "clean"))
    times = list(dirty.columns[3:])
    done = fuse(pa.Table.from_pandas(dirty.drop(columns="src")), key=["tuple_id"], by=["flight"])
    golden = pd.DataFrame(done.rows).set_index("flight")[times]
    truth = clean.groupby("flight")[times].first().loc[golden.index]
    before, after = (dirty[times] == clean[times]).mean(axis=None), (golden == truth).mean(axis=None)
    assert len(golden) == 100
    assert after > before + 0.2
