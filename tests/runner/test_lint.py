"""Slips that a run or an export must not pass over in silence."""

import sqlite3
from contextlib import closing
from datetime import datetime

import openpyxl
import pytest
from projects import OneTable, Project

from prepline.commands.check import column_errors
from prepline.errors import DataError, UsageError

ORDERS = "id,zip,qty,bonus\n1,01067,1,\n2,00123,2,\n3,,3,\n4,01067,4,\n"


def project(folder, *entries, source="orders.csv", top=""):
    table = "".join(f"    {entry}\n" for entry in entries)
    return Project(
        folder, f"{top}\nsources:\n  s: {source}\ntables:\n  t:\n    from: s\n{table}", orders_csv=ORDERS
    )


def test_a_column_that_is_gone_is_named_once(tmp_path):
    made = project(tmp_path)
    made.publish()
    made.write("orders.csv", ORDERS.replace("qty", "units"))
    [warning] = made.publish().warnings
    assert "no longer have 'qty'" in warning
    assert "'units'" in warning
    made.write("orders.csv", ORDERS.replace("qty", "units") + "5,,5,\n")
    assert made.publish().warnings == []


def test_a_misspelt_target_or_sensitive_column_is_named(tmp_path):
    made = project(tmp_path, "target: qyt", top="sensitive: [zipp]")
    assert [text.split("Did you mean ")[1] for text in made.publish().warnings] == ["'qty'?", "'zip'?"]
    made.edit("qyt", "qty")
    assert ["'zipp'" in message for _, message in column_errors(made.pipeline)] == [True]


def test_check_keeps_many_files_apart_and_reports_them_in_order(tmp_path):
    files = {f"s{n}_csv": f"id,c{n}\n1,{n}\n2,x\n" for n in range(12) if n not in (3, 8)}
    sources = "".join(f"  s{n}: s{n}.csv\n" for n in range(12))
    queries = {n: f"SELECT c{n} FROM s{n}" for n in range(12)} | {5: "SELECT c6 FROM s5"}
    tables = "".join(f"  t{n}: {{sql: {query}}}\n" for n, query in queries.items())
    made = Project(tmp_path, f"sources:\n{sources}tables:\n{tables}", **files)
    errors = column_errors(made.pipeline)
    assert [place[1] for place, _ in errors] == ["s3", "s8", "t5"]
    assert "s8.csv" in errors[1][1] and errors[2][1].endswith("Choose from: id, c5.")


def test_columns_that_are_renamed_made_or_dropped_are_known(tmp_path):
    steps = "clean: [{derive: {big: qty > 2}}, {rename: {big: large}}, {drop: {columns: code}}]"
    source = "{path: orders.csv, rename: {zip: code}}"
    made = project(tmp_path, "target: big", steps, source=source, top="sensitive: [zip, large]")
    assert (made.publish().warnings, column_errors(made.pipeline)) == ([], [])


def test_a_window_before_the_split_is_named_unless_its_rows_stay_together(tmp_path):
    made = project(
        tmp_path, "integrate: [{derive: {n: sum(qty) OVER (PARTITION BY zip)}}]", "split: {test: 0.25}"
    )
    assert any("values of test rows" in text for text in made.publish().warnings)
    made.edit("0.25", "0.25, group: zip")
    assert not any("values of test rows" in text for text in made.publish().warnings)


def test_new_rows_have_no_side(tmp_path):
    made = project(
        tmp_path, "split: {test: 0.25}", "clean: [{derive: {m: avg(qty) OVER (PARTITION BY _split)}}]"
    )
    made.publish()
    with pytest.raises(DataError, match="new rows do not have"):
        made.pipeline.apply("t", tmp_path / "orders.csv")


def test_leading_zeros_in_the_pipeline_file_are_kept(tmp_path):
    made = project(
        tmp_path,
        "clean: [{impute: {columns: zip, method: constant, value: 00000}}]",
        source="{path: orders.csv, missing: {zip: [00123]}}",
        top="seed: 007",
    )
    made.publish()
    assert made.rows("SELECT zip FROM t ORDER BY id") == [("01067",), ("00000",), ("00000",), ("01067",)]
    assert made.pipeline.seed == 7


