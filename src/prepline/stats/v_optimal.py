"""Cuts that leave the least variance within bins, searched over a bounded list of slices of a column's values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from prepline.sql import Sql, sql
from prepline.stats import Array
from prepline.stats.asks import Learning, query_arrow
from prepline.stats.binning import between
from prepline.stats.quantiles import extent, share_of_range

MOST_SLICES = 8192


@dataclass(frozen=True)
class Slices:
    lows: Array
    highs: Array
    means: Array
    counts: Array

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, part: slice) -> Self:
        return type(self)(self.lows[part], self.highs[part], self.means[part], self.counts[part])

    def cuts(self, starts: Iterable[int]) -> list[float]:
        """The midpoints in front of these slices."""
        return [between(self.highs[start - 1], self.lows[start]) for start in starts]


def slices(x: Sql, most: int = MOST_SLICES) -> Learning[Slices]:
    """Up to `most` distinct values, each is a slice. Beyond that, neighbours share one.

    A slice is then narrow both in rank and in value, so dense regions and long tails both keep their detail.
    """
    count, low, high = yield from extent(x)
    if not count or low == high:
        return Slices(*(np.array([value] if count else []) for value in (low, high, low, count)))
    found = yield from query_arrow(
        """SELECT min(v) AS low, max(v) AS high, CAST(sum(size) AS BIGINT) AS size,
            fsum(v / {count} * size) / sum(size) * {count} AS mean
        FROM (
            SELECT v, size, row_number() OVER (ORDER BY v) - 1 AS place, count(*) OVER () AS places
            FROM (
                SELECT v, count(*) AS size FROM (SELECT {x} AS v FROM {rows}) WHERE v IS NOT NULL GROUP BY v
            )
        ) GROUP BY {number} ORDER BY 1""",
        x=x,
        count=float(count),
        number=slice_number(low, high, most),
    )
    lows, highs, counts, means = (column.to_numpy() for column in found.columns)
    return Slices(lows, highs, np.clip(means, lows, highs), counts)


def slice_number(low: float, high: float, most: int) -> Sql:
    """The slice of the value `v`, which has that `place` among so many `places`."""
    return sql(
        """CASE WHEN places <= {most} THEN place
        ELSE floor(place * {half} / places) + floor({share} * {half}) END""",
        most=most,
        half=most // 2,
        share=share_of_range(low, high),
    )


def nested(
    cut: Callable[[Slices, int], list[float]], values: Slices, bins: int, levels: int
) -> list[list[float]]:
    """The cuts of each level. A level applies `cut` within each bin of the level above."""
    hierarchy: list[list[float]] = [[]]
    for _ in range(levels):
        bounds = [0, *np.searchsorted(values.means, hierarchy[-1]), len(values)]
        finer = [found for start, end in pairwise(bounds) for found in cut(values[start:end], bins)]
        hierarchy.append(sorted([*hierarchy[-1], *finer]))
    return hierarchy[1:]


def least_variance(values: Slices, bins: int) -> list[float]:
    return values.cuts(least_variance_starts(values.means, values.counts, bins))


def least_variance_starts(values: Array, weights: Array, parts: int) -> list[int]:
    """Where each part but the first starts. Exact, in n log n time for each part."""
    size = len(values)
    if size <= parts:
        return list(range(1, size))
    return _traced(_choices(values, weights, parts), size)


def least_variance_partitions(values: Array, weights: Array, most: int) -> list[list[int]]:
    """The starts for two parts, for three, and so on up to `most`, in the time of the last alone."""
    choices = _choices(values, weights, min(most, len(values)))
    return [_traced(choices[:cuts], len(values)) for cuts in range(1, len(choices) + 1)]


def _choices(values: Array, weights: Array, parts: int) -> list[Array]:
    size = len(values)
    error = _squared_error(values, weights)
    ends = np.arange(1, size + 1)
    least = np.concatenate([[np.inf], error(np.zeros_like(ends), ends)])
    choices = []
    for done in range(1, parts):
        least, last_starts = _with_one_more_part(least, error, done)
        choices.append(last_starts)
    return choices


def _traced(choices: list[Array], size: int) -> list[int]:
    starts = [size]
    for last_starts in reversed(choices):
        starts.append(int(last_starts[starts[-1]]))
    return starts[:0:-1]


def _squared_error(values: Array, weights: Array) -> Callable[[Array, Array], Array]:
    """Of the values from a start to an end. Sums run outward from the middle, so outliers cost no precision."""
    middle = len(values) // 2
    offsets = values / 2 - values[middle] / 2
    offsets = np.ldexp(offsets, -np.frexp(np.abs(offsets).max())[1])

    def running(terms: Array) -> Array:
        return np.concatenate([-np.cumsum(terms[:middle][::-1])[::-1], [0], np.cumsum(terms[middle:])])

    count, first, second = (running(weights * offsets**power) for power in range(3))

    def error(start: Array, end: Array) -> Array:
        spread = second[end] - second[start] - (first[end] - first[start]) ** 2 / (count[end] - count[start])
        return np.where(end - start > 1, spread, 0)

    return error


def _with_one_more_part(
    least: Array, error: Callable[[Array, Array], Array], done: int
) -> tuple[Array, Array]:
    """For each end, the least error and the start of the last part, given the errors of `done` parts.

    The best start never falls as the end rises. So ends are solved by halving, a whole level at a time,
    and each searches only between the starts of its two solved neighbours.
    """
    size = len(least) - 1
    errors, starts = np.full(size + 1, np.inf), np.full(size + 2, done, dtype=np.int32)
    starts[size + 1] = size
    step = 1 << (size - done).bit_length()
    while step := step // 2:
        ends = np.arange(done + step, size + 1, 2 * step)
        firsts = starts[ends - step]
        widths = np.minimum(starts[np.minimum(ends + step, size + 1)], ends - 1) - firsts + 1
        offsets = np.cumsum(widths) - widths
        tried = np.arange(widths.sum()) + np.repeat(firsts - offsets, widths)
        totals = least[tried] + error(tried, np.repeat(ends, widths))
        errors[ends] = np.minimum.reduceat(totals, offsets)
        is_best = totals == np.repeat(errors[ends], widths)
        starts[ends] = np.minimum.reduceat(np.where(is_best, tried, size), offsets)
    return errors, starts
