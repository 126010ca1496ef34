"""Linear scaling."""

import math
from decimal import Decimal
from typing import Literal, Self

from pydantic import FiniteFloat, model_validator

from prepline.columns import Column, Kind
from prepline.sql import Sql, expr
from prepline.stats.asks import Learning
from prepline.stats.moments import mean_and_deviation
from prepline.stats.quantiles import extent, quantiles
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.cleaning.values import clipped
from prepline.steps.scope import Scope
from prepline.steps.transformation.categories import restored, written_columns


class Scale(ColumnStep):
    """Bring numbers to a common scale. It can be inverted.

    ```yaml
    step: {scale: {columns: [income], method: minmax}}
    rows: {income: [12000, 73600, 98000]}
    gives: {income: [0, 0.7163, 1]}
    ```
    """

    method: Literal["minmax", "zscore", "decimal", "robust"] = "minmax"
    """`decimal` divides by a power of ten; `robust` uses the median and the interquartile range."""
    range: tuple[FiniteFloat, FiniteFloat] = (0, 1)
    """Where `minmax` puts the least and the greatest value."""
    clip: bool = False
    """Hold later values within those that training had."""

    accepts = (Kind.NUMBER,)

    @model_validator(mode="after")
    def _range_fits(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise ValueError("`range` is [low, high], with low below high")
        if self.method != "minmax" and self.range != (0, 1):
            raise ValueError("`range` belongs to `method: minmax`")
        return self

    def learn_column(self, column: Column, scope: Scope) -> Learning[Learned]:
        if self.method == "zscore":
            # Its one scan also answers the questions below.
            yield from mean_and_deviation(column.finite)
        count, low, high = yield from extent(column.finite)
        if not count:
            scope.warn(f"{column.name!r} has no value to learn from, so it is not scaled.")
            return None
        # Where the values span more than a double holds, they are worked on in halves.
        unit = 2 if math.isinf(high - low) and self.method != "decimal" else 1
        center, spread = yield from self._center_and_spread(
            _in_units(column.finite, unit), low / unit, high / unit
        )
        if not spread:
            scope.warn(f"{column.name!r} has no spread, so it is shifted but not stretched.")
        learned = {"center": center, "spread": spread or 1.0, "min": low, "max": high}
        return learned if unit == 1 else learned | {"unit": unit}

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Sql | Change:
        if learned is None:
            return column.number
        low, high = learned["min"], learned["max"]
        held = clipped(column, low, high, "DOUBLE") if self.clip else column.number
        scaled = expr("({x} - {center}) / {spread}", x=_in_units(held, learned.get("unit", 1)), **learned)
        if self.range != (0, 1):
            # Unlike low + x * (high - low), this gives both ends exactly.
            scaled = expr("{low} * (1 - {x}) + {high} * {x}", x=scaled, low=self.range[0], high=self.range[1])
        outside = column.is_outside(low, high)
        return Change({column.name: scaled}, counts={(column.name, "out_of_range"): outside})

    def restore(self, column: str, learned: Learned, scope: Scope) -> Change | None:
        written = written_columns([column + self.suffix], scope)
        if learned is None or not written:
            return None
        low, high = self.range
        x = expr("({x} - {low}) / {span}", x=written[0].number, low=low, span=high - low)
        original = expr("({x} * {spread} + {center}) * {unit}", x=x, **{"unit": 1} | learned)
        return restored(column, original, written, scope)

    def _center_and_spread(self, x: Sql, low: float, high: float) -> Learning[tuple[float, float]]:
        if self.method == "minmax":
            return low, high - low
        if self.method == "decimal":
            largest = max(abs(low), abs(high))
            return 0.0, 10.0 ** min(308, Decimal(largest).adjusted() + 1) if largest >= 1 else 1.0
        if self.method == "zscore":
            return (yield from mean_and_deviation(x)) or (0.0, 0.0)
        first, median, third = (yield from quantiles(x, [0.25, 0.5, 0.75])) or (0.0, 0.0, 0.0)
        return median, third - first


def _in_units(x: Sql, unit: int) -> Sql:
    return x if unit == 1 else expr("{x} / {unit}", x=x, unit=unit)
