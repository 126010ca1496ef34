"""The PostgreSQL type that holds each of DuckDB's exactly, and the text that `COPY` reads it from."""

from collections.abc import Callable
from typing import NamedTuple

from prepline.engines import Relation
from prepline.sql import Sql, cast, count_where, name, sql

_TYPES = {
    "BOOLEAN": "boolean",
    **dict.fromkeys(("TINYINT", "UTINYINT", "SMALLINT"), "smallint"),
    **dict.fromkeys(("USMALLINT", "INTEGER"), "integer"),
    **dict.fromkeys(("UINTEGER", "BIGINT"), "bigint"),
    "UBIGINT": "numeric(20,0)",
    **dict.fromkeys(("HUGEINT", "UHUGEINT"), "numeric(39,0)"),
    "BIGNUM": "numeric",
    "FLOAT": "real",
    "DOUBLE": "double precision",
    "BLOB": "bytea",
    "DATE": "date",
    "TIME": "time without time zone",
    "TIME WITH TIME ZONE": "time with time zone",
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS"), "timestamp without time zone"),
    "TIMESTAMP WITH TIME ZONE": "timestamp with time zone",
    "INTERVAL": "interval",
    "UUID": "uuid",
    "BIT": "bit varying",
    "JSON": "jsonb",
}


class PostgresColumn(NamedTuple):
    type: str
    """As `format_type` prints it."""
    text: Sql


def columns_of(rows: Relation, warn: Callable[[str], None]) -> dict[str, PostgresColumn]:
    columns = {}
    for column, kind in rows.types.items():
        x = name(column)
        if kind == "TIMESTAMP_NS":
            finer = sql("CASE WHEN isfinite({x}) THEN epoch_ns({x}) % 1000 <> 0 END", x=x)
            if rows.aggregate([count_where(finer)])[0]:
                warn(
                    f"column {column!r} is sent as text, because PostgreSQL's timestamps have no nanoseconds."
                )
            else:
                kind = "TIMESTAMP"
        columns[column] = _column(x, kind)
    return columns


def _column(x: Sql, kind: str) -> PostgresColumn:
    element = kind.rpartition("[")[0] if kind.endswith("]") else None
    if _is_nested(element or "") or (element is None and _is_nested(kind)):
        # PostgreSQL has no struct without a declared type, and no array whose rows differ in length.
        return PostgresColumn("jsonb", cast(sql("to_json({x})", x=x), "VARCHAR"))
    if element:
        item = _column(name("item"), element)
        quoted = sql(r"""'"' || replace(replace({text}, '\', '\\'), '"', '\"') || '"'""", text=item.text)
        items = sql("list_transform({x}, lambda item: coalesce({quoted}, 'NULL'))", x=x, quoted=quoted)
        text = sql("'{{' || array_to_string({items}, ',') || '}}'", items=items)
        return PostgresColumn(f"{item.type}[]", text)
    if kind == "BLOB":
        return PostgresColumn("bytea", sql(r"'\x' || hex({x})", x=x))
    exact = kind.replace("DECIMAL", "numeric") if kind.startswith("DECIMAL") else _TYPES.get(kind, "text")
    return PostgresColumn(exact, cast(x, "VARCHAR"))


def _is_nested(kind: str) -> bool:
    return kind.endswith("]") or kind.startswith(("STRUCT", "MAP", "UNION", "VARIANT"))
