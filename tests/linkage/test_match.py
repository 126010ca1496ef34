"""What `match` does with small, odd and bad input."""

from datetime import date, datetime

import pyarrow as pa
import pytest
from pydantic import ValidationError
from support import Fitted

from prepline.errors import DataError, UsageError
from prepline.privacy import hiding
from prepline.steps.integration.match import Match


def entities(rows, **fields):
    named = [column for column in rows if column != "_source"]
    return Fitted(Match(**{"columns": named} | fields), rows).rows["_entity"]


def groups(rows, **fields):
    """The entities of several rows, as lists of positions."""
    found = entities(rows, **fields)
    positions = [[i for i, x in enumerate(found) if x == entity] for entity in dict.fromkeys(found)]
    return [group for group in positions if len(group) > 1]


def test_two_gaps_are_no_agreement():
    names = ["Ada Reim", "Piet Lomax", "Sol Duarte", "Kim Oyelaran", "Kim Oyelarann"]
    assert groups({"name": names, "phone": [None, None, None, 5550177, 5550177]}) == [[3, 4]]


def test_words_that_stand_for_a_gap_are_no_agreement_either():
    rows = {"name": ["Unknown", "unknown", "N/A", "n/a", "Ada Reim"], "phone": ["-", "-", "", "", "5550177"]}
    assert groups(rows) == []


def test_case_accents_punctuation_and_word_order_do_not_matter():
    rows = {
        "name": ["José Strauß", "STRAUSS, JOSE", "Søren O'Neil", "soren oneil", "Иван Петров", "ИВАН ПЕТРОВ"],
        "phone": ["+49 30 5550142", "030/555 01 42", "(555) 019-9321", "555.019.9321", None, None],
    }
    assert groups(rows) == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize(
    "born",
    [
        [date(1980, 3, 4), date(1980, 4, 3), date(1955, 12, 30), date(1991, 7, 19)],
        [datetime(1980, 3, 4), datetime(1980, 3, 4), datetime(1955, 12, 30, 8), None],
        [19800304, 19800304, 19551230, 19910719],
        [71.5, 71.5, float("nan"), float("inf")],
        [[1], [1], [], None],
    ],
)
def test_typed_columns(born):
    assert groups({"name": ["Mira Holt", "Mira Hollt", "Ian Pace", "Zoe Brandt"], "born": born}) == [[0, 1]]


def test_a_couple_in_one_home_stays_two_people():
    rows = {
        "name": ["Ann Leeds", "Robert Leeds", "Ann Leeds", "Tariq Noor", "Eva Maas"],
        "street": ["4 Mill Lane", "4 Mill Lane", "4 Mill Ln", "19 Kings Road", "7 Dock Street"],
        "phone": ["5550101", "5550101", "5550101", "5557342", "5559816"],
    }
    assert groups(rows) == [[0, 2]]


def test_numbered_rows_are_no_typing_errors():
    numbers = range(1, 301)
    rows = {
        "name": [f"Customer {n}" for n in numbers],
        "email": [f"user{n}@shop.example" for n in numbers],
        "phone": [f"555-{n:04}" for n in numbers],
    }
    assert groups(rows) == []


def test_variants_of_a_product_stay_apart():
    titles = [
        "Halden cordless drill with two batteries and case HD4410",
        "Halden cordless drill with two batteries and case HD4420",
        "HALDEN Cordless Drill, two batteries + case, HD-4410",
        "Brisa folding garden chair with arm rests, green",
        "Brisa folding garden chair with arm rests, white",
        "Orlo stainless steel kettle with a whistle, two litres",
    ]
    assert groups({"title": titles}) == [[0, 2]]


def test_link_only_takes_one_row_from_each_source():
    rows = {
        "_source": ["a", "a", "b", "b", "c", "c"],
        "name": ["Mira Holt", "Mira Holtt", "Mira Holt", "Ian Pace", "Ian Pace", "Mira Holt"],
        "phone": ["5550101", "5550101", "5550101", "5557342", "5557342", "5550101"],
    }
    assert groups(rows, link_only=True) == [[0, 2, 5], [3, 4]]
    assert groups(rows) == [[0, 1, 2, 5], [3, 4]]


