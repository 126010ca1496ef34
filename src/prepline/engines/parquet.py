"""Parquet files that both engines can read.

Values are written in types that Spark has too, and are cast back when DuckDB reads them.
"""

import glob
from collections.abc import Mapping, Sequence
from pathlib import Path

from prepline.engines.base import Relation
from prepline.engines.spark.types import carried, restored
from prepline.sql import Sql, sql


def parquet_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"), key=lambda file: (len(file.name), file.name))


def write_file(rows: Relation, file: Path) -> None:
    """The rows must be in DuckDB."""
    template = "COPY (SELECT {columns} FROM {rows}) TO {file} (FORMAT parquet)"
    rows.engine.fetch(sql(template, columns=carried(rows.types), rows=rows.sql, file=str(file)))


def read_folder(folder: Path, types: Mapping[str, str]) -> Sql:
    """DuckDB's query for the rows in the folder, with their original types."""
    return sql(
        "SELECT {columns} FROM {files}", columns=restored(types), files=read_files(parquet_files(folder))
    )


def read_files(files: Sequence[Path]) -> Sql:
    paths = [glob.escape(str(file)) for file in files]
    return sql("read_parquet([{paths}], hive_partitioning = false)", paths=paths)
