"""A guessed encoding is announced, and an unsure guess is refused."""

import json

import pytest

from prepline.errors import DataError
from prepline.privacy import hiding
from prepline.steps.review_files import read_review_file

WORDS = [
    ("cp1252", "Müller Köln Straße Jürgen Düsseldorf Bäcker"),
    ("cp1252", "José Muñoz Málaga año García Córdoba niño Peña León Ávila"),
    ("cp1252", "Hélène Besançon crème Orléans château élève Noël forêt"),
    ("cp1250", "Łódź Kraków Gdańsk Wałęsa żółty Poznań Świętokrzyska Białystok"),
    ("iso8859-2", "Świętokrzyska Wałęsa Elbląg Oświęcim Dąbrowa Łódź Kraków Gdańsk"),
    ("cp1254", "İstanbul Şahin Yılmaz Eskişehir Doğan Çağlar Muğla Aydın"),
    ("cp1251", "Москва Иванов молоко Екатеринбург Смирнова"),
    ("koi8-r", "Москва Иванов молоко Екатеринбург Смирнова"),
    ("cp1253", "Αθήνα Θεσσαλονίκη Γιώργος Πάτρα ψωμί"),
    ("iso8859-7", "Αθήνα Θεσσαλονίκη Γιώργος Άρτα ψωμί"),
    ("cp932", "東京都 山田太郎 大阪府 りんご 佐藤花子 コーヒー"),
    ("gbk", "北京市 张伟 上海市 苹果 王芳 广州市"),
    ("cp949", "서울특별시 김민수 부산광역시 사과"),
    ("utf-16-le", "Köln Ayr"),
]
SYMBOLS = ["£14.50", "14.50 €", "21°C", "5 µg", "¥100", "3 m²", "it’s", "½"]


def saved(cells, encoding):
    return "".join(["id;x\n", *(f"{n};{cell}\n" for n, cell in enumerate(cells))]).encode(encoding)


@pytest.mark.parametrize(("encoding", "words"), WORDS)
def test_a_long_file_is_read_and_the_guess_shown(read, encoding, words):
    cells = words.split() * 30
    result = read(saved(cells, encoding))
    assert result.rows["x"] == cells
    assert "a guess" in result.warnings
    assert cells[0] in result.warnings


@pytest.mark.parametrize(
    ("encoding", "cells"),
    [
        *((encoding, words.split()[:size]) for encoding, words in WORDS for size in (1, 3)),
        *(("cp1252", [symbol] * size) for symbol in SYMBOLS for size in (1, 200)),
    ],
)
def test_a_file_with_little_to_go_by_is_read_rightly_or_refused(read, encoding, cells):
    try:
        result = read(saved(cells, encoding))
    except DataError as error:
        assert "`encoding`" in str(error)
        result = read(saved(cells, encoding), encoding=encoding)
        assert "guess" not in result.warnings
    assert result.rows["x"] == cells


def test_a_refusal_shows_the_line_in_windows_1252(read):
    with pytest.raises(DataError, match=r"data\.csv.*'0;£14.50' in cp1252.*`encoding`"):
        read(saved(["£14.50"] * 20, "cp1252"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_no_guess(read, encoding):
    result = read(saved(["Köln"], encoding))
    assert (result.rows["x"], result.warnings) == (["Köln"], "")


def test_a_glob_has_one_warning_and_reports_each_file(read, tmp_path):
    for name in "ab":
        records = json.dumps([{"x": "São João"}], ensure_ascii=False)
        (tmp_path / f"{name}.json").write_bytes(records.encode("cp1252"))
    result = read(path="*.json")
    assert result.warnings.count("São João") == 1
    assert result.reading.details["guessed_encodings"] == {"cp1252": ["a.json", "b.json"]}


def test_the_line_is_hidden_where_it_may_be_sensitive(read):
    with hiding(frozenset({"x"})):
        warnings = read(saved(["São João"], "cp1252")).warnings
    assert "a guess" in warnings
    assert "João" not in warnings


def test_a_file_of_corrections_has_the_same_rules(tmp_path):
    file = tmp_path / "fixes.csv"
    file.write_bytes(saved(["São João"], "cp1252"))
    assert "0;São João" in read_review_file(file).warning
    file.write_bytes(saved(["£14.50"] * 20, "cp1252"))
    with pytest.raises(DataError, match="Save it as UTF-8"):
        read_review_file(file)
