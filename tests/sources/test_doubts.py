"""What a file leaves in doubt is refused or named, and what the user has settled is not."""

from datetime import date

import openpyxl
import pytest

from prepline.errors import DataError

LONG = "shop,sales,visits\n" + "".join(f"s{n},{n},2\n" for n in range(300))


@pytest.mark.parametrize(
    "text",
    [
        "weight;day\n1,234;14.03\n2,500;15.03\n",
        'weight,parts\n"1,234","1,2"\n"2,500","3,4"\n',
        "weight,phone\n1.234,555.123.456\n2.500,555.321.987\n",
    ],
)
def test_a_column_that_may_hold_no_numbers_settles_no_decimal_mark(read, text):
    with pytest.raises(DataError, match=r"'weight'.*`decimal`"):
        read(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('weight,price\n"1,234",2.5\n', 1234),
        ("weight;price\n1,234;2,5\n", 1.234),
        ("weight;price\n1,234;1,000.5\n", 1234),
        ("weight;price\n1.234;2,5\n", 1234),
        ("weight;price\n1.234;2\n", 1.234),
    ],
)
def test_a_mark_that_the_column_does_not_show_is_named(read, text, value):
    result = read(text)
    assert result.rows["weight"] == [value]
    assert "'weight'" in result.warnings
    assert "`decimal`" in result.warnings


def test_number_cells_do_not_settle_what_was_typed_beside_them(read, tmp_path):
    book = openpyxl.Workbook()
    for row in [("id", "weight"), (1, 1.5), (2, "1,234")]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(DataError, match="`decimal`"):
        read(path="a.xlsx")
    assert read(path="a.xlsx", decimal=",").rows["weight"] == [1.5, 1.234]
    assert read(path="a.xlsx", decimal=".").rows["weight"] == [1.5, 1234]


@pytest.mark.parametrize("rule", ["-,-", "----,---", "-----+---"])
def test_dashes_under_the_header_are_set_aside(read, rule):
    result = read(f"site,ph\n{rule}\nA,7.1\nB,6.9\n")
    assert (result.rows, result.rejected) == ({"site": ["A", "B"], "ph": [7.1, 6.9]}, [])
    assert "row 2 (dashes" in result.warnings


def test_a_dash_as_the_first_value_of_a_single_column_is_a_gap(read):
    assert read("ph\n-\n7.1\n").rows == {"ph": [None, 7.1]}


def test_what_stands_above_a_stated_header_needs_no_warning(read):
    result = read("Sales report\nid,day\n1,2024-03-01\n", header=2)
    assert (result.rows, result.warnings) == ({"id": [1], "day": [date(2024, 3, 1)]}, "")


@pytest.mark.parametrize("last", [",54850,2", "Average,149,2", "Total (300 shops),54850,700", "Total,,"])
def test_a_last_row_that_may_sum_up_stays_and_is_named(read, last):
    result = read(f"{LONG}{last}\n")
    assert len(result.lines) == 301
    assert "row 302 may be a total" in result.warnings


@pytest.mark.parametrize("last", [",17,2", "Meanwood,44850,2"])
def test_an_ordinary_last_row_is_not_named(read, last):
    assert read(f"{LONG}{last}\n").warnings == ""


def test_a_document_without_records_is_named(read):
    text = '{"u1": {"age": 1}, "u2": {"age": 2}}'
    assert "one row" in read(text, path="a.json").warnings
    assert read(text, path="a.json", records="$").warnings == ""
    assert read('[{"age": 1}]', path="a.json").warnings == ""
