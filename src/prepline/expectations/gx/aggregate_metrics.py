"""The metrics of a whole column or table. As in pandas, NaN is skipped and infinities count."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from prepline.columns import FLOAT_TYPES, Kind
from prepline.expectations.evaluator import MAX_LISTED, shortened
from prepline.expectations.gx import values
from prepline.expectations.gx.domain import Domain, NotCompiled
from prepline.sql import Sql, cast, expr, sql
from prepline.stats.asks import Learning, aggregate, query, together
from prepline.stats.quantiles import extent, quantiles, values_at

_NOT_IN_SET = "column.distinct_values.not_in_set"
_MISSING = "column.distinct_values.missing_from_column"


@dataclass
class Measured:
    metrics: dict[str, Any]
    arguments: dict[str, Any] = field(default_factory=dict)
    """The expectation's arguments, converted so that they can be compared with the metrics."""
    saw_values: bool = True


def measure(domain: Domain) -> Learning[Measured]:
    wanted = [metric for metric in domain.expectation.metric_dependencies if metric not in _LIST_COUNTS]
    if not wanted or not all(metric in _METRICS or metric in _VALUES for metric in wanted):
        raise NotCompiled
    *parts, seen = yield from together([*(_metric(domain, metric) for metric in wanted), _saw_values(domain)])
    return Measured(
        {key: value for part in parts for key, value in part.metrics.items()},
        {key: value for part in parts for key, value in part.arguments.items()},
        seen,
    )


def _saw_values(domain: Domain) -> Learning[Any]:
    """A count of rows or of nulls is a valid result even where the column has no value."""
    metric = domain.expectation.metric_dependencies[0]
    if metric == "table.row_count":
        return True
    counted = row_count if metric == "column.non_null_proportion" else value_count
    return (yield from counted(domain)) > 0


def _metric(domain: Domain, metric: str) -> Learning[Any]:
    if metric in _METRICS:
        return (yield from _METRICS[metric](domain))
    value = yield from _VALUES[metric](domain)
    limits = {key: getattr(domain.expectation, key, None) for key in ("min_value", "max_value")}
    limits = {key: limit for key, limit in limits.items() if limit is not None}
    if not isinstance(value, date):
        return Measured({metric: float(value) if isinstance(value, Decimal) else value})
    if all(type(limit) is date for limit in [value, *limits.values()]):
        return Measured({metric: value})
    if non_dates := [limit for limit in limits.values() if not isinstance(limit, date)]:
        raise values.mismatch(domain.column, non_dates[0])
    # Python will not compare dates, timestamps and timestamps with a zone with each other.
    return Measured(
        {metric: values.as_datetime(value)}, {k: values.as_datetime(v) for k, v in limits.items()}
    )


def row_count(domain: Domain) -> Learning[int]:
    return (yield from aggregate(domain.count()))[0]


def value_count(domain: Domain) -> Learning[int]:
    """The number of non-null values. A finite sum proves that none is NaN, and is cheaper than `isnan`."""
    x = domain.within(domain.column.sql)
    if domain.column.type not in FLOAT_TYPES:
        return (yield from aggregate(sql("count({x})", x=x)))[0]
    count, added = yield from aggregate(sql("count({x})", x=x), sql("sum({x})", x=x))
    if not count or math.isfinite(added):
        return count
    return (yield from aggregate(domain.count(values.is_present(domain.column))))[0]


def _sum(domain: Domain) -> Learning[float]:
    if domain.column.type in FLOAT_TYPES:
        return (yield from _float_aggregate(domain, "fsum")) or 0
    values.require_numbers(domain.column)
    (exact,) = yield from aggregate(sql("sum({x})", x=domain.within(values.comparable(domain.column))))
    return exact or 0


def mean(domain: Domain) -> Learning[float | None]:
    return _float_aggregate(domain, "favg")


def deviation(domain: Domain) -> Learning[float | None]:
    """The sample standard deviation, or None if there is an infinity, on which engines raise an error."""
    values.require_numbers(domain.column)
    spread = aggregate(sql("stddev_samp({x})", x=domain.within(domain.column.finite)))
    learnings: list[Learning[Any]] = [spread, _float_aggregate(domain, "sum")]
    (found,), added = yield from together(learnings)
    return None if added and not math.isfinite(added) else found


