"""What every kind of summary shares: its result, and the checks of its columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.errors import DataError
from prepline.sql import Sql, cast, sql


@dataclass
class Result:
    table: Relation
    stands_for: Sequence[str]
    """The columns that were summarized."""
    measure: str
    error: float | None
    details: dict[str, Any] = field(default_factory=dict)
    beside: dict[str, Relation] = field(default_factory=dict)
    views: dict[str, Callable[[Sql], Sql]] = field(default_factory=dict)
    """Each makes a query from the name of the summary's table."""


def of_kinds(rows: Relation, columns: Sequence[str], kinds: Sequence[Kind], remedy: str) -> Relation:
    """An all-null column has no type of its own, so it comes back as numbers."""
    others = [column for column in map(rows.column, columns) if column.kind not in kinds]
    counts = rows.aggregate([sql("count({x})", x=column.sql) for column in others])
    for column, count in zip(others, counts, strict=True):
        if count:
            raise DataError(f"{column.name!r} is {column.type}, not a {' or '.join(kinds)}. {remedy}")
    return rows.with_columns({column.name: cast(None, "DOUBLE") for column in others})


def as_numbers(rows: Relation, columns: Sequence[str]) -> Relation:
    remedy = "Declare its type, or make a number from it by `encode` or `derive`."
    return of_kinds(rows, columns, (Kind.NUMBER, Kind.BOOLEAN), remedy)
