"""Columns that are text only because they have no value to show another type."""

from collections.abc import Collection

from prepline.engines import Relation
from prepline.sql import name, sql


def empty_text_columns(rows: Relation, among: Collection[str]) -> list[str]:
    texts = [column for column, kind in rows.types.items() if column in among and kind == "VARCHAR"]
    counts = rows.aggregate([sql("count({x})", x=name(column)) for column in texts]) if texts else []
    return [column for column, count in zip(texts, counts, strict=True) if not count]
