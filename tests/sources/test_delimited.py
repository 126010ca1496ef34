import csv
import errno
import gzip
import io
import itertools
import json
from datetime import date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import public_data

from prepline.errors import DataError, UsageError
from prepline.privacy import hiding

TABLE = {"town": ["Ayr", "Ely", "Rye"], "qty": [2, 5, 7], "price": [1.5, 2.25, 4.0]}
HEADER, BODY = "town,qty,price\n", "Ayr,2,1.5\nEly,5,2.25\nRye,7,4.0\n"
PLAIN = HEADER + BODY


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", "|"),
        PLAIN.replace(",", "   "),
        PLAIN.replace(",", " , "),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\r\r\n"),
        PLAIN.replace("\n", "\r\n", 2),
        PLAIN.replace("\n", ",\n"),
        HEADER + BODY.replace("\n", ",\n"),
        HEADER.replace("\n", ",,\n") + BODY,
        PLAIN.rstrip(),
        "\n\n" + PLAIN.replace("\n", "\n,,\n \n"),
        PLAIN + "\x1a",
        "sep=;\n" + PLAIN.replace(",", ";"),
        "'town','qty','price'\n'Ayr',2,1.5\n'Ely',5,2.25\n'Rye',7,4.0\n",
        PLAIN.replace("Ayr,2", '"Ayr", "2" '),
        "".join(f",{line}\n" for line in PLAIN.splitlines()),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        gzip.compress(PLAIN.encode(), mtime=0),
    ],
)
def test_ways_of_saving_give_the_same_table(read, content):
    result = read(content)
    assert (result.rows, result.rejected, result.warnings) == (TABLE, [], "")


@pytest.mark.parametrize(
    ("content", "aside"),
    [
        ("Sales\n" + PLAIN, [1]),
        ("Sales,,\n,,\n" + PLAIN, [1]),
        ("Sales, by town\n" + PLAIN, [1]),
        ("# one, two, three\n# more\n" + PLAIN, [1, 2]),
        ("Report:,Sales\nRows:,3\n\n" + PLAIN, [1, 2]),
        (HEADER + ",pcs,EUR\n" + BODY, [2]),
        (HEADER + ",-,$\n" + BODY, [2]),
        (PLAIN + "Total,14,7.75\n", [5]),
        (PLAIN + ",14,7.75\n", [5]),
        (PLAIN + "Total,14,\n\nSource: the till\n", [5, 7]),
        (PLAIN + "(3 rows)\n", [5]),
        (PLAIN.replace("Ely", HEADER + "Ely"), [3]),
    ],
)
def test_what_is_not_data_is_set_aside_and_named(read, content, aside):
    result = read(content)
    assert (result.rows, result.rejected) == (TABLE, [])
    assert [entry["row"] for entry in result.reading.details["set_aside"]] == aside
    assert f"row {aside[0]}" in result.warnings


@pytest.mark.parametrize(
    "row",
    ["Total,3,1", "Bad Neustadt an der Saale,,", "Wick,unknown,unknown", "Alien: Covenant,,", "#1,,", ",,9"],
)
def test_rows_that_could_be_data_stay(read, row):
    assert read(f"{PLAIN}{row}\n").lines == read(f"{HEADER}{row}\n{BODY}").lines == [2, 3, 4, 5]


def test_two_header_rows_are_joined(read):
    result = read("town,2023,,2024,\n,qty,price,qty,price\n" + "Ayr,1,2,3,4\n" * 4)
    assert list(result.rows) == ["town", "2023_qty", "2023_price", "2024_qty", "2024_price"]


def test_a_header_is_found_or_missed_by_its_looks(read):
    assert list(read("land,2019,2020\nfr,3,4\nde,5,6\n").rows) == ["land", "2019", "2020"]
    assert read(",x\n0,1.5\n1,2.5\n").rows == {"column_1": [0, 1], "x": [1.5, 2.5]}
    assert read('"x","y"\n"1",5,6\n"2",7,8\n').rows == {"column_1": [1, 2], "x": [5, 7], "y": [6, 8]}
    assert list(read("item,1,2,3\na,4,5,6\n").rows) == ["item", "1", "2", "3"]
    assert list(read("name,\nAl,1\nBo,2\n").rows) == ["name", "column_2"]
    bare = read(BODY)
    assert bare.rows["column_2"] == [2, 5, 7] and "`header: 1`" in bare.warnings
    assert read(BODY, names=list(TABLE)).rows == read("a,b,c\n" + BODY, names=list(TABLE)).rows == TABLE
    assert read("a;b\nc\n" + PLAIN, header=3).rows == TABLE
    assert read("a,b\nc,d\n", header=False).rows == {"column_1": ["a", "c"], "column_2": ["b", "d"]}


