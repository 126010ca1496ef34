from datetime import date
from itertools import combinations
from random import Random

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Fitted, public_data, relation

from prepline.engines.duck import DuckEngine
from prepline.engines.stacking import stack
from prepline.errors import DataError
from prepline.names import normalise
from prepline.steps import Align

ENGINE = DuckEngine(threads=1)
CITIES = ["Urbana", "Chicago", "Bonn", "Lyon", "Porto"]
PEOPLE = ["Ana Ruiz", "Tom Berg", "Li Wei", "Eva Nagy", "Sam Cole", "Ida Holm", "Raj Rao", "Uma Bell"]


def aligned(step=None, key=(), **sources):
    parts = []
    for number, (source, columns) in enumerate(sources.items()):
        table = pa.table(columns)
        order = range(number * 10**6, number * 10**6 + len(table))
        table = table.append_column("_source", pa.array([source] * len(table), pa.string()))
        parts.append(relation(table.append_column("_order", pa.array(order, pa.int64())), ENGINE))
    return Fitted(step or Align(), stack(parts).arrow(), ENGINE, key=key)


def renames(**sources):
    return aligned(**sources).learned[0]["rename"]


def doubts(done):
    return [tuple(doubt["columns"]) for doubt in done.reports[0].details["doubtful"]]


def frame(path, **options):
    table = pd.read_csv(public_data(path), nrows=400, skipinitialspace=True, **options)
    return pa.Table.from_pandas(table.rename(columns=normalise), preserve_index=False)


def test_two_customer_lists_become_one():
    crm = {
        "customer_id": [1, 2, 3, 4, 5],
        "name": PEOPLE[:5],
        "email": [f"{x}@a.example" for x in "abcde"],
        "city": CITIES,
        "birth_date": [date(1980 + i, 1, 2) for i in range(5)],
        "credit": [0.5, 0.7, 0.1, 0.2, 0.9],
    }
    shop = {
        "ort": CITIES[::-1],
        "cust_no": ["S-17", "S-18", "S-19", "S-20", "S-21"],
        "contact": [f"{x}@b.example" for x in "vwxyz"],
        "full_name": PEOPLE[3:],
        "dob": [date(1982 + i, 3, 4) for i in range(5)],
        "discount": [0.5, 0.7, 0.1, 0.2, 0.9],
    }
    done = aligned(crm=crm, shop=shop, key=["cust_no"])
    expected = {
        "cust_no": "customer_id",
        "full_name": "name",
        "contact": "email",
        "ort": "city",
        "dob": "birth_date",
    }
    assert done.learned[0]["rename"] == {"shop": expected}
    assert list(done.rows) == [*crm, "discount"]
    assert done.rows["customer_id"] == [*"12345", *shop["cust_no"]]
    assert done.data.key == ["customer_id"]

    pasted = aligned(crm=crm, shop={expected.get(column, column): values for column, values in shop.items()})
    assert pasted.rows == done.rows
    assert done.apply({"cust_no": [5], "ort": ["Graz"]})[0] == {"customer_id": ["5"], "city": ["Graz"]}
    with pytest.raises(DataError, match="--refit"):
        done.apply({"city": ["Linz"], "ort": ["Graz"]})


