"""Cuts by information gain, stopped by Fayyad and Irani's rule of minimum description length."""

import heapq
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prepline.columns import Column, Kind
from prepline.errors import DataError
from prepline.sql import Sql, count_where, sql
from prepline.stats.asks import Learning, aggregate, query_arrow
from prepline.stats.binning import between
from prepline.stats.classes import MOST_NUMBERED_CLASSES
from prepline.stats.quantiles import extent
from prepline.stats.slices import slice_number

Array = NDArray[Any]

MOST_CLASSES = 1000
# The table of counts, slices by classes, has at most this many cells.
_MOST_CELLS = 1_000_000
# Gains closer than this are a tie, which the lower cut wins.
_ROUNDING = 1e-12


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
