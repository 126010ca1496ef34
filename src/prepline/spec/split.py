"""How a table's rows are parted for training and testing."""

from typing import Literal, Self

from pydantic import Field, model_validator

from prepline.model import Model, SomeNames
from prepline.user_sql import Expression

MOST_FOLDS = 100


class Split(Model):
    test: float | None = Field(default=None, gt=0, lt=1)
    """The share of rows that are held out, marked `test` in `_split`."""
    folds: int | None = Field(default=None, ge=2, le=MOST_FOLDS)
    """The number of folds for cross-validation, marked 1 to k in `_fold`."""
    test_where: Expression | None = None
    """An SQL condition that is true for the test rows."""
    stratify: bool | SomeNames = True
    """Columns whose values keep their shares on each side. By default, a categorical target."""
    group: Literal[False] | SomeNames | None = None
    """Columns whose rows stay on one side. By default `_entity`, where there is one."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(way is not None for way in (self.test, self.folds, self.test_where)) != 1:
            raise ValueError("give exactly one of `test`, `folds` and `test_where`")
        if self.test_where and isinstance(self.stratify, list):
            raise ValueError("`stratify` has no effect with `test_where`")
        return self
