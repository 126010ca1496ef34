"""Columns of numbers and times: quantiles, a histogram, outliers."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from prepline.columns import FLOAT_TYPES, Column, Kind
from prepline.engines import Relation
from prepline.profiling.findings import ColumnProfile, Frequency, Histogram, Outliers
from prepline.profiling.tallies import TOP_VALUES, by_place, is_placeholder_time, suspicious_end, tally
from prepline.sql import Sql, case, cast, expr, sql
from prepline.stats.distributions import number_bins

PERCENTILES = (1, 5, 25, 50, 75, 95, 99)
_EXACT_AS_DOUBLE = 2**53
_DAY = 86_400
_EPOCH = datetime(1970, 1, 1)
_FENCE = 1.5
_POINTS = 21


def describe_measures(rows: Relation, columns: Sequence[ColumnProfile]) -> list[ColumnProfile]:
    counts = tally(rows, columns, _position)
    described = _with_counts(counts, columns)
    finite = counts.where(sql("x IS NOT NULL"))
    percentiles = _percentiles(finite, described)
    return _with_distributions(finite, described, percentiles) if percentiles else described


def _position(v: Column) -> Sql:
    """`x` is the value as a double, and `exact` is its text if a double cannot hold it."""
    x = v.finite if v.kind is Kind.NUMBER else case([(sql("isfinite(v)"), sql("epoch(v)"))])
    if v.kind is Kind.TIME:
        # Python's calendar has only the years 1 to 9999.
        inexact = sql("coalesce({x} NOT BETWEEN -62135596800 AND 253402300799, TRUE)", x=x)
    elif v.type in FLOAT_TYPES:
        inexact = sql("isinf(v)")
    else:
        inexact = sql("abs({x}) >= {most}", x=x, most=_EXACT_AS_DOUBLE)
    return sql("{x} AS x, {exact} AS exact", x=x, exact=case([(inexact, cast(v.sql, "VARCHAR"))]))


def _with_counts(counts: Relation, columns: Sequence[ColumnProfile]) -> list[ColumnProfile]:
    found = counts.fetch(
        """SELECT place, sum(n), count(*), sum(CASE WHEN x IS NULL THEN n ELSE 0 END),
            sum(CASE WHEN x = 0 THEN n ELSE 0 END), fsum(x / {unit} * n), max(n),
            min(x, 2), max(x, 2)
        FROM {rows} GROUP BY place""",
        unit=2.0**40,
    )
    described, wanted = list(columns), []
    for place, present, distinct, infinite, zeros, total, most, lowest, highest in found:
        one = replace(columns[place], present=present, distinct=distinct, infinite=infinite)
        if one.kind is Kind.NUMBER and lowest:
            one = replace(one, zeros=zeros, mean=total / (present - infinite) * 2.0**40)
        described[place] = one
        # Where no value repeats, none is more frequent than another.
        wanted.append((place, most > 1 or distinct <= TOP_VALUES, *_two(lowest), *_two(highest)))
    return _with_values(counts, described, wanted) if wanted else described


def _two(ends: list[float] | None) -> tuple[Sql, Sql]:
    return cast(ends[0] if ends else None, "DOUBLE"), cast(ends[-1] if ends else None, "DOUBLE")


def _with_values(
    counts: Relation, columns: Sequence[ColumnProfile], wanted: list[tuple[Any, ...]]
) -> list[ColumnProfile]:
    """The most frequent values, and the two at each end."""
    limits = sql(
        "(VALUES {rows}) AS w (place, ranked, least, second, greatest, last_but_one)",
        rows=[expr("{row}", row=row) for row in wanted],
    )
    ends = counts.fetch(
        """SELECT place, x, exact, n FROM {rows} JOIN {limits} USING (place)
        WHERE x IN (least, second, greatest, last_but_one) ORDER BY place, x, TRY_CAST(exact AS HUGEINT)""",
        limits=limits,
    )
    top = counts.fetch(
        """SELECT place, min(struct_pack(rank := -n, x, exact), {most}) FROM {rows} JOIN {limits} USING (place)
        WHERE ranked GROUP BY place""",
        limits=limits,
        most=TOP_VALUES,
    )
    described = list(columns)
    for place, values in top:
        one = described[place]
        frequent = [Frequency(_value(one, v["x"], v["exact"]), -v["rank"]) for v in values]
        described[place] = replace(one, top=frequent)
    for place, values in by_place(ends).items():
        described[place] = _with_ends(described[place], values)
    return described


def _with_ends(one: ColumnProfile, values: Sequence[tuple[Any, ...]]) -> ColumnProfile:
    """Adds the least and the greatest value, and lists either as a marker if it seems to stand for null."""
    first, last = (Frequency(_value(one, x, exact), n) for x, exact, n in (values[0], values[-1]))
    plain = [Frequency(x, n) for x, _, n in values]
    markers = []
    for end, inward in ((first, plain), (last, plain[::-1])):
        suspicious = is_placeholder_time(end) if one.kind is Kind.TIME else suspicious_end(one, inward)
        if suspicious and end not in markers:
            markers.append(end)
    return replace(one, min=first.value, max=last.value, markers=markers)


def _percentiles(counts: Relation, columns: Sequence[ColumnProfile]) -> dict[int, list[float]]:
    """By place, the 101 percentiles, interpolated. Only the values around their ranks come into Python."""
    sizes = [one.present - one.infinite for one in columns]
    near = counts.fetch(
        """SELECT place, upto, x FROM (
            SELECT place, x, n, 100 / greatest([{sizes}][place + 1] - 1, 1) AS step,
                CAST(sum(n) OVER (PARTITION BY place ORDER BY x ROWS UNBOUNDED PRECEDING) AS DOUBLE) AS upto
            FROM {rows}
        ) WHERE floor((upto - n - 2) * step) <> floor((upto + 1) * step) ORDER BY place, upto""",
        sizes=sizes,
    )
    found: dict[int, list[float]] = {}
    for place, values in by_place(near).items():
        ends, xs = zip(*values, strict=True)
        found[place] = []
        for percent in range(101):
            rank, part = divmod(percent * (sizes[place] - 1), 100)
            low, high = (xs[bisect_right(ends, at)] for at in (rank, rank + (part > 0)))
            found[place].append(low if low == high else low * (1 - part / 100) + high * (part / 100))
    return found


def _with_distributions(
    counts: Relation, columns: Sequence[ColumnProfile], percentiles: dict[int, list[float]]
) -> list[ColumnProfile]:
    cuts = {place: _cuts(columns[place], points) for place, points in percentiles.items()}
    units = {place: max(abs(points[0]), abs(points[-1])) or 1.0 for place, points in percentiles.items()}
    fences = {place: _fences(points) for place, points in percentiles.items()}
    steps = {place: own[1] - own[0] if own[1:] else units[place] for place, own in cuts.items()}
    frames = [
        (place, own[0], steps[place], len(own), *fences[place], float(columns[place].mean or 0), units[place])
        for place, own in cuts.items()
    ]
    found = counts.fetch(
        """SELECT place, CAST(least(greatest(floor((x - first) / step + 1e-9) + 1, 0), cuts) AS INTEGER),
            sum(n), sum(CASE WHEN x < low OR x > high THEN n ELSE 0 END),
            fsum((x / unit - mean / unit) * (x / unit - mean / unit) * n)
        FROM {rows} JOIN (VALUES {frames}) AS f (place, first, step, cuts, low, high, mean, unit) USING (place)
        GROUP BY 1, 2""",
        frames=[expr("{frame}", frame=frame) for frame in frames],
    )
    described = list(columns)
    for place, bins in by_place(found).items():
        one, sizes, (low, high) = columns[place], {index: n for index, n, _, _ in bins}, fences[place]
        quantiles = {f"p{percent}": _value(one, percentiles[place][percent]) for percent in PERCENTILES}
        if one.distinct > TOP_VALUES:
            heights = [sizes.get(index, 0) for index in range(len(cuts[place]) + 1)]
            one = replace(one, histogram=Histogram([_value(one, cut) for cut in cuts[place]], heights))
        if one.kind is Kind.NUMBER:
            deviation = units[place] * math.sqrt(math.fsum(b[3] for b in bins) / sum(sizes.values()))
            outliers = Outliers(low, high, sum(b[2] for b in bins)) if low < high else None
            one = replace(one, deviation=deviation, outliers=outliers)
        described[place] = replace(one, quantiles=quantiles)
    return described


def _fences(percentiles: Sequence[float]) -> tuple[float, float]:
    low, high = percentiles[25], percentiles[75]
    return low - _FENCE * (high - low), high + _FENCE * (high - low)


def _cuts(one: ColumnProfile, percentiles: Sequence[float]) -> list[float]:
    """Round and evenly spaced, over the bulk of the values."""
    tail = 1 if one.present >= 200 and percentiles[1] < percentiles[99] else 0
    low, high = percentiles[tail], percentiles[-1 - tail]
    in_days = one.type == "DATE" or (one.kind is Kind.TIME and high - low >= _POINTS * _DAY)
    unit = _DAY if in_days else 1
    points = [(low * (1 - i / _POINTS) + high * (i / _POINTS)) / unit for i in range(_POINTS + 1)]
    bins = number_bins([sorted(points)], least_step=float(one.column.is_whole or in_days))
    return [float(cut * unit) for cut in bins.get("cuts", [high / unit])]


def _value(one: ColumnProfile, x: float, exact: str | None = None) -> Any:
    if exact is not None:
        return int(exact) if one.column.is_whole else exact
    if one.kind is Kind.NUMBER:
        return int(x) if one.column.is_whole and x.is_integer() else x
    earliest, latest = ((end - _EPOCH) // timedelta(seconds=1) for end in (datetime.min, datetime.max))
    timestamp = _EPOCH + timedelta(seconds=min(max(x, earliest), latest))
    return str(timestamp.date() if one.type == "DATE" else timestamp)
