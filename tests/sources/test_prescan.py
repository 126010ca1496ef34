"""A file that the pre-scan finds plain must read exactly as it does the careful way."""

import json
import re
from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prepline.errors import DataError, PassingFault
from prepline.sources import parse_source
from prepline.sources.cells import Form
from prepline.sources.formats import prescan
from prepline.sources.formats.batches import Batch
from prepline.sources.formats.delimited import read_delimited
from prepline.sources.parts import Job

KINDS = [
    ["0", "7", "-12", "100", "9999999999999", "NA", ""],
    ["1.5", "-0.0", "3", "0.000000000001", "-12345678901.25", "1.234", "null", ""],
    ["1,5", "-0,25", "3", "1,234", "N/A"],
    ["2024-02-29", "1999-12-31", "1000-01-01", "NULL", ""],
    ["2024-02-29 23:59:59", "2001-01-01T00:00:00"],
    ["true", "FALSE", "True", "na", ""],
    ["Köln", "à", 'say "so"', "a, b; c", "東京", "x", "NA", ""],
    [" a", "b  ", "c d"],
    ["25/04/2024", "01/02/2023"],
]
STRAYS = [
    *(
        "007",
        "-0",
        "+1",
        "1e3",
        "1_000",
        "0x1F",
        "1.6",
        "1.",
        ".5",
        "12345678901234567",
        "0.12345678901234567",
    ),
    *(
        "NaN",
        "-",
        "inf",
        "#DIV/0!",
        "2023-02-29",
        "2024-04-31",
        "0001-01-01",
        "2024-01-01 24:00:00",
        "t",
        "wahr",
    ),
    *(" 1", "1 ", "x\xa0", "\u3000x", " \u2003x", " ", "\ufeffx", "a\nb", "a\r\nb", "\\", "٣", "\0"),
]
LINES = [
    "",
    "{gaps}",
    " {gaps}",
    "{header}",
    "\ufeff{header}",
    "# note{gaps}",
    "1",
    "{row}{gap}",
    "{row}{gap}9",
    '"{row}',
    "{row}\r",
]
OPTIONS = [
    *([{}] * 4),
    {"missing": ["x", 7, "3"]},
    {"decimal": ","},
    {"columns": ["a"]},
    {"timezone": "Europe/Berlin"},
    {"date_format": "%Y-%d-%m"},
    *({"types": {"b": each}} for each in ("DOUBLE", "BIGINT", "TINYINT", "VARCHAR", "DATE", "BOOLEAN")),
]


@st.composite
def files(draw):
    chance = draw(st.randoms(use_true_random=True))
    gap, end = chance.choice([",", ",", ";", "\t", "|", "::"]), chance.choice(["\n", "\r\n"])
    kinds, always = chance.choices(KINDS, k=chance.randint(2, 5)), chance.random() < 0.3

    def written(cell):
        return '"' + cell.replace('"', '""') + '"' if always or re.search(f'["\n{gap}]', cell) else cell

    rows = [[chance.choice(kind) for kind in kinds] for _ in range(120)]
    for _ in range(chance.choice([0, 0, 1, 3])):
        chance.choice(rows)[chance.randrange(len(kinds))] = chance.choice(STRAYS)
    header, *lines = (gap.join(map(written, row)) for row in ["abcde"[: len(kinds)], *rows])
    for _ in range(chance.choice([0, 0, 0, 1, 2])):
        odd = chance.choice(LINES).format(gap=gap, gaps=gap * (len(kinds) - 1), header=header, row=lines[0])
        lines.insert(chance.randrange(5, 120), odd)
    text = end.join([header, *lines]) + chance.choice([end, "", end * 3])
    return text, {"delimiter": gap, "header": 1, **chance.choice(OPTIONS)}


def outcome(read, text, options):
    try:
        result = read(text, **options)
    except DataError as error:
        return str(error)
    return repr((result.rows, result.types, result.places, result.rejected, result.warnings, result.schema))


@settings(max_examples=14)
@given(files(), st.sampled_from([48, 1]), st.sampled_from([30_000, 1]))
@pytest.mark.slow
def test_a_prescan_changes_nothing_but_the_speed(read, file, most_forms, sample):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("prepline.sources.inference.conversion._SAMPLE_CELLS", sample)
        careful = outcome(read, *file)
        patch.setattr(prescan, "CHUNK_SIZE", 100)
        patch.setattr(prescan, "_CHUNKS_AT_ONCE", 4)
        if file[0].partition("\n")[0].count("c"):
            patch.setattr("prepline.sources.formats.line_pattern._MOST_FORMS", most_forms)
            patch.setattr("prepline.sources.formats.line_pattern._FEW_FORMS", 2)
        assert outcome(read, *file) == careful


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_clean_and_dirty_files_keep_their_order_and_positions(read, tmp_path, monkeypatch, end):
    monkeypatch.setattr(prescan, "CHUNK_SIZE", 100)
    monkeypatch.setattr("prepline.sources.assembly._LONG_SPAN", 1)
    odd, expected = ["", "a,1,2", "# note,", "town,n", "", ",", ""], []
    for number in range(40):
        lines, size = ["town,n"], 3 if number % 9 == 8 else 90
        for row in range(size):
            lines += filter(None, [odd[number % 7]] if row == number * 3 % size > 0 else [])
            lines.append(f" x{row},{len(expected)}")
            expected.append((f"{number:02}.csv", len(lines)))
        (tmp_path / f"{number:02}.csv").write_bytes(("\n" if number % 5 == 4 else end).join(lines).encode())
    result = read(path="*.csv")
    assert (result.places, result.rows["n"]) == (expected, list(range(len(expected))))
    assert {town[0] for town in result.rows["town"]} == {"x"}


