"""A file that is proven to be plain must read exactly as it does the careful way."""

import re
from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prepline.errors import DataError
from prepline.sources import proof
from prepline.sources.dialect import Dialect
from prepline.sources.forms import Form

KINDS = [
    ["0", "7", "-12", "100", "9999999999999", "NA", ""],
    ["1.5", "-0.0", "3", "0.000000000001", "-12345678901.25", "1.234", "null", ""],
    ["1,5", "-0,25", "3", "1,234", "N/A"],
    ["2024-02-29", "1999-12-31", "1000-01-01", "NULL", ""],
    ["2024-02-29 23:59:59", "2001-01-01T00:00:00"],
    ["true", "FALSE", "True", "na", ""],
    ["Köln", "à", 'say "so"', "a, b; c", "東京", "x", "NA", ""],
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
    *(" 1", "1 ", "x\xa0", "\u3000x", " ", "\ufeffx", "a\nb", "a\r\nb", "\\", "٣", "\0"),
]
LINES = [
    "",
    "{gaps}",
    " {gaps}",
    "{header}",
    "\ufeff{header}",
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
    return repr((result.rows, result.types, result.places, result.rejected, result.warnings, result.settled))


@settings(max_examples=30)
@given(files(), st.sampled_from([64, 1]), st.sampled_from([30_000, 1]))
def test_a_proof_changes_nothing_but_the_speed(read, file, most_forms, sample):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("prepline.sources.spelling.conversion._SAMPLE_CELLS", sample)
        careful = outcome(read, *file)
        patch.setattr(proof, "STRETCH", 200)
        if file[0].partition("\n")[0].count("c"):
            patch.setattr("prepline.sources.prover._MOST_FORMS", most_forms)
            patch.setattr("prepline.sources.prover._FEW_FORMS", 2)
        assert outcome(read, *file) == careful


def test_each_column_gets_the_narrowest_form(tmp_path, monkeypatch):
    monkeypatch.setattr(proof, "STRETCH", 200)
    rows = ['1,1,"2024-01-01",Köln,x,true\r\n'] * 200
    rows[150] = 'NA,"2.5",,"a, ""b""", x,\r\n'
    (path := tmp_path / "a.csv").write_bytes("".join(rows).encode())
    stretches, forms = proof.prove(path, Dialect(","), 6, line_end="\r\n")
    assert forms == [Form.WHOLE, Form.POINT, Form.DAY, Form.TIDY, Form.ANY, Form.TRUTH]
    assert sum(stretch.lines for stretch in stretches) == 200


def test_the_form_of_a_day_knows_the_calendar():
    for year in (1900, 2000, 2023, 2024):
        days = {str(date(year, 1, 1) + timedelta(n)) for n in range(366)}
        for text in (f"{year}-{month:02}-{day:02}" for month in range(14) for day in range(33)):
            assert Form.DAY.fits(text) == (text in days)


def test_a_file_that_changes_after_its_proof_is_read_again(read, monkeypatch):
    def changing(path, *arguments, **options):
        found = proof.prove(path, *arguments, **options)
        path.write_text(path.read_text().replace("x,100", "x,1.65"))
        return found

    monkeypatch.setattr(proof, "STRETCH", 200)
    monkeypatch.setattr("prepline.sources.delimited.prove", changing)
    assert read("a,b\n" + "y,1\n" * 20_000 + "x,100\n").rows["b"][-1] == 1.65
