import csv
from datetime import date

import pytest
from support import Fitted, values

from prepline import privacy
from prepline.errors import DataError, UsageError
from prepline.steps import Correct, Outliers
from prepline.steps.review_files import append_to_review_file
from prepline.steps.scope import Catalog

ROWS = {"id": list(range(1, 17)), "x": [10, 11, 12, 13] * 3 + [900, 800, 700, -600]}
REVIEW = Outliers(columns=["x"], action="review", method="mad", path="marks.csv")
CORRECT = Correct(path="marks.csv")


class DryRun(Catalog):
    def __init__(self, root):
        self.root = root

    def path(self, path):
        return self.root / path


class Run(DryRun):
    def ask_review(self, path, rows):
        append_to_review_file(self.path(path), rows)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "marks.csv"


@pytest.fixture
def run(engine, tmp_path):
    def fitted(steps, rows=ROWS, key=("id",), outside=Run):
        return Fitted(steps, rows, engine, key=key, outside=outside(tmp_path))

    return fitted


def lines(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


def mark(file, marks, delimiter=",", encoding="utf-8"):
    """Save the file as a spreadsheet would, with a column of the person's own in front."""
    rows = [{"Note": "geprüft", **row, **marks.get(row["id"], {})} for row in lines(file)]
    with file.open("w", encoding=encoding, newline="") as out:
        writer = csv.DictWriter(out, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def test_suspects_are_held_and_listed_once(run, file):
    for fitted in (run(REVIEW), run(REVIEW)):
        assert fitted.rows["id"] == list(range(1, 13)) and "4 values held for review" in fitted.warnings[0]
        assert "marks.csv" in values(fitted.execution.quarantined[0])["_reason"][0]
    listed = [(line["id"], line["column"], line["found"], line["verdict"]) for line in lines(file)]
    assert listed == [
        (str(id), "x", str(x), "") for id, x in zip(ROWS["id"][12:], ROWS["x"][12:], strict=True)
    ]


def test_a_dry_run_and_new_data_write_nothing(run, file):
    fitted = run(REVIEW, outside=DryRun)
    fitted.catalog = Run(file.parent)
    assert fitted.apply({"id": [1], "x": [5000]})[0]["x"] == fitted.apply({"x": [5000]})[0]["x"] == [5000]
    assert fitted.reports[0].quarantined == 4 and not file.exists()


@pytest.mark.parametrize(
    "steps", [[REVIEW], [CORRECT, REVIEW], [REVIEW, CORRECT]], ids=["alone", "before", "after"]
)
def test_verdicts_are_read_back(run, file, steps):
    run(steps)
    verdicts = {"13": {"verdict": "Keep"}, "14": {"verdict": "drop"}, "15": {"value": "70.5"}}
    mark(file, verdicts | {"16": {"verdict": "blank"}})
    fitted = run(steps)
    assert (fitted.rows["id"][12:], fitted.rows["x"][12:]) == ([13, 15, 16], [900, 70.5, None])
    assert sum(report.filtered for report in fitted.reports) == 1
    assert not fitted.execution.quarantined and not fitted.warnings


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "cp1252"), ("\t", "utf-16")])
def test_marks_are_never_overwritten_and_hold_only_for_the_value_seen(run, file, delimiter, encoding):
    run(REVIEW)
    mark(file, {"13": {"verdict": "keep"}, "14": {"verdict": "keep"}}, delimiter, encoding)
    before = file.read_bytes()
    later = {"id": [*ROWS["id"], 17], "x": [*ROWS["x"][:13], 801, 700, -600, 555]}
    assert run(REVIEW, later).rows["id"][12:] == [13]
    after = file.read_bytes()
    assert after.startswith(before)
    added = [line.split(delimiter)[:4] for line in after.decode(encoding).splitlines()[5:]]
    assert added == [["", "14", "x", "801"], ["", "17", "x", "555"]]
    run(REVIEW, later)
    assert file.read_bytes() == after


def test_formulas_stay_text_and_are_read_back(run, file):
    rows = ROWS | {"id": [*"abcdefghijkl", "=1+1", "'=2", '-a,"b', "@c"]}
    run(REVIEW, rows)
    assert sorted(line["id"] for line in lines(file)) == ["''=2", "'-a,\"b", "'=1+1", "'@c"]
    mark(file, {line["id"]: {"verdict": "keep"} for line in lines(file)})
    assert run(REVIEW, rows).rows == rows


def test_sensitive_values_stay_out_of_the_file(run, file):
    with privacy.hiding(["x"]):
        run(REVIEW)
    assert len(lines(file)) == 4 and "900" not in file.read_text()


def test_corrections_are_read_as_typed(run, file):
    file.write_text(
        "Shop,Day,column,value\n007,2024-01-02,code,1.50\n7,2024-01-02,Paid,no\n7,2024-01-02,code,\n"
        "8,2024-01-02,code,x\n"
    )
    rows = {"shop": ["007", "7"], "day": [date(2024, 1, 2)] * 2, "code": ["a", "b"], "paid": [True, True]}
    fitted = run(CORRECT, rows, key=["shop", "day"])
    assert fitted.rows == rows | {"code": ["1.50", None], "paid": [True, False]}
    assert fitted.warnings == ["step correct: marks.csv: no row has the key of 1 correction, in line 5."]


def test_many_corrections(run, file):
    file.write_text("key,column,value\n" + "".join(f"{i},x,{-i}\n" for i in range(0, 1000, 2)))
    fitted = run(CORRECT, {"id": list(range(1000)), "x": [1] * 1000})
    assert fitted.rows["x"] == [1 if i % 2 else -i for i in range(1000)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,column,value\n1,x,tall\n", "marks.csv, line 2: 'tall' does not suit 'x'"),
        ("id,column,value\n1,z,1\n", "line 2: there is no column 'z'"),
        ("id,column,value\n1,x,1\n1,x,2\n", "lines 2 and 3 contradict"),
        ("id,column,value\n1,x,1,5\n", "line 2 cannot be read"),
        ("id,column,value\n,x,1\n", "'id' is empty"),
        ("id,verdict\n1,maybe\n", "'maybe' is no verdict"),
        ("id,column,verdict,value\n1,x,drop,3\n", "do not agree"),
        ("id,value\n1,3\n", "Say which cell"),
        ("row,verdict\n1,keep\n", "has no column 'id'"),
    ],
)
def test_faults_name_the_line(run, file, text, message):
    file.write_text(text)
    with pytest.raises(DataError, match=message):
        run(CORRECT)


def test_a_file_that_is_absent_warns_and_a_key_is_needed(run):
    assert "there is no file marks.csv" in run(CORRECT).warnings[0]
    with pytest.raises(UsageError, match="Give the table a `key`"):
        run(REVIEW, key=[])
