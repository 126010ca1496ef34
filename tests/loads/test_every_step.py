"""Whatever step a table has, the fast path gives what a rebuild gives."""

import os

import duckdb
import pyarrow.parquet as pq
import pytest
from projects import OneTable, entries
from step_cases import CASES, KEY, TARGET, orders, step_of, title

ROW_WISE = [case for case in CASES if step_of(case).row_wise and not step_of(case).reshapes]
ONE_OF_EACH = list({next(iter(case)): case for case in ROW_WISE}.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ROW_WISE if "PREPLINE_COURSES" in os.environ else ONE_OF_EACH[::2], ids=title
)
def test_the_difference_gives_the_table_of_a_rebuild(tmp_path, case):
    step = {"select": {"columns": ["id", "label", "city"]}} if "select" in case else case
    p = OneTable(
        tmp_path, "*.parquet", load="merge", key=KEY, target=TARGET, split={"test": 0.3}, clean=[step]
    )
    p.spec["sources"]["regions"] = "regions.csv"
    p.table["expect"] = {"extract": [{"check": "id < (SELECT 1000 * count(*) FROM regions)"}]}
    p.write("regions.csv", "name,capital", "Illinois,Springfield", "Wisconsin,Madison")
    p.write("corrections.csv", "id,column,value", "0,amount,12.5", "290,amount,1")
    pq.write_table(orders(300), tmp_path / "a.parquet")
    p.run()
    p.run(None)
    # No row has this key, so the steps get none.
    p.add("regions.csv", "Ohio,Columbus")
    report = p.run()
    assert (report.tables["t"].details["way"], report.warnings) == ("difference", [])
    pq.write_table(orders(340, seed=1).slice(280), tmp_path / "b.parquet")

    def outcome(way):
        report = p.run()
        assert report.tables["t"].details["way"] == way
        return entries(report), report.tables["t"].details["split"], p.rows("*"), p.rows("*", "quarantine.t")

    patched = outcome("difference")
    p.table["max_quarantined"] = 0.99
    assert outcome("rebuild") == patched


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES if "PREPLINE_COURSES" in os.environ else ONE_OF_EACH[1::2], ids=title)
def test_staged_rows_that_share_the_tables_files_are_the_rows_as_read(tmp_path, case):
    step = {"select": {"columns": ["id", "label", "city"]}} if "select" in case else case
    gate = {"extract": [{"check": "id % 50 > 0", "on_fail": "quarantine"}]}
    p = OneTable(tmp_path, "*.parquet", load="append", target=TARGET, clean=[step], expect=gate)
    p.spec |= {"storage": "tables"}
    p.spec["sources"]["regions"] = "regions.csv"
    p.write("regions.csv", "name,capital", "Illinois,Springfield", "Wisconsin,Madison")
    p.write("corrections.csv", "id,column,value", "1,amount,12.5")
    p.table |= {"key": KEY} if not step_of(case).reshapes else {}
    pq.write_table(given := orders(120), tmp_path / "a.parquet")
    p.run()
    columns = ", ".join(f'"{column}"' for column in given.column_names)
    staged = p.query(f'SELECT {columns} FROM _prepline."t/rows" ORDER BY _order')
    assert repr(staged) == repr(duckdb.sql("FROM given").fetchall())
