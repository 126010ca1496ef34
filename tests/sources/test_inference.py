from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prepline.errors import DataError
from prepline.sources.inference import conversion

APRIL = [date(2024, 4, 3), date(2024, 4, 25)]
READ = [
    (
        ["1", "-20", "+3", "−4", " 5\xa0", "NA", "n/a", "-", "?", "null", ""],
        "BIGINT",
        [1, -20, 3, -4, 5] + [None] * 6,
    ),
    (["9007199254740993", "9007199254740992"], "BIGINT", [9007199254740993, 9007199254740992]),
    (
        ["1", "2.5", ".5", "1e3", "1.2E-03", "NaN", "-inf"],
        "DOUBLE",
        [1, 2.5, 0.5, 1000, 0.0012, None, -float("inf")],
    ),
    (["0.30000000000000004", "0.10000000000000001"], "DOUBLE", [0.1 + 0.2, 0.1]),
    (["9007199254740993", "0.5"], "DECIMAL(38,1)", [9007199254740993, Decimal("0.5")]),
    (["1.234", "2.500"], "DOUBLE", [1.234, 2.5]),
    (["1.234", "12,5", "1.234.567,25"], "DOUBLE", [1234, 12.5, 1234567.25]),
    (["1,234", "1,234,567", "12,34,567"], "BIGINT", [1234, 1234567, 1234567]),
    (["1 234,5", "2\u202f000"], "DOUBLE", [1234.5, 2000]),
    (["1'234.50", "7"], "DOUBLE", [1234.5, 7]),
    (["1", "#DIV/0!"], "BIGINT", [1, None]),
    (["TRUE", "false", "Wahr", "NA"], "BOOLEAN", [True, False, True, None]),
    (["03/04/2024", "25/04/2024"], "DATE", APRIL),
    (["4/3/2024", "4/25/2024"], "DATE", APRIL),
    (["03.04.24", "25.04.24"], "DATE", APRIL),
    (["2024/04/03", "25-Apr-2024"], "DATE", APRIL),
    (["3 April 2024", "Thu, Apr 25, 2024"], "DATE", APRIL),
    (["01/01/2024", "02/02/2024"], "DATE", [date(2024, 1, 1), date(2024, 2, 2)]),
    (["2024-05-01", "2024-05-02T17:45"], "TIMESTAMP", [datetime(2024, 5, 1), datetime(2024, 5, 2, 17, 45)]),
    (["4/25/2024 1:05 PM"], "TIMESTAMP", [datetime(2024, 4, 25, 13, 5)]),
    (
        ["2024-10-27T02:30:00+02:00", "2024-10-27 02:30:00 +0100", "Sun, 27 Oct 2024 03:00:00 GMT"],
        "TIMESTAMP WITH TIME ZONE",
        [datetime(2024, 10, 27, *clock, tzinfo=UTC) for clock in [(0, 30), (1, 30), (3, 0)]],
    ),
    (["9:30", "1:05:09 pm"], "TIME", [time(9, 30), time(13, 5, 9)]),
]
TEXT = [
    ["00731", "731"],
    ["+4917012345", "+4917012346"],
    ["12345678901234567890", "1"],
    ["1", "0x1F"],
    ["1", "1_000"],
    ["1.5", "1e999"],
    ["12E3", "45E1"],
    ["555 123 456", "555 123 457"],
    ["192.168.100.200"],
    ["NA", "ZA"],
    ["yes", "no"],
    ["1.5", "2,5"],
    ["2024-02-30", "2024-02-01"],
    ["25/04/2024", "04/25/2024"],
    ["$5", "$1,200.50"],
]


@pytest.mark.parametrize(("cells", "type_name", "expected"), READ)
def test_spellings(column, cells, type_name, expected):
    result = column(*cells)
    assert (result.types["x"], result.rows["x"]) == (type_name, expected)


@pytest.mark.parametrize("cells", TEXT)
def test_what_no_type_holds_stays_as_written(column, cells):
    assert column(*cells).rows["x"] == cells


@pytest.mark.parametrize(
    ("cells", "remedy"),
    [
        (["NA", "ZA"], "`missing`"),
        (["1", "2", "many"], "'many'.*`types`"),
        (["5%", "7.5%"], "types: {x: DOUBLE}"),
        (["1", "#REF!"], "#REF!"),
        (["25/04/55"], "two digits"),
    ],
)
def test_warnings_name_the_remedy(column, cells, remedy):
    assert all(part in column(*cells).warnings for part in remedy.split(".*"))


