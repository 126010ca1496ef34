"""Forward, backward and stepwise regression: the smallest set of columns that explains as much as all do.

The model is least squares on linear splines, category indicators and interactions. All cross-products are
summed once. Adding or removing a column is then a sweep of that matrix, whose cost does not depend on the rows.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import fdtrc

from prepline.stats import Array
from prepline.steps.reduction.selection.features import Feature, Interaction, Target, indicators, interactions

Columns = frozenset[int]

_WIDTHS_IN_ALL = 2_000
_ROWS_AT_ONCE = 2_048
# Makes every block invertible. Directions weaker than `_FLAT` are the ridge's, not the data's.
_RIDGE, _FLAT = 1e-6, 1e-4
# What is left unexplained below this share is the roughness of the broken lines.
_EXACT = 1e-4

SIGNIFICANCE = 0.01
# Least squares sees faint interactions wherever a curve levels off. One counts if it adds this share of
# the information that the columns have on their own.
_WEIGHT_OF_AN_INTERACTION = 0.1
# Differences this small are rounding, so the order of the columns decides.
_TIE = 1e-6
# Each removal weighs all that are left, so `backward` takes time in the square of this.
_MOST_ON_TRIAL = 64


@dataclass(frozen=True)
class Move:
    """Columns to add or to remove, and what it would do."""

    columns: Columns
    information: float
    """Gained by having the columns, in nats, after a charge for their parameters."""
    share: float
    """Of the target's variation, which they explain."""
    p_value: float
    parameters: int


class Model:
    def __init__(
        self, features: Sequence[Feature], target: Target, joint: Sequence[Interaction] = ()
    ) -> None:
        self.rows, outputs = target.values.shape
        self.candidates = range(len(features))
        self.joint = [interaction.columns for interaction in joint]
        self.chosen: Columns = frozenset()
        self.parameters = 0
        width = int(np.clip(min(self.rows ** (1 / 3) / 1.5, _WIDTHS_IN_ALL / len(features)), 3, 16))
        bases = [feature.basis(width, target) for feature in features]
        bases += [indicators(interaction.cells) for interaction in joint]
        bases = [_lean(basis) for basis in bases]
        ends = np.cumsum([basis.shape[1] for basis in bases])
        self._spans = [np.arange(end - basis.shape[1], end) for end, basis in zip(ends, bases, strict=True)]
        self._design = sparse.hstack(bases, format="csr")
        self._target = target.values
        self._outputs = np.arange(ends[-1], ends[-1] + outputs)
        self._matrix, self._means, self._scales = _cross_products(self._design, target.values)

    @property
    def unexplained(self) -> float:
        return max(0.0, float(self._matrix[self._outputs, self._outputs].sum()))

    @property
    def information(self) -> float:
        return self._information(self.unexplained, self.parameters)

    @property
    def explained(self) -> float:
        """The share of the target's variation, as new rows would show it."""
        return max(0.0, -math.expm1(-2 * self.information))

    def additions(self) -> Iterator[Move]:
        wanted = [*(frozenset({index}) for index in self.candidates), *self.joint]
        missing = dict.fromkeys(columns - self.chosen for columns in wanted)
        return (self.weigh(columns) for columns in missing if columns)

    def removals(self) -> Iterator[Move]:
        """From the last column to the first, which is how ties fall."""
        return (self.weigh(frozenset({index})) for index in sorted(self.chosen, reverse=True))

    def weigh(self, columns: Columns) -> Move:
        block, inside = self._block(columns), columns <= self.chosen
        strengths, directions = np.linalg.eigh(self._matrix[np.ix_(block, block)])
        along = directions.T @ self._matrix[np.ix_(block, self._outputs)]
        change = float((along**2 / np.abs(strengths)[:, None]).sum())
        parameters = int(((-1 / strengths if inside else strengths) > _FLAT).sum())
        left = self.unexplained if inside else max(0.0, self.unexplained - change)
        used = self.parameters if inside else self.parameters + parameters
        gain = self._information(left, used) - self._information(left + change, used - parameters)
        return Move(columns, gain, change, self._p_value(change, parameters, left, used), parameters)

    def make(self, move: Move) -> None:
        block, sign = self._block(move.columns), -1 if move.columns <= self.chosen else 1
        inverse = np.linalg.inv(self._matrix[np.ix_(block, block)])
        inverse = (inverse + inverse.T) / 2
        across = self._matrix[block]
        solved = inverse @ across
        self._matrix -= across.T @ solved
        self._matrix[block] = sign * solved
        self._matrix[:, block] = sign * solved.T
        self._matrix[np.ix_(block, block)] = -inverse
        self.chosen ^= move.columns
        self.parameters += sign * move.parameters

    def residuals(self) -> Array:
        weights = np.zeros((self._design.shape[1], len(self._outputs)))
        if self.chosen:
            block = self._block(self.chosen)
            weights[block] = self._matrix[np.ix_(block, self._outputs)] / self._scales[block, None]
        return self._target - (self._design @ weights - self._means @ weights)

    def _block(self, columns: Columns) -> Array:
        """The basis functions that come and go with the columns."""
        having = self.chosen | columns
        terms = [len(self.candidates) + i for i, j in enumerate(self.joint) if j <= having and j & columns]
        return np.concatenate([self._spans[term] for term in (*sorted(columns), *terms)])

    def _information(self, unexplained: float, parameters: int) -> float:
        """By generalized cross-validation."""
        return math.log(max(1 - parameters / self.rows, 1e-9)) - math.log(unexplained + _EXACT) / 2

    def _p_value(self, change: float, parameters: int, left: float, used: int) -> float:
        if not parameters or (free := self.rows - 1 - used) < 1:
            return 1.0
        spread = self._matrix[np.ix_(self._outputs, self._outputs)]
        # Classes of unequal size count as fewer independent outputs.
        outputs = max(1.0, self.unexplained**2 / max(float((spread**2).sum()), 1e-300))
        ratio = (change / parameters) / ((left + _EXACT) / free)
        return float(fdtrc(parameters * outputs, free * outputs, ratio))


