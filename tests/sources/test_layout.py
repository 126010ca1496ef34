"""Where the table is in a file. Text and workbooks follow one principle, so most cases run on both."""

import csv
import io
from datetime import date

import openpyxl
import pytest

from prepline import Pipeline
from prepline.errors import Blocked, DataError, UsageError
from prepline.sources import parse_source

TABLE = {"town": ["Ayr", "Ely", "Rye"], "qty": [200, 530, 71], "price": [1.5, 2.25, 4.0]}
HEADER, BODY = "town,qty,price\n", "Ayr,200,1.5\nEly,530,2.25\nRye,71,4.0\n"
PLAIN = HEADER + BODY


def saved(tmp_path, rows, merged=(), formats=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    for cell, number_format in (formats or {}).items():
        book.active[cell].number_format = number_format
    book.save(tmp_path / "a.xlsx")
    return "a.xlsx"


@pytest.fixture(params=["csv", "xlsx"])
def either(request, read, tmp_path):
    """Read lines of CSV, or a sheet with the same cells."""

    def either(text, **options):
        if request.param == "csv":
            return read(text, **options)
        rows = [[cell or None for cell in row] for row in csv.reader(io.StringIO(text))]
        return read(path=saved(tmp_path, rows), **options)

    return either


def aside(result):
    return [entry["row"] for entry in result.reading.details.get("set_aside", [])]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("Konto,DE12\nInhaber,Max\nVon,01.01.2024\nSaldo,120\n\n" + PLAIN, [1, 2, 3, 4]),
        ("Account,12345\nOwner,Max\n" + PLAIN, [1, 2]),
        ("Account,Currency\n12345,EUR\n\n" + PLAIN, [1, 2]),
        (HEADER + ",шт.,руб.\n" + BODY, [2]),
        (HEADER + "(名),(个),(元)\n" + BODY, [2]),
        (PLAIN + "Σύνολο,801,7.75\n", [5]),
        (PLAIN + "资料来源：国家统计局,,\n", [5]),
        (PLAIN + "\nFootnotes:\n1,Prices are net of tax.\n", [6, 7]),
        ("Table 12\nPrices,,\n" + PLAIN + "______\n* net\n* rounded\n© The office\n", [1, 2, 7, 8, 9, 10]),
        (PLAIN + "Quelle: Destatis,,\n", [5]),
        (PLAIN + "\nTutti i prezzi sono netti,,\n* provvisorio,,\n", [6, 7]),
        ("Report\n" + HEADER + BODY.replace("Rye", "\nReport\n" + HEADER + "Rye"), [1, 6, 7]),
    ],
)
def test_what_surrounds_the_table_is_set_aside_in_any_language(either, text, rows):
    result = either(text)
    assert (result.rows, result.rejected, aside(result)) == (TABLE, [], rows)


@pytest.mark.parametrize("last", ["本表数字只供内部核对使用，不作为凭证,,", "Closing balance,,101"])
def test_a_note_where_the_table_has_dates(either, last):
    result = either(f"day,text,amount\n2024-03-13,rent,5\n2024-03-14,pay,6\n{last}\n")
    assert (result.rows["day"], aside(result)) == ([date(2024, 3, 13), date(2024, 3, 14)], [4])


def test_a_preamble_over_a_table_of_years(either):
    years = ",".join(map(str, range(1960, 1990)))
    rows = "".join(f"Port {n},P{n}" + "," * n + ",2001" * (30 - n) + ",\n" for n in range(30))
    result = either(f"Source,Harbours,\n\nUpdated,2024-01-25,\n\nPort,Code,{years},\n{rows}")
    assert (list(result.rows)[:3], result.lines) == (["port", "code", "1960"], list(range(6, 36)))


