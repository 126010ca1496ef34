"""Histograms, and the distance between two distributions: 0 for the same, 1 for nothing in common.

Numbers and times get the Kolmogorov-Smirnov distance, the greatest difference in the share of rows up to
some value. Text and booleans get the total variation distance, the share of rows that would have to change
their category. Nulls count as one more value, after all others.

Histograms of samples use plain Python, because importing NumPy would cost a small load more than they do.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.sql import Sql, case, cast, sql
from prepline.stats.asks import answer
from prepline.stats.binning import by_bin
from prepline.stats.descriptive import most_frequent

# {"cuts": […]} has bins below, between and above them; {"values": […]} one for each, and one for the rest.
Bins: TypeAlias = dict[str, list[Any]]

_BINS = 20
_LISTED_VALUES = 12
_TAIL = 0.005

# A sample is compared with its table at this many quantiles. Beyond this many categories, the rarest count as one.
_QUANTILES, _CATEGORIES = 32, 100
_LONGEST_VALUE = 60
# Twice the largest sample, whose size is only approximate.
_MOST_FETCHED = 10_000
# A distance of 0.2 means that a fifth of the rows would have to move.
_LEAST_DRIFT = 0.2
# For the two-sample Kolmogorov-Smirnov test at a significance level of 0.001.
_KS_CRITICAL_VALUE = 1.95


def number_bins(samples: Sequence[Sequence[float]], least_step: float = 0) -> Bins:
    """For sorted samples together. The outer bins are open, so that outliers do not squeeze the rest."""
    distinct = set[float]().union(*samples)
    if len(distinct) <= _LISTED_VALUES:
        return {"values": sorted(distinct)}
    ends = [end for sample in samples if sample for end in _bulk(sample)]
    low, high = (min(ends), max(ends)) if min(ends) < max(ends) else (min(distinct), max(distinct))
    step = max(_round_above(high / _BINS - low / _BINS), least_step)
    places = range(math.floor(low / step) + 1, math.floor(high / step) + 1)
    return {"cuts": sorted({float(f"{place * step:.15g}") for place in places}) or [high]}


def text_bins(samples: Sequence[Sequence[str]], most: int = _LISTED_VALUES) -> Bins:
    """The most frequent values. If there are many, those that occur once are left out."""
    tallies = [Counter(sample) for sample in samples]
    many = any(len(tally) > _LISTED_VALUES for tally in tallies)
    ranked = [(-count, value) for tally in tallies for value, count in tally.items() if count > many]
    return {"values": list(dict.fromkeys(value for _, value in sorted(ranked)))[:most]}


def counts_in(bins: Bins, sample: Sequence[Any]) -> list[int]:
    """For `cuts`, the sample is sorted."""
    if "cuts" in bins:
        places = [0, *(bisect_left(sample, cut) for cut in bins["cuts"]), len(sample)]
        return [end - start for start, end in pairwise(places)]
    tally = Counter(sample)
    listed = [tally[value] for value in bins["values"]]
    return [*listed, len(sample) - sum(listed)]


def share_an_axis(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether each of two sorted samples would fill a fair part of a histogram of both."""
    if not (first and second):
        return False
    (a, b), (c, d) = _bulk(first), _bulk(second)
    return min(b - a, d - c) >= (max(b, d) - min(a, c)) / 4


def _bulk(sample: Sequence[float]) -> tuple[float, float]:
    tail = int(len(sample) * _TAIL)
    return sample[tail], sample[-1 - tail]


def _round_above(width: float) -> float:
    unit = 10.0 ** math.floor(math.log10(max(width, 1e-300)))
    return next((unit * factor for factor in (1, 2, 5) if unit * factor >= width), unit * 10)


@dataclass(frozen=True)
class SampledColumn:
    column: Column
    rows: int
    values: list[Any]
    """Without the nulls. Numbers and times are sorted, and times are seconds since 1970."""

    @property
    def nulls(self) -> int:
        return self.rows - len(self.values)

    def counts(self, bins: Bins) -> list[int]:
        """The rows in each bin, and then the nulls."""
        return [*counts_in(bins, self.values), self.nulls]

    def drift_from(self, bins: Bins, counts: Sequence[int]) -> float:
        """The distance from a baseline that had these `counts`."""
        return round(distance(self.counts(bins), counts, ordered=_is_ordered(self.column)), 4)

    def finest_bins(self) -> Bins:
        """A bin for each value and for each interval between two, or for each category that repeats."""
        if not _is_ordered(self.column):
            return text_bins([self.values], _CATEGORIES)
        return {"cuts": sorted({cut for v in self.values for cut in (v, math.nextafter(v, math.inf))})}


