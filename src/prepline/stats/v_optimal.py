"""The partition of sorted, weighted values that has the least variance within its parts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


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
    """Of the values from a start to an end. Sums run outward from the middle, so outliers drown nothing."""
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

    The best start never falls as the end rises. So ends are settled by halving, a whole level at a time,
    and each searches only between the starts of its two settled neighbours.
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
