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
from itertools import accumulate, pairwise
from typing import Any, TypeAlias, TypedDict

from prepline.columns import Column, Kind
from prepline.engines import Relation
from prepline.sql import Sql, case, cast, sql
from prepline.stats.asks import Learning, answer, query
from prepline.stats.binning import by_bin
from prepline.stats.descriptive import most_frequent

# {"cuts": […]} has bins below, between and above them; {"values": […]} one for each, and one for the rest.
Bins: TypeAlias = dict[str, list[Any]]

_BINS = 20
_LISTED_VALUES = 12
_TAIL = 0.005

# Numbers are compared at this many quantiles. Beyond this many categories, the rarest count as one.
POINTS = 32
CATEGORIES = 100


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


def text_bins(samples: Sequence[Sequence[str]]) -> Bins:
    """The most frequent values. Among many, one that was seen once says nothing."""
    tallies = [Counter(sample) for sample in samples]
    many = any(len(tally) > _LISTED_VALUES for tally in tallies)
    ranked = [(-count, value) for tally in tallies for value, count in tally.items() if count > many]
    return {"values": list(dict.fromkeys(value for _, value in sorted(ranked)))[:_LISTED_VALUES]}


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


class Distribution(TypedDict):
    ordered: bool
    points: list[Any]
    """Values of the column: keep them out of reports if it is sensitive."""
    shares: list[float]


def distance(ours: Sequence[float], theirs: Sequence[float], *, ordered: bool) -> float:
    """Between counts or shares in the same bins: Kolmogorov-Smirnov if `ordered`, else total variation."""
    our_total, their_total = sum(ours), sum(theirs)
    differences = [a / our_total - b / their_total for a, b in zip(ours, theirs, strict=True)]
    return max(map(abs, accumulate(differences))) if ordered else sum(map(abs, differences)) / 2


def distribution_of(column: Column) -> Learning[Distribution | None]:
    """None without rows, and for lists, structs and the like."""
    if column.kind is Kind.OTHER:
        return None
    ordered = _is_ordered(column)
    points = yield from (_quantile_points(column) if ordered else _frequent_values(column))
    shares = yield from _shares(column, points)
    return Distribution(ordered=ordered, points=points, shares=shares) if shares else None


def distance_from(reference: Distribution | None, column: Column) -> Learning[float | None]:
    """None where either side has no rows, or the column is no longer of a kind that compares."""
    if reference is None or column.kind is Kind.OTHER or reference["ordered"] != _is_ordered(column):
        return None
    if not (shares := (yield from _shares(column, reference["points"]))):
        return None
    return round(distance(shares, reference["shares"], ordered=reference["ordered"]), 12)


def sample_distance(sample: Relation, table: Relation, spelling: str) -> float | None:
    column = table.column(spelling)
    # Quantiles are cheaper in the sample. Which categories recur, only the table can tell.
    first, second = (sample, table) if _is_ordered(column) else (table, sample)
    return answer(distance_from(answer(distribution_of(column), first), column), second)


def _is_ordered(column: Column) -> bool:
    return column.kind in (Kind.NUMBER, Kind.TIME)


def _position(column: Column) -> Sql:
    return column.finite if column.kind is Kind.NUMBER else sql("epoch({x})", x=column.sql)


def _quantile_points(column: Column) -> Learning[list[Any]]:
    found = yield from query(
        """SELECT DISTINCT max(v) FROM (
            SELECT v, ntile({parts}) OVER (ORDER BY v) AS part FROM (SELECT {x} AS v FROM {rows})
            WHERE v IS NOT NULL
        ) GROUP BY part ORDER BY 1""",
        x=_position(column),
        parts=POINTS,
    )
    return [value for (value,) in found]


def _frequent_values(column: Column) -> Learning[list[Any]]:
    """A value that occurs once says nothing about a distribution: no two sets of names or ids are alike."""
    return most_frequent(cast(column.sql, "VARCHAR"), CATEGORIES, least_count=2)


def _shares(column: Column, points: Sequence[Any]) -> Learning[list[float]]:
    """The share of the rows in each cell, with nulls in the last. Empty if there are no rows."""
    if _is_ordered(column):
        # 2i + 1 at point i, and 2i in the stretch below it.
        x, place, cells = (
            _position(column),
            by_bin(Sql("v"), points, range(len(points) + 1)),
            2 * len(points) + 1,
        )
        cell = sql(
            "2 * place - CASE WHEN v = list_extract([{at}], place + 1) THEN 1 ELSE 0 END",
            at=[cast(None, "DOUBLE"), *points],
        )
    else:
        tests = [(sql("v = {point}", point=point), index) for index, point in enumerate(points)]
        x, place, cells = cast(column.sql, "VARCHAR"), case(tests, len(points)), len(points) + 1
        cell = Sql("place")
    found = yield from query(
        "SELECT {cell}, count(*) FROM (SELECT v, {place} AS place FROM (SELECT {x} AS v FROM {rows})) GROUP BY 1",
        cell=case([(Sql("v IS NULL"), cells)], cell),
        place=place,
        x=x,
    )
    counts, rows = dict(found), sum(count for _, count in found)
    return [counts.get(index, 0) / rows for index in range(cells + 1)] if rows else []
