"""Expectations about a table's column names and types, which need no rows."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from pandas.api.types import pandas_dtype
from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError

from prepline import user_sql
from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.engines import Relation
from prepline.errors import UsageError
from prepline.expectations.gx import built_in_kind
from prepline.names import OWN, find

_ABOUT_NAMES = (
    "expect_column_to_exist",
    "expect_table_columns_to_match_ordered_list",
    "expect_table_columns_to_match_set",
    "expect_table_column_count_to_equal",
    "expect_table_column_count_to_be_between",
)
_ABOUT_TYPES = (
    "expect_column_values_to_be_of_type",
    "expect_column_values_to_be_in_type_list",
    "expect_column_type_to_be",
)

# Suites name the types of Python, pandas, Spark or a database. Users do not choose the width that a source's
# column gets, so a name that states no size stands for its whole family.
_FAMILIES: dict[str, Callable[[Column], bool]] = {
    # Snowflake reports every integer column as DECIMAL(38, 0).
    r"(decimal|number)\(38, ?0\)": lambda column: column.is_whole or column.type == "DECIMAL(38,0)",
    "int_?|integer|mediumint|byteint|long|integertype|longtype": lambda column: column.is_whole,
    "float_?|floating|floattype|doubletype": lambda column: column.type in FLOAT_TYPES,
    "decimal|decimaltype": lambda column: column.type.startswith("DECIMAL") and column.kind is Kind.NUMBER,
    "number|numeric": lambda column: column.kind is Kind.NUMBER,
    r"str_?|(large_)?string(type|_types|\[.*\])?|unicode_?|n?text|varchar|fixedstring|citext": lambda c: (
        c.kind is Kind.TEXT
    ),
    r"category|categorical|enum|lowcardinality\(string\)": lambda column: column.kind is Kind.TEXT,
    # pandas has no dtype of its own for dates, decimals, bytes and nested values.
    "object_?|o": lambda c: (
        (c.kind in (Kind.TEXT, Kind.OTHER) and c.type != "INTERVAL") or c.type.startswith(("DATE", "DECIMAL"))
    ),
    # BIT is SQL Server's boolean.
    "bit": lambda column: column.type in ("BOOLEAN", "BIT"),
    r"date(32|64).*": lambda column: column.type == "DATE",
    r"timedelta(\[.*\])?|daytimeintervaltype": lambda column: column.type == "INTERVAL",
    "(small)?money": lambda column: column.kind is Kind.NUMBER,
    "datetimetz": lambda column: column.type == "TIMESTAMP WITH TIME ZONE",
    r"(datetime64|<?(?-i:M8))(\[.*\])?": lambda column: column.kind is Kind.TIME,
    r"datetime|timestamp(type|\(\d\)|\[.*\])?": lambda c: c.kind is Kind.TIME and c.type != "DATE",
    "list|array|arraytype.*": lambda column: column.type.endswith("]"),
    "dict|struct|record|structtype.*": lambda c: c.type.startswith("STRUCT") and c.type.endswith(")"),
    "map|maptype.*": lambda column: column.type.startswith("MAP") and column.type.endswith(")"),
    "none|nonetype|nulltype": lambda column: False,
}
_DIALECTS = ("postgres", "tsql", "snowflake", "spark", "bigquery", "mysql", "oracle", "clickhouse")
# By NumPy's code for the kind of a dtype and, for numbers, its size in bytes.
_DTYPES = {
    "b": "BOOLEAN",
    "S": "BLOB",
    "U": "VARCHAR",
    "m": "INTERVAL",
    "f2": "FLOAT",
    "f4": "FLOAT",
    "f8": "DOUBLE",
}
_DTYPES |= {"i1": "TINYINT", "i2": "SMALLINT", "i4": "INTEGER", "i8": "BIGINT"}
_DTYPES |= {"u1": "UTINYINT", "u2": "USMALLINT", "u4": "UINTEGER", "u8": "UBIGINT"}


def is_about_names(expectation: Any) -> bool:
    return built_in_kind(expectation) in _ABOUT_NAMES


def is_about_types(expectation: Any) -> bool:
    return built_in_kind(expectation) in _ABOUT_TYPES


def require_known_type(spellings: str | Sequence[str]) -> None:
    """A list may hold the names of many systems. As in Great Expectations, unknown ones match nothing."""
    listed = [spellings] if isinstance(spellings, str) else spellings
    if listed and not any(map(_type_test, listed)):
        raise UsageError(
            f"{listed[0]!r} is not a type of DuckDB, pandas, Python, Spark or a common database. "
            "Common ones are VARCHAR, BIGINT, DOUBLE, BOOLEAN, DATE and TIMESTAMP."
        )


def check_type(expectation: Any, column: Column) -> dict[str, Any]:
    wanted = [expectation.type_] if hasattr(expectation, "type_") else expectation.type_list
    success = wanted is None or any(test(column) for test in map(_type_test, wanted) if test)
    return {"success": success, "result": {"observed_value": column.type}}


@cache
def _type_test(spelling: str) -> Callable[[Column], bool] | None:
    """Tells whether a column has the named type. None if the name is unknown."""
    # Suites also hold types as Python prints them: dtype('O'), numpy.int64, Int64Dtype(), LongType().
    bare = re.sub(
        r"^dtype\('(.*)'\)$|^(?:numpy|np|pandas|pd|datetime)\.|(?:Dtype)?(?:\(\))?$", r"\1", spelling
    )
    for pattern, test in _FAMILIES.items():
        if re.fullmatch(pattern, bare, re.IGNORECASE):
            return test
    # pandas comes first, because its int8 has eight bits and SQL's INT8 has eight bytes.
    exact = _from_pandas(bare) or _from_sql(re.sub(r"Type\b", "", bare))
    return (lambda column: column.type == exact) if exact else None


def _from_pandas(spelling: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            dtype: Any = pandas_dtype(spelling)
    except (TypeError, ValueError, SyntaxError, NotImplementedError):
        return None
    if dtype.kind in "iuf":
        return _DTYPES.get(f"{dtype.kind}{dtype.itemsize}")
    return _DTYPES.get(dtype.kind)


def _from_sql(spelling: str) -> str | None:
    # SQLAlchemy writes DOUBLE PRECISION with an underscore.
    for text in (spelling, spelling.replace("_", " ")):
        with suppress(UsageError):
            return user_sql.type_name(text)
    for dialect in _DIALECTS:
        with suppress(UsageError, SqlglotError):
            parsed = exp.DataType.build(spelling, dialect=dialect)
            return user_sql.type_name(parsed.sql("duckdb", unsupported_level=ErrorLevel.IGNORE))
    return None


def bound_names(expectation: Any, rows: Relation) -> Any:
    """A copy whose column names are spelled as in the table, where the table has them."""
    update: dict[str, Any] = {}
    for key, value in expectation:
        if key in ("column", "column_A", "column_B") and value:
            update[key] = find(value, rows.types) or value
        elif key in ("column_list", "column_set") and value:
            listed = sorted(value) if isinstance(value, set) else value
            update[key] = [find(spelling, rows.types) or spelling for spelling in listed]
    return expectation.copy(update=update)


def name_metrics(expectation: Any, rows: Relation) -> dict[str, Any]:
    """The data columns, and any of prepline's own columns that the expectation names."""
    given = dict(expectation)
    named = {given.get("column"), *given.get("column_list", ()), *given.get("column_set", ())}
    columns = [*rows.data_columns, *(column for column in rows.types if column in named & OWN)]
    return {"table.columns": columns, "table.column_count": len(columns)}
