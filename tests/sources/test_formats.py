import gzip
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prepline.errors import DataError

RECORDS = [
    {"Id": 1, "ship": {"zip": "007", "on": "2024-04-03"}, "tags": ["a"]},
    {"Id": 2, "ship": None, "tags": []},
]
FLAT = {"id": [1, 2], "ship_zip": ["007", None], "ship_on": [date(2024, 4, 3), None], "tags": [["a"], []]}
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.mark.parametrize(
    ("path", "content", "options"),
    [
        ("a.json", json.dumps(RECORDS), {}),
        ("a.json", json.dumps(RECORDS, indent=1).encode("utf-16"), {}),
        ("a.json", LINES, {}),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0), {}),
        ("a.json", "".join(json.dumps(record, indent=1) for record in RECORDS), {}),
        ("a.json", json.dumps({"n": 2, "data": {"items": RECORDS}}), {}),
        ("a.json", json.dumps({"links": [{"a": 1}], "data": {"items": RECORDS}}), {"records": "data.items"}),
        ("a.json", json.dumps([{"items": [record]} for record in RECORDS]), {"records": "$[*].items"}),
        (
            "a.jsonl",
            "".join(json.dumps({"items": [record]}) + "\n" for record in RECORDS),
            {"records": "items"},
        ),
    ],
)
def test_shapes_of_json(read, path, content, options):
    assert read(content, path=path, **options).rows == FLAT


def test_json_keeps_every_digit_and_key(read):
    text = '{"a": 0.12345678901234567891, "b": 9007199254740993, "c": 1.234, '
    text += '"d": "1,5", "d": "x", "e": [1, "y"]}'
    assert read(text, path="a.json").rows == {
        "a": [Decimal("0.12345678901234567891")],
        "b": [9007199254740993],
        "c": [1.234],
        "d": [1.5],
        "d_2": ["x"],
        "e": [["1", "y"]],
    }


def test_a_late_key_gets_a_column(read):
    result = read(
        '{"a": 1, "b": 2, "c": 3, "d": 4, "e": 5, "f": 6, "g": 7}\n' * 30_000 + '{"new": true}\n',
        path="a.jsonl",
    )
    assert result.rows["new"][-2:] == [None, True] and result.rows["a"][-2:] == [1, None]
    assert result.lines[-1] == 30_001


def test_a_document_larger_than_the_buffer(read):
    records = [{"n": number, "text": "é" * 500} for number in range(1_500)]
    assert read(json.dumps({"rows": records}), path="a.json").rows["n"] == list(range(1_500))


def test_malformed_json_lines_are_quarantined(read):
    result = read('{"a": 1}\n\n{"a": \n[2]\n{"a": 3}\n{"a": 4', path="a.jsonl")
    assert (result.rows, result.lines, result.rejected_lines) == ({"a": [1, 3]}, [1, 5], [3, 4, 6])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('[{"a": 1},\n{"a": 2', {}, "line 2.*cut off"),
        ('[{"a": 1},\n{a: 2}]', {}, "line 2 is not valid JSON"),
        ('{"x": [{"a": 1}], "y": [{"a": 1}]}', {}, "x, y.*`records`"),
        ('{"items": []}', {"records": "itens"}, "Did you mean 'items'"),
        ("[1, 2]", {}, "no JSON object"),
        pytest.param('{"a":' * 101 + "1" + "}" * 101, {}, "100 deep", id="deep"),
        pytest.param("[" * 100_000, {}, "100 deep", id="very deep"),
    ],
)
def test_json_refusals(read, content, options, message):
    with pytest.raises(DataError, match=f"a.json.*{message}"):
        read(content, path="a.json", **options)


@pytest.fixture
def workbook(tmp_path):
    def write(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "a.xlsx")
        return "a.xlsx"

    return write


def test_cells_keep_their_values(read, workbook):
    row = ["007", 3, 1.234, "12,5", True, date(2024, 4, 3), datetime(2024, 4, 3, 9, 30), time(9, 30)]
    result = read(path=workbook(S=[list("abcdefghi"), [*row, timedelta(hours=30)]]))
    assert [cells[0] for cells in result.rows.values()] == [*row[:3], 12.5, *row[4:], "30:00:00"]


def test_gaps_inside_a_sheet(read, workbook):
    rows = [
        [],
        [None, "Stock"],
        [None, "sku", None, "qty"],
        [None, "a", None, 1],
        [],
        [None, "b", None, "#DIV/0!"],
    ]
    result = read(
        path=workbook(S=[*rows, [None, "c", None, "=D4+1"], [None, "d", None, 4], [None, "Total", None, 5]])
    )
    assert (result.rows, result.lines) == ({"sku": list("abcd"), "qty": [1, None, None, 4]}, [4, 6, 7, 8])
    assert all(part in result.warnings for part in ("error cell, read as missing: D6", "D7", "row 9 (total"))


