"""Builds a summary of any kind, and reports the size saved and the error made."""

from prepline import sql
from prepline.engines import Relation
from prepline.outputs import Output
from prepline.outputs.summaries.base import Result
from prepline.plain import plain
from prepline.spec.summary import Clusters, Histogram, Loglinear, Regression, Summary
from prepline.stats.savings import savings
from prepline.steps.scope import Scope


def summarize(name: str, summary: Summary, rows: Relation, scope: Scope) -> Output:
    rows = rows.store() if rows.costly else rows
    result = _built(summary, rows, scope)
    tables = {name: result.table} | {f"{name}_{part}": table for part, table in result.beside.items()}
    before = rows.count() * len(result.stands_for)
    after = sum(table.count() * len(table.columns) for table in tables.values())
    details = {
        "kind": type(summary.kind).__name__.lower(),
        **savings("values", before, after, result.measure, result.error),
        **result.details,
    }
    views = {f"{name}_{part}": view(sql.name(name)) for part, view in result.views.items()}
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