@pytest.mark.parametrize(
    ("cells", "option", "value", "expected"),
    [
        (["03/04/2024"], "date_format", "%d/%m/%Y", APRIL[:1]),
        (["01/02/24"], "date_format", {"X": "%m/%d/%y"}, [date(2024, 1, 2)]),
        (["1,234"], "decimal", ",", [1.234]),
        (["1,234"], "decimal", ".", [1234]),
        (
            ["2024-07-01 12:00", "2024-07-01 10:00Z"],
            "timezone",
            "Europe/Berlin",
            [datetime(2024, 7, 1, 10, tzinfo=UTC)] * 2,
        ),
    ],
)
def test_ambiguity_is_refused_until_an_option_settles_it(column, cells, option, value, expected):
    with pytest.raises(DataError, match=f"data.csv.*'x'.*`{option}`"):
        column(*cells)
    assert column(*cells, **{option: value}).rows["x"] == expected


@pytest.mark.parametrize(
    ("type_name", "fitting", "misfits"),
    [
        ("integer", {"007": 7, "3.0": 3, "1e3": 1000}, ["1.6", "many", "3000000000", "0x1F"]),
        ("bigint", {"7": 7}, ["1_000", "15e-1"]),
        ("double", {"007": 7, "00.5": 0.5}, ["x"]),
        ("double", {"$1,200.50": 1200.5, "($5)": -5, "12.3%": 0.123, "4-": -4}, ["5 kg", "1e999"]),
        ("decimal(6,2)", {"1.50": Decimal("1.5"), "2.100": Decimal("2.1")}, ["1.005", "10000"]),
        (
            "date",
            {"2024-04-03 00:00:00": APRIL[0], "25/04/2024": APRIL[1]},
            ["2024-04-03 10:00", "2024-02-30", "epoch"],
        ),
        ("timestamp", {"2024-04-03T02:00+02:00": datetime(2024, 4, 3)}, ["2024-04-03 10:00:00.123456789"]),
        ("boolean", {"Yes": True, "n": False, "1": True}, ["2"]),
        ("varchar", {"1.50": "1.50"}, []),
    ],
)
def test_declared_types_quarantine_what_does_not_fit(column, type_name, fitting, misfits):
    result = column(*fitting, *misfits, types={"x": type_name})
    assert result.rows["x"] == list(fitting.values())
    assert [row["x"] for row in result.rejected] == misfits
    assert all(row["_reason"].startswith("x cannot be read as") for row in result.rejected)


def test_missing_markers(column, read):
    assert column("1", "-999", "-999.0", "none", missing=[-999, "none"]).rows["x"] == [1, None, None, None]
    assert read("a,b\n?,?\nx,y\n", missing={"a": "?"}).rows == {"a": [None, "x"], "b": ["?", "y"]}


def test_clock_changes(column):
    result = column("2024-03-31 02:30", "2024-10-27 02:30", timezone="Europe/Berlin")
    assert result.rejected_lines == [2] and "repeats" in result.warnings
    assert result.rows["x"] == [datetime(2024, 10, 27, 1, 30, tzinfo=UTC)]


def test_day_numbers(read):
    assert "excel" in read("id,hire date\na,45385\n").warnings
    result = read("a,b\n45385,45385.75\n2024-04-25,\n", date_format={"a": "excel", "b": "excel"})
    assert result.rows == {"a": APRIL, "b": [datetime(2024, 4, 3, 18), None]}


def test_a_european_export(read):
    text = "Umsatz März;;\r\n;;\r\nStadt;Datum;Betrag\r\nKöln;31.03.2024;1.234,50\r\n"
    text += ";;\r\nMünchen;01.04.2024;12,00\r\n"
    expected = {
        "stadt": ["Köln", "München"],
        "datum": [date(2024, 3, 31), date(2024, 4, 1)],
        "betrag": [1234.5, 12],
    }
    assert read(text.encode("cp1252")).rows == expected


def test_the_last_row_counts_as_much_as_the_first(read):
    result = read("a,b,c,d\n" + "3,120,2024-05-01,\n" * 30_000 + "2.6,007,2024-05-02 17:45:00,5\n")
    assert [cells[-1] for cells in result.rows.values()] == [2.6, "007", datetime(2024, 5, 2, 17, 45), 5]


CELLS = st.sampled_from(sorted({cell for cells in (*TEXT, *(each[0] for each in READ)) for cell in cells}))
NUMBERS = st.text("0123456789.,-+eE_ x", min_size=1, max_size=5) | st.from_regex(
    r"[1-9]\.?\d{0,3}[eE]\d", fullmatch=True
)


@settings(max_examples=60)
@given(
    st.sampled_from(["7", "2.5", "2,5", "1.234", "2024-01-02", "1/1/2024", "true", "NA"]),
    st.lists(CELLS | NUMBERS, min_size=1, max_size=2),
)
@pytest.mark.slow
def test_a_guess_from_the_first_rows_ends_as_a_look_at_all_would(column, first, later):
    def outcome():
        try:
            result = column(first, *later)
        except DataError as error:
            return str(error)
        assert not result.rejected
        return result.types, result.rows

    expected = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conversion, "_SAMPLE_CELLS", 1)
        patch.setattr(conversion, "_FEWEST_SAMPLE_ROWS", 1)
        assert outcome() == expected