def test_block_by_is_all_columns_of_any_rule():
    rows = {
        "name": ["Mira Holt"] * 4 + ["Ian Pace"],
        "zip": ["A 1", "a1", "b", None, "b"],
        "shop": [1, 2, 3, 3, 4],
    }
    assert groups(rows, columns=["name"], block_by="zip") == [[0, 1]]
    assert groups(rows, columns=["name"], block_by=["zip", "shop"]) == []
    assert groups(rows, columns=["name"], block_by=[["zip"], ["shop"]]) == [[0, 1], [2, 3]]


@pytest.mark.parametrize("link_only", [False, True])
@pytest.mark.parametrize("names", [[], ["Mira Holt"]])
def test_too_few_rows_warn(names, link_only):
    fitted = Fitted(Match(columns=["name"], link_only=link_only), {"name": pa.array(names, pa.string())})
    assert fitted.rows["_entity"] == [1] * len(names)
    assert "nothing to match" in fitted.warnings[0]
    assert fitted.learned == [None]


def test_awkward_column_names_and_values():
    rows = {
        'l "x"': ["O'Hara {0}; --", "O'Hara {0}; --", "x" * 100_000, "\0"],
        "id": ["77-1234", "771234", "9", "10"],
        "row": ["a b", "a b", "c", "d"],
        "source": ["k", "k", None, None],
    }
    assert groups(rows) == [[0, 1]]


def test_poor_columns_are_refused():
    rows = {"sex": ["f", "m"] * 100, "country": ["DE", "FR", "IT", "ES", "PL"] * 40}
    with pytest.raises(DataError, match=r"'sex', 'country' cannot tell rows apart.*Add `columns`"):
        entities(rows)


def test_columns_without_values_warn():
    fitted = Fitted(Match(columns=["name"]), {"name": [None, "", "-"]})
    assert (sorted(fitted.rows["_entity"]), fitted.learned) == ([1, 2, 3], [None])
    assert "no values in 'name'" in fitted.warnings[0]


def test_a_block_past_the_budget_is_refused():
    rows = {"code": [f"k{n * 7919}" for n in range(4000)], "country": ["DE"] * 4000}
    with pytest.raises(DataError, match=r"7,998,000 pairs.*budget.*5,000,000.*leave `block_by` out"):
        entities(rows, columns=["code"], block_by=["country"])


def test_wrong_fields_are_refused():
    for fields in ({"threshold": 1}, {"threshold": 0}, {"block_by": []}, {"block_by": [[]]}):
        with pytest.raises(ValidationError):
            Match(columns=["a"], **fields)
    with pytest.raises(UsageError, match="limit is 40"):
        entities({f"c{n}": ["a", "b"] for n in range(41)})


def test_the_report_leaves_out_sensitive_values():
    rows = {
        "name": ["Mira Holt", "Mira Holt", "Ian Pace", "Zoe Brandt"],
        "town": ["Secretville", "Elsewhere", "Leeds", "York"],
    }
    with hiding(["town"]):
        fitted = Fitted(Match(columns=["name", "town"], threshold=0.4), rows)
    details = fitted.reports[0].details
    assert details["borderline"][0]["left_name"] == details["borderline"][0]["right_name"] == "Mira Holt"
    assert "Secretville" not in str([details, fitted.learned])
    assert sum(size["rows"] * size["entities"] for size in details["entity_sizes"]) == 4
    assert (details["threshold"], details["blocking"]) == (0.4, ["all pairs"])


def test_a_single_column_matches_what_is_equal_or_mistyped():
    emails = [f"{word}.{n * 7919}@shop.example" for n in range(100) for word in ("anna", "boris", "chen")]
    found = groups({"email": [*emails, emails[5].upper(), emails[9].replace("shop", "shpo")]})
    assert found == [[5, 300], [9, 301]]
