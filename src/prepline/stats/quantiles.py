"""Exact quantiles in bounded memory. `x` is a double that is finite or missing, such as `Column.finite`."""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from prepline.sql import TRUE, Sql, any_of, case, expr, sql
from prepline.stats.asks import Learning, aggregate, query

# Up to this many values the engine may hold them all.
SORTED_AT_ONCE = 200_000
_BUCKETS = 4096
_ROWS_FOR_A_GUESS = 100_000


@dataclass(frozen=True)
class Run:
    """A run of equal values in sorted order, with the values beside it."""

    value: float
    start: int
    end: int
    """The value holds the places from `start` up to, but without, `end`."""
    previous: float | None
    following: float | None


def quantiles(x: Sql, shares: Sequence[float]) -> Learning[list[float] | None]:
    """Linearly interpolated, as NumPy's default. None where there is no value."""
    count, low, high = yield from extent(x)
    if not count:
        return None
    if count <= SORTED_AT_ONCE:
        listed = sql("quantile_cont({x}, [{shares}])", x=x, shares=[float(share) for share in shares])
        return (yield from aggregate(listed))[0] if shares else []
    positions = [share * (count - 1) for share in shares]
    ranks = {rank for position in positions for rank in (math.floor(position), math.ceil(position))}
    if (yield from repeats_much(x)):
        found = {rank: run.value for rank, run in (yield from counted_runs(x, ranks, TRUE)).items()}
    else:
        found = yield from values_at(x, ranks, low, high)
    return [_between(found[math.floor(p)], found[math.ceil(p)], p % 1) for p in positions]


def extent(x: Sql) -> Learning[tuple[int, float, float]]:
    """The count, the least and the greatest value."""
    count, low, high = yield from aggregate(*(sql(f"{f}({{x}})", x=x) for f in ("count", "min", "max")))
    return count, low, high


def repeats_much(x: Sql) -> Learning[bool]:
    """A guess from the first rows at whether there are few distinct values. It only chooses the quicker way."""
    [(single, rows)] = yield from query(
        """SELECT count(CASE WHEN size = 1 THEN 1 END), sum(size) FROM (
            SELECT count(*) AS size FROM (SELECT {x} AS v FROM {rows} LIMIT {first}) WHERE v IS NOT NULL GROUP BY v
        )""",
        x=x,
        first=_ROWS_FOR_A_GUESS,
    )
    return single * 2 < (rows or 0)


def counted_runs(x: Sql, ranks: Collection[int], among: Sql) -> Learning[dict[int, Run]]:
    """The run at each rank, found by sorting the distinct values `v` for which `among` holds."""
    # The test of `size` keeps the filter above the grouping. Below it, `x` would be worked out twice.
    found = yield from query(
        """SELECT place, v, upto - size, upto, previous, following FROM (
            SELECT v, size, CAST(sum(size) OVER (ORDER BY v ROWS UNBOUNDED PRECEDING) AS BIGINT) AS upto,
                lag(v) OVER (ORDER BY v) AS previous, lead(v) OVER (ORDER BY v) AS following
            FROM (
                SELECT v, count(*) AS size FROM (SELECT {x} AS v FROM {rows}) WHERE {among} GROUP BY v
            ) WHERE v IS NOT NULL OR size = 0
        ) JOIN (VALUES {places}) AS wanted(place) ON place >= upto - size AND place < upto""",
        x=x,
        among=among,
        places=[expr("{rank}", rank=rank) for rank in sorted(ranks)],
    )
    return {place: Run(*run) for place, *run in found}


def values_at(x: Sql, ranks: Iterable[int], low: float, high: float) -> Learning[dict[int, float]]:
    """The values at these places (from 0) in sorted order, given the least and the greatest.

    Each scan counts the values in thousands of buckets and narrows in on the buckets that hold a wanted
    rank, until such a bucket holds one value. Nothing is sorted.
    """
    found: dict[int, float] = {}
    # By range of values: how many values lie below it, and the ranks inside it.
    searching = {(low, high): (0, sorted(ranks))}
    while True:
        for (least, greatest), (_, wanted) in searching.items():
            if least == greatest:
                found |= dict.fromkeys(wanted, least)
        ranges = sorted(bounds for bounds in searching if bounds[0] < bounds[1])
        if not ranges:
            return found
        buckets = yield from _count_buckets(x, ranges)
        narrowed: dict[tuple[float, float], tuple[int, list[int]]] = {}
        for bounds, parts in zip(ranges, buckets, strict=True):
            below, wanted = searching[bounds]
            starts = list(accumulate((count for count, _, _ in parts), initial=below))
            for rank in wanted:
                index = bisect_right(starts, rank) - 1
                narrowed.setdefault(parts[index][1:], (starts[index], []))[1].append(rank)
        searching = narrowed


def _count_buckets(
    x: Sql, ranges: Sequence[tuple[float, float]]
) -> Learning[list[list[tuple[int, float, float]]]]:
    """For each range its buckets in order, each with its count and its least and greatest value."""
    inside = [sql("v BETWEEN {low} AND {high}", low=low, high=high) for low, high in ranges]
    numbers = [
        sql(
            "{first} + floor({share} * {buckets})",
            first=2 * _BUCKETS * i,
            share=share_of_range(*r),
            buckets=_BUCKETS,
        )
        for i, r in enumerate(ranges)
    ]
    counted = yield from query(
        """SELECT CAST({bucket} AS INTEGER) AS bucket, count(*), min(v), max(v)
        FROM (SELECT {x} AS v FROM {rows}) WHERE {inside} GROUP BY 1 ORDER BY 1""",
        bucket=case(zip(inside, numbers, strict=True)),
        x=x,
        inside=any_of(inside),
    )
    buckets: list[list[tuple[int, float, float]]] = [[] for _ in ranges]
    for bucket, count, least, greatest in counted:
        buckets[bucket // (2 * _BUCKETS)].append((count, least, greatest))
    return buckets


def share_of_range(low: float, high: float) -> Sql:
    """Where the column `v` lies between the two, from 0 to 1."""
    if math.isinf(high - low):
        return sql("(v / 2 - {low}) / {span}", low=low / 2, span=high / 2 - low / 2)
    return sql("(v - {low}) / {span}", low=low, span=high - low)


def _between(low: float, high: float, share: float) -> float:
    return low if low == high else low * (1 - share) + high * share