@pytest.mark.parametrize(
    "text",
    [
        "name,town,job,note\nAl,,,\nBo,,,\nCy,Ely,vet,x\nDi,,,\nEd van der Berg,,,\n",
        "name,town\nAl,Ayr\n\nBo,Ely\nCy,\n",
        "name\n\nAl\nBo Li\n\nCy van Young\n",
        "qty\n1\n2\n\n3\nnone\n",
        "id,a,b,c\nx,,,\nz,1,2,3\nw,,,\nv w,,,\n",
        "k,v\na,1\nb,2\nc,3\n",
        "k,v\n" + "".join(f"k{n},{2 ** max(n - 1, 0)}\n" for n in range(12)),
        "name,born,died\nAl,1900,1950\nBo,1910,1980\n\nCy,1920,1990\nDi,1930,2000\n",
        "land,2019,2020\nfr,2001,1999\nde,5,6\n",
        "hex,name\n#ff0000,red\n#00ff00,green\n",
        "red,S,yes\nblue,S,yes\nred,M,yes\n\nred,S,no\n",
        HEADER + "Wick,n.a.,n.a.\n" + BODY,
        HEADER + "North,,\n" + BODY + "\nSouth,,\n" + BODY,
        PLAIN + "\nWick,unknown,unknown\n" + BODY * 2,
        "firm,town,zip\n,Ely,SW7 1RZ\nAl,Ayr,99508\n,Rye,50739\nBo,Ayr,10100\nCy,Rye,12209\n",
        "k,v\n" + "".join(f"k{n},{2 ** max(n - 1, 0)}\n" for n in range(53)),
        "id,due,qty\n1,tbd,\n2,2024-03-14,5\n3,2024-03-15,6\n4,2024-03-16,7\n",
        "id,name,qty\n" + "".join(f"{n},Al,4\n" for n in range(8)) + "\nA7,Bo,4\n",
        "team,2023,2024\nAyr,won,lost\nEly,lost,won\n",
        "a,b\n1,2\n",
        "a,b\nx,y\n",
    ],
)
def test_no_row_of_data_is_set_aside(either, text):
    result = either(text)
    assert result.lines == [number for number, line in enumerate(text.splitlines(), 1) if line][1:]
    assert not aside(result)


@pytest.mark.parametrize("line", ["Wick", "Wick,3", "Wick,High St, 4,5", "Wick,unknown"])
def test_a_malformed_line_is_quarantined_wherever_it_stands(read, line):
    for text, number in [(f"{HEADER}{line}\n{BODY}", 2), (f"{PLAIN}{line}\n{BODY}", 5), (PLAIN + line, 5)]:
        result = read(text)
        assert (result.rejected_lines, aside(result)) == ([number], [])


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (
            "Shop,Staff,,,\n,Junior,,Senior,\n,Heads,FTE,Heads,FTE\n",
            "shop staff_junior_heads staff_junior_fte staff_senior_heads staff_senior_fte",
        ),
        ("Title,,,,\n,A,,B,\nShop,x,y,x,y\n,kg,%,kg,%\n", "shop a_x a_y b_x b_y"),
        ("Shop,A,A,B,B\n,x,y,x,y\n", "shop a_x a_y b_x b_y"),
        ("Shop,A,,B,\n,2023,2024,2023,2024\n", "shop a_2023 a_2024 b_2023 b_2024"),
    ],
)
def test_header_rows_are_joined(either, header, names):
    result = either(header + "Ayr,4,3.5,2,1.8\nEly,6,5.5,1,1\n")
    assert list(result.rows) == names.split()
    assert list(result.rows.values())[1] == [4, 6]


@pytest.mark.parametrize(
    ("first", "between", "second"),
    [
        (PLAIN, "\n\n", "town,price,qty\nAyr,5.5,1\n"),
        (PLAIN, "", "town,price,qty\nAyr,5.5,1\n"),
        (PLAIN, "Total,801,7.75\n\nCosts,,\n", "item,cost,tax\n" + BODY * 80),
        (HEADER + BODY * 80, "\n", "item,cost,tax\n" + BODY * 30),
        (HEADER + BODY * 80, "", "qty,town,price\n" + "1,Ayr,2\n" * 60),
        ("name,town\nAl,Ayr\nBo,Ely\n", "\n", "town,name\nRye,Cy\n"),
        ("land,2019,2020\nfr,3,4\nde,5,6\n", "\n", "land,2021,2022\nfr,7,8\nde,9,1\n"),
        (PLAIN, "\n", "a,b,c,d,e\n1,2,3,4,5\n"),
    ],
    ids=range(8),
)
def test_of_two_tables_one_must_be_chosen(either, first, between, second):
    text, row = first + between + second, (first + between).count("\n") + 1
    with pytest.raises(DataError, match=f"two tables.*`header: 1` or `header: {row}`"):
        either(text)
    tables = either(first).rows, either(second).rows
    assert (either(text, header=1).rows, either(text, header=row).rows) == tables