def test_the_first_source_that_has_a_column_names_it():
    done = aligned(a={"id": [1]}, b={"id": [2], "tel": ["555-01"]}, c={"id": [3], "phone_number": ["555-02"]})
    assert done.rows == {"id": [1, 2, 3], "tel": [None, "555-01", "555-02"]}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"billing_city": CITIES}, {"shipping_city": CITIES}),
        ({"first_name": ["Lee", "Kim", "Ray"]}, {"last_name": ["Lee", "Kim", "Ray"]}),
        ({"weight_kg": [61.5, 70.2, 88.1]}, {"weight_lb": [135.6, 154.8, 194.2]}),
        ({"price": [1.5, 2.5, 9.75]}, {"price_cents": [150, 250, 975]}),
        ({"age": [1, 2, 3]}, {"rooms": [1, 2, 3]}),
        ({"smoker": ["yes", "no", "no"]}, {"member": ["yes", "no", "no"]}),
        ({"order_id": [1001, 1002, 1003]}, {"product_id": [1001, 1002, 1003]}),
        ({"county": ["Cook", "Lake", "Will"]}, {"country": ["Peru", "Chad", "Mali"]}),
        ({"name": PEOPLE[:3]}, {"last_name": ["Cole", "Holm", "Rao"]}),
        ({"ordered": [date(2024, 1, 1)]}, {"shipped": [date(2024, 1, 1)]}),
    ],
)
def test_lookalikes_stay_apart_even_in_sources_that_are_otherwise_equal(one, other):
    rows = len(next(iter(one.values())))
    common = {"k": list(range(rows)), "v": ["x"] * rows}
    assert renames(a=common | one, b=common | other) == {}


def test_a_choice_between_two_is_reported_and_not_made():
    numbers = ["555-0101", "555-0102"]
    done = aligned(
        a={"k": [1, 2], "phone": numbers}, b={"k": [3, 4], "home_phone": numbers, "work_phone": numbers}
    )
    assert done.learned[0]["rename"] == {}
    assert doubts(done) == [("phone", "home_phone"), ("phone", "work_phone")]
    assert "may mean 'phone'" in done.warnings[0]


def test_ignore():
    sources = {"a": {"phone": ["555-01"]}, "b": {"tel": ["555-02"]}}
    assert renames(step=Align(ignore=["tel"]), **sources) == {}


def test_one_source_and_no_rows_warn():
    assert "nothing to align" in aligned(a={"x": [1]}).warnings[0]
    assert aligned(a={"x": pa.array([], pa.int64())}, b={"y": pa.array([], pa.int64())}).rows == {
        "x": [],
        "y": [],
    }


CELLS = [st.integers(-5, 10**17), st.floats(), st.text("aZ9 .-@é", max_size=5), st.dates(), st.booleans()]
SOURCE = st.dictionaries(
    st.sampled_from(["id", "cust_no", "customer_id", "tel", "phone", "name", "2", "_x"]),
    st.one_of(st.lists(cell, min_size=2, max_size=2) for cell in CELLS),
    min_size=1,
)


@given(SOURCE, SOURCE, SOURCE)
def test_no_value_is_lost_whatever_is_merged(a, b, c):
    done = aligned(a=a, b=b, c=c)
    for place, (source, columns) in enumerate({"a": a, "b": b, "c": c}.items()):
        own = done.learned[0]["rename"].get(source, {})
        assert len({own.get(column, column) for column in columns}) == len(columns)
        for column, cells in columns.items():
            found = done.rows[own.get(column, column)][2 * place : 2 * place + 2]
            assert all(new is not None or old != old for old, new in zip(cells, found, strict=True))


def test_wide_sources():
    random = Random(0)
    data = [[round(random.gauss(i, 1), 4) for _ in range(20)] for i in range(150)]
    found = renames(
        a={f"sensor_{i}": x for i, x in enumerate(data)}, b={f"Sensor{i}": x for i, x in enumerate(data)}
    )
    assert found == {"b": {f"Sensor{i}": f"sensor_{i}" for i in range(150)}}


def test_pairs_all_columns_of_the_hospital_files():
    clean, dirty = frame("raha_hospital/clean.csv"), frame("raha_hospital/dirty.csv")
    by_position = {b: a for a, b in zip(clean.column_names, dirty.column_names, strict=True) if a != b}
    assert renames(clean=clean, dirty=dirty.select(dirty.column_names[::-1])) == {"dirty": by_position}


def test_pairs_nothing_between_unrelated_tables():
    paths = ["raha_hospital/clean.csv", "raha_flights/dirty.csv", "titanic/titanic.csv", "dblp_acm/ACM.csv"]
    for one, other in combinations(map(frame, paths), 2):
        assert renames(a=one, b=other) == {}
