"""The metrics of the expectations that judge a column or a table as a whole."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from prepline.columns import Kind
from prepline.expectations.gx import statistics, values
from prepline.expectations.gx.subject import NotCompiled, Subject
from prepline.expectations.judge import LISTED, shortened
from prepline.sql import Sql, cast, expr, sql
from prepline.stats.asks import Learning, aggregate, query, together
from prepline.stats.quantiles import quantiles

_NOT_IN_SET = "column.distinct_values.not_in_set"
_MISSING = "column.distinct_values.missing_from_column"


@dataclass
class Measured:
    metrics: dict[str, Any]
    arguments: dict[str, Any] = field(default_factory=dict)
    """Arguments in the form in which they compare with the metrics."""
    saw_values: bool = True


def measure(subject: Subject) -> Learning[Measured]:
    wanted = [metric for metric in subject.expectation.metric_dependencies if metric not in _WITH_THEIR_LIST]
    if not wanted or not all(metric in _METRICS or metric in _VALUES for metric in wanted):
        raise NotCompiled
    *parts, seen = yield from together([*(_metric(subject, metric) for metric in wanted), _seen(subject)])
    return Measured(
        {key: value for part in parts for key, value in part.metrics.items()},
        {key: value for part in parts for key, value in part.arguments.items()},
        seen,
    )


def _seen(subject: Subject) -> Learning[Any]:
    """A count of rows or of nulls is a valid result even where the column has no value."""
    metric = subject.expectation.metric_dependencies[0]
    if metric == "table.row_count":
        return True
    counted = statistics.rows if metric == "column.non_null_proportion" else statistics.present
    return (yield from counted(subject)) > 0


def _metric(subject: Subject, metric: str) -> Learning[Any]:
    if metric in _METRICS:
        return (yield from _METRICS[metric](subject))
    value = yield from _VALUES[metric](subject)
    limits = {key: getattr(subject.expectation, key, None) for key in ("min_value", "max_value")}
    limits = {key: limit for key, limit in limits.items() if limit is not None}
    if not isinstance(value, date):
        return Measured({metric: float(value) if isinstance(value, Decimal) else value})
    if all(type(limit) is date for limit in [value, *limits.values()]):
        return Measured({metric: value})
    if stray := [limit for limit in limits.values() if not isinstance(limit, date)]:
        raise values.mismatch(subject.column, stray[0])
    # Python will not compare dates, timestamps and timestamps with a zone with each other.
    return Measured(
        {metric: values.as_datetime(value)}, {k: values.as_datetime(v) for k, v in limits.items()}
    )


def _one(aggregated: Sql) -> Learning[Any]:
    return (yield from aggregate(aggregated))[0]


def _count(subject: Subject, condition: Sql) -> Learning[int]:
    if tally := subject.tally():
        return tally.count(condition)[0]
    return (yield from _one(subject.count(condition)))


def _distinct(subject: Subject) -> Learning[int]:
    if subject.known_unique:
        return (yield from statistics.present(subject))
    if tally := subject.tally():
        return tally.values.where(values.is_present(subject.column)).count()
    # A query of its own, so that a wide table's distinct values are not all held at once.
    found = yield from query(
        "SELECT count(*) FROM (SELECT DISTINCT {x} FROM {rows} WHERE {present})",
        x=subject.column.sql,
        present=subject.where(values.is_present(subject.column)),
    )
    return found[0][0]


def _share(part: Learning[int], whole: Learning[int]) -> Learning[float]:
    count, of = yield from together([part, whole])
    return count / of if of else 0


def _extreme(subject: Subject, function: str) -> Learning[Any]:
    column = subject.column
    if column.kind not in (Kind.NUMBER, Kind.BOOLEAN, Kind.TIME):
        raise values.mismatch(column, next((bound for _, bound in values.bounds(subject.expectation)), 0))
    found = sql("{function}({x})", function=Sql(function), x=subject.within(values.comparable(column)))
    if column.type == "FLOAT":
        # Through its shortest spelling, by which 0.1 stays 0.1.
        found = sql("CAST(CAST({found} AS VARCHAR) AS DOUBLE)", found=found)
    return _one(found)


def _median(subject: Subject) -> Learning[float | datetime | None]:
    if subject.column.kind is Kind.TIME:
        found = yield from quantiles(_microseconds(subject), [0.5])
        return _datetime(found[0] if found else None)
    return (yield from statistics.quantiles(subject, [0.5], "linear"))[0]


def _mean(subject: Subject) -> Learning[float | datetime | None]:
    if subject.column.kind is Kind.TIME:
        return _datetime((yield from _one(sql("favg({x})", x=_microseconds(subject)))))
    return (yield from statistics.mean(subject))


def _microseconds(subject: Subject) -> Sql:
    return subject.within(cast(sql("epoch_us({x})", x=cast(subject.column.sql, "TIMESTAMP")), "DOUBLE"))


def _datetime(microseconds: float | None) -> datetime | None:
    return None if microseconds is None else datetime(1970, 1, 1) + timedelta(microseconds=microseconds)


def _quantiles(subject: Subject) -> Learning[list[float | None]]:
    chosen = subject.expectation.allow_relative_error
    interpolation = chosen if isinstance(chosen, str) else "nearest"
    return statistics.quantiles(subject, subject.expectation.quantile_ranges.quantiles, interpolation)


def _not_in_set(subject: Subject) -> Learning[Measured]:
    x, listed = subject.column.value, values.is_in(subject.column, subject.expectation.value_set)
    outside = expr("{x} IS NOT NULL AND NOT {listed}", x=x, listed=listed)
    if not (yield from _count(subject, outside)):
        return Measured({_NOT_IN_SET: [], f"{_NOT_IN_SET}.count": 0})
    found = yield from query(
        """SELECT x, count(*) OVER () FROM (SELECT DISTINCT {x} AS x FROM {rows} WHERE {outside})
        ORDER BY x LIMIT {most}""",
        x=x,
        outside=subject.where(outside),
        most=LISTED,
    )
    return Measured({_NOT_IN_SET: [shortened(v) for v, _ in found], f"{_NOT_IN_SET}.count": found[0][1]})


def _missing_from_column(subject: Subject) -> Learning[Measured]:
    column, wanted = subject.column, list(dict.fromkeys(subject.expectation.value_set))
    numbered = [
        expr("{number}, {member}", number=number, member=member)
        for number, value in enumerate(wanted)
        if (member := values.member_of(column, value))
    ]
    template = """SELECT number FROM (VALUES {numbered}) AS wanted(number, member)
        WHERE member IN (SELECT x FROM (SELECT DISTINCT {x} AS x FROM {rows} WHERE {listed}))"""
    parts = {"x": values.comparable(column), "listed": subject.where(values.is_in(column, wanted))}
    found = set((yield from query(template, numbered=numbered, **parts))) if numbered else set()
    missing = [value for number, value in enumerate(wanted) if (number,) not in found]
    return Measured({_MISSING: missing[:LISTED], f"{_MISSING}.count": len(missing)})


def _most_common(subject: Subject) -> Learning[Measured]:
    column = subject.column
    found = yield from query(
        """SELECT x, listed FROM (
            SELECT {x} AS x, {listed} AS listed, count(*) AS n, max(count(*)) OVER () AS most
            FROM {rows} WHERE {present} GROUP BY 1, 2)
        WHERE n = most ORDER BY listed DESC, x LIMIT {most}""",
        x=column.value,
        listed=values.is_in(column, subject.expectation.value_set),
        present=subject.where(values.is_present(column)),
        most=LISTED,
    )
    listed = [shortened(value) for value, is_listed in found if is_listed]
    return Measured({"column.most_common_value": [shortened(v) for v, _ in found]}, {"value_set": listed})


_VALUES: dict[str, Callable[[Subject], Learning[Any]]] = {
    "table.row_count": statistics.rows,
    "column.min": lambda subject: _extreme(subject, "min"),
    "column.max": lambda subject: _extreme(subject, "max"),
    "column.sum": statistics.total,
    "column.mean": _mean,
    "column.standard_deviation": statistics.deviation,
    "column.median": _median,
    "column.quantile_values": _quantiles,
    "column.distinct_values.count": _distinct,
    "column.unique_proportion": lambda subject: _share(_distinct(subject), statistics.present(subject)),
    "column.non_null_proportion": lambda subject: _share(
        statistics.present(subject), statistics.rows(subject)
    ),
}
_METRICS: dict[str, Callable[[Subject], Learning[Measured]]] = {
    _NOT_IN_SET: _not_in_set,
    _MISSING: _missing_from_column,
    "column.most_common_value": _most_common,
}
_WITH_THEIR_LIST = (f"{_NOT_IN_SET}.count", f"{_MISSING}.count")
