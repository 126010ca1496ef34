"""A sample of the rows that have a value, to learn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from prepline.columns import Column, Kind
from prepline.sql import sql
from prepline.stats.asks import Learning
from prepline.stats.samples import SIZE, sample
from prepline.steps.cleaning.predictors import category, parted, remembered
from prepline.steps.cleaning.typical import position
from prepline.steps.scope import Scope


@dataclass(frozen=True)
class Examples:
    outcomes: list[Any]
    """Numbers, or else text that casts to the column's type."""
    numbers: NDArray[Any]
    categories: list[list[str | None]]
    weights: NDArray[Any]
    using: list[list[str]]
    """The predictors: those of `numbers`, then those of `categories`."""

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.outcomes[0], float)


def examples_of(
    column: Column, using: Sequence[Column], scope: Scope, *, huge: bool, size: int = SIZE
) -> Learning[Examples | None]:
    measured, named = parted(using)
    numbers, categories = list(map(position, measured)), list(map(category, named))
    numeric = column.kind is Kind.NUMBER and not huge
    outcome = column.finite if numeric else category(column)
    (numbers if numeric else categories).append(outcome)
    present = sql("{outcome} IS NOT NULL", outcome=outcome)
    drawn = yield from sample(numbers, categories, seed=scope.seed, size=size, where=present)
    if not len(drawn):
        return None
    return Examples(
        outcomes=drawn.numbers[:, -1].tolist() if numeric else drawn.categories[-1],
        numbers=drawn.numbers[:, : len(measured)],
        categories=drawn.categories[: len(named)],
        weights=drawn.weights,
        using=remembered([*measured, *named]),
    )