def _lean(basis: sparse.csr_array) -> sparse.csr_array:
    """Without the empty functions, and without the first, which the others and the mean imply."""
    return basis[:, np.flatnonzero(abs(basis).sum(axis=0))[1:]]


def _cross_products(design: sparse.csr_array, target: Array) -> tuple[Array, Array, Array]:
    """Of the design, centred and of unit length, and then the target; with the design's means and scales."""
    means, width = design.mean(axis=0), design.shape[1]
    matrix = np.zeros((width + target.shape[1],) * 2)
    for start in range(0, len(target), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        part = np.hstack([design[rows].toarray() - means, target[rows]])
        matrix += part.T @ part
    scales = np.sqrt(matrix.diagonal())
    scales[scales < 1e-9] = np.inf
    scales[width:] = 1
    matrix /= scales
    matrix /= scales[:, None]
    matrix[range(width), range(width)] += _RIDGE
    return matrix, means, scales


@dataclass(frozen=True)
class Request:
    method: str
    most: int
    min_gain: float | None


@dataclass(frozen=True)
class Choice:
    gains: dict[int, float]
    """The chosen columns, each with a share of the target's variation that is owed to it."""
    explained: float
    explained_by_all: float


@dataclass
class _Search:
    model: Model

    def grow(self, *, pruning: bool = False) -> list[Move]:
        """Add the best columns while any is worth it."""
        path, seen = [], set()
        while self.model.chosen not in seen:
            seen.add(self.model.chosen)
            if move := _best((move for move in self.model.additions() if self._is_significant(move)), 1):
                self.model.make(move)
                path.append(move)
                if pruning:
                    self.drop_insignificant()
        return path

    def fill(self) -> None:
        """Add all columns. If they are very many, or the rows cannot carry them, the most promising."""
        self.grow()
        ranked = sorted(self.model.additions(), key=lambda move: -round(move.information / _TIE))
        for move in ranked[:_MOST_ON_TRIAL]:
            if not move.columns & self.model.chosen:
                fresh = self.model.weigh(move.columns)
                if self.model.parameters + fresh.parameters <= self.model.rows / 2:
                    self.model.make(fresh)

    def drop_insignificant(self) -> None:
        while move := _best((move for move in self.model.removals() if not self._is_significant(move)), -1):
            self.model.make(move)

    def trim(self, request: Request, share: float, path: list[Move] | None) -> None:
        """Remove the weakest columns, or else go back along the path, while the rest say enough."""
        enough = share * self.model.information
        while self.model.chosen:
            move = self.model.weigh(path.pop().columns) if path else _best(self.model.removals(), -1)
            assert move is not None
            if request.min_gain is None:
                needed = self.model.information - move.information < enough
            else:
                needed = move.share >= request.min_gain
            if needed and len(self.model.chosen) <= request.most:
                return
            self.model.make(move)

    def _is_significant(self, move: Move) -> bool:
        return move.information > 0 and move.p_value < SIGNIFICANCE / len(self.model.candidates)


def search(features: Sequence[Feature], target: Target, request: Request) -> Choice:
    state = _Search(_model(features, target))
    model, path = state.model, None
    if request.method == "backward":
        state.fill()
        state.drop_insignificant()
    else:
        added = state.grow(pruning=request.method == "stepwise")
        path = added if request.method == "forward" else None
    explained_by_all = model.explained
    state.trim(request, information_kept(target), path)
    gains = {min(move.columns): move.share for move in model.removals()}
    return Choice(gains, model.explained, explained_by_all)


def information_kept(target: Target) -> float:
    """The last of the information moves an estimate of a number, but seldom changes the likeliest class."""
    return 0.98 if target.classes is None else 0.97


def strongest_alone(features: Sequence[Feature], target: Target) -> int:
    moves = Model(features, target).additions()
    return min(min(moves, key=lambda move: (round(move.p_value, 6), -round(move.share, 6))).columns)


def _model(features: Sequence[Feature], target: Target) -> Model:
    """With the interactions that the columns, taken one at a time, leave unexplained."""
    additive = Model(features, target)
    path = _Search(additive).grow()
    rest = sorted(additive.additions(), key=lambda move: -round(move.information / _TIE))
    ranked = [index for move in (*path, *rest) for index in move.columns]
    least = -math.expm1(-2 * _WEIGHT_OF_AN_INTERACTION * additive.information) * additive.unexplained
    return Model(features, target, interactions(features, ranked, additive.residuals(), least))


def _best(moves: Iterable[Move], sign: int) -> Move | None:
    """The first of the moves with the most information per column, or with sign -1 the least."""
    scored = [(sign * move.information / len(move.columns), move) for move in moves]
    top = max((score for score, _ in scored), default=0.0)
    return next((move for score, move in scored if score >= top - _TIE), None)
