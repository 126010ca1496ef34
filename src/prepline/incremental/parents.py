"""Of a table in `from` that was patched, an incremental load reads only the keys that changed."""

from dataclasses import dataclass

from prepline.engines import Relation
from prepline.engines.stacking import stack
from prepline.execution.batch import Difference
from prepline.execution.matching import among
from prepline.incremental.increment import KeyWindow, in_partitions
from prepline.incremental.staging import Staging
from prepline.names import find
from prepline.sql import any_of


@dataclass(frozen=True)
class ChangedRows:
    rows: Relation
    window: KeyWindow | None
    """The keys of which these are all the rows. Without it, they are only to be added."""


def changed_rows(
    staging: Staging, origin: str, partition: int, whole: Relation, difference: Difference
) -> ChangedRows | None:
    """The part of the `whole` origin that gives the same load as all of it. None if there is no such part."""
    added, removed = difference.added, difference.removed
    if not staging.table.merges:
        # What `append` does with a new row depends on whether its origin has lost any, now or earlier.
        loaded = staging.rows.where(in_partitions([partition]))
        if removed is not None or loaded.count() != whole.count() - added.count():
            return None
    elif not all(find(column, whole.types) for column in staging.table.key):
        return None
    if not (key := staging.key(whole)):
        return ChangedRows(added, None)
    keys = stack([rows.select(key) for rows in (added, removed) if rows is not None]).store()
    if keys.where(any_of(keys.column(column).is_missing for column in key)).count():
        return None
    unique = staging.context.tables[origin].key
    rows = added if unique and set(unique) <= set(key) else among(whole, keys, key).store()
    return ChangedRows(rows, KeyWindow(keys))
