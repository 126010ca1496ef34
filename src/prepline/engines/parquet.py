"""How DuckDB writes a table's rows to Parquet files and reads them, so that every value comes back exactly."""

import glob
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

import duckdb

from prepline.engines.base import Relation
from prepline.engines.ordering import selections
from prepline.engines.spark.types import carrier
from prepline.sql import Sql, aliased, cast, name, sql

POSITION = "_prepline position"
"""A row's place in a folder: its file's number in the high bits, and its number in that file in the others.

An engine works it out whenever it reads a folder, so no column of this name may be stored.
"""
ROW_BITS = 40
# A stored column of such a name would hide the one from which an engine tells a row's position.
RESERVED = frozenset({"file_index", "file_row_number", "_metadata"})
# Spark lacks these, but Parquet has them. Filters on them can use its statistics only if there is no cast.
_IN_PARQUET = {"UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT", "UUID", "TIME", "TIMESTAMP_NS", "VARIANT"}


@cache
def stored_type(type_name: str) -> str:
    return with_leaves(type_name, _stored_leaf)


def _stored_leaf(type_name: str) -> str:
    if type_name in _IN_PARQUET:
        return type_name
    # They have up to 39 digits, and Parquet's widest decimal has 38.
    return "VARCHAR" if type_name in ("HUGEINT", "UHUGEINT") else carrier(type_name)


def with_leaves(type_name: str, change: Callable[[str], str]) -> str:
    """The type with `change` applied to each type in it that is not nested. An array becomes a list."""
    if type_name.endswith("]"):
        return f"{with_leaves(type_name.rpartition('[')[0], change)}[]"
    kind = type_name.partition("(")[0]
    if kind not in ("STRUCT", "MAP", "UNION"):
        return change(type_name)
    # A union's first child is its tag.
    children = duckdb.sqltype(type_name).children[kind == "UNION" :]
    labels = ["" if kind == "MAP" else f"{name(field)} " for field, _ in children]
    inner = (
        label + with_leaves(str(child), change) for label, (_, child) in zip(labels, children, strict=True)
    )
    return f"{kind}({', '.join(inner)})"


def spark_can_read(types: Iterable[str]) -> bool:
    """Whether DuckDB stores these types as Spark does."""
    return all(stored_type(type_name) == carrier(type_name) for type_name in types)


def write_rows(rows: Relation, columns: Sequence[str], in_order: bool, folder: Path) -> int:
    """Write DuckDB's rows to a new folder that only this user can open, and count them."""
    folder.mkdir(0o700)
    changed = {
        c: cast(name(c), kind) for c in columns if (kind := stored_type(rows.types[c])) != rows.types[c]
    }
    count = 0
    for number, query in enumerate(selections(rows, columns, in_order)):
        stored = sql("SELECT * REPLACE ({casts}) FROM ({query})", casts=aliased(changed), query=query)
        # No other codec or size of row groups takes notably less CPU time.
        template = "COPY ({query}) TO {file} (FORMAT parquet, COMPRESSION snappy)"
        statement = sql(template, query=stored if changed else query, file=str(folder / f"{number}.parquet"))
        count += rows.engine.fetch(statement)[0][0]
    return count


def scan(paths: Sequence[object], positions: bool = False) -> Sql:
    """What stands after FROM, for files given as `exact` paths. With `positions`, it has that column too."""
    files = sql("read_parquet([{paths}], hive_partitioning = false)", paths=paths)
    if not positions:
        return files
    several = sql("(CAST(file_index AS BIGINT) << {bits}) + file_row_number", bits=ROW_BITS)
    position = several if len(paths) > 1 else Sql("file_row_number")
    return sql("(SELECT *, {position} AS {x} FROM {files})", position=position, x=name(POSITION), files=files)


def exact(path: Path | str) -> str:
    """DuckDB takes every path for a glob."""
    return glob.escape(str(path))