@pytest.mark.parametrize(
    "cells", [["first", "second", "red;blue"], ["Reed, Al", "Kwan, Mae"], ["12 Mill Lane", "4 Quay Road"]]
)
def test_one_column(read, cells):
    assert read("\n".join(["note", *cells])).rows == {"note": cells}


def test_malformed_lines_keep_their_place_and_text(read):
    result = read(
        'id,street,town\n1,"Mill\nLane",Ayr\n\n2,High St, 4,Ely\n3,"open,Rye\n4,5" Rd,Rye\n5,Quay\n6,a,b\n7'
    )
    assert result.rows["street"] == ["Mill\nLane", '5" Rd', "a"] and result.lines == [2, 7, 9]
    found = [(row["_row"], row["_text"]) for row in result.rejected]
    assert found == [(5, "2,High St, 4,Ely"), (6, '3,"open,Rye'), (8, "5,Quay"), (10, "7")]


def test_a_header_is_no_title_when_most_lines_are_ragged(read):
    result = read("id,street,town\n1,High St, 4,Ely\n2,Low St, 5,Ayr\n3,Quay,Rye\n")
    assert (result.rows["town"], result.rejected_lines) == (["Rye"], [2, 3])


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Köln", "São Paulo", "5 €"]),
        ("cp1251", ["Москва столица", "Новосибирск", "Екатеринбург"]),
        ("cp1250", ["Łódź żółta", "Świętokrzyskie góry", "Białystok wschód"]),
        ("shift_jis", ["東京都の会社", "大阪府のみなさん", "こんにちは"]),
    ],
)
def test_encodings(read, encoding, words):
    assert read("".join(f"{word},x\n" for word in ["town", *words]).encode(encoding)).rows["town"] == words


def test_a_stray_byte_spoils_only_its_line(read):
    result = read("id,town\n1,Köln\n2,München\n".encode() + b"3,K\xf6ln\n4,Ayr\n")
    assert (result.rows["town"], result.rejected_lines) == (["Köln", "München", "Ayr"], [4])


def test_backslashes(read):
    assert read('id,x\n1,"say \\"a, b\\""\n').rows["x"] == ['say "a, b"']
    assert read('id,x\n1,"C:\\"\n2,"D:\\"\n').rows["x"] == ["C:\\", "D:\\"]


def test_names(read):
    result = read("Total,total,total_1,Body Mass (g),%\n1,2,3,4,5\n", rename={"Body Mass (g)": "mass"})
    assert result.rows == {"total": [1], "total_2": [2], "total_1": [3], "mass": [4], "column_5": [5]}
    assert "total_2" in result.warnings
    chosen = read(PLAIN, rename={"qty": "n"}, columns=["Price", "qty"], types={"n": "double"})
    assert chosen.types == {"price": "DOUBLE", "n": "DOUBLE"}


def test_a_column_called_rowid_is_like_any_other(read):
    result = read("rowid,x\n70,a\n50,b\n")
    assert (result.rows["rowid"], result.lines) == ([70, 50], [2, 3])


def test_a_glob_is_stacked_by_name_in_order(read, tmp_path):
    for number in range(70):
        text = f"Order No;qty\n{number};1\n" if number % 2 else f"Qty,order_id,x\n\n2.5,{number},a\n"
        (tmp_path / f"[{number:02}].csv").write_text(text)
    result = read(path="*.csv", rename={"order_no": "order_id"})
    assert result.rows["order_id"] == list(range(70)) and result.rows["qty"][:2] == [2.5, 1]
    assert result.places == [(f"[{n:02}].csv", 2 if n % 2 else 3) for n in range(70)]
    assert "lacks 'x'" in result.warnings
    assert read(path="*.csv", files=[tmp_path / "[03].csv"]).rows == {"order_no": [3], "qty": [1]}


