"""DuckDB's types on Spark. One that Spark lacks travels as the nearest that gives every value back."""

from collections.abc import Mapping
from functools import cache

import duckdb

from prepline.sql import Sql, aliased, cast, name

ZONED = "TIMESTAMP WITH TIME ZONE"
UNTYPED = '"NULL"'
_SHARED = {
    **{same: same for same in ("BOOLEAN", "TINYINT", "SMALLINT", "BIGINT", "FLOAT", "DOUBLE", "DATE")},
    "INTEGER": "INT",
    "VARCHAR": "STRING",
    "BLOB": "BINARY",
    "TIMESTAMP": "TIMESTAMP_NTZ",
    ZONED: "TIMESTAMP",
}
_WIDENED = {
    "UTINYINT": "SMALLINT",
    "USMALLINT": "INTEGER",
    "UINTEGER": "BIGINT",
    "UBIGINT": "DECIMAL(20,0)",
    "HUGEINT": "DECIMAL(38,0)",
    "UHUGEINT": "DECIMAL(38,0)",
    "TIMESTAMP_S": "TIMESTAMP",
    "TIMESTAMP_MS": "TIMESTAMP",
    UNTYPED: "INTEGER",
}


def quoted(identifier: str) -> str:
    return "`" + identifier.replace("`", "``") + "`"


def text_literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def carrier(type_name: str) -> str:
    """The DuckDB type in which values cross to Spark and back."""
    return _counterparts(type_name)[0]


def spark_type(type_name: str) -> str:
    return _counterparts(type_name)[1]


def spark_cast(value: str, type_name: str) -> str:
    return f"CAST({value} AS {spark_type(type_name)})"


def schema(types: Mapping[str, str]) -> str:
    return ", ".join(f"{quoted(column)} {spark_type(type_name)}" for column, type_name in types.items())


def carried(types: Mapping[str, str]) -> list[Sql]:
    """The columns, on their way from DuckDB to Spark."""
    return aliased({column: cast(name(column), carrier(type_name)) for column, type_name in types.items()})


def restored(types: Mapping[str, str]) -> list[Sql]:
    """The columns, on their way back."""
    return aliased({column: cast(name(column), castable(type_name)) for column, type_name in types.items()})


def plain_fields(type_name: str) -> list[str]:
    """The names in a struct, if Spark has the type of each field and none is nested."""
    if not type_name.startswith("STRUCT(") or type_name.endswith("]"):
        return []
    fields = {field: str(inner) for field, inner in duckdb.sqltype(type_name).children}
    return list(fields) if all(t in _SHARED or t.startswith("DECIMAL") for t in fields.values()) else []


def castable(type_name: str) -> str:
    return carrier(type_name) if type_name == UNTYPED else type_name


@cache
def _counterparts(type_name: str) -> tuple[str, str]:
    plain = _WIDENED.get(type_name, type_name)
    if plain in _SHARED:
        return plain, _SHARED[plain]
    if type_name.endswith("]"):
        inner = _counterparts(type_name.rpartition("[")[0])
        return f"{inner[0]}[]", f"ARRAY<{inner[1]}>"
    if plain.startswith("DECIMAL"):
        return plain, plain
    if type_name.startswith(("STRUCT(", "MAP(")):
        parts = {field: _counterparts(str(inner)) for field, inner in duckdb.sqltype(type_name).children}
        ours, theirs = zip(*parts.values(), strict=True)
        if type_name.startswith("MAP("):
            return f"MAP({', '.join(ours)})", f"MAP<{', '.join(theirs)}>"
        fields = ", ".join(f"{name(field)} {inner}" for field, inner in zip(parts, ours, strict=True))
        spelled = ", ".join(f"{quoted(field)}: {inner}" for field, inner in zip(parts, theirs, strict=True))
        return f"STRUCT({fields})", f"STRUCT<{spelled}>"
    return "VARCHAR", "STRING"
