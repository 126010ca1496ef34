"""Attribute subset selection."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from pydantic import Field

from prepline.columns import Column
from prepline.errors import DataError, UsageError, listing
from prepline.model import SomeNames
from prepline.stats.asks import Learning
from prepline.steps import effects
from prepline.steps.base import Change, Learned, RowStep
from prepline.steps.reduction import size_and_error
from prepline.steps.scope import Scope

MOST_COLUMNS = 2_000


class SelectFeatures(RowStep):
    """Keep the smallest set of columns that preserves what they say about the target.

    Numbers and categories are judged alike, and null counts as a value. An id column is never kept.
    The key, the target and the columns outside `columns` stay.

    ```yaml
    step: {select_features: {method: tree}}
    target: play
    rows:
      day: [1, 2, 3, 4, 5, 6, 7, 8]
      wind: [weak, weak, strong, weak, strong, strong, weak, strong]
      shirt: [red, blue, red, blue, red, blue, red, blue]
      play: [true, true, false, true, false, false, true, false]
    gives:
      wind: [weak, weak, strong, weak, strong, strong, weak, strong]
      play: [true, true, false, true, false, false, true, false]
    ```
    """

    columns: SomeNames | None = None
    """The columns to choose from: names or globs, or `numeric` or `text`. By default all."""
    method: Literal["forward", "backward", "stepwise", "tree"] = "forward"
    """Add the best column each time, remove the worst, do both, or keep what a decision tree splits on."""
    max_features: int | None = Field(default=None, ge=1)
    """The most columns to keep."""
    min_gain: float | None = Field(default=None, ge=0, le=1)
    """The share of the target's variation that a column must add. By default nearly all information stays."""

    learns: ClassVar[bool] = True

    def column_lineage(self) -> list[effects.Effect]:
        return []

    def learn(self, scope: Scope) -> Learning[Learned]:
        from prepline.steps.reduction.selection import choose
        from prepline.steps.reduction.selection.stepwise import Request

        target, candidates = scope.target_column(), self._candidates(scope)
        if target.is_nested:
            raise DataError(f"the target {target.name!r} is {target.type}, not a class or a number.")
        request = Request(self.method, self.max_features or len(candidates), self.min_gain)
        return choose(candidates, target, request, scope.seed, scope.warn)

    def change(self, scope: Scope, learned: Learned) -> Change:
        kept, dropped = [scope.column(column).name for column in learned["kept"]], learned["dropped"]
        lost = max(0.0, learned["explained_by_all"] - learned["explained"])
        sizes = size_and_error(
            "columns", len(kept) + len(dropped), len(kept), "share of variation lost", lost
        )
        return Change(drop=[column for column in dropped if column in scope.types], details=sizes | learned)

    def _candidates(self, scope: Scope) -> Sequence[Column]:
        picked = scope.pick(self.columns) if self.columns else scope.features()
        picked = [c for c in picked if not scope.tells_target(c.name) and c.name not in scope.key]
        if own := [column.name for column in picked if column.name.startswith("_")]:
            raise UsageError(f"{own[0]!r} is not a feature. Leave it out of `columns`.")
        if nested := [column.name for column in picked if column.is_nested]:
            scope.warn(f"lists and structs cannot be judged, so these stay: {listing(nested)}.")
        if len(picked) > MOST_COLUMNS:
            raise UsageError(f"it chooses among at most {MOST_COLUMNS:,} columns. Narrow them by `columns`.")
        return [column for column in picked if not column.is_nested]
