"""Queries that give rows in the order in which they were read, for writing them out."""

import math
from collections.abc import Sequence
from itertools import pairwise

from prepline.engines.base import Relation
from prepline.engines.layers import LookedUp, downwards
from prepline.sql import Sql, names, sql

# Sixteen of DuckDB's row groups. With fewer, threads stand idle at the end of each range.
_ROWS_SORTED_AT_ONCE = 16 * 122_880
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
    total, count, low, high = rows.aggregate(
        [sql("count(*)"), *(sql(f"{f}(_order)") for f in ("count", "min", "max"))]
    )
    if (parts := min(math.ceil(count / size), _MOST_RANGES)) < 2:
        return [rows]
    bounds = [low + (high + 1 - low) * part // parts for part in range(parts + 1)]
    # An engine passes a plain range on to the other side of a join, so nulls get a query of their own.
    ranges = [sql("_order >= {a} AND _order < {b}", a=a, b=b) for a, b in pairwise(bounds)]
    return [rows.where(condition) for condition in ranges + [sql("_order IS NULL")] * (count < total)]