@pytest.mark.parametrize(
    "check",
    [
        "expect_column_values_to_be_between: {column: bonus, min_value: 0}",
        "check: bonus > 0",
        "check: bonus > DATE '2024-01-01'",
    ],
)
def test_a_check_on_an_empty_column_of_a_file_warns(tmp_path, check):
    made = project(tmp_path, "expect:", "  extract:", f"  - {check}")
    [warning] = made.publish().warnings
    assert "no value was checked" in warning
    assert made.rows("SELECT DISTINCT typeof(bonus) FROM t") == [("VARCHAR",)]


def test_a_rule_over_an_empty_column_still_judges_the_others(tmp_path):
    report = project(tmp_path, "expect: {extract: [{check: bonus > 0 AND qty < 4}]}").run()
    assert report.status == "blocked"
    assert "first:    orders.csv row 5: " in report.error
    assert "qty is 4" in report.error


def test_an_empty_column_of_a_file_can_be_computed_with(tmp_path):
    steps = ["- filter: {where: bonus > 0 OR qty > 2}", "- derive: {n: 'qty + coalesce(bonus * 2, 0)'}"]
    made = project(tmp_path, "clean:", *steps)
    made.publish()
    assert made.rows("SELECT n FROM t ORDER BY id") == [(3,), (4,)]


def test_export_overwrites_nothing_that_the_pipeline_rests_on(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db.csv")) as database:
        database.execute("CREATE TABLE a AS SELECT 1 AS id")
    source = "ord*.csv\n  d: {url: 'sqlite:///db.csv', table: a}"
    made = project(tmp_path, source=source, top="warehouse: store.parquet")
    made.publish()
    (tmp_path / "link.csv").symlink_to("orders.csv")
    for name in ("orders.csv", "link.csv", "db.csv", "store.parquet"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(UsageError, match="would be overwritten"):
            made.pipeline.export("t", tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    assert [made.pipeline.export("t", tmp_path / "out.csv").rows for _ in range(2)] == [4, 4]
    with pytest.warns(UserWarning, match="the next run would load it"):
        made.pipeline.export("t", tmp_path / "orders_clean.csv")


def test_apply_does_not_overwrite_its_input(tmp_path):
    made = project(tmp_path)
    made.publish()
    new = made.write("new.csv", ORDERS)
    assert made.command("apply", "t", new, "--out", new).returncode == 2
    assert new.read_text() == ORDERS


def test_apply_gives_each_warning_once(tmp_path):
    made = project(tmp_path)
    made.publish()
    warnings = []
    with pytest.raises(DataError, match="cannot be read"):
        made.pipeline.apply(
            "t", made.write("new.csv", f"Orders\n\n{ORDERS}5,1,2,3,4\n"), warn=warnings.append
        )
    assert len(warnings) == 1 and "title" in warnings[0]


def test_infinite_times_are_not_taken_for_days(tmp_path):
    derive = "day: \"CASE id WHEN 1 THEN 'infinity' WHEN 2 THEN '-infinity' ELSE '2024-01-02' END::DATE\""
    made = project(tmp_path, "clean:", f"- derive: {{{derive}, at: 'day::TIMESTAMPTZ'}}")
    made.publish()
    with pytest.warns(UserWarning, match="no infinite time"):
        frame = made.pipeline.table("t")
    assert frame[["day", "at"]].isna().sum().tolist() == [2, 2]
    sheet = openpyxl.load_workbook(made.pipeline.export("t", tmp_path / "t.xlsx").path).active
    days = [row[list(frame).index("day")] for row in sheet.values]
    assert days[:4] == ["day", "infinity", "-infinity", datetime(2024, 1, 2)]


@pytest.mark.parametrize(
    ("window", "split", "warns"),
    [
        ("lag(v) OVER (ORDER BY id)", {"test": 0.3}, True),
        ("lag(v) OVER (ORDER BY id)", {"test_where": "id > 6"}, False),
        ("lead(v) OVER (ORDER BY id)", {"test_where": "id > 6"}, True),
        ("lag(v) OVER (PARTITION BY g ORDER BY id)", {"test": 0.3, "group": "g"}, False),
        ("row_number() OVER (ORDER BY id)", {"test": 0.3}, False),
    ],
)
def test_a_window_warns_only_where_it_may_cross_the_split(tmp_path, window, split, warns):
    project = OneTable(tmp_path, split=split, transform=[{"derive": {"w": window}}])
    project.write("in/a.csv", "id,g,v", *(f"{n},{n // 2},{n}" for n in range(10)))
    assert any("reads other rows" in warning for warning in project.run().warnings) == warns
