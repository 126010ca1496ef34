"""A least-squares fit in place of a column, with the rows that it fits badly kept beside it."""

import math

import pyarrow as pa

from prepline.engines import Relation
from prepline.errors import UsageError, counted
from prepline.names import distinct_names
from prepline.outputs.summaries import Result, as_numbers
from prepline.spec.summary import Regression
from prepline.sql import FALSE, cast, expr, name, sql
from prepline.stats.asks import answer
from prepline.stats.regression import MOST_PREDICTORS, least_squares, prediction
from prepline.steps.scope import Scope

_TERMS = pa.schema({"term": pa.string(), "coefficient": pa.float64()})


def regression(spec: Regression, rows: Relation, scope: Scope) -> Result:
    response = rows.column(spec.y).name
    predictors = [column.name for column in scope.pick(spec.x) if column.name != response]
    if not 0 < len(predictors) <= MOST_PREDICTORS:
        raise UsageError(
            f"`x` needs 1 to {MOST_PREDICTORS} columns other than `y`, and selects {len(predictors)}."
        )
    read = [*predictors, response]
    rows = as_numbers(rows, read)
    *xs, y = (rows.column(column).finite for column in read)
    line = answer(least_squares(y, xs), rows)
    terms, residual, is_outlier = [], cast(None, "DOUBLE"), FALSE
    if line is None:
        scope.warn("no row has a value in `y` and in all of `x`, so there are no coefficients.")
    else:
        labels = [*distinct_names(["intercept"], taken=predictors), *predictors]
        coefficients = [line["intercept"], *line["coefficients"]]
        terms = [
            dict(zip(_TERMS.names, term, strict=True)) for term in zip(labels, coefficients, strict=True)
        ]
        residual = expr("{y} - {fitted}", y=y, fitted=prediction(line, xs))
        if line["deviation"]:
            is_outlier = sql("abs({e}) > {limit}", e=residual, limit=spec.threshold * line["deviation"])
        if line["count"] < len(terms):
            scope.warn(
                f"{counted(line['count'], 'complete row')} cannot determine {len(terms)} coefficients."
            )
    kept = {column: name(column) for column in (*scope.key, *read) if column in rows.types}
    [label] = distinct_names(["residual"], taken=kept)
    outliers = rows.where(is_outlier).project(kept | {label: residual}).store()
    details = {
        "r_squared": line and line["r_squared"],
        "outliers": outliers.count(),
        "rmse_with_outliers_kept": line and _without(outliers, label, line["deviation"], line["count"]),
        "left_out": rows.count() - (line["count"] if line else 0),
    }
    table = rows.engine.from_arrow(pa.Table.from_pylist(terms, _TERMS)).store()
    return Result(table, read, "rmse", line and line["deviation"], details, beside={"outliers": outliers})


def _without(outliers: Relation, residual: str, deviation: float, count: int) -> float:
    """The RMSE if the outliers are stored exactly, and so have no error."""
    [theirs] = outliers.aggregate(
        [sql("fsum(power({e} / {unit}, 2))", e=name(residual), unit=deviation or 1.0)]
    )
    return deviation * math.sqrt(max(0.0, 1 - (theirs or 0.0) / count))
