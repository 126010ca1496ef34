"""Expectations about a table's column names and types, which need no rows."""

import re
from collections.abc import Callable
from typing import Any

from prepline import user_sql
from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.engines import Relation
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

# Suites name the types of Python, pandas, Spark or a database. The width that a source gets is not the
# user's choice, so a name stands for its whole family unless it states a size.
_FAMILIES: dict[str, Callable[[Column], bool]] = {
    "int|integer|long|integertype|longtype": lambda column: column.is_whole,
    "float|floattype|doubletype": lambda column: column.type in FLOAT_TYPES,
    "decimal|decimaltype": lambda column: column.type.startswith("DECIMAL") and column.kind is Kind.NUMBER,
    "number|numeric": lambda column: column.kind is Kind.NUMBER,
    r"str_?|string|stringtype|string_types|unicode|object_?|o|text|varchar": lambda c: c.kind is Kind.TEXT,
    "bool_|booleantype": lambda column: column.kind is Kind.BOOLEAN,
    "datetype": lambda column: column.type == "DATE",
    r"datetime64(\[.*\])?": lambda column: column.kind is Kind.TIME,
    "datetime|timestamp|timestamptype": lambda c: c.kind is Kind.TIME and c.type != "DATE",
    "list|arraytype": lambda column: column.type.endswith("]"),
    "dict|structtype": lambda column: column.type.startswith("STRUCT") and column.type.endswith(")"),
    "none|nonetype": lambda column: False,
}
# NumPy counts bits, where DuckDB's INT8 is eight bytes.
_SIZED = {"int8": "TINYINT", "float32": "FLOAT", "float64": "DOUBLE", "bytes": "BLOB"}


def is_about_names(expectation: Any) -> bool:
    return built_in_kind(expectation) in _ABOUT_NAMES


def is_about_types(expectation: Any) -> bool:
    return built_in_kind(expectation) in _ABOUT_TYPES


def type_test(spelling: str) -> Callable[[Column], bool]:
    for pattern, test in _FAMILIES.items():
        if re.fullmatch(pattern, spelling, re.IGNORECASE):
            return test
    exact = _SIZED.get(spelling) or user_sql.type_name(spelling)
    return lambda column: column.type == exact


def check_type(expectation: Any, column: Column) -> dict[str, Any]:
    wanted = [expectation.type_] if hasattr(expectation, "type_") else expectation.type_list
    success = wanted is None or any(type_test(spelling)(column) for spelling in wanted)
    return {"success": success, "result": {"observed_value": column.type}}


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
