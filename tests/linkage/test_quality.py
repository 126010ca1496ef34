"""Pairwise F1 with the default settings, against known answers."""

import random

import pytest
from known_sets import SETS, f1, pairs_within
from people import COLUMNS, people
from support import Fitted, public_data

from prepline.steps.integration.match import Match

LEAST_F1 = {
    "FEBRL 3": 0.995,
    "FEBRL 3, names and birth date": 0.95,
    "fake_1000": 0.965,
    "DBLP-ACM": 0.99,
    "Abt-Buy": 0.92,
}


def matched(rows, **fields):
    columns = [column for column in ["_source", *fields["columns"]] if column in rows[0]]
    fitted = Fitted(Match(**fields), {column: [row[column] for row in rows] for column in columns})
    return fitted.rows["_entity"], fitted.reports[0].details


def public_f1(rows, fields):
    return f1(matched(rows, **fields)[0], [row["answer"] for row in rows])


@pytest.mark.slow
@pytest.mark.parametrize("name", SETS)
@pytest.mark.long
def test_public_sets(name):
    folder, load, fields = SETS[name]
    rows, chance = load(public_data(folder)), random.Random(0)
    whole = public_f1(rows, fields)
    assert whole >= LEAST_F1[name]
    if fields.get("link_only"):
        assert public_f1([row for row in rows if chance.random() < 0.5], fields) > whole - 0.06


@pytest.mark.parametrize("count", [40, 2_000])
def test_people_among_housemates_and_namesakes(count):
    rows = list(people(count))
    assert f1(matched(rows, columns=COLUMNS)[0], [row["person"] for row in rows]) > 0.98


@pytest.mark.parametrize("columns", [COLUMNS, ["first_name", "last_name", "street", "city", "postcode"]])
def test_a_table_without_duplicates_gains_almost_no_matches(columns):
    assert pairs_within(matched(list(people(2_000, duplicated=0)), columns=columns)[0]) <= 4


def test_columns_whose_names_say_nothing():
    rows = [{f"x{i}": row[c] for i, c in enumerate(COLUMNS)} | row for row in people(1_000)]
    found, _ = matched(rows, columns=[f"x{i}" for i in range(len(COLUMNS))])
    assert f1(found, [row["person"] for row in rows]) > 0.97


def test_a_placeholder_and_many_copies_do_not_explode():
    rows = list(people(1_500))
    for row in rows[::2]:
        row["email"] = "nobody@shop.example"
    copies = [rows[1]] * 3_000
    found, details = matched(rows + copies, columns=COLUMNS)
    assert set(found[1_500:]) == {found[1]}
    assert details["pairs_compared"] < 100_000
    assert f1(found[:1_500], [row["person"] for row in rows]) > 0.97


@pytest.mark.slow
def test_a_table_that_is_sampled():
    rows = list(people(40_000))
    assert f1(matched(rows, columns=COLUMNS)[0], [row["person"] for row in rows]) > 0.99
