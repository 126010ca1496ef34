"""Each header keeps its column across files and loads."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prepline.names import distinct_names
from prepline.sources.naming import Naming, default_names

ALIKE = [
    "Margin $",
    "Margin %",
    "margin",
    "Margin 2",
    "A+",
    "A-",
    "A",
    "C#",
    "C++",
    "<5",
    ">5",
    "$",
    "%",
    "a.b",
]


def test_headers_that_differ_by_a_symbol_keep_their_columns_in_a_glob(read, tmp_path):
    (tmp_path / "a.csv").write_text("shop,Margin $,Margin %\nAyr,1200,12\n")
    (tmp_path / "b.csv").write_text("shop,MARGIN %,MARGIN $\nRye,15,3000\n")
    (tmp_path / "c.csv").write_text("shop,Margin %\nEly,9\n")
    rows = read(path="*.csv").rows
    assert (rows["margin"], rows["margin_2"]) == ([1200, 3000, None], [12, 15, 9])


def test_a_later_load_keeps_the_columns_and_so_do_their_options(read):
    options = {"types": {"margin_2": "DOUBLE"}, "rename": {"margin": "usd"}}
    first = read("Margin $,Margin %\n1200,12\n", **options)
    assert read("Margin %,Margin $\n15,3000\n", schema=first.schema, **options).rows == {
        "usd": [3000],
        "margin_2": [15.0],
    }


@pytest.mark.parametrize(
    ("header", "column"), [("price", "price"), ("PRICE $", "price"), ("Price €", "price_2")]
)
def test_only_another_symbol_makes_another_column(read, header, column):
    first = read("id,Price ($)\n1,2\n")
    assert list(read(f"id,{header}\n1,2\n", schema=first.schema).rows) == ["id", column]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.data(), st.lists(st.sampled_from(ALIKE), min_size=1, unique=True))
def test_any_order_and_selection_of_known_headers_gives_their_columns(data, headers):
    first = Naming({})
    columns = dict(zip(headers, first.names(headers), strict=True))
    assert list(columns.values()) == distinct_names(default_names(headers))
    later = data.draw(st.permutations(headers))[: data.draw(st.integers(1, len(headers)))]
    assert Naming({}, {"headers": first.map.headers}).names(later) == [columns[h] for h in later]