def test_files_of_a_glob_keep_their_own_decimal_marks(read, tmp_path):
    (tmp_path / "a.csv").write_text("price,qty\n3.5,1.25\n")
    (tmp_path / "b.csv").write_text("price;qty\n12,50;1.234\n")
    assert read(path="*.csv").rows == {"price": [3.5, 12.5], "qty": [1.25, 1234]}


@pytest.mark.parametrize(
    ("middle", "rejected"),
    [("", []), ("\n", []), (",,\n", []), (" , , \n", []), ("1,2\n", [50_002]), (HEADER, [])],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_large_file_is_as_exact_as_a_small_one(
    tmp_path, monkeypatch, shared_engine, middle, rejected, line_end
):
    from prepline.sources import connect, parse_source

    monkeypatch.setattr("prepline.sources.formats.prescan.CHUNK_SIZE", 2**15)
    half = "Newcastle upon Tyne,2,1.5\n" * 50_000
    (tmp_path / "big.csv").write_bytes((HEADER + half + middle + half).replace("\n", line_end).encode())
    reading = connect(parse_source("big.csv"), tmp_path).read(shared_engine, name="s", warn=print)
    found = reading.rows.fetch("SELECT count(*), sum(qty), max(_row), max(_order) FROM {rows}")
    assert found == [(100_000, 200_000, 100_001 + bool(middle), 99_999)]
    assert (reading.rejected.few(["_row"]) if reading.rejected else []) == [(line,) for line in rejected]


def test_a_header_alone_and_the_first_rows(read):
    assert read(HEADER).rows == {"town": [], "qty": [], "price": []}
    assert read("d\n03/04/2024\n25/04/2024\n", head=1).lines == [2]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "data.csv.*nothing to read"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-12], {}, "cut off"),
        (b"PK\x03\x04abc", {}, "zip archive"),
        (bytes(range(256)) + bytes(99), {}, "not text"),
        ("a\nKöln".encode(), {"encoding": "ascii"}, "line 2 .*`encoding`"),
        ('"a,b\n1,2\n', {}, "header in line 1.*quote"),
        (PLAIN, {"header": 9}, "`header`"),
        (PLAIN, {"names": ["a"]}, "`names` has 1"),
        (PLAIN, {"types": {"qyt": "int"}}, "`types`.*Did you mean 'qty'"),
        (PLAIN, {"rename": {"qyt": "n"}}, "`rename`.*Did you mean 'qty'"),
        (PLAIN, {"rename": {"qty": "town"}}, "second column"),
        (PLAIN, {"sheet": "x"}, "`sheet` does not apply"),
        pytest.param("a," * 10_001, {}, "10,000 columns", id="wide"),
        pytest.param("a" * 2**25, {}, "line 1 is longer", id="long"),
        (None, {"path": "none.csv"}, "no file"),
        (None, {"path": "*.tsv"}, "no file matches"),
    ],
)
def test_refusals(read, content, options, message):
    with pytest.raises((DataError, UsageError), match=message):
        read(content, **options)


def test_sensitive_values_stay_out_of_warnings(read):
    with hiding(["pay"]):
        result = read("id,pay\n1,10\n2,secret\n3,30\n4,5\nNote: secret\n")
    assert "pay" in result.warnings and "secret" not in result.warnings + str(result.reading.details)


def test_csv_spectrum(read):
    folder = public_data("csv_spectrum")
    for path in (folder / "csvs").iterdir():
        records = json.loads((folder / "json" / f"{path.stem}.json").read_text())
        expected = {key: [record[key] or None for record in records] for key in records[0]}
        assert read(path=path, types=dict.fromkeys(expected, "varchar")).rows == expected, path.name


