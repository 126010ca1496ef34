"""Nested objects as flat columns."""

from prepline.engines.base import Relation
from prepline.sql import Sql, sql


def struct_leaves(rows: Relation, value: Sql, type_name: str) -> list[tuple[list[str], Sql]]:
    """Each innermost field with the names that lead to it. Any other value is its own only leaf."""
    if not type_name.startswith("STRUCT(") or type_name.endswith("]"):
        return [([], value)]
    fields = rows.query("SELECT unnest({x}) FROM {rows}", x=value).types
    return [
        ([field, *path], leaf)
        for field, inner in fields.items()
        for path, leaf in struct_leaves(
            rows, sql("struct_extract({x}, {field})", x=value, field=field), inner
        )
    ]
