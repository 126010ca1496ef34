"""Queries that give rows in the order in which they were read, for writing them out."""

import math
from collections.abc import Sequence

from prepline.engines.base import Relation
from prepline.engines.layers import LookedUp, downwards
from prepline.sql import TRUE, Sql, all_of, names, sql

# Four of DuckDB's row groups. Sorting so few rows costs little beside writing them.
_ROWS_SORTED_AT_ONCE = 4 * 122_880
# Each range may cost a scan of `_order`.
_MOST_RANGES = 64


def selections(rows: Relation, columns: Sequence[str], in_order: bool) -> list[Sql]:
    """The rows' columns as one query or more. With `in_order`, their results follow each other by `_order`."""
    return [selection(part, columns, in_order) for part in (_ranges(rows) if in_order else [rows])]


def selection(rows: Relation, columns: Sequence[str], in_order: bool) -> Sql:
    ordered = Sql("ORDER BY _order" if in_order else "")
    return sql("SELECT {all} FROM {rows} {ordered}", all=names(columns), rows=rows.sql, ordered=ordered)


def _ranges(rows: Relation) -> list[Relation]:
    """Consecutive ranges of `_order`. Sorting one at a time takes bounded memory, and does not spill."""
    # Each range repeats the lookups, so it must be large enough to pay for them.
    looked_up = (layer.cost for layer in downwards(rows.layer) if isinstance(layer, LookedUp))
    size = max([_ROWS_SORTED_AT_ONCE, *looked_up])
    if rows.costly or (rows.size is not None and rows.size <= size):
        return [rows]
    count, low, high = rows.aggregate([sql("count(*)"), sql("min(_order)"), sql("max(_order)")])
    parts = min(math.ceil(count / size), _MOST_RANGES)
    bounds = [low + (high - low) * part // parts for part in range(1, parts)] if low is not None else []
    # Rows that could not be read have no `_order`, and come last.
    above = [TRUE, *(sql("(_order >= {x} OR _order IS NULL)", x=x) for x in bounds)]
    below = [*(sql("_order < {x}", x=x) for x in bounds), TRUE]
    return [rows.where(all_of(pair)) for pair in zip(above, below, strict=True)]
