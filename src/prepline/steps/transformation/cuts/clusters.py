"""Cuts between groups of close values. Each level parts every bin of the level above."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from prepline.stats.binning import between
from prepline.stats.moments import unit_for
from prepline.stats.slices import Slices
from prepline.stats.v_optimal import least_variance_starts

# Both as in scikit-learn's k-means.
_MOST_ROUNDS = 300
_TOLERANCE = 1e-4


def nested(
    cut: Callable[[Slices, int], list[float]], values: Slices, bins: int, levels: int
) -> list[list[float]]:
    hierarchy: list[list[float]] = [[]]
    for _ in range(levels):
        bounds = [0, *np.searchsorted(values.means, hierarchy[-1]), len(values)]
        finer = [found for start, end in pairwise(bounds) for found in cut(values[start:end], bins)]
        hierarchy.append(sorted([*hierarchy[-1], *finer]))
    return hierarchy[1:]


def least_variance(values: Slices, bins: int) -> list[float]:
    return values.cuts(least_variance_starts(values.means, values.counts, bins))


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
