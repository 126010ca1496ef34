"""Queries that give rows in the order in which they were read, for writing them out."""

import math
from collections.abc import Sequence

from prepline.engines.base import Relation
from prepline.sql import TRUE, Sql, all_of, names, sql

_ROWS_SORTED_AT_ONCE = 2_000_000


def selections(rows: Relation, columns: Sequence[str], in_order: bool) -> list[Sql]:
    """The rows' columns as one query or more. With `in_order`, their results follow each other by `_order`."""
    return [selection(part, columns, in_order) for part in (_ranges(rows) if in_order else [rows])]


def selection(rows: Relation, columns: Sequence[str], in_order: bool) -> Sql:
    ordered = Sql("ORDER BY _order" if in_order else "")
    return sql("SELECT {all} FROM {rows} {ordered}", all=names(columns), rows=rows.sql, ordered=ordered)


def _ranges(rows: Relation) -> list[Relation]:
    """Consecutive ranges of `_order`. Sorting one at a time takes bounded memory, and does not spill."""
    if rows.costly:
        return [rows]
    count, low, high = rows.aggregate([sql("count(*)"), sql("min(_order)"), sql("max(_order)")])
    parts = math.ceil(count / _ROWS_SORTED_AT_ONCE)
    bounds = [low + (high - low) * part // parts for part in range(1, parts)] if low is not None else []
    # Rows that could not be read have no `_order`, and come last.
    above = [TRUE, *(sql("(_order >= {x} OR _order IS NULL)", x=x) for x in bounds)]
    below = [*(sql("_order < {x}", x=x) for x in bounds), TRUE]
    return [rows.where(all_of(pair)) for pair in zip(above, below, strict=True)]