def fetch_columns(sample: Relation, wanted: Sequence[str]) -> dict[str, SampledColumn]:
    """Brings a sample into Python. NaN and infinities count as nulls, and long text is cut short."""
    if not (columns := [Column(column, sample.types[column]) for column in wanted]):
        return {}
    found = sample.fetch(
        "SELECT {values} FROM {rows} LIMIT {most}", values=[*map(_compared, columns)], most=_MOST_FETCHED
    )
    sampled = {}
    for column, cells in zip(columns, list(zip(*found, strict=True)) or [()] * len(columns), strict=True):
        values = [cell for cell in cells if cell is not None]
        sampled[column.name] = SampledColumn(
            column, len(found), sorted(values) if _is_ordered(column) else values
        )
    return sampled


def is_drift(found: float, rows: int, baseline_rows: int) -> bool:
    """Whether a distance is both large and more than sampling noise."""
    noise = _KS_CRITICAL_VALUE * math.sqrt(1 / max(1, rows) + 1 / max(1, baseline_rows))
    return found > max(_LEAST_DRIFT, noise)


def distance(ours: Sequence[float], theirs: Sequence[float], *, ordered: bool) -> float:
    """Between counts or shares in the same bins: Kolmogorov-Smirnov if `ordered`, else total variation."""
    our_total, their_total = sum(ours), sum(theirs)
    differences = [a / our_total - b / their_total for a, b in zip(ours, theirs, strict=True)]
    return max(map(abs, accumulate(differences))) if ordered else sum(map(abs, differences)) / 2


def sample_distance(sample: Relation, table: Relation, spelling: str) -> float | None:
    """How well a sample represents its table, counted in the engine. None without rows, and for nested types."""
    if (column := table.column(spelling)).kind is Kind.OTHER:
        return None
    if _is_ordered(column):
        points = _quantile_points(sample, column)
    else:
        # A value that occurs once says nothing about a distribution: no two sets of names or ids are alike.
        points = answer(most_frequent(cast(column.sql, "VARCHAR"), _CATEGORIES, least_count=2), table)
    ours, theirs = (_counts_at(rows, column, points) for rows in (sample, table))
    return round(distance(ours, theirs, ordered=_is_ordered(column)), 12) if any(ours) else None


def _is_ordered(column: Column) -> bool:
    return column.kind in (Kind.NUMBER, Kind.TIME)


def _position(column: Column) -> Sql:
    return column.finite if column.kind is Kind.NUMBER else sql("epoch({x})", x=column.sql)


def _compared(column: Column) -> Sql:
    if _is_ordered(column):
        return _position(column)
    return sql("left({x}, {most})", x=cast(column.sql, "VARCHAR"), most=_LONGEST_VALUE)


def _quantile_points(rows: Relation, column: Column) -> list[Any]:
    found = rows.fetch(
        """SELECT DISTINCT max(v) FROM (
            SELECT v, ntile({parts}) OVER (ORDER BY v) AS part FROM (SELECT {x} AS v FROM {rows})
            WHERE v IS NOT NULL
        ) GROUP BY part ORDER BY 1""",
        x=_position(column),
        parts=_QUANTILES,
    )
    return [value for (value,) in found]


def _counts_at(rows: Relation, column: Column, points: Sequence[Any]) -> list[int]:
    """The rows at and between the points, or in each category, and then the nulls."""
    if _is_ordered(column):
        x, place = _position(column), by_bin(Sql("v"), points, range(len(points) + 1))
        # Cell 2i + 1 is point i, and cell 2i is the interval below it.
        template = "2 * place - CASE WHEN v = list_extract([{at}], place + 1) THEN 1 ELSE 0 END"
        cell, cells = sql(template, at=[cast(None, "DOUBLE"), *points]), 2 * len(points) + 1
    else:
        tests = [(sql("v = {point}", point=point), index) for index, point in enumerate(points)]
        x, place = cast(column.sql, "VARCHAR"), case(tests, len(points))
        cell, cells = Sql("place"), len(points) + 1
    found = rows.fetch(
        "SELECT {cell}, count(*) FROM (SELECT v, {place} AS place FROM (SELECT {x} AS v FROM {rows})) GROUP BY 1",
        cell=case([(Sql("v IS NULL"), cells)], cell),
        place=place,
        x=x,
    )
    counts = dict(found)
    return [counts.get(index, 0) for index in range(cells + 1)]
