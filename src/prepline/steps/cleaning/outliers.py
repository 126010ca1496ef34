"""Finding values that lie far from the rest."""

from typing import Literal

from prepline.columns import Column, Kind
from prepline.sql import Sql, case, cast, sql
from prepline.stats.asks import Learning
from prepline.stats.quantiles import quantiles
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.cleaning.widths import type_holding, widened
from prepline.steps.scope import Scope


class Outliers(ColumnStep):
    """Find numbers that lie far from the rest.

    ```yaml
    step: {outliers: {columns: [price], action: clip}}
    rows: {price: [10, 11, 12, 13, 90]}
    gives: {price: [10, 11, 12, 13, 16]}
    ```
    """

    method: Literal["iqr"] = "iqr"
    """How far is measured."""
    threshold: float = 1.5
    """How far is too far."""
    action: Literal["flag", "clip"] = "flag"
    """`flag` adds `<column>_outlier`."""

    accepts = (Kind.NUMBER,)

    def learn_column(self, column: Column, scope: Scope) -> Learning[Learned]:
        first, third = (yield from quantiles(column.finite, [0.25, 0.75])) or (0, 0)
        reach = self.threshold * (third - first)
        return {"low": first - reach, "high": third + reach} if reach else {"low": None, "high": None}

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Sql | Change:
        below, above = (sql(t, x=column.number, **learned) for t in ("{x} < {low}", "{x} > {high}"))
        if self.action == "flag":
            return Change({f"{column.name}_outlier": case([(below, True), (above, True)], False)})
        written = type_holding(column, learned.values())
        held = [(below, cast(learned["low"], written)), (above, cast(learned["high"], written))]
        return case(held, widened(column, written))
