"""The searches behind `discretize`. Each gives the cuts of every level of a hierarchy, coarsest first."""

import heapq
import math
import sys
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np

from prepline.columns import Column, Kind
from prepline.errors import DataError
from prepline.sql import Sql, count_where, sql
from prepline.stats import Array
from prepline.stats.asks import Learning, aggregate, query_arrow
from prepline.stats.binning import as_written, between
from prepline.stats.descriptive import MOST_NUMBERED_CLASSES
from prepline.stats.moments import unit_for
from prepline.stats.quantiles import extent
from prepline.stats.v_optimal import Slices, slice_number

_PARTS = {1: 5, 2: 4, 3: 3, 4: 4, 5: 5, 6: 3, 8: 4, 9: 3, 10: 5}
_LARGEST = Fraction(sys.float_info.max)

# Both as in scikit-learn's k-means.
_MOST_ROUNDS = 300
_TOLERANCE = 1e-4


MOST_CLASSES = 1000
# The table of counts, slices by classes, has at most this many cells.
_MOST_CELLS = 1_000_000
# Gains closer than this are a tie, which the lower cut wins.
_ROUNDING = 1e-12


def natural_edges(least: float, low: float, high: float, greatest: float, levels: int) -> list[list[float]]:
    """Each level's edges, the outer two included. `low` and `high` are the 5th and the 95th percentile."""
    bulk = (low, high) if low < high else (least, greatest)
    edges = _reaching(_round_edges(*map(as_written, bulk)), as_written(least), as_written(greatest))
    hierarchy = [edges]
    while len(hierarchy) < levels:
        edges = sorted({*edges, *(cut for ends in pairwise(edges) for cut in _parted(*ends))})
        hierarchy.append(edges)
    return [sorted({float(min(max(edge, -_LARGEST), _LARGEST)) for edge in level}) for level in hierarchy]


def _round_edges(low: Fraction, high: Fraction, unit: Fraction | None = None) -> list[Fraction]:
    unit = unit or _leading_unit(max(abs(low), abs(high)))
    first, last = math.floor(low / unit), math.ceil(high / unit)
    if last - first > 10:
        return _round_edges(low, high, unit * 10)
    return _cut(first * unit, last - first, unit)


def _cut(start: Fraction, span: int, unit: Fraction) -> list[Fraction]:
    if span == 7:
        return [start + units * unit for units in (0, 2, 5, 7)]
    return [start + unit * span * part / _PARTS[span] for part in range(_PARTS[span] + 1)]


def _reaching(edges: list[Fraction], least: Fraction, greatest: Fraction) -> list[Fraction]:
    """Shrink an outer interval, or add one, so that the edges just cover all values."""

    def from_below(edges: list[Fraction], value: Fraction) -> list[Fraction]:
        unit = _leading_unit(abs(value))
        rounded = math.floor(value / unit) * unit
        start = max([rounded, *(edge for edge in edges if edge <= value)])
        return [start, *(edge for edge in edges if edge > value)]

    mirrored = from_below([-edge for edge in reversed(from_below(edges, least))], -greatest)
    return [-edge for edge in reversed(mirrored)]


def _parted(low: Fraction, high: Fraction) -> list[Fraction]:
    unit = _leading_unit(high - low)
    span = (high - low) / unit
    edges = _cut(low, int(span), unit) if span.denominator == 1 else _round_edges(low, high, unit)
    return [edge for edge in edges if low < edge < high]


def _leading_unit(size: Fraction) -> Fraction:
    """The value of a 1 at the most significant digit."""
    return Fraction(10) ** (Decimal(size.numerator) / size.denominator).adjusted()


def k_means(values: Slices, bins: int) -> list[float]:
    """Lloyd's method from evenly spaced centres, cut midway between the centres.

    On a sorted line a cluster is a range, so a round needs no distances and gives the same on any machine.
    """
    if len(values) <= bins:
        return values.cuts(range(1, len(values)))
    unit = unit_for(values.lows[0], values.highs[-1])
    points, weights = values.means / unit, values.counts
    variance = np.average((points - np.average(points, weights=weights)) ** 2, weights=weights)
    centres = np.linspace(values.lows[0] / unit, values.highs[-1] / unit, 2 * bins + 1)[1::2]
    for _ in range(_MOST_ROUNDS):
        homes = np.searchsorted((centres[:-1] + centres[1:]) / 2, points)
        empty = np.flatnonzero(np.bincount(homes, minlength=bins) == 0)
        if len(empty):
            homes[np.argsort(-abs(points - centres[homes]), kind="stable")[: len(empty)]] = empty
        sizes = np.bincount(homes, weights, bins)
        moved = np.where(
            sizes > 0, np.bincount(homes, points * weights, bins) / np.maximum(sizes, 1), centres
        )
        shift, centres = ((moved - centres) ** 2).sum(), np.sort(moved)
        if shift <= _TOLERANCE * variance and sizes.all():
            break
    return [between(low * unit, high * unit) for low, high in pairwise(np.unique(centres))]


