"""Statistics of a column as pandas has them: infinities count, and the deviation is the sample's."""

import math
from collections.abc import Sequence
from typing import Any

from prepline.columns import FLOAT_TYPES
from prepline.expectations.gx.subject import Subject
from prepline.expectations.gx.values import comparable, is_present, require_numbers
from prepline.sql import Sql, expr, sql
from prepline.stats.asks import Learning, aggregate, together
from prepline.stats.quantiles import extent, values_at


def rows(subject: Subject) -> Learning[int]:
    return (yield from aggregate(subject.count()))[0]


def present(subject: Subject) -> Learning[int]:
    """How many values there are. A plain sum shows that none is NaN, for less than testing each."""
    x = subject.within(subject.column.sql)
    if subject.column.type not in FLOAT_TYPES:
        return (yield from aggregate(sql("count({x})", x=x)))[0]
    count, added = yield from aggregate(sql("count({x})", x=x), sql("sum({x})", x=x))
    if not count or math.isfinite(added):
        return count
    return (yield from aggregate(subject.count(is_present(subject.column))))[0]


def total(subject: Subject) -> Learning[float]:
    if subject.column.type in FLOAT_TYPES:
        return (yield from _added(subject, "fsum")) or 0
    require_numbers(subject.column)
    (exact,) = yield from aggregate(sql("sum({x})", x=subject.within(comparable(subject.column))))
    return exact or 0


def mean(subject: Subject) -> Learning[float | None]:
    return _added(subject, "favg")


def deviation(subject: Subject) -> Learning[float | None]:
    """An engine would refuse an infinity."""
    require_numbers(subject.column)
    spread = aggregate(sql("stddev_samp({x})", x=subject.within(subject.column.finite)))
    learnings: list[Learning[Any]] = [spread, _added(subject, "sum")]
    (found,), added = yield from together(learnings)
    return None if added and not math.isfinite(added) else found


def _added(subject: Subject, function: str) -> Learning[float | None]:
    """An infinity or a NaN shows in the result, and only then are the values told apart."""
    require_numbers(subject.column)
    x = subject.within(subject.column.double)
    (plainly,) = yield from aggregate(sql("{function}({x})", function=Sql(function), x=x))
    if plainly is None or math.isfinite(plainly):
        return plainly
    found, infinite = yield from aggregate(
        sql("{function}({x})", function=Sql(function), x=subject.within(subject.column.finite)),
        sql("sum(CASE WHEN isinf({x}) THEN {x} END)", x=x),
    )
    return infinite or found


def quantiles(subject: Subject, shares: Sequence[float], interpolation: str) -> Learning[list[float | None]]:
    require_numbers(subject.column)
    x = subject.within(subject.column.finite)
    learnings: list[Learning[Any]] = [extent(x), _count_infinities(subject)]
    (count, low, high), (below, above) = yield from together(learnings)
    if not (last := below + count + above):
        return [None] * len(shares)
    places = [_place(share * (last - 1), interpolation) for share in shares]
    ranks = {rank for place in places for rank in (math.floor(place), math.ceil(place))}
    finite = [rank - below for rank in ranks if below <= rank < below + count]
    found = (yield from values_at(x, finite, low, high)) if finite else {}
    ranked = {rank: found.get(rank - below, -math.inf if rank < below else math.inf) for rank in ranks}
    return [_between(ranked[math.floor(place)], ranked[math.ceil(place)], place % 1) for place in places]


def _count_infinities(subject: Subject) -> Learning[Sequence[int]]:
    if subject.column.type not in FLOAT_TYPES:
        return 0, 0
    tests = (expr("{x} = {end}", x=subject.column.sql, end=end) for end in (-math.inf, math.inf))
    return (yield from aggregate(*map(subject.count, tests)))


def _place(exact: float, interpolation: str) -> float:
    lower, higher = math.floor(exact), math.ceil(exact)
    places = {"nearest": round(exact), "lower": lower, "higher": higher, "midpoint": (lower + higher) / 2}
    return places.get(interpolation, exact)


def _between(low: float, high: float, share: float) -> float:
    if low == high:
        return low
    if math.isinf(low) or math.isinf(high) or share == 0.5:
        return (low + high) / 2
    # NumPy's own arithmetic, so that a bound is met to the last digit where it is in pandas.
    return low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share)
