"""The expectations under which a row's fate depends on other rows."""

import math
from collections.abc import Callable

from prepline.expectations.gx import statistics
from prepline.expectations.gx.subject import Subject
from prepline.expectations.gx.values import comparable, require_numbers
from prepline.expectations.judge import among
from prepline.names import ORDER
from prepline.sql import TRUE, Sql, aliased, expr, name, names, same, sql
from prepline.stats.asks import Learning, known, together
from prepline.stats.repeats import any_repeats


def _is_unique(subject: Subject, judged: Sql) -> Learning[Sql]:
    if subject.known_unique or not (yield from any_repeats(subject.columns, subject.where(judged))):
        return TRUE
    keys = {f"key_{number}": column.value for number, column in enumerate(subject.columns)}
    rows = subject.rows.where(subject.where(judged)).project({ORDER: name(ORDER), **keys})
    repeated = rows.query("SELECT {keys} FROM {rows} GROUP BY {keys} HAVING count(*) > 1", keys=names(keys))
    failing = rows.query(
        "SELECT {order} FROM {rows} AS a JOIN {repeated} AS b ON {same}",
        order=name(ORDER),
        repeated=repeated.sql,
        same=same("a", "b", keys),
    )
    return expr("NOT {failing}", failing=among(failing))


def _is_in_order(subject: Subject, judged: Sql, operator: str) -> Learning[Sql]:
    """In the order in which the rows were read."""
    x = comparable(subject.column)
    previous = sql("lag({x}) OVER (ORDER BY {order})", x=x, order=name(ORDER))
    failing = subject.rows.query(
        "SELECT {order} FROM (SELECT {order}, {pair} FROM {rows} WHERE {judged}) WHERE NOT x {op} previous",
        order=name(ORDER),
        pair=aliased({"x": x, "previous": previous}),
        judged=subject.where(judged),
        op=Sql(operator if subject.expectation.strictly else f"{operator}="),
    )
    return known(expr("NOT {failing}", failing=among(failing)))


def _centre_and_spread(subject: Subject) -> Learning[list[float | None]]:
    found = yield from together([statistics.mean(subject), statistics.deviation(subject)])
    return [_finite(value) for value in found]


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _has_small_z_score(subject: Subject, judged: Sql) -> Learning[Sql]:
    mean, deviation = yield from _centre_and_spread(subject)
    if mean is None or not deviation:
        return TRUE
    score = expr("({x} - {mean}) / {deviation}", x=subject.column.number, mean=mean, deviation=deviation)
    threshold = subject.expectation.threshold
    if subject.expectation.double_sided:
        return expr("abs({score}) < {threshold}", score=score, threshold=abs(threshold))
    return expr("{score} < {threshold}", score=score, threshold=threshold)


def _is_no_outlier(subject: Subject, judged: Sql) -> Learning[Sql]:
    require_numbers(subject.column)
    x, multiplier = subject.column.number, subject.expectation.multiplier
    if subject.expectation.method == "iqr":
        low, high = map(_finite, (yield from statistics.quantiles(subject, [0.25, 0.75], "linear")))
        if low is None or high is None:
            return TRUE
        reach = multiplier * (high - low)
        return expr("{x} BETWEEN {low} AND {high}", x=x, low=low - reach, high=high + reach)
    mean, deviation = yield from _centre_and_spread(subject)
    if mean is None or deviation is None:
        return TRUE
    if (reach := multiplier * deviation) <= 0:
        return expr("{x} = {mean}", x=x, mean=mean)
    return expr("abs({x} - {mean}) < {reach}", x=x, mean=mean, reach=reach)


TESTS: dict[str, Callable[[Subject, Sql], Learning[Sql]]] = {
    "column_values.unique": _is_unique,
    "compound_columns.unique": _is_unique,
    "column_values.increasing": lambda subject, judged: _is_in_order(subject, judged, ">"),
    "column_values.decreasing": lambda subject, judged: _is_in_order(subject, judged, "<"),
    "column_values.z_score.under_threshold": _has_small_z_score,
    "column_values.not_outliers": _is_no_outlier,
}