def entropy_levels(
    x: Sql, target: Column, levels: int, most_bins: int, min_gain: float | None
) -> Learning[list[list[float]]]:
    """Level n has the cuts of the first n rounds of splitting, and the last level has them all."""
    classes = yield from _count_classes(target)
    _, low, high = yield from extent(x)
    if classes < 2 or low == high:
        return [[] for _ in range(levels)]
    lows, highs, counts = yield from _class_counts(
        x, target.value, slice_number(low, high, _MOST_CELLS // classes)
    )
    found = zip(range(most_bins - 1), _splits(counts, min_gain), strict=False)
    cuts = sorted((between(highs[start - 1], lows[start]), depth) for _, (start, depth) in found)
    return [
        [cut for cut, depth in cuts if depth <= level or level == levels] for level in range(1, levels + 1)
    ]


def _count_classes(target: Column) -> Learning[int]:
    y = target.value
    fraction = sql("{y} <> floor({y})", y=y) if target.kind is Kind.NUMBER else sql("FALSE")
    classes, fractions = yield from aggregate(sql("count(DISTINCT {y})", y=y), count_where(fraction))
    if classes > (MOST_NUMBERED_CLASSES if fractions else MOST_CLASSES):
        raise DataError(
            f"`entropy` needs a target of classes, but {target.name!r} has {classes:,} different values. "
            "Discretize the target first, or choose another method."
        )
    return classes


def _class_counts(x: Sql, y: Sql, number: Sql) -> Learning[tuple[Array, Array, Array]]:
    """Each slice's least and greatest value, and its rows in each class."""
    found = yield from query_arrow(
        """SELECT {number} AS slice, dense_rank() OVER (ORDER BY y) - 1 AS class,
            min(v) AS low, max(v) AS high, CAST(sum(size) AS BIGINT) AS size
        FROM (SELECT *, max(place) OVER () + 1 AS places FROM (
            SELECT v, y, count(*) AS size, dense_rank() OVER (ORDER BY v) - 1 AS place
            FROM (SELECT {x} AS v, {y} AS y FROM {rows}) WHERE v IS NOT NULL AND y IS NOT NULL GROUP BY v, y
        )) GROUP BY 1, y""",
        x=x,
        y=y,
        number=number,
    )
    numbers, classes, least, greatest, sizes = (column.to_numpy() for column in found.columns)
    distinct, rows = np.unique(numbers, return_inverse=True)
    lows, highs = np.full(len(distinct), np.inf), np.full(len(distinct), -np.inf)
    np.minimum.at(lows, rows, least)
    np.maximum.at(highs, rows, greatest)
    counts = np.zeros((len(distinct), classes.max(initial=0) + 1))
    counts[rows, classes] = sizes
    return lows, highs, counts


def _splits(counts: Array, min_gain: float | None) -> Iterator[tuple[int, int]]:
    """The slice that starts each new bin, and the round of splitting; those that save most bits first."""
    waiting: list[tuple[float, int, int, int, int]] = []

    def consider(first: int, end: int, depth: int) -> None:
        if best := _best_split(counts[first:end], min_gain):
            heapq.heappush(waiting, (-best[1], first + best[0], first, end, depth))

    consider(0, len(counts), 1)
    while waiting:
        _, start, first, end, depth = heapq.heappop(waiting)
        yield start, depth
        consider(first, start, depth + 1)
        consider(start, end, depth + 1)


def _best_split(counts: Array, min_gain: float | None) -> tuple[int, float] | None:
    """Where to split, and the bits that it saves; None if it is not worth it."""
    if len(counts) < 2:
        return None
    whole = counts.sum(axis=0)
    left = counts[:-1].cumsum(axis=0)
    gains = (_bits(whole) - _bits(left) - _bits(whole - left)) / whole.sum()
    best = int(np.argmax(gains >= gains.max() - _ROUNDING))
    needed = _description_cost(left[best], whole - left[best]) if min_gain is None else min_gain
    return (best + 1, gains[best] * whole.sum()) if gains[best] > max(needed, _ROUNDING) else None


def _description_cost(left: Array, right: Array) -> float:
    """In bits per row, as a gain is."""
    whole = left + right

    def code(counts: Array) -> float:
        return np.count_nonzero(counts) * _bits(counts) / counts.sum()

    delta = math.log2(3 ** int(np.count_nonzero(whole)) - 2) - code(whole) + code(left) + code(right)
    return (math.log2(whole.sum() - 1) + delta) / whole.sum()


def _bits(counts: Array) -> Any:
    """The entropy of the classes times the number of rows, along the last axis."""
    size = counts.sum(axis=-1)
    return size * np.log2(np.maximum(size, 1)) - (counts * np.log2(np.maximum(counts, 1))).sum(axis=-1)