def _float_aggregate(domain: Domain, function: str) -> Learning[float | None]:
    """A sum or mean without NaN. Values are filtered only if the plain aggregate is not finite."""
    values.require_numbers(domain.column)
    x = domain.within(domain.column.double)
    (unfiltered,) = yield from aggregate(sql("{function}({x})", function=Sql(function), x=x))
    if unfiltered is None or math.isfinite(unfiltered):
        return unfiltered
    found, infinite = yield from aggregate(
        sql("{function}({x})", function=Sql(function), x=domain.within(domain.column.finite)),
        sql("sum(CASE WHEN isinf({x}) THEN {x} END)", x=x),
    )
    return infinite or found


def column_quantiles(
    domain: Domain, shares: Sequence[float], interpolation: str
) -> Learning[list[float | None]]:
    values.require_numbers(domain.column)
    x = domain.within(domain.column.finite)
    learnings: list[Learning[Any]] = [extent(x), _count_infinities(domain)]
    (count, low, high), (below, above) = yield from together(learnings)
    if not (last := below + count + above):
        return [None] * len(shares)
    places = [_position(share * (last - 1), interpolation) for share in shares]
    ranks = {rank for place in places for rank in (math.floor(place), math.ceil(place))}
    finite = [rank - below for rank in ranks if below <= rank < below + count]
    found = (yield from values_at(x, finite, low, high)) if finite else {}
    ranked = {rank: found.get(rank - below, -math.inf if rank < below else math.inf) for rank in ranks}
    return [_interpolate(ranked[math.floor(place)], ranked[math.ceil(place)], place % 1) for place in places]


def _count_infinities(domain: Domain) -> Learning[Sequence[int]]:
    if domain.column.type not in FLOAT_TYPES:
        return 0, 0
    tests = (expr("{x} = {end}", x=domain.column.sql, end=end) for end in (-math.inf, math.inf))
    return (yield from aggregate(*map(domain.count, tests)))


def _position(exact: float, interpolation: str) -> float:
    lower, higher = math.floor(exact), math.ceil(exact)
    places = {"nearest": round(exact), "lower": lower, "higher": higher, "midpoint": (lower + higher) / 2}
    return places.get(interpolation, exact)


def _interpolate(low: float, high: float, share: float) -> float:
    if low == high:
        return low
    if math.isinf(low) or math.isinf(high) or share == 0.5:
        return (low + high) / 2
    # NumPy's formula, so that the result equals that of pandas to the last digit.
    return low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share)


def _one(aggregated: Sql) -> Learning[Any]:
    return (yield from aggregate(aggregated))[0]


def _distinct(domain: Domain) -> Learning[int]:
    if domain.known_unique:
        return (yield from value_count(domain))
    # A query of its own, so that a wide table's distinct values are not all held at once.
    found = yield from query(
        "SELECT count(*) FROM (SELECT DISTINCT {x} FROM {rows} WHERE {present})",
        x=domain.column.sql,
        present=domain.where(values.is_present(domain.column)),
    )
    return found[0][0]


def _share(part: Learning[int], whole: Learning[int]) -> Learning[float]:
    count, of = yield from together([part, whole])
    return count / of if of else 0


def _extreme(domain: Domain, function: str) -> Learning[Any]:
    column = domain.column
    if column.kind not in (Kind.NUMBER, Kind.BOOLEAN, Kind.TIME):
        raise values.mismatch(column, next((bound for _, bound in values.bounds(domain.expectation)), 0))
    found = sql("{function}({x})", function=Sql(function), x=domain.within(values.comparable(column)))
    if column.type == "FLOAT":
        # Cast through text, so that 0.1 does not become 0.10000000149.
        found = sql("CAST(CAST({found} AS VARCHAR) AS DOUBLE)", found=found)
    return _one(found)


def _median(domain: Domain) -> Learning[float | datetime | None]:
    if domain.column.kind is Kind.TIME:
        found = yield from quantiles(_microseconds(domain), [0.5])
        return _datetime(found[0] if found else None)
    return (yield from column_quantiles(domain, [0.5], "linear"))[0]


def _mean(domain: Domain) -> Learning[float | datetime | None]:
    if domain.column.kind is Kind.TIME:
        return _datetime((yield from _one(sql("favg({x})", x=_microseconds(domain)))))
    return (yield from mean(domain))