@pytest.mark.parametrize("between", ["", "\n"])
def test_a_second_table_deep_in_a_large_file(read, monkeypatch, between):
    monkeypatch.setattr("prepline.sources.formats.prescan.CHUNK_SIZE", 2**12)
    text = HEADER + BODY * 9_000 + between + "town,price,qty\n" + BODY * 8_000
    row = 27_002 + len(between)
    with pytest.raises(DataError, match=f"`header: {row}`"):
        read(text)
    assert (read(text, header=1).lines[-1], read(text, header=row).lines[0]) == (27_001, row + 1)


def test_a_range_picks_rows_and_keeps_each(either):
    assert either(PLAIN + "Total,801,7.75\n", range="1:5").lines == [2, 3, 4, 5]
    text = PLAIN + "\nitem,cost\npen,2\n"
    assert (either(text, range="1:4").rows, either(text, range="6:").lines) == (TABLE, [7])


@pytest.mark.parametrize(
    "top",
    [
        "# Gauge, monthly\n# Units are metres\n# year month level\n",
        "% Gauge data here\n%\nyear month level\n",
        "#a\n" * 300 + "year month level\n",
        "Gauge at Ayr, monthly means\n\nyear month level\n",
    ],
    ids=range(4),
)
def test_comments_do_not_hide_that_spaces_part_the_columns(read, top):
    result = read(top + " 2000   1  1.5\n# moved here\n 2000  12  2.5\n 2001   1  3.5\n")
    assert result.rows == {"year": [2000, 2000, 2001], "month": [1, 12, 1], "level": [1.5, 2.5, 3.5]}
    assert not result.rejected


@pytest.mark.parametrize("delimiter", ["\t", " ", ","])
def test_row_names_as_r_writes_them(read, delimiter):
    text = '"height" "group"\n"s1" 1.7 "a"\n"s2" 1.8 "b"\n'.replace(" ", delimiter)
    assert read(text).rows == {"column_1": ["s1", "s2"], "height": [1.7, 1.8], "group": ["a", "b"]}
    assert read(text, names=["id", "h", "g"]).rows["id"] == ["s1", "s2"]


def test_decimal_commas_make_no_row_names(read):
    result = read("name,price\nAl,1,50\nBo,2,75\n")
    assert result.rejected_lines == [2, 3] and "`header`, `delimiter`" in result.warnings


def test_tabs_around_quotes(read):
    assert read('id,ref,n\n1,"A1" ,5\n2,\t"A,2"\t,6\n').rows["ref"] == ["A1", "A,2"]
    assert read('id\tref\tn\n1\t"A1"\t\n2\t\t"6"\n').rows == {
        "id": [1, 2],
        "ref": ["A1", None],
        "n": [None, 6],
    }


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ('<?xml version="1.0"?>\n<orders>\n<order>1</order>\n</orders>\n', "XML"),
        ("<rows>\n<row a='1'/>\n</rows>\n", "XML"),
        ("<html><body><table><tr><td>a,b</td></tr></table>", "HTML"),
        ("% Iris\n@RELATION iris\n@attribute a numeric\n@data\n1,2\n", "ARFF"),
        ("NAME      TOWN    QTY\nAl Reed   Ayr       2\nBo        Ely      15\n", "fixed-width"),
        ("id name     qty\n 1 Al Reed    2\n 2 Bo        15\n 3 Cy Young   7\n", "fixed-width"),
    ],
)
def test_other_formats_are_refused_by_name(read, content, name):
    with pytest.raises(DataError, match=f"a.xls: this is {name}"):
        read(content, path="a.xls")