@pytest.mark.parametrize(
    ("before", "now", "type_name", "expected", "rejected"),
    [
        (["1"], ["2.6", "many", "007"], "DOUBLE", [2.6], [3, 4]),
        (["1.5"], ["2"], "DOUBLE", [2], []),
        (["1.5"], ["9007199254740993", ""], "DOUBLE", [None], [2]),
        (["007"], ["12"], "VARCHAR", ["12"], []),
        (["25/04/2024"], ["03/04/2024", "04/25/2024"], "DATE", APRIL[:1], [3]),
        (["2024-04-25"], ["2024-04-25 10:00:00"], "TIMESTAMP", [datetime(2024, 4, 25, 10)], []),
        (["12,5"], ["1.234", "1,234"], "DOUBLE", [1234, 1.234], []),
        ([""], ["5"], "BIGINT", [5], []),
        (["5"], ["NA"], "BIGINT", [None], []),
        (["true"], ["no", "7"], "BOOLEAN", [False], [3]),
    ],
)
def test_what_a_release_inferred_holds(column, before, now, type_name, expected, rejected):
    result = column(*now, schema=column(*before).schema)
    assert (result.types["x"], result.rows["x"], result.rejected_lines) == (type_name, expected, rejected)


def test_an_edited_option_wins(column):
    assert column("1", "none", missing=["none"], schema=column("1", "none").schema).rows["x"] == [1, None]
    schema = column("25/04/2024").schema
    assert column("04/03/2024", date_format="%m/%d/%Y", schema=schema).rows["x"] == APRIL[:1]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3:45", "4:07", "12:30"], "VARCHAR"),
        (["03:45", "04:07"], "VARCHAR"),
        (["1:02:10", "23:45"], "VARCHAR"),
        (["09:30:00", "1:02:10"], "TIME"),
        (["9:30", "1:05 pm"], "TIME"),
    ],
)
def test_only_seconds_or_am_and_pm_show_a_time_of_day(column, cells, expected):
    result = column(*cells)
    assert (result.types["x"], "{x: TIME}" in result.warnings) == (expected, expected == "VARCHAR")
    assert column(*cells, types={"x": "TIME"}).types["x"] == "TIME"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.9", "1.10", "1.1", "2"], ["1.9", "1.10", "1.1", "2"]),
        (["250.1", "250.100"], ["250.1", "250.100"]),
        (["1.10", "2.5"], [1.1, 2.5]),
        (["2", "2.0", "2.00", "2.5"], [2, 2, 2, 2.5]),
        (["-1.1", "1.10", "1.1"], [-1.1, 1.1, 1.1]),
    ],
)
def test_two_spellings_of_one_fraction_are_codes(read, cells, expected):
    assert read("id,x\n" + "".join(f"a,{cell}\n" for cell in cells)).rows["x"] == expected


@pytest.mark.parametrize(
    ("usual", "last", "expected"),
    [
        ("1.1", "1.10", "VARCHAR"),
        ("1.10", "1.1", "VARCHAR"),
        ("1.10", "2.5", "DOUBLE"),
        ("1:02:10", "3:45", "VARCHAR"),
    ],
)
@pytest.mark.parametrize("in_place", [False, True])
def test_the_last_row_can_show_that_a_column_is_text(read, monkeypatch, usual, last, expected, in_place):
    monkeypatch.setattr("prepline.sources.inference.conversion._SAMPLE_CELLS", 1)
    monkeypatch.setattr("prepline.sources.formats.prescan.CHUNK_SIZE", 32 if in_place else 2**18)
    result = read("id,x\n" + f"a,{usual}\n" * 300 + f"a,{last}\n")
    assert (result.types["x"], len(result.rows["x"])) == (expected, 301)


def test_strings_in_json_are_codes_unless_they_have_one_style(read):
    result = read(
        '[{"v": "1.9", "p": "1.10", "n": 1.10}, {"v": "1.10", "p": "2.50", "n": 1.1}]', path="a.json"
    )
    assert result.rows == {"v": ["1.9", "1.10"], "p": [1.1, 2.5], "n": [1.1, 1.1]}


def test_codes_in_a_column_of_numbers_are_named(read):
    later = read("id,x\na,1.1\nb,1.10\n", schema=read("id,x\na,1.5\n").schema)
    assert "{x: VARCHAR}" in later.warnings


def test_quotes_mark_codes_unless_every_value_has_them(read):
    assert read('app,v,p\nmail,"1.9",1.10\nchat,"1.10",2.5\n').rows["v"] == ["1.9", "1.10"]
    assert read('"app","p"\n"mail","1.9"\n"chat","1.10"\n').rows["p"] == [1.9, 1.1]