VALUES = [
    ["1", "-20", "null"],
    ["1.50", "0.0000001", "3", "-0.0"],
    ["true", "false", "null"],
    ['"2024-02-29"', "null"],
    ['"12"', "7", "12345678901234567890"],
    ['" é"', '""', '"\\u00e9\\n\\ud83d\\ude00"', '"a\\"b"', '"NA"'],
    ['{"x": 1, "y": {"z": "a"}}', '{"y": null, "x": 2.5}', "{}", "null"],
    ["[1, 2.5]", "[]", "[null]", "null"],
]
ODD_VALUES = [
    *(
        "0.12345678901234567891",
        "1e3",
        "-0",
        "NaN",
        "01",
        '"\\ud83d"',
        '"\t"',
        '"x"',
        "1.5",
        "true",
        '" 1"',
        '""',
    ),
    *(
        '{"x": 1, "x": 2}',
        '{"X": 1, "x": 2}',
        '{"": 1}',
        '[{"k": 1}]',
        '["a"]',
        '1, "a": 2',
        '1, "new": 2',
        "1,",
    ),
]


@st.composite
def documents(draw):
    chance = draw(st.randoms(use_true_random=True))
    kinds = dict(zip(["a", "json", "é.c", "it's"], chance.choices(VALUES, k=4), strict=True))
    records = [
        {key: chance.choice(kinds[key]) for key in chance.sample(list(kinds), chance.choice([2, 4, 4]))}
        for _ in range(80)
    ]
    for _ in range(chance.choice([0, 0, 1, 2])):
        chance.choice(records)[chance.choice(list(kinds))] = chance.choice(ODD_VALUES)
    lines = ["{" + ", ".join(f"{json.dumps(k)}: {v}" for k, v in each.items()) + "}" for each in records]
    if chance.random() < 0.3:
        return "[\n" + ",\n".join(lines) + "]", {"path": "data.json"}
    if chance.random() < 0.2:
        lines.insert(chance.randrange(80), chance.choice(["", "[1]", "{", "{}"]))
    return chance.choice(["\n", "\r\n"]).join(lines) + chance.choice(["", "\n"]), {"path": "data.jsonl"}


@settings(max_examples=10)
@given(documents())
def test_json_that_is_left_to_the_engine_reads_the_same(read, file):
    careful = outcome(read, *file)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prescan, "CHUNK_SIZE", 25)
        assert outcome(read, *file) == careful


@pytest.mark.parametrize(("path", "layout"), [("a.jsonl", "{}"), ("a.json", "[{}]")])
def test_plain_json_is_not_decoded_by_python(read, monkeypatch, path, layout):
    monkeypatch.setattr(prescan, "CHUNK_SIZE", 25)
    monkeypatch.setattr("prepline.sources.formats.json.RecordTable.add", None)
    records = [json.dumps({"n": n, "at": {"town": "Köln"}} if n % 2 else {"n": n}) for n in range(100)]
    result = read(layout.format((",\n" if "[" in layout else "\n").join(records)), path=path)
    assert result.rows == {"n": list(range(100)), "at_town": [None, "Köln"] * 50}


@pytest.mark.parametrize("last", ["", "1,2\r\n"])
def test_each_column_gets_the_narrowest_form(tmp_path, monkeypatch, shared_engine, last):
    monkeypatch.setattr(prescan, "CHUNK_SIZE", 100)
    rows = ['1,1,"2024-01-01",Köln,x,x,true\r\n'] * 200
    rows[100] = 'NA,"2.5",,"a, ""b""", x,\tx,\r\n'
    (path := tmp_path / "a.csv").write_bytes("".join(["a,b,c,d,e,f,g\r\n", *rows, last]).encode())
    [part] = read_delimited(Job(parse_source("a.csv"), shared_engine, str, tmp_path, [path]), [0])
    assert part.forms == [Form.WHOLE, Form.UNPADDED, Form.DAY, Form.TIDY, Form.PADDED, Form.ANY, Form.TRUTH]
    assert (part.spans, part.rows.count()) == ([(0, 2, 200)], 200)
    assert ("a.csv" in part.rows.sql.text) == (not last)


@pytest.mark.parametrize("cells", [59, 61])
def test_a_ragged_line_of_a_wide_file_is_found_beyond_the_chosen_columns(read, monkeypatch, cells):
    monkeypatch.setattr(prescan, "CHUNK_SIZE", 200)
    lines = [",".join(f"x{n}" for n in range(60))] + [",".join("7" * 60)] * 300
    lines[150] = ",".join("7" * cells)
    assert read("\n".join(lines), columns=["x0"]).rejected_lines == [151]


def test_the_form_of_a_day_knows_the_calendar():
    for year in (1900, 2000, 2023, 2024):
        days = {str(date(year, 1, 1) + timedelta(n)) for n in range(366)}
        for text in (f"{year}-{month:02}-{day:02}" for month in range(14) for day in range(33)):
            assert Form.DAY.fits(text) == (text in days)


def test_a_file_that_changes_after_its_proof_is_a_transient_error(read, monkeypatch):
    def changing(batch, scanned=Batch.read):
        found, [path] = scanned(batch), batch.job.files
        path.write_text(path.read_text().replace("x,100", "x,1.65"))
        return found

    monkeypatch.setattr(prescan, "CHUNK_SIZE", 200)
    monkeypatch.setattr(Batch, "read", changing)
    with pytest.raises(PassingFault, match="changed while it was read"):
        read("a,b\n" + "y,1\n" * 20_000 + "x,100\n")