def test_format_overrides_the_name(read, tmp_path):
    assert read(PLAIN.replace(",", "\t"), path="a.xls").rows == TABLE
    assert read(PLAIN, path="a.json", format="csv").rows == TABLE
    assert read('{"a": 1}\n{"a": 2}\n', path="a.txt", format="jsonl").rows == {"a": [1, 2]}
    book = (tmp_path / saved(tmp_path, [["a"], [1]])).read_bytes()
    assert read(book, path="b.csv", format="xlsx").rows == read(book, path="b.xls").rows == {"a": [1]}
    with pytest.raises(ValueError, match=r"format\n.*'xml' is not a choice"):
        parse_source({"path": "a.xml", "format": "xml"})
    with pytest.raises(UsageError, match="`range` names lines"):
        read(PLAIN, range="A1:B2")


def test_lines_that_the_first_release_stored_whole_stay_whole(read):
    stored = {"columns": {"year_level": {"type": "VARCHAR"}}}
    assert read("# Gauge\n# year level\n2000  1.5\n2001  2.5\n", schema=stored).rows == {
        "year_level": ["2000  1.5", "2001  2.5"]
    }


def test_stored_columns_keep_the_names_of_an_upper_header_row(either):
    stored = {"columns": {"id": {}, "a": {}, "a_2": {}}, "headers": {"a": ["A"], "a_2": ["A"]}}
    assert either("id,A,A\n,x,y\nr,1,2\n", schema=stored).rows == {"id": ["r"], "a": [1], "a_2": [2]}


def test_a_run_of_mostly_malformed_lines_points_to_the_layout(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n" + "1,2,3,4\n" * 5)
    (tmp_path / "p.yaml").write_text("sources: {s: a.csv}\ntables: {t: {from: s}}\n")
    with pytest.raises(Blocked, match="probably wrong: set `header`, `delimiter`") as raised:
        Pipeline.from_file(tmp_path / "p.yaml").run(direct=True)
    assert "max_quarantined" not in str(raised.value)


def test_codes_are_read_as_their_cells_show_them(read, tmp_path):
    rows = [["zip", "ssn", "qty"], [2134, 12345678, 7], [60601, 123456789, 8]]
    formats = {"A2": "00000", "A3": "00000", "B2": r"000\-00\-0000", "B3": "000-00-0000", "C2": "#,##0.00"}
    result = read(path=saved(tmp_path, rows, formats=formats))
    assert result.rows == {"zip": ["02134", "60601"], "ssn": ["012-34-5678", "123-45-6789"], "qty": [7, 8]}


def test_a_merged_cell_stands_in_each_of_its_rows(read, tmp_path):
    rows = [
        [],
        [None, "region", "shop", "rent"],
        [None, "North", "a", 10],
        [None, None, "b"],
        [None, None, "c", 5],
    ]
    result = read(path=saved(tmp_path, rows, merged=["B3:B4", "D3:D4"]))
    assert result.rows == {"region": ["North", "North", None], "shop": list("abc"), "rent": [10, 10, 5]}
    assert "more than once: 'rent' in row 3" in result.warnings


STATEMENT = "day,text,amount\n{}13.03.2024,rent,5\n14.03.2024,pay,6\n15.03.2024,tax,8\n{}"


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (STATEMENT.format("Anfangssaldo,,100\n", "Endsaldo,,119\n"), [2, 6]),
        (HEADER + ",,-\n" + BODY, [2]),
        (HEADER + "1,2,3\n" + BODY, [2]),
        (PLAIN + "Kaikki,801,7.75\n\nHuomautukset\n1. Pyöristetty\nLähde: TK\n", [5, 7, 8, 9]),
        (PLAIN + "\nLegende\n:,fehlt\nQuelle: Amt\n", [6, 7, 8]),
        (",a,a,b,b\n,x,y,x,y\ntown,,,,\nAyr,1,2,3,4\nEly,5,6,7,8\nRye,9,1,2,3\n", [2, 3]),
        (",Stichtag,\n,31.12.2020,31.12.2021\n" + BODY, [1]),
        ("TOA5,1234,CR1000\ntime,volts,amps\n1,2,3\n4,5,6\n7,8,8\n", [1]),
        ("Title,Prices\nCode,D7\nUnit,%\n2023,1.5\n2023 Q1,1.1\n2023 JAN,1.2\n", [2, 3]),
        ("a,b,c,d\n1,x,5,20\n2,y,6,30\n3,z,7,40\n,,Netto,90\n,,Brutto,99\n", [5, 6]),
        ("town,qty,unit\nAyr,200,kg\nEly,530,kg\nRye,71,kg\nŁącznie,801,kg\n", [5]),
    ],
    ids=range(11),
)
def test_only_the_three_rows_of_data_remain(either, text, rows):
    result = either(text)
    assert (len(result.lines), result.rejected, aside(result)) == (3, [], rows)


