"""A step's new column never takes the place of another whose name only looks like it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import OneTable

NAMES = [
    "_price",
    "price_",
    "price %",
    "price #",
    "source",
    "split",
    "row",
    "file",
    "order",
    "_a",
    "a",
    "a+b",
    "a-b",
]


def priced(folder, *steps, **table):
    project = OneTable(folder, transform=list(steps), **table)
    project.write("in/1.csv", "id,Price,Mass (g),Fee ($)", "1,10,20,30")
    return project


@given(st.lists(st.sampled_from(NAMES), min_size=2, unique=True))
@pytest.mark.slow
def test_each_derived_name_is_a_column_of_its_own(tmp_path_factory, names):
    project = priced(tmp_path_factory.mktemp("p"), *({"derive": {name: n}} for n, name in enumerate(names)))
    project.run()
    columns = ", ".join(f'"{name}"' for name in [*names, "price", "_source"])
    assert project.rows(columns) == [(*range(len(names)), 10, "s")]


def test_a_header_names_its_column(tmp_path):
    project = priced(
        tmp_path, {"derive": {"Price": "price + 1", "Mass (g)": "2", "Fee ($)": '"Fee ($)" + 1'}}
    )
    project.run()
    assert project.rows("*") == [(1, 11, 2, 31, "s")]


def test_valid_from_stands_beside_the_column_of_a_history_and_may_be_the_key(tmp_path):
    project = priced(tmp_path, key=["id"], load="history")
    join = {"with": "t_history", "using": ["id"], "many": True, "columns": ["_valid_from"]}
    steps = [
        {"join": join},
        {"derive": {"valid_from": "_valid_from::date"}},
        {"drop": {"columns": "_valid_from"}},
    ]
    project.spec["tables"] |= {
        "both": {"from": "t", "integrate": steps[:2]},
        "keyed": {"from": "t", "key": ["valid_from"], "integrate": steps},
    }
    project.run()
    types = project.rows("typeof(valid_from), typeof(_valid_from)", '"both"')
    assert types == [("DATE", "TIMESTAMP WITH TIME ZONE")]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"cast": {"a": "date"}}, "Did you mean '_a'"),
        ({"scale": {"columns": ["a"]}}, "Did you mean '_a'"),
        ({"rename": {"_source": "price"}}, "'price' would replace"),
    ],
)
def test_no_other_step_overwrites_a_column_that_it_does_not_name(tmp_path, step, message):
    assert message in priced(tmp_path, {"derive": {"_a": "1"}}, step).run("failed").error
