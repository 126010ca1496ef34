"""Iterative proportional fitting: the most even table that has the given margins."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_CELLS = 10_000_000
_TOLERANCE = 1e-11
_MOST_ROUNDS = 5_000
# Cells times margins times rounds. Where zeros force the estimate to a limit, the fit only creeps.
_MOST_WORK = 4_000_000_000


class Fit(NamedTuple):
    factors: list[NDArray[Any]]
    """One for each margin, in its shape. Their product is the estimate."""
    rounds: int
    misfit: float
    """The greatest share of all rows that a margin had in the wrong cells, in the last round."""


def fit_margins(margins: Sequence[NDArray[Any]]) -> Fit:
    """Each margin has all the table's axes, with length 1 along those that it sums over."""
    estimate = np.ones(np.broadcast_shapes(*(margin.shape for margin in margins)))
    factors = [np.ones(margin.shape) for margin in margins]
    most_rounds = min(_MOST_ROUNDS, max(50, _MOST_WORK // (estimate.size * len(margins))))
    rounds, misfit = 0, np.inf
    while misfit > _TOLERANCE and rounds < most_rounds:
        rounds, misfit = rounds + 1, 0.0
        for margin, factor in zip(margins, factors, strict=True):
            summed = tuple(axis for axis, length in enumerate(margin.shape) if length == 1)
            fitted = estimate.sum(axis=summed, keepdims=True)
            misfit = max(misfit, float(np.abs(fitted - margin).sum() / margin.sum() / 2))
            ratio = np.divide(margin, fitted, out=np.zeros(margin.shape), where=fitted > 0)
            estimate *= ratio
            factor *= ratio
    return Fit(factors, rounds, misfit)