def test_statistics_after_a_blank_row_are_set_aside(either):
    body = "".join(f"{n},{n % 4}\n" for n in range(12))
    assert aside(either(f"sample,mass\n{body}\nMittel,1.5\nSD,1.2\n")) == [15, 16]


def test_a_title_with_a_comma_is_no_header_of_two_columns(read):
    assert list(read("Sales, by town\nMarch\ntown,qty\nAyr,2\nEly,5\n").rows) == ["town", "qty"]


@pytest.mark.parametrize(("excess", "rows"), [(0, [122]), (1, [])])
def test_the_total_of_a_long_table_is_known_by_its_sum(either, excess, rows):
    body = "".join(f"Shop {n},{n + 100}\n" for n in range(120))
    assert aside(either(f"shop,qty\n{body}Σύνολο,{sum(range(100, 220)) + excess}\n")) == rows


@pytest.mark.parametrize(
    "second", ["item,colour\nPen,Red\nCup,Blue\n", "Item,Price\nPen,1.5\nCup,2\n", "a,b,c\nd,e,f\ng,h,i\n"]
)
def test_a_table_of_text_is_neither_continued_nor_taken_for_titles(either, second):
    with pytest.raises(DataError, match="`header: 1` or `header: 6`"):
        either("name,town\nAl,Ayr\nBo,Ely\nCy,Rye\n\n" + second)


def test_a_blank_row_between_like_rows_of_text_is_named(either):
    assert (
        "row 5 follows a blank row" in either("Name,Town\nAl,Ayr\nBo,Ely\n\nItem,Colour\nPen,Red\n").warnings
    )


def test_tables_side_by_side(read, tmp_path):
    rows = [["town", "qty", None, "item", "cost"], ["Ayr", 1, None, "pen", 2], ["Ely", 3, None, "ink", 4]]
    assert len(read(path=saved(tmp_path, rows)).rows) == 4
    path = saved(tmp_path, [*rows, ["Rye", 5], ["Wick", 9]])
    with pytest.raises(DataError, match="`range: A:B` or `range: D:E`"):
        read(path=path)
    assert read(path=path, range="D:E").rows == {"item": ["pen", "ink"], "cost": [2, 4]}


def test_a_misleading_name_is_refused_with_the_format(read, tmp_path):
    with pytest.raises(DataError, match="`format: json`"):
        read('{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n')
    assert read(path="data.csv", format="json").rows == {"a": [1, 3], "b": [2, 4]}
    with pytest.raises(DataError, match="`format: xlsx`"):
        read((tmp_path / saved(tmp_path, [["a"], [1]])).read_bytes())


YEARS = "Belgium,1.5,2.5\nGermany (until 1990),4.2,5.5\nCzechia,3.3,1.9\n"


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("TIME,2019,2020\nGEO (Labels),,\n" + YEARS, [2]),
        ("SEX (Labels),Males,Females\nGEO (Labels),,\n" + YEARS, [2]),
        (
            "TIME,,2019,2020\nGEO (Codes),GEO (Labels),,\nBE,Belgium,1,2\nDE,Germany,3,4\nCZ,Czechia,5,6\n",
            [2],
        ),
        ("TIME,2019,2020\nGEO (Labels),,\n" + YEARS + ",,\nSpecial value,,\n:,not available,\n", [2, 7, 8]),
    ],
)
def test_a_second_header_row_that_names_the_row_labels_is_set_aside(either, text, rows):
    result = either(text)
    assert (len(result.lines), aside(result)) == (3, rows)


