"""Forward, backward and stepwise search for the least set of columns that says as much as all of them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from prepline.steps.reduction.selection.features import Feature, Target, interactions
from prepline.steps.reduction.selection.model import Model, Move

SIGNIFICANCE = 0.01
# Least squares sees faint interactions wherever a curve levels off. One counts if it adds this share of
# the information that the columns have on their own.
_WEIGHT_OF_AN_INTERACTION = 0.1
# Differences this small are rounding, so the order of the columns decides.
_TIE = 1e-6
# Each removal weighs all that are left, so `backward` takes time in the square of this.
_MOST_ON_TRIAL = 64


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
