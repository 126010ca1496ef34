"""Finds columns that say something only together, as the two inputs of an exclusive or do."""

from collections.abc import Sequence
from itertools import combinations
from math import comb, log
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from prepline.steps.reduction.selection.features import Array, Categories, Feature

_MOST_FOUND = 12
_FALSE_ALARM = 0.001
# By the number of columns in a set: rows times sets that may be tried, and the bins of a number.
_SEARCHES = {2: (150_000_000, 4), 3: (50_000_000, 2), 4: (10_000_000, 2)}
_COST_OF_A_TRY_IN_ROWS = 5_000
_CATEGORIES_PER_BIN = 3
_DIRECTIONS = 3


class Interaction(NamedTuple):
    columns: frozenset[int]
    cells: Array


def interactions(
    features: Sequence[Feature], ranked: Sequence[int], residuals: Array, least: float = 0
) -> list[Interaction]:
    """Sets whose joint cells take `least` or more off the squared residuals, and more than chance would.

    If there are too many sets to try, those of the first `ranked` columns are.
    """
    directions = np.linalg.eigh(residuals.T @ residuals)[1][:, -_DIRECTIONS:]
    left = np.ascontiguousarray((residuals @ directions).T)
    found: list[Interaction] = []
    for size, (work, bins) in _SEARCHES.items():
        tried = list(ranked)
        while comb(len(tried), size) * (len(residuals) + _COST_OF_A_TRY_IN_ROWS) > work:
            tried.pop()
        cells = {index: _coarse(features[index], bins) for index in sorted(tried)}
        found += _strongest(cells, size, left, least)
    return found


def _coarse(feature: Feature, bins: int) -> tuple[Array, int]:
    cells = feature.cells(bins * _CATEGORIES_PER_BIN if isinstance(feature, Categories) else bins)
    return cells, int(cells.max()) + 1


def _strongest(
    cells: dict[int, tuple[Array, int]], size: int, left: Array, least: float
) -> list[Interaction]:
    """What each explains is taken out of `left`, so that sets which only contain it are not found too."""
    level = _FALSE_ALARM / max(1, comb(len(cells), size))

    def joint(columns: Sequence[int]) -> Array:
        codes = cells[columns[0]][0]
        for column in columns[1:]:
            codes = codes * cells[column][1] + cells[column][0]
        return codes

    surplus = {columns: _surplus(joint(columns), left, level) for columns in combinations(cells, size)}
    hopeful = sorted((c for c in surplus if surplus[c] > 0), key=lambda c: -round(log(surplus[c]), 6))
    found: list[Interaction] = []
    for columns in hopeful[: 20 * _MOST_FOUND]:
        codes = np.unique(joint(columns), return_inverse=True)[1]
        means = np.array([(np.bincount(codes, row) / np.bincount(codes))[codes] for row in left])
        # Chance takes one row's share off for each cell, and new rows give as much back.
        gain = (means**2).sum() - 2 * codes.max() * (left**2).sum() / len(codes)
        if len(found) < _MOST_FOUND and gain >= least and _surplus(codes, left, level) > 0:
            found.append(Interaction(frozenset(columns), codes))
            left -= means
    return found


def _surplus(codes: Array, left: Array, level: float) -> float:
    """How far the cells' chi-square passes what chance reaches at that level."""
    counts = np.bincount(codes)
    filled = counts > 0
    if (cells := int(filled.sum())) < 2:
        return 0.0
    # Each cell is judged by no less than its own spread, so one wild row is no evidence.
    statistic = 0.0
    for row in left:
        squares = row * row
        spread = np.maximum(np.bincount(codes, squares), counts * squares.mean())[filled] + 1e-12
        statistic += float((np.bincount(codes, row)[filled] ** 2 / spread).sum())
    return statistic - float(chdtri((cells - 1) * len(left), level))
