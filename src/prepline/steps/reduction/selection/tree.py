"""Selection by a decision tree: a branch for each category, a threshold for a number, by information gain."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count

import numpy as np
from scipy.special import chdtrc, xlogy

from prepline.stats import Array
from prepline.steps.reduction.selection.features import Feature, Numbers, Target, interactions
from prepline.steps.reduction.selection.stepwise import SIGNIFICANCE, Choice, Request, information_kept

_THRESHOLDS, _BRANCHES = 64, 256
_MOST_SPLITS = 256
_MOST_SPLITS_TIMES_COLUMNS = 25_000
# With fewer rows noise cannot be told from a pattern, so the tree grows until its leaves are pure.
_ROWS_FOR_A_TEST = 40


@dataclass(frozen=True)
class _Split:
    columns: frozenset[int]
    branches: Array
    """For each row of the node."""
    gain: float
    """The fall in impurity, summed over the rows."""
    merit: float
    """The likelihood-ratio statistic, less a charge for the branches: plain gain favours many."""
    p_value: float


class _Tree:
    def __init__(self, features: Sequence[Feature], target: Target) -> None:
        self.target = target
        self.ordered = [isinstance(feature, Numbers) for feature in features]
        self.cells = [f.cells(_THRESHOLDS if isinstance(f, Numbers) else _BRANCHES) for f in features]
        self.joint = interactions(features, range(len(features)), target.values)
        self.tested = len(target.values) >= _ROWS_FOR_A_TEST
        self.level = SIGNIFICANCE / len(features) if self.tested else np.inf

    def gains(self) -> dict[int, float]:
        """The share of the target's impurity that each column removes. The best splits are made first."""
        everything = np.arange(len(self.target.values))
        whole = float(self._impurity(self._totals(everything, np.zeros_like(everything)))[0])
        gains: dict[int, float] = defaultdict(float)
        waiting: list[tuple[float, int, Array, _Split]] = []
        nodes, numbers = [everything], count()
        for _ in range(min(_MOST_SPLITS, _MOST_SPLITS_TIMES_COLUMNS // len(self.cells))):
            for rows in nodes:
                if split := self._best_split(rows):
                    heappush(waiting, (-round(split.gain / whole, 9), next(numbers), rows, split))
            if not waiting:
                break
            *_, rows, split = heappop(waiting)
            for column in split.columns:
                gains[self._first_alike(column, gains)] += split.gain / whole / len(split.columns)
            nodes = [rows[split.branches == branch] for branch in np.unique(split.branches)]
        return gains

    def _first_alike(self, column: int, used: Collection[int]) -> int:
        """A column in use may be this one under other labels, as a code is beside its name."""
        if column in used or not self.tested:
            return column
        return next((other for other in used if _one_to_one(self.cells[column], self.cells[other])), column)

    def _best_split(self, rows: Array) -> _Split | None:
        if not np.ptp(self.target.values[rows], axis=0).any():
            return None
        alone = (self._split_by(index, rows) for index in range(len(self.cells)))
        together = (self._split(columns, rows, cells[rows]) for columns, cells in self.joint)
        for splits in (alone, together):
            if real := [split for split in splits if split.gain > 1e-12 and split.p_value < self.level]:
                return max(real, key=lambda split: round(split.merit, 6))
        return None

    def _split_by(self, index: int, rows: Array) -> _Split:
        cells, tried = self.cells[index][rows], 1
        if self.ordered[index] and cells.max() > 1:
            below = self._totals(rows, cells)[1:].cumsum(axis=0)
            left = self._impurity(below[:-1]) + self._impurity(below[-1] - below[:-1])
            last = int(np.argmin(left.round(12))) + 1
            cells, tried = np.sign(cells) + (cells > last), len(np.unique(left))
        return self._split(frozenset({index}), rows, cells, tried)

    def _split(self, columns: frozenset[int], rows: Array, branches: Array, tried: int = 1) -> _Split:
        totals = self._totals(rows, branches)
        whole = totals.sum(axis=0, keepdims=True)
        before, after = float(self._impurity(whole)[0]), float(self._impurity(totals).sum())
        filled = int(totals.any(axis=1).sum())
        if self.target.classes is None:
            freedom = filled - 1
            statistic = max(0, len(rows) - filled - 1) * np.log((before + 1e-15) / (after + 1e-15))
        else:
            freedom, statistic = (filled - 1) * int(np.count_nonzero(whole) - 1), 2 * (before - after)
        p_value = tried * float(chdtrc(freedom, max(statistic, 0))) if freedom else 1.0
        merit = statistic - freedom * (np.log(len(rows)) if self.tested else 1) - 2 * np.log(tried)
        return _Split(columns, branches, before - after, merit, p_value)

    def _totals(self, rows: Array, cells: Array) -> Array:
        """For each cell the count of each class, or else the count, sum and sum of squares."""
        if (classes := self.target.classes) is None:
            y = self.target.values[rows, 0]
            return np.column_stack([np.bincount(cells, weights) for weights in (None, y, y * y)])
        width = max(2, self.target.values.shape[1])
        return np.bincount(cells * width + classes[rows], minlength=(cells.max() + 1) * width).reshape(
            -1, width
        )

    def _impurity(self, totals: Array) -> Array:
        """For each cell its entropy times its rows, or else its squared error."""
        if self.target.classes is None:
            return np.maximum(totals[:, 2] - totals[:, 1] ** 2 / np.maximum(totals[:, 0], 1), 0)
        sizes = totals.sum(axis=1)
        return xlogy(sizes, sizes) - xlogy(totals, totals).sum(axis=1)


def _one_to_one(first: Array, second: Array) -> bool:
    return len({len(np.unique(cells)) for cells in (first, second, first * (second.max() + 1) + second)}) == 1


def by_tree(features: Sequence[Feature], target: Target, request: Request) -> Choice:
    gains = _Tree(features, target).gains()
    whole = sum(gains.values())
    # For a number, as in the other methods, information is the logarithm of what is left unexplained.
    enough = information_kept(target) * whole
    if target.classes is None:
        enough = 1 - max(1 - whole, 1e-9) ** information_kept(target)
    kept: dict[int, float] = {}
    for index in sorted(gains, key=lambda index: (-round(gains[index], 9), index))[: request.most]:
        if sum(kept.values()) >= enough if request.min_gain is None else gains[index] < request.min_gain:
            break
        kept[index] = gains[index]
    return Choice(kept, sum(kept.values()), whole)
