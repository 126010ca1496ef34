"""A column that 0.1.0 named or typed otherwise than a first load would today keeps loading as it is."""

import tarfile
from datetime import time
from decimal import Decimal
from pathlib import Path

import duckdb
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prepline import Pipeline

pytestmark = pytest.mark.slow
LOADS = ("append", "merge", "history", "replace")


def deliver(folder, night):
    """One file for each source. 0.1.0 loaded such files on the first night."""
    margins = f"Margin $,Margin %\n0,1.5,3:45,{night}00,{night}\n{night},1.10,4:07,900,9\n"
    if night > 1:
        margins = f"Margin %,Margin $\n0,1.5,3:45,{night},{night}00\n{night},1.1,4:07,9,900\n"
    (folder / f"text_{night}.csv").write_text(f"id,version,length,{margins}")

    columns = {
        "id": [0, night],
        "wait": pa.array([night, 60], pa.duration("s")),
        "month": pa.array(pd.Series(pd.period_range("1970-02", periods=2, freq="M"))),
        "amount": pa.array([Decimal("0.1")] * 2, pa.decimal256(76, 38)),
        "seen": pa.array([night, 5000], pa.timestamp("ns", "UTC")),
    }
    pq.write_table(pa.table(columns), folder / f"arrow_{night}.parquet")

    book = openpyxl.Workbook()
    deep, codes = book.active, book.create_sheet("codes")
    deep.append(["Id", "Staff"])
    deep.append([None, "Junior", None, "Senior"])
    deep.append([None, "Heads", "FTE", "Heads", "FTE"])
    for cells in ("A1:A3", "B1:E1", "B2:C2", "D2:E2"):
        deep.merge_cells(cells)
    codes.append(["id", "zip"])
    for row, key in enumerate((night + 10, 7, 8, night), 2):
        deep.append([key, night, 3.5, 2, 1.5])
        codes.append([key, 2134])
        codes.cell(row, 2).number_format = "00000"
    book.save(folder / f"book_{night}.xlsx")


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    """Each source has a table for each kind of load. Two more nights follow the one of 0.1.0."""
    folder = tmp_path_factory.mktemp("columns")
    with tarfile.open(Path(__file__).with_name("format_1_columns.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    path = folder / "pipeline.duckdb"
    with duckdb.connect(path, read_only=True) as connection:
        before = column_types(connection)
    for night in (2, 3):
        for file in folder.glob(f"*_{night - 1}.*"):
            file.unlink()
        deliver(folder, night)
        report = Pipeline.from_file(folder / "pipeline.yaml").run(direct=True)
        assert not any(table.quarantined for table in report.tables.values())
    with duckdb.connect(path, read_only=True) as connection:
        yield connection, before, " ".join(report.warnings)


def column_types(connection):
    query = "SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema = 'main'"
    return sorted(connection.sql(query).fetchall())


def test_no_column_changes_its_name_or_type(warehouse):
    connection, before, _ = warehouse
    # Each history gains this column.
    assert [found for found in column_types(connection) if found[1] != "_version_id"] == before


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize(
    ("source", "columns", "expected"),
    [
        ("text", "version, length, margin, margin_2", (1.1, time(4, 7), 900, 9)),
        ("arrow", "wait, month, round(amount, 9), epoch_ns(seen)", (60, 2, 0.1, 5000)),
        ("deep", "staff_junior, column_3, senior, column_5", ("3", "3.5", "2", "1.5")),
        ("codes", "zip", (2134,)),
    ],
)
def test_new_rows_arrive_in_the_stored_columns(warehouse, source, columns, expected, load):
    assert warehouse[0].sql(f"SELECT {columns} FROM {source}_{load} WHERE id = 3").fetchall() == [expected]


def test_a_history_has_a_version_only_for_a_real_change(warehouse):
    query = "SELECT margin, margin_2 FROM text_history_history WHERE id = 0 ORDER BY _valid_from"
    assert warehouse[0].sql(query).fetchall() == [(100, 1), (200, 2), (300, 3)]
    assert warehouse[0].sql("SELECT count(*) FROM codes_history_history WHERE id = 7").fetchall() == [(1,)]


def test_a_warning_names_the_columns_whose_values_would_differ_today(warehouse):
    assert all(
        f"{column!r} is read as prepline 0.1.0" in warehouse[2] for column in ("wait", "month", "amount")
    )
