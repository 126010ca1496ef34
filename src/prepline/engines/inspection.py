"""What a column's type alone does not tell: whether it has any value, and which fields it nests."""

from collections.abc import Collection

from prepline.engines.base import Relation
from prepline.sql import Sql, name, sql


def empty_text_columns(rows: Relation, among: Collection[str]) -> list[str]:
    """Those that are all null, and so may be text only because no value showed another type."""
    texts = [column for column, kind in rows.types.items() if column in among and kind == "VARCHAR"]
    counts = rows.aggregate([sql("count({x})", x=name(column)) for column in texts]) if texts else []
    return [column for column, count in zip(texts, counts, strict=True) if not count]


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
