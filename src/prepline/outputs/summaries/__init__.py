"""Builds a summary of any kind, and reports the size saved and the error made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from prepline.columns import Kind
from prepline.engines import Relation
from prepline.errors import DataError
from prepline.outputs import Output
from prepline.plain import plain
from prepline.spec.summary import Clusters, Histogram, Loglinear, Regression, Summary
from prepline.sql import Sql, cast, name, sql
from prepline.steps.reduction import size_and_error
from prepline.steps.scope import Scope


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


def summarize(title: str, summary: Summary, rows: Relation, scope: Scope) -> Output:
    rows = rows.store() if rows.costly else rows
    result = _built(summary, rows, scope)
    tables = {title: result.table} | {f"{title}_{part}": table for part, table in result.beside.items()}
    before = rows.count() * len(result.stands_for)
    after = sum(table.count() * len(table.columns) for table in tables.values())
    details = {
        "kind": type(summary.kind).__name__.lower(),
        **size_and_error("values", before, after, result.measure, result.error),
        **result.details,
    }
    views = {f"{title}_{part}": view(name(title)) for part, view in result.views.items()}
    return Output(tables, views, plain(details))


def _built(summary: Summary, rows: Relation, scope: Scope) -> Result:
    # Each kind needs heavy libraries that a run without it should not load.
    match summary.kind:
        case Histogram() as spec:
            from prepline.outputs.summaries.histogram import histogram

            return histogram(spec, rows, scope)
        case Loglinear() as spec:
            from prepline.outputs.summaries.loglinear import loglinear

            return loglinear(spec, rows, scope)
        case Regression() as spec:
            from prepline.outputs.summaries.regression import regression

            return regression(spec, rows, scope)
        case Clusters() as spec:
            from prepline.outputs.summaries.clusters import clusters

            return clusters(spec, rows, scope)
