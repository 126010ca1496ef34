"""What the inverses of steps that write several columns for one have in common."""

from collections.abc import Sequence

from prepline.columns import Column, Kind
from prepline.names import distinct_names, find, normalise
from prepline.sql import Sql
from prepline.steps.base import Change
from prepline.steps.scope import Scope


def written_columns(names: Sequence[str], scope: Scope) -> list[Column]:
    """The columns that a step wrote. The rows hold all of them, or none, which leaves nothing to undo."""
    # Read from a file, `pay_<=50K` and `pay_>50K` come back as `pay_50k` and `pay_50k_2`.
    for spellings in (names, distinct_names(map(normalise, names))):
        if all(name in scope.types for name in spellings):
            return [scope.column(name, Kind.NUMBER) for name in spellings]
    if not any(find(name, scope.types) for name in names):
        return []
    return [scope.column(name, Kind.NUMBER) for name in names]


def restored(column: str, value: Sql, written: Sequence[Column], scope: Scope) -> Change:
    """The column, back in the place of those that were made from it."""
    drop = [other.name for other in written if other.name != column]
    if present := find(column, scope.types.keys() - drop):
        return Change({present: value}, drop=drop)
    return Change({column: value}, drop=drop, beside={column: drop[0]})
