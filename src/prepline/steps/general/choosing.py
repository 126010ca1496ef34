"""Choosing columns and rows."""

from typing import ClassVar

from prepline import user_sql
from prepline.errors import DataError
from prepline.model import SomeNames
from prepline.names import OWN
from prepline.sql import expr
from prepline.stats.asks import Learning, known
from prepline.steps import effects
from prepline.steps.base import Change, Learned, RowStep
from prepline.steps.scope import Scope


class Select(RowStep):
    """Keep these columns, in this order. The key, the target and prepline's own columns stay too.

    ```yaml
    step: {select: {columns: [price, sku]}}
    rows: {sku: [A1], note: [rush], price: [9.5]}
    gives: {price: [9.5], sku: [A1]}
    ```
    """

    columns: SomeNames
    """Names or globs, or `numeric` or `text`."""

    def column_lineage(self) -> list[effects.Effect]:
        return [effects.Keeps(self.columns)]

    def learn(self, scope: Scope) -> Learning[Learned]:
        return known([column.name for column in scope.pick(self.columns)])

    def change(self, scope: Scope, learned: Learned) -> Change:
        chosen = [scope.column(name) for name in learned if name not in OWN and not scope.lacks_target(name)]
        spared = {*scope.key, scope.target, *OWN} - {column.name for column in chosen}
        return Change({c.name: c.sql for c in chosen}, drop=[c for c in scope.types if c not in spared])


class Drop(RowStep):
    """Remove these columns.

    ```yaml
    step: {drop: {columns: [note]}}
    rows: {sku: [A1], note: [rush]}
    gives: {sku: [A1]}
    ```
    """

    columns: SomeNames
    """Names or globs, or `numeric` or `text`."""

    def column_lineage(self) -> list[effects.Effect]:
        return [effects.Drops(self.columns)]

    def learn(self, scope: Scope) -> Learning[Learned]:
        dropped = [column.name for column in scope.pick(self.columns)]
        if own := OWN.intersection(dropped):
            raise DataError(f"{min(own)!r} is prepline's own column, and later stages need it.")
        if scope.types.keys() <= {*dropped, *OWN}:
            raise DataError("no column would be left.")
        return known(dropped)

    def change(self, scope: Scope, learned: Learned) -> Change:
        return Change(drop=[column for column in learned if column in scope.types])


class Filter(RowStep):
    """Keep the rows for which a condition is true. The ledger counts the others as filtered.

    ```yaml
    step: {filter: {where: qty > 0}}
    rows: {qty: [2, 0, null]}
    gives: {qty: [2]}
    ```
    """

    where: user_sql.RowExpression
    """An SQL condition."""

    def column_lineage(self) -> list[effects.Effect]:
        return [effects.Filters(self.where)]

    def expressions(self) -> list[str]:
        return [self.where]

    @property
    def row_wise(self) -> bool:
        return not user_sql.looks_across_rows(self.where)

    only_removes_rows: ClassVar[bool] = True

    def change(self, scope: Scope, learned: Learned) -> Change:
        return Change(remove=expr("{keep} IS NOT TRUE", keep=scope.expression(self.where)))
