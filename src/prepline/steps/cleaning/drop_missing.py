"""Removing rows with missing values."""

from typing import ClassVar

from prepline.model import SomeNames
from prepline.names import OWN
from prepline.sql import Sql, any_of, count_where, sql
from prepline.stats.asks import Learning, aggregate
from prepline.steps import effects
from prepline.steps.base import Change, Learned, RowStep
from prepline.steps.scope import Scope

_SHARE_WORTH_A_WARNING = 0.1


class DropMissing(RowStep):
    """Remove the rows that lack a value in any of the columns. Warns when over 10% of the rows go.

    ```yaml
    step: {drop_missing: {columns: [age]}}
    rows: {name: [Ann, Bo, Cy], age: [31, null, 45]}
    gives: {name: [Ann, Cy], age: [31, 45]}
    ```
    """

    columns: SomeNames | None = None
    """Names or globs, or `numeric` or `text`. By default all the data's columns."""

    only_removes_rows: ClassVar[bool] = True

    def column_lineage(self) -> list[effects.Effect]:
        return []

    def change(self, scope: Scope, learned: Learned) -> Change:
        columns = scope.pick(self.columns or [column for column in scope.types if column not in OWN])
        nulls = {(column.name, "missing"): column.is_missing for column in columns}
        incomplete = any_of(nulls.values())
        return Change(remove=incomplete, counts=nulls, inspect=self._warn_of_many(incomplete, scope))

    def _warn_of_many(self, incomplete: Sql, scope: Scope) -> Learning[None]:
        rows, going = yield from aggregate(sql("count(*)"), count_where(incomplete))
        if going > _SHARE_WORTH_A_WARNING * rows:
            scope.warn(
                f"{going:,} of {rows:,} rows ({going / rows:.0%}) are removed, which may bias the rest. "
                "`impute` would keep them."
            )
