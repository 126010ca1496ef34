"""Filling gaps."""

from collections.abc import Sequence
from typing import Literal

from prepline.columns import Column, Kind
from prepline.model import Names
from prepline.sql import Sql, case, cast, sql
from prepline.stats.asks import Learning, together
from prepline.steps.base import Change, ColumnStep, Learned
from prepline.steps.cleaning.typical import typical, typical_by
from prepline.steps.cleaning.widths import type_holding, widened
from prepline.steps.lookup import lookup
from prepline.steps.scope import Scope


class Impute(ColumnStep):
    """Fill gaps with a statistic.

    ```yaml
    step: {impute: {columns: [price], method: mean, by: [kind]}}
    rows: {kind: [a, a, a, b], price: [1, 2, null, 9]}
    gives: {kind: [a, a, a, b], price: [1, 2, 1.5, 9]}
    ```
    """

    method: Literal["median", "mean", "mode", "min", "max"] | None = None
    """By default `median` for numbers and times, and `mode` for the rest."""
    by: Names = []
    """Take the value from the row's group."""
    indicator: bool = False
    """Add `<column>_missing`."""

    def also_reads(self) -> Sequence[str]:
        return self.by

    def filled_columns(self, learned: Learned) -> list[str]:
        """The written columns that have no gaps afterwards."""
        return [column + self.suffix for column, values in learned.items() if values["value"] is not None]

    def learn_column(self, column: Column, scope: Scope) -> Learning[Learned]:
        method = self.method or ("median" if column.kind in (Kind.NUMBER, Kind.TIME) else "mode")
        by = [key for key in scope.pick(self.by) if key.name != scope.target]
        value, *groups = yield from together(
            [typical(column, method), *([typical_by(column, method, by)] if by else [])]
        )
        return {"value": value, "by": [key.name for key in by], "groups": groups[0] if by else []}

    def rewrite(self, column: Column, learned: Learned, scope: Scope) -> Sql | Change:
        written = type_holding(column, [learned["value"], *(group[-1] for group in learned["groups"])])
        grouped = lookup([scope.column(key) for key in learned["by"]], learned["groups"], written)
        fill = sql("coalesce({a}, {b})", a=grouped, b=cast(learned["value"], written))
        columns = {column.name: case([(column.is_missing, fill)], widened(column, written))}
        return Change(columns | ({f"{column.name}_missing": column.is_missing} if self.indicator else {}))
