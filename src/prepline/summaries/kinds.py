"""Checks that a summary's columns hold what it needs."""

from collections.abc import Sequence

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.errors import DataError
from prepline.sql import cast, sql


def of_kinds(rows: Relation, columns: Sequence[str], kinds: Sequence[Kind], remedy: str) -> Relation:
    """A column of gaps has no type of its own, so it comes back as numbers."""
    others = [column for column in map(rows.column, columns) if column.kind not in kinds]
    counts = rows.aggregate([sql("count({x})", x=column.sql) for column in others])
    for column, count in zip(others, counts, strict=True):
        if count:
            raise DataError(f"{column.name!r} is {column.type}, not a {' or '.join(kinds)}. {remedy}")
    return rows.with_columns({column.name: cast(None, "DOUBLE") for column in others})


def as_numbers(rows: Relation, columns: Sequence[str]) -> Relation:
    remedy = "Declare its type, or make a number from it by `encode` or `derive`."
    return of_kinds(rows, columns, (Kind.NUMBER, Kind.BOOLEAN), remedy)