@pytest.mark.parametrize(
    ("file", "shape"),
    [
        ("adult/adult.test", (16_281, 15, 0)),
        ("bank_marketing/bank.csv", (4_521, 17, 0)),
        ("country_codes/country-codes.csv", (249, 56, 0)),
        ("ames/housing.csv", (2_930, 83, 0)),
        ("dblp_acm/DBLP2.csv", (2_616, 5, 0)),
        ("northwind/orders.csv", (654, 14, 176)),
        ("xlsx_titled/deaths.xlsx", (10, 6, 0)),
        ("xlsx_titled/us-crime-2.xlsx", (198, 23, 0)),
    ],
)
def test_public_data(read, file, shape):
    result = read(path=public_data(file))
    assert (len(result.lines), len(result.rows), len(result.rejected)) == shape


WORDS = st.text("abé中 ,;|\t\"\n'\\", max_size=6).map(lambda text: f"w{text}z")
KINDS = [
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False, allow_infinity=False),
    st.booleans(),
    st.dates(date(1000, 1, 1)),
    st.datetimes(datetime(1000, 1, 1)),
    WORDS,
]


@settings(max_examples=60)
@given(st.data(), st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n"]), st.sampled_from([0, 1]))
@pytest.mark.slow
def test_generated_tables_come_back(read, data, delimiter, line_end, quoting):
    kinds = data.draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=4))
    rows = data.draw(
        st.lists(st.tuples(WORDS, *(st.none() | kind for kind in kinds)), min_size=1, max_size=8)
    )
    header, text = [f"field_{n}" for n in range(len(kinds) + 1)], io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=line_end, quoting=quoting).writerows([header, *rows])
    result = read(text.getvalue().encode(data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))))
    assert result.rows == dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


NOTES = ["Source: the harbour office", "注：数据为初步统计", "* vorläufige Zahlen", "(12 lignes)"]


@settings(max_examples=25)
@given(st.data(), st.sampled_from(",;\t|"), st.booleans(), st.integers(1, 3), st.integers(1, 70))
def test_generated_tables_come_back_from_among_other_rows(read, data, delimiter, padded, depth, height):
    def some(rows):
        return data.draw(st.lists(st.sampled_from(rows), max_size=3, unique_by=str))

    chance = data.draw(st.randoms())
    cells = [lambda: chance.randrange(-99, 9999), lambda: date(2024, 3, chance.randint(1, 28))]
    kinds = chance.choices(cells, k=2**depth)
    rows = [[f"w{n}", *(kind() for kind in kinds)] for n in range(height)]
    for row in rows[1:]:
        row[chance.randrange(1, len(row))] = None
    # Each row of the header halves the columns that a name spans.
    paths = list(itertools.product("xy", repeat=depth))
    header = [
        ["id" * (level == 0), *(path[level] * ("y" not in path[level + 1 :]) for path in paths)]
        for level in range(depth)
    ]
    comments = some([["# made by hand"], ["# one", " two"], ["#"]])
    preamble = some([["Bericht"], ["Stand:", "2024-01-25"], ["口座:", 12345], ["Port statistics"]])
    footer = some([[note] for note in NOTES])
    other = [["key", "cost", "tax"], ["a", 1, 2], ["b", 3, 4]] * data.draw(st.booleans())
    above = [*comments, *preamble, *[[]] * bool(preamble)]
    lines = [*above, *header, *rows, *[[]] * data.draw(st.booleans()), *footer, [], *other]
    text, width = io.StringIO(), len(rows[0]) * padded
    csv.writer(text, delimiter=delimiter).writerows(line + [None] * (width - len(line)) for line in lines)
    names = ["id", *map("_".join, paths)]
    options = {}
    if other:
        second = len(lines) - 2
        with pytest.raises(DataError, match=f"two tables.*`header: {second}`"):
            read(text.getvalue())
        assert read(text.getvalue(), header=second).rows == {"key": ["a", "b"], "cost": [1, 3], "tax": [2, 4]}
        options = {"range": f"1:{len(above) + depth + height}"}
    result = read(text.getvalue(), **options)
    assert result.rows == dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    assert not result.rejected


def test_a_full_scratch_disk_is_not_blamed_on_the_source(read, monkeypatch):
    def refuse(spool):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("prepline.sources.parts.Spool._flush", refuse)
    with pytest.raises(DataError, match="cannot be written: No space left on device"):
        read("a,b\n1,2\n")
