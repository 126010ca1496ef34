"""A folder of Parquet files as a frame of Spark."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from prepline.engines.duck import parquet_files
from prepline.engines.parquet import POSITION, ROW_BITS
from prepline.engines.spark.types import quoted, schema, text_literal

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def load_folder(session: "SparkSession", folder: Path, types: Mapping[str, str]) -> "DataFrame":
    """If `POSITION` is among the types, it is the last, and has the values that DuckDB gives it."""
    # Hadoop takes every path for a glob.
    path = re.sub(r"[\\*?{}\[\]]", r"\\\g<0>", str(folder))
    stored = {column: kind for column, kind in types.items() if column != POSITION}
    frame = session.read.schema(schema(stored)).parquet(path)
    if POSITION not in types:
        return frame
    files = ", ".join(text_literal(file.name) for file in parquet_files(folder))
    number = f"array_position(array({files}), _metadata.file_name) - 1"
    return frame.selectExpr(
        "*", f"shiftleft({number}, {ROW_BITS}) + _metadata.row_index AS {quoted(POSITION)}"
    )