def test_sheet_and_range(read, workbook):
    path = workbook(Cover=[["Read me"]], Orders=[["x", "y", "z"], [1, "a", "b"], [2, 3, 4], [5, 6, 7]])
    assert "not 'Cover'" in read(path=path).warnings
    assert read(path=path, sheet="orders", range="B2:C3").rows == {"a": [3], "b": [4]}
    assert read(path=path, sheet=2, range="A:A").rows == {"x": [1, 2, 5]}
    with pytest.raises(DataError, match=r"a\.xlsx.*Did you mean 'Orders'"):
        read(path=path, sheet="Order")


def test_workbook_refusals(read, tmp_path, workbook, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(DataError, match="limit of 100,000,000 cells"):
        read(path="far.xlsx")
    with pytest.raises(DataError, match="cut off"):
        read((tmp_path / "far.xlsx").read_bytes()[:-99], path="cut.xlsx")
    monkeypatch.setattr("prepline.sources.formats.workbooks.LARGEST_WORKBOOK", 100)
    with pytest.raises(DataError, match="unpacked"):
        read(path=workbook(S=[["a"]]))


def test_parquet_files_that_differ(read, tmp_path):
    for year, columns in {
        2023: {"Id": [2**53 + 1], "at": [{"City": " 7"}]},
        2024: {"id": [0.5, None]},
    }.items():
        (tmp_path / f"year={year}").mkdir()
        pq.write_table(pa.table(columns), tmp_path / f"year={year}" / "a.parquet")
    result = read(path="**/*.parquet")
    ids = [2**53 + 1, Decimal("0.5"), None]
    assert result.rows == {"id": ids, "at_city": [" 7", None, None], "year": [2023, 2024, 2024]}
    assert result.lines == [1, 1, 2]
    with pytest.raises(DataError, match=r"cut\.parquet is cut off"):
        read(b"PAR1\x15abc", path="cut.parquet")


def test_frames(read):
    frame = pd.DataFrame({"A": [1.5, None], "b": [1, "x"], "c": pd.Categorical(["u", "v"]), 0: None})
    result = read(frame=frame.rename_axis("key"))
    assert result.rows == {
        "key": [0, 1],
        "a": [1.5, None],
        "b": ["1", "x"],
        "c": ["u", "v"],
        "0": [None, None],
    }
    assert result.places == [(None, 1), (None, 2)]


def test_typed_columns_obey_options_and_releases(read):
    table = pa.table({"a": [1.0, 2.5, -9.0], "b": ["1", "2", "3"], "c": [-9, 1, 2]})
    result = read(frame=table, types={"a": "int", "b": "int"}, missing=[-9])
    assert (result.rows, result.rejected_lines) == ({"a": [1, None], "b": [1, 3], "c": [None, 2]}, [2])
    schema = read(frame=pa.table({"a": pa.array([1], pa.int8()), "b": [1.5], "c": [1]})).schema
    later = read(frame=pa.table({"a": [300, 1], "b": [2, 3], "c": ["4", "x"]}), schema=schema)
    assert (later.types, later.rejected_lines) == ({"a": "BIGINT", "b": "DOUBLE", "c": "BIGINT"}, [2])


def test_lines_that_differ_from_those_before(read):
    usual = {"n": 1, "at": {"city": "Köln, " + "x" * 200}, "ok": True}
    odd = [{"n": 1.234}, {**usual, "n": None}, {**usual, "at": {"city": 'a "b"'}}, {**usual, "more": 1}]
    records = [*[usual] * 700, *(each for record in odd for each in (record, usual))]
    result = read(
        "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), path="a.jsonl"
    )
    expected = pd.json_normalize(records, sep="_").astype(object)
    assert result.rows == expected.where(expected.notna(), None).to_dict("list")
    assert result.lines == list(range(1, len(records) + 1))


def test_an_inferred_decimal_gains_places(read):
    def amounts(text, scale):
        return pa.table({"a": pa.array([Decimal(text)], pa.decimal128(38, scale))})

    later = read(frame=amounts("1.005", 3), schema=read(frame=amounts("1.5", 1)).schema)
    assert later.rows == {"a": [Decimal("1.005")]}


@pytest.mark.parametrize("start", ["// orders\n", "```json\n"])
def test_a_comment_in_json_is_named(read, start):
    with pytest.raises(DataError, match="line 1 is not valid JSON: it has a comment"):
        read(start + '[{"id": 1}]', path="a.json")
