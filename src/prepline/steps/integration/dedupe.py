"""Removing duplicate rows. They are usually few, so they are found first and only they are ranked."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from prepline.engines import Relation
from prepline.engines.flags import can_flag, without_flagged
from prepline.errors import DataError, counted, listing
from prepline.model import SomeNames
from prepline.names import ORDER, normalise
from prepline.sql import FALSE, Sql, all_of, any_of, count_where, name, names, sql
from prepline.stats.repeats import suspects
from prepline.steps import effects
from prepline.steps.base import Learned, Outcome, TableStep
from prepline.steps.scope import Scope


class Dedupe(TableStep):
    """Keep one row of each set of duplicates.

    Rows whose `by` columns are all missing are not duplicates, and stay. Where only some are missing,
    two missing values count as equal.

    ```yaml
    step: {dedupe: {by: [order_id], keep: last}}
    rows: {order_id: [1, 2, 1, null, null], qty: [5, 6, 7, 8, 9]}
    gives: {order_id: [2, 1, null, null], qty: [6, 7, 8, 9]}
    ```
    """

    by: SomeNames | None = None
    """The columns in which duplicates agree. Default: all the data's columns."""
    keep: Literal["first", "last"] = "first"
    """Which of the duplicates stays."""
    order_by: SomeNames | None = None
    """Columns that say which row is first; a missing value never wins. Default, and for ties: source order."""

    only_removes_rows: ClassVar[bool] = True
    keeps_values: ClassVar[bool] = True
    removes_duplicates: ClassVar[bool] = True

    def column_lineage(self) -> list[effects.Effect]:
        deciding = names([*(self.by or ()), *(self.order_by or ())])
        first = sql("row_number() OVER (ORDER BY {deciding}) = 1", deciding=deciding)
        return [effects.Filters(first.text)] if deciding else []

    def stays_within(self, key: Sequence[str]) -> bool:
        return bool(key) and (self.by is None or set(map(normalise, key)) <= set(map(normalise, self.by)))

    def merges_by(self, rows: Relation, scope: Scope) -> list[Sql]:
        return [column.value for column in scope.pick(self.by or rows.data_columns)]

    def run(self, rows: Relation, scope: Scope, learned: Learned) -> Outcome:
        by = scope.pick(self.by) if self.by else [rows.column(column) for column in rows.data_columns]
        if not by:
            raise DataError("`by` selects no column. Name the columns in which duplicates agree.")
        ranking = [*(column.value for column in scope.pick(self.order_by or ())), name(ORDER)]
        nulls = [column.is_missing for column in by] if self.by else [FALSE]
        direction = Sql("ASC" if self.keep == "first" else "DESC")
        repeats = (
            (rows if scope.any_rows else suspects(rows, by))
            .query(
                """SELECT _order, _blank, _partial FROM (
                    SELECT _order, {blank} AS _blank, {partial} AS _partial,
                        row_number() OVER (PARTITION BY {by} ORDER BY {ranking}) AS _place
                    FROM {rows}
                ) WHERE _place > 1""",
                blank=all_of(nulls),
                partial=any_of(nulls),
                by=[column.value for column in by],
                ranking=[sql("{x} {direction} NULLS LAST", x=x, direction=direction) for x in ranking],
            )
            .store()
        )
        merged, blank, partial = repeats.aggregate(
            [count_where(sql(test)) for test in ("NOT _blank", "_blank", "_partial AND NOT _blank")]
        )
        columns = [column.name for column in by]
        if blank:
            scope.warn(f"{counted(blank + 1, 'row')} have no {listing(columns)}, and are all kept.")
        if partial:
            scope.warn(
                f"{counted(partial, 'duplicate')} had a null in {listing(columns)}; nulls counted as equal."
            )
        if merged and can_flag(rows):
            rows = without_flagged(rows, repeats.where(sql("NOT _blank")))
        elif merged or scope.any_rows:
            rows = rows.query(
                """SELECT * FROM {rows} AS r
                WHERE NOT EXISTS (SELECT 1 FROM {repeats} AS d WHERE d._order = r._order AND NOT d._blank)""",
                repeats=repeats.sql,
            )
        return Outcome(rows, merged=merged, unique=() if blank else columns)