@pytest.mark.parametrize(
    "top", ["Country,2019,2020\nCongo (Kinshasa),,", "COUNTRY,2019,2020\nUSA,,", "Area,2019,2020\nEU (27),,"]
)
def test_a_first_row_without_values_is_data(either, top):
    assert either(f"{top}\n{YEARS}").lines == [2, 3, 4, 5]


def towns(count):
    return "".join(f"Town {'abc'[n % 3]},{n * 7 % 50},{n}.5\n" for n in range(count))


@pytest.mark.parametrize(("first", "second"), [(3, 1), (2, 80), (90, 90), (300, 3)])
def test_a_second_table_right_under_the_first_is_refused(either, first, second):
    text, start = HEADER + towns(first) + "item,stock,cost\n" + towns(second), first + 2
    for stated in ({}, {"header": 1}):
        with pytest.raises(DataError, match=f"row {start} may be the header .*`1:{start - 1}` or `{start}:`"):
            either(text, **stated)
    upper, lower = either(text, range=f"1:{start - 1}"), either(text, range=f"{start}:")
    assert (len(upper.lines), list(upper.rows)) == (first, list(TABLE))
    assert (len(lower.lines), list(lower.rows)) == (second, ["item", "stock", "cost"])
    assert len(either(text, range="1:").lines) == first + 1 + second


def test_a_row_of_words_is_quarantined_where_the_types_are_declared(either):
    text = HEADER + towns(5) + "wick,unknown,pending\n" + towns(5)
    assert either(text, types={list(TABLE)[1]: "BIGINT"}).lines == [*range(2, 7), *range(8, 13)]


def test_a_second_table_may_differ_only_in_what_its_columns_hold(either):
    text = PLAIN + "Item,Since,Maker\nNut,2024-01-01,Acme\nBolt,2024-01-02,Zenit\n"
    with pytest.raises(DataError, match="two tables, from row 1 and from row 5"):
        either(text)
    assert (either(text, header=1).lines, either(text, header=5).lines) == ([2, 3, 4], [6, 7])


@pytest.mark.parametrize(
    "text",
    [
        PLAIN + "Wick,unknown,pending\n" + BODY,
        PLAIN.title() + "Wick,Unknown,Unknown\n" + BODY,
        PLAIN.lower() + "wick,unknown,pending\n" + BODY + "looe,7,pending\n",
        "Town,Qty\nAyr,1\nEly,2\nWick,Unknown\nRye,3\nLooe,4\n",
    ],
)
def test_remarks_in_place_of_all_values_start_no_table(either, text):
    assert len(either(text).lines) == text.count("\n") - 1


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize(
    "preamble",
    [
        "Bank of Ayr\nAccount,DE12\nOwner,Max\nFrom,2024-01-01\nTo,2024-01-31\nBalance,120.00\n",
        "Account,12345\nOpening,100.00\nClosing,96.50\nLimit,500\nFrom,2024-01-01\n",
    ],
)
def test_a_table_of_one_row_is_found_under_a_longer_preamble(either, preamble, gap):
    result = either(preamble + gap + "Date,Text,Amount,Balance\n2024-01-05,Coffee,-3.50,96.50\n")
    assert result.rows == {
        "date": [date(2024, 1, 5)],
        "text": ["Coffee"],
        "amount": [-3.5],
        "balance": [96.5],
    }


def test_a_table_of_two_columns_is_no_preamble(either):
    with pytest.raises(DataError, match="two tables"):
        either("town,qty\nAyr,1\nEly,2\nRye,3\nWick,4\nLooe,5\n\nDate,Text,Amount\n2024-01-05,Coffee,-3.50\n")
