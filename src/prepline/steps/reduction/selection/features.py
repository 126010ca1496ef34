"""Numbers and categories as cells to count in and bases to fit on, and the sets of them that interact."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb, log
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from scipy.special import chdtri

from prepline.names import normalise
from prepline.stats import Array

_MOST_CLASSES = 32
_FOLDS = 5
_ROWS_PER_KNOT = 20
_ID_NAME = re.compile(r"(^|_)([cgpsu]?id|[gu]uid|key|no|nr)$|^(index|idx|row)$")
_FEWEST_IDS = 8

_MOST_FOUND = 12
_SIGNIFICANCE = 0.001
# By the number of columns in a set: rows times sets that may be tried, and the bins of a number.
_SEARCHES = {2: (150_000_000, 4), 3: (50_000_000, 2), 4: (10_000_000, 2)}
_COST_OF_A_TRY_IN_ROWS = 5_000
_CATEGORIES_PER_BIN = 3
_DIRECTIONS = 3


@dataclass(frozen=True)
class Target:
    values: Array
    """The number, or an indicator column for each class. Centred, and scaled to a sum of squares of 1."""
    classes: Array | None

    @classmethod
    def of(cls, column: pa.ChunkedArray, categorical: bool) -> Self | None:
        """None if the target has only one value."""
        classes = None
        if categorical:
            classes = np.minimum(_codes_by_frequency(column), _MOST_CLASSES - 1)
            values = np.eye(classes.max() + 1)[classes]
            values = values[:, 1:] if values.shape[1] == 2 else values
        else:
            numbers = _scaled(column.to_numpy())
            # A few wild values would otherwise be all that there is to explain.
            low, high = np.quantile(numbers, [0.001, 0.999], method="nearest")
            values = (np.clip(numbers, low, high) if low < high else numbers)[:, None]
        if not np.ptp(values):
            return None
        values = values - values.mean(axis=0)
        values /= np.abs(values).max()
        return cls(values / np.linalg.norm(values), classes)


@dataclass(frozen=True)
class Categories:
    codes: Array
    """From the most frequent. Those too rare to learn from share the last code."""

    def cells(self, most: int) -> Array:
        return np.minimum(self.codes, most - 1)

    def basis(self, width: int, target: Target) -> sparse.csr_array:
        cells = self.cells(4 * width)
        if cells.max() == self.codes.max():
            return indicators(cells)
        return sparse.hstack([indicators(cells), self._means_of_other_rows(target)], format="csr")

    def _means_of_other_rows(self, target: Target) -> Array:
        """For categories too many to fit one by one. No row sees its own target, so noise gains nothing."""
        means = np.zeros_like(target.values)
        folds = np.arange(len(means)) % _FOLDS
        member = indicators(self.codes)
        for fold in range(_FOLDS):
            others = (folds != fold).astype(float)[:, None]
            learned = member.T @ (target.values * others) / (member.T @ others + 1)
            means[folds == fold] = learned[self.codes[folds == fold]]
        return means


@dataclass(frozen=True)
class Numbers:
    values: Array
    """NaN is a null."""

    def cells(self, most: int) -> Array:
        """Ordered bins from 1; nulls are in cell 0."""
        cuts = self._knots(most + 1)[:-1]
        cuts = cuts[1:] if len(cuts) == most else cuts
        return np.where(np.isnan(self.values), 0, np.searchsorted(cuts, self.values) + 1)

    def basis(self, width: int, target: Target) -> sparse.csr_array:
        """Hat functions, which add up to any broken line, and an indicator of nulls."""
        knots, nulls = self._knots(width), np.isnan(self.values)
        place = np.interp(self.values, knots, np.arange(len(knots))) if len(knots) else self.values
        place = np.where(nulls, len(knots), place)
        left = place.astype(int)
        size = len(knots) + 2
        return (indicators(left, 1 - (place - left), size) + indicators(left + 1, place - left, size)).tocsr()

    def _knots(self, most: int) -> Array:
        """Quantiles from the least value to the greatest, of which one frequent value cannot take many."""
        distinct, counts = np.unique(_winsorized(self.values[~np.isnan(self.values)]), return_counts=True)
        if len(distinct) > 2 and counts.sum() >= 100:
            most = min(most, 2 + (counts.sum() - counts.max()) // _ROWS_PER_KNOT)
        if len(distinct) <= most:
            return distinct
        weights = np.minimum(counts, (counts.sum() - counts.max()) / 2 + 1).cumsum()
        return np.unique(distinct[np.searchsorted(weights, np.linspace(0, weights[-1], most))])


Feature = Categories | Numbers


def feature(name: str, column: pa.ChunkedArray, is_time: bool) -> Feature | None:
    """None for an id column, which fits any target in training and predicts nothing."""
    if pa.types.is_floating(column.type):
        values = column.to_numpy().astype(float)
        present = values[~np.isnan(values)]
        # Consecutive dates are not ids: they may carry a trend.
        whole = (
            not is_time
            and len(present)
            and (present == np.floor(present)).all()
            and np.abs(present).max() < 2**62
        )
        if whole and _counts_rows(present.astype(np.int64), len(values)):
            return None
        # The order of ids means nothing, but one that repeats, such as a store's, is a category.
        if not (whole and _ID_NAME.search(normalise(name))):
            return Numbers(_scaled(values))
    codes = _codes_by_frequency(column)
    counts = np.bincount(codes)
    if len(counts) >= max(_FEWEST_IDS, len(codes) / 2):
        return None
    enough = np.clip(len(codes) // 50, 2, 5)
    return Categories(np.minimum(codes, (counts >= enough).sum()))


def indicators(codes: Array, weights: Array | None = None, size: int | None = None) -> sparse.csr_array:
    rows = len(codes)
    entries = (np.ones(rows) if weights is None else weights, codes, np.arange(rows + 1))
    return sparse.csr_array(entries, shape=(rows, size or codes.max() + 1))


def _counts_rows(values: Array, rows: int) -> bool:
    """Whether whole numbers are packed so closely that, had they been measured, many would be equal."""
    distinct = np.unique(values)
    if len(distinct) < max(_FEWEST_IDS, rows / 2):
        return False
    places = float(distinct[-1] - distinct[0]) / np.gcd.reduce(np.diff(distinct)) + 1
    expected_repeats = len(values) + places * np.expm1(len(values) * np.log1p(-1 / places))
    p_no_repeats = np.exp(np.log1p(-np.arange(len(distinct)) / places).sum())
    unbroken = places == len(distinct) and len(distinct) >= 0.75 * len(values) and len(distinct) >= 50
    return unbroken or (len(values) - len(distinct) <= expected_repeats / 5 and p_no_repeats < 0.003)


def _codes_by_frequency(column: pa.ChunkedArray) -> Array:
    """A null is a value like any other. Ties break by value."""
    ranks = pc.rank(column, tiebreaker="dense").to_numpy().astype(np.int64) - 1
    return np.argsort(np.argsort(-np.bincount(ranks), kind="stable"))[ranks]


def _winsorized(values: Array) -> Array:
    """With the few most extreme values clipped. A lone far value would let a column fit that row and seem useful."""
    ordered, few = np.sort(values), min(10, len(values) // 200)
    if not few:
        return values
    low, high = ordered[few], ordered[-1 - few]
    if low == high:
        low, high = (
            values[values < low].max(initial=ordered[0]),
            values[values > high].min(initial=ordered[-1]),
        )
    return np.clip(values, low, high)


def _scaled(values: Array) -> Array:
    """By a power of two, so that no difference overflows."""
    return np.ldexp(values, -np.frexp(np.abs(np.nan_to_num(values)).max())[1])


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
    level = _SIGNIFICANCE / max(1, comb(len(cells), size))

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
        # Each cell overfits by one row's share of the error, and costs as much again on new rows.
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