def _microseconds(domain: Domain) -> Sql:
    return domain.within(cast(sql("epoch_us({x})", x=cast(domain.column.sql, "TIMESTAMP")), "DOUBLE"))


def _datetime(microseconds: float | None) -> datetime | None:
    return None if microseconds is None else datetime(1970, 1, 1) + timedelta(microseconds=microseconds)


def _quantiles(domain: Domain) -> Learning[list[float | None]]:
    chosen = domain.expectation.allow_relative_error
    interpolation = chosen if isinstance(chosen, str) else "nearest"
    return column_quantiles(domain, domain.expectation.quantile_ranges.quantiles, interpolation)


def _not_in_set(domain: Domain) -> Learning[Measured]:
    x, listed = domain.column.value, values.is_in(domain.column, domain.expectation.value_set)
    outside = expr("{x} IS NOT NULL AND NOT {listed}", x=x, listed=listed)
    if not (yield from _one(domain.count(outside))):
        return Measured({_NOT_IN_SET: [], f"{_NOT_IN_SET}.count": 0})
    found = yield from query(
        """SELECT x, count(*) OVER () FROM (SELECT DISTINCT {x} AS x FROM {rows} WHERE {outside})
        ORDER BY x LIMIT {most}""",
        x=x,
        outside=domain.where(outside),
        most=MAX_LISTED,
    )
    return Measured({_NOT_IN_SET: [shortened(v) for v, _ in found], f"{_NOT_IN_SET}.count": found[0][1]})


def _missing_from_column(domain: Domain) -> Learning[Measured]:
    column, wanted = domain.column, list(dict.fromkeys(domain.expectation.value_set))
    numbered = [
        expr("{number}, {member}", number=number, member=member)
        for number, value in enumerate(wanted)
        if (member := values.member_of(column, value))
    ]
    template = """SELECT number FROM (VALUES {numbered}) AS wanted(number, member)
        WHERE member IN (SELECT x FROM (SELECT DISTINCT {x} AS x FROM {rows} WHERE {listed}))"""
    parts = {"x": values.comparable(column), "listed": domain.where(values.is_in(column, wanted))}
    found = set((yield from query(template, numbered=numbered, **parts))) if numbered else set()
    missing = [value for number, value in enumerate(wanted) if (number,) not in found]
    return Measured({_MISSING: missing[:MAX_LISTED], f"{_MISSING}.count": len(missing)})


def _most_common(domain: Domain) -> Learning[Measured]:
    column = domain.column
    found = yield from query(
        """SELECT x, listed FROM (
            SELECT {x} AS x, {listed} AS listed, count(*) AS n, max(count(*)) OVER () AS most
            FROM {rows} WHERE {present} GROUP BY 1, 2)
        WHERE n = most ORDER BY listed DESC, x LIMIT {most}""",
        x=column.value,
        listed=values.is_in(column, domain.expectation.value_set),
        present=domain.where(values.is_present(column)),
        most=MAX_LISTED,
    )
    listed = [shortened(value) for value, is_listed in found if is_listed]
    return Measured({"column.most_common_value": [shortened(v) for v, _ in found]}, {"value_set": listed})


_VALUES: dict[str, Callable[[Domain], Learning[Any]]] = {
    "table.row_count": row_count,
    "column.min": lambda domain: _extreme(domain, "min"),
    "column.max": lambda domain: _extreme(domain, "max"),
    "column.sum": _sum,
    "column.mean": _mean,
    "column.standard_deviation": deviation,
    "column.median": _median,
    "column.quantile_values": _quantiles,
    "column.distinct_values.count": _distinct,
    "column.unique_proportion": lambda domain: _share(_distinct(domain), value_count(domain)),
    "column.non_null_proportion": lambda domain: _share(value_count(domain), row_count(domain)),
}
_METRICS: dict[str, Callable[[Domain], Learning[Measured]]] = {
    _NOT_IN_SET: _not_in_set,
    _MISSING: _missing_from_column,
    "column.most_common_value": _most_common,
}
# These are computed together with the lists that they count.
_LIST_COUNTS = (f"{_NOT_IN_SET}.count", f"{_MISSING}.count")
