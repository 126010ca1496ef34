"""What an expectation is about: its built-in kind, and the rows and columns that it is bound to."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from prepline.columns import Column
from prepline.engines import Relation
from prepline.expectations.gx.tallies import Tally, tally_of
from prepline.sql import TRUE, Sql, all_of, case, count_where, sql

_MEANING = ("_validate", "get_validation_dependencies", "map_metric", "metric_dependencies")


class NotCompiled(Exception):
    """On these columns the expectation has no form in SQL."""


@dataclass(frozen=True)
class Subject:
    expectation: Any
    rows: Relation
    columns: list[Column]
    scope: Sql
    """The row condition."""
    known_unique: bool
    """No two rows agree in the columns."""

    @property
    def column(self) -> Column:
        return self.columns[0]

    def tally(self) -> Tally | None:
        alone = len(self.columns) == 1 and self.scope == TRUE
        return tally_of(self.rows, self.column) if alone else None

    def within(self, value: Sql) -> Sql:
        """The value, and a null where the row condition does not hold."""
        return value if self.scope == TRUE else case([(self.scope, value)])

    def where(self, *conditions: Sql) -> Sql:
        return all_of(condition for condition in (self.scope, *conditions) if condition != TRUE)

    def count(self, *conditions: Sql) -> Sql:
        """The aggregate that counts the rows in scope that meet the conditions."""
        condition = self.where(*conditions)
        return sql("count(*)") if condition == TRUE else count_where(condition)


def built_in_kind(expectation: Any) -> str | None:
    """The name of the built-in expectation that it is, or only gives other defaults. None for a plugin's own."""
    return _kind_of(expectation.__class__)


@cache
def _kind_of(model: Any) -> str | None:
    for base in model.__mro__:
        if base.__module__.startswith("great_expectations.expectations.core."):
            same = all(getattr(model, part, None) == getattr(base, part, None) for part in _MEANING)
            return base.expectation_type if same else None
    return None
