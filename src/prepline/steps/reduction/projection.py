"""What the steps share that replace columns by combinations of them."""

from collections.abc import Mapping, Sequence

from prepline.columns import Column, Kind
from prepline.errors import UsageError
from prepline.sql import Sql, any_of, sql
from prepline.steps.base import Change
from prepline.steps.scope import Scope


def picked_numbers(scope: Scope, selectors: Sequence[str], most: int) -> list[Column]:
    columns = scope.pick(selectors, Kind.NUMBER)
    if len(columns) > most:
        raise UsageError(
            f"it takes at most {most:,} columns, and got {len(columns):,}. Split them over two steps."
        )
    if spared := [c.name for c in columns if scope.tells_target(c.name) or c.name in scope.key]:
        raise UsageError(f"{spared[0]!r} is the table's target or in its key. Leave it out of `columns`.")
    return columns


def numbers(scope: Scope, columns: Sequence[str]) -> list[Sql]:
    """Infinities are gaps here: their sums would be NaN."""
    return [scope.column(column, Kind.NUMBER).finite for column in columns]


def replacing(old: Sequence[str], new: Mapping[str, Sql]) -> Change:
    """The new columns stand where the first old one stood."""
    return Change(dict(new), drop=list(old), beside=dict.fromkeys(new, old[0]))


def any_gap(values: Sequence[Sql]) -> Sql:
    return any_of(sql("{x} IS NULL", x=x) for x in values)
